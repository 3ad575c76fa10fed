//! Every decision about a key's record, with no I/O. `tests::simulation` runs them under faults.

use std::time::Duration;

use serde_json::Value;

use super::{Ending, Run, Status};
use crate::lease::{Holder, Reason, Record, Timings};
use crate::primitives::Error;

/// How long a runner tries to store an outcome that its release did not store.
pub(in crate::primitives) const LATE_REPORT: Duration = Duration::from_secs(15);

/// One caller of a key, until it has an answer or the right to run.
pub(in crate::primitives) struct Caller {
    /// Its uid in the lease record, and the id of its attempt.
    id: String,
    identity: String,
    retry: bool,
    /// Without this, a key that has not run counts as finished, with no attempt.
    may_claim: bool,
    /// The run as last seen, less any attempt of this caller's.
    seen: Run,
    /// What its latest claim stores.
    claimed: Run,
}

/// What a caller's elector knows.
pub(in crate::primitives) struct View<'a> {
    pub has_read: bool,
    pub record: Option<&'a Record>,
    /// The record is free or missing, or its holder is certain to have stopped.
    pub is_vacant: bool,
}

pub(in crate::primitives) enum Step {
    /// Give the elector this note, tell it whether to claim, and wait for its next input.
    Wait {
        claims: bool,
        note: Value,
    },
    /// Replace the record with this, unless it has changed, and then read it. That spares later callers the wait.
    DeclareInterrupted(Box<Record>),
    Finished(Run),
}

/// What a runner does about an outcome that its release did not store.
pub(in crate::primitives) enum LateReport {
    Write(Box<Record>),
    IsStored,
    /// A retry or an operator came first.
    Superseded,
}

impl Caller {
    pub fn new(key: &str, id: &str, identity: &str, retry: bool, may_claim: bool) -> Self {
        let (seen, claimed) = (Run::new(key), Run::new(key));
        Self { id: id.into(), identity: identity.into(), retry, may_claim, seen, claimed }
    }

    /// It must be called after each of the elector's inputs, and before its next request.
    pub fn step(&mut self, view: &View, wall_ms: u64) -> Result<Step, Error> {
        self.observe(view.record, wall_ms)?;
        let is_ours = view.record.and_then(Record::member).is_some_and(|holder| holder.uid == self.id);
        let claims = match (self.seen.status(), view.record) {
            _ if !view.has_read || !view.is_vacant || is_ours => false,
            (Some(Status::Running), Some(expired)) if !self.retry => {
                let mut run = self.seen.clone();
                run.end(Ending::Interrupted, wall_ms, None);
                let freed = Record { note: Some(run.note()), ..expired.released(Reason::Expired, wall_ms) };
                return Ok(Step::DeclareInterrupted(freed.into()));
            }
            // Wanting a missing record brings it back with an unknown holder, who is then waited out.
            (Some(Status::Running), _) => true,
            (None, _) if self.may_claim => true,
            (Some(Status::Failed | Status::Interrupted), _) if self.retry => true,
            _ => return Ok(Step::Finished(self.seen.clone())),
        };
        if claims {
            self.claimed = self.seen.clone();
            self.claimed.begin(&self.id, &self.identity, wall_ms);
        }
        Ok(Step::Wait { claims, note: if claims { self.claimed.note() } else { self.release_note() } })
    }

    fn observe(&mut self, record: Option<&Record>, wall_ms: u64) -> Result<(), Error> {
        let stored = record.map(|record| Run::of(record, wall_ms)).transpose()?.flatten();
        // Deleting the record of a run in progress does not make it one that never began.
        if stored.is_some() || self.seen.status() != Some(Status::Running) {
            self.seen = stored.unwrap_or_else(|| Run::new(&self.claimed.key));
        }
        // An attempt of ours is a claim that committed without its answer. It started nothing.
        self.seen.attempts.retain(|attempt| attempt.id != self.id);
        if self.seen.is_expired(wall_ms) {
            self.seen = Run::new(&self.claimed.key);
        }
        Ok(())
    }

    /// The note for giving up a claim under which nothing has started.
    pub fn release_note(&self) -> Value {
        self.seen.note()
    }

    /// The run that a granted caller is in, and the note to renew it with.
    pub fn into_run(self, record: Option<&Record>, token: u64, wall_ms: u64) -> (Run, Value) {
        let mut run = self.claimed;
        // The stored note differs at most in a time, and writing another would cost a renewal.
        let note = record.and_then(|record| record.note.clone()).unwrap_or_else(|| run.note());
        if let Some(open) = run.open_attempt() {
            (open.token, open.started_at) = (token, wall_ms);
        }
        (run, note)
    }
}

/// `ended` is the run with the outcome of attempt `id`, which held `token`. `epoch` must be random.
pub(in crate::primitives) fn late_report(
    record: Option<Record>,
    (id, token): (&str, u64),
    ended: &Run,
    epoch: u64,
    wall_ms: u64,
) -> LateReport {
    let record =
        record.unwrap_or_else(|| Record::unknown(epoch, Timings::plain(LATE_REPORT), token, LATE_REPORT));
    let note = Some(ended.note());
    let awaits_outcome = match Run::of(&record, wall_ms) {
        _ if record.note == note => return LateReport::IsStored,
        Ok(Some(run)) => run.attempts.last().is_some_and(|last| {
            last.id == id && matches!(last.status, Status::Running | Status::Interrupted)
        }),
        Ok(None) => record.holder == Holder::Unknown && record.token <= token,
        Err(_) => false,
    };
    match awaits_outcome {
        true => LateReport::Write(Record { note, ..record.released(Reason::Exited, wall_ms) }.into()),
        false => LateReport::Superseded,
    }
}
