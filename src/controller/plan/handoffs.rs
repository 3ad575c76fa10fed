//! The status's list of handoffs: why each happened, and how long users went without the app.
//!
//! A successor claims before the kubelet reports how the old app ended, and before its own app is ready. So an
//! entry is listed at once, and gets its cause and its gap later.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kube::core::Duration as GoDuration;

use super::status::time;
use super::{FollowUp, Inputs, rollout};
use crate::api::note::AgentNote;
use crate::api::{Handoff, SingletonWorkloadStatus as Status};
use crate::controller::observe::{Exit, NodeState, PodView, Snapshot};
use crate::lease::{Reason, Record};

/// How long the kubelet gets to report an exit, before the cause is given without it.
const REPORT_WAIT: Duration = Duration::from_secs(15);
const LONGEST_START: Duration = Duration::from_secs(90);
/// An older handoff gets no cause, as the pods may since have had other trouble.
const EVIDENCE_LIFETIME: Duration = Duration::from_secs(120);
/// An agent that wants a fresh container exits this soon after its claim.
const RENEWAL_TIME: Duration = Duration::from_secs(3);
/// How much later than the successor's claim a deletion may be seen.
const WATCH_LAG_MS: u64 = 1500;

/// What was last seen of the latest terms' holders, by token. Their pods may be gone by the time it is needed.
#[derive(Debug, Default)]
pub(super) struct Holders(BTreeMap<u64, SeenHolder>);

#[derive(Debug)]
struct SeenHolder {
    pod: Arc<PodView>,
    acquired_at: u64,
    /// Whether its container had run the app before this term.
    was_used: bool,
    /// When a later term was first seen, in Unix milliseconds.
    succeeded_at: Option<u64>,
    /// Whether its pod was being deleted by then. A later deletion, such as our own eviction, is no cause.
    was_deleted: bool,
    /// What its probe last said, unless the app has been well since.
    problem: Option<String>,
    /// Until its app has been ready: since when none has served, in Unix milliseconds.
    unserved_since: Option<u64>,
    /// The gap until it was ready, if that includes earlier terms whose apps never were.
    longer_gap_ms: Option<u64>,
}

impl Holders {
    pub fn observe(&mut self, seen: &Snapshot, record: &Record, wall_ms: u64) {
        for (token, holder) in &mut self.0 {
            let pod = seen.pods.iter().find(|pod| pod.uid == holder.pod.uid);
            pod.inspect(|pod| holder.pod = pod.view.clone());
            holder.succeeded_at = holder.succeeded_at.or((record.token > *token).then_some(wall_ms));
            if holder.succeeded_at.is_none_or(|at| wall_ms <= at + WATCH_LAG_MS) {
                holder.was_deleted = pod.is_none_or(|pod| pod.terminating());
            }
        }
        let Some(pod) = seen.holder_pod(record) else { return };
        let note = AgentNote::of(record);
        let inherited = self.0.range(..record.token).next_back().and_then(|(_, it)| it.unserved_since);
        let own_gap = record.last.as_ref().and_then(|last| last.gap_ms).unwrap_or(0);
        let holder = self.0.entry(record.token).or_insert_with(|| SeenHolder {
            pod: pod.view.clone(),
            acquired_at: record.acquired_at,
            was_used: pod.is_used(),
            succeeded_at: None,
            was_deleted: pod.terminating(),
            problem: None,
            unserved_since: inherited.or(note.starting.then(|| record.acquired_at.saturating_sub(own_gap))),
            longer_gap_ms: None,
        });
        if note.is_ready() && holder.unserved_since.take().is_some() {
            holder.longer_gap_ms = inherited.map(|since| wall_ms.saturating_sub(since));
        }
        if note.problem.is_some() || note.is_ready() {
            holder.problem = note.problem;
        }
        if self.0.len() > Status::MAX_HANDOFFS + 1 {
            self.0.pop_first();
        }
    }

    fn before(&self, handoff: &Handoff) -> Option<&SeenHolder> {
        let (_, holder) = self.0.range(..handoff.token).next_back()?;
        (handoff.from.as_ref() == Some(&holder.pod.name)).then_some(holder)
    }
}

pub(super) fn update(inputs: &Inputs, record: &Record) -> (Vec<Handoff>, FollowUp) {
    let mut handoffs = inputs.old_status().map(|status| status.handoffs.clone()).unwrap_or_default();
    if let Some((holder, last)) = record.member().zip(record.last.as_ref()) {
        if inputs.old_status().and_then(|status| status.token) < Some(record.token) {
            let is_trial = last.reason == Reason::Requested && rollout::was_given_trial(inputs, &holder.name);
            let handoff = Handoff {
                time: time(record.acquired_at),
                from: Some(last.name.clone()),
                to: holder.name.clone(),
                token: record.token,
                reason: if is_trial { "Rollout".into() } else { last.reason.to_string() },
                cause: None,
                unplanned: false,
                gap: None,
            };
            handoffs.insert(0, handoff);
            handoffs.truncate(Status::MAX_HANDOFFS);
        }
        // An agent adds the time of its claim, and then of its app's start, to the record's gap.
        let note = AgentNote::of(record);
        let is_serving =
            |latest: &&mut Handoff| latest.token == record.token && note.is_ready() && !note.warming;
        if let Some(latest) = handoffs.first_mut().filter(is_serving) {
            let measured = inputs.memory.term.gap.map(|gap| gap.as_millis().try_into().unwrap_or(u64::MAX));
            let span = |gap: u64| Duration::from_millis(gap.min(u32::MAX.into())).into();
            let longer = inputs.memory.holders.0.get(&record.token).and_then(|it| it.longer_gap_ms);
            // A later controller does not know of the longer one.
            let gap: Option<GoDuration> = longer.max(last.gap_ms.or(measured)).map(span);
            latest.gap = gap.into_iter().chain(latest.gap).max_by_key(|gap| Duration::from(*gap));
        }
    }

    let mut follow_up = FollowUp::default();
    for handoff in handoffs.iter_mut().filter(|handoff| handoff.cause.is_none()) {
        // After a crash the container stays until the successor is ready, to hold connections.
        let start = handoff.gap.map_or(LONGEST_START, |gap| LONGEST_START.min(gap.into()));
        let report_wait = REPORT_WAIT + if handoff.reason == "Exited" { start } else { Duration::ZERO };
        let [given_up_at, stale_at] =
            [report_wait, EVIDENCE_LIFETIME].map(|it| inputs.moment_of(handoff.time.0, it));
        match cause(inputs, handoff).filter(|_| !inputs.is_past(stale_at)) {
            Some(Cause::Planned(cause)) => handoff.cause = Some(cause),
            Some(Cause::Unexplained(_)) if !inputs.is_past(given_up_at) => {
                follow_up |= inputs.wake_at(given_up_at)
            }
            Some(Cause::Unplanned(cause) | Cause::Unexplained(cause)) => {
                (handoff.cause, handoff.unplanned) = (Some(cause), true);
            }
            None => {}
        }
    }
    (handoffs, follow_up)
}

enum Cause {
    Planned(String),
    Unplanned(String),
    /// The most that can be said, unless the kubelet says more.
    Unexplained(String),
}

/// `None` where the reason says it all.
fn cause(inputs: &Inputs, handoff: &Handoff) -> Option<Cause> {
    let holder = inputs.memory.holders.before(handoff);
    let named =
        || inputs.seen.pods.iter().find(|pod| handoff.from.as_ref() == Some(&pod.name)).map(|pod| &pod.view);
    let pod = holder.map(|holder| &holder.pod).or_else(named);
    let trouble = pod.and_then(|pod| pod.trouble.as_deref());
    let began = holder.map(|holder| time(holder.acquired_at).0);
    let began = began.or_else(|| handoff.time.0.checked_sub(EVIDENCE_LIFETIME).ok());
    let exit = trouble.and_then(|trouble| trouble.exit.as_ref()).filter(|exit| Some(exit.at) >= began);
    let disruption = trouble.and_then(|trouble| trouble.disruption.as_ref());
    let problem = holder.and_then(|holder| holder.problem.as_deref());
    let node = pod.and_then(|pod| pod.node.as_deref());
    let place = node.map(|node| format!(" on node {node}")).unwrap_or_default();
    let is_node_lost =
        inputs.seen.reachability(node).is_silent() || inputs.seen.node(node) != NodeState::InService;
    let is_deleted =
        holder.map_or_else(|| pod.is_none_or(|pod| pod.terminating()), |holder| holder.was_deleted);
    let is_renewal = |exit: &Exit| {
        let is_prompt =
            began.is_some_and(|began| exit.at.duration_since(began).unsigned_abs() <= RENEWAL_TIME);
        exit.code == 0 && is_prompt && holder.is_some_and(|holder| holder.was_used)
    };

    Some(match (handoff.reason.as_str(), exit, disruption) {
        ("Expired", ..) if is_node_lost => Cause::Unplanned(format!("node {} was lost", node?)),
        ("Terminated", _, Some(disruption)) if is_deleted || !disruption.is_requested => {
            let cause = format!("the pod was evicted ({})", disruption.message);
            if disruption.is_requested { Cause::Planned(cause) } else { Cause::Unplanned(cause) }
        }
        // Under pressure the kubelet ends a pod without deleting it.
        ("Exited", _, Some(disruption)) if !disruption.is_requested => {
            Cause::Unplanned(format!("the pod was evicted ({})", disruption.message))
        }
        ("Exited", Some(exit), _) if is_renewal(exit) => {
            Cause::Planned("its container was restarted, so that the app starts in a fresh one".into())
        }
        ("Expired" | "Exited", Some(exit), _) => Cause::Unplanned(format!("the app {exit}")),
        ("Expired", ..) => Cause::Unexplained(format!("the pod fell silent{place}")),
        ("Exited", ..) => Cause::Unexplained("the app exited".into()),
        ("Terminated", ..) if is_deleted => Cause::Planned("the pod was deleted".into()),
        ("Terminated", ..) => match problem {
            Some(problem) if exit.is_some() => {
                Cause::Unplanned(format!("the kubelet stopped it, as {problem}"))
            }
            Some(problem) => Cause::Unexplained(format!("the kubelet stopped it, as {problem}")),
            None => {
                Cause::Unexplained("the container was told to stop, as after a failed liveness probe".into())
            }
        },
        ("Unready", ..) => Cause::Unplanned(problem.unwrap_or("the app was not ready").into()),
        ("DeadlineMissed", ..) => {
            Cause::Unplanned(format!("the pod{place} could not renew its Lease in time"))
        }
        ("Forced", ..) => Cause::Unplanned("someone declared that the pod had stopped".into()),
        _ => return None,
    })
}
