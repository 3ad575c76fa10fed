//! The rights of the agents and of the operator.
//!
//! The controller grants the agents theirs from here, and `doctor` checks all of them. The chart grants the
//! operator's, and a test holds it to these lists.

use k8s_openapi::api::rbac::v1::PolicyRule;

/// Some verbs on one resource.
#[derive(Clone, Copy)]
pub struct Rule {
    group: &'static str,
    resource: &'static str,
    verbs: &'static str,
    /// Confines the rule to one object, whose name is the workload's or the installation's and then this.
    name_suffix: Option<&'static str>,
}

const fn any(group: &'static str, resource: &'static str, verbs: &'static str) -> Rule {
    Rule { group, resource, verbs, name_suffix: None }
}

impl Rule {
    const fn named(self, suffix: &'static str) -> Self {
        Self { name_suffix: Some(suffix), ..self }
    }

    /// `name` is the workload's or the installation's.
    pub fn for_name(&self, name: &str) -> PolicyRule {
        PolicyRule {
            api_groups: Some(vec![self.group.into()]),
            resources: Some(vec![self.resource.into()]),
            resource_names: self.name_suffix.map(|suffix| vec![format!("{name}{suffix}")]),
            verbs: self.verbs.split(' ').map(Into::into).collect(),
            non_resource_urls: None,
        }
    }
}

const OURS: &str = "singleton.rs";
const COORDINATION: &str = "coordination.k8s.io";
const DISCOVERY: &str = "discovery.k8s.io";
const RBAC: &str = "rbac.authorization.k8s.io";

/// An agent's, in its namespace.
pub const AGENT: &[Rule] = &[
    any(COORDINATION, "leases", "get watch patch").named(""),
    // A server-side apply names its object, so this allows creating that one only.
    any(OURS, "singletonstates", "get watch create patch").named(""),
];

/// The operator's, in each namespace that it serves. The chart says what each is for.
pub const SERVED: &[Rule] = &[
    any(OURS, "singletonworkloads", "get list watch patch"),
    any(OURS, "singletonworkloads/status", "patch"),
    any(OURS, "singletonworkloads/finalizers", "update"),
    any(OURS, "singletonstates", "get watch create patch"),
    any("", "pods", "get list watch patch delete"),
    any("", "pods/status", "patch"),
    any("", "pods/eviction", "create"),
    any("", "serviceaccounts", "list watch"),
    any("", "services", "list watch"),
    any("", "limitranges", "list"),
    any("", "secrets", "create"),
    any(COORDINATION, "leases", "get list watch create patch delete"),
    any(DISCOVERY, "endpointslices", "list watch create patch delete"),
    any(DISCOVERY, "endpointslices/restricted", "create"),
    any(RBAC, "roles", "list watch create patch delete"),
    any(RBAC, "rolebindings", "list watch create patch delete"),
    any("events.k8s.io", "events", "create"),
    any("apps", "deployments", "list"),
    any("apps", "statefulsets", "list"),
    any("apps", "daemonsets", "list"),
    any("batch", "cronjobs", "list"),
];

/// The operator's, in its own namespace.
pub const OWN: &[Rule] = &[
    any(COORDINATION, "leases", "create"),
    any(COORDINATION, "leases", "get list watch patch").named(""),
    any("", "pods", "list watch patch"),
    any("", "pods/status", "patch"),
];
pub const OWN_FOR_WEBHOOK: &[Rule] =
    &[any("", "secrets", "create"), any("", "secrets", "get list watch update").named("-tls")];

/// The operator's, cluster-wide.
pub const CLUSTER: &[Rule] = &[any("", "nodes", "get list watch")];
pub const CLUSTER_FOR_WEBHOOK: &[Rule] =
    &[any("admissionregistration.k8s.io", "mutatingwebhookconfigurations", "get list watch patch").named("")];

/// The operator's, on the object of each namespace that it serves.
pub const NAMESPACE: Rule = any("", "namespaces", "get");
/// The same, where it serves only those that are listed.
pub const LISTED_NAMESPACE: Rule = NAMESPACE.named("");
