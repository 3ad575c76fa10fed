//! Makes the pods' labels and annotations follow the Lease, without ever showing two active labels.
//!
//! A paused controller may be about to label the holder of an older term. Its write is conditional on the
//! pod's version, so stamping that pod with the newer token makes the write fail, and the stamp tells it
//! not to try again. So a holder is labelled only after every pod that may have held an older term is stamped.

use std::sync::Arc;
use std::time::Duration;

use super::{FollowUp, Inputs, PodWrite, Write};
use crate::api::{Fencing, names};
use crate::controller::observe::{ManagedPod, Marks, PodView};
use crate::lease::{Holder, Moment, Reason, Record};

const KUBELET_HEAD_START: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct MarkWrites {
    /// Those that a promotion waits for.
    pub urgent: Vec<Write>,
    pub routine: Vec<Write>,
    pub follow_up: FollowUp,
}

/// `successor` is the pod that Label mode is about to promote.
pub(super) fn mark_pods(inputs: &Inputs, record: &Record, successor: Option<&ManagedPod>) -> MarkWrites {
    let (mut urgent, mut routine) = (Vec::new(), Vec::new());
    let after_a_read = MarkWrites { follow_up: inputs.read_if(true), ..MarkWrites::default() };
    let pods = &inputs.seen.pods;
    // While the holder is unknown, the marks are the best evidence there is.
    if record.holder == Holder::Unknown {
        return release_ended(inputs);
    } else if pods.iter().any(|pod| is_ahead(pod, record)) && !inputs.seen.confirmed {
        return after_a_read;
    }
    let holder = inputs.holder_pod(record);
    let wanted = holder.map(|pod| (pod, holder_marks(inputs, pod, record)));
    let labelled = holder.is_some_and(|pod| is_labelled_for(pod, record));
    let promoting = !labelled && wanted.as_ref().is_some_and(|(_, marks)| marks.has_role(names::ACTIVE));
    let stamp_all = promoting && !older_terms_are_stamped(inputs, record);
    if stamp_all && !inputs.memory.term.listed {
        return after_a_read;
    }

    let mut rivals = false;
    for pod in pods.iter().filter(|pod| holder.is_none_or(|holder| holder.uid != pod.uid)) {
        let marks = standby_marks(inputs, pod, record, successor);
        let previous = record.last.as_ref().is_some_and(|last| last.uid == pod.uid);
        let unstamped = (stamp_all || (promoting && previous)) && pod.marks.token != marks.token;
        let rival = pod.marks.claims_role() || unstamped || is_ahead(pod, record);
        rivals |= rival;
        if rival || marks.finalizer != pod.marks.finalizer {
            urgent.extend(mark(&pod.view, marks));
        } else if !pod.terminating() && (pod.may_run() || !pod.selected) {
            routine.extend(mark(&pod.view, marks));
        }
    }
    match wanted {
        Some(_) if promoting && rivals => {}
        Some((pod, marks)) => urgent.extend(mark(&pod.view, marks)),
        None => {}
    }

    MarkWrites { urgent, routine, follow_up: inputs.wake_at(head_start_until(inputs)) }
}

/// While no holder is known, a deleted pod that has ended must not hold up a drain or its namespace's deletion.
pub(super) fn release_ended(inputs: &Inputs) -> MarkWrites {
    let holder = inputs.seen.record().map(|record| &record.holder);
    let may_go = match holder {
        Some(holder) => *holder == Holder::Unknown,
        // Label mode is about to rebuild the record, and takes such a pod as proof.
        None => inputs.spec.mode.has_agent() || inputs.memory.namespace_terminating,
    };
    let ended = inputs.seen.pods.iter().filter(|pod| may_go && pod.terminating() && !pod.may_run());
    let routine: Vec<_> = ended.filter_map(|pod| remove_finalizer(&pod.view)).map(Write::Pod).collect();
    MarkWrites { follow_up: inputs.read_if(!routine.is_empty()), routine, urgent: Vec::new() }
}

/// A kubelet that has yet to act on a deletion would pass `demoting` on, and the app would stop serving
/// before its preStop hook. A pod that stops promptly is spared the write altogether.
fn was_just_deleted(inputs: &Inputs, pod: &ManagedPod, record: &Record) -> bool {
    is_labelled_for(pod, record)
        && pod.marks.has_role(names::ACTIVE)
        && !inputs.is_past(head_start_until(inputs))
}

fn head_start_until(inputs: &Inputs) -> Option<Moment> {
    inputs.memory.term.terminating_since.map(|since| since + KUBELET_HEAD_START)
}

/// Whether every earlier holder but the last is known to be stamped already. The rest of the pods can
/// then be stamped after the promotion, whose delay no longer depends on their number.
fn older_terms_are_stamped(inputs: &Inputs, record: &Record) -> bool {
    let first_term = inputs.memory.unused_epoch == Some(record.epoch) && record.last.is_none();
    first_term
        || record.last.as_ref().is_some_and(|last| inputs.memory.labelled == Some((record.epoch, last.token)))
}

fn standby_marks(
    inputs: &Inputs,
    pod: &ManagedPod,
    record: &Record,
    successor: Option<&ManagedPod>,
) -> Marks {
    if !pod.selected || (inputs.spec.mode.has_agent() && !pod.has_agent_of(inputs.name)) {
        return Marks::default();
    }
    // A container whose app has ended by itself is about to be restarted, and its logs are worth keeping.
    let has_exited =
        record.last.as_ref().is_some_and(|last| last.uid == pod.uid && last.reason == Reason::Exited);
    Marks {
        label: Some(names::STANDBY.into()),
        role: Some(names::STANDBY.into()),
        token: (record.token > 0).then(|| record.token.to_string()),
        holder: record.member().map(|holder| holder.name.clone()),
        managed_by: Some(inputs.name.into()),
        used: pod.marks.used.filter(|_| !has_exited),
        high_deletion_cost: false,
        finalizer: successor.is_some_and(|successor| successor.uid == pod.uid)
            && inputs.spec.fencing() != Fencing::RoutingOnly,
    }
}

/// A holder that is leaving keeps its label, and so its traffic, until it has stopped.
fn holder_marks(inputs: &Inputs, pod: &ManagedPod, record: &Record) -> Marks {
    let leaving =
        record.step_down_request().is_some() || (pod.terminating() && !was_just_deleted(inputs, pod, record));
    // In Label mode only a new token turns a demoted pod back into an active one.
    let demoted = !inputs.spec.mode.has_agent()
        && pod.marks.stamp() == Some(record.token)
        && pod.marks.has_role(names::DEMOTING);
    let active = !leaving && !demoted;
    // If the pod is deleted by force, the finalizer keeps its token valid and its kubelet's report in sight.
    let fenced = inputs.spec.mode.has_agent() || inputs.spec.fencing() != Fencing::RoutingOnly;
    Marks {
        label: Some(
            if active || pod.marks.labelled_active() { names::ACTIVE } else { names::STANDBY }.into(),
        ),
        role: Some(if active { names::ACTIVE } else { names::DEMOTING }.into()),
        token: Some(record.token.to_string()),
        holder: Some(pod.name.clone()),
        managed_by: Some(inputs.name.into()),
        used: pod.gate().map(|gate| gate.restarts),
        high_deletion_cost: true,
        // Kubernetes allows no new finalizer on a terminating pod.
        finalizer: fenced && (pod.marks.finalizer || !pod.terminating()),
    }
}

/// Whether the pod's annotations are about its own holding of this term.
pub(super) fn is_stamped_for(pod: &ManagedPod, record: &Record) -> bool {
    pod.marks.stamp() == Some(record.token) && pod.marks.holder.as_ref() == Some(&pod.name)
}

pub(super) fn is_labelled_for(pod: &PodView, record: &Record) -> bool {
    pod.marks.labelled_active() && pod.marks.stamp() == Some(record.token)
}

/// Whether the pod was stamped from a newer record than ours: of a later term, or after this one's release.
fn is_ahead(pod: &PodView, record: &Record) -> bool {
    let released = record.member().is_some() && pod.marks.holder.is_none();
    pod.marks.stamp().is_some_and(|stamp| stamp > record.token || (stamp == record.token && released))
}

fn mark(pod: &Arc<PodView>, marks: Marks) -> Option<Write> {
    // An acknowledgement counts only if it follows the demotion, or the start of the pod's termination.
    let clear_released = pod.released.is_some() && marks.role != pod.marks.role && !pod.terminating();
    (marks != pod.marks).then(|| Write::Pod(PodWrite { pod: pod.clone(), marks, clear_released }))
}

/// The other marks stay, for whoever has to find the holder from them.
pub fn remove_finalizer(pod: &Arc<PodView>) -> Option<PodWrite> {
    let marks = Marks { finalizer: false, ..pod.marks.clone() };
    pod.marks.finalizer.then(|| PodWrite { pod: pod.clone(), marks, clear_released: false })
}

pub fn unmark(pod: &Arc<PodView>) -> Option<Write> {
    mark(pod, Marks::default())
}
