//! The store, a witness or the network fails, and the holder should not.

use super::*;

#[test]
fn a_two_minute_outage_disturbs_nothing() {
    for (pods, refused) in [(3, false), (3, true), (1, false), (1, true)] {
        let mut world = workload(pods, DEFAULTS);
        // Just before a renewal, when the least tolerance is left.
        world.run(secs(54));
        world.cut_store();
        world.pods.iter_mut().for_each(|pod| pod.links.refused = refused);
        world.run_undisturbed(secs(120));
        world.mend_all();
        world.run_undisturbed(secs(300));
    }
}

#[test]
fn an_outage_past_the_tolerance_stops_the_holder_until_it_ends() {
    for pods in [3, 1] {
        let mut world = workload(pods, DEFAULTS);
        world.cut_store();
        world.run_undisturbed(secs(270));
        world.run(secs(25));
        assert!(world.running().is_empty());
        world.run(secs(60));
        world.mend_all();
        world.next_start(secs(4));
        world.run_undisturbed(secs(30));
    }
}

#[test]
fn a_witness_that_dies_in_an_outage_stops_the_holder() {
    let mut world = workload(3, DEFAULTS);
    world.cut_store();
    world.kill(1);
    world.run(secs(4));
    assert!(world.running().is_empty());
}

#[test]
fn a_silent_witness_is_struck_even_if_the_first_strike_is_swallowed() {
    for (phase, swallowed) in phases().flat_map(|phase| [(phase, false), (phase, true)]) {
        let mut world = workload(3, DEFAULTS);
        world.run(phase);
        world.kill(1);
        if swallowed {
            swallow_next_request(&mut world);
        }
        // A busy API server: a quarter of a second for a write.
        world.pods[0].links.requests = Link { late: 100, latest: millis(250), ..Link::default() };
        world.run_undisturbed(secs(20));
        assert_eq!(world.record().terms.witnesses, ["p2.0"]);
    }
}

#[test]
fn a_leaving_witness_promises_until_it_is_struck() {
    let mut world = workload(3, DEFAULTS);
    world.pods[0].links.refused = true;
    world.tell(1, |elector| elector.leave(Reason::Terminated));
    world.run_undisturbed(secs(30));
    assert!(!world.has_left(1));
    world.mend(0);
    assert!(world.run_until(millis(1100), |world| world.has_left(1)));
    world.kill(1);
    world.run_undisturbed(secs(20));
    assert_eq!(world.record().terms.witnesses, ["p2.0"]);
}

#[test]
fn a_restarted_witness_does_not_disturb_the_holder_of_an_idle_store() {
    let mut world = workload(2, DEFAULTS);
    world.pods[0].links.cut_store();
    world.start(1);
    world.run_undisturbed(secs(30));
}

#[test]
fn without_udp_the_plain_lease_applies() {
    let blocks: [fn(&mut Links); 3] =
        [Links::cut_udp, |links| links.udp_in = Link::CUT, |links| links.udp_out = Link::CUT];
    for (block, from_the_start) in blocks.into_iter().flat_map(|block| [(block, true), (block, false)]) {
        let mut world = workload_with(3, DEFAULTS, |world| {
            if from_the_start {
                block(&mut world.pods[0].links);
            }
        });
        block(&mut world.pods[0].links);
        world.run_undisturbed(secs(60));
        assert_eq!(world.record().terms, Terms::plain(secs(10)));
        world.kill(0);
        world.next_start(millis(10_100));
    }
}

#[test]
fn witnesses_return_with_udp() {
    let mut world = workload_with(3, DEFAULTS, |world| world.pods[0].links.cut_udp());
    world.mend(0);
    world.run_undisturbed(secs(1));
    assert_eq!(world.record().terms.witnesses.len(), 2);
}

#[test]
fn an_idle_workload_makes_at_most_three_requests_a_minute() {
    for pods in [1, 2, 3, 5] {
        let mut world = workload(pods, DEFAULTS);
        for _ in 0..6 {
            let before = world.requests;
            world.run_undisturbed(secs(60));
            assert!(world.requests - before <= 3, "{} requests", world.requests - before);
        }
    }
}

#[test]
fn one_swallowed_renewal_disturbs_nothing() {
    for timings in [DEFAULTS, timings(10, 4, 0), timings(2, 1, 0)] {
        let mut world = workload(3, timings);
        swallow_next_request(&mut world);
        world.run_undisturbed(secs(30));
    }
}

fn swallow_next_request(world: &mut World) {
    let requests = world.requests;
    world.pods[0].links.requests = Link::CUT;
    assert!(world.run_until(secs(60), |world| world.requests > requests));
    world.pods[0].links.requests = Link::default();
}

#[test]
fn a_pause_in_udp_during_an_outage_that_drops_packets_is_forgotten() {
    for phase in phases() {
        let mut world = workload(2, DEFAULTS);
        world.run(phase);
        world.cut_store();
        world.pods[1].links.cut_udp();
        world.run_undisturbed(millis(1500));
        (world.pods[1].links.udp_in, world.pods[1].links.udp_out) = Default::default();
        world.run_undisturbed(secs(120));
    }
}

#[test]
fn slow_writes_get_the_time_to_finish() {
    for write_time in [1200, 2000, 3000].map(millis) {
        let mut world = workload(3, DEFAULTS);
        world.write_time = write_time;
        world.tell(2, |elector| elector.leave(Reason::Terminated));
        assert!(world.run_until(secs(8), |world| world.has_left(2)), "{write_time:?}");
        world.kill(2);
        world.run_undisturbed(secs(30));
        world.kill(0);
        assert_eq!(world.next_start(secs(8)).pod, 1);
        world.run_undisturbed(secs(60));
    }
}
