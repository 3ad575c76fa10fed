//! Locks, granted in the order of asking.

use serde_json::json;

use super::participant::Participant;
use super::wait_policy::seems_dead;
use super::{Client, Error, Guard, Options, options};
use crate::clock;
use crate::lease::{Holder, MAX_LINE, Record};
use crate::store::Kind;

impl Client {
    /// Waits for the lock. Dropping the future gives up the place in the queue.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use singleton_operator::primitives::{Client, Error, Options};
    /// # #[tokio::main] async fn main() -> Result<(), Error> {
    /// # let client = Client::in_memory();
    /// let guard = client.lock("deploy to eu/1", Options::new()).await?;
    /// let second = client.lock("deploy to eu/1", Options::new().wait(Duration::ZERO)).await;
    /// assert!(matches!(second, Err(Error::Timeout { .. })));
    /// guard.release().await
    /// # }
    /// ```
    pub async fn lock(&self, name: &str, options: Options) -> Result<Guard, Error> {
        let state = self.state(name)?;
        let mut participant =
            Participant::new(self, options::key(Kind::Lock, name)?, format!("lock {name:?}"), &options)?;
        // The record's own name may be a digest.
        let note = Some(json!({"name": name}));
        participant.release_note.clone_from(&note);
        participant.session().set_note(note);
        loop {
            if let Some(grant) = participant.granted() {
                return Ok(Guard::new(participant, grant, Some(state)));
            }
            participant.check_wait(None)?;
            let id = participant.id.clone();
            if participant.session().record().is_some_and(|record| has_no_room(record, &id)) {
                return Err(Error::Busy(format!(
                    "lock {name:?} has its limit of {MAX_LINE} waiters; try later"
                )));
            }
            // The elector wakes for its own turn.
            participant.advance(true).await;
        }
    }

    /// Runs `work` under the lock. If the lock is lost, `work` is cancelled and the error is [`Error::Lost`].
    pub async fn with_lock<T>(
        &self,
        name: &str,
        options: Options,
        work: impl AsyncFnOnce(&Guard) -> T,
    ) -> Result<T, Error> {
        let guard = self.lock(name, options).await?;
        let done = guard.protect(work(&guard)).await;
        // Work that blocked its thread may have outlasted the lock.
        let done = if guard.is_exclusive() { done } else { Err(guard.loss()) };
        if let Err(error) = guard.release().await {
            tracing::warn!(name, %error, "the lock was not released, and will expire");
        }
        done
    }
}

/// With no live holder a full line is waited out instead, as everyone in it may be dead.
fn has_no_room(record: &Record, id: &str) -> bool {
    let is_full = record.line.len() >= MAX_LINE && record.line.iter().all(|waiter| waiter.uid != id);
    is_full && record.holder != Holder::Free && !seems_dead(record, clock::wall_ms())
}
