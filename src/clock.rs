//! The time and the randomness that the pure protocol takes as input.

use std::time::{Duration, SystemTime};

use nix::time::{ClockId, clock_gettime};

use crate::lease::Moment;

#[cfg(target_os = "linux")]
const COUNTS_SLEEP: ClockId = ClockId::CLOCK_BOOTTIME;
#[cfg(not(target_os = "linux"))]
const COUNTS_SLEEP: ClockId = ClockId::CLOCK_MONOTONIC;

/// The time since boot, including any that the machine spent suspended.
pub fn now() -> Moment {
    Moment(Duration::from(clock_gettime(COUNTS_SLEEP).expect("every supported kernel has this clock")))
}

/// Unix time in milliseconds.
pub fn wall_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis().try_into().unwrap_or(u64::MAX))
}

/// Resolves at `moment`, or never. It is late after a suspend, so safety must not rest on it alone.
pub async fn sleep_until(moment: Option<Moment>) {
    match moment.map(|moment| moment.since(now())) {
        // The runtime's timers tick in whole milliseconds, which is too long to wait for nothing.
        Some(Duration::ZERO) => tokio::task::coop::consume_budget().await,
        Some(wait) => tokio::time::sleep(wait).await,
        None => std::future::pending().await,
    }
}

/// A random number for a run or an epoch: never zero, and exact in any JSON reader.
pub fn random_id() -> u64 {
    let bytes =
        ring::rand::generate(&ring::rand::SystemRandom::new()).expect("the kernel gives random bytes");
    u64::from_le_bytes(bytes.expose()) >> 11 | 1
}
