//! A Gate pod whose container has run the app is replaced, so that each term starts in a fresh one.
//!
//! Restarting the container would do as well, but the kubelet waits longer before each restart.

use std::time::Duration;

use super::{FollowUp, Inputs, Write};
use crate::controller::observe::ManagedPod;
use crate::lease::Record;

/// The old pod holds connections until its Services have found the new one, and its kubelet may yet report
/// that the container has ended anyway.
const ROUTING_LAG: Duration = Duration::from_secs(2);
const EVICTION_RETRY: Duration = Duration::from_secs(10);
/// How long a request for a handoff waits for a replacement.
const REPLACEMENT_WAIT: Duration = Duration::from_secs(30);

/// The standbys that are due to be replaced, now that the holder is ready.
fn used<'a>(inputs: &Inputs<'a>, record: &Record) -> Vec<&'a ManagedPod> {
    let Some(holder) = inputs.holder_pod(record).filter(|_| inputs.memory.term.ready_since.is_some()) else {
        return Vec::new();
    };
    let staying =
        || inputs.seen.pods.iter().filter(|pod| pod.selected && pod.may_run() && !pod.terminating());
    // A rollout removes its own pods, and a stalled StatefulSet would replace a good pod with a bad one.
    // The replacement of another revision's last pod would also be tried again, and cost a handoff each time.
    // But a trial that was cut short needs a fresh pod.
    let is_rolling = |pod: &ManagedPod| {
        !inputs.rollout.is_untried(pod) && staying().any(|it| it.revision() != pod.revision())
    };
    let is_replaceable =
        |pod: &ManagedPod| pod.owner.is_some() && pod.gate().is_some_and(|gate| !gate.completes);
    staying()
        .filter(|pod| pod.uid != holder.uid && pod.is_used() && is_replaceable(pod) && !is_rolling(pod))
        .collect()
}

/// Those that no handoff should go to. One that a disruption budget keeps is better than none.
pub(super) fn leaving<'a>(inputs: &Inputs<'a>, record: &Record) -> Vec<&'a ManagedPod> {
    if inputs.memory.term.eviction_refused.is_some() { Vec::new() } else { used(inputs, record) }
}

/// Whether a fresh standby is on its way.
pub(super) fn is_under_way(inputs: &Inputs, record: &Record) -> (bool, FollowUp) {
    let expected_by = inputs.memory.term.renewal_seen_at.map(|at| at + REPLACEMENT_WAIT);
    let is_expected = expected_by.is_some() && !inputs.is_past(expected_by);
    (is_expected || !leaving(inputs, record).is_empty(), inputs.wake_at(expected_by))
}

pub(super) fn evict(inputs: &Inputs, record: &Record) -> (Option<Write>, FollowUp) {
    let term = &inputs.memory.term;
    let is_steady = record.step_down_request().is_none() && term.terminating_since.is_none();
    let Some(pod) = used(inputs, record).into_iter().find(|pod| is_steady && !term.is_successor(pod)) else {
        return Default::default();
    };
    let retry_at = term.eviction_refused.as_ref().map(|(at, _)| *at + EVICTION_RETRY);
    let due_at = term.ready_since.map(|since| since + ROUTING_LAG).max(retry_at);
    (inputs.is_past(due_at).then(|| Write::Evict(pod.view.clone())), inputs.wake_at(due_at))
}
