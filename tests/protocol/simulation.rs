//! Random faults from a seed, then calm. `SEEDS` sets how many seeds run, `FIRST_SEED` where they begin.

use std::panic::catch_unwind;
use std::time::Duration;

use fastrand::Rng;
use singleton_operator::lease::*;

use crate::parts::*;
use crate::setting::setting;
use crate::world::*;

const SEEDS_IN_CI: u64 = 20_000;
/// Longer than any lease here, so that a write can commit terms later.
const LATEST: Duration = secs(20);
const LONGEST_DRAIN: Duration = secs(12);
const TOLERANCE: u64 = 16;

#[derive(Clone, Copy, Debug)]
enum Fault {
    /// Lost, repeated, late and reordered messages, on some of a pod's links.
    Degrade,
    CutStore,
    CutUdp,
    Isolate,
    Refuse,
    Outage,
    Mend,
    MendAll,
    Kill,
    Restart,
    Reboot,
    Replace,
    Freeze,
    Resign,
    Leave,
    StepDown,
    ChangeLine,
    ChangeTimings,
    DegradeController,
    RestartController,
    DeleteRecord,
    SpoilRecord,
}

const FAULTS: &[Fault] = {
    use Fault::*;
    &[
        Degrade,
        Degrade,
        Degrade,
        Degrade,
        CutStore,
        CutUdp,
        Isolate,
        Refuse,
        Outage,
        Mend,
        Mend,
        MendAll,
        Kill,
        Restart,
        Restart,
        Reboot,
        Replace,
        Freeze,
        Resign,
        Leave,
        StepDown,
        ChangeLine,
        ChangeTimings,
        DegradeController,
        RestartController,
        DeleteRecord,
        SpoilRecord,
    ]
};

#[derive(Debug, Default)]
struct Totals {
    faults: usize,
    terms: usize,
    /// Seeds in which a queue's newcomer took a deleted record for a first use, and the checks were lifted.
    reused: u64,
    slowest_recovery: Duration,
}

#[test]
fn random_faults_never_make_two_active_and_always_end_with_one() {
    let first = setting("FIRST_SEED").unwrap_or(0);
    let count = setting("SEEDS").unwrap_or(SEEDS_IN_CI);
    let mut totals = Totals::default();
    for (done, seed) in (1..).zip(first..first + count) {
        let Ok(one) = catch_unwind(|| simulate(seed, false)) else {
            let _ = catch_unwind(|| simulate(seed, true));
            panic!(
                "seed {seed} failed as traced above; repeat it with: make simulate FIRST_SEED={seed} SEEDS=1"
            );
        };
        totals.faults += one.faults;
        totals.terms += one.terms;
        totals.reused += one.reused;
        totals.slowest_recovery = totals.slowest_recovery.max(one.slowest_recovery);
        if done % 50_000 == 0 || done == count {
            println!("{done} seeds: {totals:?}");
        }
    }
}

/// Every fourth seed is a queue, and another has a replica of the operator as a witness.
fn simulate(seed: u64, tracing: bool) -> Totals {
    let mut rng = Rng::with_seed(seed);
    let timings = any_timings(&mut rng);
    let queue = Admission::Queue { duration: timings.lease_duration };
    let admission = if seed % 4 == 3 { queue } else { Admission::Listed };
    let mut world = World::new(rng.u64(..), pick(&mut rng, &[1, 2, 2, 3, 3, 4]), admission, timings);
    (world.tracing, world.hints_only) = (tracing, admission == queue && rng.bool());
    if seed % 4 == 2 && world.pods.len() > 1 {
        world.make_operator(world.pods.len() - 1);
    }
    let skew = pick(&mut rng, &[0, 0, 1000, 600_000]);
    for slot in 0..world.pods.len() {
        world.pods[slot].clock = Clock { wall: WALL + rng.u64(..=skew), ..any_clock(&mut rng) };
        world.pods[slot].drain = pick(&mut rng, &[Duration::ZERO, secs(1), LONGEST_DRAIN, LONGEST_DRAIN]);
        world.trace(format_args!("p{slot} has {:?}, {admission:?}, {timings:?}", world.pods[slot].clock));
        world.start(slot);
    }
    // Each seed leaves out some kinds of fault, so that the others meet more often.
    let kinds: Vec<_> = FAULTS.iter().filter(|_| rng.bool()).chain(&[Fault::Degrade]).copied().collect();
    let faults = rng.usize(4..24);
    for _ in 0..faults {
        let pause = pick(&mut rng, &[millis(10), secs(1), secs(3), secs(8)]);
        world.run(up_to(&mut rng, pause));
        inflict(&mut world, pick(&mut rng, &kinds), &mut rng);
    }
    world.run(up_to(&mut rng, secs(12)));
    let slowest_recovery = recover(&mut world);
    Totals { faults, terms: world.starts.len(), reused: world.reused.into(), slowest_recovery }
}

fn inflict(world: &mut World, fault: Fault, rng: &mut Rng) {
    let slot = world.running().pop().filter(|_| rng.bool()).unwrap_or(rng.usize(..world.pods.len()));
    world.trace(format_args!("FAULT {fault:?} (p{slot})"));
    let pod = &mut world.pods[slot];
    match fault {
        Fault::Degrade => {
            let Links { requests, answers, watch, udp_out, udp_in, .. } = &mut pod.links;
            for link in [requests, answers, watch, udp_out, udp_in] {
                *link = if rng.bool() { any_link(rng) } else { *link };
            }
            let links = pod.links;
            world.trace(format_args!("      {links:?}"));
        }
        Fault::CutStore => pod.links.cut_store(),
        Fault::CutUdp => pod.links.cut_udp(),
        Fault::Isolate => {
            pod.links.cut_store();
            pod.links.cut_udp();
        }
        Fault::Refuse => pod.links.refused = true,
        Fault::Outage => world.cut_store(),
        Fault::Mend => world.mend(slot),
        Fault::MendAll => world.mend_all(),
        Fault::Kill => world.kill(slot),
        Fault::Restart => world.start(slot),
        Fault::Reboot => {
            pod.clock = Clock { wall: pod.clock.wall, ..any_clock(rng) };
            world.start(slot);
        }
        Fault::Replace => world.replace(slot),
        Fault::Freeze => pod.frozen_until = pod.frozen_until.max(world.now + up_to(rng, secs(12))),
        Fault::Resign => world.tell(slot, |elector| elector.resign(Reason::Unready)),
        Fault::Leave => {
            pod.told_to_leave = true;
            world.tell(slot, |elector| elector.leave(Reason::Terminated));
        }
        Fault::StepDown => world.request_step_down(rng.bool().then_some(slot)),
        Fault::ChangeLine => {
            world.list_everyone();
            world.controller.line.retain(|_| rng.u8(..4) > 0);
            world.controller.operator.take_if(|_| rng.u8(..4) == 0);
            rng.shuffle(&mut world.controller.line);
        }
        Fault::ChangeTimings => world.controller.timings = any_timings(rng),
        Fault::DegradeController => world.controller_link = any_link(rng),
        Fault::RestartController => world.controller.renewal_clock = None,
        Fault::DeleteRecord => world.delete_record(),
        Fault::SpoilRecord => world.spoil_record(),
    }
}

/// Ends the faults, and returns how long after their last effect a lasting term began.
fn recover(world: &mut World) -> Duration {
    world.trace(format_args!("THE FAULTS END"));
    world.mend_all();
    world.list_everyone();
    if world.store.content == Observation::Unreadable {
        world.delete_record();
    }
    for slot in 0..world.pods.len() {
        if world.pods[slot].agent.is_none() || world.pods[slot].told_to_leave {
            world.start(slot);
        }
    }
    let calm = world.calm_at();
    world.run(calm - world.now);
    // A doomed term ends within one drain, and its record expires within the longest duration.
    let limit = calm + LONGEST_DRAIN + secs(TOLERANCE) + secs(4);
    loop {
        let found = world.run_until(limit.saturating_sub(world.now), |world| world.active().is_some());
        assert!(found && world.now <= limit, "nobody stays active after the faults");
        let (since, active) = (world.now, world.active());
        if !world.run_until(secs(10), |world| world.active() != active) {
            return since - calm;
        }
    }
}

fn pick<T: Copy>(rng: &mut Rng, options: &[T]) -> T {
    options[rng.usize(..options.len())]
}

fn any_timings(rng: &mut Rng) -> Timings {
    timings(pick(rng, &[2, 6, 10]), pick(rng, &[1, 4, 4, 4, 8]), pick(rng, &[0, 5, TOLERANCE, TOLERANCE]))
}

fn any_clock(rng: &mut Rng) -> Clock {
    Clock { rate: pick(rng, &[990, 990, 1000, 1010, 1010]), uptime: up_to(rng, secs(100)), wall: WALL }
}

fn any_link(rng: &mut Rng) -> Link {
    Link {
        lost: pick(rng, &[0, 0, 20, 60, 100]),
        repeated: pick(rng, &[0, 30]),
        late: pick(rng, &[0, 30, 100]),
        latest: pick(rng, &[millis(300), secs(2), secs(6), LATEST]),
    }
}
