//! Planned handoffs and crashes: from the old process's last act to the new one's first.

use std::thread;
use std::time::Duration;

use crate::client_go::{self, Electors, Settings};
use crate::report::{Report, Times};
use crate::support::*;

const ROUNDS: usize = 9;
const SLOW_ROUNDS: usize = 5;
/// Lets the kubelets and controllers finish with one round before the next.
const REST: Duration = Duration::from_millis(400);

/// One write at a time, as far apart as the writes of a quiet cluster find its caches.
pub fn lease_write(t: &Scenario) -> Times {
    t.create("lease", &json!({"metadata": {"name": "yardstick"}}));
    let write = |round: u32| {
        thread::sleep(millis(20));
        let began = now();
        t.patch("lease/yardstick", json!({"spec": {"holderIdentity": round.to_string()}}));
        now() - began
    };
    let times = (0..101).map(write).collect();
    t.delete("lease/yardstick");
    times
}

/// Ends one term after another by `end`, and times the gaps.
fn gaps(t: &Scenario, app: &App, rounds: usize, end: impl Fn(&Term), after: impl Fn(&Term)) -> Times {
    let round = |_| {
        t.wait_steady(app);
        let old = wait_for("a running app", || t.journal(&app.name).current());
        thread::sleep(REST);
        end(&old);
        t.wait_successor(&old);
        after(&old);
        t.journal(&app.name).gap_after(&old)
    };
    (0..rounds).map(round).collect()
}

pub fn client_go_gaps(t: &Scenario, signal: Signal, rounds: [usize; 2]) -> [Times; 2] {
    let run = |settings: Settings, rounds| {
        let mut electors = Electors::start(t, settings);
        (0..rounds).map(|_| electors.failover(signal)).collect()
    };
    // They spend their time waiting, so they do not slow each other.
    thread::scope(|scope| {
        let tight = scope.spawn(|| run(client_go::TIGHT, rounds[1]));
        [run(client_go::DEFAULTS, rounds[0]), tight.join().unwrap()]
    })
}

pub fn measure(report: &mut Report) {
    let t = &Scenario::exclusive();
    let app = App::gate("gated").replicas(3).http();
    t.start(&app);
    let delete = |old: &Term| t.delete(&format!("pod/{}", old.pod));
    let wait_gone = |old: &Term| t.wait_gone(&format!("pod/{}", old.pod));
    let requested = gaps(t, &app, ROUNDS, |_| t.annotate("sw/gated", "singleton.rs/handoff", "next"), |_| {});
    let deleted = gaps(t, &app, ROUNDS, delete, wait_gone);
    // A pod that crashed is replaced, so that the kubelet's back-off does not thin out the line.
    let replace = |old: &Term| {
        delete(old);
        wait_gone(old);
    };
    let crashed = gaps(t, &app, ROUNDS, |old| t.exit_app(&old.pod, 1), replace);

    let unguarded = json!({"labels": {"singleton.rs/workload": null}});
    let lone = App::gate("lone")
        .replicas(1)
        .http()
        .metadata(unguarded)
        .owner(json!({"strategy": {"type": "Recreate"}}));
    // Its processes have no tokens.
    assert_eq!(t.violations(), [""; 0]);
    t.allow_overlap();
    t.apply(&lone.owner_manifest(t).to_string());
    let recreated = gaps(t, &lone, SLOW_ROUNDS, |_| t.roll("deployment/lone"), |_| {});
    let restarted = gaps(t, &lone, SLOW_ROUNDS, |old| t.exit_app(&old.pod, 1), replace);
    let [defaults, tight] = client_go_gaps(t, Signal::SIGTERM, [ROUNDS; 2]);

    let peers = [("client-go", &defaults), ("client-go tight", &tight), ("Recreate Deployment", &recreated)];
    report.race("Planned handoff, on request", &requested, &peers);
    report.row("Planned handoff, pod deleted", &deleted, "as above");
    let peers = [("one-replica Deployment", &restarted)];
    report.race("The app crashes", &crashed, &peers);
}
