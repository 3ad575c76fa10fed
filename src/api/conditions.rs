//! The conditions in a SingletonWorkload's status.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::jiff::Timestamp;

/// A pod is active and Ready.
pub const READY: &str = "Ready";
/// The role is moving. The message says what the controller waits for.
pub const PROGRESSING: &str = "Progressing";
/// The role cannot move without help. The message says what would unblock it.
pub const BLOCKED: &str = "Blocked";
/// The Service in `spec.service` follows the active pod.
pub const SERVICE_ROUTED: &str = "ServiceRouted";
/// A Gate rollout will not go on by itself. The condition is absent otherwise.
pub const ROLLOUT_STALLED: &str = "RolloutStalled";

/// Why a condition has its status. The variant's name is the condition's `reason`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// A pod holds the role.
    Active,
    /// The pod that holds the role is not Ready.
    ActivePodUnready,
    /// No pod is eligible.
    NoCandidate,
    /// A pod cannot start, as when it cannot read its image's entrypoint. In Progressing while another is active.
    InitFailed,
    /// No pod is eligible, and one cannot be scheduled, pulled or configured.
    CannotStart,
    /// No pod is eligible, and the app of one has exited and waits to be restarted.
    CrashLoop,
    /// The Lease is free, and an eligible pod has not claimed it for 10 s.
    NotClaiming,
    /// The service account of the agents has been deleted.
    AccountMissing,
    /// A pod is eligible and is about to take the role.
    Electing,
    /// `spec.suspend` is set.
    Suspended,
    /// The holder goes on serving while its successor is made ready for a handoff.
    Preparing,
    /// The holder was asked to stop, or is terminating.
    Demoting,
    /// Nothing is moving or blocked.
    Settled,
    /// The last request for a handoff could not be met, and was dropped.
    HandoffRefused,
    /// The app of a new revision exited, or was not ready in time.
    RevisionFailed,
    /// Another container keeps a standby from being Ready.
    StandbyUnready,
    /// The old holder may still be running.
    AwaitingProof,
    /// The holder fell silent with its node, and no standby has taken over.
    NodeLost,
    /// A PodDisruptionBudget forbids evicting the old holder.
    DisruptionBudget,
    /// The old holder has no owner to replace it, so it is not evicted.
    NoOwner,
    /// The Lease was lost, and a holder may still be running.
    HolderUnknown,
    /// A selected pod runs without the agent.
    UnguardedPod,
    /// Another SingletonWorkload manages a selected pod.
    SelectorOverlap,
    /// A Lease of this name belongs to something else.
    LeaseTaken,
    /// The Lease's record cannot be read.
    LeaseUnreadable,
    /// The SingletonWorkload cannot be decoded.
    Invalid,
    /// The API server keeps refusing, or never answers, one of the controller's writes.
    WriteRefused,
    /// The Service's EndpointSlices are kept on the active pod.
    Routed,
    /// The Service does not exist.
    ServiceMissing,
    /// The Service has a selector, so Kubernetes keeps its endpoints.
    ServiceHasSelector,
    /// The Service is an ExternalName, or another SingletonWorkload routes it.
    ServiceUnusable,
    /// The active pod lacks a port that the Service names.
    PortMissing,
}

impl std::fmt::Display for Reason {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Debug::fmt(self, formatter)
    }
}

/// A reason, and a sentence for people.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub reason: Reason,
    pub message: String,
}

impl Reason {
    pub fn because(self, message: impl Into<String>) -> Finding {
        Finding { reason: self, message: message.into() }
    }
}

/// Sets conditions for one generation of an object at one time.
pub struct Setter<'a> {
    pub conditions: &'a mut Vec<Condition>,
    pub generation: Option<i64>,
    pub now: Timestamp,
}

impl Setter<'_> {
    /// For a condition that is absent where there is nothing to say.
    pub fn set_if_any(&mut self, kind: &str, finding: Option<Finding>, holds: impl Fn(Reason) -> bool) {
        match finding {
            Some(finding) => self.set(kind, holds(finding.reason), finding),
            None => self.conditions.retain(|condition| condition.type_ != kind),
        }
    }

    /// The transition time moves only when the status does.
    pub fn set(&mut self, kind: &str, holds: bool, finding: Finding) {
        let mut condition = Condition {
            type_: kind.into(),
            status: if holds { "True" } else { "False" }.into(),
            reason: finding.reason.to_string(),
            message: finding.message,
            observed_generation: self.generation,
            last_transition_time: whole_seconds(self.now),
        };
        match self.conditions.iter_mut().find(|old| old.type_ == kind) {
            Some(old) => {
                if old.status == condition.status {
                    condition.last_transition_time = old.last_transition_time.clone();
                }
                *old = condition;
            }
            None => self.conditions.push(condition),
        }
    }
}

/// A time as the API server stores it, so that what is read back equals what was written.
pub fn whole_seconds(time: Timestamp) -> Time {
    Time(Timestamp::from_second(time.as_second()).unwrap_or(time))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_transition_time_moves_only_with_the_status() {
        let mut conditions = Vec::new();
        let mut set = |second, holds, reason: Reason| {
            let now = Timestamp::from_second(second).unwrap();
            Setter { conditions: &mut conditions, generation: Some(second), now }.set(
                READY,
                holds,
                reason.because(""),
            );
            let [only] = &conditions[..] else { panic!("{conditions:?}") };
            (only.last_transition_time.0.as_second(), only.observed_generation, only.reason.clone())
        };
        assert_eq!(set(1, false, Reason::NoCandidate), (1, Some(1), "NoCandidate".into()));
        assert_eq!(set(2, false, Reason::Electing), (1, Some(2), "Electing".into()));
        assert_eq!(set(3, true, Reason::Active), (3, Some(3), "Active".into()));
    }
}
