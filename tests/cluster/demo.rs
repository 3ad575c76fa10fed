//! `make demo`, pointed at a test cluster.

use crate::support::*;

#[test]
fn the_demo_shows_four_changes_of_holder_and_leaves_the_installed_operator_alone() {
    let t = Scenario::quiet();
    let mut demo = t.command("make", "demo");
    demo.env("ON", t.kubeconfig()).env_remove("KEEP");
    let shown = Output::of(demo, "").success();

    let gaps = shown
        .lines()
        .filter_map(|line| line.trim().strip_prefix("gap with nobody active: ")?.strip_suffix(" ms"));
    let gaps: Vec<i64> = gaps.map(|gap| gap.parse().unwrap()).collect();
    t.report("the demo's gaps in ms", format_args!("{gaps:?}"));
    // The lost node may be that of the operator's elected replica.
    let budgets = [20_000, 5000, 4500, 4500];
    assert!(
        gaps.len() == 4 && gaps.iter().zip(budgets).all(|(gap, most)| (0..most).contains(gap)),
        "{shown}"
    );
    assert!(shown.contains("exited with code 3"), "{shown}");
    assert!(t.try_get("namespace/singleton-demo").is_none());
    assert_eq!(t.operator_pods().len(), 2);
}
