//! What a user asks for. The field comments become the text of `kubectl explain`.

use std::time::Duration;

use kube::core::{Duration as GoDuration, Rule};
use kube::{CustomResource, KubeSchema, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Selector, SingletonWorkloadStatus, names};

const DEFAULT_UNREADY_TIMEOUT: Duration = Duration::from_secs(10);
const DEFAULT_LEASE_DURATION: Duration = Duration::from_secs(10);
const DEFAULT_FAILOVER_TIME: Duration = Duration::from_secs(4);
const DEFAULT_OUTAGE_TOLERANCE: Duration = Duration::from_secs(300);

/// Which pods take turns, and how the active one is kept alone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, CustomResource, KubeSchema)]
#[kube(
    group = "singleton.rs",
    version = "v1alpha1",
    kind = "SingletonWorkload",
    shortname = "sw",
    namespaced,
    status = "SingletonWorkloadStatus",
    derive = "PartialEq",
    doc = "Keeps exactly one pod of a set active, and hands the role on when that pod stops.",
    printcolumn(name = "Mode", type_ = "string", json_path = ".spec.mode"),
    printcolumn(name = "Active", type_ = "string", json_path = ".status.activePod"),
    printcolumn(name = "Standbys", type_ = "integer", json_path = ".status.standbys"),
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].status"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].reason"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn = r#"{"name": "Node", "type": "string", "jsonPath": ".status.activeNode", "priority": 1}"#,
    printcolumn = r#"{"name": "Token", "type": "integer", "jsonPath": ".status.token", "priority": 1}"#,
    validation = Rule::new("size(self.metadata.name) <= 63")
        .message("metadata.name must be at most 63 characters, because it is used as a label value")
)]
#[serde(rename_all = "camelCase")]
#[x_kube(
    validation = Rule::new("self.mode == oldSelf.mode")
        .message("mode is immutable; delete the SingletonWorkload and create it again")
        .field_path(".mode"),
    validation = Rule::new("has(self.selector) ? has(oldSelf.selector) && self.selector == oldSelf.selector : !has(oldSelf.selector)")
        .message("selector is immutable; delete the SingletonWorkload and create it again")
        .field_path(".selector"),
    validation = only_in("container", &["Gate", "Notify"]),
    validation = only_in("command", &["Gate", "Notify"]),
    validation = only_in("leaseDuration", &["Gate", "Notify"]),
    validation = only_in("failoverTime", &["Gate", "Notify"]),
    validation = only_in("outageTolerance", &["Gate", "Notify"]),
    validation = only_in("forwardPorts", &["Gate"]),
    validation = only_in("startTimeout", &["Gate"]),
    validation = only_in("hooks", &["Notify"]),
    validation = only_in("fencing", &["Label"])
)]
pub struct SingletonWorkloadSpec {
    /// How a pod is kept from acting. Gate: an agent starts the process in the active pod only.
    /// Notify: the process runs in every pod, and an agent tells it its role. Label: nothing is added
    /// to the pod, which reads its role from its annotations. Immutable.
    pub mode: Mode,

    /// The pods that take turns, in this namespace. Immutable.
    /// Default: those with the label singleton.rs/workload set to this object's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<Selector>,

    /// The name of a Service without a selector, which the controller points at the active pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63))]
    #[x_kube(validation = dns_label("service"))]
    pub service: Option<String>,

    /// An active pod that is unready for this long yields, if a Ready standby exists. From 1s to 24h.
    #[serde(default = "default_unready_timeout")]
    #[schemars(length(max = 32))]
    #[x_kube(validation = between("unreadyTimeout", "1s", "24h"))]
    pub unready_timeout: GoDuration,

    /// While true, the active pod steps down and nobody succeeds it.
    #[serde(default)]
    pub suspend: bool,

    /// Gate and Notify: the container that the agent wraps. Default: the pod's only container, or the
    /// one in its annotation kubectl.kubernetes.io/default-container.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63))]
    #[x_kube(validation = dns_label("container"))]
    pub container: Option<String>,

    /// Gate and Notify: what to run in a container that names no command, with no look at the registry.
    /// Applies to pods created from now on. Default: the image's entrypoint.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 256), inner(length(max = 16384)))]
    #[x_kube(validation = names_a_program("command"))]
    pub command: Option<Vec<String>>,

    /// Gate and Notify: how long standbys wait for a silent holder that has no witnesses.
    /// From 2s to 10m. Default: 10s.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32))]
    #[x_kube(validation = between("leaseDuration", "2s", "10m"))]
    pub lease_duration: Option<GoDuration>,

    /// Gate and Notify: how long a witness waits for a silent holder. From 1s to 10m. Default: 4s.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32))]
    #[x_kube(validation = between("failoverTime", "1s", "10m"))]
    pub failover_time: Option<GoDuration>,

    /// Gate and Notify: how long the holder may run without the API server, while its witnesses answer
    /// or it has no standby. 0s turns witnesses off. Up to 24h. Default: 5m.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32))]
    #[x_kube(validation = between("outageTolerance", "0s", "24h"))]
    pub outage_tolerance: Option<GoDuration>,

    /// Gate: the TCP ports that a standby relays to the active pod; an empty list for none. At most 64.
    /// Applies to pods created from now on. Default: the container's TCP ports.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(
        length(max = 64),
        extend("x-kubernetes-list-type" = "set", "items" = {"type": "integer", "minimum": 1, "maximum": 65535})
    )]
    pub forward_ports: Option<Vec<u16>>,

    /// Gate: how long a new revision's app may take to become ready, before the role goes back to the old one.
    /// From 1s to 24h. Default: what the app's startup or liveness probe allows, or else 1m.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32))]
    #[x_kube(validation = between("startTimeout", "1s", "24h"))]
    pub start_timeout: Option<GoDuration>,

    /// Notify: commands that the agent runs in the container when the role changes.
    /// Applies to pods created from now on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hooks: Option<Hooks>,

    /// Label: what counts as proof that the old active pod has stopped. Strict: its acknowledgement, its
    /// kubelet's report, or an out-of-service or shutdown taint on its node. TrustNodeDeletion: also the
    /// deletion of its Node. RoutingOnly: no proof; the label moves at once, nothing is deleted, and two
    /// pods may act at the same time. Default: Strict.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fencing: Option<Fencing>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Mode {
    Gate,
    Notify,
    Label,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Fencing {
    #[default]
    Strict,
    TrustNodeDeletion,
    RoutingOnly,
}

/// Commands to run on a change of role. They never overlap.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
pub struct Hooks {
    /// Runs when the pod becomes active, with SINGLETON_TOKEN set.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256), inner(length(max = 16384)))]
    #[x_kube(validation = names_a_program("onPromote"))]
    pub on_promote: Vec<String>,
    /// Runs when the pod must stop being active. Its success acknowledges the demotion.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256), inner(length(max = 16384)))]
    #[x_kube(validation = names_a_program("onDemote"))]
    pub on_demote: Vec<String>,
}

impl Mode {
    /// Whether an agent in the pod holds the Lease, rather than the controller.
    pub fn has_agent(self) -> bool {
        self != Self::Label
    }
}

impl SingletonWorkload {
    /// The selector in force.
    pub fn selector(&self) -> Selector {
        self.spec.selector.clone().unwrap_or_else(|| Selector::label(names::WORKLOAD, &self.name_any()))
    }
}

/// Fields of one mode have their defaults here: the API server would add them in every mode.
impl SingletonWorkloadSpec {
    /// A spec with only its mode set.
    pub fn new(mode: Mode) -> Self {
        Self {
            mode,
            selector: None,
            service: None,
            unready_timeout: default_unready_timeout(),
            suspend: false,
            container: None,
            command: None,
            lease_duration: None,
            failover_time: None,
            outage_tolerance: None,
            forward_ports: None,
            start_timeout: None,
            hooks: None,
            fencing: None,
        }
    }

    pub fn unready_timeout(&self) -> Duration {
        self.unready_timeout.into()
    }

    pub fn lease_duration(&self) -> Duration {
        self.lease_duration.map_or(DEFAULT_LEASE_DURATION, Into::into)
    }

    pub fn failover_time(&self) -> Duration {
        self.failover_time.map_or(DEFAULT_FAILOVER_TIME, Into::into)
    }

    pub fn outage_tolerance(&self) -> Duration {
        self.outage_tolerance.map_or(DEFAULT_OUTAGE_TOLERANCE, Into::into)
    }

    pub fn fencing(&self) -> Fencing {
        self.fencing.unwrap_or_default()
    }
}

fn default_unready_timeout() -> GoDuration {
    DEFAULT_UNREADY_TIMEOUT.into()
}

fn only_in(field: &str, modes: &[&str]) -> Rule {
    Rule::new(format!("!has(self.{field}) || self.mode in ['{}']", modes.join("', '")))
        .message(format!("{field} applies only to mode {}; remove it", modes.join(" or ")).as_str())
        .field_path(format!(".{field}"))
}

/// The pattern comes first so that bad syntax gets this message, and not a conversion error.
fn between(field: &str, least: &str, most: &str) -> Rule {
    Rule::new(format!(
        "self.matches('^(0|([0-9]{{1,6}}([.][0-9]+)?(ms|s|m|h)){{1,4}})$') && \
         duration(self) >= duration('{least}') && duration(self) <= duration('{most}')"
    ))
    .message(format!("{field} must be a duration from {least} to {most}, written like 10s or 1m30s").as_str())
}

fn dns_label(field: &str) -> Rule {
    Rule::new("self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?$')")
        .message(format!("{field} must be a name of lower-case letters, digits and dashes").as_str())
}

fn names_a_program(field: &str) -> Rule {
    Rule::new("size(self) == 0 || size(self[0]) > 0")
        .message(format!("the first item of {field} must name a program").as_str())
}
