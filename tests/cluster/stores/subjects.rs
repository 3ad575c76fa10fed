//! The six stores, as the conformance suite sees them.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, future};
use kube::config::Kubeconfig;
use singleton_operator::primitives::{Client, Error, Guard, Options};
use singleton_operator::store::{
    self, Change, Entry, Key, Kind, MemoryStore, Page, Reply, Store, StoreError, Version,
};
use tokio::runtime::Runtime;
use tokio::sync::watch;
use tokio::task::JoinHandle;

use super::cable::Cable;
use super::tap::Tap;
use crate::support::*;

pub trait Subject: Sync {
    fn address(&self) -> SocketAddr;
    /// A client of its own, through the cable if there is one.
    async fn open(&self, cable: Option<&Cable>) -> Arc<dyn Store>;
    fn crash(&mut self);
    fn revive(&mut self);

    fn peer(&self) -> Peer {
        Peer::new(self.open(None))
    }

    fn tapped_peer(&self, adjust: impl FnOnce(Tap) -> Tap) -> (Peer, Arc<Tap>) {
        let mut kept = None;
        let peer =
            Peer::new(async { kept.insert(Arc::new(adjust(Tap::on(self.open(None).await)))).clone() as _ });
        (peer, kept.unwrap())
    }

    fn peer_on_cable(&self) -> (Peer, Cable) {
        let cable = Cable::to(self.address());
        (Peer::new(self.open(Some(&cable))), cable)
    }
}

/// Stands for a process. Dropping it is a kill: its tasks end, and release nothing.
pub struct Peer {
    pub client: Client,
    pub store: Arc<dyn Store>,
    runtime: Runtime,
}

impl Peer {
    pub fn new(store: impl Future<Output = Arc<dyn Store>>) -> Self {
        let runtime = super::runtime();
        let store = runtime.block_on(store);
        Self { client: Client::new(store.clone()), store, runtime }
    }

    #[track_caller]
    pub fn run<T>(&self, work: impl Future<Output = T>) -> T {
        self.runtime
            .block_on(async { tokio::time::timeout(PATIENCE, work).await })
            .expect("an answer in time")
    }

    pub fn spawn<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
        self.runtime.spawn(work)
    }

    #[track_caller]
    pub fn lock(&self, name: &str, lease_seconds: u64) -> Guard {
        self.run(self.client.lock(name, Options::new().lease(secs(lease_seconds)))).unwrap()
    }

    pub fn try_lock(&self, name: &str) -> Result<Guard, Error> {
        self.run(self.client.lock(name, Options::new().wait(secs(0))))
    }
}

impl Subject for Server {
    fn address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.port).into()
    }

    async fn open(&self, cable: Option<&Cable>) -> Arc<dyn Store> {
        store::open(&self.url_at(&cable.map_or(self.address(), |cable| cable.address).to_string()))
            .await
            .unwrap()
    }

    fn crash(&mut self) {
        self.kill();
    }

    fn revive(&mut self) {
        self.resume();
    }
}

impl Subject for Scenario {
    fn address(&self) -> SocketAddr {
        let server =
            Kubeconfig::read_from(self.kubeconfig()).unwrap().clusters.remove(0).cluster.unwrap().server;
        server.unwrap().trim_start_matches("https://").parse().unwrap()
    }

    async fn open(&self, cable: Option<&Cable>) -> Arc<dyn Store> {
        let kubeconfig = Kubeconfig::read_from(self.kubeconfig()).unwrap();
        let mut config = kube::Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await.unwrap();
        (config.default_namespace, config.proxy_url) = (self.namespace.clone(), None);
        if let Some(cable) = cable {
            config.tls_server_name = Some(self.address().ip().to_string());
            config.cluster_url = format!("https://{}", cable.address).parse().unwrap();
        }
        store::open_kubernetes(config).unwrap()
    }

    fn crash(&mut self) {
        self.api_stop();
    }

    fn revive(&mut self) {
        self.api_start();
    }
}

/// The memory store has neither a server nor a connection, so this plays their faults in front of it.
#[derive(Clone, Default)]
pub struct Memory {
    records: MemoryStore,
    is_down: Arc<AtomicBool>,
    cut: Option<watch::Receiver<bool>>,
}

impl Memory {
    fn pass<'a, T: Send + 'a>(&self, request: Reply<'a, T>) -> Reply<'a, T> {
        if self.cut.as_ref().is_some_and(|cut| *cut.borrow()) {
            future::pending().boxed()
        } else if self.is_down.load(Ordering::SeqCst) {
            future::err(StoreError::Unavailable("it is down".into())).boxed()
        } else {
            request
        }
    }
}

impl Store for Memory {
    fn read<'a>(&'a self, key: &'a Key) -> Reply<'a, Option<Entry>> {
        self.pass(self.records.read(key))
    }

    fn swap<'a>(&'a self, key: &'a Key, expected: Option<&'a Version>, value: Vec<u8>) -> Reply<'a, Version> {
        self.pass(self.records.swap(key, expected, value))
    }

    fn watch<'a>(&'a self, key: &'a Key) -> Reply<'a, BoxStream<'static, Change>> {
        let mut cut = self.cut.clone();
        cut.iter_mut().for_each(watch::Receiver::mark_unchanged);
        let is_heard = move |_: &Change| {
            future::ready(cut.as_ref().is_none_or(|cut| matches!(cut.has_changed(), Ok(false))))
        };
        self.pass(async move { Ok(self.records.watch(key).await?.filter(is_heard).boxed()) }.boxed())
    }

    fn remove<'a>(&'a self, key: &'a Key, expected: &'a Version) -> Reply<'a, ()> {
        self.pass(self.records.remove(key, expected))
    }

    fn list<'a>(&'a self, kind: Kind, cursor: Option<&'a str>) -> Reply<'a, Page> {
        self.pass(self.records.list(kind, cursor))
    }
}

impl Subject for Memory {
    /// Nothing ever connects.
    fn address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, 0).into()
    }

    async fn open(&self, cable: Option<&Cable>) -> Arc<dyn Store> {
        Arc::new(Self { cut: cable.map(|cable| cable.cut.subscribe()), ..self.clone() })
    }

    fn crash(&mut self) {
        self.is_down.store(true, Ordering::SeqCst);
    }

    fn revive(&mut self) {
        self.is_down.store(false, Ordering::SeqCst);
    }
}
