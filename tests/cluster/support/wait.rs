//! Waiting on conditions, with deadlines.

use std::thread::sleep;
use std::time::{Duration, Instant};

use super::setting;

/// How long anything may take whose speed is not the point. Assert speed from the journal's times.
pub const PATIENCE: Duration = Duration::from_secs(90);

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub const fn millis(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

/// The same time on this machine. `SLOWDOWN` says how many times slower it is than a real processor.
pub fn stretched(time: Duration) -> Duration {
    time * setting("SLOWDOWN").map_or(1, |factor| factor.try_into().unwrap())
}

/// What a condition may return: `bool`, or an `Option` with what it found.
pub trait Truthy {
    type Found;
    fn found(self) -> Option<Self::Found>;
}

impl Truthy for bool {
    type Found = ();
    fn found(self) -> Option<()> {
        self.then_some(())
    }
}

impl<T> Truthy for Option<T> {
    type Found = T;
    fn found(self) -> Option<T> {
        self
    }
}

#[track_caller]
pub fn wait_for<T: Truthy>(what: &str, condition: impl FnMut() -> T) -> T::Found {
    wait_up_to(stretched(PATIENCE), what, condition)
}

#[track_caller]
pub fn wait_up_to<T: Truthy>(limit: Duration, what: &str, mut condition: impl FnMut() -> T) -> T::Found {
    let start = Instant::now();
    loop {
        let (found, late) = (paced(&mut condition).found(), start.elapsed() > limit);
        match found {
            Some(found) => return found,
            None => assert!(!late, "waited {limit:?} in vain for: {what}"),
        }
    }
}

/// Fails if the condition is false at any time during `period`.
#[track_caller]
pub fn holds_for(period: Duration, what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while start.elapsed() < period {
        assert!(paced(&mut condition), "after {:?} this was no longer true: {what}", start.elapsed());
    }
}

/// Costly checks are made less often, to leave the processors to the cluster.
fn paced<T>(check: &mut impl FnMut() -> T) -> T {
    let start = Instant::now();
    let result = check();
    sleep((start.elapsed() * 10).clamp(millis(25), millis(500)));
    result
}
