//! The holder's side: how long it may run, and what it should write next.

use std::net::SocketAddr;
use std::time::Duration;

use super::witness_set::WitnessSet;
use super::{Holder, Member, Moment, Packet, PacketKind, Reason, Record, Terms};

const MAX_FENCE_MARGIN: Duration = Duration::from_secs(1);
const MAX_KILL_MARGIN: Duration = Duration::from_millis(250);
const MAX_NOTICE: Duration = Duration::from_secs(10);

/// The right to run, and when it ends. The times move later as the holder renews, and can move earlier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Grant {
    pub token: u64,
    /// When the work is asked to stop.
    pub notice_at: Moment,
    /// When the work is killed. From here on, nothing revives the term.
    pub kill_at: Moment,
    /// When the kernel steps in, should the killer hang.
    pub fence_at: Moment,
    /// When the work must be dead.
    pub deadline: Moment,
}

/// A write by the holder.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Renewal {
    pub number: u64,
    pub sent: Moment,
    pub terms: Terms,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Term {
    pub token: u64,
    run: u64,
    acknowledged: Renewal,
    /// Later writes, any of which may have committed or may yet.
    unresolved: Vec<Renewal>,
    renewals: u64,
    witness_set: WitnessSet,
    /// Whether any standby has answered, so that packets are known to pass.
    heard: bool,
    /// How long the store took to acknowledge the latest write.
    pub write_time: Duration,
    /// How long nobody acted before this term.
    pub gap_ms: Option<u64>,
    /// Until when that has been counted, unless the work has begun to serve.
    pub gap_counted_to: Option<Moment>,
    pub ending: Option<Reason>,
    /// The last grant, once nothing can extend it.
    lost: Option<Grant>,
}

impl Term {
    pub fn new(token: u64, run: u64, claim: Renewal, gap_ms: Option<u64>) -> Self {
        Self {
            token,
            run,
            acknowledged: claim,
            unresolved: Vec::new(),
            renewals: 0,
            witness_set: WitnessSet::default(),
            heard: false,
            write_time: Duration::ZERO,
            gap_ms,
            gap_counted_to: None,
            ending: None,
            lost: None,
        }
    }

    pub fn close_gap(&mut self, now: Moment) {
        let start = self.gap_counted_to.take().map_or(0, |counted| now.since(counted).as_millis());
        self.gap_ms = self.gap_ms.map(|gap| gap.saturating_add(start.try_into().unwrap_or(u64::MAX)));
    }

    fn writes(&self) -> impl Iterator<Item = &Renewal> {
        std::iter::once(&self.acknowledged).chain(&self.unresolved)
    }

    /// The earliest that anyone may claim, if `write` is the one that the store holds.
    fn deadline_under(&self, write: &Renewal) -> Moment {
        let Terms { duration, witnesses, failover } = &write.terms;
        let expiry = write.sent + less_drift(*duration);
        if witnesses.is_empty() {
            return expiry;
        }
        let promised = self.witness_set.oldest_promise(witnesses).unwrap_or(write.sent);
        expiry.min(promised.max(write.sent) + less_drift(*failover))
    }

    /// The shortest takeover wait that may be in force.
    fn takeover(&self) -> Duration {
        self.writes().map(|write| write.terms.takeover()).min().unwrap_or_default()
    }

    pub fn grant(&self) -> Grant {
        self.lost.unwrap_or_else(|| {
            let deadline = self.writes().map(|write| self.deadline_under(write)).min().unwrap_or_default();
            let takeover = self.takeover();
            // Even the kernel's kill needs the processor, which a starved or throttled pod has to wait for.
            let fence_at = deadline - (takeover / 10).min(MAX_FENCE_MARGIN);
            let kill_at = fence_at - (takeover / 20).min(MAX_KILL_MARGIN);
            let notice_at = kill_at - (takeover / 10).min(MAX_NOTICE);
            Grant { token: self.token, notice_at, kill_at, fence_at, deadline }
        })
    }

    pub fn is_lost(&self) -> bool {
        self.lost.is_some()
    }

    /// Must precede every input, so that good news which comes too late extends nothing.
    pub fn check_time(&mut self, now: Moment) {
        let grant = self.grant();
        if now >= grant.notice_at {
            self.ending.get_or_insert(Reason::DeadlineMissed);
        }
        if now >= grant.kill_at {
            self.lost = Some(grant);
        }
    }

    /// Whether this term may write over `record`.
    pub fn owns(&self, record: &Record) -> bool {
        match record.holder {
            Holder::Held { run, .. } => run == self.run && record.token == self.token,
            Holder::Unknown => record.token <= self.token,
            Holder::Free => false,
        }
    }

    /// Someone has ended the term from outside, so the work is killed without notice.
    pub fn revoke(&mut self, now: Moment) {
        let Grant { token, fence_at, deadline, kill_at, .. } = self.grant();
        let kill_at = kill_at.min(now);
        self.ending.get_or_insert(Reason::Forced);
        self.lost = Some(Grant { token, notice_at: kill_at, kill_at, fence_at, deadline });
    }

    /// Takes note of a record that this term [owns](Self::owns).
    pub fn observe(&mut self, now: Moment, record: &Record, me: &Member) {
        if record.holder != Holder::Unknown {
            self.acknowledge(record.renewal);
        }
        if let Some(request) = record.step_down.as_ref().filter(|request| request.token == self.token) {
            self.ending.get_or_insert(request.reason);
        }
        let mut standbys = record.succession();
        let wants_witnesses = !record.timings.outage_tolerance.is_zero();
        standbys.retain(|member| member.uid != me.uid && wants_witnesses);
        let operator = record.operator.as_ref().filter(|_| wants_witnesses);
        let listed: Vec<_> = self.writes().flat_map(|write| write.terms.witnesses.clone()).collect();
        self.witness_set
            .select(now, &standbys, operator, &me.node, |uid| listed.iter().any(|listed| listed == uid));
    }

    /// Renewal `number` is in the store. Earlier ones were for older versions, and can no longer commit.
    /// One that was merged into another settles nothing, and leaves that to the next.
    pub fn acknowledge(&mut self, number: u64) {
        if let Some(write) = self.unresolved.iter().find(|write| write.number == number) {
            self.acknowledged = write.clone();
            self.unresolved.retain(|write| write.number > number);
        }
    }

    /// Renewal `number` is certain never to commit.
    pub fn discard(&mut self, number: u64) {
        self.unresolved.retain(|write| write.number != number);
    }

    pub fn wanted_terms(&self, now: Moment, record: &Record, me: &Member) -> Terms {
        let timings = record.timings;
        let witnesses = self.witness_set.promising(now, timings.failover_time);
        if !witnesses.is_empty() {
            Terms { duration: timings.longest(), witnesses, failover: timings.failover_time }
        } else if record.line.iter().all(|member| member.uid == me.uid)
            || !self.acknowledged.terms.witnesses.is_empty()
        {
            // After a strike, the short lease follows once this is acknowledged. Were it left in doubt by an outage, it would
            // stop a holder whose witness has come back.
            Terms::plain(timings.longest())
        } else {
            Terms::plain(timings.lease_duration)
        }
    }

    /// When to write `wanted`. A write in doubt caps the deadline, so it is superseded at once.
    pub fn renew_at(&self, now: Moment, wanted: &Terms, plain: Duration) -> Moment {
        let Renewal { sent, terms, .. } = &self.acknowledged;
        if terms != wanted || !self.unresolved.is_empty() {
            return now;
        }
        // A long lease is renewed early, so that an outage finds most of the tolerance unspent.
        *sent + (terms.duration / 5).max(plain.min(terms.duration) / 3)
    }

    /// The shorter time-out for the first strike of a silent witness, which must leave time for a second in case it
    /// is swallowed. A store that is known to be slow needs all of the time for one.
    pub fn strike_timeout(&self, now: Moment) -> Option<Duration> {
        let Terms { witnesses, failover, .. } = &self.acknowledged.terms;
        let is_urgent = self.unresolved.is_empty() && self.witness_set.any_silent(witnesses, now, *failover);
        Some(*failover / 4).filter(|timeout| is_urgent && self.write_time < *timeout / 2)
    }

    /// Counts a renewal as possibly stored from now on, and returns its number.
    pub fn begin_renewal(&mut self, now: Moment, terms: Terms) -> u64 {
        // So that a long outage needs no long memory, writes with equal terms merge into one that ends as
        // soon as the first and stays in doubt as long as the last.
        let alike = self.unresolved.extract_if(.., |write| write.terms == terms);
        let merged = alike.reduce(|first, last| Renewal { number: last.number, ..first });
        self.unresolved.extend(merged);
        self.renewals += 1;
        self.unresolved.push(Renewal { number: self.renewals, sent: now, terms });
        self.renewals
    }

    pub fn handle_answer(&mut self, now: Moment, answer: &Packet) {
        if answer.token == self.token && answer.holder_run == self.run {
            self.heard = true;
            self.witness_set.handle_answer(now, answer);
        }
    }

    /// Ends the term. The packet tells the successor so, which saves it the wait for a release.
    pub fn stop_notice(self, record: &Record, me: &Member, reason: Reason) -> Option<(SocketAddr, Packet)> {
        let next = *record.succession().first().filter(|next| next.uid != me.uid && self.heard)?;
        let packet = Packet {
            kind: PacketKind::Stopped(reason),
            token: self.token,
            holder_run: self.run,
            witness: next.uid.clone(),
            witness_run: 0,
            sent: Moment::default(),
            sequence: record.sequence,
        };
        Some((next.address?, packet))
    }

    pub fn poll_heartbeat(&mut self, now: Moment, record: &Record) -> Option<(SocketAddr, Packet)> {
        let failover = record.timings.failover_time.min(self.takeover());
        let (address, witness, witness_run) = self.witness_set.poll_beat(now, failover)?;
        let (kind, token, holder_run) = (PacketKind::Heartbeat, self.token, self.run);
        Some((
            address,
            Packet { kind, token, holder_run, witness, witness_run, sent: now, sequence: record.sequence },
        ))
    }

    pub fn next_wake(&self, now: Moment, record: &Record) -> Moment {
        let grant = self.grant();
        let limit = if self.ending.is_none() { grant.notice_at } else { grant.kill_at };
        self.witness_set.next_wake(now, record.timings.failover_time).map_or(limit, |wake| wake.min(limit))
    }
}

/// The holder's clock may run 1% slow while another's runs 1% fast.
fn less_drift(span: Duration) -> Duration {
    span - span / 50
}
