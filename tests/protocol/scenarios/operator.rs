//! A replica of the operator as the witness of a holder that has no other.

use super::*;

/// p0 is active and alone in the line. The last pod is the operator, and any between them are yet to be listed.
fn lone(pods: usize, prepare: impl FnOnce(&mut World)) -> World {
    workload_with(pods, DEFAULTS, |world| {
        world.make_operator(pods - 1);
        world.controller.line.truncate(1);
        prepare(world);
    })
}

#[test]
fn a_lone_holder_that_is_lost_is_released_in_the_failover_time() {
    for (phase, dies) in phases().flat_map(|phase| [(phase, true), (phase, false)]) {
        let mut world = lone(3, at_worst);
        assert_eq!(world.record().terms.witnesses, ["p2.0"]);
        world.run(phase);
        world.pods[0].links.cut_store();
        world.pods[0].links.cut_udp();
        if dies {
            world.kill(0);
        }
        assert!(world.run_until(millis(4050), |world| world.record().holder == Holder::Free));
        assert!(world.running().is_empty(), "the holder outlived its release");
        assert_eq!(world.record().last.as_ref().unwrap().reason, Reason::Expired);
        world.replace(1);
        assert_eq!(world.next_start(secs(1)).pod, 1);
        let gap = world.record().last.as_ref().unwrap().gap_ms.unwrap();
        assert!(gap >= 4000, "the gap of {gap} ms leaves out the wait before the release");
    }
}

#[test]
fn a_lone_holder_rides_out_an_outage_and_a_restart_of_the_operator_in_calm() {
    let mut world = lone(2, |_| {});
    world.cut_store();
    world.run_undisturbed(secs(120));
    world.mend_all();
    world.run_undisturbed(secs(10));
    world.start(1);
    world.run_undisturbed(secs(10));
    world.kill(1);
    world.run_undisturbed(secs(10));
    assert_eq!(world.record().terms, Terms::plain(secs(300)));
}

#[test]
fn a_replica_that_is_leaving_promises_until_it_is_struck() {
    let mut world = lone(2, |_| {});
    world.pods[0].links.refused = true;
    world.tell(1, |elector| elector.leave(Reason::Terminated));
    world.run_undisturbed(secs(20));
    assert!(!world.has_left(1));
    world.mend(0);
    assert!(world.run_until(millis(1100), |world| world.has_left(1)));
    world.kill(1);
    world.cut_store();
    world.run_undisturbed(secs(120));
}

#[test]
fn a_replica_that_the_holder_cannot_reach_changes_nothing() {
    let mut world = lone(2, |world| world.pods[1].links.cut_udp());
    assert_eq!(world.record().terms, Terms::plain(secs(300)));
    world.run_undisturbed(secs(30));
    world.cut_store();
    world.run_undisturbed(secs(120));
}

#[test]
fn standbys_on_the_holders_node_stay_witnesses_beside_the_operator() {
    for lost in [&[0][..], &[0, 1]] {
        let mut world = lone(3, |world| {
            world.pods[1].member.node = "n0".into();
            world.controller.line.push(world.pods[1].member.clone());
        });
        assert_eq!(world.record().terms.witnesses, ["p1.0", "p2.0"]);
        lost.iter().for_each(|slot| world.kill(*slot));
        let has_moved = |world: &World| world.record().member().is_none_or(|holder| holder.name == "p1");
        assert!(world.run_until(millis(4300), has_moved));
        assert_eq!(world.record().holder == Holder::Free, lost.len() == 2, "a live standby goes first");
    }
}
