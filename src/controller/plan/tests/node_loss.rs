use std::sync::Arc;
use std::time::Duration;

use super::world::{Bench, World};
use crate::api::Mode;
use crate::api::conditions::{BLOCKED, READY};
use crate::controller::observe::{Life, NodeState, Reachability};
use crate::lease::{Holder, Member, Moment, Reason, Record, Terms};

fn replica(node: &str) -> Member {
    Member {
        name: format!("operator-{node}"),
        uid: format!("operator-{node}"),
        node: node.into(),
        ..Member::default()
    }
}

/// A Deployment whose first pod holds the long lease, with replicas of the operator on its node and on another.
fn deployment(pods: &[&str]) -> Bench {
    let mut bench = Bench::active(Mode::Gate, pods);
    for pod in pods {
        bench.edit_pod(pod, |pod| pod.owner = Some("ReplicaSet/w".into()));
        bench.seen.reachability.insert((*pod).into(), Reachability::Answering);
    }
    bench.seen.replicas = Some(Arc::new([replica(pods[0]), replica("other")]));
    let mut record = Record { terms: Terms::plain(Duration::from_secs(300)), ..bench.record().successor() };
    if let Holder::Held { member, .. } = &mut record.holder {
        member.key = Some("key".into());
    }
    bench.store(record);
    bench.after(0);
    bench
}

fn silence(world: &mut World, node: &str) {
    world.seen.reachability.insert(node.into(), Reachability::Silent { since: Moment(world.now) });
}

fn expire(world: &mut World) {
    world.store(world.record().released(Reason::Expired, 0));
}

#[test]
fn a_replica_on_another_node_is_offered_only_while_no_standby_would_outlive_the_holders_node() {
    let mut bench = deployment(&["a", "b"]);
    assert_eq!(bench.record().operator, None);
    bench.edit_pod("b", |pod| pod.node = Some("a".into()));
    bench.after(0);
    assert_eq!(bench.record().operator, Some(replica("other")));
    bench.seen.replicas = None;
    assert_eq!(bench.after(0), [[]; 0], "a new controller has yet to list the replicas");
    bench.seen.replicas = Some(Arc::new([replica("third"), replica("other"), replica("fourth")]));
    assert_eq!(bench.after(0), [[]; 0]);
    bench.seen.replicas = Some(Arc::new([replica("a")]));
    bench.after(0);
    assert_eq!(bench.record().operator, None);

    let mut released_agent = Bench::active(Mode::Gate, &["a"]);
    released_agent.seen.replicas = Some(Arc::new([replica("other")]));
    assert_eq!(released_agent.after(0), [[]; 0], "it would drop the field with each renewal");
}

#[test]
fn an_expired_holder_is_deleted_only_if_that_brings_a_new_pod_and_nothing_else_explains_its_silence() {
    type Change = fn(&mut World);
    let cases: [(Change, u64, bool); 7] = [
        (|w| silence(w, "a"), 0, true),
        (|_| {}, 9, false),
        (|_| {}, 10, true),
        (|w| w.edit_pod("a", |pod| pod.is_agent_running = false), 100, false),
        (|w| w.edit_pod("a", |pod| pod.owner = Some("StatefulSet/w".into())), 100, false),
        (|w| w.edit_pod("a", |pod| pod.owner = None), 100, false),
        (|w| w.edit_workload(|workload| workload.spec.suspend = true), 100, false),
    ];
    for (case, (change, seconds, is_deleted)) in cases.into_iter().enumerate() {
        let mut bench = deployment(&["a"]);
        change(&mut bench);
        expire(&mut bench);
        bench.after(seconds);
        assert_eq!(bench.pod("a").terminating(), is_deleted, "case {case}");
    }
}

#[test]
fn a_replacement_is_steered_tried_again_if_misplaced_and_its_volume_named() {
    let mut bench = deployment(&["a"]);
    bench.edit_pod("a", |pod| pod.has_volume_claim = true);
    silence(&mut bench, "a");
    expire(&mut bench);
    bench.after(0);
    assert_eq!((&bench.status().lost_nodes[..], bench.reason(READY)), (&["a".to_owned()][..], "NodeLost"));
    bench.add_pod("misplaced");
    bench.edit_pod("misplaced", |pod| {
        (pod.node, pod.owner) = (Some("a".into()), Some("ReplicaSet/w".into()));
        (pod.life, pod.ready, pod.is_agent_running) = (Life::Pending, false, false);
    });
    bench.after(10);
    assert!(bench.pod("misplaced").terminating());
    assert!(bench.status().holding(BLOCKED).unwrap().message.contains("kubectl taint node a "));
}

#[test]
fn a_standby_on_a_silent_node_is_made_unready_once_and_ready_when_the_node_is_back() {
    let mut bench = deployment(&["a", "b", "c"]);
    silence(&mut bench, "b");
    bench.after(3);
    assert!(bench.pod("b").ready);
    bench.after(1);
    assert!(!bench.pod("b").ready && bench.status().line == ["c"]);
    bench.seen.reachability.insert("b".into(), Reachability::Answering);
    bench.after(0);
    assert!(bench.pod("b").ready);

    silence(&mut bench, "b");
    bench.after(4);
    bench.edit_pod("b", |pod| (pod.ready, pod.is_taken_out) = (true, false));
    bench.after(10);
    assert!(bench.pod("b").ready, "its kubelet had the last word");

    ["a", "c"].into_iter().for_each(|node| silence(&mut bench, node));
    bench.after(10);
    assert!(bench.pod("a").ready && bench.pod("c").ready, "it may be the operator that is cut off");
}

#[test]
fn a_taint_frees_the_lease_unless_the_node_answers() {
    let mut bench = deployment(&["a", "b"]);
    bench.seen.lost_nodes.insert("a".into(), NodeState::ShutDown);
    bench.after(1);
    assert_eq!(bench.holder(), Some("a"));
    silence(&mut bench, "a");
    bench.after(2);
    assert_eq!((bench.holder(), &bench.status().line[..]), (None, &["b".to_owned()][..]));
}

#[test]
fn the_status_gives_the_long_wait_once_no_witness_is_left() {
    let mut bench = deployment(&["a", "b"]);
    let terms = Terms {
        witnesses: vec![bench.pod("b").uid.clone()],
        failover: Duration::from_secs(4),
        ..bench.record().terms
    };
    let record = Record { terms, ..bench.record().successor() };
    bench.store(record);
    bench.after(0);
    assert_eq!(bench.status().failover_time, Some(Duration::from_secs(4).into()));
    ["a", "b"].into_iter().for_each(|node| silence(&mut bench, node));
    bench.after(0);
    assert_eq!(bench.status().failover_time, Some(Duration::from_secs(300).into()));
    assert!(bench.status().holding(BLOCKED).unwrap().message.contains("silent for 300s"));
    assert_eq!(bench.status().standbys, Some(0));

    let promised = bench.status().takeover_at.clone().unwrap().0;
    bench.after(299);
    assert_eq!(bench.holder(), Some("a"));
    bench.after(1);
    assert_eq!((bench.holder(), bench.clock().wall, &bench.status().takeover_at), (None, promised, &None));
    assert_eq!(bench.record().last.as_ref().unwrap().gap_ms, Some(300_000));
}

#[test]
fn the_first_two_standbys_are_in_different_zones_or_at_least_on_different_nodes() {
    let places = [("a", "1"), ("b", "2"), ("c", "2"), ("d", "3"), ("e", "4")];
    for (zones, expected) in [(&[][..], ["b", "d"]), (&[("2", "x"), ("3", "x"), ("4", "y")], ["b", "e"])] {
        let mut world = World::new(Mode::Gate, &places.map(|(pod, _)| pod));
        places.iter().for_each(|(pod, node)| world.edit_pod(pod, |pod| pod.node = Some((*node).into())));
        world.seen.zones = zones.iter().map(|(node, zone)| ((*node).into(), (*zone).into())).collect();
        let mut bench = Bench { world, memory: Default::default() };
        bench.after(0);
        bench.claim("a");
        bench.after(0);
        assert_eq!(bench.status().line[..2], expected);
    }
}
