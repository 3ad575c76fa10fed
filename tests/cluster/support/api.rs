//! Objects as JSON, straight from the API server: much cheaper than kubectl, so use these in conditions.
//!
//! An object is named as with kubectl, `KIND/NAME`, or `NAMESPACE/KIND/NAME` outside the test's namespace.

use http::Method;
use serde_json::{Value, json};

use super::{Scenario, secs, wait_for};

const CORE: &str = "api/v1";
const APPS: &str = "apis/apps/v1";
const OURS: &str = "apis/singleton.rs/v1alpha1";
const RBAC: &str = "apis/rbac.authorization.k8s.io/v1";

/// The group's path, the resource, and whether it is namespaced.
fn resource(kind: &str) -> (&'static str, String, bool) {
    let plural = format!("{kind}s");
    match kind {
        "sw" => (OURS, "singletonworkloads".into(), true),
        "singletonstate" => (OURS, plural, true),
        "namespace" | "node" | "persistentvolume" => (CORE, plural, false),
        "deployment" | "statefulset" | "daemonset" | "replicaset" => (APPS, plural, true),
        "role" | "rolebinding" => (RBAC, plural, true),
        "job" | "cronjob" => ("apis/batch/v1", plural, true),
        "lease" => ("apis/coordination.k8s.io/v1", plural, true),
        "endpointslice" => ("apis/discovery.k8s.io/v1", plural, true),
        "poddisruptionbudget" => ("apis/policy/v1", plural, true),
        "crd" => ("apis/apiextensions.k8s.io/v1", "customresourcedefinitions".into(), false),
        "mutatingwebhookconfiguration" | "validatingwebhookconfiguration" => {
            ("apis/admissionregistration.k8s.io/v1", plural, false)
        }
        "pod" | "service" | "secret" | "configmap" | "serviceaccount" | "event" | "persistentvolumeclaim" => {
            (CORE, plural, true)
        }
        _ => panic!("add the kind {kind} to {}", file!()),
    }
}

impl Scenario {
    fn path(&self, object: &str) -> String {
        let (namespace, kind, name) = match object.split('/').collect::<Vec<_>>()[..] {
            [kind] => (self.namespace.as_str(), kind, ""),
            [kind, name] => (self.namespace.as_str(), kind, name),
            [namespace, kind, name] => (namespace, kind, name),
            _ => panic!("{object} is not [NAMESPACE/]KIND/NAME"),
        };
        let (group, plural, namespaced) = resource(kind);
        let scope = if namespaced { format!("/namespaces/{namespace}") } else { String::new() };
        format!("/{group}{scope}/{plural}/{name}").trim_end_matches('/').to_owned()
    }

    pub fn request(&self, method: Method, object: &str, body: &Value) -> Result<Value, String> {
        let format =
            if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        let request = http::Request::builder().method(method).uri(self.path(object));
        let request = request.header("content-type", format).body(body).unwrap();
        match self.block_on(async { tokio::time::timeout(secs(30), self.client.request(request)).await }) {
            Ok(answer) => answer.map_err(|error| format!("{object}: {error}")),
            Err(_) => Err(format!("{object}: no answer")),
        }
    }

    /// `None` when it does not exist. Any other error fails the test.
    #[track_caller]
    pub fn try_get(&self, object: &str) -> Option<Value> {
        match self.request(Method::GET, object, &Value::Null) {
            Err(error) if error.contains("NotFound") => None,
            answer => Some(answer.unwrap()),
        }
    }

    #[track_caller]
    pub fn get(&self, object: &str) -> Value {
        self.request(Method::GET, object, &Value::Null).unwrap()
    }

    /// Takes `KIND`, or `NAMESPACE/KIND/`.
    #[track_caller]
    pub fn list(&self, kind: &str) -> Vec<Value> {
        self.get(kind)["items"].as_array().cloned().unwrap_or_default()
    }

    #[track_caller]
    pub fn create(&self, kind: &str, object: &Value) -> Value {
        self.request(Method::POST, kind, object).unwrap()
    }

    /// A JSON merge patch.
    #[track_caller]
    pub fn patch(&self, object: &str, patch: Value) -> Value {
        self.request(Method::PATCH, object, &patch).unwrap()
    }

    #[track_caller]
    pub fn annotate(&self, object: &str, key: &str, value: &str) {
        self.patch(object, json!({"metadata": {"annotations": {key: value}}}));
    }

    /// Does not wait for the object to go.
    #[track_caller]
    pub fn delete(&self, object: &str) {
        self.request(Method::DELETE, object, &Value::Null).unwrap();
    }

    #[track_caller]
    pub fn force_delete(&self, object: &str) {
        self.request(Method::DELETE, object, &json!({"gracePeriodSeconds": 0})).unwrap();
    }

    #[track_caller]
    pub fn wait_gone(&self, object: &str) {
        wait_for(&format!("{object} to be gone"), || self.try_get(object).is_none());
    }

    /// The status condition of this type, or null.
    pub fn condition(&self, object: &str, kind: &str) -> Value {
        let object = self.try_get(object).unwrap_or_default();
        let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
        conditions.find(|condition| condition["type"] == kind).cloned().unwrap_or_default()
    }

    #[track_caller]
    pub fn wait_condition(&self, object: &str, kind: &str, status: &str) -> Value {
        wait_for(&format!("{object} to have {kind}={status}"), || {
            Some(self.condition(object, kind)).filter(|condition| condition["status"] == status)
        })
    }

    /// The record in a workload's Lease, or null.
    pub fn record(&self, workload: &str) -> Value {
        let lease = self.try_get(&format!("lease/{workload}")).unwrap_or_default();
        let record = lease["metadata"]["annotations"]["singleton.rs/record"].as_str();
        record.and_then(|record| serde_json::from_str(record).ok()).unwrap_or_default()
    }

    /// Starts a rolling update of a Deployment, StatefulSet or DaemonSet.
    #[track_caller]
    pub fn roll(&self, object: &str) {
        let annotations = json!({"test/revision": fastrand::u32(..).to_string()});
        self.patch(object, json!({"spec": {"template": {"metadata": {"annotations": annotations}}}}));
    }

    #[track_caller]
    pub fn scale(&self, object: &str, replicas: u32) {
        self.patch(object, json!({"spec": {"replicas": replicas}}));
    }

    /// Whether all the pods of a Deployment or StatefulSet are of its newest revision, and Ready.
    pub fn is_rolled_out(&self, object: &str) -> bool {
        let object = self.get(object);
        let count = |field: &str| object["status"][field].as_u64().unwrap_or(0);
        let (wanted, counts) = match object["spec"]["replicas"].as_u64() {
            Some(replicas) => (replicas, ["replicas", "updatedReplicas", "readyReplicas"]),
            None => (
                count("desiredNumberScheduled"),
                ["currentNumberScheduled", "updatedNumberScheduled", "numberReady"],
            ),
        };
        object["metadata"]["generation"] == count("observedGeneration")
            && counts.iter().all(|n| wanted == count(n))
    }

    #[track_caller]
    pub fn wait_rolled_out(&self, object: &str) {
        wait_for(&format!("{object} to be rolled out"), || self.is_rolled_out(object));
    }
}
