//! Random faults against several workloads at once. `make chaos` runs this for longer.
//!
//! `CHAOS_SECONDS` sets the time, and `CHAOS_CHANGES` a number of changes of holder that ends the run sooner.
//! `CHAOS_SVG` names the timeline's file. `CHAOS_SEED` fixes the order of the faults, but cannot repeat a real
//! cluster's timing.

mod faults;
mod timeline;

use std::collections::BTreeMap;
use std::time::Duration;

use http::Method;

use crate::support::*;
use faults::Lane;

/// A tolerance that some outages here exceed, and that bounds the wait after a deleted Lease.
const TOLERANCE: &str = "20s";

fn workloads() -> [App; 10] {
    let guarded = |app: App| app.replicas(3).spec(json!({"outageTolerance": TOLERANCE}));
    [
        guarded(App::gate("gate")).http(),
        guarded(App::gate("lone")).replicas(1),
        guarded(App::gate("slow")).http().args("--boot 3").spec(json!({"startTimeout": "10s"})).replicas(1),
        guarded(App::gate("stubborn")).args("--ignore-term --fork").grace(1),
        guarded(App::gate("draining")).args("--drain 0.5").pre_stop(0).replicas(2),
        guarded(App::gate("stateful")).stateful_set(),
        guarded(App::gate("fast")).spec(json!({"failoverTime": "2s"})),
        App::gate("plain").replicas(3).spec(json!({"outageTolerance": "0s"})),
        guarded(App::notify("notify")),
        App::labelled("label").replicas(3),
    ]
}

/// The kubelet waits longer after each restart, up to minutes, which would leave no pod to fail over to.
fn replace_restarted_pods(t: &Scenario, app: &App) {
    let backing_off = |pod: &Pod| pod.restarts > 1 && !pod.ready && !pod.terminating;
    for pod in t.pods_of(&app.name).into_iter().filter(backing_off) {
        // The API server may be down; the next round tries again.
        let _ = t.request(Method::DELETE, &pod.object(), &Value::Null);
    }
}

#[test]
fn random_faults_never_make_two_active() {
    let seed = setting("CHAOS_SEED").unwrap_or_else(|| fastrand::u32(..).into());
    let length = secs(setting("CHAOS_SECONDS").unwrap_or(60));
    let t = Scenario::alone();
    t.allow_slow_exits();
    t.report("chaos seed", seed);
    let apps = workloads();
    t.start_all(&apps);

    let (began, mut seeds) = (now(), fastrand::Rng::with_seed(seed));
    let targets = std::iter::once(None).chain(apps.iter().map(Some));
    let mut lanes: Vec<Lane> = targets.map(|app| Lane::new(&t, app, seeds.fork())).collect();
    let changes = || apps.iter().map(|app| changes_of_holder(&t, app)).sum::<u64>();
    let enough = setting("CHAOS_CHANGES").unwrap_or(u64::MAX);
    let done = || now() > began + length || changes() >= enough;
    std::thread::scope(|threads| {
        for lane in &mut lanes {
            threads.spawn(|| lane.run_until(done));
        }
    });
    let length = length.min(now() - began);
    t.restore();
    let recovered = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        apps.iter().for_each(|app| recover(&t, app))
    }));

    let terms = apps.each_ref().map(|app| t.journal(&app.name).terms);
    let changes = changes();
    let mut tally = BTreeMap::new();
    for (kind, _) in lanes.iter().flat_map(|lane| &lane.faults) {
        *tally.entry(kind.name).or_default() += 1;
    }
    t.report("chaos faults", &tally);
    let faults: usize = tally.values().sum();
    let violations = t.violations();
    let verdict = format!(
        "{}: {changes} changes of holder, {} violations, {faults} faults in {} s, seed {seed}",
        if violations.is_empty() && recovered.is_ok() { "PASS" } else { "FAIL" },
        violations.len(),
        length.as_secs(),
    );
    t.report("chaos", format_args!("{verdict}"));
    if let Some(file) = std::env::var_os("CHAOS_SVG") {
        std::fs::write(file, timeline::draw(&verdict, began..now(), &lanes, &terms)).unwrap();
    }
    assert!(recovered.is_ok(), "a workload did not recover once the faults had ended");
    assert!(changes >= length.as_secs() / 10, "too little happened for a verdict");
}

fn changes_of_holder(t: &Scenario, app: &App) -> u64 {
    t.journal(&app.name).terms.windows(2).filter(|two| two[0].pod != two[1].pod).count() as u64
}

fn recover(t: &Scenario, app: &App) {
    // The API server may have been down when a bad release was to be taken back.
    t.patch(&app.owner_name(), faults::release(false));
    let mut has_rolled_forward = false;
    wait_for(&format!("{} to have all its pods again", app.name), || {
        replace_restarted_pods(t, app);
        let stall = t.condition(&format!("sw/{}", app.name), "RolloutStalled");
        let message = stall["message"].as_str().unwrap_or_default();
        let is_our_doing = faults::FAILED_TRIALS.iter().any(|cause| message.contains(cause));
        if is_our_doing && !std::mem::replace(&mut has_rolled_forward, true) {
            t.report(&format!("{} is rolled forward", app.name), message);
            t.roll(&app.owner_name());
        }
        t.is_rolled_out(&app.owner_name())
    });
    let term = t.wait_settled(app);
    t.assert_undisturbed(&term, Duration::ZERO);
}
