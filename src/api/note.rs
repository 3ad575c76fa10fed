//! What an agent stores with its term, in the Lease record's `note`.

use std::ops::Not;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::lease::Record;

/// Every field is optional, so that agents and controllers of different releases read each other's notes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AgentNote {
    /// The app has not been ready yet: it gets no traffic, and is not judged.
    #[serde(skip_serializing_if = "Not::not")]
    pub starting: bool,
    /// From an agent of release 0.1.0: the app is past its startup probe, but has not been ready yet.
    #[serde(skip_serializing_if = "Not::not")]
    pub warming: bool,
    /// The app fails its readiness probe, or has been told to stop.
    #[serde(skip_serializing_if = "Not::not")]
    pub unready: bool,
    /// What the probe or hook said.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
    /// Why the kernel cannot kill the app unless the agent is scheduled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weak_fence: Option<String>,
}

impl AgentNote {
    pub fn starting(problem: Option<&str>) -> Self {
        let problem = problem.map(|problem| format!("{problem:.256}"));
        Self { starting: true, problem, ..Self::default() }
    }

    /// Whether the holder's app can take connections, as far as its agent says.
    pub fn is_ready(&self) -> bool {
        !self.starting && !self.unready
    }

    pub fn of(record: &Record) -> Self {
        record.note.as_ref().and_then(|note| Self::deserialize(note).ok()).unwrap_or_default()
    }

    pub fn to_stored(&self) -> Option<Value> {
        (*self != Self::default()).then(|| json!(self))
    }
}
