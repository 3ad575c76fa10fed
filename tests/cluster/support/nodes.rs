//! The cluster's nodes, and making them fit for the next test.

use std::collections::BTreeSet;

use serde_json::json;

use super::{Scenario, wait_for};

impl Scenario {
    /// The names of all the cluster's nodes, deleted ones too.
    pub fn nodes(&self) -> Vec<String> {
        (1..=9)
            .map(|number| format!("n{number}"))
            .filter(|n| self.place.cluster.directory.join(n).exists())
            .collect()
    }

    /// Of this test's pods only, as those of an earlier test may still be on their way out.
    #[track_caller]
    pub fn drain(&self, node: &str) {
        self.require_exclusive();
        let own = format!("test/drained={}", self.namespace);
        self.kubectl(&format!("label pods --all {own}"));
        self.kubectl(&format!("drain {node} --pod-selector {own} --delete-emptydir-data --timeout 80s"));
    }

    /// A kubelet that was `isolated` is restarted, as its watches would take up to two minutes to return.
    pub(super) fn restore_nodes(&self, mut isolated: BTreeSet<String>) {
        // A kubelet registers only when it starts.
        isolated
            .extend(self.nodes().into_iter().filter(|node| self.try_get(&format!("node/{node}")).is_none()));
        isolated.iter().for_each(|node| drop(self.harness(&format!("restart-kubelet {node}")).success()));
        // A Node can still say Ready from before, so only a pod that runs shows that its kubelet is back.
        let canaries: Vec<_> = isolated.iter().map(|node| self.start_canary(node)).collect();
        for canary in canaries {
            wait_for(&format!("{canary} to run"), || self.get(&canary)["status"]["phase"] == "Running");
            self.force_delete(&canary);
        }
        self.nodes().iter().for_each(|node| self.reopen(node));
    }

    fn start_canary(&self, node: &str) -> String {
        // The pod collector deletes the pods of a missing Node, and a taint may evict them.
        wait_for(&format!("{node} to register"), || self.try_get(&format!("node/{node}")));
        self.reopen(node);
        let name = format!("canary-{node}-{:x}", fastrand::u32(..));
        let spec = json!({
            "nodeName": node, "automountServiceAccountToken": false, "tolerations": [{"operator": "Exists"}],
            "containers": [{"name": "pause", "image": "localhost/pause:dev"}],
        });
        self.create("default/pod/", &json!({"metadata": {"name": name}, "spec": spec}));
        format!("default/pod/{name}")
    }

    fn reopen(&self, node: &str) {
        let object = format!("node/{node}");
        self.wait_condition(&object, "Ready", "True");
        wait_for(&format!("{node} to take pods"), || {
            let spec = &self.get(&object)["spec"];
            let clear = spec["taints"].is_null() && spec["unschedulable"].is_null();
            if !clear {
                self.patch(&object, json!({"spec": {"taints": null, "unschedulable": null}}));
            }
            clear
        });
    }
}
