//! Keeps callers that are near the store from starving those that are far from it.
//!
//! A compare-and-swap cannot succeed while the record changes more often than once in a round trip. A caller
//! that keeps losing therefore asks for priority, by creating a companion record, which takes no such race.
//! Before every few writes, waiters look for one, and leave the lock's record alone for a moment.
//!
//! This only ever holds a write back, so no guarantee rests on it.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::FutureExt;
use futures::future::join_all;
use futures::stream::BoxStream;
use tokio::sync::oneshot;

use super::Client;
use super::client::with_timeout;
use crate::clock;
use crate::lease::{Moment, Record, Timings, Version};
use crate::store::{Change, Entry, Key, Kind, Page, Reply, Store, StoreError};

/// A prime, so that it does not always fall on a release, which never waits.
const CHECK_EVERY: u64 = 7;
/// How long a caller loses before it asks, and how often it asks again.
const ASK_AFTER: Duration = Duration::from_millis(100);
/// It is shorter than the time after which the first waiter is skipped.
const LONGEST_YIELD: Duration = Duration::from_millis(700);
/// A caller can lose its reason to write, as when another's claim comes first, and must not ask for ever.
const LONGEST_REQUEST: Duration = Duration::from_secs(3);
const YIELD_STEP: Duration = Duration::from_millis(20);

/// One caller's view of a store, for the writes to one lock.
pub(super) struct PriorityStore {
    client: Client,
    /// The caller's uid in the lock's record.
    uid: String,
    /// Marks the caller's own requests for priority.
    epoch: u64,
    /// The first is for whoever holds or claims the lock, and comes before the other.
    requests: [Key; 2],
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    has_held: bool,
    losing_since: Option<Moment>,
    /// Dropping it withdraws the request for priority.
    asking: Option<oneshot::Sender<()>>,
    /// The version that the caller has left alone, and since when.
    yielding: Option<(Version, Moment)>,
}

impl PriorityStore {
    pub fn new(client: &Client, lock: &Key, uid: &str) -> Arc<Self> {
        let requests = ["holder", "waiter"].map(|who| lock.companion(who));
        let (client, epoch) = (client.clone(), clock::random_id());
        Arc::new(Self { client, uid: uid.into(), epoch, requests, progress: Mutex::default() })
    }

    fn progress(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether to leave the record at `version` for someone else.
    async fn should_yield(&self, version: &Version) -> bool {
        let found = join_all(self.requests.iter().map(|key| self.client.record(key))).await;
        let first = self.requests.iter().zip(found).find_map(|(key, found)| Some((key, found.ok()??)));
        let Some((key, (_, request))) = first.filter(|(_, (request, _))| request.epoch != self.epoch) else {
            return false;
        };
        let since = {
            let yielding = &mut self.progress().yielding;
            yielding.take_if(|(left, _)| left != version);
            yielding.get_or_insert((version.clone(), clock::now())).1
        };
        if clock::now() < since + LONGEST_YIELD {
            return true;
        }
        // Its author has died, or else will ask again.
        let _ = self.client.store.remove(key, &request).await;
        false
    }

    fn note_conflict(&self, sent: Moment, is_claim: bool) {
        let mut progress = self.progress();
        if clock::now() >= *progress.losing_since.get_or_insert(sent) + ASK_AFTER
            && progress.asking.as_ref().is_none_or(oneshot::Sender::is_closed)
        {
            let (asking, withdrawn) = oneshot::channel();
            let key = self.requests[usize::from(!is_claim && !progress.has_held)].clone();
            progress.asking = Some(asking);
            tokio::spawn(ask(self.client.clone(), key, self.epoch, withdrawn));
        }
    }
}

fn ask(
    client: Client,
    key: Key,
    epoch: u64,
    mut withdrawn: oneshot::Receiver<()>,
) -> impl Future<Output = ()> {
    let pending = client.pending_releases.subscribe();
    async move {
        let (_pending, request) = (pending, Record::free(epoch, Timings::plain(LONGEST_YIELD)).encode());
        let deadline = clock::now() + LONGEST_REQUEST;
        while clock::now() < deadline {
            let _ = with_timeout(&key, client.store.swap(&key, None, request.clone())).await;
            if tokio::time::timeout(ASK_AFTER, &mut withdrawn).await.is_ok() {
                break;
            }
        }
        if let Ok(Some((found, version))) = client.record(&key).await
            && found.epoch == epoch
        {
            let _ = with_timeout(&key, client.store.remove(&key, &version)).await;
        }
    }
}

impl Store for PriorityStore {
    fn swap<'a>(&'a self, key: &'a Key, expected: Option<&'a Version>, value: Vec<u8>) -> Reply<'a, Version> {
        async move {
            let record =
                Record::decode(&value).map_err(|error| StoreError::unreadable(key, &value, error))?;
            let is_claim = record.member().is_some_and(|holder| holder.uid == self.uid);
            let must_check = record.sequence % CHECK_EVERY == 0 && !self.progress().has_held;
            if let Some(version) = expected.filter(|_| must_check)
                && self.should_yield(version).await
            {
                tokio::time::sleep(YIELD_STEP).await;
                return Err(StoreError::Conflict);
            }
            let sent = clock::now();
            let written = self.client.store.swap(key, expected, value).await;
            if written == Err(StoreError::Conflict) {
                self.note_conflict(sent, is_claim);
            } else {
                let mut progress = self.progress();
                let has_held = progress.has_held || (is_claim && written.is_ok());
                *progress = Progress { has_held, ..Progress::default() };
            }
            written
        }
        .boxed()
    }

    fn read<'a>(&'a self, key: &'a Key) -> Reply<'a, Option<Entry>> {
        self.client.store.read(key)
    }

    fn watch<'a>(&'a self, key: &'a Key) -> Reply<'a, BoxStream<'static, Change>> {
        self.client.store.watch(key)
    }

    fn remove<'a>(&'a self, key: &'a Key, expected: &'a Version) -> Reply<'a, ()> {
        self.client.store.remove(key, expected)
    }

    fn list<'a>(&'a self, kind: Kind, cursor: Option<&'a str>) -> Reply<'a, Page> {
        self.client.store.list(kind, cursor)
    }

    fn disconnect_if_idle(&self) {
        self.client.store.disconnect_if_idle();
    }
}
