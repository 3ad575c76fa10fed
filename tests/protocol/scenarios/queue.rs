//! Members that queue by themselves, as for a lock.

use super::*;

const DURATION: Duration = secs(10);

fn lock(pods: usize) -> World {
    World::new(0, pods, Admission::Queue { duration: DURATION }, DEFAULTS)
}

/// p0 holds the lock, and the rest wait in order.
fn queue(pods: usize) -> World {
    let mut world = lock(pods);
    for slot in 0..pods {
        world.start(slot);
        world.run(millis(50));
    }
    assert_eq!((world.running(), world.record().line.len()), (vec![0], pods - 1));
    world
}

fn release(world: &mut World, slot: usize) {
    world.tell(slot, |elector| elector.leave(Reason::Exited));
}

#[test]
fn waiters_are_served_in_order_and_each_dead_one_costs_a_second() {
    let mut world = queue(7);
    [2, 4, 5].into_iter().for_each(|slot| world.kill(slot));
    for (holder, next, limit) in [(0, 1, 20), (1, 3, 1020), (3, 6, 2020)] {
        release(&mut world, holder);
        assert_eq!(world.next_start(millis(limit)).pod, next);
        world.run_undisturbed(secs(15));
    }
    assert_eq!(world.record().line, []);
}

#[test]
fn a_waiter_that_gives_up_costs_nothing() {
    let mut world = queue(3);
    release(&mut world, 1);
    assert!(world.run_until(millis(10), |world| world.has_left(1)));
    release(&mut world, 0);
    assert_eq!(world.next_start(millis(20)).pod, 2);
}

#[test]
fn a_hundred_racers_each_get_one_turn_in_the_order_of_the_line() {
    for hints_only in [false, true] {
        let mut world = lock(100);
        (world.tracing, world.hints_only) = (false, hints_only);
        (0..100).for_each(|slot| world.start(slot));
        let mut head = None;
        for _ in 0..100 {
            let holder = world.next_start(millis(500)).pod;
            assert!(head.is_none_or(|head| head == world.pods[holder].member), "p{holder} jumped the queue");
            world.run_undisturbed(millis(10));
            head = world.record().line.first().cloned();
            release(&mut world, holder);
        }
        world.run(millis(50));
        assert!((0..100).all(|slot| world.has_left(slot)));
        println!("{} requests in {:?}", world.requests, world.now);
        assert!(world.now < secs(5));
    }
}

#[test]
fn only_the_first_waiters_need_a_watch_and_the_rest_read_less_often_as_they_wait() {
    let mut world = queue(30);
    let interval = |world: &World, slot: usize| {
        let pod = &world.pods[slot];
        pod.agent.as_ref().unwrap().elector.poll_interval(pod.clock.read(world.now))
    };
    assert!(interval(&world, 29).is_some_and(|interval| interval < millis(100)));
    world.run(secs(60));
    assert_eq!((0..30).filter(|slot| interval(&world, *slot).is_none()).count(), 9);
    assert_eq!(interval(&world, 29), Some(millis(2400)));
}

#[test]
fn a_waiter_that_is_between_two_reads_is_not_skipped() {
    let mut world = queue(30);
    world.run(secs(10));
    // It reads again after the longest interval for its place, long after those ahead have had their turns.
    world.pods[28].frozen_until = world.now + millis(2350);
    for holder in 0..29 {
        release(&mut world, holder);
        assert_eq!(world.next_start(secs(3)).pod, holder + 1);
    }
}

#[test]
fn a_full_line_of_dead_waiters_does_not_block_for_ever() {
    let mut world = lock(1);
    let line = (1..=MAX_LINE).map(|slot| member(slot, 0)).collect();
    world.tracing = false;
    world.put_record(Record { line, ..Record::free(1, Timings::plain(DURATION)) });
    world.start(0);
    world.next_start(secs(31));
    assert_eq!(world.record().line, []);
}

#[test]
fn a_dead_holder_is_replaced_after_its_duration() {
    let mut world = queue(2);
    world.kill(0);
    assert!(world.next_start(DURATION).at >= DURATION);
}

#[test]
fn a_deleted_lock_is_taken_back_by_its_holder() {
    let mut world = queue(3);
    world.delete_record();
    world.run_undisturbed(secs(30));
    assert_eq!(world.record().line.len(), 2);
}

#[test]
fn a_waiter_does_not_take_a_deleted_lock_for_free() {
    let mut world = queue(2);
    world.pods[0].drain = secs(3600);
    world.pods[0].links.cut_store();
    world.delete_record();
    assert!(world.next_start(secs(11)).at >= DURATION);
}

#[test]
fn a_waiter_notices_that_an_unreadable_lock_was_removed_while_its_watch_was_down() {
    let mut world = lock(1);
    world.spoil_record();
    world.start(0);
    world.run(secs(5));
    world.pods[0].links.watch = Link::CUT;
    world.delete_record();
    world.next_start(millis(1100));
}

/// The limit of a lock: a newcomer cannot tell a deleted record from one that never was.
#[test]
fn a_newcomer_takes_a_deleted_lock_for_a_first_use() {
    let mut world = lock(2);
    world.start(0);
    world.run(secs(1));
    world.pods[0].links.cut_store();
    world.delete_record();
    world.start(1);
    assert!(world.next_start(millis(20)).token > world.starts[0].token);
    assert_eq!(world.running(), [0, 1]);
    world.mend(0);
    world.run(millis(10));
    assert_eq!(world.running(), [1]);
}
