//! Gate and Notify: what Kubernetes would do about a lost node after minutes, done after seconds.
//!
//! Nothing here decides who may be active. A wrong guess costs a standby its traffic or a stopped pod its place.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use super::{FollowUp, Inputs, Write, line};
use crate::api::SingletonWorkloadStatus as Status;
use crate::api::conditions::{Finding, Reason as Cause};
use crate::controller::observe::{Life, ManagedPod, Reachability};
use crate::lease::{Holder, Member, Reason, Record};

/// How long a freed Lease is left to pods that may be alive, before the old holder is replaced.
const CLAIM_WAIT: Duration = Duration::from_secs(3);
/// How long a replacement with a volume may take before the status points at the volume.
const VOLUME_WAIT: Duration = Duration::from_secs(10);
/// Without the webhook nothing steers a replacement, and it may land on the lost node. It is deleted after this.
const MISPLACED_WAIT: Duration = Duration::from_secs(5);
/// Ends those tries, for pods that fit on no other node.
const MAX_TERMINATING: usize = 12;

#[derive(Default)]
pub struct NodeLoss {
    pub writes: Vec<Write>,
    /// For the status, where the webhook reads them.
    pub lost_nodes: Vec<String>,
    pub blocked: Option<Finding>,
    pub progressing: Option<Finding>,
    pub follow_up: FollowUp,
}

/// The replica of the operator that the holder should have as a witness, if no standby would outlive its node.
pub(super) fn operator_witness(inputs: &Inputs, record: &Record) -> Option<Member> {
    let (Some(holder), Some(replicas)) = (record.member(), &inputs.seen.replicas) else {
        return record.operator.clone();
    };
    let is_elsewhere = |pod: &ManagedPod| pod.node.as_ref() != Some(&holder.node) && !inputs.is_silent(pod);
    // An agent without a key is from before the operator could be a witness.
    if holder.key.is_none()
        || inputs.spec.outage_tolerance().is_zero()
        || line::standbys(inputs, record).into_iter().any(is_elsewhere)
    {
        return None;
    }
    // Sharing the workloads out limits how many holders must strike a replica at once when it dies.
    let rank = |replica: &&Member| {
        let mut hasher = DefaultHasher::new();
        (&replica.uid, inputs.namespace, inputs.name).hash(&mut hasher);
        let shares_zone = inputs.seen.share_zone(&replica.node, &holder.node);
        (shares_zone, record.operator.as_ref() != Some(replica), hasher.finish())
    };
    replicas.iter().filter(|replica| replica.node != holder.node).min_by_key(rank).cloned()
}

/// How long others would wait if the holder's node were lost now. Only a witness that is left can cut it short.
pub(super) fn takeover_wait(inputs: &Inputs, record: &Record) -> Duration {
    let is_listed = |uid: &String| record.terms.witnesses.contains(uid);
    let is_elsewhere = |node: &String| record.member().is_some_and(|holder| holder.node != *node);
    let mut pods = inputs.seen.pods.iter().filter(|pod| pod.may_run() && !inputs.is_silent(pod));
    let mut replicas = inputs.seen.replicas.iter().flat_map(|replicas| replicas.iter());
    let has_witness = pods.any(|pod| is_listed(&pod.uid) && pod.node.as_ref().is_some_and(is_elsewhere))
        || replicas.any(|replica| is_listed(&replica.uid) && is_elsewhere(&replica.node));
    if has_witness { record.terms.takeover() } else { record.terms.duration }
}

pub(super) fn respond(inputs: &Inputs, record: &Record) -> NodeLoss {
    let expired = expired_holder(inputs, record);
    let silent = inputs.seen.pods.iter().filter(|pod| inputs.is_silent(pod));
    let unclaimed = expired.filter(|_| record.holder == Holder::Free && !inputs.suspended());
    let mut lost_nodes: BTreeSet<_> = silent.chain(unclaimed).filter_map(|pod| pod.node.clone()).collect();
    if record.holder == Holder::Free && !inputs.suspended() {
        // The last pod there may be gone before its replacement is created.
        let known = inputs.old_status().into_iter().flat_map(|status| &status.lost_nodes);
        lost_nodes.extend(
            known.filter(|node| inputs.seen.reachability(Some(node)) != Reachability::Answering).cloned(),
        );
    }
    let mut loss = unclaimed.map(|pod| replace(inputs, record, pod)).unwrap_or_default();
    loss.lost_nodes = lost_nodes.into_iter().take(Status::MAX_LINE).collect();
    let (readiness, follow_up) = adjust_readiness(inputs, record, expired);
    // A deletion would outdate the other writes.
    if !readiness.is_empty() {
        loss.writes = readiness;
    }
    loss.follow_up |= follow_up;
    loss
}

/// The previous holder, if it fell silent and its kubelet has reported no stop that would explain that.
fn expired_holder<'a>(inputs: &Inputs<'a>, record: &Record) -> Option<&'a ManagedPod> {
    let last = record.last.as_ref().filter(|last| last.reason == Reason::Expired)?;
    inputs.seen.pods.iter().find(|pod| pod.uid == last.uid && pod.is_agent_running)
}

/// Takes the pods of a silent node out of their Services, as the node controller would, and puts them back.
fn adjust_readiness(
    inputs: &Inputs,
    record: &Record,
    expired: Option<&ManagedPod>,
) -> (Vec<Write>, FollowUp) {
    let (mut writes, mut follow_up) = (Vec::new(), FollowUp::default());
    // While the holder's own node is in doubt, its standbys may be all that clients can reach.
    let is_served =
        record.holder == Holder::Free || inputs.holder_pod(record).is_some_and(|pod| !inputs.is_silent(pod));
    for pod in &inputs.seen.pods {
        let is_holder = record.member().is_some_and(|holder| holder.uid == pod.uid);
        let is_alive = is_holder || record.terms.witnesses.contains(&pod.uid);
        let has_expired = expired.is_some_and(|expired| expired.uid == pod.uid);
        let reachability = inputs.seen.reachability(pod.node.as_deref());
        let lost_at = match reachability {
            Reachability::Answering => None,
            // Without a probe, only the takeover itself is evidence, and not for long.
            Reachability::Unknown => {
                Some(inputs.clock.now).filter(|_| has_expired && is_recent(inputs, record))
            }
            Reachability::Silent { since } => Some(since + inputs.spec.failover_time()),
        };
        if pod.is_taken_out && (is_alive || reachability == Reachability::Answering) {
            writes.push(Write::Readiness(pod.view.clone(), true));
        } else if pod.ready && !is_alive && is_served && !inputs.memory.taken_out.contains(&pod.uid) {
            writes.extend(inputs.is_past(lost_at).then(|| Write::Readiness(pod.view.clone(), false)));
            follow_up |= inputs.wake_at(lost_at);
        }
    }
    (writes, follow_up)
}

fn is_recent(inputs: &Inputs, record: &Record) -> bool {
    record.holder == Holder::Free || inputs.wall_ms().saturating_sub(record.acquired_at) < 30_000
}

/// Has the expired holder's owner make a new pod, when nobody claims the freed Lease.
fn replace(inputs: &Inputs, record: &Record, pod: &ManagedPod) -> NodeLoss {
    let (name, node) = (&pod.name, pod.node.as_deref().unwrap_or_default());
    let freed_at = inputs.memory.unchanged_since(inputs.clock.now);
    let may_claim = line::standbys(inputs, record).iter().any(|pod| !inputs.is_silent(pod));
    let replace_at = match inputs.seen.reachability(Some(node)) {
        _ if pod.terminating() => freed_at,
        Reachability::Answering => freed_at + inputs.spec.lease_duration().max(CLAIM_WAIT),
        _ if may_claim => freed_at + CLAIM_WAIT,
        _ => freed_at,
    };
    let mut loss = NodeLoss { follow_up: inputs.wake_at(replace_at), ..NodeLoss::default() };
    if !inputs.is_past(replace_at) || line::unguarded_pod(inputs).is_some() {
        return loss;
    }
    let (lost, hint) = (format!("pod {name} on node {node} fell silent"), node_hint(node));
    // A StatefulSet would need its pod deleted by force, while containers that no agent fences may still run.
    if !pod.owner.as_deref().is_some_and(|owner| owner.starts_with("Replica")) {
        loss.blocked = Some(Cause::NodeLost.because(format!(
            "{lost} and its app has stopped, but only a Deployment's pod can be replaced before the node is back. {hint}"
        )));
        return loss;
    }
    loss.progressing = Some(Cause::NodeLost.because(format!("{lost}, and is being replaced")));
    let volume_at = pod.has_volume_claim.then_some(freed_at + VOLUME_WAIT);
    loss.blocked = inputs.is_past(volume_at).then(|| {
        Cause::NodeLost
            .because(format!("{lost}, and a ReadWriteOnce volume stays attached to that node. {hint}"))
    });
    loss.follow_up |= inputs.wake_at(volume_at);

    let there = || inputs.seen.pods.iter().filter(|other| other.node == pod.node && other.owner == pod.owner);
    let is_steered =
        inputs.old_status().is_some_and(|status| status.lost_nodes.iter().any(|lost| lost == node));
    if is_steered && !pod.terminating() {
        loss.writes.push(Write::DeletePod(pod.view.clone(), "its node is lost"));
    } else if inputs.is_silent(pod) && there().filter(|pod| pod.terminating()).count() < MAX_TERMINATING {
        for misplaced in there().filter(|pod| pod.life == Life::Pending && !pod.terminating()) {
            let delete_at = inputs.moment_of(misplaced.created, MISPLACED_WAIT);
            let delete = || Write::DeletePod(misplaced.view.clone(), "it was scheduled to a lost node");
            loss.writes.extend(inputs.is_past(delete_at).then(delete));
            loss.follow_up |= inputs.wake_at(delete_at);
        }
    }
    loss
}

pub(super) fn node_hint(node: &str) -> String {
    format!(
        "If node {node} is powered off, run `kubectl taint node {node} node.kubernetes.io/out-of-service=nodeshutdown:NoExecute`"
    )
}
