//! Lost nodes, API outages and blocked heartbeats, with the default timings.

use std::time::Duration;

use singleton_operator::lease::{Moment, Packet, PacketKey, PacketKind};

use crate::support::*;

const FAILOVER_BUDGET: Duration = millis(4500);
const AGENT_PORT: u16 = 9747;
const LEASE_DURATION: Duration = secs(10);
/// Longer than any wait for a takeover, so that a holder which lasts this long was not just lucky.
const PAST_ANY_DEADLINE: Duration = secs(12);

/// Three workloads have their holder on the lost node, and a fourth only a standby.
fn lose_a_node(t: &Scenario, fault: &str, lose: impl FnOnce(&str)) {
    let apps = [
        App::gate("gate").replicas(3),
        App::gate("stubborn").replicas(3).args("--ignore-term --fork").grace(1),
        App::notify("notify").replicas(3),
        App::gate("bystander").replicas(3),
    ];
    t.spread_operator();
    t.start_all(&apps);
    let [gate, stubborn, notify, bystander] = &apps;
    let lost = [gate, stubborn, notify].map(|app| t.move_holder_to(app, "n1"));
    let elsewhere = t.move_holder_to(bystander, "n2");
    apps.iter().for_each(|app| t.wait_witnesses(app, 2));

    lose("n1");
    let made = now();
    for term in lost {
        let successor = t.wait_successor(&term);
        // The harness takes time before and after the fault. A loss of power shows in the journal.
        let began = made.min(t.journal(&term.app).latest(&term).end);
        let took = successor.start - began;
        t.report(&format!("{fault}, until the successor of {} ran", term.app), took);
        assert!(took <= FAILOVER_BUDGET, "{} took {took:?}", term.app);
        assert_ne!(t.pod(&successor.pod).node, "n1");
        t.assert_explained(&successor, "node n1 was lost", took);
    }
    t.wait_witnesses(bystander, 1);
    wait_for("the lost standby not to count", || t.status("bystander")["standbys"] == 1);
    assert!(t.singleton("doctor bystander").stdout.contains("LostNode"));
    t.assert_undisturbed(&elsewhere, secs(6));
}

#[test]
fn a_node_that_loses_power_is_replaced_within_the_budget() {
    let t = Scenario::quiet();
    lose_a_node(&t, "power lost", |node| t.power_off(node));
}

#[test]
fn a_node_that_is_cut_off_is_replaced_within_the_budget_over_ipv6() {
    let t = Scenario::quiet_on_ipv6();
    lose_a_node(&t, "node cut off", |node| {
        let address = &t.record("gate")["line"][0]["address"];
        assert!(address.as_str().unwrap().starts_with("[fd00:244:"), "heartbeats go to {address}");
        t.cut(node);
    });
}

#[test]
fn an_api_outage_of_two_minutes_stops_only_a_holder_with_less_tolerance() {
    let t = Scenario::exclusive();
    let tolerance = secs(30);
    let apps = [
        App::gate("three").replicas(3),
        App::gate("one").replicas(1),
        App::notify("notify"),
        App::labelled("label"),
        App::gate("impatient").replicas(3).spec(json!({"outageTolerance": "30s"})),
    ];
    let [patient @ .., impatient] = t.start_all(&apps);
    for (app, witnesses) in [(0, 2), (2, 1), (4, 2)] {
        t.wait_witnesses(&apps[app], witnesses);
    }

    t.api_stop();
    let began = now();
    t.assert_undisturbed(&patient[0], secs(120));
    let journal = t.journal("impatient");
    let lasted = journal.latest(&impatient).end - began;
    t.report("a holder with a tolerance of 30 s outlived the API by", lasted);
    assert!(lasted > LEASE_DURATION && lasted < tolerance, "it lasted {lasted:?}");
    assert!(journal.successor(&impatient).is_none(), "somebody started without the API");

    t.api_start();
    let back = now();
    let took = t.wait_successor(&impatient).start.saturating_sub(back);
    t.report("from the API server being ready to a new holder", took);
    assert!(took < secs(5), "it took {took:?}");
    let journal = t.journal("impatient");
    t.assert_explained(&t.wait_successor(&impatient), "", journal.gap_after(&impatient));
    t.assert_undisturbed(&patient[0], PAST_ANY_DEADLINE);
    patient.iter().for_each(|term| t.assert_undisturbed(term, Duration::ZERO));
}

#[test]
fn a_standby_that_is_deleted_killed_or_cut_off_leaves_the_holder_undisturbed() {
    let t = Scenario::shared();
    // With one witness each, the holder has nobody else to lean on.
    let apps = ["deleted", "forced", "killed", "cut"].map(App::gate);
    let terms = t.start_all(&apps);
    apps.iter().for_each(|app| t.wait_witnesses(app, 1));

    let standby = |app: &str| t.standbys(app).remove(0);
    t.delete(&standby("deleted").object());
    t.force_delete(&standby("forced").object());
    standby("killed").kill_containers();
    t.cut(&standby("cut"));

    t.assert_undisturbed(&terms[0], PAST_ANY_DEADLINE);
    for ((app, term), witnesses) in apps.iter().zip(&terms).zip([1, 1, 1, 0]) {
        t.wait_witnesses(app, witnesses);
        t.assert_undisturbed(term, Duration::ZERO);
    }
}

const DIRECTIONS: [(&str, Direction); 3] =
    [("both", Direction::Both), ("inward", Direction::In), ("outward", Direction::Out)];

fn assert_plain_lease(t: &Scenario, apps: &[App], terms: &[Term]) {
    for app in apps {
        t.wait_witnesses(app, 0);
        let lease = t.get(&format!("lease/{}", app.name));
        assert_eq!(lease["spec"]["leaseDurationSeconds"], LEASE_DURATION.as_secs(), "{}", app.name);
        wait_for("the status to show the plain lease", || {
            let status = &t.get(&format!("sw/{}", app.name))["status"];
            status["failoverTime"] == "10s" && status["witnesses"].is_null()
        });
    }
    t.assert_undisturbed(&terms[0], PAST_ANY_DEADLINE);
    terms.iter().for_each(|term| t.assert_undisturbed(term, Duration::ZERO));
    assert!(t.pods().iter().all(|pod| pod.ready), "blocked UDP took a pod out of its Services");
}

#[test]
fn blocking_udp_midway_brings_the_plain_lease_until_it_is_unblocked() {
    let t = Scenario::shared();
    let apps = DIRECTIONS.map(|(name, _)| App::gate(name));
    let terms = t.start_all(&apps);
    apps.iter().for_each(|app| t.wait_witnesses(app, 1));

    for (term, (_, direction)) in terms.iter().zip(DIRECTIONS) {
        t.block_udp(&t.pod(&term.pod), direction);
    }
    assert_plain_lease(&t, &apps, &terms);

    t.restore();
    for (app, term) in apps.iter().zip(&terms) {
        t.wait_witnesses(app, 1);
        t.assert_undisturbed(term, Duration::ZERO);
    }
}

#[test]
fn with_udp_blocked_from_the_start_the_plain_lease_holds_and_fails_over() {
    let t = Scenario::shared();
    let apps = DIRECTIONS.map(|(name, _)| App::gate(name).spec(json!({"suspend": true})));
    apps.iter().for_each(|app| t.deploy(app));
    for (app, (name, direction)) in apps.iter().zip(DIRECTIONS) {
        t.wait_rolled_out(&app.owner_name());
        wait_for("the pods' addresses", || t.pods_of(name).iter().all(|pod| pod.ready));
        t.pods_of(name).iter().for_each(|pod| t.block_udp(pod, direction));
        t.patch(&format!("sw/{name}"), json!({"spec": {"suspend": false}}));
    }
    let terms = apps.each_ref().map(|app| t.wait_settled(app));
    assert_plain_lease(&t, &apps, &terms);

    let cuts = terms.each_ref().map(|term| {
        t.cut(&t.pod(&term.pod));
        now()
    });
    for (term, cut) in terms.iter().zip(cuts) {
        let took = t.wait_successor(term).start - cut;
        t.report("without UDP, from a cut to the successor", took);
        assert!(took < LEASE_DURATION + secs(2), "it took {took:?}");
        // The last sign of life is a renewal here, which may have come well before the cut.
        t.assert_explained(&t.wait_successor(term), "", LEASE_DURATION);
    }
}

#[test]
fn a_handoff_completes_when_only_the_holders_node_has_lost_the_api() {
    let t = Scenario::exclusive();
    let app = App::gate("gate").replicas(3);
    t.start(&app);
    // The request passes through the controller, whose own failover is not the point here.
    let leader = t.operator_leader();
    let node = t.nodes().into_iter().find(|node| *node != leader.node).unwrap();
    let first = t.move_holder_to(&app, &node);
    t.wait_witnesses(&app, 2);

    t.cut_api(&node);
    t.assert_undisturbed(&first, PAST_ANY_DEADLINE);
    let began = now();
    t.singleton("handoff gate").success();
    let second = t.wait_successor(&first);
    t.report("a handoff from a node without the API took", second.start - began);
    assert_ne!(t.pod(&second.pod).node, node);

    t.heal(&node);
    t.assert_undisturbed(&second, secs(5));
}

/// Sends a pod of the test's own some text, an oversized packet and a packet sealed with another key.
fn assert_junk_is_counted(t: &Scenario, pod: &Pod) {
    let (kind, witness, sent) = (PacketKind::Heartbeat, pod.uid.clone(), Moment::default());
    let beat = Packet { kind, token: 1, holder_run: 1, witness, witness_run: 1, sent, sequence: 1 };
    for junk in [b"hello".to_vec(), vec![1; 1000], PacketKey::new(b"another workload's key").seal(&beat)] {
        t.send_udp(pod, AGENT_PORT, &junk);
    }
    wait_for("the junk to be counted", || {
        let metrics = t.http_get(&pod.ips[0], AGENT_PORT, "/metrics").unwrap_or_default();
        [r#"{reason="malformed"} 2"#, r#"{reason="unauthentic"} 1"#]
            .iter()
            .all(|count| metrics.contains(&format!("singleton_agent_dropped_packets_total{count}\n")))
    });
}

#[test]
fn an_idle_workload_makes_at_most_three_lease_requests_a_minute() {
    let t = Scenario::shared();
    let app = App::gate("idle").replicas(3);
    let term = t.start(&app);
    t.wait_witnesses(&app, 2);
    wait_for("the status to settle", || t.get("sw/idle")["status"]["witnesses"][1].is_string());

    let mut requests = t.requests_during(|| {
        t.pods_of("idle").iter().for_each(|pod| assert_junk_is_counted(&t, pod));
        t.assert_undisturbed(&term, secs(60));
    });
    requests.retain(|request| request.resource == "leases");
    t.report("Lease requests in an idle minute", requests.len());
    assert!(requests.len() <= 3, "{requests:#?}");

    // The count is worth something only if the log shows the agents' requests.
    let requests = t.requests_during(|| {
        t.exit_app(&term.pod, 0);
        t.wait_successor(&term);
    });
    assert!(
        requests.iter().any(|request| request.resource == "leases" && request.is_write()),
        "{requests:#?}"
    );
}
