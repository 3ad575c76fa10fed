//! The objects and patches that the controller sends.

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use k8s_openapi::api::rbac::v1::{PolicyRule, Role, RoleBinding, RoleRef, Subject};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use k8s_openapi::jiff::Timestamp;
use kube::runtime::events::{Event, EventType};
use kube::{Resource, ResourceExt};
use ring::rand::{self, SystemRandom};
use serde_json::{Value, json};

use super::ApplyError;
use crate::api::conditions::whole_seconds;
use crate::api::injection::{KEY_FILE, grant_name};
use crate::api::{SingletonWorkload, names};
use crate::controller::observe::{HOLDER_DELETION_COST, NODE_SILENT, PodView, Route, slice_name};
use crate::controller::plan::{PodWrite, StatusEvent, WorkloadEdit};

/// The API server refuses a longer note.
const MAX_NOTE_BYTES: usize = 1024;

/// For an object that belongs to the workload. It does not hold up the workload's deletion.
pub fn metadata(workload: &SingletonWorkload, name: &str) -> ObjectMeta {
    let owner = workload.owner_ref(&()).map(|owner| OwnerReference { controller: Some(true), ..owner });
    ObjectMeta {
        name: Some(name.into()),
        labels: Some([(names::WORKLOAD.into(), workload.name_any())].into()),
        owner_references: Some(Vec::from_iter(owner)),
        ..ObjectMeta::default()
    }
}

fn grant_metadata(workload: &SingletonWorkload) -> ObjectMeta {
    metadata(workload, &grant_name(&workload.name_any()))
}

pub fn role(workload: &SingletonWorkload, rules: &[PolicyRule]) -> Role {
    Role { metadata: grant_metadata(workload), rules: Some(rules.to_vec()) }
}

pub fn binding(workload: &SingletonWorkload, subjects: &[Subject]) -> RoleBinding {
    let name = grant_name(&workload.name_any());
    let role_ref = RoleRef { api_group: Role::group(&()).into(), kind: Role::kind(&()).into(), name };
    RoleBinding { metadata: grant_metadata(workload), role_ref, subjects: Some(subjects.to_vec()) }
}

pub fn secret(workload: &SingletonWorkload) -> Result<Secret, ApplyError> {
    let key = rand::generate::<[u8; 32]>(&SystemRandom::new());
    let key = key.map_err(|_| ApplyError::Refused("the kernel gave no random bytes for a key".into()))?;
    let data = [(KEY_FILE.into(), ByteString(key.expose().into()))].into();
    Ok(Secret { metadata: grant_metadata(workload), data: Some(data), ..Secret::default() })
}

pub fn slice(
    workload: &SingletonWorkload,
    family: &str,
    route: &Route,
    version: Option<&str>,
) -> EndpointSlice {
    let mut metadata = metadata(workload, &slice_name(&workload.name_any(), family));
    metadata.resource_version = version.map(Into::into);
    let labels = [(Route::SERVICE_LABEL, route.service.as_str()), Route::MANAGER];
    metadata.labels.get_or_insert_default().extend(labels.map(|(key, value)| (key.into(), value.into())));
    EndpointSlice {
        metadata,
        address_type: family.into(),
        endpoints: route.endpoints.clone(),
        ports: Some(route.ports.clone()),
    }
}

pub fn pod(PodWrite { pod, marks, clear_released }: &PodWrite) -> Value {
    let mut metadata = json!({
        "uid": pod.uid,
        "resourceVersion": pod.version,
        "labels": {names::ROLE: marks.label},
        "annotations": {
            names::ROLE: marks.role,
            names::TOKEN: marks.token,
            names::HOLDER: marks.holder,
            names::MANAGED_BY: marks.managed_by,
            names::USED: marks.used.map(|restarts| restarts.to_string()),
        },
    });
    if marks.high_deletion_cost != pod.marks.high_deletion_cost {
        metadata["annotations"][names::DELETION_COST] =
            json!(marks.high_deletion_cost.then_some(HOLDER_DELETION_COST));
    }
    if *clear_released {
        metadata["annotations"][names::RELEASED] = Value::Null;
    }
    if marks.finalizer != pod.marks.finalizer {
        metadata["finalizers"] = finalizers(&pod.finalizers, names::POD_FINALIZER, marks.finalizer);
    }
    json!({"metadata": metadata})
}

pub fn readiness(pod: &PodView, is_ready: bool) -> Value {
    let why = "singleton-operator gets no answer from this pod's node";
    let condition = json!({
        "type": "Ready",
        "status": if is_ready { "True" } else { "False" },
        "reason": (!is_ready).then_some(NODE_SILENT),
        "message": (!is_ready).then_some(why),
        "lastTransitionTime": whole_seconds(Timestamp::now()),
    });
    json!({"metadata": {"uid": pod.uid, "resourceVersion": pod.version}, "status": {"conditions": [condition]}})
}

pub fn workload(workload: &SingletonWorkload, edit: &WorkloadEdit) -> Value {
    let mut metadata = json!({"uid": workload.uid(), "resourceVersion": workload.resource_version()});
    for (name, value) in &edit.annotations {
        metadata["annotations"][name] = json!(value);
    }
    if let Some(wanted) = edit.finalizer {
        metadata["finalizers"] = finalizers(workload.finalizers(), names::WORKLOAD_FINALIZER, wanted);
    }
    json!({"metadata": metadata})
}

fn finalizers(present: &[String], ours: &str, wanted: bool) -> Value {
    present.iter().map(String::as_str).filter(|other| *other != ours).chain(wanted.then_some(ours)).collect()
}

/// Conditional on the version, so that a late eviction cannot hit a pod that has been promoted again.
pub fn eviction(pod: &PodView) -> Value {
    json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod.name},
        "deleteOptions": {"preconditions": {"uid": pod.uid, "resourceVersion": pod.version}},
    })
}

pub fn event(event: &StatusEvent) -> Event {
    Event {
        type_: if event.warning { EventType::Warning } else { EventType::Normal },
        action: "Reconcile".into(),
        reason: event.reason.clone(),
        note: Some(event.message[..event.message.floor_char_boundary(MAX_NOTE_BYTES)].into()),
        secondary: None,
    }
}
