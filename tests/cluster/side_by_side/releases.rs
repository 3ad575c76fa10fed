//! A bad release stalls the rollout, and the old revision serves again by itself.

use super::{Lineup, python, script, server};
use crate::support::*;

impl Lineup<'_> {
    /// Waits until each guarded app has turned the release back for this cause, and checks that all stalled.
    #[track_caller]
    fn assert_turned_back(&self, cause: &str) {
        let t = self.t;
        for app in self.guarded() {
            let condition = || t.condition(&format!("sw/{}", app.name), "RolloutStalled");
            wait_for(cause, || condition()["message"].as_str().is_some_and(|text| text.contains(cause)));
            t.wait_reason(&app.name, "Ready", "Active");
            let is_announced = |event: &Value| {
                let message = event["message"].as_str().unwrap_or_default();
                event["involvedObject"]["name"] == *app.name
                    && event["type"] == "Warning"
                    && message.contains(cause)
            };
            wait_for("a Warning Event", || t.list("event").iter().any(is_announced));
        }
        assert!(self.apps.iter().all(|app| !t.is_rolled_out(&app.owner_name())), "a rollout claims success");
    }
}

#[test]
fn a_release_that_crashes_is_turned_back_and_can_be_undone() {
    let t = Scenario::shared();
    let lineup = Lineup::start(&t, |name| python(name, 1), &[1, 3]);
    let outcomes = lineup.under_traffic("a release that crashes", || {
        lineup.release(|app| app.env("VERSION", "2").env("BROKEN", "crash"));
        lineup.assert_turned_back("exited with code 3");
    });
    assert!(outcomes.iter().all(|outcome| outcome.last_answer == "1"), "{outcomes:#?}");

    let tokens =
        || lineup.guarded().iter().map(|app| t.status(&app.name)["token"].take()).collect::<Vec<_>>();
    let before = tokens();
    lineup.apps.iter().for_each(|app| drop(t.kubectl(&format!("rollout undo {}", app.owner_name()))));
    lineup.settle();
    assert_eq!(tokens(), before, "the failed revision was tried again, or the undo moved the role");
    wait_for("the failure to be forgotten", || t.condition("sw/guarded-1", "RolloutStalled").is_null());
}

#[test]
fn a_release_that_is_never_ready_is_turned_back_and_can_be_rolled_over() {
    let t = Scenario::shared();
    let nginx = |name: &str| server(name, "nginx:stock", 80, "/").spec(json!({"startTimeout": "8s"}));
    let lineup = Lineup::start(&t, nginx, &[1, 2]);
    let wrong_port = json!({"readinessProbe": {"httpGet": {"port": 81}}});
    lineup.under_traffic("a release that is never ready", || {
        lineup.release(|app| app.container(wrong_port.clone()));
        lineup.assert_turned_back("startTimeout of 8s; the readiness probe failed");
    });
    lineup.release(|app| app.env("VERSION", "3"));
    lineup.settle();
}

#[test]
fn a_good_release_goes_on_after_a_reboot_in_its_trial() {
    let t = Scenario::exclusive();
    let lineup = Lineup::start(&t, |name| python(name, 4).spread(), &[2]);
    let old: Vec<_> = t.pods().into_iter().map(|pod| pod.name).collect();
    lineup.release(|app| app.env("VERSION", "2"));
    let tried = wait_for("a trial", || t.active("guarded-2").filter(|pod| !old.contains(&pod.name)));
    t.power_off(&tried.node);
    t.power_on(&tried.node);
    lineup.settle();
    assert!(t.condition("sw/guarded-2", "RolloutStalled").is_null());
    assert!(lineup.under_traffic("afterwards", || {}).iter().all(|outcome| outcome.last_answer == "2"));
}

#[test]
fn a_stateful_set_and_a_daemon_set_without_probes_keep_their_old_pods() {
    let t = Scenario::shared();
    let app = |name: &str| {
        script(name, r#"test -z "$BROKEN" || { sleep 1; exit 4; }; trap exit TERM; sleep 600 & wait"#)
    };
    let ordered = json!({"podManagementPolicy": "OrderedReady"});
    let apps = vec![
        app("plain").replicas(1).plain(),
        app("stateful").stateful_set().owner(ordered),
        app("daemon").daemon_set(),
    ];
    let lineup = Lineup::of(&t, apps);
    // Without a probe Kubernetes takes the plain one for ready, and replaces it.
    lineup.guarded().iter().for_each(|app| t.deploy(&app.clone().env("BROKEN", "1")));
    t.deploy(&lineup.apps[0].clone().container(json!({"image": "localhost/missing"})));
    lineup.assert_turned_back("exited with code 4");
    for app in lineup.guarded() {
        assert!(t.active(&app.name).unwrap().runs("sleep 600"), "{} is down", app.name);
    }
}

#[test]
fn helm_rolls_a_failed_upgrade_back() {
    let t = Scenario::shared();
    t.create("sw", &App::gate("web").workload_manifest());
    let upgrade = |image: &str| {
        let values = format!(r"image={image},port=80,podLabels.singleton\.rs/workload=web");
        let flags = format!("-n {} --set {values} --wait --rollback-on-failure", t.namespace);
        let timeout = if image == "nginx:stock" { "90s" } else { "15s" };
        t.helm(&format!(
            "upgrade --install web tests/cluster/webhook/stock-chart {flags} --timeout {timeout}"
        ))
    };
    upgrade("nginx:stock").success();
    // Without its settings the test app exits at once.
    upgrade("test-app:stock").fails_with("rolled back");
    t.wait_reason("web", "Ready", "Active");
    assert!(t.active("web").unwrap().runs("nginx: master"));
}
