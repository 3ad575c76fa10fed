//! Takes a Gate successor out of its Services while the old app still serves, and advises the agents.
//!
//! A promoted pod gives its ports to an app that may take long to listen. Meanwhile the other pods hold new
//! connections, but the successor would refuse them.

use std::time::Duration;

use serde_json::{Value, json};

use super::{FollowUp, Inputs, line};
use crate::api::advice::{Advice, Termination};
use crate::controller::observe::{Life, ManagedPod};
use crate::lease::{MAX_LINE, Reason, Record, StepDown};

/// From a pod's turning unready until kube-proxy has stopped using it. While other Services change, kube-proxy
/// holds the change back for a second, and then takes time of its own.
const ROUTING_LAG: Duration = Duration::from_millis(2500);
/// After this the handoff goes on, although the successor's kubelet has not reported it unready.
const LONGEST_WITHDRAWAL: Duration = Duration::from_secs(5);
/// How long after a deletion it may take for the replacement to be created and given a node.
const SCHEDULING_LAG: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Withdrawal<'a> {
    pub successor: Option<&'a ManagedPod>,
    /// Whether the holder should go on serving for now.
    pub is_pending: bool,
    pub follow_up: FollowUp,
}

/// `step_down` is the request that is wanted or stored, if there is one.
pub(super) fn withdraw<'a>(
    inputs: &Inputs<'a>,
    record: &Record,
    step_down: Option<&StepDown>,
) -> Withdrawal<'a> {
    let term = &inputs.memory.term;
    let holder = inputs.holder_pod(record);
    let is_planned = step_down.map_or(term.terminating_since.is_some(), |it| it.reason == Reason::Requested);
    let to = step_down.and_then(|request| request.to.as_ref());
    let next = line::standbys(inputs, record).into_iter().find(|pod| to.is_none_or(|to| *to == pod.name));
    let begun = term.withdrawal.as_ref().filter(|_| next.is_some_and(|pod| term.is_successor(pod)));
    let serves = holder.is_some_and(|pod| pod.ready) && record.step_down_request().is_none();
    let successor =
        next.filter(|pod| is_planned && pod.relays() && (begun.is_some() || (pod.ready && serves)));
    let ends_at = match (successor, begun) {
        (Some(_), Some(begun)) => {
            let latest = begun.since + LONGEST_WITHDRAWAL;
            begun.unready_since.map_or(latest, |since| latest.min(since + ROUTING_LAG))
        }
        (Some(_), None) => inputs.clock.now + LONGEST_WITHDRAWAL,
        // The holder must know whether to hold connections for a replacement.
        (None, _) => {
            match term.terminating_since.filter(|_| next.is_none() && holder.is_some_and(|pod| pod.relays()))
            {
                Some(since) if !has_replacement(inputs) => since + SCHEDULING_LAG,
                _ => return Withdrawal::default(),
            }
        }
    };
    Withdrawal { successor, is_pending: !inputs.is_past(ends_at), follow_up: inputs.wake_at(ends_at) }
}

/// Whether a pod that will hold connections is about to start.
fn has_replacement(inputs: &Inputs) -> bool {
    let is_coming = |pod: &ManagedPod| pod.life == Life::Pending && pod.node.is_some() && !pod.terminating();
    inputs.seen.pods.iter().any(|pod| pod.selected && pod.relays() && is_coming(pod))
}

/// The advice for the `next` record, unless no pod follows any.
pub(super) fn advice(inputs: &Inputs, next: &Record, withdrawal: &Withdrawal) -> Option<Value> {
    let pods = || inputs.seen.pods.iter().filter(|pod| pod.selected);
    pods().find_map(|pod| pod.gate())?;
    let unproven: Vec<_> = pods().filter(|pod| !inputs.rollout.is_proven(pod)).map(|pod| &pod.uid).collect();
    let holder = inputs.holder_pod(next);
    let leaving = holder.filter(|pod| pod.terminating()).and_then(|pod| Some((pod, pod.gate()?)));
    let is_wanted = holder.is_none_or(|pod| pod.terminating());
    Some(json!(Advice {
        all_ready: line::is_closed(inputs) || next.line.len() >= MAX_LINE,
        unproven: next
            .line
            .iter()
            .map(|member| &member.uid)
            .filter(|uid| unproven.contains(uid))
            .cloned()
            .collect(),
        trial: inputs.rollout.trial.clone(),
        successor: withdrawal.successor.map(|pod| pod.uid.clone()),
        termination: leaving.map(|(pod, gate)| Termination {
            pod: pod.uid.clone(),
            grace_seconds: gate.grace_seconds,
            may_stop: !withdrawal.is_pending,
        }),
        replacement: is_wanted && has_replacement(inputs),
        start_timeout_ms: inputs
            .spec
            .start_timeout
            .and_then(|it| Duration::from(it).as_millis().try_into().ok()),
    }))
}
