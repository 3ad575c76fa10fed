//! Work that runs once per key.
//!
//! Callers only watch the key's record until it is vacant, and then claim it if its run allows. The winner's
//! claim stores the attempt, and its release stores the outcome. A claim that expires leaves an attempt
//! with no outcome, which is what interrupted means.

mod audit;
mod finished;
mod run;
mod run_guard;

use std::fmt::Display;
use std::time::Duration;

pub(super) use finished::Finished;
pub use run::{Attempt, Ending, MAX_RESULT, Run, Status};
pub use run_guard::RunGuard;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::participant::Participant;
use super::{Client, Error, Guard, Options, options};
use crate::clock;
use crate::lease::{Reason, Record};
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
    /// A success is remembered for five minutes, in which asking again costs no request.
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
        if let Some(result) = self.finished.get(key) {
            return decode(key, &result);
        }
        let winner = match self.begin_run(key, options).await? {
            Turn::Granted(winner) => winner,
            Turn::Finished(run) => {
                self.finished.remember(&run);
                return outcome(&run);
            }
        };
        let failed = |message| Error::Failed { key: key.into(), exit_code: 1, message };
        let guard = winner.guard();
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
        match winner.finish(ending).await {
            Ok(run) => self.finished.remember(&run),
            Err(error) => {
                tracing::warn!(key, %error, "the outcome was not recorded, and will read as interrupted")
            }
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
        let (mut run, mut claimed) = (Run::new(text), Run::new(text));
        loop {
            if let Some(grant) = participant.granted() {
                return Ok(Turn::Granted(
                    RunGuard::new(participant, grant, key, claimed, options.expire).into(),
                ));
            }
            let (record, wall_ms) = (participant.session().record().cloned(), clock::wall_ms());
            let stored = record.as_ref().map(|record| Run::of(record, wall_ms)).transpose()?.flatten();
            // Deleting the record of a run in progress does not make it one that never began.
            if stored.is_some() || run.status() != Some(Status::Running) {
                run = stored.unwrap_or_else(|| Run::new(text));
            }
            // An attempt of ours is a claim that committed without its answer. It started nothing.
            run.attempts.retain(|attempt| attempt.id != participant.id);
            if run.is_expired(wall_ms) {
                run = Run::new(text);
            }
            participant.release_note = Some(run.note());

            let is_vacant = participant.is_vacant();
            let is_ours = record.as_ref().is_some_and(|record| participant.holds(record));
            let is_open = is_vacant && !is_ours && participant.session().has_read();
            let claims = match (run.status(), &record) {
                _ if !is_open => false,
                (Some(Status::Running), Some(expired)) if !options.retry => {
                    self.declare_interrupted(&mut participant, &key, expired, run.clone()).await?;
                    continue;
                }
                // Wanting a missing record brings it back with an unknown holder, who is then waited out.
                (Some(Status::Running), _) => true,
                (None, _) if may_claim => true,
                (Some(Status::Failed | Status::Interrupted), _) if options.retry => true,
                _ => return Ok(Turn::Finished(run)),
            };
            if claims {
                claimed = run.clone();
                claimed.begin(&participant.id, &self.identity, wall_ms);
            }
            let note = if claims { Some(claimed.note()) } else { participant.release_note.clone() };
            participant.session().set_note(note);
            participant.session().set_willing(claims);
            participant.check_wait(None)?;
            participant.advance(is_vacant).await;
        }
    }

    /// Frees a record that was seen to expire, so that later callers need not wait for it again. If it has
    /// changed, a renewal was missed, and it is left alone.
    async fn declare_interrupted(
        &self,
        participant: &mut Participant,
        key: &Key,
        expired: &Record,
        mut run: Run,
    ) -> Result<(), Error> {
        let wall_ms = clock::wall_ms();
        run.end(Ending::Interrupted, wall_ms, None);
        let freed = Record { note: Some(run.note()), ..expired.released(Reason::Expired, wall_ms) };
        let declared = async {
            self.update_record(key, |stored| (stored.as_ref() == Some(expired)).then(|| freed.clone()))
                .await?;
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
