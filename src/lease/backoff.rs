use std::time::Duration;

/// Pauses that double with each failure in a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Backoff {
    first: Duration,
    failures: u32,
}

impl Backoff {
    pub const fn new(first: Duration) -> Self {
        Self { first, failures: 0 }
    }

    pub fn reset(&mut self) {
        self.failures = 0;
    }

    /// Counts a failure and returns the pause after it, which is at most `slowest`. The low bits of `random`
    /// take up to half of it off, so that those who failed together do not return together.
    pub fn next(&mut self, slowest: Duration, random: u64) -> Duration {
        let pause = self.first.saturating_mul(1 << self.failures).min(slowest);
        self.failures = (self.failures + 1).min(8);
        pause / 2 + pause / 512 * u32::from(random as u8)
    }
}
