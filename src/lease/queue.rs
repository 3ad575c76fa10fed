//! Waiting far back in a lock's queue.
//!
//! Only the first few waiters watch the record. The rest read it now and then, so that a write is not sent to
//! all of them, and they need no connection in between. Nobody skips a waiter that may be between two reads.

use std::time::Duration;

use super::Moment;

/// How many waiters watch the record.
const WATCHERS: usize = 8;
/// Taken for the length of a turn until the queue has been seen to move.
const SHORTEST_TURN: Duration = Duration::from_millis(4);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct QueuePosition {
    /// How many are ahead, or zero once that is fewer than [`WATCHERS`].
    ahead: usize,
    moved_at: Moment,
    /// How long each place took when the queue last moved.
    turn: Duration,
    /// By then, everyone ahead has read the record since it came near the front.
    pub all_awake_at: Moment,
}

impl QueuePosition {
    pub fn observe(&mut self, now: Moment, ahead: usize) {
        let ahead = if ahead < WATCHERS { 0 } else { ahead };
        if ahead < self.ahead {
            // Whoever is ahead was no further back than this member when it last read.
            self.all_awake_at = self.all_awake_at.max(now + longest_interval(self.ahead));
            self.turn = now.since(self.moved_at) / (self.ahead - ahead) as u32;
        }
        if ahead < self.ahead || (self.ahead == 0 && ahead > 0) {
            self.moved_at = now;
        }
        self.ahead = ahead;
    }

    /// Half of the time that it may take to reach the front, or `None` near it.
    pub fn poll_interval(&self, now: Moment) -> Option<Duration> {
        let expected = (self.turn.max(SHORTEST_TURN) * self.ahead as u32).max(now.since(self.moved_at));
        (self.ahead > 0).then(|| (expected / 2).min(longest_interval(self.ahead)))
    }
}

/// A full queue that stands still makes about 50 reads a second.
fn longest_interval(ahead: usize) -> Duration {
    Duration::from_secs(1) + Duration::from_millis(50) * ahead as u32
}
