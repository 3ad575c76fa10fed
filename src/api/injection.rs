//! What the webhook leaves in a pod for the agent and the controller to read.

use k8s_openapi::api::core::v1::{LifecycleHandler, Pod, Probe};
use serde::{Deserialize, Serialize};

/// The pod annotation that holds an [`Injection`] as JSON.
pub const ANNOTATION: &str = "singleton.rs/agent";
/// The pod annotation that moves the agent's two ports, for pods that already use them.
pub const PORT_ANNOTATION: &str = "singleton.rs/port";
/// The pod annotation that names the signal that stops the app, in place of the image's STOPSIGNAL.
pub const STOP_SIGNAL_ANNOTATION: &str = "singleton.rs/stop-signal";
/// kubectl's pod annotation that names the main container.
pub const DEFAULT_CONTAINER: &str = "kubectl.kubernetes.io/default-container";
/// Heartbeats (UDP), probes and metrics (TCP). The local API is on the next port, on loopback.
pub const DEFAULT_PORT: u16 = 9747;

/// A volume that the agent can write, with the binary and the role file.
pub const DIRECTORY: &str = "/.singleton";
pub const BINARY: &str = "/.singleton/singleton";
/// A projected volume with `token`, `ca.crt` and [`KEY_FILE`].
pub const CREDENTIALS: &str = "/.singleton/credentials";
/// The heartbeat key's name, in the workload's Secret and in [`CREDENTIALS`].
pub const KEY_FILE: &str = "heartbeat-key";

/// Variables that the downward API fills. Unlike literal values, they are safe from `$(VAR)` expansion.
pub const ENV_INJECTION: &str = "SINGLETON_AGENT";
pub const ENV_POD_NAME: &str = "SINGLETON_POD_NAME";
pub const ENV_POD_UID: &str = "SINGLETON_POD_UID";
pub const ENV_POD_IP: &str = "SINGLETON_POD_IP";
pub const ENV_NODE_NAME: &str = "SINGLETON_NODE_NAME";
pub const ENV_NAMESPACE: &str = "SINGLETON_NAMESPACE";
/// Literal variables, so that `kubectl exec` sessions have them too.
pub const ENV_NAME: &str = "SINGLETON_NAME";
pub const ENV_API: &str = "SINGLETON_API";
pub const ENV_TOKEN: &str = "SINGLETON_TOKEN";

pub const FORMAT: u32 = 1;

/// The name of the Role, RoleBinding and Secret that the controller keeps for a workload's agents.
pub fn grant_name(workload: &str) -> String {
    format!("singleton-agent-{workload}")
}

/// The agent's settings. Timings are not here: they can change, so they come with the Lease.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Injection {
    pub format: u32,
    pub workload: String,
    pub container: String,
    pub port: u16,
    pub grace_seconds: u64,
    /// What asks the app to stop, such as `SIGQUIT`. Default: SIGTERM.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stop_signal: Option<String>,
    #[serde(flatten)]
    pub mode: ModeSettings,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "mode")]
pub enum ModeSettings {
    Gate(Box<Gate>),
    Notify(Notify),
}

/// The container's own probes and hooks, which the agent runs in the kubelet's place. Ports are numbers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Gate {
    pub forward_ports: Vec<u16>,
    /// Whether exit code 0 would count as the work being done, as in a Job.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub completes: bool,
    /// Whether the pod's readiness follows the controller's advice. One injected by release 0.1.0 does not.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub follows_advice: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub startup: Option<Probe>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub readiness: Option<Probe>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub liveness: Option<Probe>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub post_start: Option<LifecycleHandler>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pre_stop: Option<LifecycleHandler>,
}

/// Commands to run on a change of role; empty for none.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Notify {
    pub on_promote: Vec<String>,
    pub on_demote: Vec<String>,
}

impl Injection {
    /// The pod's settings, if the agent really wraps its container: the annotation alone can be copied.
    pub fn of(pod: &Pod) -> Option<Self> {
        let injection: Self =
            serde_json::from_str(pod.metadata.annotations.as_ref()?.get(ANNOTATION)?).ok()?;
        let container = pod.spec.as_ref()?.containers.iter().find(|c| c.name == injection.container)?;
        (container.command.as_ref()?.first()? == BINARY).then_some(injection)
    }

    pub fn api_port(&self) -> u16 {
        self.port.saturating_add(1)
    }
}
