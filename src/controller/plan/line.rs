//! The line of succession.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::net::SocketAddr;

use k8s_openapi::jiff::Timestamp;

use super::Inputs;
use crate::api::conditions::{Finding, Reason as Cause};
use crate::api::{Fencing, names};
use crate::controller::observe::{Life, ManagedPod, NodeState, PodView};
use crate::lease::{self, MAX_LINE, Record};

/// The holder stays listed, and last, so that nothing has to be written when it begins to stop.
pub(super) fn members(inputs: &Inputs, record: &Record) -> Vec<lease::Member> {
    if is_closed(inputs) {
        return Vec::new();
    }
    let standbys = standbys(inputs, record).into_iter().take(MAX_LINE - 1);
    let holder = inputs.holder_pod(record).filter(|pod| pod.selected);
    standbys.chain(holder).map(|pod| listing(pod)).collect()
}

/// Whether nobody may take the role.
pub(super) fn is_closed(inputs: &Inputs) -> bool {
    inputs.suspended() || unguarded_pod(inputs).is_some()
}

/// Why the line is kept empty, if the user has to act.
pub(super) fn blocked(inputs: &Inputs) -> Option<Finding> {
    Some(Cause::UnguardedPod.because(format!(
        "pod {} runs without the agent, so nobody is promoted until it has stopped. Add the label {}={} to \
         its template and replace the pod",
        unguarded_pod(inputs)?.name,
        names::WORKLOAD,
        inputs.name
    )))
}

/// A pod that may run the app without asking, in a mode that has an agent.
pub(super) fn unguarded_pod<'a>(inputs: &Inputs<'a>) -> Option<&'a PodView> {
    let own = inputs.seen.pods.iter().filter(|pod| pod.selected).map(|pod| &*pod.view);
    let others = inputs.seen.contested.iter().map(|(pod, _)| pod).chain(&inputs.seen.unlabelled);
    own.chain(others.map(|pod| &**pod))
        .find(|pod| inputs.spec.mode.has_agent() && pod.may_run() && !pod.has_agent_of(inputs.name))
}

/// The pods that could take over. Those on nodes that answer come first, and among them one that a handoff is
/// being prepared for. Then the order is: the newest revision, Ready, on a node that is not cordoned, in a
/// container that has not run the app, and away from the holder's node and zone.
pub(super) fn standbys<'a>(inputs: &Inputs<'a>, record: &Record) -> Vec<&'a ManagedPod> {
    if unguarded_pod(inputs).is_some() {
        return Vec::new();
    }
    // Pods do not say which revision is newer, but a rollout makes the newest pods, also on a rollback.
    let mut ages: HashMap<Option<&str>, (Timestamp, Timestamp)> = HashMap::new();
    for pod in inputs.seen.pods.iter().filter(|pod| pod.selected) {
        let (youngest, oldest) = ages.entry(pod.revision()).or_insert((pod.created, pod.created));
        (*youngest, *oldest) = (pod.created.max(*youngest), pod.created.min(*oldest));
    }
    let places: HashMap<&str, usize> =
        record.line.iter().map(|member| member.uid.as_str()).zip(0..).collect();
    let holder = record.member();
    let is_holder = |pod: &ManagedPod| holder.is_some_and(|holder| holder.uid == pod.uid);
    let mut standbys: Vec<_> = inputs
        .seen
        .pods
        .iter()
        .filter(|pod| is_eligible(inputs, pod) && !is_holder(pod) && inputs.rollout.admits(pod))
        .collect();
    let fitness = |pod: &ManagedPod| {
        let is_chosen = (inputs.rollout.is_on_trial(pod), inputs.memory.term.is_successor(pod));
        let is_cordoned = pod.node.as_ref().is_some_and(|node| inputs.seen.cordoned.contains(node));
        let age = ages.get(&pod.revision()).copied();
        (inputs.is_silent(pod), Reverse((is_chosen, age)), !pod.ready, is_cordoned, pod.is_used())
    };
    let held_on = holder.map(|holder| holder.node.as_str());
    standbys.sort_by_cached_key(|pod| {
        let place = places.get(pod.uid.as_str()).copied().unwrap_or(usize::MAX);
        (fitness(pod), closeness(inputs, pod, held_on), place, pod.created, &pod.name)
    });

    // The first two on other nodes become the witnesses, so the second should not be lost with the first.
    let mut elsewhere =
        (0..standbys.len()).filter(|at| held_on.is_some() && standbys[*at].node.as_deref() != held_on);
    if let (Some(first), Some(second)) = (elsewhere.next(), elsewhere.next()) {
        let equals = [second]
            .into_iter()
            .chain(elsewhere)
            .filter(|at| fitness(standbys[*at]) == fitness(standbys[second]));
        let best = equals.min_by_key(|at| closeness(inputs, standbys[*at], standbys[first].node.as_deref()));
        standbys[second..=best.unwrap_or(second)].rotate_right(1);
    }
    standbys
}

/// Those standbys that could claim at this moment. The rest stay in the line, in case they recover.
pub(super) fn able_standbys<'a>(inputs: &Inputs<'a>, record: &Record) -> Vec<&'a ManagedPod> {
    let mut standbys = standbys(inputs, record);
    if inputs.spec.mode.has_agent() {
        // A holder that is alive strikes a dead witness, so it knows better than our probes.
        let is_vouched_for = |pod: &ManagedPod| {
            record.terms.witnesses.contains(&pod.uid)
                && inputs.holder_pod(record).is_some_and(|it| !inputs.is_silent(it))
        };
        standbys.retain(|pod| pod.is_agent_running && (!inputs.is_silent(pod) || is_vouched_for(pod)));
    }
    standbys
}

/// Whether the pod is on that node, and whether it is in its zone.
fn closeness(inputs: &Inputs, pod: &ManagedPod, node: Option<&str>) -> (bool, bool) {
    let nodes = pod.node.as_deref().zip(node);
    nodes.map_or((false, false), |(own, other)| (own == other, inputs.seen.share_zone(own, other)))
}

pub(super) fn is_eligible(inputs: &Inputs, pod: &ManagedPod) -> bool {
    let able = match inputs.spec.mode.has_agent() {
        true => pod.has_agent_of(inputs.name) && inputs.seen.node(pod.node.as_deref()) != NodeState::ShutDown,
        false => pod.ready && !is_powered_off(inputs, pod.node.as_deref()),
    };
    able && pod.selected && pod.life == Life::Running && !pod.terminating()
}

pub(super) fn is_powered_off(inputs: &Inputs, node: Option<&str>) -> bool {
    match inputs.seen.node(node) {
        NodeState::InService => false,
        NodeState::ShutDown => true,
        NodeState::Deleted => inputs.spec.fencing() != Fencing::Strict,
    }
}

/// How a record names a pod.
pub fn listing(pod: &PodView) -> lease::Member {
    let address = pod.addresses.first().zip(pod.agent.as_ref());
    lease::Member {
        name: pod.name.clone(),
        uid: pod.uid.clone(),
        node: pod.node.clone().unwrap_or_default(),
        address: address.map(|(address, agent)| SocketAddr::new(*address, agent.port)),
        key: None,
    }
}
