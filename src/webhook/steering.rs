//! Keeps a new pod off the nodes that its workload has lost. The scheduler takes them for Ready for most of a minute.

use serde_json::{Value, json};

use crate::api::SingletonWorkload;

/// Adds a preference, and no requirement: a pod that fits nowhere else must still start when its node is back.
pub fn avoid_lost_nodes(pod: &mut Value, workload: &SingletonWorkload) {
    let lost = workload.status.iter().flat_map(|status| &status.lost_nodes);
    let elsewhere: Vec<_> =
        lost.map(|node| json!({"key": "metadata.name", "operator": "NotIn", "values": [node]})).collect();
    if elsewhere.is_empty() {
        return;
    }
    let terms =
        &mut pod["spec"]["affinity"]["nodeAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"];
    let mut all = terms.as_array().cloned().unwrap_or_default();
    let ours = json!({"weight": 100, "preference": {"matchFields": elsewhere}});
    if !all.contains(&ours) {
        // The pod's own preferences must not count for a lost node, or they could outweigh ours.
        for fields in all.iter_mut().map(|term| &mut term["preference"]["matchFields"]) {
            *fields = fields.as_array().into_iter().flatten().chain(&elsewhere).cloned().collect();
        }
        all.push(ours);
    }
    *terms = all.into();
}
