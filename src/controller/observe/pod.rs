//! The little that the controller keeps of each pod in the cluster.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::{ContainerState, ContainerStatus, Pod, PodSpec, PodStatus};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

use super::gate::GateView;
use super::trouble::Trouble;
use crate::api::injection::Injection;
use crate::api::{Selector, launch, names};

/// The highest cost that Kubernetes accepts.
pub const HOLDER_DELETION_COST: &str = "2147483647";
/// The reason in the Ready condition of a pod that the operator took out of its Services.
pub const NODE_SILENT: &str = "SingletonNodeSilent";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodView {
    pub name: String,
    pub uid: String,
    pub version: String,
    pub labels: Vec<(String, String)>,
    pub finalizers: Vec<String>,
    pub created: Timestamp,
    /// The end of the grace period, once the pod is terminating.
    pub deleted: Option<Timestamp>,
    /// What would replace the pod, as `KIND/NAME`. All the ReplicaSets of one Deployment count as one.
    pub owner: Option<String>,
    pub node: Option<String>,
    pub service_account: String,
    pub addresses: Vec<IpAddr>,
    pub ports: Vec<NamedPort>,
    pub life: Life,
    pub ready: bool,
    /// Whether it is unready only because the operator found its node silent.
    pub is_taken_out: bool,
    pub agent: Option<Agent>,
    /// Whether the agent's container runs, as far as the kubelet has reported.
    pub is_agent_running: bool,
    pub has_volume_claim: bool,
    /// Why the init container that brings the agent keeps failing.
    pub init_failure: Option<String>,
    pub trouble: Option<Box<Trouble>>,
    pub marks: Marks,
    /// The token that the pod has acknowledged the end of.
    pub released: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Life {
    #[default]
    Pending,
    Running,
    /// Given up for failed by something other than its kubelet, so its processes may live on.
    Abandoned,
    /// Refused by its kubelet, or dropped before any container started.
    NeverRan,
    /// The kubelet reports that every container has stopped for good.
    Ended,
}

#[derive(Clone, Debug, PartialEq)]
pub struct NamedPort {
    pub name: String,
    pub protocol: String,
    pub number: i32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Agent {
    pub workload: String,
    pub port: u16,
    pub gate: Option<Box<GateView>>,
}

/// Everything that the controller writes on a pod.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Marks {
    pub label: Option<String>,
    pub role: Option<String>,
    pub token: Option<String>,
    pub holder: Option<String>,
    pub managed_by: Option<String>,
    pub used: Option<i32>,
    pub high_deletion_cost: bool,
    pub finalizer: bool,
}

impl Marks {
    /// The token that the pod was last stamped with.
    pub fn stamp(&self) -> Option<u64> {
        self.token.as_ref()?.parse().ok()
    }

    pub fn has_role(&self, role: &str) -> bool {
        self.role.as_deref() == Some(role)
    }

    pub fn labelled_active(&self) -> bool {
        self.label.as_deref() == Some(names::ACTIVE)
    }

    /// Whether the pod's annotations say that it holds the role, for now.
    pub fn told_active(&self) -> bool {
        self.has_role(names::ACTIVE) || self.has_role(names::DEMOTING)
    }

    pub fn claims_role(&self) -> bool {
        self.labelled_active() || self.told_active()
    }
}

impl PodView {
    pub fn of(pod: &Pod) -> Self {
        let annotation = |name: &str| pod.annotations().get(name).cloned();
        let (no_spec, no_status) = (PodSpec::default(), PodStatus::default());
        let spec = pod.spec.as_ref().unwrap_or(&no_spec);
        let status = pod.status.as_ref().unwrap_or(&no_status);
        let containers = spec.containers.iter().chain(spec.init_containers.iter().flatten());
        let ports = containers.flat_map(|container| container.ports.iter().flatten()).filter_map(|port| {
            let protocol = port.protocol.clone().unwrap_or_else(|| "TCP".into());
            Some(NamedPort { name: port.name.clone()?, protocol, number: port.container_port })
        });
        let injection = Injection::of(pod);
        let condition = |kind: &str| status.conditions.iter().flatten().find(|c| c.type_ == kind);
        let holds = |kind: &str| condition(kind).is_some_and(|c| c.status == "True");
        let is_agent_running = status.container_statuses.iter().flatten().any(|container| {
            injection.as_ref().is_some_and(|found| found.container == container.name)
                && container.state.as_ref().is_some_and(|state| state.running.is_some())
        });
        Self {
            name: pod.name_any(),
            uid: pod.uid().unwrap_or_default(),
            version: pod.resource_version().unwrap_or_default(),
            labels: pod.labels().iter().map(|(key, value)| (key.clone(), value.clone())).collect(),
            finalizers: pod.finalizers().to_vec(),
            created: pod.creation_timestamp().map(|time| time.0).unwrap_or_default(),
            deleted: pod.metadata.deletion_timestamp.as_ref().map(|time| time.0),
            owner: owner(pod),
            node: spec.node_name.clone().filter(|node| !node.is_empty()),
            service_account: spec.service_account_name.clone().unwrap_or_else(|| "default".into()),
            addresses: status
                .pod_ips
                .iter()
                .flatten()
                .filter_map(|address| address.ip.parse().ok())
                .collect(),
            ports: ports.collect(),
            life: life(status),
            // The containers of a lost node still say that they are ready. The pod's condition does not.
            ready: holds("Ready"),
            is_taken_out: !holds("Ready")
                && holds("ContainersReady")
                && condition("Ready").is_some_and(|c| c.reason.as_deref() == Some(NODE_SILENT)),
            is_agent_running,
            trouble: Trouble::of(pod, injection.as_ref().map(|found| found.container.as_str())).map(Box::new),
            has_volume_claim: spec
                .volumes
                .iter()
                .flatten()
                .any(|volume| volume.persistent_volume_claim.is_some()),
            agent: injection.map(|found| Agent {
                gate: GateView::of(pod, &found).map(Box::new),
                workload: found.workload,
                port: found.port,
            }),
            init_failure: launch::installer_failure(pod),
            marks: Marks {
                label: pod.labels().get(names::ROLE).cloned(),
                role: annotation(names::ROLE),
                token: annotation(names::TOKEN),
                holder: annotation(names::HOLDER),
                managed_by: annotation(names::MANAGED_BY),
                used: annotation(names::USED).and_then(|restarts| restarts.parse().ok()),
                high_deletion_cost: annotation(names::DELETION_COST).as_deref() == Some(HOLDER_DELETION_COST),
                finalizer: pod.finalizers().iter().any(|finalizer| finalizer == names::POD_FINALIZER),
            },
            released: annotation(names::RELEASED),
        }
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.iter().find(|(name, _)| name == key).map(|(_, value)| value.as_str())
    }

    pub fn selected_by(&self, selector: &Selector) -> bool {
        selector.matches_by(|key| self.label(key))
    }

    /// The workloads that the pod itself names, whatever its labels.
    pub fn named_workloads(&self) -> impl Iterator<Item = &str> {
        self.marks
            .managed_by
            .as_deref()
            .into_iter()
            .chain(self.agent.as_ref().map(|agent| agent.workload.as_str()))
    }

    /// The hash that a Deployment, StatefulSet or DaemonSet gives the pods of one template.
    pub fn revision(&self) -> Option<&str> {
        self.label("pod-template-hash").or_else(|| self.label("controller-revision-hash"))
    }

    pub fn has_agent_of(&self, workload: &str) -> bool {
        self.agent.as_ref().is_some_and(|agent| agent.workload == workload)
    }

    pub fn gate(&self) -> Option<&GateView> {
        self.agent.as_ref()?.gate.as_deref()
    }

    /// Whether it holds or passes on the app's connections while it stands by.
    pub fn relays(&self) -> bool {
        self.gate().is_some_and(|gate| gate.relays)
    }

    /// Whether the container that is running now has run the app.
    pub fn is_used(&self) -> bool {
        self.gate().is_some_and(|gate| gate.started && self.marks.used == Some(gate.restarts))
    }

    pub fn terminating(&self) -> bool {
        self.deleted.is_some()
    }

    pub fn may_run(&self) -> bool {
        !matches!(self.life, Life::Ended | Life::NeverRan)
    }
}

fn owner(pod: &Pod) -> Option<String> {
    // A Node owns only the mirror of a static pod, and deleting that stops nothing.
    let owner =
        pod.owner_references().iter().find(|owner| owner.controller == Some(true) && owner.kind != "Node")?;
    let hash =
        ["pod-template-hash", "rollouts-pod-template-hash"].iter().find_map(|key| pod.labels().get(*key));
    let stem = hash.and_then(|hash| owner.name.strip_suffix(hash.as_str()));
    Some(format!("{}/{}", owner.kind, stem.unwrap_or(&owner.name)))
}

fn life(status: &PodStatus) -> Life {
    fn states(statuses: &Option<Vec<ContainerStatus>>) -> impl Iterator<Item = &ContainerState> {
        statuses.iter().flatten().filter_map(|status| status.state.as_ref())
    }
    let running = |statuses| states(statuses).any(|state| state.running.is_some());
    let containers = status.container_statuses.as_deref().unwrap_or_default();
    let stopped = states(&status.container_statuses).filter(|state| state.terminated.is_some()).count();
    let ever_started = |container: &ContainerStatus| {
        container.container_id.is_some()
            || container.state.as_ref().is_some_and(|state| state.running.is_some())
    };
    match status.phase.as_deref() {
        Some("Succeeded" | "Failed") if running(&status.init_container_statuses) => Life::Abandoned,
        Some("Succeeded" | "Failed") if stopped > 0 && stopped == containers.len() => Life::Ended,
        Some("Succeeded" | "Failed") if containers.iter().any(ever_started) => Life::Abandoned,
        Some("Succeeded" | "Failed") => Life::NeverRan,
        Some("Running") => Life::Running,
        _ if running(&status.container_statuses) => Life::Running,
        _ => Life::Pending,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    #[test]
    fn only_the_kubelets_container_states_prove_an_end() {
        let containers = |states: &[&str]| -> Vec<Value> {
            let status = |state: &&str| json!({"state": {*state: {"exitCode": 0}}});
            states.iter().map(status).collect()
        };
        for (phase, main, sidecars, expected) in [
            ("Failed", &["terminated", "terminated"][..], &["terminated"][..], Life::Ended),
            ("Succeeded", &["terminated"], &[], Life::Ended),
            ("Failed", &["running"], &[], Life::Abandoned),
            ("Failed", &["terminated", "running"], &[], Life::Abandoned),
            ("Failed", &["terminated"], &["running"], Life::Abandoned),
            ("Failed", &[], &[], Life::NeverRan),
            ("Running", &["terminated"], &[], Life::Running),
            ("Pending", &["running", "waiting"], &[], Life::Running),
            ("Pending", &["waiting"], &["running"], Life::Pending),
        ] {
            let status = json!({
                "phase": phase, "containerStatuses": containers(main), "initContainerStatuses": containers(sidecars),
            });
            assert_eq!(life(&from_value(status).unwrap()), expected, "{phase} {main:?} {sidecars:?}");
        }
    }
}
