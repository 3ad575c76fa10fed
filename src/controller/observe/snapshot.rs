//! What is known about one workload at one moment.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;

use super::pod::PodView;
use super::summary::{BindingView, LeaseView, NodeState, RoleView, ServiceView, SliceView, WorkloadView};
use crate::api::SingletonWorkload;
use crate::lease::{Holder, Member, Moment, Record};

/// Names a workload.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    pub namespace: String,
    pub name: String,
}

impl Key {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }
}

pub enum Seen {
    /// There is no such workload, though some pods may still carry its marks.
    Absent {
        orphans: Vec<Arc<PodView>>,
    },
    Undecodable(Arc<WorkloadView>),
    Present(Box<Snapshot>),
}

/// Everything that a plan for one workload rests on.
#[derive(Clone, Debug)]
pub struct Snapshot {
    pub workload: Arc<SingletonWorkload>,
    /// The pods that it manages or should, by name.
    pub pods: Vec<ManagedPod>,
    /// The pods that it selects but another workload manages, each with that workload's name.
    pub contested: Vec<(Arc<PodView>, String)>,
    /// Pods that lack the workload's label, but have the same owner as one that runs its agent.
    pub unlabelled: Vec<Arc<PodView>>,
    /// Those of its pods' nodes that are not in service.
    pub lost_nodes: BTreeMap<String, NodeState>,
    /// The zones of its pods' nodes and of the replicas', where they have one.
    pub zones: BTreeMap<String, String>,
    /// Those of the same nodes that are cordoned.
    pub cordoned: BTreeSet<String>,
    /// Whether the same nodes answer.
    pub reachability: BTreeMap<String, Reachability>,
    /// The replicas of the operator that can be witnesses, once they are known.
    pub replicas: Option<Arc<[Member]>>,
    /// When each service account of its pods was created.
    pub accounts: BTreeMap<String, Timestamp>,
    /// Those that do not exist, once the service accounts have been listed.
    pub missing_accounts: Vec<String>,
    pub lease: Option<Arc<LeaseView>>,
    pub role: Option<Arc<RoleView>>,
    pub binding: Option<Arc<BindingView>>,
    pub service: Option<Arc<ServiceView>>,
    /// An older workload that names the same Service.
    pub service_rival: Option<String>,
    /// The EndpointSlice for each of [`FAMILIES`].
    pub slices: [Option<Arc<SliceView>>; 2],
    /// Whether the pods were listed from the API server between two sights of the Lease's present term.
    pub confirmed: bool,
}

/// What this replica's probes say of a node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Reachability {
    /// Nothing there has answered yet, perhaps because of a network policy.
    #[default]
    Unknown,
    Answering,
    Silent {
        since: Moment,
    },
}

impl Reachability {
    pub fn is_silent(self) -> bool {
        matches!(self, Self::Silent { .. })
    }
}

#[derive(Clone, Debug)]
pub struct ManagedPod {
    pub view: Arc<PodView>,
    pub selected: bool,
}

impl std::ops::Deref for ManagedPod {
    type Target = PodView;

    fn deref(&self) -> &PodView {
        &self.view
    }
}

impl Snapshot {
    /// The Lease's record, if there is one that can be read.
    pub fn record(&self) -> Option<&Record> {
        self.lease.as_ref()?.record.as_ref().ok()
    }

    /// The record's epoch, token and holder, which a renewal leaves as they are.
    pub fn term(&self) -> Option<(u64, u64, &Holder)> {
        self.record().map(|record| (record.epoch, record.token, &record.holder))
    }

    pub fn holder_pod(&self, record: &Record) -> Option<&ManagedPod> {
        let holder = record.member()?;
        self.pods.iter().find(|pod| pod.uid == holder.uid)
    }

    pub fn reachability(&self, node: Option<&str>) -> Reachability {
        node.and_then(|node| self.reachability.get(node)).copied().unwrap_or_default()
    }

    /// Whether the two nodes are known to be in one zone.
    pub fn share_zone(&self, one: &str, other: &str) -> bool {
        self.zones.get(one).is_some_and(|zone| self.zones.get(other) == Some(zone))
    }

    pub fn node(&self, name: Option<&str>) -> NodeState {
        name.and_then(|name| self.lost_nodes.get(name)).copied().unwrap_or(NodeState::InService)
    }
}

pub const FAMILIES: [&str; 2] = ["IPv4", "IPv6"];

pub fn slice_name(workload: &str, family: &str) -> String {
    format!("{workload}-singleton-{}", family.to_lowercase())
}
