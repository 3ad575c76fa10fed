//! Compare-and-swap records with a watch, and the [`Session`] that runs the lease protocol on them.

#[cfg(feature = "etcd")]
mod etcd;
mod key;
pub mod kubernetes;
mod memory;
mod open;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "redis")]
mod redis;
#[cfg(feature = "server-store")]
mod server;
mod session;
mod timeout;
#[cfg(feature = "zookeeper")]
mod zookeeper;

use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::BoxStream;
pub use key::{Key, Kind};
pub use kubernetes::KubernetesStore;
pub use memory::MemoryStore;
pub use open::{DEFAULT_STORE, ENV_STORE, is_kubernetes, open, open_kubernetes};
#[cfg(feature = "server-store")]
pub use server::LONGEST_LEASE;
pub use session::Session;

pub use crate::lease::Version;

/// A stored value: a JSON document of up to 1.4 MB. A store may change its spacing and the order of its fields.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub value: Vec<u8>,
    pub version: Version,
}

/// Part of a listing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Page {
    /// Each with its key's name.
    pub entries: Vec<(String, Entry)>,
    /// The cursor of the next page, unless this is the last.
    pub next: Option<String>,
}

/// About how many records a [`Page`] holds.
pub const PAGE_SIZE: usize = 100;

/// What a watch reports.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    Stored(Entry),
    Removed,
    /// Something may have changed; a read tells what.
    Unspecified,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    /// The version was not the expected one, and nothing was written.
    #[error("the record was changed by someone else")]
    Conflict,
    /// Nothing was written, and asking again will not help until someone acts on the message.
    #[error("{0}")]
    Denied(String),
    /// Nothing was written, for a reason that may pass.
    #[error("{0}")]
    Unavailable(String),
    /// Nothing was written. The store is sound, but has no connection to spare or grants nothing yet.
    #[error("{0}")]
    NotReady(String),
    /// A write may have been applied, or may be applied later.
    #[error("{0}")]
    Unknown(String),
}

pub type Reply<'a, T> = BoxFuture<'a, Result<T, StoreError>>;

/// A place for records. Callers set the deadlines, and drop a future to give up on it.
pub trait Store: Send + Sync + 'static {
    /// The record as of some moment after the call began.
    fn read<'a>(&'a self, key: &'a Key) -> Reply<'a, Option<Entry>>;

    /// Stores `value` if the record is at `expected`, or with `None`, if there is none. It is sent at most
    /// once, and a version never comes back, even after a removal.
    fn swap<'a>(&'a self, key: &'a Key, expected: Option<&'a Version>, value: Vec<u8>) -> Reply<'a, Version>;

    /// The record's current state, if it exists, and then its changes, until the connection is lost. A late or
    /// missing report costs time only.
    fn watch<'a>(&'a self, key: &'a Key) -> Reply<'a, BoxStream<'static, Change>>;

    /// Removes the record if it is at `expected`. A missing record is a conflict.
    fn remove<'a>(&'a self, key: &'a Key, expected: &'a Version) -> Reply<'a, ()>;

    /// The records of one kind, in any order. Following the cursors from `None` yields each record that
    /// exists throughout at least once.
    fn list<'a>(&'a self, kind: Kind, cursor: Option<&'a str>) -> Reply<'a, Page>;

    fn limits(&self) -> Limits {
        Limits::default()
    }

    /// Says that no request is about to follow, so that a scarce connection which nothing uses can be closed.
    fn disconnect_if_idle(&self) {}
}

/// What callers must allow for on a store.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Limits {
    pub longest_lease: Option<Duration>,
    /// The server takes only so many clients, which a crowd of waiters could use up.
    pub has_few_connections: bool,
}

impl StoreError {
    /// Whether asking again may help.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unavailable(_) | Self::NotReady(_) | Self::Unknown(_))
    }

    /// The error for a request that timed out.
    pub fn silent(subject: impl std::fmt::Display, waited: Duration) -> Self {
        Self::Unknown(format!("{subject}: no answer in {waited:?}; check the way to the store"))
    }

    /// The error for a lease beyond [`Limits::longest_lease`].
    pub fn lease_too_long(lease: Duration, longest: Duration) -> Self {
        Self::Denied(format!(
            "the lease is {lease:?}, but this store allows {longest:?} at most, which is how long it waits \
             after a loss of data; choose a shorter one, which is renewed for as long as the work takes"
        ))
    }

    /// The error for a value that does not decode.
    pub fn unreadable(key: &Key, value: &[u8], cause: impl std::fmt::Display) -> Self {
        Self::Denied(if value.is_empty() {
            format!("{key}: its name is taken by a SingletonWorkload or another program; choose another name")
        } else {
            format!("{key}: {cause}")
        })
    }
}
