//! The requests that a plan can ask for.

use std::sync::Arc;

use k8s_openapi::api::rbac::v1::{PolicyRule, Subject};

use super::StatusEvent;
use crate::api::SingletonWorkloadStatus;
use crate::controller::observe::{Marks, PodView, Route};
use crate::lease::Record;

/// Each is conditional on the version that was observed, where a late write could do harm.
#[derive(Clone, Debug, PartialEq)]
pub enum Write {
    /// Not a write: lists the pods, then reads the Lease and the holder's node, from the API server.
    Confirm,
    /// Not a write: reads the namespace's UID.
    ReadNamespace,
    /// Creates the Lease, or replaces the observed one's record.
    Lease(Box<LeaseWrite>),
    DeleteLease,
    Pod(PodWrite),
    Evict(Arc<PodView>),
    /// Deletes a pod with its usual grace period, for this reason.
    DeletePod(Arc<PodView>, &'static str),
    /// Sets a pod's Ready condition.
    Readiness(Arc<PodView>, bool),
    Role(Vec<PolicyRule>),
    Binding(Vec<Subject>),
    /// Creates the heartbeat key, unless it exists.
    Secret,
    /// Sets or deletes the EndpointSlice for one of the address families.
    Slice(usize, Option<Route>),
    Workload(WorkloadEdit),
    /// Replaces the status, and then announces what changed.
    Status(Box<SingletonWorkloadStatus>, Vec<StatusEvent>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct LeaseWrite {
    pub record: Record,
    /// Whether the workload owns the Lease, so that the garbage collector may delete it. Only an idle Lease
    /// is owned: a cascading deletion must not take one from under its holder.
    pub owned: bool,
    pub namespace_uid: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PodWrite {
    pub pod: Arc<PodView>,
    pub marks: Marks,
    /// Whether to remove the pod's acknowledgement.
    pub clear_released: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct WorkloadEdit {
    /// Whether to have the finalizer, if that changes.
    pub finalizer: Option<bool>,
    /// Annotations to set or remove.
    pub annotations: Vec<(&'static str, Option<String>)>,
}

/// What a write acts on, so that one which is refused does not hold up the others.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    /// One of a few fixed words.
    pub action: &'static str,
    pub object: String,
}

impl Write {
    pub fn target(&self) -> Target {
        let (action, object) = match self {
            Self::Confirm => ("read", "the pods, the Lease and the node".into()),
            Self::Lease(_) | Self::DeleteLease => ("lease", "the Lease".into()),
            Self::Pod(write) => ("mark", format!("pod {}", write.pod.name)),
            Self::Evict(pod) => ("evict", format!("the eviction of pod {}", pod.name)),
            Self::DeletePod(pod, _) => ("evict", format!("the deletion of pod {}", pod.name)),
            Self::Readiness(pod, _) => ("mark", format!("the readiness of pod {}", pod.name)),
            Self::ReadNamespace => ("read", "a read of the namespace".into()),
            Self::Role(_) => ("grant", "the agents' Role".into()),
            Self::Binding(_) => ("grant", "the agents' RoleBinding".into()),
            Self::Secret => ("grant", "the agents' Secret".into()),
            Self::Slice(family, _) => {
                ("route", format!("the {} EndpointSlice", crate::controller::observe::FAMILIES[*family]))
            }
            Self::Workload(_) => ("workload", "the SingletonWorkload".into()),
            Self::Status(..) => ("status", "the status".into()),
        };
        Target { action, object }
    }
}
