//! Checks of one workload and its pods.

use std::collections::BTreeSet;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use kube::core::{Selector, SelectorExt};

use super::Level::{Error, Warning};
use super::{Report, some_of};
use crate::api::conditions::{BLOCKED, READY, Reason, SERVICE_ROUTED};
use crate::api::{SingletonWorkload, SingletonWorkloadStatus, names};
use crate::controller::PodView;
use crate::webhook::outdated_field;

/// A holder has listed its witnesses well within this time of meeting them.
const WITNESS_ALLOWANCE: SignedDuration = SignedDuration::from_secs(10);

/// A pod that runs or may come to, and is not terminating.
pub struct LivePod {
    pub pod: Pod,
    pub view: PodView,
}

impl LivePod {
    pub fn of(pod: Pod) -> Option<Self> {
        let view = PodView::of(&pod);
        (view.may_run() && !view.terminating()).then_some(Self { pod, view })
    }

    /// The labels that pods of one app share across revisions.
    fn app_labels(&self) -> Vec<&(String, String)> {
        let varying =
            ["singleton.rs/", "pod-template-", "controller-revision-", "statefulset.", "apps.kubernetes.io/"];
        self.view
            .labels
            .iter()
            .filter(|(key, _)| !varying.iter().any(|start| key.starts_with(start)))
            .collect()
    }
}

pub struct Patient<'a> {
    pub workload: &'a SingletonWorkload,
    pub name: String,
    pub status: SingletonWorkloadStatus,
    /// The pods that it selects.
    pub pods: Vec<&'a LivePod>,
    /// The rest of the namespace's pods.
    others: Vec<&'a LivePod>,
}

impl<'a> Patient<'a> {
    pub fn new(workload: &'a SingletonWorkload, namespace_pods: &'a [LivePod]) -> Self {
        let selector = workload.selector();
        let (pods, others) = namespace_pods.iter().partition(|pod| pod.view.selected_by(&selector));
        Self {
            workload,
            name: workload.name_any(),
            status: workload.status.clone().unwrap_or_default(),
            pods,
            others,
        }
    }

    pub fn check_pods(&self, now: Timestamp, report: &mut Report) {
        self.check_guards(report);
        self.check_injections(report);
        self.check_nodes(report);
        self.check_standbys(now, report);
        self.check_witnesses(now, report);
        self.check_accounts(report);
        self.check_fence(report);
    }

    fn check_guards(&self, report: &mut Report) {
        if !self.workload.spec.mode.has_agent() {
            return;
        }
        let remedy =
            format!("add the label {}={} to their template, and replace them", names::WORKLOAD, self.name);
        let (guarded, unguarded): (Vec<&LivePod>, Vec<_>) =
            self.pods.iter().partition(|pod| pod.view.has_agent_of(&self.name));
        if !unguarded.is_empty() {
            report.add(
                Error,
                "UnguardedPods",
                format!("these pods run without the agent: {}", listed(unguarded)),
                &remedy,
            );
        }
        // The default selector is the very label that these lack. The controller sees only those with the same owner.
        let apps: BTreeSet<_> =
            guarded.iter().map(|pod| pod.app_labels()).filter(|app| !app.is_empty()).collect();
        let is_twin = |pod: &&LivePod| pod.view.agent.is_none() && apps.contains(&pod.app_labels());
        let twins: Vec<_> = self.others.iter().copied().filter(is_twin).collect();
        if !twins.is_empty() {
            let problem = format!(
                "these pods have the app's labels, but no agent, and are not selected: {}",
                listed(twins)
            );
            report.add(Warning, "UnguardedPods", problem, remedy);
        }
    }

    /// These fields of the spec take effect only when a pod is created.
    fn check_injections(&self, report: &mut Report) {
        let outdated = self.pods.iter().filter(|pod| pod.view.has_agent_of(&self.name));
        let outdated: Vec<_> =
            outdated.filter_map(|pod| Some((*pod, outdated_field(&pod.pod, self.workload)?))).collect();
        if let Some((_, field)) = outdated.first() {
            let pods = listed(outdated.iter().map(|(pod, _)| *pod).collect());
            let problem =
                format!("these pods were created before {field} changed, and do not follow it: {pods}");
            report.add(Warning, "OutdatedPods", problem, "replace them, as with `kubectl rollout restart`");
        }
    }

    fn check_nodes(&self, report: &mut Report) {
        let is_lost =
            |pod: &&LivePod| pod.view.node.as_ref().is_some_and(|node| self.status.lost_nodes.contains(node));
        let lost: Vec<_> = self.pods.iter().copied().filter(is_lost).collect();
        if !lost.is_empty() {
            let problem = format!(
                "these pods cannot take over, as their nodes ({}) do not answer: {}",
                some_of(&self.status.lost_nodes),
                listed(lost)
            );
            report.add(
                Warning,
                "LostNode",
                problem,
                "bring the node back, or delete the pods to have them replaced",
            );
        }
    }

    fn check_standbys(&self, now: Timestamp, report: &mut Report) {
        // An unguarded pod empties the line, however many replicas there are.
        let is_barred = self
            .status
            .holding(BLOCKED)
            .is_some_and(|block| block.reason == Reason::UnguardedPod.to_string());
        if self.status.active_pod.is_none() || is_barred {
            return;
        }
        let candidates = self.pods.iter().filter(|pod| self.status.line.contains(&pod.view.name));
        let mut nodes = candidates.map(|pod| &pod.view.node).peekable();
        let is_settled =
            self.status.since.as_ref().is_some_and(|since| now.duration_since(since.0) >= WITNESS_ALLOWANCE);
        let wait = self.status.failover_time.map(Duration::from);
        if let Some(wait) = wait.filter(|_| self.status.line.is_empty()) {
            // A lone pod needs no standby while the operator is its witness.
            if self.status.witnesses.is_empty() && is_settled {
                let problem = format!(
                    "no standby or replica of the operator is a witness, so a lost node costs {wait:?}"
                );
                let remedy = "run a replica of the operator on another node and allow UDP between it and the pod, \
                              or run two replicas";
                report.add(Warning, "NoWitness", problem, remedy);
            }
        } else if self.status.line.is_empty() {
            let problem = "no pod could take over, so a failover waits for a new pod to start";
            report.add(Warning, "NoStandby", problem, "run at least two replicas");
        } else if let Some(node) = &self.status.active_node
            && nodes.peek().is_some()
            && nodes.all(|other| *other == self.status.active_node)
        {
            let problem =
                format!("the active pod and all its standbys are on node {node}, and would be lost together");
            report.add(
                Warning,
                "OneNode",
                problem,
                "add a topologySpreadConstraint on kubernetes.io/hostname",
            );
        }
    }

    fn check_witnesses(&self, now: Timestamp, report: &mut Report) {
        let spec = &self.workload.spec;
        let settled = |since: Timestamp| now.duration_since(since) >= WITNESS_ALLOWANCE;
        let mut standbys = self.pods.iter().filter(|pod| self.status.line.contains(&pod.view.name));
        if spec.outage_tolerance() > Duration::ZERO
            && self.status.witnesses.is_empty()
            && self.status.since.as_ref().is_some_and(|since| settled(since.0))
            && let Some(standby) = standbys.find(|pod| ready_since(&pod.pod).is_some_and(settled))
            && let Some(agent) = &standby.view.agent
        {
            let problem = format!(
                "no standby answers the holder's heartbeats, so a failover takes {0:?}, and an API outage of {0:?} \
                 stops the holder",
                spec.lease_duration()
            );
            report.add(
                Warning,
                "BlockedUdp",
                problem,
                format!("allow UDP port {} between its pods, both ways", agent.port),
            );
        }
    }

    fn check_fence(&self, report: &mut Report) {
        if let Some(cause) = &self.status.weak_fence {
            let problem = format!("a starved or frozen app may outlive its Lease, as {cause}");
            report.add(
                Warning,
                "WeakFence",
                problem,
                "run the pods on Linux 5.4 or later, outside a sandbox",
            );
        }
    }

    /// Rights go to a service account, and so to every pod that uses it.
    fn check_accounts(&self, report: &mut Report) {
        for account in self.agent_accounts() {
            let sharing = self.others.iter().filter(|pod| pod.view.service_account == account);
            let workloads = sharing.filter_map(|pod| Some(&pod.view.agent.as_ref()?.workload));
            let workloads: BTreeSet<_> = workloads.filter(|name| **name != self.name).collect();
            if !workloads.is_empty() {
                let problem = format!(
                    "service account {account} is also used by {}, whose pods can write this workload's Lease and state",
                    some_of(workloads)
                );
                report.add(Warning, "SharedAccount", problem, "give each workload its own service account");
            }
        }
    }

    pub fn agent_accounts(&self) -> BTreeSet<&str> {
        let guarded = self.pods.iter().filter(|pod| pod.view.has_agent_of(&self.name));
        guarded.map(|pod| pod.view.service_account.as_str()).collect()
    }

    pub fn check_budgets(&self, budgets: &[PodDisruptionBudget], report: &mut Report) {
        let covers = |budget: &PodDisruptionBudget, pod: &LivePod| {
            let selector =
                budget.spec.as_ref().and_then(|spec| Selector::try_from(spec.selector.clone()?).ok());
            selector.is_some_and(|selector| selector.matches(pod.pod.labels()))
        };
        for budget in budgets.iter().filter(|budget| self.pods.iter().any(|pod| covers(budget, pod))) {
            let counts = budget.status.as_ref().map(|status| (status.desired_healthy, status.expected_pods));
            if let Some((desired, expected @ 1..)) = counts
                && desired >= expected
            {
                let problem = format!(
                    "PodDisruptionBudget {} wants {desired} of {expected} pods healthy, so it forbids every drain",
                    budget.name_any()
                );
                report.add(
                    Error,
                    "BudgetForbidsDrain",
                    problem,
                    "select all of the app's pods, with maxUnavailable: 1",
                );
            }
        }
        let covering =
            |pod: &&LivePod| budgets.iter().filter(|budget| covers(budget, pod)).collect::<Vec<_>>();
        if let Some(several) = self.pods.iter().map(covering).find(|covering| covering.len() > 1) {
            let names = some_of(several.into_iter().map(ResourceExt::name_any));
            let problem = format!(
                "PodDisruptionBudgets {names} cover the same pod, which Kubernetes then never evicts"
            );
            report.add(Error, "BudgetForbidsDrain", problem, "keep one of them");
        }
    }
}

/// What the controller itself reports. Its messages name the remedy.
pub fn check_conditions(workload: &SingletonWorkload, report: &mut Report) {
    let status = workload.status.clone().unwrap_or_default();
    match (status.holding(BLOCKED), status.condition(READY)) {
        (Some(blocked), _) => report.add(Error, "Blocked", &blocked.message, ""),
        (_, Some(ready)) if ready.reason == Reason::NoCandidate.to_string() => {
            let remedy = "check the pods' labels and the number of replicas";
            report.add(Error, "NotReady", &ready.message, remedy);
        }
        (_, Some(ready)) if ready.status != "True" && !workload.spec.suspend => {
            report.add(Error, "NotReady", &ready.message, "");
        }
        (_, Some(_)) => {}
        (_, None) => report.add(
            Error,
            "NotReady",
            "the controller has never reported on it",
            "check the operator's log",
        ),
    }
    if let Some(routing) = status.condition(SERVICE_ROUTED).filter(|routing| routing.status != "True") {
        report.add(Error, "ServiceNotRouted", &routing.message, "");
    }
}

fn listed(pods: Vec<&LivePod>) -> String {
    some_of(pods.into_iter().map(|pod| &pod.view.name))
}

fn ready_since(pod: &Pod) -> Option<Timestamp> {
    let mut conditions = pod.status.as_ref()?.conditions.iter().flatten();
    let ready = conditions.find(|condition| condition.type_ == "Ready" && condition.status == "True")?;
    Some(ready.last_transition_time.as_ref()?.0)
}
