//! Each term is as clean as a fresh container, and hooks and sidecars work as they do in a plain pod.

use super::{Lineup, exec, script};
use crate::support::*;

const IDLE: &str = "sleep 600 & while :; do wait; done";

/// Its preStop hook leaves a file that fails its readiness probe.
fn marking(name: &str) -> App {
    let mut probe = exec("test ! -e /tmp/leaving");
    json_patch::merge(&mut probe, &json!({"periodSeconds": 1, "timeoutSeconds": 5}));
    let hooks = json!({"lifecycle": {"preStop": exec("touch /tmp/leaving")}, "readinessProbe": probe});
    App::gate(name).busybox().container(hooks)
}

/// `HANDOFFS` sets their number.
#[test]
fn handoffs_in_a_row_each_start_in_a_fresh_pod() {
    let t = Scenario::shared();
    let (app, count) = (marking("marked"), setting("HANDOFFS").unwrap_or(4));
    t.start(&app);
    for _ in 0..count {
        t.singleton("handoff marked").success();
        assert!(t.pods().iter().all(|pod| pod.restarts == 0));
    }
    let mut pods: Vec<_> = t.journal("marked").terms.into_iter().map(|term| term.pod).collect();
    pods.sort();
    pods.dedup();
    assert_eq!(pods.len() as u64, count + 1);
}

#[test]
fn a_pod_that_cannot_be_replaced_gets_a_fresh_container() {
    let t = Scenario::shared();
    let [lone, _] = t.start_all(&[marking("lone").replicas(1), marking("kept")]);
    t.singleton("suspend lone").success();
    t.singleton("resume lone").success();
    assert_eq!(t.wait_successor(&lone).pod, lone.pod);

    t.keep_pods("kept");
    let names = || t.pods_of("kept").into_iter().map(|pod| (pod.name, pod.terminating)).collect::<Vec<_>>();
    let before = names();
    t.singleton("handoff kept").success();
    t.singleton("handoff kept").success();
    assert_eq!(names(), before, "the budget was not respected");
}

#[test]
fn a_hook_that_signals_pid_1_reaches_the_app() {
    let t = Scenario::shared();
    let app = |name: &str| {
        let traps = format!(
            "trap 'echo quiet >>/journal/{name}' TSTP; trap 'echo stop >>/journal/{name}; exit' TERM"
        );
        // Nothing handles TTIN, which must not stop the app.
        let hook = exec("kill -TTIN 1; kill -TSTP 1; sleep 1; kill -TERM 1; sleep 20");
        script(name, &format!("{traps}; {IDLE}")).container(json!({"lifecycle": {"preStop": hook}}))
    };
    let lineup = Lineup::start(&t, app, &[2]);
    // Without an owner the pod stays, which shows that its container does.
    let old = lineup.serving(&lineup.apps[1]);
    t.kubectl("delete deployment,replicaset --all --cascade=orphan");
    t.delete(&lineup.serving(&lineup.apps[0]).object());
    t.singleton("handoff guarded-2").success();
    let heard = |name: &str| std::fs::read_to_string(t.directory.join(name)).unwrap_or_default();
    wait_for("the plain app's stop", || heard("plain") == "quiet\nstop\n");
    assert_eq!(heard("guarded-2"), heard("plain"));
    assert!(old.runs("/.singleton") && t.pod(&old.name).restarts == 0, "the pod does not stand by");
}

#[test]
fn a_sidecar_that_needs_the_app_stalls_only_a_rollout_of_several_replicas() {
    let t = Scenario::shared();
    let app = |name: &str| {
        let mut probe = exec("test -e /run/app");
        json_patch::merge(&mut probe, &json!({"periodSeconds": 1, "timeoutSeconds": 5}));
        let mounts = json!([{"name": "run", "mountPath": "/run"}]);
        let sidecar = json!({
            "name": "exporter", "image": "localhost/test-app:busybox", "volumeMounts": mounts,
            "command": ["sh", "-c", format!("trap exit TERM; {IDLE}")], "readinessProbe": probe,
        });
        script(name, &format!("touch /run/app; trap exit TERM; {IDLE}"))
            .container(json!({"volumeMounts": mounts}))
            .pod(json!({"containers": [sidecar], "volumes": [{"name": "run", "emptyDir": {}}]}))
            .spec(json!({"container": "app"}))
    };
    t.deploy(&app("several"));
    let lineup = Lineup::start(&t, app, &[1]);
    lineup.release(|app| app.env("VERSION", "2"));
    lineup.settle();
    assert!(t.wait_reason("several", "RolloutStalled", "StandbyUnready").contains("container exporter"));
}
