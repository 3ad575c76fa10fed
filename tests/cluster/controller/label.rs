//! Label mode, in scenarios that keep to their namespace.

use std::process::Stdio;

use crate::support::*;

fn is_marked(pod: &Pod) -> bool {
    let metadata = &pod.json["metadata"];
    let names = ["labels", "annotations"].iter().filter_map(|map| metadata[map].as_object()).flatten();
    names
        .map(|(name, _)| name)
        .any(|name| name.starts_with("singleton.rs/") || name.contains("deletion-cost"))
        || !metadata["finalizers"].is_null()
}

fn budget(app: &str, max_unavailable: u32) -> Value {
    let spec = json!({"maxUnavailable": max_unavailable, "selector": {"matchLabels": {"app": app}}});
    json!({"metadata": {"name": app}, "spec": spec})
}

#[test]
fn a_deleted_pod_serves_through_its_pre_stop_and_only_then_is_succeeded() {
    let t = Scenario::shared();
    let (patient, hasty) = (
        App::labelled("patient").http().pre_stop(20).grace(30),
        App::labelled("hasty").pre_stop(60).grace(4),
    );
    t.deploy(&hasty);
    let (a, h) = (t.start(&patient), t.wait_settled(&hasty));
    t.delete(&format!("pod/{}", a.pod));
    t.delete(&format!("pod/{}", h.pod));

    t.wait_successor(&h);
    assert!(
        t.journal("hasty").find(&h.pod, "pre-stop-done").is_none(),
        "the grace period cut the hook short"
    );
    assert!(t.wait_reason("patient", "Progressing", "Demoting").contains(&a.pod));
    wait_for("the demotion", || t.pod(&a.pod).annotation("singleton.rs/role") == "demoting");
    let leaving = t.pod(&a.pod);
    assert!(leaving.role == "active" && t.http_get(&leaving.ips[0], 8080, "/").is_some());

    let b = t.wait_successor(&a);
    let journal = t.journal("patient");
    let hook_done = journal.find(&a.pod, "pre-stop-done").unwrap().at;
    assert!(b.start > hook_done, "{journal}");
    t.wait_gone(&format!("pod/{}", a.pod));
    t.wait_reason("patient", "Ready", "Active");
    let status = t.status("patient");
    assert_eq!((&status["activePod"], &status["token"]), (&json!(b.pod), &json!(b.token)));
    let handoff = &status["handoffs"][0];
    assert_eq!((&handoff["from"], &handoff["reason"]), (&json!(a.pod), &json!("Terminated")));
    t.report("from the kubelet's report to the new label", &handoff["gap"]);
    assert!(t.get("lease/patient")["spec"]["holderIdentity"].as_str().unwrap().starts_with(&b.pod));
}

#[test]
fn neither_a_restarted_container_nor_a_forced_deletion_is_taken_for_proof() {
    let t = Scenario::shared();
    let app = App::labelled("db").stateful_set().args("--ignore-term").grace(3);
    let a = t.start(&app);
    t.pod(&a.pod).kill_containers();
    wait_for("the restart", || t.pod(&a.pod).restarts == 1);
    let again = t.wait_settled(&app);
    assert_eq!((&again.pod, again.token), (&a.pod, a.token));

    let old_uid = t.pod(&a.pod).uid;
    t.force_delete(&format!("pod/{}", a.pod));
    let b = wait_for("another pod's term", || t.journal("db").current().filter(|term| term.pod != a.pod));
    wait_for("the name to come back, on a standby", || {
        t.try_pod(&a.pod).is_some_and(|pod| pod.uid != old_uid && pod.ready && pod.role == "standby")
    });
    t.assert_undisturbed(&b, secs(1));
}

#[test]
fn an_unready_pod_yields_once_and_only_to_a_ready_standby() {
    let t = Scenario::shared();
    let a = t.start(&App::labelled("a").http().spec(json!({"unreadyTimeout": "1s"})));
    let standby = t.standbys("a").remove(0).name;
    t.set_ready(&standby, false);
    wait_for("the standby to be unready", || !t.pod(&standby).ready);
    t.set_ready(&a.pod, false);
    t.wait_reason("a", "Ready", "ActivePodUnready");
    t.assert_undisturbed(&a, secs(7));
    assert_eq!(t.pod(&a.pod).annotation("singleton.rs/role"), "active");

    t.set_ready(&standby, true);
    t.acknowledge(&a);
    let b = t.wait_successor(&a);
    t.set_ready(&a.pod, true);
    wait_for("the old pod to stand by", || t.status("a")["line"] == json!([a.pod]));
    t.assert_undisturbed(&b, secs(2));
    assert_eq!(t.status("a")["handoffs"][0]["reason"], "Unready");
}

#[test]
fn a_handoff_waits_for_an_acknowledgement_or_evicts_within_the_budget() {
    let t = Scenario::shared();
    let a = t.start(&App::labelled("a").replicas(3));
    t.create("poddisruptionbudget", &budget("a", 0));
    t.singleton("handoff a --to nobody").fails_with("\"nobody\" is not a Ready standby");
    t.singleton("handoff b").fails_with("there is no SingletonWorkload b");
    t.singleton("handoff a --timeout=-1s").fails_with("expected a positive duration");
    t.wait_event("a", "HandoffRefused");

    let last = t.status("a")["line"][1].as_str().unwrap().to_owned();
    let command =
        t.singleton_command(&format!("handoff sw/a --to pod/{last}")).stdout(Stdio::piped()).spawn().unwrap();
    assert!(t.wait_reason("a", "Blocked", "DisruptionBudget").contains("kubectl delete pod"));
    t.wait_event("a", "DisruptionBudget");
    t.acknowledge(&a);
    let output = command.wait_with_output().unwrap();
    let steps = String::from_utf8(output.stdout).unwrap();
    assert!(
        output.status.success() && steps.contains("blocked") && steps.contains(&format!("{last} is active")),
        "{steps}"
    );
    let b = t.wait_successor(&a);
    assert!(b.pod == last && !t.pod(&a.pod).terminating);

    // Called off, the pod is active again under a token that its late acknowledgement does not name.
    std::thread::scope(|threads| {
        let asked = threads.spawn(|| t.singleton("handoff a"));
        wait_for("the demotion", || t.journal("a").find(&b.pod, "stop"));
        t.kubectl("annotate sw/a singleton.rs/handoff-");
        asked.join().unwrap().fails_with("active again");
    });
    let resumed = t.wait_successor(&b);
    t.acknowledge(&b);
    assert_eq!(resumed.pod, b.pod);
    t.assert_undisturbed(&resumed, secs(1));

    t.delete("poddisruptionbudget/a");
    t.singleton("handoff a").success();
    t.wait_gone(&format!("pod/{}", b.pod));
    wait_for("the request to be cleared", || {
        !t.get("sw/a")["metadata"]["annotations"].to_string().contains("/handoff")
    });
}

#[test]
fn a_rollout_costs_one_handoff_a_scale_down_none_and_idling_no_writes() {
    let t = Scenario::shared();
    let app = App::labelled("a").replicas(3).pod(json!({"topologySpreadConstraints": null}));
    t.start(&app);
    t.roll("deployment/a");
    let b = t.wait_settled(&app);
    t.scale("deployment/a", 1);
    wait_for("one pod", || t.pods_of("a").len() == 1 && t.status("a")["standbys"] == 0);
    assert_eq!(t.journal("a").terms.len(), 2, "{}", t.journal("a"));
    t.singleton("handoff a").fails_with("no Ready standby");
    wait_for("the request to be cleared", || {
        t.get("sw/a")["metadata"]["annotations"]["singleton.rs/handoff"].is_null()
    });
    t.assert_operator_idle(secs(7));

    // The annotations say who holds a Lease that was lost.
    let lost = t.get("lease/a")["metadata"]["uid"].take();
    t.delete("lease/a");
    wait_for("a new Lease", || t.status("a")["lease"]["uid"] != lost);
    assert_eq!(t.record("a")["token"], b.token);
    t.assert_undisturbed(&b, secs(1));
    assert_eq!(t.condition("sw/a", "Ready")["status"], "True");
}

#[test]
fn a_bare_pod_is_never_deleted_and_stays_the_holder_for_a_new_workload() {
    let t = Scenario::shared();
    let app = App::labelled("bare");
    t.create("sw", &app.workload_manifest());
    t.wait_reason("bare", "Ready", "NoCandidate");
    t.create("pod", &app.pod_manifest(&t, "one"));
    let a = wait_for("a term", || t.journal("bare").current());
    t.create("pod", &app.pod_manifest(&t, "two"));
    wait_for("a standby", || t.status("bare")["standbys"] == 1);
    t.ask_handoff("bare", "two");
    assert!(t.wait_reason("bare", "Blocked", "NoOwner").contains("kubectl delete pod one"));

    t.delete("sw/bare");
    t.wait_gone("sw/bare");
    wait_for("the marks to go", || t.pods().iter().all(|pod| !is_marked(pod) && !pod.terminating));
    t.create("sw", &app.workload_manifest());
    t.wait_reason("bare", "Ready", "Active");
    assert_eq!(t.status("bare")["activePod"], a.pod, "it never proved that it had stopped");
    t.delete("pod/one");
    wait_for("the other pod's term", || t.journal("bare").find("two", "start"));
}

#[test]
fn a_daemon_set_is_suspended_resumed_and_left_unmarked() {
    let t = Scenario::shared();
    let app = App::labelled("ds").pod(json!({"topologySpreadConstraints": null}));
    let spec = json!({"selector": {"matchLabels": {"app": "ds"}}, "template": app.pod_template(&t)});
    t.create("daemonset", &json!({"metadata": {"name": "ds"}, "spec": spec}));
    t.create("sw", &app.workload_manifest());
    let a = wait_for("a term", || t.journal("ds").current());

    t.patch("sw/ds", json!({"spec": {"suspend": true}}));
    t.acknowledge(&a);
    t.wait_reason("ds", "Ready", "Suspended");
    holds_for(secs(2), "nobody is active", || t.journal("ds").successor(&a).is_none());
    assert!(t.active("ds").is_none() && t.status("ds")["activePod"].is_null());
    t.singleton("handoff ds").fails_with("nothing to hand off: spec.suspend is true");
    t.patch("sw/ds", json!({"spec": {"suspend": false}}));
    let b = t.wait_successor(&a);
    t.kubectl("wait --for=condition=Ready sw/ds");
    for reason in ["Promoted", "Demoting", "Released", "Suspended"] {
        t.wait_event("ds", reason);
    }

    t.delete("sw/ds");
    t.wait_gone("sw/ds");
    assert!(t.journal("ds").find(&b.pod, "signal TERM").is_some(), "the holder was not stopped first");
    wait_for("the marks to go", || !t.pods().iter().any(is_marked));
    t.wait_gone("lease/ds");
}

#[test]
fn routing_only_moves_the_label_at_once_and_a_stray_label_is_removed() {
    let t = Scenario::shared();
    t.allow_overlap();
    let a = t.start(&App::labelled("a").pre_stop(8).spec(json!({"fencing": "RoutingOnly"})));
    t.singleton("handoff a").success();
    let b = t.wait_successor(&a);
    assert!(t.pods().iter().all(|pod| !pod.terminating && pod.json["metadata"]["finalizers"].is_null()));
    t.delete(&format!("pod/{}", b.pod));
    let c = t.wait_successor(&b);
    assert!(t.journal("a").find(&b.pod, "pre-stop-done").is_none(), "the label waited for the old pod");
    assert_eq!(t.violations(), [""; 0]);

    t.allow_two_active_labels();
    let stray = wait_for("a standby", || t.standbys("a").into_iter().find(|pod| !pod.terminating)).object();
    t.patch(&stray, json!({"metadata": {"labels": {"singleton.rs/role": "active"}}}));
    wait_for("the stray label to go", || {
        t.get(&stray)["metadata"]["labels"]["singleton.rs/role"] == "standby"
    });
    t.assert_undisturbed(&c, secs(1));
}

#[test]
fn a_vanished_holder_blocks_until_an_operator_vouches_for_it() {
    let t = Scenario::shared();
    let a = t.start(&App::labelled("a").pre_stop(2));
    let object = format!("pod/{}", a.pod);
    t.delete(&object);
    t.patch(&object, json!({"metadata": {"finalizers": null}}));
    t.force_delete(&object);
    let message = t.wait_reason("a", "Blocked", "AwaitingProof");
    assert!(
        message.contains("--force") && message.contains(&format!("singleton.rs/force={}", a.token)),
        "{message}"
    );
    wait_for("the old process to end", || t.journal("a").find(&a.pod, "stop"));
    t.annotate("sw/a", "singleton.rs/force", "true");
    assert!(t.wait_reason("a", "Progressing", "HandoffRefused").contains(&a.token.to_string()));
    assert!(t.journal("a").successor(&a).is_none());

    t.singleton("handoff a --force").success();
    t.wait_successor(&a);
    assert_eq!(t.status("a")["handoffs"][0]["reason"], "Forced");
    t.delete(&format!("namespace/{}", t.namespace));
    t.wait_gone(&format!("namespace/{}", t.namespace));
}

#[test]
fn a_workload_that_is_removed_by_force_holds_no_pod_back_and_a_new_one_keeps_its_holder() {
    let t = Scenario::shared();
    let app = App::labelled("a");
    let a = t.start(&app);
    t.delete("sw/a");
    t.patch("sw/a", json!({"metadata": {"finalizers": null}}));
    wait_for("the finalizers to go", || {
        t.pods().iter().all(|pod| pod.json["metadata"]["finalizers"].is_null())
    });
    t.create("sw", &app.workload_manifest());
    t.wait_reason("a", "Ready", "Active");
    assert_eq!(t.wait_settled(&app).pod, a.pod);
}

#[test]
fn the_example_reads_its_role_and_acknowledges() {
    let t = Scenario::shared();
    t.kubectl("apply -f examples/label.yaml");
    wait_for("a standby", || t.status("reporter")["standbys"] == 1);
    let working = || {
        let status = t.status("reporter");
        let (pod, token) = (status["activePod"].as_str().unwrap().to_owned(), &status["token"]);
        wait_for("work in the log", || t.logs(&pod).contains(&format!("working with token {token}")));
        (t.pod(&pod), token.clone())
    };
    let (a, token) = working();
    // Under this budget only an acknowledgement can finish the handoff.
    t.create("poddisruptionbudget", &budget("reporter", 0));
    t.singleton("handoff reporter").success();
    assert_ne!(working().0.name, a.name);
    wait_for("the old pod's last line", || t.logs(&a.name).ends_with(&format!("released {token}\n")));
}
