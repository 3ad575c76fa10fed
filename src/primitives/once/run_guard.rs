use std::time::Duration;

use super::decision::{Caller, LATE_REPORT, LateReport, late_report};
use super::{Ending, Run};
use crate::clock;
use crate::lease::Grant;
use crate::primitives::participant::Participant;
use crate::primitives::{Client, Error, Guard};
use crate::store::{Key, StoreError};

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
    pub(super) fn new(
        mut participant: Participant,
        grant: Grant,
        key: Key,
        caller: Caller,
        expire: Option<Duration>,
    ) -> Self {
        let (client, id) = (participant.client.clone(), participant.id.clone());
        let (run, note) = caller.into_run(participant.session().record(), grant.token, clock::wall_ms());
        participant.release_note = Some(note.clone());
        participant.session().set_note(Some(note));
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
        if let Some(expire) = expire
            && let Err(error) = client.sweep_runs(expire).await
        {
            tracing::warn!(%error, "expired runs were not removed");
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
    let deadline = clock::now() + LATE_REPORT;
    loop {
        let mut is_stored = false;
        let updated = client.update_record(key, |record| {
            let report = late_report(record, (id, token), run, clock::random_id(), clock::wall_ms());
            is_stored = matches!(report, LateReport::IsStored);
            if let LateReport::Write(record) = report { Some(*record) } else { None }
        });
        match updated.await {
            Err(error) if error.is_transient() && clock::now() < deadline => {
                tokio::time::sleep(LATE_REPORT_RETRY).await;
            }
            updated => return Ok(updated? || is_stored),
        }
    }
}
