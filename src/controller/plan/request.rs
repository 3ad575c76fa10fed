//! Reasons for the holder to step down: the operator's annotations, suspension and lasting unreadiness.

use kube::ResourceExt;

use super::{FollowUp, Inputs, line, renewal};
use crate::api::names;
use crate::lease::{Holder, Reason, Record, StepDown};

/// What the workload's annotations ask of the present term.
#[derive(Default)]
pub struct HandoffRequest {
    pub handoff: bool,
    pub to: Option<String>,
    pub force: bool,
    /// Whether it waits for a fresh standby.
    pub is_waiting: bool,
    /// The changes that bind a new request to its term, or clear one that is over.
    pub annotations: Vec<(&'static str, Option<String>)>,
    /// Why the request is turned down.
    pub refusal: Option<String>,
    pub follow_up: FollowUp,
}

pub(super) fn read(inputs: &Inputs, record: &Record) -> HandoffRequest {
    let annotation = |name: &str| inputs.seen.workload.annotations().get(name).map(|value| value.trim());
    let forced = annotation(names::FORCE).and_then(|value| value.parse::<u64>().ok());
    let binding = annotation(names::HANDOFF_TOKEN).and_then(|binding| {
        let (token, value) = binding.split_once(':')?;
        Some((token.parse::<u64>().ok()?, value))
    });
    let mut request = HandoffRequest::default();
    // A token from the future means that our record is behind, unless the API server agrees with it.
    if forced.max(binding.map(|(token, _)| token)) > Some(record.token) && !inputs.seen.confirmed {
        return HandoffRequest { follow_up: inputs.read_if(true), ..request };
    }

    request.force = forced == Some(record.token) && record.holder != Holder::Free;
    if let Some(value) = annotation(names::FORCE).filter(|_| !request.force) {
        request.annotations.push((names::FORCE, None));
        if forced.is_none_or(|token| token > record.token) {
            let (name, token) = (names::FORCE, record.token);
            request.refusal =
                Some(format!("{name} must be the present token, {token}, and not \"{value:.64}\""));
        }
    }

    let bound = binding.is_some_and(|(token, _)| token == record.token);
    // Another value, written over a request that was met but not yet cleared, is a new request.
    let over = |value: &str| {
        binding.is_some_and(|(token, met)| {
            met == value && (token < record.token || record.holder == Holder::Free)
        })
    };
    if let Some(value) = annotation(names::HANDOFF).filter(|value| !over(value)) {
        let to = Some(value).filter(|value| !["", names::NEXT].contains(value));
        let arrived = to.is_some() && to == record.member().map(|holder| holder.name.as_str());
        let under_way = request.force || (bound && record.step_down_request().is_some());
        let obstacle = obstacle(inputs, record, to).filter(|_| !under_way);
        let (is_renewing, follow_up) = renewal::is_under_way(inputs, record);
        let is_known = to.is_none_or(|to| inputs.seen.pods.iter().any(|pod| pod.name == to));
        let is_waiting = obstacle.is_some() && is_renewing && is_known && !line::is_closed(inputs);
        match obstacle.filter(|_| !is_waiting) {
            _ if arrived => {}
            Some(obstacle) => request.refusal = Some(obstacle),
            None => {
                if binding != Some((record.token, value)) {
                    request
                        .annotations
                        .push((names::HANDOFF_TOKEN, Some(format!("{}:{value}", record.token))));
                }
                let handoff = (bound || request.force) && !is_waiting;
                let to = to.filter(|_| handoff).map(Into::into);
                return HandoffRequest { handoff, to, is_waiting, follow_up, ..request };
            }
        }
    }
    let present =
        [names::HANDOFF, names::HANDOFF_TOKEN].into_iter().filter(|name| annotation(name).is_some());
    request.annotations.extend(present.map(|name| (name, None)));
    request
}

fn obstacle(inputs: &Inputs, record: &Record, to: Option<&str>) -> Option<String> {
    let leaving = if to.is_none() { renewal::leaving(inputs, record) } else { Vec::new() };
    let staying =
        line::standbys(inputs, record).into_iter().filter(|pod| leaving.iter().all(|it| it.uid != pod.uid));
    let ready: Vec<_> = staying
        .filter(|pod| pod.ready || inputs.memory.term.is_successor(pod))
        .map(|pod| &*pod.name)
        .collect();
    if record.member().is_none() || inputs.suspended() {
        Some("there is no active pod to hand off from".into())
    } else if let Some(pod) = line::unguarded_pod(inputs) {
        Some(format!("pod {} runs without the agent, so nobody could take over; replace it first", pod.name))
    } else if ready.is_empty() {
        Some("there is no Ready standby to hand off to; add a replica".into())
    } else {
        let to = to.filter(|to| !ready.contains(to))?;
        let some = ready[..ready.len().min(5)].join(", ");
        Some(format!("\"{to:.253}\" is not a Ready standby; name one such as {some}, or \"{}\"", names::NEXT))
    }
}

/// Why the holder should step down now, if it should.
pub(super) fn step_down(
    inputs: &Inputs,
    record: &Record,
    request: &HandoffRequest,
) -> (Option<StepDown>, FollowUp) {
    let because = |reason, to| Some(StepDown { token: record.token, to, reason });
    let unready_at = inputs.memory.term.unready_since.map(|since| since + inputs.spec.unready_timeout());
    let was_asked = record.step_down_request().is_some_and(|request| request.reason == Reason::Unready);
    let stays_unready = inputs.is_past(unready_at) || (was_asked && unready_at.is_some());
    let pod = inputs.holder_pod(record).filter(|pod| !pod.terminating());
    let successor = line::standbys(inputs, record).into_iter().find(|pod| pod.ready);
    let step_down = match pod.zip(successor) {
        _ if inputs.suspended() => because(Reason::Suspended, None),
        _ if request.handoff => because(Reason::Requested, request.to.clone()),
        Some((pod, _)) if !pod.selected => because(Reason::Requested, None),
        Some((_, successor)) if stays_unready => because(Reason::Unready, Some(successor.name.clone())),
        _ => pod.and_then(|_| inputs.rollout.step_down(inputs, record)),
    };
    (step_down, inputs.wake_at(unready_at))
}
