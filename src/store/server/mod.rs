//! What makes a [`Store`] of a server that is not Kubernetes.
//!
//! A server can come back without some of its data, and then nobody knows who holds a lock. So leases are at
//! most [`LONGEST_LEASE`] here, and a server takes no claim until its data has been whole for that long.
//! Renewals pass meanwhile. Versions are random, so that they cannot come back after such a loss either.

mod address;
mod connection;
#[allow(dead_code, reason = "each store uses a part")]
pub(super) mod dial;
#[cfg(any(feature = "redis", feature = "postgres"))]
pub(super) mod subscriptions;

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

#[cfg(feature = "postgres")]
pub(super) use address::Url;
pub(super) use address::{Address, Host, Tls};
use connection::{Connection, Connector};
use futures::future::BoxFuture;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryFutureExt};

use super::{Change, Entry, Key, Kind, Limits, Page, Reply, Store, StoreError, Version};
use crate::clock;
use crate::lease::{Moment, Record};

/// The longest lease on any of these servers.
pub const LONGEST_LEASE: Duration = Duration::from_secs(15);
/// The largest value. It leaves room in etcd's request of 1.5 MiB.
const MAX_VALUE: usize = 1500 * 1024;
const VERSION_LENGTH: usize = 28;
/// How long the server's settings are taken to stay as they were.
const SETTINGS_RECHECK: Duration = Duration::from_secs(10);

pub(super) type StoreResult<T> = Result<T, StoreError>;

/// One connection to one kind of server.
pub(super) trait Backend: Sized + Send + Sync + 'static {
    const NAME: &str;
    const PORT: u16;
    /// The parameters of its URL, beyond the common ones.
    const PARAMETERS: &[&str] = &[];
    /// See [`Limits`].
    const HAS_FEW_CONNECTIONS: bool = true;

    fn address(url: &str) -> Result<Address, String> {
        Address::parse(url, Self::PORT, Self::PARAMETERS)
    }

    /// Also returns the future that carries the connection, and ends with it.
    fn connect(
        address: &Address,
        host: &Host,
    ) -> impl Future<Output = StoreResult<(Self, BoxFuture<'static, ()>)>> + Send;

    fn read(&self, key: &Key) -> impl Future<Output = StoreResult<Option<Entry>>> + Send;

    fn write(&self, write: &Write<'_>) -> impl Future<Output = StoreResult<WriteOutcome>> + Send;

    /// The changes from now on.
    fn watch(&self, key: &Key) -> impl Future<Output = StoreResult<BoxStream<'static, Change>>> + Send;

    fn list(&self, kind: Kind, cursor: Option<&str>) -> impl Future<Output = StoreResult<Page>> + Send;

    /// A setting by which the server can lose an acknowledged write, and what to change it to.
    fn lossy_setting(&self) -> impl Future<Output = StoreResult<Option<String>>> + Send {
        async { Ok(None) }
    }
}

/// A compare-and-swap.
pub(super) struct Write<'a> {
    pub key: &'a Key,
    pub expected: Option<&'a Version>,
    /// `None` removes the record.
    pub next: Option<&'a Entry>,
    /// It begins a term.
    pub is_claim: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum WriteOutcome {
    Written,
    Conflict,
    /// It was a claim, and the data has not been whole for [`LONGEST_LEASE`]. The server checks this in the same
    /// step as the version, and starts the count if it has not begun.
    TooEarly,
}

struct ServerStore<B> {
    connector: Connector<B>,
    durable_until: Mutex<Moment>,
}

/// It connects at the first request.
pub(super) fn open<B: Backend>(url: &str) -> StoreResult<Arc<dyn Store>> {
    let address = B::address(url)
        .map_err(|cause| StoreError::Denied(format!("the URL of {} is unusable: {cause}", B::NAME)))?;
    let connector = Connector::<B>::new(address);
    Ok(Arc::new(ServerStore { connector, durable_until: Mutex::default() }))
}

impl<B: Backend> ServerStore<B> {
    /// A connection to a server that is fit to hold records of this kind.
    async fn connection_for(&self, kind: Kind) -> StoreResult<Arc<Connection<B>>> {
        let connection = self.connector.current().await?;
        let durable_until = || self.durable_until.lock().unwrap_or_else(PoisonError::into_inner);
        if matches!(kind, Kind::Run | Kind::State) && clock::now() >= *durable_until() {
            if let Some(setting) =
                connection.request(connection.backend.lossy_setting()).await.map_err(nothing_written)?
            {
                let refusal = format!("once and state need a server that keeps every write, but {setting}");
                return Err(connection.name_server(StoreError::Denied(refusal)));
            }
            *durable_until() = clock::now() + SETTINGS_RECHECK;
        }
        Ok(connection)
    }

    async fn write(&self, write: Write<'_>) -> StoreResult<()> {
        // A run that has begun is better recorded on any server than on none.
        let is_under_way = write.key.kind == Kind::Run && !write.is_claim;
        let connection = if is_under_way {
            self.connector.current().await
        } else {
            self.connection_for(write.key.kind).await
        }?;
        match connection.request(connection.backend.write(&write)).await? {
            WriteOutcome::Written => Ok(()),
            WriteOutcome::Conflict => Err(StoreError::Conflict),
            WriteOutcome::TooEarly => Err(connection.name_server(StoreError::NotReady(format!(
                "it is new, has restarted or may have lost data, so it grants nothing for up to \
                 {LONGEST_LEASE:?}, by when any earlier holder has stopped"
            )))),
        }
    }
}

impl<B: Backend> Store for ServerStore<B> {
    fn read<'a>(&'a self, key: &'a Key) -> Reply<'a, Option<Entry>> {
        async move {
            let connection = self.connection_for(key.kind).await?;
            connection.request(connection.backend.read(key)).await
        }
        .map_err(nothing_written)
        .boxed()
    }

    fn swap<'a>(&'a self, key: &'a Key, expected: Option<&'a Version>, value: Vec<u8>) -> Reply<'a, Version> {
        async move {
            let is_claim = validate(key, &value)?;
            let version = Version(format!("{:014x}{:014x}", clock::random_id(), clock::random_id()));
            let next = Entry { value, version };
            self.write(Write { key, expected, next: Some(&next), is_claim }).await.map(|()| next.version)
        }
        .boxed()
    }

    fn watch<'a>(&'a self, key: &'a Key) -> Reply<'a, BoxStream<'static, Change>> {
        async move {
            let connection = self.connector.current().await?;
            let changes = connection.request(connection.backend.watch(key)).await?;
            let current = connection.request(connection.backend.read(key)).await?.map(Change::Stored);
            let (key, discarded) = (key.clone(), connection.discarded());
            let changes =
                changes.then(move |change| read_if_unspecified(connection.clone(), key.clone(), change));
            Ok(stream::iter(current).chain(changes).take_until(discarded).boxed())
        }
        .boxed()
    }

    fn remove<'a>(&'a self, key: &'a Key, expected: &'a Version) -> Reply<'a, ()> {
        self.write(Write { key, expected: Some(expected), next: None, is_claim: false }).boxed()
    }

    fn list<'a>(&'a self, kind: Kind, cursor: Option<&'a str>) -> Reply<'a, Page> {
        async move {
            let connection = self.connection_for(kind).await?;
            connection.request(connection.backend.list(kind, cursor)).await
        }
        .map_err(nothing_written)
        .boxed()
    }

    fn limits(&self) -> Limits {
        Limits { longest_lease: Some(LONGEST_LEASE), has_few_connections: B::HAS_FEW_CONNECTIONS }
    }

    fn disconnect_if_idle(&self) {
        if B::HAS_FEW_CONNECTIONS {
            self.connector.disconnect_if_idle();
        }
    }
}

/// Refuses what is over a limit, and says whether `value` is a claim.
fn validate(key: &Key, value: &[u8]) -> StoreResult<bool> {
    if value.len() > MAX_VALUE {
        return Err(StoreError::Denied(format!("{key} is over the limit of {MAX_VALUE} bytes")));
    }
    let record = (key.kind != Kind::State).then(|| Record::decode(value).ok()).flatten();
    let Some(record) = record.filter(|record| record.member().is_some()) else { return Ok(false) };
    if record.terms.duration > LONGEST_LEASE {
        return Err(StoreError::lease_too_long(record.terms.duration, LONGEST_LEASE));
    }
    // A waiter that joins the line also writes a record which has not been renewed yet.
    Ok(record.renewal == 0)
}

async fn read_if_unspecified<B: Backend>(connection: Arc<Connection<B>>, key: Key, change: Change) -> Change {
    if change != Change::Unspecified {
        return change;
    }
    let read = connection.request(connection.backend.read(&key)).await;
    read.map_or(change, |entry| entry.map_or(Change::Removed, Change::Stored))
}

fn nothing_written(error: StoreError) -> StoreError {
    match error {
        StoreError::Unknown(cause) => StoreError::Unavailable(cause),
        other => other,
    }
}

/// An entry as one string of bytes: its version, a space and its value.
pub(super) fn pack(Entry { value, version }: &Entry) -> Vec<u8> {
    [version.0.as_bytes(), b" ", value].concat()
}

pub(super) fn unpack(packed: &[u8]) -> StoreResult<Entry> {
    match packed.split_at_checked(VERSION_LENGTH) {
        Some((version, [b' ', value @ ..])) if version.iter().all(u8::is_ascii_hexdigit) => {
            Ok(Entry { value: value.into(), version: Version(String::from_utf8_lossy(version).into()) })
        }
        _ => Err(StoreError::Denied("another program has written over a record; delete the record".into())),
    }
}
