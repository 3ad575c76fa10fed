//! Label: the controller holds the Lease for a pod, and moves it only on proof that the pod has stopped.

use std::time::Duration;

use super::lease::LABEL_DURATION;
use super::marks::is_stamped_for;
use super::node_loss::node_hint;
use super::request::{self, HandoffRequest};
use super::{Decision, FollowUp, Inputs, Write, lease, line};
use crate::api::conditions::Reason as Cause;
use crate::api::{Fencing, names};
use crate::controller::observe::{Life, ManagedPod};
use crate::lease::{Holder, Reason, Record, StepDown, Terms};

/// How long a demoted pod has to acknowledge before it is evicted. It can still do so while it terminates.
const ACKNOWLEDGEMENT_WAIT: Duration = Duration::from_secs(5);
const EVICTION_RETRY: Duration = Duration::from_secs(3);

pub(super) fn decide<'a>(inputs: &Inputs<'a>, record: &Record, request: &HandoffRequest) -> Decision<'a> {
    let (step_down, follow_up) = match inputs.holder_pod(record) {
        // Too late to call off, and too late to be the cause.
        Some(pod) if pod.terminating() => (record.step_down_request().cloned(), FollowUp::default()),
        _ if record.holder == Holder::Free => (record.step_down_request().cloned(), FollowUp::default()),
        _ => request::step_down(inputs, record, request),
    };
    let to = request.to.as_ref().or(step_down.as_ref().and_then(|request| request.to.as_ref()));
    let successor = choose_successor(inputs, record, to);
    let next = Record { step_down, line: Vec::new(), timings: lease::timings(inputs.spec), ..record.clone() };

    if record.holder == Holder::Free {
        let next = promote(inputs, &next, successor).or_else(|| (next != *record).then(|| next.successor()));
        return Decision { next, successor, ..Decision::default() };
    }
    let is_gone = seems_gone(inputs, record);
    let proof = proof(inputs, &next, request, successor);
    if let Some(reason) = proof.or((is_gone && inputs.seen.confirmed).then_some(Reason::Expired)) {
        let asked = next.step_down.as_ref().filter(|_| !request.force).map(|request| request.reason);
        let released = next.released(asked.unwrap_or(reason), inputs.wall_ms());
        let next = if successor.is_some() { promote(inputs, &released, successor) } else { Some(released) };
        return Decision { next, successor, has_stopped: true, follow_up, ..Decision::default() };
    }
    // The successor must keep its finalizer while the read is on its way, or it would never be promoted.
    let is_leaving =
        inputs.holder_pod(record).is_some_and(|pod| pod.terminating() || next.step_down.is_some());
    let successor = successor.filter(|_| is_gone || is_leaving);
    let decision = match inputs.holder_pod(record) {
        None => missing_holder(inputs, record),
        Some(pod) if is_leaving => {
            renew(inputs, record, &next, demote(inputs, &next, pod, successor.is_some()))
        }
        // The demotion was called off. A new token voids an acknowledgement that is still on its way.
        Some(pod) if is_stamped_for(pod, record) && !pod.marks.has_role(names::ACTIVE) => {
            let reason = record.step_down_request().map_or(Reason::Requested, |request| request.reason);
            Decision {
                next: claim(inputs, &record.released(reason, inputs.wall_ms()), pod),
                ..Decision::default()
            }
        }
        Some(_) => renew(inputs, record, &next, Decision::default()),
    };
    Decision { successor, follow_up: decision.follow_up | follow_up | inputs.read_if(is_gone), ..decision }
}

/// Adds the write of `next` to the decision, as a renewal if one is due.
fn renew<'a>(inputs: &Inputs, record: &Record, next: &Record, decision: Decision<'a>) -> Decision<'a> {
    let renew_at = inputs.memory.unchanged_since(inputs.clock.now) + LABEL_DURATION / 3;
    let next = if inputs.is_past(renew_at) {
        Some(Record {
            renewal: record.renewal.wrapping_add(1),
            renewed_at: inputs.wall_ms(),
            ..next.successor()
        })
    } else {
        (next != record).then(|| next.successor())
    };
    Decision { next, follow_up: decision.follow_up | inputs.wake_at(renew_at), ..decision }
}

/// The target if it is eligible, or else the head of the line. The outgoing holder is the last choice.
fn choose_successor<'a>(inputs: &Inputs<'a>, record: &Record, to: Option<&String>) -> Option<&'a ManagedPod> {
    let outgoing = record.last.as_ref().filter(|_| record.holder == Holder::Free).map(|last| &last.uid);
    let standbys = line::standbys(inputs, record).into_iter().filter(|_| !inputs.suspended());
    standbys.min_by_key(|pod| (Some(&pod.name) != to, Some(&pod.uid) == outgoing))
}

/// Why the term is over, if that is certain.
fn proof(
    inputs: &Inputs,
    record: &Record,
    request: &HandoffRequest,
    successor: Option<&ManagedPod>,
) -> Option<Reason> {
    if request.force {
        return Some(Reason::Forced);
    }
    let unfenced = inputs.spec.fencing() == Fencing::RoutingOnly;
    let pod = inputs.holder_pod(record);
    if let Some(pod) = pod {
        let asked = pod.terminating() || (is_stamped_for(pod, record) && pod.marks.has_role(names::DEMOTING));
        let acknowledged =
            asked && pod.released.as_ref().is_some_and(|token| token.trim() == record.token.to_string());
        let leaving = pod.terminating() || record.step_down.is_some();
        if acknowledged || (unfenced && leaving && (successor.is_some() || inputs.suspended())) {
            return Some(if pod.terminating() { Reason::Terminated } else { Reason::Requested });
        } else if pod.life == Life::Ended || (unfenced && !pod.may_run()) {
            return Some(if pod.terminating() { Reason::Terminated } else { Reason::Exited });
        }
    }
    None
}

/// Whether the holder's node is off, or its pod is gone where that is enough. It counts once the API server agrees.
fn seems_gone(inputs: &Inputs, record: &Record) -> bool {
    record.member().is_some_and(|holder| line::is_powered_off(inputs, Some(&holder.node)))
        || (inputs.spec.fencing() == Fencing::RoutingOnly && inputs.holder_pod(record).is_none())
}

/// The successor gets its finalizer first. Were it to vanish as the holder, nothing could prove it stopped.
fn promote(inputs: &Inputs, free: &Record, successor: Option<&ManagedPod>) -> Option<Record> {
    let successor = successor
        .filter(|successor| successor.marks.finalizer || inputs.spec.fencing() == Fencing::RoutingOnly)?;
    claim(inputs, free, successor)
}

fn claim(inputs: &Inputs, free: &Record, pod: &ManagedPod) -> Option<Record> {
    free.claimed(line::listing(pod), inputs.clock.entropy, Terms::plain(LABEL_DURATION), inputs.wall_ms())
}

/// Waits for the holder to acknowledge, then has it terminated, and says what is awaited.
fn demote<'a>(inputs: &Inputs<'a>, record: &Record, pod: &ManagedPod, has_successor: bool) -> Decision<'a> {
    let Inputs { name: workload, namespace, .. } = *inputs;
    let name = &pod.name;
    let reason = record.step_down.as_ref().map_or(Reason::Terminated, |StepDown { reason, .. }| *reason);
    let awaited = if pod.terminating() { "stop" } else { "acknowledge its demotion" };
    let mut decision = Decision {
        progressing: Some(Cause::Demoting.because(format!("waiting for pod {name} to {awaited} ({reason})"))),
        follow_up: inputs.wake_at(inputs.overdue_at(pod)),
        // The clean-up has begun, and must not be undone.
        cannot_stop: pod.marks.managed_by.is_none(),
        ..Decision::default()
    };
    if inputs.is_past(inputs.overdue_at(pod)) {
        decision.blocked = Some(Cause::AwaitingProof.because(format!(
            "the kubelet has not reported that pod {name} stopped. {}. {}",
            node_hint(pod.node.as_deref().unwrap_or_default()),
            inputs.force_hint(record)
        )));
    }
    let evict_at = inputs.memory.term.demoting_since.map(|since| since + ACKNOWLEDGEMENT_WAIT);
    let evicts = inputs.spec.fencing() != Fencing::RoutingOnly && (has_successor || inputs.suspended());
    decision.follow_up |= inputs.wake_at(evict_at);
    if pod.terminating() || !inputs.is_past(evict_at) || !evicts {
        return decision;
    }

    let mut remedy = format!("Run `kubectl delete pod {name} -n {namespace}`, or have the pod acknowledge");
    if reason == Reason::Requested && pod.selected {
        remedy += &format!(
            ". To call it off, run `kubectl annotate sw {workload} -n {namespace} {}-`",
            names::HANDOFF
        );
    }
    let refused = inputs.memory.term.eviction_refused.clone();
    let owned = pod.owner.is_some();
    if !owned {
        let message = format!(
            "pod {name} has not acknowledged, and is not evicted as nothing would replace it. {remedy}"
        );
        decision.blocked = Some(Cause::NoOwner.because(message));
    } else if let Some((_, cause)) = &refused {
        let message = format!("pod {name} has not acknowledged, and cannot be evicted: {cause}. {remedy}");
        decision.blocked = Some(Cause::DisruptionBudget.because(message));
    }
    let retry_at = refused.as_ref().map_or(inputs.clock.now, |(at, _)| *at + EVICTION_RETRY);
    decision.cannot_stop |= !owned || refused.is_some();
    decision.eviction = (owned && inputs.is_past(retry_at)).then(|| Write::Evict(pod.view.clone()));
    decision.follow_up |= inputs.wake_at(retry_at);
    decision
}

fn missing_holder<'a>(inputs: &Inputs, record: &Record) -> Decision<'a> {
    if !inputs.memory.term.listed {
        return Decision { follow_up: inputs.read_if(true), ..Decision::default() };
    }
    let hint = inputs.force_hint(record);
    let blocked = Some(match record.member() {
        None => Cause::HolderUnknown.because(format!(
            "the Lease was lost, and the pods do not show which of them was active. {hint}"
        )),
        Some(holder) => Cause::AwaitingProof.because(format!(
            "pod {} is gone from the API, which does not prove that it stopped. {}. {hint}",
            holder.name,
            node_hint(&holder.node)
        )),
    });
    Decision { blocked, cannot_stop: true, ..Decision::default() }
}
