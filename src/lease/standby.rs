//! The standby's side: what it promises, and when it may claim.

use std::time::Duration;

use super::{Holder, Member, Moment, Packet, PacketKind, Reason, Record, RenewalClock, Terms};

/// What a dead first witness adds to a failover.
const WITNESS_STEP: Duration = Duration::from_millis(200);
/// Places after this many follow each other more closely, so that a queue of dead members is soon passed.
const FULL_STEPS: u32 = 5;
const SHORT_STEP: Duration = Duration::from_millis(50);
/// The head start of those whom a handoff is for, so that it does not miss them when they are merely slow.
const HEAD_START: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Standby {
    renewal_clock: RenewalClock,
    /// Since when this member has been in the line without a break.
    listed_since: Option<Moment>,
    promised_at: Option<Moment>,
    /// The token and send time of the latest heartbeat promised.
    answered: Option<(u64, Moment)>,
    stop: Option<Stop>,
}

/// A holder's word that its work has stopped, which is as good as its release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Stop {
    token: u64,
    run: u64,
    /// That of the newest record that the holder had seen.
    sequence: u64,
    pub reason: Reason,
    pub heard_at: Moment,
}

impl Standby {
    pub fn new(now: Moment, record: &Record) -> Self {
        let renewal_clock = RenewalClock::new(record, now);
        Self { renewal_clock, listed_since: None, promised_at: None, answered: None, stop: None }
    }

    pub fn observe(&mut self, now: Moment, record: &Record, me: &Member) {
        self.renewal_clock.observe(record, now);
        let listed = record.line.iter().any(|member| member.uid == me.uid);
        self.listed_since = listed.then(|| self.listed_since.unwrap_or(now));
    }

    pub fn is_listed(&self) -> bool {
        self.listed_since.is_some()
    }

    pub fn vacant_at(&self, record: &Record) -> Moment {
        self.renewal_clock.vacant_at(record)
    }

    /// The holder's latest renewal or promised heartbeat.
    pub fn last_sign_of_life(&self) -> Moment {
        self.promised_at.unwrap_or_default().max(self.renewal_clock.since())
    }

    /// When this member's turn comes, if it is in the line.
    pub fn claim_at(&self, record: &Record, me: &Member, step: Duration) -> Option<Moment> {
        let listed_since = self.listed_since?;
        let turn = |vacant_at: Moment, rivals: &[&Member], step: Duration| {
            let ahead = rivals.iter().position(|member| member.uid == me.uid)?;
            Some(vacant_at.max(listed_since) + wait_behind(ahead.try_into().ok()?, step))
        };
        let mut rivals = record.succession();
        let as_standby = turn(self.vacant_at(record), &rivals, step)
            .map(|at| at + head_start_of_others(record, me, &rivals));
        let is_next = rivals.first().is_some_and(|first| first.uid == me.uid);
        // A claim on an older record than the holder's could only conflict.
        let as_successor = self.stop_of(record).filter(|stop| is_next && stop.sequence <= record.sequence);
        let as_successor = as_successor.map(|stop| stop.heard_at);
        rivals.retain(|member| record.terms.witnesses.contains(&member.uid));
        let as_witness = turn(self.last_sign_of_life() + record.terms.failover, &rivals, WITNESS_STEP);
        as_standby.into_iter().chain(as_witness).chain(as_successor).min()
    }

    /// When this member frees the record, if it is a witness. Any other witness gets to claim first.
    pub fn expire_at(&self, record: &Record, me: &Member) -> Option<Moment> {
        let Terms { witnesses, failover, .. } = &record.terms;
        let others = witnesses.iter().filter(|uid| **uid != me.uid).count();
        let silent_at = self.last_sign_of_life() + *failover;
        witnesses.contains(&me.uid).then_some(silent_at + wait_behind(others.try_into().ok()?, WITNESS_STEP))
    }

    /// Returns whether this is news.
    pub fn hear_stop(&mut self, now: Moment, packet: &Packet, reason: Reason) -> bool {
        let &Packet { token, holder_run: run, sequence, .. } = packet;
        let is_news = self.stop.is_none_or(|known| known.token < token);
        if is_news {
            self.stop = Some(Stop { token, run, sequence, reason, heard_at: now });
        }
        is_news
    }

    /// What the holder of `record` has said of its own stop.
    pub fn stop_of(&self, record: &Record) -> Option<Stop> {
        self.stop.filter(|stop| record.is_term(stop.token, stop.run))
    }

    /// The kind of answer that a heartbeat for this member deserves, if any.
    pub fn answer(&mut self, now: Moment, record: &Record, run: u64, beat: &Packet) -> Option<PacketKind> {
        if beat.witness_run != run {
            return Some(PacketKind::Hello);
        }
        let from_holder = record.is_term(beat.token, beat.holder_run);
        let fresh = Some((beat.token, beat.sent)) > self.answered;
        // Withholding promises is how a step-down reaches a holder that has lost the store.
        (from_holder && fresh && record.step_down_request().is_none()).then(|| {
            self.answered = Some((beat.token, beat.sent));
            self.promised_at = Some(now);
            PacketKind::Promise
        })
    }
}

/// How long the members ahead get to claim.
pub(super) fn wait_behind(ahead: u32, step: Duration) -> Duration {
    step * ahead.min(FULL_STEPS) + SHORT_STEP * ahead.saturating_sub(FULL_STEPS)
}

/// After a handoff, its target goes well before the rest, and everyone well before the pod that gave way.
fn head_start_of_others(record: &Record, me: &Member, succession: &[&Member]) -> Duration {
    let request = record.step_down_request();
    let gave_way = record.last.as_ref().is_some_and(|last| {
        last.uid == me.uid
            && (request.is_some() || matches!(last.reason, Reason::Requested | Reason::Unready))
    });
    let target = request.and_then(|request| request.to.as_ref());
    let prefers = |first: &&Member| first.uid != me.uid && (gave_way || Some(&first.name) == target);
    if record.holder == Holder::Free && succession.first().is_some_and(prefers) {
        HEAD_START
    } else {
        Duration::ZERO
    }
}
