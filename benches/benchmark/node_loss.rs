//! A node loses power under several holders at once.

use std::time::Duration;

use crate::handoff::client_go_gaps;
use crate::report::{Report, Times};
use crate::support::*;

const POWER_CUTS: usize = 2;

pub fn measure(report: &mut Report) {
    let t = &Scenario::exclusive();
    // The first two have the default settings.
    let apps: [App; 7] = std::array::from_fn(|index| match App::gate(&format!("app-{index}")) {
        app if index < 2 => app.replicas(3),
        app => app.replicas(3).spec(json!({"failoverTime": "1s"})),
    });
    t.start_all(&apps);
    let mut gaps: [Vec<Duration>; 2] = Default::default();
    for node in t.nodes().iter().cycle().take(POWER_CUTS) {
        let terms = apps.each_ref().map(|app| t.move_holder_to(app, node));
        apps.iter().for_each(|app| t.wait_witnesses(app, 2));
        t.power_off(node);
        for (index, term) in terms.iter().enumerate() {
            t.wait_successor(term);
            gaps[usize::from(index >= 2)].push(t.journal(&term.app).gap_after(term));
        }
        t.restore();
    }
    apps.iter().for_each(|app| t.delete(&app.owner_name()));
    wait_for("the pods to go", || t.pods().is_empty());

    let [usual, quick] = gaps.map(Times::from_iter);
    let ([lone, plain], [defaults, tight]) = lose_lone_pods(t, || {
        // To client-go, a killed leader and a lost node are the same silence.
        client_go_gaps(t, Signal::SIGKILL, [5, 9])
    });
    report.race("Node lost, one replica", &lone, &[("plain Deployment", &plain)]);
    report.race(
        "Node lost, with a standby",
        &usual,
        &[("client-go", &defaults), ("client-go tight", &tight)],
    );
    report.race("Node lost, with a standby and `failoverTime: 1s`", &quick, &[("client-go tight", &tight)]);
}

/// Times guarded pods and a plain one on one node. The plain one takes minutes, which `meanwhile` may use.
fn lose_lone_pods<T>(t: &Scenario, meanwhile: impl FnOnce() -> T) -> ([Times; 2], T) {
    let [_, Pod { node, .. }] = t.spread_operator();
    let lone = |name: &str| App::gate(name).replicas(1).http().preferring(&node);
    let plain = lone("plain").metadata(json!({"labels": {"singleton.rs/workload": null}}));
    let terms = t.start_all(&["lone-0", "lone-1", "lone-2"].map(lone));
    terms.iter().for_each(|term| drop(t.wait_operator_witness(&term.app)));
    // Its processes have no tokens.
    assert_eq!(t.violations(), [""; 0]);
    t.allow_overlap();
    t.apply(&plain.owner_manifest(t).to_string());
    let plain = wait_for("the plain app", || t.journal("plain").current());
    assert!(t.pods().iter().all(|pod| pod.node == node));

    t.power_off(&node);
    let gap = |term: &Term| {
        wait_up_to(secs(600), "a successor", || t.journal(&term.app).successor(term));
        t.journal(&term.app).gap_after(term)
    };
    let (ours, other) = (terms.iter().map(gap).collect(), meanwhile());
    ([ours, [gap(&plain)].into_iter().collect()], other)
}
