//! When a waiter gives up.

use std::time::Duration;

use super::Error;
use crate::lease::{Backoff, Holder, Moment, Record, RenewalClock};
use crate::store::StoreError;

/// How long to try a store that turns requests away: at first contact, and after the wait has run out.
const REFUSED_TIMEOUT: Duration = Duration::from_secs(2);
/// How long to try a store that has never answered at all.
const NO_ANSWER_TIMEOUT: Duration = Duration::from_secs(8);
/// How long to try a store that has only ever said that it has no room.
const NO_ROOM_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a store must have failed before the waiter says so.
const WARN_AFTER: Duration = Duration::from_secs(1);
/// The bounds of the time between two reads by a caller that waits for a run and has no watch.
const RUN_POLLS: (Duration, Duration) = (Duration::from_millis(600), Duration::from_secs(5));
/// A waiter that has no watch reads this long before its deadline, so as not to give up on old news.
const LAST_READ: Duration = Duration::from_millis(200);

pub(super) struct WaitPolicy {
    subject: String,
    began: Moment,
    deadline: Option<Moment>,
    /// The holder that is being watched past the deadline, because it seems dead.
    suspect: Option<RenewalClock>,
    /// The token under which the deadline found the caller behind other waiters.
    token_at_deadline: Option<u64>,
    failing_since: Option<Moment>,
    has_warned: bool,
    /// The store has said that it is not ready, so its address is right.
    has_answered: bool,
}

/// What a waiter knows.
pub(super) struct WaitStatus<'a> {
    pub has_read: bool,
    /// The record, while someone else may be running under it.
    pub occupied: Option<&'a Record>,
    /// The record's token, while another waiter is first in the queue.
    pub queued_at_token: Option<u64>,
    pub trouble: Option<&'a StoreError>,
}

impl WaitPolicy {
    pub fn new(subject: String, now: Moment, wait: Option<Duration>) -> Self {
        Self {
            subject,
            began: now,
            deadline: wait.map(|wait| now + wait),
            suspect: None,
            token_at_deadline: None,
            failing_since: None,
            has_warned: false,
            has_answered: false,
        }
    }

    /// When to check again even if nothing happens.
    pub fn next_wake(&self, now: Moment) -> Option<Moment> {
        self.deadline.filter(|deadline| *deadline > now)
    }

    /// A quarter of the wait so far, less up to a half so that callers spread out.
    pub fn run_poll_interval(&self, now: Moment, random: u64) -> Duration {
        Backoff::new((now.since(self.began) / 4).max(RUN_POLLS.0)).next(RUN_POLLS.1, random)
    }

    /// Shortens the time to the next read, if the deadline is near or past.
    pub fn before_deadline(&self, now: Moment, interval: Duration) -> Duration {
        let left =
            self.deadline.map(|deadline| deadline.since(now).checked_sub(LAST_READ).unwrap_or(RUN_POLLS.0));
        interval.min(left.unwrap_or(interval))
    }

    /// The trouble, if it is time to tell the user why the wait goes on. That is once for each wait.
    pub fn news<'a>(&mut self, now: Moment, trouble: Option<&'a StoreError>) -> Option<&'a StoreError> {
        self.failing_since = trouble.and(self.failing_since.or(Some(now)));
        let is_due = matches!(trouble?, StoreError::NotReady(_)) || now >= self.failing_since? + WARN_AFTER;
        trouble.filter(|_| is_due && !std::mem::replace(&mut self.has_warned, true))
    }

    pub fn check(&mut self, now: Moment, wall_ms: u64, status: &WaitStatus) -> Result<(), Error> {
        let is_past = |moment: Moment, grace| now >= moment + grace;
        let is_late = self.deadline.is_some_and(|deadline| is_past(deadline, REFUSED_TIMEOUT));
        match status.trouble {
            None => {}
            Some(StoreError::NotReady(cause)) if is_late => return Err(self.timeout(cause.clone())),
            Some(trouble) => {
                self.has_answered |= matches!(trouble, StoreError::NotReady(_));
                let limit = match trouble {
                    _ if self.has_answered => NO_ROOM_TIMEOUT,
                    StoreError::Unknown(_) => NO_ANSWER_TIMEOUT,
                    _ => REFUSED_TIMEOUT,
                };
                let is_over = (is_late && (status.has_read || self.has_answered))
                    || (!status.has_read && is_past(self.began, limit));
                if is_over || matches!(trouble, StoreError::Denied(_)) {
                    return Err(trouble.clone().into());
                }
            }
        }
        if self.deadline.is_none_or(|deadline| now < deadline) {
            return Ok(());
        }
        // Turns can be too short for a waiter that has no watch to see any of them.
        if status.queued_at_token.is_some_and(|token| *self.token_at_deadline.get_or_insert(token) != token) {
            return Err(self.timeout("others are ahead in the queue".into()));
        }
        // With nobody in the way, a claim is on its way: ours, or that of a waiter ahead of us.
        let Some(record) = status.occupied else { return Ok(()) };
        let sighting = RenewalClock::new(record, Moment::default());
        if seems_dead(record, wall_ms) && *self.suspect.get_or_insert_with(|| sighting.clone()) == sighting {
            return Ok(());
        }
        let holder = record.member().map_or("an unknown holder", |member| &member.name);
        Err(self.timeout(format!("it is held by {holder}")))
    }

    fn timeout(&self, reason: String) -> Error {
        Error::Timeout { subject: self.subject.clone(), reason }
    }
}

/// A hint from wall clocks, which says whom to watch and proves nothing. A renewal far in the future counts
/// too, or a dead holder with a fast clock would seem alive until then.
pub(super) fn seems_dead(record: &Record, wall_ms: u64) -> bool {
    let age = Duration::from_millis(wall_ms.abs_diff(record.renewed_at));
    record.holder != Holder::Free && age > record.terms.duration
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lease::{Member, Terms, Timings};

    const LEASE: Duration = Duration::from_secs(10);
    const NOON: u64 = 1_800_000_000_000;

    fn at(seconds: u64) -> Moment {
        Moment(Duration::from_secs(seconds))
    }

    fn held() -> Record {
        let member = Member { name: "a".into(), ..Default::default() };
        Record::free(1, Timings::plain(LEASE)).claimed(member, 1, Terms::plain(LEASE), NOON).unwrap()
    }

    fn behind(record: &Record) -> WaitStatus<'_> {
        WaitStatus { has_read: true, occupied: Some(record), queued_at_token: None, trouble: None }
    }

    fn trying_once() -> WaitPolicy {
        WaitPolicy::new("lock".into(), at(0), Some(Duration::ZERO))
    }

    #[test]
    fn a_single_try_gives_up_on_a_live_holder_at_once() {
        let refusal = trying_once().check(at(0), NOON + 3000, &behind(&held()));
        assert_eq!(refusal, Err(Error::Timeout { subject: "lock".into(), reason: "it is held by a".into() }));
    }

    #[test]
    fn a_holder_whose_clock_is_far_off_is_watched_until_it_renews() {
        for wall_ms in [NOON + 600_000, NOON - 600_000] {
            let (mut wait_policy, mut record) = (trying_once(), held());
            assert_eq!(wait_policy.check(at(0), wall_ms, &behind(&record)), Ok(()));
            assert_eq!(wait_policy.check(at(2), wall_ms, &behind(&record)), Ok(()));
            record.renewal += 1;
            assert!(matches!(
                wait_policy.check(at(3), wall_ms, &behind(&record)),
                Err(Error::Timeout { .. })
            ));
        }
    }

    #[test]
    fn a_wait_that_runs_out_blames_a_store_that_fails_but_not_one_that_is_not_ready() {
        let outcome = |trouble| {
            let status =
                WaitStatus { has_read: true, occupied: None, queued_at_token: None, trouble: Some(trouble) };
            trying_once().check(at(2), NOON, &status)
        };
        let (away, early) = (StoreError::Unavailable("away".into()), StoreError::NotReady("early".into()));
        assert_eq!(outcome(&away), Err(away.clone().into()));
        assert!(matches!(outcome(&early), Err(Error::Timeout { reason, .. }) if reason == "early"));
    }

    #[test]
    fn an_absent_store_fails_a_newcomer_soon_but_not_a_waiter() {
        let trouble = StoreError::Unavailable("refused".into());
        let status = |has_read| WaitStatus {
            has_read,
            occupied: None,
            queued_at_token: None,
            trouble: Some(&trouble),
        };
        let mut wait_policy = WaitPolicy::new("lock".into(), at(0), None);
        assert_eq!(wait_policy.check(at(1), NOON, &status(false)), Ok(()));
        assert_eq!(wait_policy.check(at(2), NOON, &status(false)), Err(trouble.clone().into()));
        assert_eq!(wait_policy.check(at(3600), NOON, &status(true)), Ok(()));
    }
}
