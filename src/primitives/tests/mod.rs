//! The library on a store in memory, to which each client has a link that can fail.

mod formats;
mod lock;
mod once;
mod simulation;
mod state;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::FutureExt;
use futures::stream::BoxStream;

use super::{Client, Options};
use crate::store::{Change, Entry, Key, Kind, MemoryStore, Page, Reply, Store, StoreError, Version};

const BRIEF: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Default, PartialEq)]
enum Fault {
    #[default]
    None,
    Away,
    /// The next write lands, but its answer does not come back.
    LoseAnswer,
}

#[derive(Default)]
struct FaultyStore {
    store: MemoryStore,
    fault: Mutex<Fault>,
    requests: Mutex<Vec<&'static str>>,
}

fn connect(store: &MemoryStore) -> (Client, Arc<FaultyStore>) {
    let link = Arc::new(FaultyStore { store: store.clone(), ..Default::default() });
    (Client::new(link.clone()), link)
}

fn two_clients() -> (Client, Arc<FaultyStore>, Client) {
    let store = MemoryStore::new();
    let (first, link) = connect(&store);
    (first, link, connect(&store).0)
}

fn at_once() -> Options {
    Options::new().wait(Duration::ZERO)
}

impl FaultyStore {
    fn set(&self, fault: Fault) {
        *self.fault.lock().unwrap() = fault;
    }

    /// The requests since the last call.
    fn requests(&self) -> Vec<&'static str> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }

    async fn until_asked(&self, verb: &str) {
        while !self.requests().contains(&verb) {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }

    fn pass<'a, T: Send + 'a>(&'a self, verb: &'static str, request: Reply<'a, T>) -> Reply<'a, T> {
        self.requests.lock().unwrap().push(verb);
        let fault = *self.fault.lock().unwrap();
        match fault {
            Fault::Away => async { Err(StoreError::Unavailable("away".into())) }.boxed(),
            Fault::LoseAnswer if verb == "swap" => {
                self.set(Fault::None);
                request.map(|_| Err(StoreError::Unknown("no answer".into()))).boxed()
            }
            _ => request,
        }
    }
}

impl Store for FaultyStore {
    fn read<'a>(&'a self, key: &'a Key) -> Reply<'a, Option<Entry>> {
        self.pass("read", self.store.read(key))
    }

    fn swap<'a>(&'a self, key: &'a Key, expected: Option<&'a Version>, value: Vec<u8>) -> Reply<'a, Version> {
        self.pass("swap", self.store.swap(key, expected, value))
    }

    fn watch<'a>(&'a self, key: &'a Key) -> Reply<'a, BoxStream<'static, Change>> {
        self.pass("watch", self.store.watch(key))
    }

    fn remove<'a>(&'a self, key: &'a Key, expected: &'a Version) -> Reply<'a, ()> {
        self.pass("remove", self.store.remove(key, expected))
    }

    fn list<'a>(&'a self, kind: Kind, cursor: Option<&'a str>) -> Reply<'a, Page> {
        self.pass("list", self.store.list(kind, cursor))
    }
}
