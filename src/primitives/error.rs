use crate::store::StoreError;

/// Why a lock, a run or a state operation failed. Each message names its object.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The wait ran out, and the work was not started.
    #[error("the wait for {subject} ran out: {reason}; try again, or wait longer")]
    Timeout { subject: String, reason: String },
    /// The lock was lost during the work, which was cancelled. It may have been partly done.
    #[error("{subject} was lost during the work, which was stopped; its outcome is unknown")]
    Lost { subject: String },
    /// An earlier run of the key ended with an unknown outcome.
    #[error(
        "the run of {key:?} by {by} was interrupted, and its outcome is unknown; check what it did, then \
         resolve or forget the key, or retry it if the work is idempotent"
    )]
    Interrupted { key: String, by: String },
    /// The key's run failed, now or earlier.
    #[error("the run of {key:?} failed with code {exit_code}: {message}")]
    Failed { key: String, exit_code: u8, message: String },
    /// The writer does not hold the lock or the workload's Lease.
    #[error("{0}")]
    NotHolder(String),
    /// A later holder has taken over.
    #[error("state {name:?}: token {token} is stale, the current one is {current}; stop working under it")]
    StaleToken { name: String, token: u64, current: u64 },
    /// The state has changed since it was read.
    #[error("state {name:?} is at version {actual}, not {expected}; read it again")]
    StaleVersion { name: String, expected: u64, actual: u64 },
    #[error("{what} is over the limit of {limit} bytes; keep it elsewhere and store a reference to it")]
    TooLarge { what: &'static str, limit: usize },
    /// Too many callers are queued.
    #[error("{0}")]
    Busy(String),
    /// There is no such run, or no previous value.
    #[error("{0}")]
    NotFound(String),
    /// An argument is unusable, or a value does not fit its type.
    #[error("{0}")]
    Invalid(String),
    /// After [`StoreError::Unknown`], a write may or may not have been applied.
    #[error(transparent)]
    Store(#[from] StoreError),
}
