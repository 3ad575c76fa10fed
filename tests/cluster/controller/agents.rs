//! The controller's part in Gate mode: the line, the grant, and the life of the Lease.

use crate::support::*;

#[test]
fn an_idle_workload_costs_no_writes_and_what_is_deleted_is_restored() {
    let t = Scenario::shared();
    let app = App::gate("a");
    let a = t.start(&app);
    let standby = t.standbys("a").remove(0).name;
    let status = wait_for("a witness", || {
        Some(t.status("a")).filter(|status| status["witnesses"] == json!([standby]))
    });
    assert_eq!((&status["failoverTime"], &status["outageTolerance"]), (&json!("4s"), &json!("300s")));
    assert_eq!((&status["activeNode"], &status["line"]), (&json!(t.pod(&a.pod).node), &json!([standby])));

    // The plain lease is renewed every second or so.
    t.patch("sw/a", json!({"spec": {"outageTolerance": "0s", "leaseDuration": "6s"}}));
    wait_for("the plain lease", || t.status("a")["lease"]["longestDuration"] == "6s");
    let status = t.status("a");
    assert!(
        status["witnesses"].is_null() && status["failoverTime"] == "6s" && status["outageTolerance"] == "6s",
        "{status}"
    );
    let renewal = t.record("a")["renewal"].take();
    t.assert_operator_idle(secs(5));
    assert_ne!(t.record("a")["renewal"], renewal);
    t.patch("sw/a", json!({"spec": {"outageTolerance": null, "leaseDuration": null}}));
    wait_for("witnesses again", || t.status("a")["outageTolerance"] == "300s");

    for object in ["role/singleton-agent-a", "rolebinding/singleton-agent-a", "lease/a"] {
        let lost = t.get(object)["metadata"]["uid"].take();
        t.delete(object);
        wait_for(&format!("a new {object}"), || {
            t.try_get(object).is_some_and(|new| new["metadata"]["uid"] != lost)
        });
    }
    let rules = t.get("role/singleton-agent-a")["rules"].take();
    t.patch("role/singleton-agent-a", json!({"rules": []}));
    wait_for("the rules to be restored", || t.get("role/singleton-agent-a")["rules"] == rules);
    wait_for("the holder to take its Lease back", || {
        t.record("a")["holder"]["held"]["member"]["name"] == a.pod
    });
    t.delete("secret/singleton-agent-a");
    t.scale("deployment/a", 3);
    t.wait_settled(&app);
    t.assert_undisturbed(&a, secs(1));
}

#[test]
fn a_holder_steps_down_for_a_handoff_unreadiness_suspension_and_deletion() {
    let t = Scenario::shared();
    let app = App::gate("a").replicas(3).http().args("--drain 3").spec(json!({"unreadyTimeout": "1s"}));
    let a = t.start(&app);
    let last = wait_for("two standbys", || t.status("a")["line"][1].as_str().map(str::to_owned));
    let steps = t.singleton(&format!("handoff a --to {last}")).success();
    assert!(
        steps.contains(&format!("waiting for pod {} to stop", a.pod)) && steps.contains("gap of"),
        "{steps}"
    );
    let b = t.wait_successor(&a);
    assert_eq!(b.pod, last);

    t.wait_warm(&b);
    t.set_ready(&b.pod, false);
    let c = t.wait_successor(&b);
    t.set_ready(&b.pod, true);
    t.patch("sw/a", json!({"spec": {"suspend": true}}));
    t.wait_reason("a", "Ready", "Suspended");
    holds_for(secs(1), "nobody is active", || t.journal("a").successor(&c).is_none());
    t.patch("sw/a", json!({"spec": {"suspend": false}}));
    let d = t.wait_settled(&app);
    wait_for("the status", || t.status("a")["token"] == d.token);
    let handoffs = t.status("a")["handoffs"].take();
    let reasons: Vec<_> = handoffs.as_array().unwrap().iter().map(|handoff| &handoff["reason"]).collect();
    assert_eq!(reasons, ["Suspended", "Unready", "Requested"]);

    // As Argo CD deletes. The new workload starts free, and does not wait out the old one's five minutes.
    t.kubectl("delete sw/a --cascade=foreground --timeout=60s");
    assert!(t.journal("a").entries.iter().any(|entry| entry.token == d.token && entry.event == "stop"));
    wait_for("the labels to go", || t.pods().iter().all(|pod| pod.role.is_empty()));
    assert!(t.pods().iter().all(|pod| pod.restarts == 0));
    t.create("sw", &app.workload_manifest());
    t.wait_successor(&d);
    t.delete(&format!("namespace/{}", t.namespace));
    t.wait_gone(&format!("namespace/{}", t.namespace));
}

#[test]
fn a_lone_holder_that_is_killed_by_force_is_succeeded_on_the_kubelets_report() {
    let t = Scenario::shared();
    let a = t.start(&App::gate("a").replicas(1).args("--ignore-term"));
    wait_for("the long lease", || t.status("a")["outageTolerance"] == "300s");
    t.force_delete(&format!("pod/{}", a.pod));
    t.wait_successor(&a);
    t.wait_gone(&format!("pod/{}", a.pod));
}
