//! Fair locks, run-once keys and fenced state, on any [`Store`](crate::store::Store).
//!
//! Start at [`Client`]. Everything here needs a Tokio runtime, in whose tasks locks are renewed.
//!
//! ```
//! use singleton_operator::primitives::{Client, Error, Options};
//!
//! # #[tokio::main] async fn main() -> Result<(), Error> {
//! let client = Client::in_memory(); // In a cluster: Client::connect().await?
//! let token = client.with_lock("reindex", Options::new(), async |guard| guard.token()).await?;
//! let next = client.with_lock("reindex", Options::new(), async |guard| guard.token()).await?;
//! assert!(next > token);
//! # Ok(()) }
//! ```

mod base64_bytes;
mod client;
mod error;
mod guard;
mod lock;
mod once;
mod options;
mod participant;
mod priority;
mod singleton;
mod state;
#[cfg(test)]
mod tests;
mod wait_policy;

pub use client::Client;
pub use error::Error;
pub use guard::{Guard, Standing};
pub use once::{Attempt, Ending, MAX_RESULT, Run, RunGuard, Status, Turn};
pub use options::{MAX_NAME, Options, parse_duration};
pub use singleton::Singleton;
#[cfg(feature = "operator")]
pub(crate) use state::Document;
pub use state::{Access, MAX_STATE, Revision, Snapshot, State, Update};
