//! What `status` and `doctor` say when things go wrong.

use crate::support::*;

#[track_caller]
fn wait_diagnosis(t: &Scenario, app: &str, words: &str) {
    for verb in ["status", "doctor"] {
        let says = || t.singleton(&format!("{verb} {app}")).stdout.contains(words);
        wait_for(&format!("`{verb} {app}` to say {words:?}"), says);
    }
}

#[test]
fn with_nobody_active_the_first_cause_is_named() {
    let t = Scenario::shared();
    let lone = |name| App::gate(name).replicas(1);
    let volume = json!({"volumes": [{"name": "settings", "configMap": {"name": "absent"}}]});
    let mount = json!({"volumeMounts": [{"name": "settings", "mountPath": "/settings"}]});
    let cut = t.start(&lone("cut"));
    t.patch("sw/cut", json!({"spec": {"suspend": true}}));
    t.wait_reason("cut", "Ready", "Suspended");
    wait_for("the release", || t.record("cut")["holder"] == "free");
    t.cut_api(&t.pod(&cut.pod));
    t.patch("sw/cut", json!({"spec": {"suspend": false}}));
    t.deploy(&lone("unpulled").container(json!({"image": "localhost/absent:1"})));
    t.deploy(&lone("unmounted").pod(volume).container(mount));
    t.deploy(&lone("crashing").busybox().container(json!({"command": ["sh", "-c", "exit 7"]})));
    // The webhook refuses the pods of a workload that names a container which they lack.
    let refused = lone("refused").replicas(0);
    t.deploy(&refused);
    t.patch("sw/refused", json!({"spec": {"container": "absent"}}));
    t.kubectl("scale deployment refused --replicas 1");

    t.wait_reason("crashing", "Ready", "CrashLoop");
    wait_diagnosis(&t, "crashing", "exited with code 7");
    t.wait_reason("unpulled", "Ready", "CannotStart");
    wait_diagnosis(&t, "unpulled", "ErrImageNeverPull");
    wait_diagnosis(&t, "unmounted", "configmap \"absent\" not found");
    wait_diagnosis(&t, "refused", "denied the request");
    assert!(t.wait_reason("cut", "Ready", "NotClaiming").contains(&cut.pod));
}

#[test]
fn a_crash_is_a_warning_with_its_exit_code_and_a_changed_spec_is_noticed() {
    let t = Scenario::shared();
    let app = App::gate("a").container(json!({"command": null})).spec(json!({"command": ["/test-app"]}));
    let first = t.start(&app);
    assert!(!t.singleton("doctor a").stdout.contains("OutdatedPods"));
    t.exit_app(&first.pod, 3);
    let second = t.wait_successor(&first);
    t.assert_explained(&second, "the app exited with code 3", t.journal("a").gap_after(&first));
    assert!(t.wait_event("a", "Failover").contains("exited with code 3"));
    assert!(t.list("event").iter().any(|event| event["reason"] == "Failover" && event["type"] == "Warning"));

    t.patch("sw/a", json!({"spec": {"command": ["/test-app", "--drain", "1"]}}));
    assert!(t.singleton("doctor a").stdout.contains("OutdatedPods"));
}
