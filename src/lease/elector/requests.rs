//! What a participant asks of the store, and what it makes of the answer.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use super::{Admission, Elector, Observation, Stored, View};
use crate::lease::standby::wait_behind;
use crate::lease::term::{Renewal, Term};
use crate::lease::{Handover, Holder, MAX_LINE, Moment, Reason, Record, Terms, Version};

/// What a dead member at the head of a line costs.
const LINE_STEP: Duration = Duration::from_millis(500);
/// Longer in a queue, where a member that is merely slow loses its place.
const QUEUE_STEP: Duration = Duration::from_millis(1000);
const SLOWEST_QUEUE_RETRY: Duration = Duration::from_millis(160);
const FIRST_READ_TIMEOUT: Duration = Duration::from_secs(3);
pub(super) const FIRST_RETRY: Duration = Duration::from_millis(10);
pub(super) const SLOWEST_RETRY: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Request {
    /// A read that reflects every write acknowledged before it.
    Read { timeout: Duration },
    /// Store `record` if the version is still `expected`, or with `None`, if there is no record.
    Write { expected: Option<Version>, record: Box<Record>, timeout: Duration },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Outcome {
    Read(Observation),
    Written(Version),
    /// The version had changed, so the write cannot commit from now on.
    Conflict,
    /// The store turned the request down, so it will never commit.
    Refused,
    /// No answer in time. A write may have committed, or may commit at any time later.
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Intent {
    Read,
    Claim,
    Renew(Terms),
    Release,
    /// Free the record of a silent holder, as a witness that may not claim it.
    Expire,
    Enqueue,
    Dequeue,
    /// Replace a lost record with one whose holder is unknown.
    Recreate,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Pending {
    intent: Intent,
    sent: Moment,
    /// What the store was believed to hold at that time.
    basis: Stored,
    record: Option<Record>,
}

impl Pending {
    pub fn is_write(&self) -> bool {
        self.record.is_some()
    }
}

impl Elector {
    /// `wall_ms` is Unix time in milliseconds.
    pub fn poll_request(&mut self, now: Moment, wall_ms: u64) -> Option<Request> {
        self.check_time(now);
        let (_, intent) = self.next_request(now).filter(|(at, _)| *at <= now)?;
        let timeout = self.timeout(&intent, now);
        let record = self.draft(&intent, now, wall_ms);
        if record.is_none() && intent != Intent::Read {
            self.retry_at = now + SLOWEST_RETRY;
            return None;
        }
        if intent == Intent::Read {
            (self.hinted, self.read_at) = (false, Some(now));
        }
        let expected = self.current().map(|(_, version)| version.clone());
        self.pending =
            Some(Pending { intent, sent: now, basis: self.stored.clone(), record: record.clone() });
        Some(match record {
            Some(record) => Request::Write { expected, record: Box::new(record), timeout },
            None => Request::Read { timeout },
        })
    }

    pub fn handle_outcome(&mut self, now: Moment, outcome: Outcome) {
        self.check_time(now);
        let Some(pending) = self.pending.take() else { return };
        let undisturbed = pending.basis == self.stored;
        if pending.intent == Intent::Read && !matches!(outcome, Outcome::Read(_)) {
            // A notification that came meanwhile may not have settled what the read was for.
            self.read_at = Some(now);
        }
        match outcome {
            Outcome::Read(seen) => {
                self.backoff.reset();
                if undisturbed || !self.is_outdated(&seen) {
                    self.adopt(now, seen, undisturbed);
                }
            }
            Outcome::Written(version) => {
                self.backoff.reset();
                self.queue_backoff.reset();
                self.handle_written(now, pending, version);
            }
            // A renewal stays in doubt: if a proxy repeated it, the rival was its own first copy.
            Outcome::Conflict => {
                if undisturbed {
                    self.read_at = Some(now);
                }
                if matches!(pending.intent, Intent::Enqueue | Intent::Dequeue) {
                    let random = self.entropy(now);
                    self.retry_at = now + self.queue_backoff.next(SLOWEST_QUEUE_RETRY, random);
                }
            }
            Outcome::Refused => {
                self.discard(&pending);
                self.back_off(now);
            }
            Outcome::Unknown => {
                self.claim_in_doubt |= undisturbed && pending.intent == Intent::Claim;
                self.back_off(now);
            }
        }
    }

    /// The next request, and when it is due.
    pub(super) fn next_request(&self, now: Moment) -> Option<(Moment, Intent)> {
        if self.pending.is_some() {
            return None;
        }
        let write = match &self.term {
            Some(term) => self.next_as_holder(now, term),
            None => self.next_as_standby(now),
        };
        let read = self.read_at.map(|at| (at, Intent::Read));
        // Hints come last, so that a stream of them cannot keep a write waiting.
        let hint = self.hinted.then_some((now, Intent::Read));
        let (at, intent) = read.into_iter().chain(write).chain(hint).min_by_key(|(at, _)| now.max(*at))?;
        Some((at.max(self.retry_at), intent))
    }

    fn next_as_holder(&self, now: Moment, term: &Term) -> Option<(Moment, Intent)> {
        let record = &self.view.as_ref()?.record;
        let writable = match self.stored {
            Stored::At(_) => term.owns(record),
            Stored::Missing => self.admission != Admission::Listed,
            Stored::NotRead | Stored::Unreadable => false,
        };
        if term.is_lost() || !writable {
            return None;
        }
        let plain = self.timings()?.lease_duration;
        let terms = match self.admission {
            Admission::Listed => term.wanted_terms(now, record, &self.me),
            Admission::Queue { duration } => Terms::plain(duration),
        };
        let urgent = self.stored == Stored::Missing
            || record.holder == Holder::Unknown
            || self.note.as_ref().is_some_and(|note| *note != record.note);
        Some((if urgent { now } else { term.renew_at(now, &terms, plain) }, Intent::Renew(terms)))
    }

    fn next_as_standby(&self, now: Moment) -> Option<(Moment, Intent)> {
        let (queue, wanting) = (self.admission != Admission::Listed, self.willing && !self.leaving);
        let Some((View { record, standby }, _)) = self.current() else {
            // Only a member that has never seen the record can take its absence for a first use.
            let intent = if self.view.is_none() { Intent::Claim } else { Intent::Recreate };
            return (queue && wanting && self.stored == Stored::Missing).then_some((now, intent));
        };
        if record.member().is_some_and(|holder| holder.uid == self.me.uid) {
            // We run nothing, and neither does an earlier run of this member.
            Some((self.release_at, Intent::Release))
        } else if !(queue || (wanting && standby.is_listed())) {
            standby.expire_at(record, &self.me).map(|at| (at, Intent::Expire))
        } else if !wanting {
            standby.is_listed().then_some((now, Intent::Dequeue))
        } else if standby.is_listed() {
            let step = if queue { QUEUE_STEP } else { LINE_STEP };
            // A waiter ahead may be between two reads, and gets its turn in full after the next.
            let ahead = record.line.iter().take_while(|member| member.uid != self.me.uid).count();
            let earliest =
                (queue && ahead > 0).then(|| self.position.all_awake_at + wait_behind(ahead as u32, step));
            standby.claim_at(record, &self.me, step).map(|at| (at.max(earliest.unwrap_or(at)), Intent::Claim))
        } else if record.line.is_empty() && standby.vacant_at(record) <= now {
            Some((now, Intent::Claim))
        } else if record.line.len() < MAX_LINE {
            Some((now, Intent::Enqueue))
        } else {
            // Everyone in a full line may be dead.
            Some((standby.vacant_at(record) + wait_behind(MAX_LINE as u32, QUEUE_STEP), Intent::Claim))
        }
    }

    fn timeout(&self, intent: &Intent, now: Moment) -> Duration {
        let Some(timings) = self.view.as_ref().and(self.timings()) else { return FIRST_READ_TIMEOUT };
        // As long as can be, while a swallowed renewal still leaves time for another.
        let usual = timings.lease_duration * 3 / 8;
        let strike =
            self.term.as_ref().filter(|_| *intent != Intent::Read).and_then(|term| term.strike_timeout(now));
        strike.map_or(usual, |timeout| timeout.min(usual))
    }

    /// The record that carries out `intent`, if it is a write.
    fn draft(&mut self, intent: &Intent, now: Moment, wall_ms: u64) -> Option<Record> {
        let timings = self.timings()?;
        let epoch = self.entropy(now);
        let base = match (self.record(), &self.view) {
            (Some(record), _) => record.clone(),
            (None, None) => Record::free(epoch, timings),
            (None, Some(View { record, .. })) => {
                let wait = record.terms.duration.max(timings.longest());
                Record::unknown(epoch, timings, self.highest_token, wait)
            }
        };
        let released = |reason, gap_ms| {
            let record = base.released(reason, wall_ms);
            Record { last: record.last.map(|last| Handover { gap_ms, ..last }), ..record }
        };
        let mut record = match intent {
            Intent::Read => return None,
            Intent::Recreate => return Some(base),
            Intent::Enqueue | Intent::Dequeue => {
                let mut record = base.successor();
                record.line.retain(|member| member.uid != self.me.uid);
                record.line.extend((*intent == Intent::Enqueue).then(|| self.me.clone()));
                return Some(record);
            }
            Intent::Claim => self.draft_claim(base, timings.lease_duration, now, wall_ms)?,
            Intent::Release if self.is_claim_unused => {
                let before = base.last.as_ref().and_then(|last| last.gap_ms).unwrap_or(0);
                released(
                    self.release_reason,
                    Some(before.saturating_add(wall_ms.saturating_sub(base.acquired_at))),
                )
            }
            Intent::Release => released(self.release_reason, self.fenced_at.map(|at| millis(now.since(at)))),
            // The note is the holder's, and stays as it is.
            Intent::Expire => {
                let silence = now.since(self.view.as_ref()?.standby.last_sign_of_life());
                return Some(released(Reason::Expired, Some(millis(silence))));
            }
            Intent::Renew(terms) => {
                let term = self.term.as_mut()?;
                Record {
                    last: base.last.clone().map(|last| Handover { gap_ms: term.gap_ms, ..last }),
                    holder: Holder::Held { member: self.me.clone(), run: self.run },
                    token: term.token,
                    renewal: term.begin_renewal(now, terms.clone()),
                    terms: terms.clone(),
                    renewed_at: wall_ms,
                    ..base.successor()
                }
            }
        };
        record.timings = timings;
        if let Some(note) = &self.note {
            record.note.clone_from(note);
        }
        Some(record)
    }

    fn draft_claim(&mut self, base: Record, duration: Duration, now: Moment, wall_ms: u64) -> Option<Record> {
        let floor = wall_ms.max(self.highest_token.saturating_add(1));
        let mut record = base.claimed(self.me.clone(), self.run, Terms::plain(duration), floor)?;
        (record.acquired_at, record.renewed_at, self.is_claim_unused) = (wall_ms, wall_ms, true);
        if let (Some(last), Some(view)) = (&mut record.last, &self.view) {
            let stop = view.standby.stop_of(&base);
            last.reason = stop.map_or(last.reason, |stop| stop.reason);
            last.gap_ms = Some(match (&base.holder, stop) {
                (Holder::Free, _) => {
                    last.gap_ms.unwrap_or(0).saturating_add(wall_ms.saturating_sub(base.renewed_at))
                }
                (_, Some(stop)) => millis(now.since(stop.heard_at)),
                (_, None) => millis(now.since(view.standby.last_sign_of_life())),
            });
        }
        if self.admission != Admission::Listed {
            // Those ahead had their turn. Any that is alive queues again.
            let place = record.line.iter().position(|member| member.uid == self.me.uid);
            record.line.drain(..place.map_or(record.line.len(), |place| place + 1));
        }
        Some(record)
    }

    fn handle_written(&mut self, now: Moment, pending: Pending, version: Version) {
        let Some(record) = pending.record else { return };
        match (pending.intent, &mut self.term) {
            (Intent::Claim, _) => {
                let claim = Renewal { number: 0, sent: pending.sent, terms: record.terms.clone() };
                let gap_ms = record.last.as_ref().and_then(|last| last.gap_ms);
                let gap_ms = gap_ms.map(|gap| gap.saturating_add(millis(now.since(pending.sent))));
                let mut term = Term::new(record.token, self.run, claim, gap_ms);
                (term.gap_counted_to, self.fenced_at) = (Some(now), None);
                self.release_reason = if self.leaving { Reason::Terminated } else { Reason::DeadlineMissed };
                self.term = (now < term.grant().notice_at && !self.leaving).then_some(term);
            }
            (Intent::Renew(_), Some(term)) => term.acknowledge(record.renewal),
            _ => {}
        }
        if let Some(term) = &mut self.term {
            term.write_time = now.since(pending.sent);
        }
        let written = Observation::Found(Box::new(record), version);
        if self.is_outdated(&written) {
            self.align_term(now, false);
        } else {
            self.adopt(now, written, self.stored == pending.basis);
        }
    }

    fn discard(&mut self, pending: &Pending) {
        if let (Intent::Renew(_), Some(term), Some(record)) =
            (&pending.intent, &mut self.term, &pending.record)
        {
            term.discard(record.renewal);
        }
    }

    /// Waits longer after each failure, and for a random part of that, so that rivals spread out.
    fn back_off(&mut self, now: Moment) {
        let slowest =
            self.timings().map_or(SLOWEST_RETRY, |timings| SLOWEST_RETRY.min(timings.lease_duration / 8));
        let random = self.entropy(now);
        self.retry_at = now + self.backoff.next(slowest, random);
    }

    /// Bits that differ from one run and one moment to the next.
    fn entropy(&self, now: Moment) -> u64 {
        let mut hasher = DefaultHasher::new();
        (self.run, now).hash(&mut hasher);
        hasher.finish() >> 11
    }
}

fn millis(span: Duration) -> u64 {
    span.as_millis().try_into().unwrap_or(u64::MAX)
}
