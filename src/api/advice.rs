//! What the controller tells Gate agents about traffic and rollouts, in the Lease record's `advice`.
//!
//! No safety rests on it. Agents of release 0.1.0 drop it when they write, so a missing one changes nothing.

use std::ops::Not;

use serde::{Deserialize, Serialize};

use crate::lease::Record;

/// Pods are named by their UIDs. A standby in the line is Ready unless it is named here.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Advice {
    /// Standbys outside the line are Ready too, as the line is kept empty or is full.
    #[serde(skip_serializing_if = "Not::not")]
    pub all_ready: bool,
    /// Members of the line whose revision has yet to prove itself.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unproven: Vec<String>,
    /// The one of those that a rollout waits for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trial: Option<String>,
    /// The standby that is about to take over, and must leave its Services first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub successor: Option<String>,
    /// Set once the holder's pod is terminating.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub termination: Option<Termination>,
    /// A pod has a node and is about to join the line.
    #[serde(skip_serializing_if = "Not::not")]
    pub replacement: bool,
    /// `spec.startTimeout`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_timeout_ms: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Termination {
    pub pod: String,
    /// The deletion may allow more than the pod's spec does.
    pub grace_seconds: u64,
    /// No Service sends traffic to the successor any more, or there is none.
    pub may_stop: bool,
}

impl Advice {
    pub fn of(record: &Record) -> Option<Self> {
        Self::deserialize(record.advice.as_ref()?).ok()
    }
}
