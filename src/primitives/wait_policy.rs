//! When a waiter gives up.

use std::time::Duration;

use super::Error;
use crate::lease::{Holder, Moment, Record, RenewalClock};
use crate::store::StoreError;

/// How long to try a store that turns requests away: at first contact, and after the wait has run out.
const REFUSED_TIMEOUT: Duration = Duration::from_secs(2);
/// How long to try a store that has never answered at all.
const NO_ANSWER_TIMEOUT: Duration = Duration::from_secs(8);

pub(super) struct WaitPolicy {
    subject: String,
    began: Moment,
    deadline: Option<Moment>,
    /// The holder that is being watched past the deadline, because it seems dead.
    suspect: Option<RenewalClock>,
}

/// What a waiter knows.
pub(super) struct WaitStatus<'a> {
    pub has_read: bool,
    /// The record, while someone else may be running under it.
    pub occupied: Option<&'a Record>,
    pub trouble: Option<&'a StoreError>,
}

impl WaitPolicy {
    pub fn new(subject: String, now: Moment, wait: Option<Duration>) -> Self {
        Self { subject, began: now, deadline: wait.map(|wait| now + wait), suspect: None }
    }

    /// When to check again even if nothing happens.
    pub fn next_wake(&self, now: Moment) -> Option<Moment> {
        self.deadline.filter(|deadline| *deadline > now)
    }

    pub fn check(&mut self, now: Moment, wall_ms: u64, status: &WaitStatus) -> Result<(), Error> {
        if let Some(trouble) = status.trouble {
            let limit =
                if matches!(trouble, StoreError::Unknown(_)) { NO_ANSWER_TIMEOUT } else { REFUSED_TIMEOUT };
            if matches!(trouble, StoreError::Denied(_)) || (!status.has_read && now >= self.began + limit) {
                return Err(trouble.clone().into());
            }
        }
        let Some(deadline) = self.deadline.filter(|deadline| now >= *deadline) else { return Ok(()) };
        if let Some(trouble) = status.trouble.filter(|_| status.has_read && now >= deadline + REFUSED_TIMEOUT)
        {
            return Err(self.timeout(trouble.to_string()));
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
        WaitStatus { has_read: true, occupied: Some(record), trouble: None }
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
    fn an_absent_store_fails_a_newcomer_soon_but_not_a_waiter() {
        let trouble = StoreError::Unavailable("refused".into());
        let status = |has_read| WaitStatus { has_read, occupied: None, trouble: Some(&trouble) };
        let mut wait_policy = WaitPolicy::new("lock".into(), at(0), None);
        assert_eq!(wait_policy.check(at(1), NOON, &status(false)), Ok(()));
        assert_eq!(wait_policy.check(at(2), NOON, &status(false)), Err(trouble.clone().into()));
        assert_eq!(wait_policy.check(at(3600), NOON, &status(true)), Ok(()));
    }
}
