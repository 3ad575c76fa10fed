//! The stored record and its format.

use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The version of the stored format.
pub const FORMAT: u32 = 1;
/// Tokens stay exact in languages whose only number is a double.
pub const MAX_TOKEN: u64 = (1 << 53) - 1;
/// The most members that a line holds.
pub const MAX_LINE: usize = 500;
/// The longest duration that a record may name.
pub const MAX_DURATION: Duration = Duration::from_secs(30 * 24 * 3600);

/// A store's name for one write of a record. It is only ever compared for equality.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Version(pub String);

/// Everything that the participants share.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub format: u32,
    /// Random, and new each time that the record is created.
    pub epoch: u64,
    /// Grows with each write of an epoch, so that a late notification can be told from a new one.
    pub sequence: u64,
    pub holder: Holder,
    /// The latest claim's token.
    pub token: u64,
    /// Changes with each write by the holder, and with no other.
    pub renewal: u64,
    pub terms: Terms,
    /// Who may claim, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub line: Vec<Member>,
    /// A replica of the operator that the holder may list as a witness. It never claims.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub operator: Option<Member>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step_down: Option<StepDown>,
    /// What holders should base their terms on.
    pub timings: Timings,
    /// Whatever the holder wants to store together with its claim, renewal or release.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<serde_json::Value>,
    /// Whatever else the controller has to tell the members. The protocol only carries it along.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub advice: Option<serde_json::Value>,
    /// How the previous term ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last: Option<Handover>,
    /// The wall clock at the claim, in Unix milliseconds. For people: no decision rests on it.
    #[serde(default)]
    pub acquired_at: u64,
    /// The wall clock at the latest renewal or release, likewise.
    #[serde(default)]
    pub renewed_at: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Holder {
    Free,
    /// The record was lost, and whoever held it may still run.
    Unknown,
    /// `run` is random, and tells one start of the member's process from the next.
    Held {
        member: Member,
        run: u64,
    },
}

/// A pod, or a process that waits for a lock.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Member {
    pub name: String,
    pub uid: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub node: String,
    /// Where it answers heartbeats.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<SocketAddr>,
    /// The public key from which a holder and a replica of the operator derive the key for their packets.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
}

/// How long others must wait for the holder.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Terms {
    /// The wait after a renewal.
    #[serde(rename = "durationMs", with = "millis")]
    pub duration: Duration,
    /// The uids of the members that wait `failover` instead, after a renewal and after their own promise.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub witnesses: Vec<String>,
    #[serde(rename = "failoverMs", with = "millis")]
    pub failover: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Timings {
    #[serde(rename = "leaseDurationMs", with = "millis")]
    pub lease_duration: Duration,
    #[serde(rename = "failoverTimeMs", with = "millis")]
    pub failover_time: Duration,
    /// Zero for the plain lease only.
    #[serde(rename = "outageToleranceMs", with = "millis")]
    pub outage_tolerance: Duration,
}

/// A request that the holder of `token` stop and release.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct StepDown {
    pub token: u64,
    /// The name of the member that should go first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub to: Option<String>,
    pub reason: Reason,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Handover {
    pub name: String,
    pub uid: String,
    pub token: u64,
    pub reason: Reason,
    /// From the stop, or else the last sign of life, to the release. The next holder extends it to its claim,
    /// then to the claim's acknowledgement, and then to when its work began to serve. For people only.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gap_ms: Option<u64>,
}

/// Why a term ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Reason {
    /// Someone asked for a handoff.
    Requested,
    /// The workload was suspended or deleted.
    Suspended,
    /// The holder stayed unready, or failed a probe or hook.
    Unready,
    /// The holder was told to terminate.
    Terminated,
    /// The holder's process ended by itself.
    Exited,
    /// The holder could not renew in time, and stopped itself.
    DeadlineMissed,
    /// The holder fell silent.
    Expired,
    /// An operator declared the holder dead.
    Forced,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RecordError {
    #[error("the record is malformed: {0}")]
    Malformed(String),
    #[error("the record has format {0} and this release reads format {FORMAT}; upgrade this program")]
    Format(u32),
    #[error("the record's {0} is out of range")]
    Range(&'static str),
}

impl Record {
    /// A record that nobody has ever held. `epoch` must be random.
    pub fn free(epoch: u64, timings: Timings) -> Self {
        Self {
            format: FORMAT,
            epoch,
            sequence: 0,
            holder: Holder::Free,
            token: 0,
            renewal: 0,
            terms: Terms::plain(timings.lease_duration),
            line: Vec::new(),
            operator: None,
            step_down: None,
            timings,
            note: None,
            advice: None,
            last: None,
            acquired_at: 0,
            renewed_at: 0,
        }
    }

    /// The replacement for a lost record. `wait` must cover the longest terms that it may have had.
    pub fn unknown(epoch: u64, timings: Timings, highest_token: u64, wait: Duration) -> Self {
        let free = Self::free(epoch, timings);
        Self { holder: Holder::Unknown, token: highest_token, terms: Terms::plain(wait), ..free }
    }

    /// A copy to change and write over this one. Every write starts here.
    #[must_use]
    pub fn successor(&self) -> Self {
        Self { sequence: self.sequence.wrapping_add(1), ..self.clone() }
    }

    /// The next record, held by `member` with a higher token, or `None` when tokens have run out.
    pub fn claimed(&self, member: Member, run: u64, terms: Terms, wall_ms: u64) -> Option<Self> {
        let token = self.token.saturating_add(1).max(wall_ms);
        (token <= MAX_TOKEN).then(|| Self {
            holder: Holder::Held { member, run },
            token,
            renewal: 0,
            terms,
            step_down: None,
            acquired_at: wall_ms,
            ..self.released(Reason::Expired, wall_ms)
        })
    }

    /// The next record, free. A step-down request stays, because it names the preferred successor.
    #[must_use]
    pub fn released(&self, reason: Reason, wall_ms: u64) -> Self {
        let ending = self.member().map(|member| Handover {
            name: member.name.clone(),
            uid: member.uid.clone(),
            token: self.token,
            reason,
            gap_ms: None,
        });
        Self {
            holder: Holder::Free,
            terms: Terms::plain(self.timings.lease_duration),
            last: ending.or_else(|| self.last.clone()),
            renewed_at: wall_ms,
            ..self.successor()
        }
    }

    /// The holder, if it is known.
    pub fn member(&self) -> Option<&Member> {
        match &self.holder {
            Holder::Held { member, .. } => Some(member),
            Holder::Free | Holder::Unknown => None,
        }
    }

    /// Whether `run` holds this record under `token`.
    pub fn is_term(&self, token: u64, run: u64) -> bool {
        self.token == token && matches!(self.holder, Holder::Held { run: holder, .. } if holder == run)
    }

    /// The step-down request, if it is for the current token.
    pub fn step_down_request(&self) -> Option<&StepDown> {
        self.step_down.as_ref().filter(|request| request.token == self.token)
    }

    /// The line in the order of claiming: a request's target first, and the outgoing holder last.
    pub fn succession(&self) -> Vec<&Member> {
        let target = self.step_down_request().and_then(|request| request.to.as_ref());
        let outgoing = self.member().map(|member| &member.uid).or(self.last.as_ref().map(|last| &last.uid));
        let mut order: Vec<_> = self.line.iter().collect();
        order.sort_by_key(|member| (Some(&member.name) != target, Some(&member.uid) == outgoing));
        order
    }

    /// Whether `other` is known to have been written after this one.
    pub fn precedes(&self, other: &Self) -> bool {
        self.epoch == other.epoch && self.sequence < other.sequence
    }

    pub fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a record holds only plain data")
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, RecordError> {
        #[derive(Deserialize)]
        struct Header {
            format: u32,
        }
        let record = serde_json::from_slice::<Self>(bytes).map_err(|error| {
            match serde_json::from_slice::<Header>(bytes) {
                Ok(Header { format }) if format != FORMAT => RecordError::Format(format),
                _ => RecordError::Malformed(error.to_string()),
            }
        })?;
        record.check().map(|()| record)
    }

    fn check(&self) -> Result<(), RecordError> {
        let Self { terms, timings, .. } = self;
        let spans = [terms.duration, terms.failover, timings.lease_duration, timings.failover_time];
        if self.format != FORMAT {
            Err(RecordError::Format(self.format))
        } else if self.token > MAX_TOKEN {
            Err(RecordError::Range("token"))
        } else if self.line.len() > MAX_LINE {
            Err(RecordError::Range("line"))
        } else if spans.iter().any(|span| span.is_zero() || *span > MAX_DURATION)
            || timings.outage_tolerance > MAX_DURATION
        {
            Err(RecordError::Range("duration"))
        } else {
            Ok(())
        }
    }
}

impl Terms {
    /// Terms without witnesses.
    pub fn plain(duration: Duration) -> Self {
        Self { duration, witnesses: Vec::new(), failover: duration }
    }

    /// The shortest time that anyone waits for a silent holder.
    pub fn takeover(&self) -> Duration {
        if self.witnesses.is_empty() { self.duration } else { self.failover.min(self.duration) }
    }
}

impl Timings {
    /// Timings without witnesses or outage tolerance.
    pub fn plain(duration: Duration) -> Self {
        Self { lease_duration: duration, failover_time: duration, outage_tolerance: Duration::ZERO }
    }

    /// The longest duration that a holder writes under these timings.
    pub fn longest(&self) -> Duration {
        self.lease_duration.max(self.outage_tolerance)
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, formatter)
    }
}

mod millis {
    use std::time::Duration;

    use serde::{Deserialize, Deserializer, Serializer};

    /// Rounds up, so that nobody waits less than the holder counts on.
    pub fn serialize<S: Serializer>(span: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u64(span.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
        u64::deserialize(deserializer).map(Duration::from_millis)
    }
}
