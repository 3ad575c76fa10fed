//! A lost node, for workloads that have no standby elsewhere.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

use crate::support::*;

const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service=nodeshutdown:NoExecute";

/// Starts the apps on `node`, with a preference for it that their replacements must overcome.
fn start_on<const N: usize>(t: &Scenario, node: &str, apps: &[App; N]) -> [Term; N] {
    let terms = t.start_all(&apps.clone().map(|app| app.preferring(node)));
    assert!(apps.iter().flat_map(|app| t.pods_of(&app.name)).all(|pod| pod.node == node));
    terms
}

#[track_caller]
fn assert_replaced_within(t: &Scenario, what: &str, term: &Term, since: Duration, budget: Duration) {
    let took = t.wait_successor(term).start.saturating_sub(since);
    t.report(&format!("{what}, until {} ran again", term.app), took);
    assert!(took <= budget, "{} took {took:?}", term.app);
}

#[test]
fn a_lone_pod_on_a_lost_node_is_replaced_and_the_nodes_pods_leave_their_services() {
    let t = Scenario::alone();
    // The webhook's Service loses an endpoint too.
    let [_, Pod { node, .. }] = t.spread_operator();
    let apps = [App::gate("lone").replicas(1), App::gate("stateful").replicas(1).stateful_set()];
    let [lone, stateful] = start_on(&t, &node, &apps);
    let spread = [App::gate("holder").replicas(3), App::gate("standby").replicas(3)];
    t.start_all(&spread);
    t.move_holder_to(&spread[0], &node);
    let bystander = t.move_holder_to(&spread[1], &t.nodes().into_iter().find(|it| *it != node).unwrap());
    spread.iter().for_each(|app| t.wait_witnesses(app, 2));
    apps.iter().for_each(|app| assert_ne!(t.wait_operator_witness(&app.name).node, node));
    assert_eq!(t.status("lone")["failoverTime"], "4s");

    t.power_off(&node);
    let lost = t.journal("lone").latest(&lone).end;
    wait_for("the node's pods to be unready", || t.pods().iter().all(|pod| pod.node != node || !pod.ready));
    let took = now() - lost;
    t.report("power lost, until the node's pods were unready", took);
    assert!(took <= secs(6), "it took {took:?}");
    assert_replaced_within(&t, "power lost", &lone, lost, secs(10));

    t.assert_explained(
        &t.wait_successor(&lone),
        &format!("node {node} was lost"),
        t.journal("lone").gap_after(&lone),
    );

    let message = t.wait_reason("stateful", "Blocked", "NodeLost");
    assert!(message.contains(&format!("kubectl taint node {node} {OUT_OF_SERVICE}")), "{message}");
    assert!(!t.pod(&stateful.pod).terminating, "a StatefulSet's pod was deleted");
    t.assert_undisturbed(&bystander, Duration::ZERO);
}

#[test]
fn the_elected_replica_may_be_lost_too_and_a_taint_needs_no_witness() {
    let t = Scenario::quiet();
    let [Pod { node, .. }, _] = t.spread_operator();
    let apps = [
        App::notify("together"),
        App::gate("tainted").replicas(1),
        App::gate("waiting").replicas(1).spec(json!({"outageTolerance": "15s"})),
    ];
    let [together, tainted, waiting] = start_on(&t, &node, &apps);
    apps.iter().for_each(|app| drop(t.wait_operator_witness(&app.name)));
    for (term, wait) in [(&tainted, "300s"), (&waiting, "15s")] {
        t.block_udp(&t.pod(&term.pod), Direction::Both);
        wait_for("the status to show the long wait", || t.status(&term.app)["failoverTime"] == wait);
    }

    t.power_off(&node);
    let lost = t.journal("together").latest(&together).end;
    assert_replaced_within(&t, "power lost with the elected replica", &together, lost, secs(20));

    let promised = wait_for("the end of the wait", || {
        t.status("waiting")["takeoverAt"].as_str()?.parse::<Timestamp>().ok()
    });
    assert!(t.singleton("status tainted").stdout.contains("Wait ends:"));
    wait_for("the wait to end", || {
        t.record("waiting")["holder"]["held"]["member"]["name"] != waiting.pod.as_str()
    });
    let error = Timestamp::now().duration_since(promised);
    t.report("a wait without a witness ended later than promised by", error);
    assert!(error.unsigned_abs() <= secs(2), "it was off by {error:?}");

    assert_eq!(t.status("tainted")["activePod"], tainted.pod.as_str());
    let began = now();
    t.kubectl(&format!("taint node {node} {OUT_OF_SERVICE}"));
    assert_replaced_within(&t, "tainted out of service", &tainted, began, secs(15));
}

#[test]
fn a_crash_and_an_upgrade_of_its_witness_leave_a_lone_holder_alone() {
    let t = Scenario::exclusive();
    t.spread_operator();
    let term = t.start(&App::gate("lone").replicas(1));
    let crashed = t.wait_operator_witness("lone");
    crashed.kill_containers();
    t.assert_undisturbed(&term, secs(6));
    t.wait_operator_witness("lone");

    let old: Vec<_> = t.operator_pods().into_iter().map(|pod| pod.uid).collect();
    t.roll(&format!("{OPERATOR_NAMESPACE}/deployment/{OPERATOR}"));
    wait_for("the old replicas to go", || t.operator_pods().iter().all(|pod| !old.contains(&pod.uid)));
    t.assert_undisturbed(&term, secs(5));
    assert!(!t.pod(&term.pod).terminating);
}

#[test]
fn a_reboot_is_survived_without_the_heartbeat_secret_and_by_a_rejected_label_holder() {
    let t = Scenario::exclusive();
    let hosts: Vec<_> = t.operator_pods().into_iter().map(|pod| pod.node).collect();
    let node = t.nodes().into_iter().find(|node| !hosts.contains(node)).unwrap();
    let pinned = json!({"nodeSelector": {"kubernetes.io/hostname": node}});
    let set_pool = |node: &str, pool: Value| {
        t.patch(&format!("node/{node}"), json!({"metadata": {"labels": {"test/pool": pool}}}))
    };
    set_pool(&node, json!(t.namespace));
    let [keyless, rejected] = t.start_all(&[
        App::gate("keyless").replicas(1).stateful_set().pod(pinned),
        App::labelled("rejected").replicas(1).pod(json!({"nodeSelector": {"test/pool": t.namespace}})),
    ]);
    t.delete("secret/singleton-agent-keyless");

    t.power_off(&node);
    set_pool(&node, Value::Null);
    set_pool(&hosts[0], json!(t.namespace));
    t.power_on(&node);
    let began = now();
    for term in [rejected, keyless] {
        assert_replaced_within(&t, "rebooted", &term, began, secs(45));
    }
}

#[test]
fn six_replicas_keep_a_witness_on_each_of_the_other_nodes() {
    let t = Scenario::shared();
    let app = App::gate("six").replicas(6);
    let term = t.start(&app);
    let witnesses = wait_for("witnesses on both of the other nodes", || {
        let names = t.status("six")["witnesses"].as_array()?.clone();
        let [one, other] = [0, 1].map(|at| t.try_pod(names.get(at)?.as_str()?));
        one.zip(other).filter(|(one, other)| one.node != other.node)
    });

    // To the workload, this is the loss of two nodes.
    let lost = t.pods().into_iter().filter(|pod| pod.node != witnesses.1.node).collect::<Vec<_>>();
    lost.iter().for_each(|pod| drop(t.freeze(pod)));
    t.allow_slow_exits();
    let successor = t.wait_successor(&term);
    let gap = t.journal("six").gap_after(&term);
    t.report("two nodes' pods lost: nobody was active for", gap);
    assert!(gap < secs(15) && t.pod(&successor.pod).node == witnesses.1.node, "it took {gap:?}");
}
