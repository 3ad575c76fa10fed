//! The status. It holds nothing that changes while the workload is idle.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

use super::{
    FollowUp, Inputs, RECHECK, StatusEvent, Write, agent_mode, events, handoffs, lease, line, node_loss,
    vacancy,
};
use crate::api::conditions::{
    BLOCKED, Finding, PROGRESSING, READY, ROLLOUT_STALLED, Reason, SERVICE_ROUTED, Setter, whole_seconds,
};
use crate::api::note::AgentNote;
use crate::api::{SingletonWorkloadStatus as Status, names};
use crate::lease::Record;

/// What the other stages have to say.
pub struct Findings {
    pub progressing: Option<Finding>,
    pub blocked: Option<Finding>,
    pub refusal: Option<String>,
    pub service: Option<Finding>,
    pub lost_nodes: Vec<String>,
}

/// The new status, if it differs.
pub(super) fn update(
    inputs: &Inputs,
    record: Option<&Record>,
    findings: Findings,
) -> (Option<Write>, FollowUp) {
    // A Lease that is being created again says nothing yet.
    if record.is_none() && findings.blocked.is_none() && inputs.memory.refused.is_none() {
        return Default::default();
    }
    let old = inputs.old_status().cloned().unwrap_or_default();
    let generation = inputs.seen.workload.metadata.generation;
    let mut status = Status { observed_generation: generation, ..old.clone() };
    let mut follow_up = inputs.wake_at(inputs.seen.contested.first().map(|_| inputs.clock.now + RECHECK));
    let mut stall = None;
    if let Some(record) = record {
        let (lease, lease_follow_up) = lease::status(inputs, record);
        let (handoffs, handoffs_follow_up) = handoffs::update(inputs, record);
        status =
            describe(inputs, record, Status { lease, handoffs, lost_nodes: findings.lost_nodes, ..status });
        let stall_follow_up;
        (stall, stall_follow_up) = inputs.rollout.stall(inputs, record);
        follow_up |= lease_follow_up | stall_follow_up | handoffs_follow_up | vacancy::follow_up(inputs);
    }

    let refused = inputs.memory.refused.clone().map(|message| Reason::WriteRefused.because(message));
    let blocked = findings.blocked.or(refused);
    let is_timed =
        blocked.as_ref().is_some_and(|it| matches!(it.reason, Reason::AwaitingProof | Reason::HolderUnknown));
    status.takeover_at =
        record.filter(|_| is_timed).and_then(|record| agent_mode::takeover_at(inputs, record));
    let moving = findings.progressing.as_ref().filter(|finding| finding.reason != Reason::Preparing);
    let ready = readiness(inputs, record, blocked.as_ref().or(moving));
    let progressing = progress(inputs, &old, &status, findings.refusal, findings.progressing);
    let mut setter = Setter { conditions: &mut status.conditions, generation, now: inputs.clock.wall };
    setter.set(READY, ready.reason == Reason::Active, ready);
    setter.set(
        PROGRESSING,
        matches!(progressing.reason, Reason::Preparing | Reason::Demoting | Reason::NodeLost),
        progressing,
    );
    setter.set(BLOCKED, blocked.is_some(), blocked.unwrap_or_else(|| Reason::Settled.because("")));
    setter.set_if_any(SERVICE_ROUTED, findings.service, |reason| reason == Reason::Routed);
    setter.set_if_any(ROLLOUT_STALLED, stall, |_| true);
    let write = (status != old).then(|| {
        let events = events::between(&old, &status);
        Write::Status(Box::new(status), events)
    });
    (write, follow_up)
}

fn describe(inputs: &Inputs, record: &Record, mut status: Status) -> Status {
    let holder = record.member();
    let standbys = line::able_standbys(inputs, record);
    let terms = Some(&record.terms).filter(|_| holder.is_some() && inputs.spec.mode.has_agent());
    let pods = inputs.seen.pods.iter().map(|pod| (&pod.uid, &pod.name));
    let known = pods.chain(record.operator.iter().map(|replica| (&replica.uid, &replica.name)));
    let witnesses = (terms.iter().flat_map(|terms| &terms.witnesses))
        .filter_map(|listed| known.clone().find(|(uid, _)| *uid == listed).map(|(_, name)| name.clone()));
    status.active_pod = holder.map(|holder| holder.name.clone());
    status.active_node = holder.map(|holder| holder.node.clone()).filter(|node| !node.is_empty());
    status.since = holder.map(|_| time(record.acquired_at));
    status.revisions.clone_from(&inputs.rollout.revisions);
    status.standbys = standbys.len().try_into().ok();
    status.line = standbys.iter().take(Status::MAX_LINE).map(|pod| pod.name.clone()).collect();
    status.witnesses = witnesses.take(Status::MAX_LINE).collect();
    status.failover_time = terms.map(|_| node_loss::takeover_wait(inputs, record).into());
    status.weak_fence = terms.and_then(|_| AgentNote::of(record).weak_fence);
    status.outage_tolerance = terms.map(|terms| terms.duration.into());
    status.token = status.token.max(Some(record.token).filter(|token| *token > 0));
    status
}

/// The first thing that keeps the workload from being Ready.
fn readiness(inputs: &Inputs, record: Option<&Record>, obstacle: Option<&Finding>) -> Finding {
    if let Some((pod, manager)) = inputs.seen.contested.first() {
        return Reason::SelectorOverlap.because(format!(
            "pod {} is selected, but SingletonWorkload {manager} manages it. Delete one of the two, or give \
             their pods different labels",
            pod.name
        ));
    }
    let is_wanted = !inputs.suspended()
        && record.is_none_or(|record| record.member().is_none() && line::standbys(inputs, record).is_empty());
    if let Some(finding) = init_failure(inputs).filter(|_| is_wanted) {
        return finding;
    }
    if let Some(finding) = obstacle {
        return finding.clone();
    }
    let note = record.map(AgentNote::of).unwrap_or_default();
    match record.and_then(|record| inputs.holder_pod(record)) {
        _ if inputs.suspended() => Reason::Suspended.because("spec.suspend is true, so nobody is active"),
        Some(pod) if !pod.marks.labelled_active() => {
            Reason::Electing.because(format!("promoting pod {}", pod.name))
        }
        Some(pod) if note.starting => {
            Reason::ActivePodUnready.because(format!("pod {} is active and starting", pod.name))
        }
        Some(pod) if !pod.ready || note.unready => {
            Reason::ActivePodUnready.because(format!("pod {} is active but not Ready", pod.name))
        }
        Some(pod) => Reason::Active.because(format!("pod {} is active", pod.name)),
        None => vacancy::explain(inputs, record),
    }
}

fn init_failure(inputs: &Inputs) -> Option<Finding> {
    let mut pods = inputs.seen.pods.iter().filter(|pod| !pod.terminating());
    let (pod, cause) = pods.find_map(|pod| Some((&pod.name, pod.init_failure.as_ref()?)))?;
    Some(Reason::InitFailed.because(format!("pod {pod} cannot start: {cause}")))
}

/// A refusal is shown until the next request or handoff.
fn progress(
    inputs: &Inputs,
    old: &Status,
    new: &Status,
    refusal: Option<String>,
    progressing: Option<Finding>,
) -> Finding {
    let asked = [names::HANDOFF, names::FORCE]
        .iter()
        .any(|name| inputs.seen.workload.annotations().contains_key(*name));
    let shown = old.condition(PROGRESSING).filter(|shown| shown.reason == Reason::HandoffRefused.to_string());
    let lasting = shown.filter(|_| !asked && old.token == new.token).map(|shown| shown.message.clone());
    let refused = |message| Reason::HandoffRefused.because(message);
    refusal
        .map(refused)
        .or(progressing)
        .or_else(|| init_failure(inputs).filter(|_| new.active_pod.is_some()))
        .or(lasting.map(refused))
        .unwrap_or_else(|| Reason::Settled.because(""))
}

pub(super) fn time(unix_ms: u64) -> Time {
    whole_seconds(
        unix_ms.try_into().ok().and_then(|ms| Timestamp::from_millisecond(ms).ok()).unwrap_or_default(),
    )
}

/// The conditions and the Event for a workload that cannot be decoded.
pub fn undecodable(error: &str, generation: Option<i64>, now: Timestamp) -> (Status, Vec<StatusEvent>) {
    let finding = Reason::Invalid
        .because(format!("the controller cannot decode this object, and leaves it as it is: {error:.512}"));
    let mut status = Status::default();
    let mut setter = Setter { conditions: &mut status.conditions, generation, now };
    setter.set(READY, false, finding.clone());
    setter.set(BLOCKED, true, finding);
    let events = events::between(&Status::default(), &status);
    (status, events)
}
