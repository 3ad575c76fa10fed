//! The API server is slow, busy, forbidding or away, for one workload.

use std::process::Stdio;

use super::{plain_lease, wait_for_the_apps_end};
use crate::support::*;

fn wait_for_a_renewal(t: &Scenario, name: &str) {
    let before = t.record(name)["renewal"].clone();
    wait_for("a renewal", || t.record(name)["renewal"] != before);
}

#[test]
fn a_swallowed_renewal_and_a_429_disturb_nothing() {
    let t = Scenario::shared();
    let a = t.start(&plain_lease(App::gate("patient"), "24s"));
    let pod = t.pod(&a.pod);
    wait_for_a_renewal(&t, "patient");
    t.cut_api(&pod);
    wait_for("a renewal to go unanswered", || t.logs(&a.pod).contains("cannot use the Lease"));
    t.heal(&pod);
    wait_for_a_renewal(&t, "patient");

    // The namespace gets a priority level with one seat, and a request whose body never ends takes it.
    let (name, user) = (&t.namespace, format!("system:serviceaccount:{}:default", t.namespace));
    t.apply(&format!(
        "apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata: {{name: {name}}}
spec:
  type: Limited
  limited: {{nominalConcurrencyShares: 0, borrowingLimitPercent: 0, limitResponse: {{type: Reject}}}}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata: {{name: {name}}}
spec:
  priorityLevelConfiguration: {{name: {name}}}
  matchingPrecedence: 500
  rules:
    - subjects: [{{kind: User, user: {{name: '{user}'}}}}]
      resourceRules: [{{verbs: ['*'], apiGroups: ['*'], resources: ['*'], namespaces: ['*'], clusterScope: true}}]"
    ));
    wait_for_a_renewal(&t, "patient");
    let endless =
        format!("--as {user} create --raw /apis/authorization.k8s.io/v1/selfsubjectaccessreviews -f -");
    let mut hog = t.command("kubectl", &endless).stdin(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    wait_for("a refused renewal", || t.logs(&a.pod).contains("Too many requests"));
    drop(hog.stdin.take());
    hog.wait().unwrap();
    wait_for_a_renewal(&t, "patient");
    t.assert_undisturbed(&a, millis(100));
    t.kubectl(&format!("delete flowschema/{name} prioritylevelconfiguration/{name}"));
}

#[test]
fn a_lone_pod_is_active_again_promptly_after_each_long_outage() {
    let t = Scenario::shared();
    let mut term = t.start(&plain_lease(App::gate("lone").replicas(1), "4s"));
    let pod = t.pod(&term.pod);
    for _ in 0..5 {
        t.cut_api(&pod);
        wait_for_the_apps_end(&pod);
        t.heal(&pod);
        let healed = now();
        term = t.wait_successor(&term);
        assert!(term.start.saturating_sub(healed) < secs(4), "it took {:?}", term.start - healed);
    }
    assert_eq!(t.pod(&term.pod).restarts, 1, "only the first restart is free of the kubelet's back-off");
    assert!(t.status("lone")["handoffs"].to_string().contains("so that the app starts in a fresh one"));
}

#[test]
fn agents_fail_over_and_outlast_lost_rights_with_no_controller() {
    let t = Scenario::exclusive();
    let apps = [plain_lease(App::gate("denied").replicas(1), "10s"), App::gate("alone").replicas(3)];
    let [denied, a] = t.start_all(&apps);
    let mut binding = t.get("rolebinding/singleton-agent-denied");
    t.scale_operator(0);
    t.delete("rolebinding/singleton-agent-denied");
    let revoked = now();
    wait_for_the_apps_end(&t.pod(&denied.pod));
    assert!(t.logs(&denied.pod).contains("forbidden"), "{}", t.logs(&denied.pod));

    t.delete(&format!("pod/{}", a.pod));
    let b = t.wait_successor(&a);
    t.wait_witnesses(&apps[1], 1);
    t.cut(&t.pod(&b.pod));
    t.wait_successor(&b);

    holds_for(secs(60).saturating_sub(now() - revoked), "it stays stopped", || {
        t.journal("denied").terms.len() == 1
    });
    binding["metadata"] =
        json!({"name": binding["metadata"]["name"], "labels": binding["metadata"]["labels"]});
    t.create("rolebinding", &binding);
    wait_up_to(secs(5), "the app to run again", || t.journal("denied").successor(&denied));
    assert_eq!(t.pod(&denied.pod).restarts, 0);
}

#[test]
fn a_pod_that_has_never_reached_its_lease_is_not_ready() {
    let t = Scenario::shared();
    t.start(&App::gate("walled"));
    let standby = t.standbys("walled").remove(0);
    t.cut_api(&standby);
    standby.kill_containers();
    wait_for("the container to restart", || t.pod(&standby.name).restarts == 1);
    holds_for(secs(3), "it is not Ready", || !t.pod(&standby.name).ready);
    t.heal(&standby);
    wait_for("it to be Ready", || t.pod(&standby.name).ready);
}
