//! Gate and Notify: the agents hold the Lease, and the controller tells them who is next.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::request::{self, HandoffRequest};
use super::{Decision, FollowUp, Inputs, lease, line, node_loss, renewal, traffic};
use crate::api::conditions::{Finding, Reason as Cause, whole_seconds};
use crate::controller::observe::{Life, NodeState, Reachability};
use crate::lease::{Holder, Member, Moment, Reason, Record, StepDown};

/// How long a released record is left to the line, as a write of ours would make a claim fail.
const CLAIM_WINDOW: Duration = Duration::from_secs(1);
/// How long an expired record is left to the line, for the same reason.
const EXPIRY_MARGIN: Duration = Duration::from_secs(2);

/// Until when to write nothing, because a handoff is between its release and its claim.
pub(super) fn claim_awaited_until(inputs: &Inputs, record: &Record) -> Option<Moment> {
    let until = inputs.memory.unchanged_since(inputs.clock.now) + CLAIM_WINDOW;
    if record.holder != Holder::Free || inputs.is_past(until) {
        return None;
    }
    let standbys = line::standbys(inputs, record);
    record
        .line
        .iter()
        .any(|member| standbys.iter().any(|pod| pod.uid == member.uid && !inputs.is_silent(pod)))
        .then_some(until)
}

pub(super) fn decide<'a>(inputs: &Inputs<'a>, record: &Record, request: &HandoffRequest) -> Decision<'a> {
    let line = line::members(inputs, record);
    let operator = node_loss::operator_witness(inputs, record);
    let mut next = Record { line, operator, timings: lease::timings(inputs.spec), ..record.clone() };
    let mut decision = Decision { blocked: line::blocked(inputs), ..Decision::default() };
    let (wanted, step_down_follow_up) = request::step_down(inputs, record, request);
    let withdrawal = traffic::withdraw(inputs, record, record.step_down_request().or(wanted.as_ref()));
    next.advice = traffic::advice(inputs, &next, &withdrawal);
    if record.holder != Holder::Free {
        let (is_lost, lost_follow_up) = holder_is_lost(inputs, record);
        let (release, release_follow_up) = cause_for_release(inputs, record, request);
        let (eviction, renewal_follow_up) = renewal::evict(inputs, record);
        decision.eviction = eviction.filter(|_| wanted.is_none());
        decision.follow_up = lost_follow_up
            | step_down_follow_up
            | release_follow_up
            | withdrawal.follow_up
            | renewal_follow_up;
        let wanted = wanted.filter(|_| !withdrawal.is_pending);
        // Such a holder may not know of its deletion. Its witnesses then stop promising.
        let evicted =
            is_lost.then_some(StepDown { token: record.token, to: None, reason: Reason::Terminated });
        // A request is never withdrawn: the holder may have acted on it.
        next.step_down = record.step_down_request().cloned().or(wanted).or(evicted);
        if let Some(reason) = release {
            if reason == Reason::Forced {
                next.step_down = Some(StepDown { token: record.token, to: request.to.clone(), reason });
            }
            let asked = next.step_down.as_ref().filter(|_| reason != Reason::Expired);
            let mut released =
                next.released(asked.map_or(reason, |request| request.reason), inputs.wall_ms());
            if let Some(last) = released.last.as_mut() {
                last.gap_ms = silence(inputs, record, reason).as_millis().try_into().ok();
            }
            return Decision { next: Some(released), ..decision };
        }
        decision.blocked = blocked(inputs, record, is_lost).or(decision.blocked);
        decision.progressing = progressing(inputs, &next).or_else(|| preparing(request, &withdrawal));
    }
    Decision { next: (next != *record).then(|| next.successor()), ..decision }
}

/// Whether the holder's pod has vanished, or should have stopped long ago.
fn holder_is_lost(inputs: &Inputs, record: &Record) -> (bool, FollowUp) {
    match inputs.holder_pod(record) {
        Some(pod) => (inputs.is_past(inputs.overdue_at(pod)), inputs.wake_at(inputs.overdue_at(pod))),
        None if record.member().is_none() => (false, FollowUp::default()),
        None if record.step_down_request().is_some() => (true, FollowUp::default()),
        None => (inputs.seen.confirmed, inputs.read_if(true)),
    }
}

fn cause_for_release(
    inputs: &Inputs,
    record: &Record,
    request: &HandoffRequest,
) -> (Option<Reason>, FollowUp) {
    let margin = if line::able_standbys(inputs, record).is_empty() { Duration::ZERO } else { EXPIRY_MARGIN };
    let expires_at =
        inputs.memory.renewal_clock.as_ref().map(|renewal_clock| renewal_clock.vacant_at(record) + margin);
    // The taint is someone's word that the machine is off. One that was left on a running node proves nothing.
    let node = record.member().map(|holder| holder.node.as_str());
    let is_off = inputs.seen.node(node) == NodeState::ShutDown
        && inputs.seen.reachability(node) != Reachability::Answering;
    let reason = match inputs.holder_pod(record) {
        _ if request.force => Some(Reason::Forced),
        Some(pod) if pod.life == Life::Ended => {
            Some(if pod.terminating() { Reason::Terminated } else { Reason::Exited })
        }
        _ => (inputs.is_past(expires_at) || (is_off && inputs.seen.confirmed)).then_some(Reason::Expired),
    };
    (reason, inputs.wake_at(expires_at) | inputs.read_if(is_off))
}

/// How long ago a holder that is being released last showed a sign of life.
fn silence(inputs: &Inputs, record: &Record, reason: Reason) -> Duration {
    let renewed = inputs.memory.unchanged_since(inputs.clock.now);
    match inputs.seen.reachability(record.member().map(|holder| holder.node.as_str())) {
        Reachability::Silent { since } => inputs.clock.now.since(since.max(renewed)),
        _ if reason == Reason::Expired => inputs.clock.now.since(renewed),
        _ => Duration::ZERO,
    }
}

/// When the Lease runs out unless it is renewed, if no witness will pass it on before.
pub(super) fn takeover_at(inputs: &Inputs, record: &Record) -> Option<Time> {
    let wait = node_loss::takeover_wait(inputs, record);
    let is_long = wait > inputs.spec.lease_duration().max(inputs.spec.failover_time());
    let is_timed = inputs.spec.mode.has_agent() && (is_long || record.holder == Holder::Unknown);
    let at = inputs.memory.renewal_seen.checked_add(wait + Duration::from_millis(500)).ok();
    at.filter(|_| is_timed).map(whole_seconds)
}

fn blocked(inputs: &Inputs, record: &Record, is_lost: bool) -> Option<Finding> {
    let (wait, hint) = (node_loss::takeover_wait(inputs, record), inputs.force_hint(record));
    let end = takeover_at(inputs, record);
    let is_unwitnessed = end.is_some();
    let wait = format!("{wait:?}{}", end.map(|end| format!(", until {}", end.0)).unwrap_or_default());
    match record.member() {
        None => Some(Cause::HolderUnknown.because(format!(
            "the Lease was lost, and a pod may still be active. Unless that pod takes it back, everyone waits \
             {wait}. {hint}"
        ))),
        Some(Member { name, .. }) if is_lost => Some(Cause::AwaitingProof.because(format!(
            "pod {name} was deleted but has not released the Lease, which passes on once it has been silent \
             for {wait}. {hint}"
        ))),
        Some(Member { name, node, .. }) if is_unwitnessed && inputs.seen.reachability(Some(node)).is_silent() => {
            Some(Cause::AwaitingProof.because(format!(
                "node {node} does not answer, and pod {name} has no witness elsewhere, so the Lease passes on once it \
                 has been silent for {wait}. {}",
                node_loss::node_hint(node)
            )))
        }
        Some(_) => None,
    }
}

fn progressing(inputs: &Inputs, record: &Record) -> Option<Finding> {
    let terminating =
        inputs.holder_pod(record).is_some_and(|pod| pod.terminating()).then_some(Reason::Terminated);
    let reason = record.step_down_request().map(|request| request.reason).or(terminating)?;
    Some(Cause::Demoting.because(format!("waiting for pod {} to stop ({reason})", record.member()?.name)))
}

fn preparing(request: &HandoffRequest, withdrawal: &traffic::Withdrawal) -> Option<Finding> {
    let withdrawing = withdrawal.successor.map(|pod| format!("taking pod {} out of its Services", pod.name));
    let waiting = request.is_waiting.then(|| "waiting for a standby that has not run the app".into());
    Some(Cause::Preparing.because(withdrawing.or(waiting)?))
}
