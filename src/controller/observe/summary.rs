//! What the cache keeps of each kind of object.

use std::fmt::Debug;
use std::sync::Arc;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Node, ObjectReference, Pod, Service, ServiceAccount, ServicePort};
use k8s_openapi::api::discovery::v1::{Endpoint, EndpointPort, EndpointSlice};
use k8s_openapi::api::rbac::v1::{PolicyRule, Role, RoleBinding, Subject};
use k8s_openapi::jiff::Timestamp;
use kube::core::DeserializeGuard;
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;

use super::pod::PodView;
use crate::api::{Selector, SingletonWorkload, names};
use crate::lease::{Record, Version};
use crate::store::kubernetes::{record_of, version_of};

pub trait Summary: PartialEq + Send + Sync + Sized + 'static {
    type Object: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync;
    /// Only objects with this label are watched.
    const LABEL: Option<&str> = None;

    fn of(object: &Self::Object) -> Self;
    fn api(client: Client, namespace: Option<&str>) -> Api<Self::Object>;
}

/// The items that are the same for every kind that lives in a namespace.
macro_rules! namespaced {
    ($object:ty) => {
        type Object = $object;

        fn api(client: Client, namespace: Option<&str>) -> Api<$object> {
            match namespace {
                Some(namespace) => Api::namespaced(client, namespace),
                None => Api::all(client),
            }
        }
    };
}

fn workload_label(object: &impl Resource) -> String {
    object.labels().get(names::WORKLOAD).cloned().unwrap_or_default()
}

/// The UID of the SingletonWorkload that owns the object.
fn owner(object: &impl Resource) -> Option<String> {
    let mut owners = object.owner_references().iter();
    owners.find(|owner| owner.kind == SingletonWorkload::kind(&())).map(|owner| owner.uid.clone())
}

#[derive(Debug, PartialEq)]
pub struct WorkloadView {
    pub reference: ObjectReference,
    pub generation: Option<i64>,
    pub decoded: Result<(Arc<SingletonWorkload>, Selector), String>,
}

impl WorkloadView {
    pub fn service(&self) -> Option<&str> {
        self.decoded.as_ref().ok()?.0.spec.service.as_deref()
    }
}

impl Summary for WorkloadView {
    namespaced!(DeserializeGuard<SingletonWorkload>);

    fn of(object: &Self::Object) -> Self {
        let decoded = object.0.clone().map_err(|invalid| invalid.error).map(|mut workload| {
            workload.metadata.managed_fields = None;
            workload.annotations_mut().retain(|name, _| name.starts_with("singleton.rs/"));
            let selector = workload.selector();
            (Arc::new(workload), selector)
        });
        let reference =
            ObjectReference { resource_version: object.resource_version(), ..object.object_ref(&()) };
        Self { reference, generation: object.meta().generation, decoded }
    }
}

impl Summary for PodView {
    namespaced!(Pod);

    fn of(pod: &Pod) -> Self {
        Self::of(pod)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct LeaseView {
    pub uid: String,
    pub version: String,
    /// The precondition for a write.
    pub expected: Version,
    pub workload: String,
    pub owner: Option<String>,
    /// The UID of the namespace in which a controller last wrote it.
    pub namespace_uid: Option<String>,
    pub record: Result<Record, String>,
}

impl LeaseView {
    pub fn is_watched(&self) -> bool {
        !self.workload.is_empty()
    }
}

impl Summary for LeaseView {
    namespaced!(Lease);
    const LABEL: Option<&str> = Some(names::WORKLOAD);

    fn of(lease: &Lease) -> Self {
        Self {
            uid: lease.uid().unwrap_or_default(),
            version: lease.resource_version().unwrap_or_default(),
            expected: version_of(&lease.metadata),
            workload: workload_label(lease),
            owner: owner(lease),
            namespace_uid: lease.annotations().get(names::NAMESPACE_UID).cloned(),
            record: record_of(lease).map_err(|error| error.to_string()),
        }
    }
}

#[derive(Debug, PartialEq)]
pub struct RoleView {
    pub workload: String,
    pub owner: Option<String>,
    pub rules: Vec<PolicyRule>,
}

impl Summary for RoleView {
    namespaced!(Role);
    const LABEL: Option<&str> = Some(names::WORKLOAD);

    fn of(role: &Role) -> Self {
        Self {
            workload: workload_label(role),
            owner: owner(role),
            rules: role.rules.clone().unwrap_or_default(),
        }
    }
}

#[derive(Debug, PartialEq)]
pub struct BindingView {
    pub workload: String,
    pub owner: Option<String>,
    pub subjects: Vec<Subject>,
}

impl Summary for BindingView {
    namespaced!(RoleBinding);
    const LABEL: Option<&str> = Some(names::WORKLOAD);

    fn of(binding: &RoleBinding) -> Self {
        let subjects = binding.subjects.clone().unwrap_or_default();
        Self { workload: workload_label(binding), owner: owner(binding), subjects }
    }
}

#[derive(Debug, PartialEq)]
pub struct AccountView {
    pub created: Timestamp,
}

impl Summary for AccountView {
    namespaced!(ServiceAccount);

    fn of(account: &ServiceAccount) -> Self {
        Self { created: account.creation_timestamp().map(|time| time.0).unwrap_or_default() }
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct ServiceView {
    pub has_selector: bool,
    pub publishes_unready: bool,
    /// Empty for an ExternalName.
    pub families: Vec<String>,
    pub ports: Vec<ServicePort>,
}

impl Summary for ServiceView {
    namespaced!(Service);

    fn of(service: &Service) -> Self {
        let spec = service.spec.clone().unwrap_or_default();
        if spec.selector.is_some_and(|selector| !selector.is_empty()) {
            return Self { has_selector: true, ..Self::default() };
        }
        Self {
            has_selector: false,
            publishes_unready: spec.publish_not_ready_addresses == Some(true),
            families: spec.ip_families.unwrap_or_default(),
            ports: spec.ports.unwrap_or_default(),
        }
    }
}

#[derive(Debug, PartialEq)]
pub struct SliceView {
    pub version: String,
    pub workload: String,
    pub owner: Option<String>,
    pub route: Route,
}

/// Where a Service's traffic of one address family goes.
#[derive(Clone, Debug, PartialEq)]
pub struct Route {
    pub service: String,
    pub ports: Vec<EndpointPort>,
    pub endpoints: Vec<Endpoint>,
}

impl Route {
    pub const SERVICE_LABEL: &str = "kubernetes.io/service-name";
    pub const MANAGER: (&str, &str) = ("endpointslice.kubernetes.io/managed-by", "singleton.rs");
}

impl Summary for SliceView {
    namespaced!(EndpointSlice);
    // Kubernetes copies a Service's labels to its own slices, so the workload label would match those too.
    const LABEL: Option<&str> = Some("endpointslice.kubernetes.io/managed-by=singleton.rs");

    fn of(slice: &EndpointSlice) -> Self {
        let route = Route {
            service: slice.labels().get(Route::SERVICE_LABEL).cloned().unwrap_or_default(),
            ports: slice.ports.clone().unwrap_or_default(),
            endpoints: slice.endpoints.clone(),
        };
        Self {
            version: slice.resource_version().unwrap_or_default(),
            workload: workload_label(slice),
            owner: owner(slice),
            route,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeState {
    InService,
    /// An administrator or the cloud provider has declared it powered off.
    ShutDown,
    Deleted,
}

const SHUTDOWN_TAINTS: [&str; 2] =
    ["node.kubernetes.io/out-of-service", "node.cloudprovider.kubernetes.io/shutdown"];

#[derive(Debug, PartialEq)]
pub struct NodeView {
    pub state: NodeState,
    pub zone: Option<String>,
    /// Whether Kubernetes has lost contact with its kubelet.
    pub is_unreachable: bool,
    pub is_cordoned: bool,
}

impl Summary for NodeView {
    type Object = Node;

    fn of(node: &Node) -> Self {
        let taints = || node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
        let is_shut_down = taints().any(|taint| SHUTDOWN_TAINTS.contains(&taint.key.as_str()));
        Self {
            state: if is_shut_down { NodeState::ShutDown } else { NodeState::InService },
            zone: node.labels().get("topology.kubernetes.io/zone").cloned(),
            is_unreachable: taints().any(|taint| taint.key == "node.kubernetes.io/unreachable"),
            is_cordoned: node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true)),
        }
    }

    fn api(client: Client, _: Option<&str>) -> Api<Node> {
        Api::all(client)
    }
}
