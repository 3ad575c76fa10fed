//! One story a test, on a virtual clock. A failure prints the whole story.

mod failover;
mod operator;
mod outage;
mod queue;
mod record;
mod steps;

use std::time::Duration;

use singleton_operator::lease::*;

use crate::parts::*;
use crate::world::*;

/// Five seconds into a workload's life: p0 is active, and p1 and p2, if they exist, are its witnesses.
fn workload(pods: usize, timings: Timings) -> World {
    workload_with(pods, timings, |_| {})
}

fn workload_with(pods: usize, timings: Timings, prepare: impl FnOnce(&mut World)) -> World {
    let mut world = World::new(0, pods, Admission::Listed, timings);
    prepare(&mut world);
    (0..pods).for_each(|slot| world.start(slot));
    assert_eq!(world.next_start(millis(50)).pod, 0);
    world.run_undisturbed(secs(5));
    world
}

/// Moments spread over a round of heartbeats, at which a fault may strike.
fn phases() -> impl Iterator<Item = Duration> {
    (0..10).map(|step| millis(step * 53))
}

/// The slowest clock for p0 and the fastest for the rest, and processes that never stop when asked.
fn at_worst(world: &mut World) {
    for (slot, pod) in world.pods.iter_mut().enumerate() {
        pod.clock.rate = if slot == 0 { 990 } else { 1010 };
        pod.drain = secs(3600);
    }
}
