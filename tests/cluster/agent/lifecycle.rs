//! A gated app is started, signalled and stopped as the kubelet would do it.

use super::{call_api, events, last_exit_code, plain_lease};
use crate::support::*;

#[test]
fn a_drain_longer_than_the_lease_is_waited_for() {
    let t = Scenario::shared();
    let app = plain_lease(App::gate("slow").args("--drain 12").pre_stop(1).grace(25), "8s");
    let a = t.start(&app);
    t.delete(&format!("pod/{}", a.pod));
    let b = t.wait_successor(&a);
    let stopping = events(&t, &a, &["pre-stop", "signal", "stop"]);
    assert_eq!(stopping, ["pre-stop", "pre-stop-done", "signal TERM", "stop"]);
    let gap = t.journal("slow").gap_after(&a);
    assert!(gap < secs(2), "the Lease was not released, but ran out: {gap:?}");

    t.wait_settled(&app);
    let standby = t.standbys("slow").remove(0);
    t.delete(&standby.object());
    t.wait_gone(&standby.object());
    assert_eq!(t.journal("slow").events(&standby.name), [""; 0], "a standby ran the app or a hook");
    t.assert_undisturbed(&b, millis(100));
}

#[test]
fn a_step_down_runs_the_hooks_and_stands_by_without_a_restart() {
    let t = Scenario::shared();
    let post_start =
        json!({"lifecycle": {"postStart": {"exec": {"command": ["/test-app", "note", "post-start"]}}}});
    let app = App::gate("turns").args("--ignore-term").pre_stop(1).container(post_start).grace(3).busybox();
    let a = t.start(&app);
    t.keep_pods("turns");
    t.singleton("handoff turns").success();
    let b = t.wait_successor(&a);
    assert_ne!(b.pod, a.pod);
    let hooks = ["post-start", "pre-stop", "signal"];
    assert_eq!(events(&t, &a, &hooks), ["post-start", "pre-stop", "pre-stop-done", "signal TERM"]);
    let asked = t.journal("turns").find(&a.pod, "pre-stop").unwrap().at;
    assert!(t.journal("turns").latest(&a).end - asked > millis(2500), "the grace period was cut short");

    assert!(call_api(&t, &a.pod, "POST /v1/step-down").contains(" 409 "));
    assert!(t.pods().iter().all(|pod| pod.restarts == 0));
    assert!(call_api(&t, &b.pod, "POST /v1/step-down").contains(" 202 "));
    assert_eq!(t.wait_successor(&b).pod, a.pod);
    assert_eq!(t.http_get(&t.pod(&a.pod).ips[0], 9748, "/v1/role"), None, "the API is not on loopback only");
    let metrics = t.http_get(&t.pod(&a.pod).ips[0], 9747, "/metrics").unwrap();
    assert!(metrics.contains("singleton_agent_active 1"), "{metrics}");
}

#[test]
fn every_signal_arrives_and_the_exit_code_is_the_apps() {
    let t = Scenario::shared();
    let app = App::gate("signals").replicas(3);
    let a = t.start(&app);
    t.keep_pods("signals");
    for (sent, signal) in
        [Signal::SIGHUP, Signal::SIGHUP, Signal::SIGUSR1, Signal::SIGTERM].into_iter().enumerate()
    {
        t.pod(&a.pod).init().signal(signal);
        wait_for("the signal to arrive", || events(&t, &a, &["signal"]).len() == sent + 1);
    }
    assert_eq!(events(&t, &a, &["signal"]), ["signal HUP", "signal HUP", "signal USR1", "signal TERM"]);
    assert_eq!(last_exit_code(&t, &a.pod, 0), 0);

    let b = t.wait_successor(&a);
    t.exit_app(&b.pod, 3);
    assert_eq!(last_exit_code(&t, &b.pod, 0), 3);

    let c = t.wait_successor(&b);
    assert!(t.journal("signals").gap_after(&b) < secs(3), "a crash did not release the Lease");
    let restarts = u64::from(c.pod == a.pod);
    wait_for("the restart to be reported", || t.pod(&c.pod).restarts == restarts);
    t.pod(&c.pod).process("/test-app").signal(Signal::SIGKILL);
    assert_eq!(last_exit_code(&t, &c.pod, restarts), 137);
}

#[test]
fn a_slow_app_gets_its_startup_allowance_however_long_it_stood_by() {
    let t = Scenario::shared();
    let probe = |path: &str, failures: u32| json!({"httpGet": {"path": path, "port": "http"}, "periodSeconds": 1, "timeoutSeconds": 5, "failureThreshold": failures});
    let probes = json!({"startupProbe": probe("/live", 12), "livenessProbe": probe("/live", 2)});
    let app =
        App::gate("boots").http().args("--boot 8").container(probes).spec(json!({"unreadyTimeout": "2s"}));
    let a = t.start(&app);
    wait_for("the app to listen", || t.journal("boots").find(&a.pod, "listening"));
    // By the end of this, the standby has waited for longer than the whole allowance.
    t.assert_undisturbed(&a, secs(5));
    t.ask_handoff("boots", "next");
    let b = t.wait_successor(&a);
    wait_for("the promoted pod to turn unready", || !t.pod(&b.pod).ready);
    wait_for("the app to be ready", || {
        t.journal("boots").find(&b.pod, "listening").is_some() && t.pod(&b.pod).ready
    });
    t.assert_undisturbed(&b, secs(1));
    assert!(t.pods().iter().all(|pod| pod.restarts == 0));

    t.wait_settled(&app);
    t.set_ready(&b.pod, false);
    assert_ne!(t.wait_successor(&b).pod, b.pod);
}

#[test]
fn a_slow_app_with_only_a_readiness_probe_is_left_to_boot() {
    let t = Scenario::shared();
    let app = App::gate("jvm").http().args("--boot 9").spec(json!({"unreadyTimeout": "1s"}));
    t.start(&app);
    wait_for("the app to listen", || t.journal("jvm").find(&t.journal("jvm").current()?.pod, "listening"));
    t.assert_undisturbed(&t.wait_settled(&app), secs(2));
    assert_eq!(t.journal("jvm").terms.len(), 1);
}

#[test]
fn an_app_that_drops_privileges_gets_its_stop_signal_once() {
    let t = Scenario::shared();
    let hardened = json!({"securityContext": {"capabilities": {"drop": ["ALL"], "add": ["SETUID"]}}});
    let signal = json!({"annotations": {"singleton.rs/stop-signal": "SIGINT"}});
    let app = App::gate("gosu").args("--user 999 --drain 5").container(hardened).metadata(signal);
    let a = t.start(&app);
    t.annotate("sw/gosu", "singleton.rs/handoff", "next");
    wait_for("the stop signal", || !events(&t, &a, &["signal"]).is_empty());
    t.delete(&format!("pod/{}", a.pod));
    t.wait_successor(&a);
    assert_eq!(events(&t, &a, &["signal", "stop"]), ["signal INT", "stop"]);
}

#[test]
fn a_standby_that_is_stopped_does_not_pass_for_a_finished_job() {
    let t = Scenario::shared();
    let app = App::gate("job").spec(json!({"suspend": true})).pod(json!({"restartPolicy": "Never"}));
    t.create("sw", &app.workload_manifest());
    t.create("pod", &app.pod_manifest(&t, "job"));
    wait_for("the pod to stand by", || t.pods_of("job").iter().any(|pod| pod.ready));
    t.pod("job").init().signal(Signal::SIGTERM);
    assert_eq!(last_exit_code(&t, "job", 0), 143);
}

#[test]
fn an_app_that_signals_its_process_group_stands_by_without_a_restart() {
    let t = Scenario::shared();
    let script = r#"trap 'trap "" TERM; kill 0; wait; exit' TERM; /test-app & wait"#;
    let a = t.start(&App::gate("group").busybox().container(json!({"command": ["sh", "-c", script]})));
    t.keep_pods("group");
    t.singleton("handoff group").success();
    t.assert_undisturbed(&t.wait_successor(&a), secs(2));
    assert_eq!(events(&t, &a, &["signal"]), ["signal TERM"]);
    assert!(t.pods().iter().all(|pod| pod.restarts == 0));
}

#[test]
fn a_failed_post_start_hook_ends_the_container_and_passes_the_role_on() {
    let t = Scenario::shared();
    let check = r#"until grep -q "$SINGLETON_TOKEN start" "$TEST_JOURNAL"; do sleep 0.1; done; echo hunter2; /test-app check live"#;
    let hook = json!({"lifecycle": {"postStart": {"exec": {"command": ["sh", "-c", check]}}}});
    let a = t.start(&App::gate("hooked").busybox().container(hook));
    t.keep_pods("hooked");
    let standby = t.standbys("hooked").remove(0).name;
    t.set_live(&standby, false);
    t.ask_handoff("hooked", "next");
    let b = t.wait_successor(&a);
    assert_eq!(b.pod, standby);
    wait_for("the role to pass on", || t.journal("hooked").current().is_some_and(|term| term.pod == a.pod));
    wait_for("the container to restart", || t.pod(&standby).restarts > 0);
    let status =
        wait_for("the cause", || Some(t.status("hooked").to_string()).filter(|it| it.contains("postStart")));
    assert!(!status.contains("hunter2"), "{status}");
}

#[test]
fn a_deleted_app_that_outlasts_its_grace_period_is_succeeded() {
    let t = Scenario::shared();
    let app = App::gate("deaf").args("--ignore-term").pre_stop(60).grace(3);
    let a = t.start(&app);
    t.wait_witnesses(&app, 1);
    t.delete(&format!("pod/{}", a.pod));
    t.wait_successor(&a);
    let asked = t.journal("deaf").find(&a.pod, "pre-stop").unwrap().at;
    assert!(t.journal("deaf").latest(&a).end - asked > secs(2), "the grace period was cut short");
}
