//! Work that runs once per key.
//!
//! Callers only watch the key's record until it is vacant, and then claim it if its run allows. The winner's
//! claim stores the attempt, and its release stores the outcome. A claim that expires leaves an attempt
//! with no outcome, which is what interrupted means.

mod audit;
pub(super) mod decision;
mod run;
mod run_guard;

use std::fmt::Display;
use std::time::Duration;

use decision::{Caller, Step, View};
pub use run::{Attempt, Ending, MAX_RESULT, Run, Status};
pub use run_guard::RunGuard;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::participant::Participant;
use super::{Client, Error, Guard, Options, options};
use crate::clock;
use crate::lease::Record;
use crate::store::{Key, Kind};

const DECLARATION_RETRY: Duration = Duration::from_millis(500);

/// The answer to asking for a key.
pub enum Turn {
    /// Do the work, then report it.
    Granted(Box<RunGuard>),
    /// An earlier run succeeded, failed or was interrupted.
    Finished(Run),
}

impl Client {
    /// Runs `work` unless the key has run already, and returns the result of whoever ran it.
    ///
    /// The result is saved as JSON, and an error as its message. If the key is lost, `work` is cancelled.
    /// Work that blocks its thread cannot be: its `Ok` still counts, so it must return an error if it stops early.
    ///
    /// ```
    /// # use singleton_operator::primitives::{Client, Error, Options};
    /// # #[tokio::main] async fn main() -> Result<(), Error> {
    /// # let client = Client::in_memory();
    /// let pay = |amount: u32| client.once("payout 2027-01-02", Options::new(), async move |_| Ok::<_, Error>(amount));
    /// assert_eq!(pay(100).await?, 100);
    /// assert_eq!(pay(999).await?, 100);
    /// # Ok(()) }
    /// ```
    pub async fn once<T: Serialize + DeserializeOwned, E: Display>(
        &self,
        key: &str,
        options: Options,
        work: impl AsyncFnOnce(&Guard) -> Result<T, E>,
    ) -> Result<T, Error> {
        let winner = match self.begin_run(key, options).await? {
            Turn::Granted(winner) => winner,
            Turn::Finished(run) => return outcome(&run),
        };
        let guard = winner.guard();
        let failed = |message| match guard.is_held() {
            true => Error::Failed { key: key.into(), exit_code: 1, message },
            false => guard.loss(),
        };
        let done =
            guard.protect(work(guard)).await.and_then(|done| done.map_err(|error| failed(error.to_string())));
        let ending = match &done {
            // The work is done even if its value does not encode, and must not pass for failed.
            Ok(value) => {
                Ending::Exited { exit_code: 0, result: serde_json::to_vec(value).unwrap_or_default() }
            }
            Err(Error::Failed { message, .. }) => {
                Ending::Exited { exit_code: 1, result: message.clone().into() }
            }
            Err(_) => Ending::Interrupted,
        };
        if let Err(error) = winner.finish(ending).await {
            tracing::warn!(key, %error, "the outcome was not recorded, and will read as interrupted");
        }
        done
    }

    /// Waits until the key has an outcome, or it is this caller's turn to run it.
    pub async fn begin_run(&self, key: &str, options: Options) -> Result<Turn, Error> {
        self.follow_run(key, options, true).await
    }

    /// Unless `may_claim`, a key that has not run is returned as finished, with no attempt.
    async fn follow_run(&self, text: &str, options: Options, may_claim: bool) -> Result<Turn, Error> {
        let key = options::key(Kind::Run, text)?;
        let mut participant = Participant::new(self, key.clone(), format!("key {text:?}"), &options)?;
        let mut caller = Caller::new(text, &participant.id, &self.identity, options.retry, may_claim);
        loop {
            if let Some(grant) = participant.granted() {
                return Ok(Turn::Granted(
                    RunGuard::new(participant, grant, key, caller, options.expire).into(),
                ));
            }
            let (is_vacant, session) = (participant.is_vacant(), participant.session());
            let (record, has_read) = (session.record().cloned(), session.has_read());
            let step =
                caller.step(&View { has_read, record: record.as_ref(), is_vacant }, clock::wall_ms())?;
            participant.release_note = Some(caller.release_note());
            match step {
                Step::Finished(run) => return Ok(Turn::Finished(run)),
                Step::DeclareInterrupted(freed) => {
                    self.replace(&mut participant, &key, record, *freed).await?
                }
                Step::Wait { claims, note } => {
                    participant.session().set_note(Some(note));
                    participant.session().set_willing(claims);
                    participant.check_wait(None)?;
                    participant.advance(is_vacant).await;
                }
            }
        }
    }

    /// Replaces a record that was seen to expire. If it has changed, a renewal was missed, and it is left alone.
    async fn replace(
        &self,
        participant: &mut Participant,
        key: &Key,
        expired: Option<Record>,
        freed: Record,
    ) -> Result<(), Error> {
        let declared = async {
            self.update_record(key, |stored| (stored == expired).then(|| freed.clone())).await?;
            self.record(key).await
        };
        match declared.await {
            Ok(found) => participant.observe(found),
            Err(trouble) => {
                participant.check_wait(Some(&trouble))?;
                tokio::time::sleep(DECLARATION_RETRY).await;
            }
        }
        Ok(())
    }
}

fn outcome<T: DeserializeOwned>(run: &Run) -> Result<T, Error> {
    match run.exit_code()? {
        0 if run.truncated => {
            Err(Error::TooLarge { what: "the result of the key's successful run", limit: MAX_RESULT })
        }
        0 => decode(&run.key, &run.result),
        exit_code => {
            let message = String::from_utf8_lossy(&run.result).into_owned();
            Err(Error::Failed { key: run.key.clone(), exit_code, message })
        }
    }
}

fn decode<T: DeserializeOwned>(key: &str, result: &[u8]) -> Result<T, Error> {
    // A run whose outcome an operator has changed has no result.
    serde_json::from_slice(if result.is_empty() { b"null" } else { result }).map_err(|error| {
        Error::Invalid(format!("the run of {key:?} succeeded, but its result is not of this type: {error}"))
    })
}
