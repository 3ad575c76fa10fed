//! A holder that misses its deadline is dead before anyone else starts.

use std::fs;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::process::Stdio;

use nix::sys::signal::kill;
use nix::unistd::Pid;
use singleton_operator::api::{Mode, SingletonWorkloadSpec};

use super::plain_lease;
use crate::support::*;

/// dumb-init starts its child in a new session, and tini in a new group.
const WRAPPERS: [(&str, &[&str]); 4] = [
    ("direct", &[]),
    ("script", &["sh", "-c", r#""$0" "$@" & wait"#]),
    ("dumb-init", &["dumb-init"]),
    ("tini", &["tini", "-s", "--"]),
];

/// These tests run on an emulated processor too, where leases must be longer.
fn span(seconds: u64) -> String {
    format!("{}s", stretched(secs(seconds)).as_secs())
}

/// With the default timings, stretched.
fn gate(name: &str) -> App {
    let defaults = SingletonWorkloadSpec::new(Mode::Gate);
    let [failover, lease] =
        [defaults.failover_time(), defaults.lease_duration()].map(|it| span(it.as_secs()));
    App::gate(name).spec(json!({"failoverTime": failover, "leaseDuration": lease}))
}

#[test]
fn a_cut_off_app_that_ignores_sigterm_and_forks_is_dead_before_its_successor_starts() {
    let t = Scenario::shared();
    let app = gate("stubborn").args("--ignore-term --fork").busybox().grace(1);
    let a = t.start(&app);
    t.keep_pods("stubborn");
    t.wait_witnesses(&app, 1);
    let pod = t.pod(&a.pod);
    t.cut(&pod);
    t.wait_successor(&a);
    assert!(!pod.runs("/test-app"));
    assert!(t.journal("stubborn").find(&a.pod, "signal TERM").is_some(), "the app got no notice");
    assert!(super::call_api(&t, &a.pod, "GET /v1/role").contains(r#""role":"standby","token":null"#));
    assert!(t.logs(&a.pod).contains("not renewed in time"));
    assert_eq!(t.pod(&a.pod).restarts, 0);
}

#[test]
fn the_kernel_kills_the_app_of_a_stopped_agent() {
    let t = Scenario::shared();
    let a = t.start(&plain_lease(gate("hung").args("--fork"), &span(4)));
    t.keep_pods("hung");
    let pod = t.pod(&a.pod);
    let agents = pod.processes().into_iter().filter(|process| process.command.starts_with("/.singleton"));
    assert_eq!(agents.inspect(|agent| t.pause(agent)).count(), 2);
    let paused = now();
    // The successor may be the standby, or this pod once its container has restarted.
    let b = t.wait_successor(&a);
    let lived = t.journal("hung").latest(&a).end.saturating_sub(paused);
    assert!(lived < stretched(secs(4)), "the app outlived its lease: {lived:?}");
    wait_for("the container to restart", || t.pod(&a.pod).restarts == 1);
    t.assert_undisturbed(&b, secs(1));
}

#[test]
fn a_frozen_app_never_acts_again() {
    let t = Scenario::shared();
    t.allow_slow_exits();
    let apps =
        WRAPPERS.map(|(name, wrapper)| plain_lease(gate(name).under(wrapper).args("--fork"), &span(6)));
    let terms = t.start_all(&apps);
    apps.iter().for_each(|app| t.keep_pods(&app.name));
    let inits = terms.each_ref().map(|term| t.freeze(&t.pod(&term.pod)));
    let successors = terms.each_ref().map(|term| t.wait_successor(term));
    for ((a, b), init) in terms.iter().zip(successors).zip(inits) {
        // On an emulated processor, four restarts at once stall the API server for longer than a lease allows.
        // An error means that the container is gone.
        let _ = init.set_frozen(false);
        wait_for("the container to restart", || t.pod(&a.pod).restarts == 1);
        assert!(t.journal(&a.app).latest(a).end < b.start, "{} acted after the thaw", a.pod);
        t.assert_undisturbed(&b, millis(100));
    }
}

/// Cuts the holders off, and waits until nothing of their apps is left. The scenario's end judges the acts.
fn cut_off_and_outlast(t: &Scenario, apps: &[App]) {
    let cut_off = |app: &App| {
        let term = wait_for("a holder", || t.journal(&app.name).terms.last().cloned());
        let pod = t.pod(&term.pod);
        let processes = pod.processes();
        t.cut(&pod);
        (term, pod, processes)
    };
    for (term, pod, before) in apps.iter().map(cut_off).collect::<Vec<_>>() {
        t.wait_successor(&term);
        let is_old_app = |now: &Process| {
            !now.command.starts_with("/.singleton") && before.iter().any(|old| old.pid == now.pid)
        };
        wait_for("the old app to be gone", || !pod.processes().iter().any(is_old_app));
    }
}

fn throttled_apps_never_act_beside_their_successors(limit: &str, threads: u32) {
    let t = Scenario::shared();
    t.allow_slow_exits();
    let apps = WRAPPERS.map(|(name, wrapper)| {
        gate(name).under(wrapper).args("--ignore-term").throttled(limit, threads).grace(1)
    });
    // Such a holder may lose the role by itself, and so leave the next one without a standby for a while.
    let apps = apps.map(|app| app.spec(json!({"outageTolerance": span(15)})));
    apps.iter().for_each(|app| t.deploy(app));
    apps.iter().for_each(|app| t.wait_witnesses(app, 1));
    cut_off_and_outlast(&t, &apps);
}

#[test]
fn throttled_to_50m_with_64_threads_an_app_never_acts_beside_its_successor() {
    throttled_apps_never_act_beside_their_successors("50m", 64);
}

#[test]
fn throttled_to_100m_with_256_threads_an_app_never_acts_beside_its_successor() {
    throttled_apps_never_act_beside_their_successors("100m", 256);
}

#[test]
fn throttling_does_not_cost_the_role() {
    let t = Scenario::shared();
    let app = gate("busy").throttled("100m", 32).grace(1);
    let a = t.start(&app);
    t.wait_witnesses(&app, 1);
    t.assert_undisturbed(&a, stretched(secs(15)));
    assert_eq!(t.journal("busy").terms.len(), 1);
}

#[test]
fn on_an_overloaded_node_an_app_without_a_cpu_request_never_acts_beside_its_successor() {
    let t = Scenario::alone();
    t.allow_slow_exits();
    let app = gate("meek").under(WRAPPERS[1].1).args("--ignore-term --spin 16").grace(1);
    let a = t.start(&app);
    t.wait_witnesses(&app, 1);
    let neighbour =
        App::gate("greedy").args("--spin 4").grace(1).pod(json!({"nodeName": t.pod(&a.pod).node}));
    let neighbour = neighbour.metadata(json!({"labels": {"singleton.rs/workload": null}}));
    let neighbour = neighbour.container(json!({"resources": {"requests": {"cpu": "1"}}}));
    t.create("pod", &neighbour.pod_manifest(&t, "greedy"));
    wait_for("the load", || t.journal("greedy").current());
    let pod = t.pod(&a.pod);
    t.cut(&pod);
    let b = t.wait_successor(&a);
    t.force_delete("pod/greedy");
    wait_for("the old app to be gone", || !pod.runs("/test-app"));
    assert!(t.journal("meek").latest(&a).end < b.start);
}

#[test]
fn a_scripts_children_die_when_both_lock_processes_are_killed() {
    let t = Scenario::shared();
    let user = t.user("user");
    let script = "test-app --fork & echo $PPID >worker; wait";
    let lock = || {
        let line =
            format!("TEST_JOURNAL=job.log exec singleton lock job --lease {} -- sh -c '{script}'", span(3));
        Background(user.command(&line).stdin(Stdio::null()).spawn().unwrap())
    };
    let first = lock();
    let a = wait_for("the first holder", || t.journal("job").current());
    let worker =
        wait_for("the worker", || fs::read_to_string(t.directory.join("worker")).ok()?.trim().parse().ok());
    let _second = lock();
    t.assert_undisturbed(&a, secs(1));
    // Stopped first, so that the parent cannot act on the worker's death.
    let both = [first.0.id().cast_signed(), worker].map(Pid::from_raw);
    for signal in [Signal::SIGSTOP, Signal::SIGKILL] {
        both.into_iter().for_each(|pid| _ = kill(pid, signal));
    }
    let b = t.wait_successor(&a);
    t.assert_undisturbed(&b, millis(200));
    assert!(t.journal("job").latest(&a).end < b.start);
}

#[test]
fn a_blocked_log_pipe_does_not_stall_the_agent() {
    let t = Scenario::shared();
    let app = gate("mute");
    let a = t.start(&app);
    let pod = t.pod(&a.pod);
    t.pause(&pod.init().parent());
    let stderr = format!("/proc/{}/fd/2", pod.init().pid);
    let mut pipe = fs::File::options().write(true).custom_flags(libc::O_NONBLOCK).open(stderr).unwrap();
    while pipe.write(b"\n").is_ok() {}
    t.ask_handoff("mute", "next");
    t.wait_successor(&a);
    assert!(t.journal("mute").find(&a.pod, "stop").is_some(), "the app was killed, and not asked to stop");
    assert!(t.journal("mute").gap_after(&a) < stretched(secs(2)), "the Lease was not released, but ran out");
}
