//! Why a workload has no running pod, where only Events say so: a refusal to create pods, or a failed mount.
//!
//! They are read with the user's own rights, so the operator needs none to Events.

use std::collections::HashSet;

use k8s_openapi::api::apps::v1::{DaemonSet, ReplicaSet, StatefulSet};
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Event, Pod};
use kube::api::{ApiResource, DynamicObject, ListParams};
use kube::{Api, Client, ResourceExt};

use super::workloads::{list, list_where};
use crate::api::SingletonWorkload;
use crate::api::conditions::{READY, Reason};

/// How many workloads one command looks into. Each costs six lists.
pub const LIMIT: usize = 10;

/// Whether the controller has found no pod to explain the workload's state with.
pub fn is_wanted(workload: &SingletonWorkload) -> bool {
    let ready = workload.status.as_ref().and_then(|status| status.condition(READY));
    ready.is_some_and(|ready| ready.reason == Reason::NoCandidate.to_string())
}

/// The latest warning about a pod that has not started, or about an owner that lacks its pods.
pub async fn find(client: &Client, workload: &SingletonWorkload) -> anyhow::Result<Option<String>> {
    let (namespace, selector) = (workload.namespace().unwrap_or_default(), workload.selector());
    let pods = Api::<Pod>::namespaced(client.clone(), &namespace);
    let mut pods = list(&pods, ListParams::default().labels(&selector.to_string())).await?;
    pods.retain(|pod| pod.metadata.deletion_timestamp.is_none());
    let mut subjects: HashSet<_> = pods.iter().filter(|pod| !is_over(pod)).filter_map(Pod::uid).collect();

    let wants_pods = |owner: &DynamicObject| {
        let (spec, labels) = (&owner.data["spec"], &owner.data["spec"]["template"]["metadata"]["labels"]);
        spec["replicas"] != 0 && selector.matches_by(|key| labels[key].as_str())
    };
    let kinds = [
        ApiResource::erase::<ReplicaSet>(&()),
        ApiResource::erase::<StatefulSet>(&()),
        ApiResource::erase::<DaemonSet>(&()),
        ApiResource::erase::<Job>(&()),
    ];
    if subjects.is_empty() {
        for kind in &kinds {
            let owners = Api::<DynamicObject>::namespaced_with(client.clone(), &namespace, kind);
            subjects.extend(
                list_where(&owners, ListParams::default(), wants_pods)
                    .await?
                    .iter()
                    .filter_map(|it| it.uid()),
            );
        }
    }

    let is_relevant =
        |event: &Event| event.involved_object.uid.as_ref().is_some_and(|uid| subjects.contains(uid));
    let events = Api::<Event>::namespaced(client.clone(), &namespace);
    let events = list_where(&events, ListParams::default().fields("type=Warning"), is_relevant).await?;
    let time = |event: &Event| {
        event.last_timestamp.as_ref().or(event.metadata.creation_timestamp.as_ref()).map(|at| at.0)
    };
    Ok(events.into_iter().max_by_key(time).map(
        |Event { involved_object: about, reason, message, .. }| {
            let [kind, name, reason, message] =
                [about.kind, about.name, reason, message].map(Option::unwrap_or_default);
            format!("{kind} {name} reports {reason}: {message:.1024}")
        },
    ))
}

fn is_over(pod: &Pod) -> bool {
    matches!(pod.status.as_ref().and_then(|status| status.phase.as_deref()), Some("Succeeded" | "Failed"))
}
