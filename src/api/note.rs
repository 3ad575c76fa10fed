//! What an agent stores with its term, in the Lease record's `note`.

use std::ops::Not;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::lease::Record;

/// Every field is optional, so that agents and controllers of different releases read each other's notes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AgentNote {
    /// The app is within its startup probe or delay: it gets no traffic, and is not judged.
    #[serde(skip_serializing_if = "Not::not")]
    pub starting: bool,
    /// From then until the app has first been ready: it is not judged.
    #[serde(skip_serializing_if = "Not::not")]
    pub warming: bool,
    /// Why the kernel cannot kill the app unless the agent is scheduled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weak_fence: Option<String>,
}

impl AgentNote {
    pub fn of(record: &Record) -> Self {
        record.note.as_ref().and_then(|note| Self::deserialize(note).ok()).unwrap_or_default()
    }

    pub fn to_stored(&self) -> Option<Value> {
        (*self != Self::default()).then(|| json!(self))
    }
}
