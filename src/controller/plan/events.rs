//! The Events that a change of status amounts to. Only the controller whose write wins announces them.

use crate::api::SingletonWorkloadStatus as Status;
use crate::api::conditions::{BLOCKED, PROGRESSING, READY, ROLLOUT_STALLED, Reason, SERVICE_ROUTED};

#[derive(Clone, Debug, PartialEq)]
pub struct StatusEvent {
    pub warning: bool,
    pub reason: String,
    pub message: String,
}

pub fn between(old: &Status, new: &Status) -> Vec<StatusEvent> {
    let mut events = Vec::new();
    let mut normal =
        |reason: &str, message| events.push(StatusEvent { warning: false, reason: reason.into(), message });
    match (&old.active_pod, &new.active_pod, new.token) {
        (_, Some(pod), Some(token)) if old.token != new.token => {
            let handoff = new.handoffs.first().filter(|handoff| handoff.token == token);
            let after = handoff
                .and_then(|handoff| Some(format!(", after {} ({})", handoff.from.as_ref()?, handoff.reason)));
            normal(
                "Promoted",
                format!("pod {pod} is active with token {token}{}", after.unwrap_or_default()),
            );
        }
        (Some(pod), None, _) if new.holding(BLOCKED).is_none() => {
            normal("Released", format!("pod {pod} is no longer active"))
        }
        _ => {}
    }
    if let Some(blocked) = old.holding(BLOCKED).filter(|_| new.holding(BLOCKED).is_none()) {
        normal("Unblocked", format!("no longer blocked by {}", blocked.reason));
    }

    for handoff in new.handoffs.iter().rev().filter(|handoff| handoff.unplanned) {
        let is_known = old.handoffs.iter().any(|known| known.token == handoff.token && known.unplanned);
        if let (false, Some(from), Some(cause)) = (is_known, &handoff.from, &handoff.cause) {
            let message = format!("the role passed from pod {from} to pod {}: {cause}", handoff.to);
            events.push(StatusEvent { warning: true, reason: "Failover".into(), message });
        }
    }
    if let Some(cause) = new.weak_fence.as_ref().filter(|_| old.weak_fence.is_none()) {
        let message = format!("a starved or frozen app may outlive its Lease, as {cause}");
        events.push(StatusEvent { warning: true, reason: "WeakFence".into(), message });
    }
    for condition in &new.conditions {
        let is = |reasons: &[Reason]| reasons.iter().any(|reason| reason.to_string() == condition.reason);
        let warning = match (condition.type_.as_str(), condition.status == "True") {
            (PROGRESSING, true) => false,
            (READY, false) if is(&[Reason::Suspended]) => false,
            (BLOCKED | ROLLOUT_STALLED, true) | (SERVICE_ROUTED, false) => true,
            (READY, false) if is(&[Reason::CrashLoop, Reason::NotClaiming]) => true,
            _ if is(&[Reason::HandoffRefused, Reason::InitFailed, Reason::SelectorOverlap]) => true,
            _ => continue,
        };
        if old.condition(&condition.type_).is_none_or(|old| old.message != condition.message) {
            events.push(StatusEvent {
                warning,
                reason: condition.reason.clone(),
                message: condition.message.clone(),
            });
        }
    }
    events
}
