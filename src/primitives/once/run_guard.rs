use std::time::Duration;

use super::{Ending, Run, Status};
use crate::clock;
use crate::lease::{Grant, Holder, Reason, Record, Timings};
use crate::primitives::participant::Participant;
use crate::primitives::{Client, Error, Guard};
use crate::store::{Key, StoreError};

/// How long to go on trying to store an outcome that the release did not store.
const LATE_REPORT: Duration = Duration::from_secs(15);
const LATE_REPORT_RETRY: Duration = Duration::from_millis(250);

/// The right to run a key. Dropping it records the run as interrupted.
#[must_use = "dropping it records the run as interrupted"]
pub struct RunGuard {
    guard: Guard,
    client: Client,
    key: Key,
    id: String,
    run: Run,
    expire: Option<Duration>,
}

impl RunGuard {
    /// `run` is what the claim stored.
    pub(super) fn new(
        mut participant: Participant,
        grant: Grant,
        key: Key,
        mut run: Run,
        expire: Option<Duration>,
    ) -> Self {
        let (client, id) = (participant.client.clone(), participant.id.clone());
        // The stored note differs at most in a time, and writing this one instead would cost a renewal.
        let stored = participant.session().record().and_then(|record| record.note.clone());
        participant.release_note = stored.or_else(|| Some(run.note()));
        let note = participant.release_note.clone();
        participant.session().set_note(note);
        if let Some(open) = run.open_attempt() {
            (open.token, open.started_at) = (grant.token, clock::wall_ms());
        }
        Self { guard: Guard::new(participant, grant, None), client, key, id, run, expire }
    }

    /// For the token, and to learn of the key's loss.
    pub fn guard(&self) -> &Guard {
        &self.guard
    }

    /// Stores the outcome and releases the key. The work must have stopped.
    ///
    /// If the key was lost, the outcome still replaces "interrupted", unless a retry or an operator came first.
    pub async fn finish(self, ending: Ending) -> Result<Run, Error> {
        let Self { guard, client, key, id, mut run, expire } = self;
        let (token, loss) = (guard.token(), guard.loss());
        // A run that was cut off from its store has lost nothing if this is not stored.
        let retry_for = if ending == Ending::Interrupted { Duration::ZERO } else { LATE_REPORT };
        run.end(ending, clock::wall_ms(), expire);
        let note = Some(run.note());
        match guard.release_with(note.clone()).await {
            Ok(Some(left)) if left.note == note => {}
            Ok(_) if retry_for.is_zero() => {}
            Err(error) if retry_for.is_zero() => return Err(error),
            _ => report_late(&client, &key, &id, token, &run).await?.then_some(()).ok_or(loss)?,
        }
        if let Some(expire) = expire {
            client.sweep_runs(expire).await;
        }
        Ok(run)
    }
}

/// Says whether the record now holds `run`.
async fn report_late(
    client: &Client,
    key: &Key,
    id: &str,
    token: u64,
    run: &Run,
) -> Result<bool, StoreError> {
    let (deadline, note) = (clock::now() + LATE_REPORT, Some(run.note()));
    loop {
        let mut is_stored = false;
        let updated = client.update_record(key, |record| {
            let record = record.unwrap_or_else(|| {
                Record::unknown(clock::random_id(), Timings::plain(LATE_REPORT), token, LATE_REPORT)
            });
            is_stored = record.note == note;
            let freed = record.released(Reason::Exited, clock::wall_ms());
            awaits_outcome(&record, id, token).then(|| Record { note: note.clone(), ..freed })
        });
        match updated.await {
            Err(StoreError::Unavailable(_) | StoreError::Unknown(_)) if clock::now() < deadline => {
                tokio::time::sleep(LATE_REPORT_RETRY).await;
            }
            updated => return Ok(updated? || is_stored),
        }
    }
}

/// Whether attempt `id` is still the record's last, and has no known outcome.
fn awaits_outcome(record: &Record, id: &str, token: u64) -> bool {
    match Run::of(record, 0) {
        Ok(Some(run)) => run.attempts.last().is_some_and(|last| {
            last.id == id && matches!(last.status, Status::Running | Status::Interrupted)
        }),
        Ok(None) => record.holder == Holder::Unknown && record.token <= token,
        Err(_) => false,
    }
}
