//! The Deployment, StatefulSet or DaemonSet that is being adopted.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, bail, ensure};
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, StatefulSet};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::api::{ApiResource, DeleteParams, DynamicObject, ListParams, Patch, PatchParams, Preconditions};
use kube::core::Selector;
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use super::Progress;
use crate::api::names;
use crate::cli::words;
use crate::cli::workloads::{in_time, list_where, refusal};
use crate::webhook::owners::is_owned_by;

#[derive(Clone)]
pub struct Target {
    kind: ApiResource,
    pub name: String,
}

impl FromStr for Target {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let (kind, name) = text.trim().split_once('/').context("name its kind too, as in deploy/NAME")?;
        let kind = match kind.to_lowercase().trim_end_matches(".apps") {
            "deploy" | "deployment" | "deployments" => ApiResource::erase::<Deployment>(&()),
            "sts" | "statefulset" | "statefulsets" => ApiResource::erase::<StatefulSet>(&()),
            "ds" | "daemonset" | "daemonsets" => ApiResource::erase::<DaemonSet>(&()),
            _ => bail!(
                "the kind must be deployment, statefulset or daemonset; for a Job, see `singleton once`"
            ),
        };
        Ok(Self { kind, name: words::bare(name, &[])? })
    }
}

pub struct Owner {
    target: Target,
    api: Api<DynamicObject>,
    pods: Api<Pod>,
    /// The object as it was found.
    pub before: Value,
}

impl fmt::Display for Owner {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.target.kind.kind.to_lowercase(), self.target.name)
    }
}

impl Owner {
    pub async fn find(client: Client, target: &Target) -> anyhow::Result<Self> {
        let api = Api::default_namespaced_with(client.clone(), &target.kind);
        let owner =
            Self { target: target.clone(), api, pods: Api::default_namespaced(client), before: Value::Null };
        Ok(Self { before: owner.read().await?, ..owner })
    }

    pub async fn read(&self) -> anyhow::Result<Value> {
        let place = self.api.namespace().unwrap_or_default();
        let found = in_time(self.api.get(&self.target.name)).await;
        Ok(json!(found.with_context(|| format!("cannot read {self} in namespace {place}"))?))
    }

    /// As it was found.
    pub fn template(&self) -> &Value {
        &self.before["spec"]["template"]
    }

    /// As it was found. A DaemonSet has none.
    pub fn replicas(&self) -> Option<u32> {
        self.before["spec"]["replicas"].as_u64()?.try_into().ok()
    }

    pub fn check_rolls_out(&self) -> anyhow::Result<()> {
        let (spec, strategy) = (&self.before["spec"], &self.before["spec"]["updateStrategy"]);
        ensure!(spec["paused"] != true, "{self} is paused; run `kubectl rollout resume {self}` first");
        ensure!(
            strategy["type"] != "OnDelete"
                && strategy["rollingUpdate"]["partition"].as_u64().unwrap_or(0) == 0,
            "{self} would not replace all its pods; set its updateStrategy to RollingUpdate with no partition"
        );
        Ok(())
    }

    /// Merges into the metadata of the pod template.
    pub async fn change_template(&self, metadata: &Value, replicas: Option<u32>) -> anyhow::Result<()> {
        let mut spec = json!({"template": {"metadata": metadata}});
        replicas.inspect(|&replicas| spec["replicas"] = replicas.into());
        self.patch(spec).await
    }

    pub async fn scale(&self, replicas: u32) -> anyhow::Result<()> {
        self.patch(json!({"replicas": replicas})).await
    }

    async fn patch(&self, spec: Value) -> anyhow::Result<()> {
        let params = PatchParams { field_manager: Some("singleton-adopt".into()), ..PatchParams::default() };
        let patched =
            in_time(self.api.patch(&self.target.name, &params, &Patch::Merge(json!({"spec": spec})))).await;
        patched.map(drop).with_context(|| format!("cannot change {self}"))
    }

    /// The object as a file would have it, with this merged into the metadata of its pod template.
    pub fn manifest(&self, metadata: &Value) -> Value {
        let (mut object, mut spec) = (self.before.clone(), self.before["spec"].clone());
        json_patch::merge(&mut spec["template"]["metadata"], metadata);
        let mut metadata = object["metadata"].take();
        let added = json!({
            "uid": null, "resourceVersion": null, "generation": null, "creationTimestamp": null,
            "managedFields": null,
            "annotations": {
                "deployment.kubernetes.io/revision": null, "deprecated.daemonset.template.generation": null,
                "kubectl.kubernetes.io/last-applied-configuration": null,
            },
        });
        json_patch::merge(&mut metadata, &added);
        json!({"apiVersion": object["apiVersion"], "kind": object["kind"], "metadata": metadata, "spec": spec})
    }

    /// Its pods that may be running.
    pub async fn pods(&self) -> anyhow::Result<Vec<Pod>> {
        let selector: LabelSelector = serde_json::from_value(self.before["spec"]["selector"].clone())?;
        let params = ListParams::default().labels_from(&Selector::try_from(selector)?);
        let own = |pod: &Pod| is_live(pod) && is_owned_by(pod, &self.target.name);
        list_where(&self.pods, params, own).await.context("cannot list pods")
    }

    /// A pod of something else that is in this SingletonWorkload.
    pub async fn stranger(&self, workload: &str) -> anyhow::Result<Option<String>> {
        let params = ListParams::default().labels(&format!("{}={workload}", names::WORKLOAD));
        let found =
            list_where(&self.pods, params, |pod| is_live(pod) && !is_owned_by(pod, &self.target.name)).await;
        Ok(found.context("cannot list pods")?.first().map(ResourceExt::name_any))
    }

    pub async fn rollout(&self) -> anyhow::Result<Progress> {
        let object = self.read().await?;
        let count = |field: &str| object["status"][field].as_u64().unwrap_or(0);
        let (wanted, [all, updated, ready]) = match object["spec"]["replicas"].as_u64() {
            Some(replicas) => (replicas, ["replicas", "updatedReplicas", "readyReplicas"].map(count)),
            None => {
                let fields = ["currentNumberScheduled", "updatedNumberScheduled", "numberReady"];
                (count("desiredNumberScheduled"), fields.map(count))
            }
        };
        if object["metadata"]["generation"] == count("observedGeneration")
            && [all, updated, ready] == [wanted; 3]
        {
            return Ok(Ok(()));
        }
        let obstacle = self.obstacle(&self.pods().await?).await?;
        Ok(Err(obstacle
            .unwrap_or_else(|| format!("{updated} of {wanted} pods are up to date, and {ready} Ready"))))
    }

    /// Leaves alone a pod that has replaced this one under its name.
    pub async fn delete(&self, pod: &Pod) -> anyhow::Result<()> {
        let same = Preconditions { uid: pod.uid(), resource_version: None };
        let deleted =
            in_time(self.pods.delete(&pod.name_any(), &DeleteParams::default().preconditions(same))).await;
        match deleted {
            Err(error) if refusal(&error).is_some_and(|status| matches!(status.code, 404 | 409)) => Ok(()),
            other => other.map(drop).with_context(|| format!("cannot delete pod {}", pod.name_any())),
        }
    }

    /// Why a pod cannot be created, scheduled or pulled.
    pub async fn obstacle(&self, pods: &[Pod]) -> anyhow::Result<Option<String>> {
        let object = self.read().await?;
        let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
        let refused =
            conditions.find(|it| it["type"] == "ReplicaFailure").and_then(|it| it["message"].as_str());
        let held_up = |pod: &Pod| {
            let status = pod.status.as_ref()?;
            let unscheduled = status.conditions.iter().flatten().filter(|it| it.type_ == "PodScheduled");
            let containers =
                status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
            let waiting = containers.filter_map(|it| it.state.as_ref()?.waiting.as_ref()?.message.as_ref());
            let message = unscheduled.filter_map(|it| it.message.as_ref()).chain(waiting).next()?;
            Some(format!("pod {}: {message}", pod.name_any()))
        };
        Ok(refused.map(Into::into).or_else(|| pods.iter().find_map(held_up)))
    }

    /// Whether a StatefulSet has seen its latest change, and waits for this pod to be Ready before acting on it.
    pub async fn is_stuck_on(&self, pod: &Pod) -> anyhow::Result<bool> {
        let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
        let is_ready = conditions.any(|it| it.type_ == "Ready" && it.status == "True");
        if self.target.kind.kind != "StatefulSet" || is_ready || pod.metadata.deletion_timestamp.is_some() {
            return Ok(false);
        }
        let object = self.read().await?;
        Ok(object["metadata"]["generation"] == object["status"]["observedGeneration"])
    }
}

pub fn has_label(pod: &Pod) -> bool {
    pod.labels().contains_key(names::WORKLOAD)
}

fn is_live(pod: &Pod) -> bool {
    !matches!(pod.status.as_ref().and_then(|status| status.phase.as_deref()), Some("Succeeded" | "Failed"))
}
