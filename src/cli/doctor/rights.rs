//! Checks that the operator and the agents have their rights.

use k8s_openapi::api::authorization::v1::ResourceAttributes;
use k8s_openapi::api::rbac::v1::PolicyRule;

use super::installation::Operator;
use super::{Level, Report, some_of};
use crate::api::rights::{self, Rule};

/// What one service account needs in one namespace, or cluster-wide.
pub struct Needs {
    pub namespace: String,
    pub account: String,
    pub rights: Vec<ResourceAttributes>,
    remedy: String,
}

impl Needs {
    /// `examined` are the namespaces of the workloads at hand.
    pub fn of_operator(operator: &Operator, examined: &[&String]) -> Vec<Self> {
        let rules = |always: &[Rule], for_webhook: &[Rule]| -> Vec<_> {
            let rules = always.iter().chain(for_webhook.iter().filter(|_| operator.has_webhook));
            rules.map(|rule| rule.for_name(&operator.name)).collect()
        };
        let mut cluster = rules(rights::CLUSTER, rights::CLUSTER_FOR_WEBHOOK);
        let mut places = vec![(Some(&operator.namespace), rules(rights::OWN, rights::OWN_FOR_WEBHOOK))];
        if operator.namespaces.is_empty() {
            cluster.extend(rules(rights::SERVED, &[]).into_iter().chain(rules(&[rights::NAMESPACE], &[])));
        }
        for namespace in operator.namespaces.iter().filter(|listed| examined.contains(listed)) {
            cluster.push(rights::LISTED_NAMESPACE.for_name(namespace));
            places.push((Some(namespace), rules(rights::SERVED, &[])));
        }
        let remedy =
            "restore the chart's roles and bindings: upgrade the release, or apply the manifest again";
        let needs = |(place, rules): (Option<&String>, Vec<_>)| Self {
            namespace: operator.namespace.clone(),
            account: operator.account.clone(),
            rights: spell_out(&rules, place.map(String::as_str)),
            remedy: remedy.into(),
        };
        places.into_iter().chain([(None, cluster)]).map(needs).collect()
    }

    pub fn of_agent(namespace: &str, account: &str, workload: &str) -> Self {
        let rules: Vec<_> = rights::AGENT.iter().map(|rule| rule.for_name(workload)).collect();
        let rights = spell_out(&rules, Some(namespace));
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

/// One question for each verb on each object.
fn spell_out(rules: &[PolicyRule], namespace: Option<&str>) -> Vec<ResourceAttributes> {
    let mut rights = Vec::new();
    for rule in rules {
        let names = rule.resource_names.as_ref().map_or(vec![None], |names| names.iter().map(Some).collect());
        for group in rule.api_groups.iter().flatten() {
            for (path, name) in
                rule.resources.iter().flatten().flat_map(|path| names.iter().map(move |name| (path, name)))
            {
                rights.extend(rule.verbs.iter().map(|verb| {
                    let mut path = path.split('/').map(String::from);
                    ResourceAttributes {
                        group: Some(group.clone()),
                        resource: path.next(),
                        subresource: path.next(),
                        verb: Some(verb.clone()),
                        namespace: namespace.map(Into::into),
                        name: name.cloned(),
                        ..Default::default()
                    }
                }));
            }
        }
    }
    rights
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use serde_json::{Value, from_value, json};

    use super::*;

    fn set(rights: impl IntoIterator<Item = ResourceAttributes>) -> BTreeSet<String> {
        rights.into_iter().map(|right| json!(right).to_string()).collect()
    }

    #[test]
    fn the_chart_grants_the_operator_exactly_what_is_checked() {
        let manifest = std::fs::File::open(concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/install.yaml"));
        let objects = crate::webhook::documents::read(manifest.unwrap()).unwrap();
        let deployment = objects.iter().find(|object| object["kind"] == "Deployment").unwrap();
        let operator = Operator::of(&from_value(deployment.clone()).unwrap());
        let granted_by = |binding: &Value| {
            let wanted = &binding["roleRef"];
            let is_bound =
                |role: &&Value| role["kind"] == wanted["kind"] && role["metadata"]["name"] == wanted["name"];
            let rules: Vec<_> = from_value(objects.iter().find(is_bound).unwrap()["rules"].clone()).unwrap();
            spell_out(&rules, binding["metadata"]["namespace"].as_str())
        };
        let bindings = objects.iter().filter(|object| object["subjects"][0]["name"] == operator.account);
        let granted = set(bindings.flat_map(granted_by));
        let checked = set(Needs::of_operator(&operator, &[]).into_iter().flat_map(|needs| needs.rights));
        let differences: Vec<_> = granted.symmetric_difference(&checked).collect();
        assert!(differences.is_empty(), "the chart and src/api/rights.rs differ in {differences:#?}");

        // Kubernetes lets the operator grant only rights that it has.
        let anywhere = |right| ResourceAttributes { namespace: None, name: None, ..right };
        assert!(
            set(Needs::of_agent("shop", "default", "w").rights.into_iter().map(anywhere)).is_subset(&granted)
        );
    }
}
