//! Why nobody holds the role, when nothing blocks it.

use std::time::Duration;

use super::{FollowUp, Inputs, line};
use crate::api::conditions::{Finding, Reason};
use crate::controller::observe::{Life, ManagedPod};
use crate::lease::{Moment, Record};

/// Longer than a claim takes, with slow writes or behind a standby whose exit is not reported yet.
const CLAIM_ALLOWANCE: Duration = Duration::from_secs(10);

fn overdue_at(inputs: &Inputs) -> Option<Moment> {
    inputs.memory.claimable_since.map(|since| since + CLAIM_ALLOWANCE)
}

pub(super) fn follow_up(inputs: &Inputs) -> FollowUp {
    inputs.wake_at(overdue_at(inputs))
}

/// The first cause that the pods show.
pub(super) fn explain(inputs: &Inputs, record: Option<&Record>) -> Finding {
    if let Some(next) = record.and_then(|record| line::able_standbys(inputs, record).into_iter().next()) {
        return match inputs.is_past(overdue_at(inputs)) {
            false => Reason::Electing.because("waiting for a standby to take the role"),
            true => Reason::NotClaiming.because(format!(
                "the Lease is free, but pod {0} does not claim it, so its agent probably cannot reach the API \
                 server or is refused there. See `kubectl logs {0} -n {1}`",
                next.name, inputs.namespace
            )),
        };
    }
    let pods = || inputs.seen.pods.iter().filter(|pod| pod.selected && !pod.terminating());
    let failure = pods().filter(|pod| pod.may_run()).find_map(|pod| failure(inputs, pod));
    failure.unwrap_or_else(|| {
        let wanted = if inputs.spec.mode.has_agent() { "running" } else { "Ready" };
        let selector = inputs.seen.workload.selector().to_string();
        let pending = pods().find(|pod| pod.life == Life::Pending);
        let pending = pending.map(|pod| format!("; pod {} is pending", pod.name)).unwrap_or_default();
        Reason::NoCandidate.because(format!("no {wanted} pod matches the selector {selector:.512}{pending}"))
    })
}

fn failure(inputs: &Inputs, pod: &ManagedPod) -> Option<Finding> {
    let (name, trouble) = (&pod.name, pod.trouble.as_deref());
    if inputs.is_silent(pod) {
        let node = pod.node.as_ref()?;
        return Some(
            Reason::NoCandidate.because(format!("pod {name} is on node {node}, which does not answer")),
        );
    } else if let Some(cause) = &trouble?.cannot_start {
        return Some(Reason::CannotStart.because(format!("pod {name} cannot start: {cause}")));
    }
    let exit = trouble?.exit.as_ref().filter(|exit| exit.is_down)?;
    Some(Reason::CrashLoop.because(format!(
        "the app in pod {name} {exit}, and waits for the kubelet to restart it. See `kubectl logs {name} -n {} \
         --previous`",
        inputs.namespace
    )))
}
