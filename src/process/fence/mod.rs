//! Kills the worker and all its descendants at a deadline, with no processor time of theirs.
//!
//! A process with SIGKILL pending runs no more of its own code, so the signal only has to be *sent* in time.
//! Two kernel timers send it. A [`Tripwire`] for each process group reaches the descendants. A POSIX timer
//! reaches only the worker, but it also counts a suspended machine and waits of under a second.

mod census;
mod tripwire;

use std::collections::HashMap;
use std::io;
use std::time::Duration;

use nix::sys::signal::{SigEvent, SigevNotify, Signal};
use nix::sys::time::TimeSpec;
use nix::sys::timer::{Expiration, Timer, TimerSetTimeFlags};
use nix::time::ClockId;
use nix::unistd::{Pid, getpgrp};

use self::census::Census;
use self::tripwire::{Blackhole, Target, Tripwire};

/// Each takes three descriptors.
const MAX_TRIPWIRES: usize = 4096;
/// Init programs and scripts make their groups as they start, so searches begin this often and slow down.
const FIRST_SEARCH: Duration = Duration::from_millis(2);
const SEARCH_PERIOD: Duration = Duration::from_millis(100);
/// Added to the period for each visible process, which keeps the cost near a thousandth of a core.
const SEARCH_PERIOD_PER_PROCESS: Duration = Duration::from_micros(500);
const SLOWEST_SEARCH: Duration = Duration::from_millis(500);

/// Deadlines are times on `CLOCK_BOOTTIME`. Dropping the fence disarms it.
pub struct Fence {
    timer: Timer,
    deadline: Option<Duration>,
    blackhole: Result<Blackhole, String>,
    tripwires: HashMap<Target, Tripwire>,
    census: Census,
    spawned_at: Duration,
    /// Why the latest upkeep left a process without a timer.
    shortfall: Option<String>,
}

// SAFETY: a `timer_t` is the name of a timer of the whole process, which any thread may use.
unsafe impl Send for Fence {}

/// A tripwire that waits for the child that is about to be forked.
pub struct Reservation(Tripwire);

impl Fence {
    pub fn new() -> io::Result<Self> {
        let kill = SigEvent::new(SigevNotify::SigevSignal { signal: Signal::SIGKILL, si_value: 0 });
        Ok(Self {
            timer: Timer::new(ClockId::CLOCK_BOOTTIME, kill)?,
            deadline: None,
            blackhole: Blackhole::open().map_err(|cause| cause.to_string()),
            tripwires: HashMap::new(),
            census: Census::new(),
            spawned_at: Duration::ZERO,
            shortfall: None,
        })
    }

    /// Why killing the tree needs this process or its parent to be scheduled, if it does.
    pub fn weakness(&self) -> Option<&str> {
        self.blackhole.as_ref().err().or(self.shortfall.as_ref()).map(String::as_str)
    }

    /// Replaces the deadline. One in the past kills at once, and `None` disarms.
    pub fn set_deadline(&mut self, deadline: Option<Duration>) -> io::Result<()> {
        if self.deadline == deadline {
            return Ok(());
        }
        // Zero would disarm, and too many seconds would turn negative.
        let range = |at: Duration| at.clamp(Duration::from_nanos(1), Duration::from_secs(i32::MAX as u64));
        let once = Expiration::OneShot(TimeSpec::from_duration(deadline.map_or(Duration::ZERO, range)));
        self.timer.set(once, TimerSetTimeFlags::TFD_TIMER_ABSTIME)?;
        self.deadline = deadline;
        if deadline.is_none() {
            self.tripwires.clear();
        }
        self.keep_up();
        Ok(())
    }

    /// How soon to call [`keep_up`](Self::keep_up) again, while the fence is armed.
    pub fn next_upkeep(&self) -> Option<Duration> {
        let period = SEARCH_PERIOD + SEARCH_PERIOD_PER_PROCESS.saturating_mul(self.census.size());
        let warming_up = (now().saturating_sub(self.spawned_at) / 2).max(FIRST_SEARCH);
        self.deadline.map(|_| period.min(warming_up).min(SLOWEST_SEARCH))
    }

    /// Gives each group that has appeared a tripwire, and keeps every one on the deadline.
    pub fn keep_up(&mut self) {
        let Some(deadline) = self.deadline else { return };
        let blackhole = self.blackhole.as_ref().ok();
        let mut shortfall = None;
        // The timers come first, as the old ones may be about to fire.
        for tripwire in self.tripwires.values_mut() {
            shortfall = tripwire.set_deadline(blackhole, deadline).err().or(shortfall);
        }
        let wanted = self.census.take();
        self.tripwires.retain(|target, tripwire| wanted.contains_key(target) && tripwire.has_target());
        for (target, member) in wanted {
            if self.tripwires.contains_key(&target) {
                continue;
            }
            match self.lay(deadline) {
                Ok(tripwire) => {
                    // The number may have passed to a stranger since the census, but not once it is aimed at.
                    if tripwire.aim(target).is_ok() && self.census.confirms(member, target) {
                        self.tripwires.insert(target, tripwire);
                    }
                }
                Err(cause) => shortfall = Some(cause),
            }
        }
        self.shortfall = shortfall.map(|cause| format!("a process group has no timer: {cause}"));
    }

    fn lay(&self, deadline: Duration) -> io::Result<Tripwire> {
        if self.tripwires.len() >= MAX_TRIPWIRES {
            return Err(io::Error::other(format!("there are more than {MAX_TRIPWIRES} groups")));
        }
        let mut tripwire = Tripwire::new()?;
        tripwire.set_deadline(self.blackhole.as_ref().ok(), deadline)?;
        Ok(tripwire)
    }

    /// Returns what a child must run between `fork` and `exec`, so that it is covered from its first
    /// instruction and does not start after the deadline. Pass the reservation on to [`cover`](Self::cover).
    pub fn reserve(&self) -> (Option<Reservation>, impl Fn() -> io::Result<()> + Send + Sync + use<>) {
        let deadline = self.deadline;
        // Without one the next upkeep tries again, and reports the cause.
        let tripwire = deadline.and_then(|deadline| self.lay(deadline).ok());
        let descriptors = tripwire.as_ref().map(Tripwire::descriptors);
        let in_child = move || {
            if let Some(descriptors) = descriptors {
                descriptors.aim(Target::of_child(Pid::this(), getpgrp() == Pid::this()))?;
            }
            // A timer that has fired already will not do so again.
            if deadline.is_some_and(|deadline| now() >= deadline) {
                return Err(io::ErrorKind::TimedOut.into());
            }
            Ok(())
        };
        (tripwire.map(Reservation), in_child)
    }

    /// Takes charge of the tripwire that a new child has aimed at itself.
    pub fn cover(&mut self, reservation: Option<Reservation>, child: Pid, leads_group: bool) {
        self.spawned_at = now();
        self.tripwires.extend(reservation.map(|it| (Target::of_child(child, leads_group), it.0)));
    }
}

fn now() -> Duration {
    ClockId::CLOCK_BOOTTIME.now().map_or(Duration::MAX, Duration::from)
}
