//! A key's audit record. It is the note of the key's lease record, so it changes with the claim and the
//! release, in the same write.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::lease::{Holder, Record};
use crate::primitives::wait_policy::seems_dead;
use crate::primitives::{Error, base64_bytes};

/// The largest saved result, in bytes.
pub const MAX_RESULT: usize = 64 * 1024;
const FORMAT: u32 = 1;
/// Older attempts are only counted.
const KEPT_ATTEMPTS: usize = 20;

/// Everything that is known of one key. Times are Unix milliseconds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Run {
    format: u32,
    pub key: String,
    /// The latest 20, oldest first.
    pub attempts: Vec<Attempt>,
    /// How many came before those.
    pub earlier_attempts: u64,
    /// What the last attempt saved, if it succeeded or failed.
    #[serde(with = "base64_bytes")]
    pub result: Vec<u8>,
    /// The result was over [`MAX_RESULT`], and this is its beginning.
    pub truncated: bool,
    pub expires_at: Option<u64>,
    /// It is recorded as running, but wall clocks say that its holder has fallen silent.
    #[serde(skip)]
    pub overdue: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Attempt {
    /// Random, and known to its author alone until it is stored.
    pub id: String,
    pub by: String,
    pub token: u64,
    pub status: Status,
    pub exit_code: Option<u8>,
    pub started_at: u64,
    pub ended_at: Option<u64>,
    /// The operator who set the status.
    pub resolved_by: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Running,
    Succeeded,
    Failed,
    /// It began, and nobody knows how far it got.
    Interrupted,
}

/// How an attempt ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    /// Zero is success. Of a result over [`MAX_RESULT`], the beginning is kept and marked as such.
    Exited {
        exit_code: u8,
        result: Vec<u8>,
    },
    Interrupted,
    /// The work never began, so the key stays as it was.
    NotStarted,
}

impl Run {
    pub(super) fn new(key: &str) -> Self {
        Self {
            format: FORMAT,
            key: key.into(),
            attempts: Vec::new(),
            earlier_attempts: 0,
            result: Vec::new(),
            truncated: false,
            expires_at: None,
            overdue: false,
        }
    }

    /// The run in a record, if it has one.
    pub(in crate::primitives) fn of(record: &Record, wall_ms: u64) -> Result<Option<Self>, Error> {
        let Some(note) = &record.note else { return Ok(None) };
        let unreadable = |why| Error::Invalid(format!("the record of key {} {why}", note["key"]));
        if note["format"] != FORMAT {
            return Err(unreadable(format!("has format {}; upgrade this program", note["format"])));
        }
        let mut run =
            Self::deserialize(note).map_err(|error| unreadable(format!("is malformed: {error}")))?;
        // A note is composed before its claim, so the record knows these better.
        if let Some(open) = run.open_attempt() {
            (open.token, open.started_at) = (record.token, record.acquired_at);
            run.overdue = seems_dead(record, wall_ms);
        }
        if record.holder == Holder::Free {
            run.end(Ending::Interrupted, record.renewed_at, None);
        }
        Ok(Some(run))
    }

    pub(in crate::primitives) fn note(&self) -> Value {
        serde_json::to_value(self).expect("a run holds only plain data")
    }

    /// That of the last attempt, or `None` if the key has never run.
    pub fn status(&self) -> Option<Status> {
        self.attempts.last().map(|attempt| attempt.status)
    }

    pub fn attempt_count(&self) -> u64 {
        self.earlier_attempts.saturating_add(self.attempts.len() as u64)
    }

    /// The last attempt's exit code, or [`Error::Interrupted`] if it has none.
    pub fn exit_code(&self) -> Result<u8, Error> {
        let last = self.attempts.last();
        last.and_then(|attempt| attempt.exit_code).ok_or_else(|| Error::Interrupted {
            key: self.key.clone(),
            by: last.map(|attempt| attempt.by.clone()).unwrap_or_default(),
        })
    }

    pub(super) fn is_expired(&self, wall_ms: u64) -> bool {
        self.status() != Some(Status::Running) && self.expires_at.is_some_and(|at| at <= wall_ms)
    }

    /// Adds an attempt. One that is still open must be known to have stopped.
    pub(super) fn begin(&mut self, id: &str, by: &str, wall_ms: u64) {
        self.end(Ending::Interrupted, wall_ms, None);
        let excess = (self.attempts.len() + 1).saturating_sub(KEPT_ATTEMPTS);
        self.earlier_attempts =
            self.earlier_attempts.saturating_add(self.attempts.drain(..excess).len() as u64);
        self.attempts.push(Attempt {
            id: id.into(),
            by: by.into(),
            token: 0,
            status: Status::Running,
            exit_code: None,
            started_at: 0,
            ended_at: None,
            resolved_by: None,
        });
    }

    /// Ends the open attempt, if there is one.
    pub(in crate::primitives) fn end(&mut self, ending: Ending, wall_ms: u64, expire: Option<Duration>) {
        let Some(open) = self.open_attempt() else { return };
        let (exit_code, mut result) = match ending {
            Ending::Exited { exit_code, result } => (Some(exit_code), result),
            Ending::Interrupted => (None, Vec::new()),
            Ending::NotStarted => return drop(self.attempts.pop()),
        };
        (open.status, open.exit_code, open.ended_at) = (Status::of(exit_code), exit_code, Some(wall_ms));
        self.truncated = result.len() > MAX_RESULT;
        result.truncate(MAX_RESULT);
        let expires_at =
            |expire: Duration| wall_ms.saturating_add(expire.as_millis().try_into().unwrap_or(u64::MAX));
        (self.result, self.expires_at) = (result, exit_code.and(expire).map(expires_at));
        self.overdue = false;
    }

    /// Gives the last attempt the outcome that an operator has established. A result goes with the outcome that
    /// it was saved for: the message of a failure is not the value of a success.
    pub(super) fn resolve(&mut self, exit_code: u8, by: &str) {
        if let Some(last) = self.attempts.last_mut() {
            let status = Status::of(Some(exit_code));
            if last.status != status {
                (self.result, self.truncated) = (Vec::new(), false);
            }
            (last.status, last.exit_code) = (status, Some(exit_code));
            last.resolved_by = Some(by.into());
        }
    }

    pub(super) fn open_attempt(&mut self) -> Option<&mut Attempt> {
        self.attempts.last_mut().filter(|attempt| attempt.status == Status::Running)
    }
}

impl Status {
    fn of(exit_code: Option<u8>) -> Self {
        match exit_code {
            Some(0) => Self::Succeeded,
            Some(_) => Self::Failed,
            None => Self::Interrupted,
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&format!("{self:?}").to_lowercase())
    }
}
