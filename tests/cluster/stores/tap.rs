//! A store in front of another, which counts what passes and can slow it down or fail it.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use singleton_operator::store::{Change, Entry, Key, Kind, Page, Reply, Store, StoreError, Version};
use tokio::time::sleep;

pub struct Tap {
    pub store: Arc<dyn Store>,
    pub round_trip: Duration,
    /// What a page of a listing takes.
    pub page_time: Duration,
    /// How the next requests for a state fail. One that ends in `Unknown` is carried out first.
    pub state_faults: Mutex<VecDeque<StoreError>>,
    /// Answers and notifications.
    pub messages: Arc<AtomicUsize>,
}

impl Tap {
    pub fn on(store: Arc<dyn Store>) -> Self {
        let (round_trip, page_time) = Default::default();
        Self { store, round_trip, page_time, state_faults: Mutex::default(), messages: Arc::default() }
    }

    fn pass<'a, T: Send + 'a>(&'a self, kind: Kind, request: Reply<'a, T>) -> Reply<'a, T> {
        self.messages.fetch_add(1, Ordering::Relaxed);
        let fault = (kind == Kind::State).then(|| self.state_faults.lock().unwrap().pop_front()).flatten();
        async move {
            sleep(self.round_trip / 2).await;
            let answer = match fault {
                None => request.await,
                Some(lost @ StoreError::Unknown(_)) => request.await.and(Err(lost)),
                Some(refusal) => Err(refusal),
            };
            sleep(self.round_trip / 2).await;
            answer
        }
        .boxed()
    }
}

impl Store for Tap {
    fn read<'a>(&'a self, key: &'a Key) -> Reply<'a, Option<Entry>> {
        self.pass(key.kind, self.store.read(key))
    }

    fn swap<'a>(&'a self, key: &'a Key, expected: Option<&'a Version>, value: Vec<u8>) -> Reply<'a, Version> {
        self.pass(key.kind, self.store.swap(key, expected, value))
    }

    fn watch<'a>(&'a self, key: &'a Key) -> Reply<'a, BoxStream<'static, Change>> {
        let (messages, delay) = (self.messages.clone(), self.round_trip / 2);
        let delayed = move |change| {
            messages.fetch_add(1, Ordering::Relaxed);
            sleep(delay).map(|()| change)
        };
        self.pass(
            key.kind,
            async { Ok(self.store.watch(key).await?.map(delayed).buffered(1000).boxed()) }.boxed(),
        )
    }

    fn remove<'a>(&'a self, key: &'a Key, expected: &'a Version) -> Reply<'a, ()> {
        self.pass(key.kind, self.store.remove(key, expected))
    }

    fn list<'a>(&'a self, kind: Kind, cursor: Option<&'a str>) -> Reply<'a, Page> {
        self.pass(
            kind,
            async move { sleep(self.page_time).then(|()| self.store.list(kind, cursor)).await }.boxed(),
        )
    }
}
