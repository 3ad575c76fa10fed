//! Shares one connection's named notifications among its watches.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use tokio::sync::watch;

use super::unpack;
use crate::store::{Change, Key, Kind, StoreError};

/// PostgreSQL's limit is 8000 bytes.
const MAX_PAYLOAD: usize = 7900;

#[derive(Default)]
pub struct Subscriptions {
    listeners: Mutex<HashMap<String, watch::Sender<Change>>>,
    /// Keeps a topic's subscription behind its cancellation.
    order: tokio::sync::Mutex<()>,
}

/// What to publish with a write. Users who may not read records can often listen, so results and state stay
/// out of it. An empty notice only says that something has changed.
pub fn notice<'a>(key: &Key, packed: Option<&'a [u8]>) -> &'a [u8] {
    packed.filter(|packed| key.kind == Kind::Lock && packed.len() <= MAX_PAYLOAD).unwrap_or_default()
}

impl Subscriptions {
    /// `subscribe` must tell the server, and cancel the topics that it is given, which nobody follows any more.
    pub async fn follow<F: Future<Output = Result<(), StoreError>>>(
        &self,
        topic: &str,
        subscribe: impl FnOnce(Vec<String>) -> F,
    ) -> Result<BoxStream<'static, Change>, StoreError> {
        let _turn = self.order.lock().await;
        let fresh = || watch::Sender::new(Change::Unspecified);
        let changes = self.listeners().entry(topic.into()).or_insert_with(fresh).subscribe();
        let idle =
            self.listeners().extract_if(|_, sender| sender.is_closed()).map(|(topic, _)| topic).collect();
        subscribe(idle).await?;
        let changes = stream::unfold(changes, async |mut changes| {
            changes.changed().await.ok()?;
            let change = changes.borrow_and_update().clone();
            Some((change, changes))
        });
        Ok(changes.boxed())
    }

    pub fn publish(&self, topic: &str, notice: &[u8]) {
        if let Some(sender) = self.listeners().get(topic) {
            sender.send_replace(unpack(notice).map_or(Change::Unspecified, Change::Stored));
        }
    }

    fn listeners(&self) -> MutexGuard<'_, HashMap<String, watch::Sender<Change>>> {
        self.listeners.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
