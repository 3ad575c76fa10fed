//! Mishaps with the objects that a workload rests on, and a slow API server.

use std::net::TcpListener;
use std::time::Duration;

use crate::support::*;

/// How long any of these may leave nobody active.
const PROMPTLY: Duration = secs(15);

#[track_caller]
fn assert_succeeded_promptly(t: &Scenario, what: &str, term: &Term) {
    t.wait_successor(term);
    let gap = t.journal(&term.app).gap_after(term);
    t.report(&format!("{what}: nobody was active for"), gap);
    assert!(gap < PROMPTLY, "it took {gap:?}");
}

/// The object as a backup tool would restore it.
fn exported(t: &Scenario, object: &str) -> Value {
    let mut object = t.get(object);
    let metadata = object["metadata"].as_object_mut().unwrap();
    metadata.retain(|field, _| ["name", "labels", "annotations"].contains(&field.as_str()));
    object
}

/// Someone else's admission webhook, which never answers about updates in the test's namespace.
struct HangingWebhook<'a>(&'a Scenario, #[expect(dead_code, reason = "held open")] TcpListener);

impl<'a> HangingWebhook<'a> {
    fn new(t: &'a Scenario, group: &str, resource: &str, seconds: u32) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let webhook = json!({
            "name": "hanging.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None",
            "failurePolicy": "Ignore", "timeoutSeconds": seconds,
            "clientConfig": {"url": format!("https://{}", listener.local_addr().unwrap())},
            "rules": [{"apiGroups": [group], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": [resource]}],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": t.namespace}},
        });
        t.create(
            "validatingwebhookconfiguration",
            &json!({"metadata": {"name": t.namespace}, "webhooks": [webhook]}),
        );
        Self(t, listener)
    }
}

impl Drop for HangingWebhook<'_> {
    fn drop(&mut self) {
        self.0.delete(&format!("validatingwebhookconfiguration/{}", self.0.namespace));
    }
}

#[test]
fn deleting_every_pod_by_force_waits_only_for_the_apps_stop() {
    let t = Scenario::shared();
    let app = App::gate("forced").replicas(3).args("--drain 5").grace(30);
    let term = t.start(&app);
    t.wait_witnesses(&app, 2);
    t.kubectl("delete pod --all --force --wait=false");
    assert_succeeded_promptly(&t, "every pod deleted by force", &term);
}

#[test]
fn a_deleted_pod_goes_while_a_lost_lease_is_waited_out() {
    let t = Scenario::shared();
    let pod = t.pod(&t.start(&App::gate("lost").replicas(1).grace(5)).pod);
    t.cut_api(&pod);
    t.delete("lease/lost");
    t.wait_reason("lost", "Blocked", "HolderUnknown");
    t.delete(&pod.object());
    t.wait_gone(&pod.object());
    assert_eq!(t.condition("sw/lost", "Blocked")["reason"], "HolderUnknown");
    assert_eq!(t.journal("lost").terms.len(), 1);
}

#[test]
fn pods_whose_service_account_was_created_again_are_replaced() {
    let t = Scenario::shared();
    let account = json!({"metadata": {"name": "own"}});
    t.create("serviceaccount", &account);
    let term = t.start(&App::gate("orphan").pod(json!({"serviceAccountName": "own"})));
    // Creation times count whole seconds.
    t.assert_undisturbed(&term, secs(1));
    t.delete("serviceaccount/own");
    assert!(t.wait_reason("orphan", "Blocked", "AccountMissing").contains("service account own"));
    t.create("serviceaccount", &account);
    assert_succeeded_promptly(&t, "the service account created again", &term);
}

#[test]
fn a_lease_that_is_restored_into_another_namespace_is_free_there() {
    let t = Scenario::shared();
    let app = App::gate("restored").replicas(1);
    let original = t.start(&app);
    wait_for("the long lease", || t.record("restored")["terms"]["durationMs"] == 300_000);

    let copy = t.neighbour();
    copy.create("lease", &exported(&t, "lease/restored"));
    let began = now();
    let term = copy.start(&app);
    t.report("a restored namespace: its app ran after", term.start - began);
    assert!(term.start - began < PROMPTLY && term.token > original.token);
    t.assert_undisturbed(&original, Duration::ZERO);
}

#[test]
fn an_old_export_over_the_live_lease_moves_neither_the_role_nor_the_label() {
    let t = Scenario::shared();
    let app = App::gate("live");
    let first = t.start(&app);
    t.wait_witnesses(&app, 1);
    let export = exported(&t, "lease/live");
    t.ask_handoff("live", "next");
    t.wait_successor(&first);
    let second = t.wait_settled(&app);
    wait_for("the status to follow", || t.status("live")["token"] == second.token);

    t.patch("lease/live", export);
    holds_for(secs(5), "the holder has the label", || t.pod(&second.pod).role == "active");
    wait_up_to(secs(20), "the holder to take the Lease back", || {
        t.record("live")["holder"]["held"]["member"]["name"] == second.pod.as_str()
    });
    t.assert_undisturbed(&second, Duration::ZERO);
}

#[test]
fn lease_writes_of_three_seconds_stop_no_holder_and_let_a_standby_claim() {
    let t = Scenario::shared();
    let app = App::gate("slow").replicas(3).grace(30);
    let term = t.start(&app);
    t.wait_witnesses(&app, 2);
    let _webhook = HangingWebhook::new(&t, "coordination.k8s.io", "leases", 3);
    wait_for("writes to be slow", || {
        let began = now();
        t.annotate("lease/slow", "test/touched", &format!("{began:?}"));
        now() - began >= secs(3)
    });

    let standby = t.standbys("slow").remove(0);
    t.delete(&standby.object());
    t.wait_gone(&standby.object());
    t.assert_undisturbed(&term, secs(5));
    t.delete(&format!("pod/{}", term.pod));
    assert_succeeded_promptly(&t, "with writes of 3 s, the holder deleted", &term);
}

#[test]
fn a_write_that_hangs_is_named_in_the_status() {
    let t = Scenario::shared();
    let _webhook = HangingWebhook::new(&t, "", "pods", 30);
    t.deploy(&App::gate("hung").replicas(1));
    let message = t.wait_reason("hung", "Blocked", "WriteRefused");
    assert!(message.contains("pod hung-") && message.contains("no answer"), "{message}");
    wait_for("the status to name the holder", || t.status("hung")["activePod"].is_string());
}

#[test]
fn the_controller_follows_a_restored_etcd() {
    let t = Scenario::exclusive();
    let term = t.start(&App::gate("kept").replicas(1));
    // The restore would bring back half of an earlier test.
    t.wait_earlier_tests_gone();
    t.harness("etcd-save").success();
    // The watches get so far ahead that the restored etcd will not catch up with them during the test.
    (0..400).for_each(|count| t.annotate("serviceaccount/default", "test/count", &count.to_string()));
    t.patch("sw/kept", json!({"spec": {"leaseDuration": "11s"}}));
    wait_for("the newer spec", || t.record("kept")["timings"]["leaseDurationMs"] == 11_000);

    t.restore_etcd();
    let back = now();
    let generation =
        t.patch("sw/kept", json!({"spec": {"leaseDuration": "12s"}}))["metadata"]["generation"].take();
    wait_up_to(PROMPTLY, "the controller to act on a change", || {
        t.status("kept")["observedGeneration"] == generation
            && t.record("kept")["timings"]["leaseDurationMs"] == 12_000
    });
    t.report("from a restored etcd to the controller's next write", now() - back);
    wait_up_to(PROMPTLY, "the app to be active", || {
        let current = t.journal("kept").current();
        current.is_some_and(|current| current.pod == term.pod)
            && t.status("kept")["activePod"] == term.pod.as_str()
    });
}
