//! The fields of a pod that injection depends on. In a manifest, any of them can be written and left empty.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{
    ContainerPort, EnvVar, PodOS, PodSecurityContext, SecurityContext, VolumeMount,
};
use serde::Deserialize;
use serde_json::Value;

use super::Refusal;

type Strings = Option<BTreeMap<String, Option<String>>>;

#[derive(Deserialize)]
pub struct Pod {
    metadata: Metadata,
    pub spec: Spec,
}

#[derive(Deserialize)]
struct Metadata {
    labels: Strings,
    annotations: Strings,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Spec {
    containers: Vec<Container>,
    init_containers: Option<Vec<Container>>,
    volumes: Option<Vec<Named>>,
    os: Option<PodOS>,
    node_selector: Strings,
    pub host_network: Option<bool>,
    #[serde(rename = "hostPID")]
    pub host_pid: Option<bool>,
    pub share_process_namespace: Option<bool>,
    pub security_context: Option<PodSecurityContext>,
    pub termination_grace_period_seconds: Option<i64>,
    restart_policy: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Container {
    pub name: String,
    pub image: Option<String>,
    pub image_pull_policy: Option<String>,
    command: Option<Vec<String>>,
    pub args: Option<Vec<String>>,
    pub env: Option<Vec<EnvVar>>,
    ports: Option<Vec<ContainerPort>>,
    pub volume_mounts: Option<Vec<VolumeMount>>,
    pub security_context: Option<SecurityContext>,
    restart_policy: Option<String>,
    lifecycle: Option<Lifecycle>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Lifecycle {
    stop_signal: Option<String>,
}

#[derive(Deserialize)]
struct Named {
    name: String,
}

impl Pod {
    /// Once this has passed, the pod, its metadata, its spec and its containers are JSON objects.
    pub fn read(pod: &Value) -> Result<Self, Refusal> {
        let view =
            serde_path_to_error::deserialize(pod).map_err(|error| Refusal::Malformed(error.to_string()))?;
        // Serde also reads a struct from a list.
        let mut containers = pod["spec"]["containers"].as_array().into_iter().flatten();
        if pod["metadata"].is_object() && pod["spec"].is_object() && containers.all(Value::is_object) {
            return Ok(view);
        }
        Err(Refusal::Malformed("metadata, spec and each container must be a mapping".into()))
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        look_up(&self.metadata.labels, key)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        look_up(&self.metadata.annotations, key)
    }

    pub fn containers(&self) -> &[Container] {
        &self.spec.containers
    }

    pub fn all_containers(&self) -> impl Iterator<Item = &Container> {
        self.spec.containers.iter().chain(self.spec.init_containers.iter().flatten())
    }

    /// The containers that run at the same time as the agent.
    pub fn running_containers(&self) -> impl Iterator<Item = &Container> {
        let init = self.spec.init_containers.iter().flatten();
        self.spec.containers.iter().chain(init.filter(|c| c.restart_policy.as_deref() == Some("Always")))
    }

    pub fn has_volume(&self, name: &str) -> bool {
        self.spec.volumes.iter().flatten().any(|volume| volume.name == name)
    }

    pub fn runs_to_completion(&self) -> bool {
        matches!(self.spec.restart_policy.as_deref(), Some("Never" | "OnFailure"))
    }

    pub fn is_windows(&self) -> bool {
        let named = self.spec.os.as_ref().map(|os| os.name.as_str());
        named.or(look_up(&self.spec.node_selector, "kubernetes.io/os")) == Some("windows")
    }
}

impl Container {
    pub fn command(&self) -> &[String] {
        self.command.as_deref().unwrap_or_default()
    }

    pub fn has_args(&self) -> bool {
        self.args.as_ref().is_some_and(|args| !args.is_empty())
    }

    /// Whether the container keeps a capability that runtimes give by default.
    pub fn keeps(&self, capability: &str) -> bool {
        let dropped = self.security_context.as_ref().and_then(|it| it.capabilities.as_ref()?.drop.as_ref());
        let drops = |name| dropped.into_iter().flatten().any(|listed| listed.eq_ignore_ascii_case(name));
        !drops(capability) && (self.adds(capability) || !drops("ALL"))
    }

    pub fn adds(&self, capability: &str) -> bool {
        let added = self.security_context.as_ref().and_then(|it| it.capabilities.as_ref()?.add.as_ref());
        added.into_iter().flatten().any(|listed| listed.eq_ignore_ascii_case(capability))
    }

    pub fn stop_signal(&self) -> Option<&str> {
        self.lifecycle.as_ref()?.stop_signal.as_deref()
    }

    pub fn ports(&self) -> &[ContainerPort] {
        self.ports.as_deref().unwrap_or_default()
    }
}

fn look_up<'a>(strings: &'a Strings, key: &str) -> Option<&'a str> {
    strings.as_ref()?.get(key).map(|value| value.as_deref().unwrap_or_default())
}
