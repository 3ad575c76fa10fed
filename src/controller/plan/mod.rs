//! Decides what to write for one workload. No I/O: the caller passes the time and the randomness.
//!
//! A plan holds only writes that are safe on what has been observed. Where one write must follow another,
//! the second is not planned until the first shows in the observation. So the caller carries out one step,
//! observes and plans again, and may be stopped or replaced between any two writes.
//!
//! [`plan`] first brings the [`Memory`] up to date. Each stage is then a function of the read-only [`Inputs`]
//! and of earlier stages' results, and returns its writes, its findings and its [`FollowUp`].

mod agent_mode;
mod events;
mod handoffs;
mod inputs;
mod label_mode;
mod lease;
mod line;
mod marks;
mod memory;
mod node_loss;
mod rbac;
mod renewal;
mod request;
mod rollout;
mod service;
mod status;
#[cfg(test)]
mod tests;
mod traffic;
mod vacancy;
mod write;

use std::time::Duration;

pub use events::StatusEvent;
pub use inputs::Clock;
use inputs::{FollowUp, Inputs};
use kube::ResourceExt;
pub use marks::remove_finalizer;
pub use memory::Memory;
use request::HandoffRequest;
use rollout::Rollout;
pub use status::undecodable;
pub use write::{LeaseWrite, PodWrite, Target, WorkloadEdit, Write};

use super::observe::{ManagedPod, Snapshot};
use crate::api::conditions::Finding;
use crate::lease::{Holder, Moment, Record};

/// How often to look again at what no watch reports: a Lease without our label, another workload's claim.
const RECHECK: Duration = Duration::from_secs(5);

#[derive(Debug, Default)]
pub struct Plan {
    /// The most urgent step first. The writes of one step may be sent together.
    pub steps: Vec<Vec<Write>>,
    /// When to plan again, if nothing changes before.
    pub wake: Option<Moment>,
}

/// What the stage of the workload's mode has decided about the present term.
#[derive(Default)]
struct Decision<'a> {
    /// The next record, if it differs.
    next: Option<Record>,
    blocked: Option<Finding>,
    progressing: Option<Finding>,
    follow_up: FollowUp,
    /// Label: the pod that is about to be promoted.
    successor: Option<&'a ManagedPod>,
    eviction: Option<Write>,
    /// Label: the holder has been proved to have stopped.
    has_stopped: bool,
    /// Label: the holder cannot be stopped, so a deleted workload leaves its Lease behind instead.
    cannot_stop: bool,
}

pub fn plan(seen: &Snapshot, memory: &mut Memory, clock: Clock) -> Plan {
    let inputs = Inputs::new(seen, memory, clock);
    if inputs.deleting() && !inputs.has_finalizer() {
        return Plan::default();
    }
    let examined = lease::examine(&inputs);
    let Some(record) = seen.record().filter(|_| examined.is_usable) else {
        return assemble(&inputs, examined, HandoffRequest::default(), Decision::default());
    };

    memory.observe(seen, record, clock);
    let inputs = Inputs::new(seen, memory, clock);
    let rollout = Rollout::assess(&inputs, record);
    let inputs = Inputs { rollout: &rollout, ..inputs };
    if let Some(until) = agent_mode::claim_awaited_until(&inputs, record) {
        return Plan { steps: Vec::new(), wake: Some(until) };
    }
    let request = request::read(&inputs, record);
    let decision = match inputs.spec.mode.has_agent() {
        true => agent_mode::decide(&inputs, record, &request),
        false => label_mode::decide(&inputs, record, &request),
    };
    let has_stopped = decision.has_stopped;
    let plan = assemble(&inputs, examined, request, decision);
    if has_stopped {
        // A holder that was unready served nobody.
        memory.vacant_since.get_or_insert(memory.term.unready_since.unwrap_or(clock.now));
    }
    plan
}

/// Runs the stages that follow from the decision, and puts all the writes in order.
fn assemble(inputs: &Inputs, examined: lease::Examined, request: HandoffRequest, decision: Decision) -> Plan {
    let record = inputs.seen.record().filter(|_| examined.is_usable);
    let lease = record.map_or(examined.write, |record| lease::rewrite(inputs, record, decision.next));
    // A deleted workload goes once it has done what it can to leave a safe state behind.
    let is_settled = record.is_some_and(is_idle) || decision.cannot_stop || examined.blocked.is_some();
    if inputs.deleting() && (is_settled || inputs.memory.namespace_terminating) {
        return retire(inputs, lease);
    }

    let durable = record.filter(|record| lease::is_durable(inputs, record));
    let marks = match durable {
        Some(record) => marks::mark_pods(inputs, record, decision.successor),
        None => marks::release_ended(inputs),
    };
    let routing = service::route_service(inputs, record);
    let (rbac, rbac_follow_up) = rbac::grant(inputs, record, examined.blocked.as_ref());
    let guarded = durable.filter(|_| inputs.spec.mode.has_agent());
    let loss = guarded.map(|record| node_loss::respond(inputs, record)).unwrap_or_default();
    let missing_account = rbac::missing_account(inputs);
    let findings = status::Findings {
        lost_nodes: loss.lost_nodes,
        blocked: examined.blocked.or(decision.blocked).or(loss.blocked).or(missing_account),
        progressing: decision.progressing.or(loss.progressing),
        refusal: request.refusal,
        service: routing.finding,
    };
    let (status, status_follow_up) = status::update(inputs, record, findings);
    let edit = edit_workload(inputs, record, request.annotations, status.is_none());
    let follow_up = examined.follow_up
        | request.follow_up
        | inputs.rollout.follow_up
        | decision.follow_up
        | loss.follow_up
        | marks.follow_up
        | routing.follow_up
        | rbac_follow_up
        | status_follow_up;

    let one = Vec::from_iter;
    let urgent = [marks.urgent, routing.writes, one(follow_up.read.then_some(Write::Confirm))].concat();
    let namespace = inputs.memory.namespace_uid.is_none().then_some(Write::ReadNamespace);
    // The finalizer comes before anything that would need cleaning up.
    let (first, last) = if inputs.has_finalizer() { (None, edit) } else { (edit, None) };
    let steps = [
        one(first),
        one(namespace),
        one(lease),
        urgent,
        loss.writes,
        one(decision.eviction),
        rbac,
        marks.routine,
        one(status),
        one(last),
    ];
    Plan { steps: steps.into_iter().filter(|step| !step.is_empty()).collect(), wake: follow_up.wake }
}

fn retire(inputs: &Inputs, lease: Option<Write>) -> Plan {
    let unmarked: Vec<_> = inputs.seen.pods.iter().filter_map(|pod| marks::unmark(&pod.view)).collect();
    let step = match lease.filter(|_| !inputs.memory.namespace_terminating) {
        Some(lease) => vec![lease],
        None if !unmarked.is_empty() => unmarked,
        None => vec![Write::Workload(WorkloadEdit { finalizer: Some(false), annotations: Vec::new() })],
    };
    Plan { steps: vec![step], wake: None }
}

/// The finalizer is kept only while there is something to clean up. A namespace loses its pods before
/// its RoleBindings, so its deletion does not hang even if the controller's rights come from those.
fn edit_workload(
    inputs: &Inputs,
    record: Option<&Record>,
    mut annotations: Vec<(&'static str, Option<String>)>,
    status_is_current: bool,
) -> Option<Write> {
    let finalizer = if inputs.seen.pods.is_empty() {
        let collectable =
            inputs.seen.lease.as_ref().is_some_and(|lease| lease.owner == inputs.seen.workload.uid());
        record.map(|record| !is_idle(record) || (inputs.has_finalizer() && !collectable))
    } else {
        Some(true)
    };
    let finalizer = finalizer.filter(|wanted| *wanted != inputs.has_finalizer());
    // Whoever sees a request disappear finds its outcome in the status.
    annotations.retain(|(_, value)| value.is_some() || status_is_current);
    (finalizer.is_some() || !annotations.is_empty())
        .then_some(Write::Workload(WorkloadEdit { finalizer, annotations }))
}

/// Nobody holds the record, and nobody may claim it.
fn is_idle(record: &Record) -> bool {
    record.holder == Holder::Free && record.line.is_empty()
}
