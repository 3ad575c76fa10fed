//! What the controller reports. The field comments become the text of `kubectl explain`.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::core::Duration as GoDuration;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Who is active, who is next, and what stands in the way.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SingletonWorkloadStatus {
    /// The generation of the spec that this status describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// The pod that holds the role.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub active_pod: Option<String>,
    /// The node of the active pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub active_node: Option<String>,
    /// The highest fencing token seen: the active pod's, while there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i64>", range(min = 0))]
    pub token: Option<u64>,
    /// When the active pod took the role.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Time>,
    /// How many pods could take over now. One that is restarting, or on a lost node, does not count.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub standbys: Option<i32>,
    /// The standbys, in the order in which they would take over. At most 64 are listed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub line: Vec<String>,
    /// Gate and Notify: the standbys and the replica of the operator that answer the holder's heartbeats.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub witnesses: Vec<String>,
    /// Gate and Notify: how long a takeover would wait if the holder's node were lost now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failover_time: Option<GoDuration>,
    /// Gate and Notify: how long the holder could run if the API server went away now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outage_tolerance: Option<GoDuration>,
    /// Gate and Notify: when the wait for a holder that may still run will end, if no witness can shorten it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub takeover_at: Option<Time>,
    /// Gate and Notify: why the active pod's kernel cannot kill the app by itself. A starved or frozen app
    /// may then outlive its Lease.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weak_fence: Option<String>,
    /// Gate and Notify: nodes of this workload's pods that have fallen silent. New pods avoid them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub lost_nodes: Vec<String>,
    /// Gate: the revisions of the pod template that have been tried, while they have pods. At most 32.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub revisions: Vec<RevisionStatus>,
    /// The latest changes of the active pod, newest first. At most 5.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 5))]
    pub handoffs: Vec<Handoff>,
    /// Set once the Lease has been created. From then on a missing Lease is not taken as free.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lease: Option<LeaseStatus>,
    /// Ready: a pod is active and Ready. Progressing: the role is moving. Blocked: it cannot move
    /// without help. ServiceRouted: spec.service follows the active pod. RolloutStalled: a rollout
    /// will not go on by itself.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

/// One change of the active pod.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Handoff {
    /// When the new pod took the role.
    pub time: Time,
    /// The pod that had the role, if known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    /// The pod that took the role.
    pub to: String,
    /// The new term's token.
    #[schemars(with = "i64", range(min = 0))]
    pub token: u64,
    /// Why the role moved.
    pub reason: String,
    /// What lay behind that reason, such as an exit code, a probe's message or a lost node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    /// Whether a failure moved the role. It is set together with the cause.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unplanned: bool,
    /// The time from the old app's last sign of life until the new one was ready. It is absent until then.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gap: Option<GoDuration>,
}

/// What is known of one revision of the pod template.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RevisionStatus {
    /// The pods' label pod-template-hash or controller-revision-hash.
    pub name: String,
    /// Trial: one of its pods is being given the role. Proven: its app has been active and ready. Failed: its
    /// app exited or ran out of time.
    pub state: RevisionState,
    /// When it entered that state.
    pub since: Time,
    /// The pod that was tried.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod: Option<String>,
    /// The token of the term before the trial.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i64>", range(min = 0))]
    pub after_token: Option<u64>,
    /// How the trial ended, such as the app's exit code.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit: Option<String>,
    /// What the app's probe said.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum RevisionState {
    Trial,
    Proven,
    Failed,
}

/// What the controller must know about a Lease that has gone missing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LeaseStatus {
    /// The UID of the Lease.
    pub uid: String,
    /// The longest time for which a holder may run without renewing.
    pub longest_duration: GoDuration,
}

impl SingletonWorkloadStatus {
    pub const MAX_LINE: usize = 64;
    pub const MAX_REVISIONS: usize = 32;
    pub const MAX_HANDOFFS: usize = 5;

    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.type_ == kind)
    }

    /// The condition of this type, if its status is true.
    pub fn holding(&self, kind: &str) -> Option<&Condition> {
        self.condition(kind).filter(|condition| condition.status == "True")
    }
}
