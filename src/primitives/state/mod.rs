//! A document that follows the holder of a workload or a lock.
//!
//! The document carries a fence: the highest token that has read or written it. A holder's first read
//! raises the fence by compare-and-swap, so a write that an older holder has in flight can no longer land.

mod document;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use document::Stamp;
pub use document::{Document, Revision};
use tokio::sync::Semaphore;

use super::client::{with_timeout, with_timeout_for};
use super::{Client, Error, options};
use crate::clock;
use crate::lease::{Backoff, Holder, Record, Version};
use crate::store::{Key, Kind, StoreError};

/// The largest value, in bytes.
pub const MAX_STATE: usize = 512 * 1024;
/// The most writes that may be waiting for the rate limit.
const MAX_QUEUED: usize = 32;
/// How often to start over when someone else's write comes first.
const TRIES: usize = 20;
const FIRST_RETRY: Duration = Duration::from_millis(20);
const SLOWEST_RETRY: Duration = Duration::from_millis(500);

/// The state of one workload or lock. Clones share the last known value.
///
/// Under a lock, [`Guard::read_state`](super::Guard::read_state) and [`Singleton`](super::Singleton) are
/// simpler.
#[derive(Clone)]
pub struct State(Arc<Shared>);

struct Shared {
    client: Client,
    name: String,
    key: Key,
    cached: Mutex<Option<Arc<Cached>>>,
    queue: Semaphore,
    turn: tokio::sync::Mutex<()>,
}

struct Cached {
    document: Document,
    version: Option<Version>,
}

/// By what right a caller reads or writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// This process holds the lease, with this token.
    Holder(u64),
    /// A token that came from elsewhere, such as `SINGLETON_TOKEN`. It is checked against the lease.
    Token(u64),
    /// May always read, and may write while nobody holds the lease.
    Outsider,
    /// An operator's write, over the head of any holder.
    Force,
}

/// What a read found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Snapshot {
    /// `None` before the first write.
    pub current: Option<Revision>,
    pub previous: Option<Revision>,
    /// The store was away, so this is the last value that this process knew.
    pub stale: bool,
}

/// A change to a state.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Update {
    /// `None` for the previous value.
    pub(crate) data: Option<Vec<u8>>,
    pub(crate) schema: Option<u32>,
    pub(crate) version: Option<u64>,
}

impl Snapshot {
    /// The current or the previous value. One that does not exist is empty, and has version 0.
    pub fn revision(&self, previous: bool) -> Revision {
        if previous { &self.previous } else { &self.current }.clone().unwrap_or_default()
    }
}

impl Update {
    /// Stores these bytes exactly.
    pub fn set(data: impl Into<Vec<u8>>) -> Self {
        Self { data: Some(data.into()), ..Self::restore() }
    }

    /// Stores the previous value and its schema again, as a new version.
    pub fn restore() -> Self {
        Self { data: None, schema: None, version: None }
    }

    /// The caller's own number for the layout of the bytes. Without it the schema stays as it is.
    pub fn schema(self, schema: impl Into<Option<u32>>) -> Self {
        Self { schema: schema.into(), ..self }
    }

    /// Applies only at this version, which is 0 before the first write.
    pub fn if_version(self, version: impl Into<Option<u64>>) -> Self {
        Self { version: version.into(), ..self }
    }
}

impl Client {
    /// The state of the workload or lock `name`.
    ///
    /// ```
    /// # use singleton_operator::primitives::{Access, Client, Error, Options, Update};
    /// # #[tokio::main] async fn main() -> Result<(), Error> {
    /// # let client = Client::in_memory();
    /// let guard = client.lock("importer", Options::new()).await?;
    /// guard.write_state(Update::set("offset=42").if_version(0)).await?;
    ///
    /// let state = client.state("importer")?;
    /// assert_eq!(state.read(Access::Outsider).await?.current.unwrap().data, b"offset=42");
    /// let meddling = state.write(Access::Outsider, Update::set("offset=0")).await;
    /// assert!(matches!(meddling, Err(Error::NotHolder(_))));
    /// # Ok(()) }
    /// ```
    pub fn state(&self, name: &str) -> Result<State, Error> {
        Ok(State(Arc::new(Shared {
            client: self.clone(),
            name: name.into(),
            key: options::key(Kind::State, name)?,
            cached: Mutex::default(),
            queue: Semaphore::new(MAX_QUEUED),
            turn: tokio::sync::Mutex::default(),
        })))
    }
}

impl State {
    /// Reads the state. Once a holder has had an answer that is not stale, no earlier holder can write.
    pub async fn read(&self, access: Access) -> Result<Snapshot, Error> {
        self.read_while(access, || false).await
    }

    /// Tries a store that is away again, while `holds` says so and there is no value to fall back on.
    pub(crate) async fn read_while(
        &self,
        access: Access,
        holds: impl Fn() -> bool,
    ) -> Result<Snapshot, Error> {
        // What was known before this term may have been replaced since, and a holder would build on it.
        let is_of_use = |cached: &Arc<Cached>| match access {
            Access::Holder(token) | Access::Token(token) => cached.document.fence >= token,
            Access::Outsider | Access::Force => true,
        };
        let mut backoff = Backoff::new(FIRST_RETRY);
        let (cached, stale) = loop {
            let error = match self.fetch_fenced(access).await {
                Ok(cached) => break (cached, false),
                Err(error) => error,
            };
            if let Some(cached) =
                self.cached().clone().filter(|cached| error.is_transient() && is_of_use(cached))
            {
                break (cached, true);
            }
            if !error.is_transient() || !holds() {
                return Err(error.into());
            }
            tokio::time::sleep(backoff.next(SLOWEST_RETRY, clock::random_id())).await;
        };
        let Document { current, previous, .. } = cached.document.clone();
        Ok(Snapshot { current, previous, stale })
    }

    /// Changes the state, and returns its new version. A fast loop of writes is slowed down.
    pub async fn write(&self, access: Access, update: Update) -> Result<u64, Error> {
        self.write_while(access, update, || false).await
    }

    /// Tries a store that is away again, while `holds` says so.
    pub(crate) async fn write_while(
        &self,
        access: Access,
        update: Update,
        holds: impl Fn() -> bool,
    ) -> Result<u64, Error> {
        if update.data.as_ref().is_some_and(|data| data.len() > MAX_STATE) {
            return Err(Error::TooLarge { what: "the state", limit: MAX_STATE });
        }
        let Shared { name, queue, turn, .. } = &*self.0;
        let _queued = queue.try_acquire().map_err(|_| {
            Error::Busy(format!("state {name:?} has {MAX_QUEUED} writes waiting already; write less often"))
        })?;
        let _turn = turn.lock().await;
        let (mut backoff, mut in_doubt) = (Backoff::new(FIRST_RETRY), Vec::new());
        loop {
            let error = match self.try_write(access, &update, &mut in_doubt).await {
                Ok(version) => return Ok(version),
                Err(error) => error,
            };
            if matches!(&error, Error::Store(cause) if cause.is_transient()) {
                clock::sleep_until(Some(clock::now() + backoff.next(SLOWEST_RETRY, clock::random_id())))
                    .await;
                if holds() {
                    continue;
                }
            }
            let doubt = format!("{error}; the write may or may not land, so read before relying on either");
            return Err(if in_doubt.is_empty() { error } else { StoreError::Unknown(doubt).into() });
        }
    }

    /// `in_doubt` gathers the writes that got no answer. Each was a swap from a version that has since changed,
    /// or from the same one as the next, so at most one of them lands.
    async fn try_write(
        &self,
        access: Access,
        update: &Update,
        in_doubt: &mut Vec<Stamp>,
    ) -> Result<u64, Error> {
        let name = &self.0.name;
        // A holder's last known document is nearly always the stored one, which spares a read.
        let mut guess =
            self.cached().clone().filter(|_| matches!(access, Access::Holder(_)) && in_doubt.is_empty());
        for _ in 0..TRIES {
            let is_guess = guess.is_some();
            let (cached, token) = match (guess.take(), access) {
                (Some(cached), Access::Holder(token)) => (cached, Some(token)),
                _ => self.fetch_authorized(access).await?,
            };
            if let Some(version) = cached.document.landed(in_doubt)? {
                return Ok(version);
            }
            let (next, wait) = match cached.document.updated(token, update, clock::wall_ms()) {
                Err(_) if is_guess => continue,
                updated => updated?,
            };
            clock::sleep_until(Some(clock::now() + wait)).await;
            let stamp = next.current.as_ref().map(Stamp::of).unwrap_or_default();
            match self.swap(&cached, next).await {
                Ok(_) => return Ok(stamp.version),
                Err(StoreError::Conflict) => {}
                Err(error) => {
                    in_doubt.extend(matches!(error, StoreError::Unknown(_)).then_some(stamp));
                    return Err(error.into());
                }
            }
        }
        Err(Error::Busy(format!("state {name:?} keeps changing under this write; write from one place")))
    }

    async fn fetch_fenced(&self, access: Access) -> Result<Arc<Cached>, StoreError> {
        for _ in 0..TRIES {
            let cached = self.fetch().await?;
            let token = match access {
                Access::Holder(token) | Access::Token(token) if token > cached.document.fence => token,
                _ => return Ok(cached),
            };
            // A made-up token must not shut the real holder out.
            if access == Access::Token(token)
                && self.holding().await?.is_none_or(|lease| lease.token != token)
            {
                return Ok(cached);
            }
            match self.swap(&cached, cached.document.fenced(token)).await {
                Err(StoreError::Conflict) => {}
                fenced => return fenced,
            }
        }
        Err(StoreError::Conflict)
    }

    /// The stored document, and the token with which `access` may write over it.
    async fn fetch_authorized(&self, access: Access) -> Result<(Arc<Cached>, Option<u64>), Error> {
        let name = self.0.name.clone();
        match access {
            Access::Holder(token) => Ok((self.fetch().await?, Some(token))),
            Access::Force => Ok((self.fetch().await?, None)),
            Access::Token(token) => match tokio::try_join!(self.fetch(), self.holding())? {
                (cached, Some(lease)) if lease.token == token => Ok((cached, Some(token))),
                (_, Some(lease)) => Err(Error::StaleToken { name, token, current: lease.token }),
                (_, None) => Err(Error::NotHolder(format!(
                    "state {name:?}: token {token} is stale, as nobody holds the lease; take it before writing"
                ))),
            },
            Access::Outsider => {
                // In this order, whoever claims after the second read changes the first by reading it.
                let cached = self.fetch().await?;
                let Some(lease) = self.holding().await? else { return Ok((cached, None)) };
                let holder = lease.member().map_or("an unknown holder", |member| &member.name);
                Err(Error::NotHolder(format!(
                    "state {name:?} belongs to {holder}; write it as the holder, or force the write"
                )))
            }
        }
    }

    /// The record of the lock or workload of this name, unless it is free.
    async fn holding(&self) -> Result<Option<Record>, StoreError> {
        for kind in [Kind::Lock, Kind::Lease] {
            let key = Key::of(kind, &self.0.name);
            let Some(entry) = with_timeout(&key, self.0.client.store.read(&key)).await? else { break };
            // A lock whose name is a workload's reads as empty.
            if !entry.value.is_empty() {
                let record = Record::decode(&entry.value);
                let record = record.map_err(|error| StoreError::unreadable(&key, &entry.value, error))?;
                return Ok(Some(record).filter(|record| record.holder != Holder::Free));
            }
        }
        Ok(None)
    }

    async fn fetch(&self) -> Result<Arc<Cached>, StoreError> {
        let Shared { client, name, key, .. } = &*self.0;
        let before = self.cached().clone();
        let found = Arc::new(match with_timeout(key, client.store.read(key)).await? {
            None => Cached { document: Document::empty(name), version: None },
            Some(entry) => Cached {
                document: Document::decode(&entry.value)
                    .map_err(|error| StoreError::unreadable(key, &entry.value, error))?,
                version: Some(entry.version),
            },
        });
        let mut cached = self.cached();
        // A write that was answered meanwhile may be newer than this read.
        if cached.as_ref().map(Arc::as_ptr) == before.as_ref().map(Arc::as_ptr) {
            *cached = Some(found.clone());
        }
        Ok(found)
    }

    async fn swap(&self, old: &Cached, document: Document) -> Result<Arc<Cached>, StoreError> {
        let Shared { client, key, .. } = &*self.0;
        let value = document.encode();
        let version =
            with_timeout_for(value.len(), key, client.store.swap(key, old.version.as_ref(), value)).await?;
        Ok(self.cached().insert(Arc::new(Cached { document, version: Some(version) })).clone())
    }

    fn cached(&self) -> MutexGuard<'_, Option<Arc<Cached>>> {
        self.0.cached.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
