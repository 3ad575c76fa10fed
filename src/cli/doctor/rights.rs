//! The rights that the operator and the agents cannot work without.

use k8s_openapi::api::authorization::v1::ResourceAttributes;

use super::{Level, Report, some_of};

/// An API group, a resource, and verbs.
type Rule = (&'static str, &'static str, &'static str);

const LEASES: &str = "coordination.k8s.io";
const RBAC: &str = "rbac.authorization.k8s.io";

const OPERATOR: &[Rule] = &[
    ("singleton.rs", "singletonworkloads", "get list watch patch"),
    ("singleton.rs", "singletonworkloads/status", "patch"),
    ("singleton.rs", "singletonstates", "get watch create patch"),
    ("", "pods", "get list watch patch delete"),
    ("", "pods/status", "patch"),
    ("", "serviceaccounts", "list watch"),
    ("", "pods/eviction", "create"),
    ("", "secrets", "create"),
    ("", "services", "list watch"),
    (LEASES, "leases", "get list watch create patch delete"),
    (RBAC, "roles", "list watch create patch"),
    (RBAC, "rolebindings", "list watch create patch"),
    ("discovery.k8s.io", "endpointslices", "list watch create patch delete"),
    ("events.k8s.io", "events", "create"),
];

/// What one service account needs.
pub struct Needs {
    pub namespace: String,
    pub account: String,
    pub rights: Vec<ResourceAttributes>,
    remedy: String,
}

impl Needs {
    /// In a namespace that it serves, or in all of them.
    pub fn of_operator(namespace: &str, account: &str, served: Option<&str>) -> Self {
        let mut rights = spell_out(OPERATOR, served, None);
        rights.extend(spell_out(&[("", "nodes", "get list watch")], None, None));
        let remedy =
            "restore the chart's roles and bindings: upgrade the release, or apply the manifest again".into();
        Self { namespace: namespace.into(), account: account.into(), rights, remedy }
    }

    pub fn of_agent(namespace: &str, account: &str, workload: &str) -> Self {
        let rights = spell_out(&[(LEASES, "leases", "get watch patch")], Some(namespace), Some(workload));
        let grant = crate::api::injection::grant_name(workload);
        let remedy = format!(
            "the controller keeps Role and RoleBinding {grant}; see that it runs, and may write them"
        );
        Self { namespace: namespace.into(), account: account.into(), rights, remedy }
    }

    /// `allowed` has the API server's answer for each right.
    pub fn check(&self, allowed: &[bool], report: &mut Report) {
        let spell = |right: &ResourceAttributes| {
            let object = [&right.resource, &right.subresource, &right.name].into_iter().flatten();
            format!(
                "{} {}",
                right.verb.as_deref().unwrap_or_default(),
                object.cloned().collect::<Vec<_>>().join("/")
            )
        };
        let denied: Vec<_> = self.rights.iter().zip(allowed).filter(|(_, allowed)| !**allowed).collect();
        if let Some((first, _)) = denied.first() {
            let place =
                first.namespace.as_ref().map_or("cluster-wide".into(), |name| format!("in namespace {name}"));
            let denied = some_of(denied.iter().map(|(right, _)| spell(right)));
            let problem =
                format!("service account {}/{} may not, {place}: {denied}", self.namespace, self.account);
            report.add(Level::Error, "MissingRights", problem, &self.remedy);
        }
    }
}

fn spell_out(rules: &[Rule], namespace: Option<&str>, name: Option<&str>) -> Vec<ResourceAttributes> {
    let right = |group: &str, path: &str, verb: &str| {
        let mut path = path.split('/').map(String::from);
        ResourceAttributes {
            group: Some(group.into()),
            resource: path.next(),
            subresource: path.next(),
            verb: Some(verb.into()),
            namespace: namespace.map(Into::into),
            name: name.map(Into::into),
            ..Default::default()
        }
    };
    rules
        .iter()
        .flat_map(|(group, path, verbs)| verbs.split(' ').map(move |verb| right(group, path, verb)))
        .collect()
}
