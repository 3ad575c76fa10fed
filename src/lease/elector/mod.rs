//! One participant: its inputs and its role. What it asks of the store is decided in `requests`.

mod requests;

use std::net::SocketAddr;
use std::time::Duration;

use requests::{FIRST_RETRY, Pending, SLOWEST_RETRY};
pub use requests::{Outcome, Request};
use serde_json::Value;

use super::queue::QueuePosition;
use super::standby::Standby;
use super::term::Term;
use super::{Backoff, Grant, Member, Moment, Packet, PacketKind, Reason, Record, Timings, Version};

/// How long a notification may trail the holder's heartbeat before the record is read instead.
const WATCH_LAG: Duration = Duration::from_millis(500);
/// The same, behind its word that it has stopped.
const STOP_LAG: Duration = Duration::from_millis(8);
/// How long a successor that was told of the stop gets to claim, before a release would only be in its way.
const SUCCESSOR_WAIT: Duration = Duration::from_millis(25);

/// How a member gets into the line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Admission {
    /// A controller creates the record and writes the line and the timings. A witness that is not in the line,
    /// such as a replica of the operator, frees the record where another would claim it.
    Listed,
    /// Members create the record and queue in arrival order, and hold it for `duration` at a time.
    Queue { duration: Duration },
}

/// What the store holds.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Observation {
    Found(Box<Record>, Version),
    Missing,
    /// Something that is not a record of ours. It is never taken as free, and never overwritten.
    Unreadable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    Standby,
    Active(Grant),
    /// The work must stop, and be reported with [`Elector::handle_stopped`]. Renewals go on meanwhile.
    Demoting(Grant, Reason),
}

/// The state machine of one participant.
///
/// After every input the caller follows [`role`](Self::role), drains [`poll_packet`](Self::poll_packet),
/// and calls [`poll_request`](Self::poll_request); it does so again by [`next_wake`](Self::next_wake).
/// A request can shorten the grant, so the role is followed again *before* the request is sent. Each request
/// is sent at most once and gets exactly one [`handle_outcome`](Self::handle_outcome).
///
/// `now` never goes back, counts suspended time, and is read after the input has arrived. The wall clock only
/// seeds tokens.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Elector {
    me: Member,
    run: u64,
    admission: Admission,
    /// The newest record seen. It outlives the stored one, so that promises do not stop with a deletion.
    view: Option<View>,
    stored: Stored,
    term: Option<Term>,
    pending: Option<Pending>,
    /// When the view must be refreshed, unless a notification does that first.
    read_at: Option<Moment>,
    /// The store has hinted at a change, which only a read sent afterwards is sure to show.
    hinted: bool,
    retry_at: Moment,
    backoff: Backoff,
    /// For joining and leaving a queue. A read does not reset it, as one follows every conflict.
    queue_backoff: Backoff,
    position: QueuePosition,
    highest_token: u64,
    /// A claim may be in the store although the view does not show it.
    claim_in_doubt: bool,
    willing: bool,
    leaving: bool,
    release_reason: Reason,
    stop_notice: Option<(SocketAddr, Packet)>,
    release_at: Moment,
    /// When the work was stopped for want of a renewal. Its release may have to wait for the store to return.
    fenced_at: Option<Moment>,
    /// Whether the latest claim has led to no term. The gap before it then goes on.
    is_claim_unused: bool,
    /// What to store as the record's note; `None` leaves it as it is.
    note: Option<Option<Value>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct View {
    record: Record,
    standby: Standby,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Stored {
    NotRead,
    /// The view's record, at this version.
    At(Version),
    Missing,
    Unreadable,
}

impl Elector {
    /// `run` must be random and not zero. Nothing that an earlier run of `me.uid` started may be running.
    pub fn new(me: Member, run: u64, admission: Admission) -> Self {
        Self {
            me,
            run,
            admission,
            view: None,
            stored: Stored::NotRead,
            term: None,
            pending: None,
            read_at: Some(Moment::default()),
            hinted: false,
            retry_at: Moment::default(),
            backoff: Backoff::new(FIRST_RETRY),
            queue_backoff: Backoff::new(FIRST_RETRY),
            position: QueuePosition::default(),
            highest_token: 0,
            claim_in_doubt: false,
            willing: true,
            leaving: false,
            release_reason: Reason::Exited,
            stop_notice: None,
            release_at: Moment::default(),
            fenced_at: None,
            is_claim_unused: false,
            note: None,
        }
    }

    pub fn me(&self) -> &Member {
        &self.me
    }

    pub fn role(&mut self, now: Moment) -> Role {
        self.check_time(now);
        match &self.term {
            None => Role::Standby,
            Some(term) => {
                term.ending.map_or(Role::Active(term.grant()), |why| Role::Demoting(term.grant(), why))
            }
        }
    }

    /// The newest record seen, unless it has since been found missing or unreadable.
    pub fn record(&self) -> Option<&Record> {
        self.current().map(|(view, _)| &view.record)
    }

    /// Whether the store has answered at all.
    pub fn has_read(&self) -> bool {
        self.stored != Stored::NotRead
    }

    /// From when the record's holder is certain to have stopped, unless it renews.
    pub fn vacant_at(&self) -> Option<Moment> {
        self.current().map(|(view, _)| view.standby.vacant_at(&view.record))
    }

    /// Far back in a queue, the caller may drop its watch and [`refresh`](Self::refresh) within this long.
    pub fn poll_interval(&self, now: Moment) -> Option<Duration> {
        self.position.poll_interval(now).filter(|_| self.record().is_some())
    }

    /// The holder, if it is another member and no claim of ours may have replaced it. Following this from
    /// member to member only ever leads to later terms, so it cannot loop.
    pub fn other_holder(&self) -> Option<&Member> {
        let holder = self.view.as_ref()?.record.member()?;
        (holder.uid != self.me.uid && self.is_idle()).then_some(holder)
    }

    /// Whether to claim, and to queue. A term that has begun is not affected.
    pub fn set_willing(&mut self, willing: bool) {
        self.willing = willing;
    }

    /// The note to store with this member's claims, renewals and releases. A holder writes a change at once.
    pub fn set_note(&mut self, note: Option<Value>) {
        // A null comes back from the store as no note, and would look unwritten for ever.
        self.note = Some(note.filter(|note| !note.is_null()));
    }

    /// The work has begun to serve. The first time in a term, its start is added to the gap that the record reports.
    pub fn handle_serving(&mut self, now: Moment) {
        if let Some(term) = &mut self.term {
            term.close_gap(now);
        }
    }

    /// Ends the current term, if there is one.
    pub fn resign(&mut self, reason: Reason) {
        if let Some(term) = &mut self.term {
            term.ending.get_or_insert(reason);
        }
    }

    /// Ends the current term and claims no more. See [`has_left`](Self::has_left).
    pub fn leave(&mut self, reason: Reason) {
        self.leaving = true;
        self.resign(reason);
    }

    /// Whether the record depends on this member no longer: as holder, as witness or in a queue.
    pub fn has_left(&self) -> bool {
        let involved = self.current().is_some_and(|(View { record, standby }, _)| {
            record.member().is_some_and(|holder| holder.uid == self.me.uid)
                || record.terms.witnesses.contains(&self.me.uid)
                || (self.admission != Admission::Listed && standby.is_listed())
        });
        self.leaving && self.is_idle() && !involved
    }

    /// No term, and no write that may begin one.
    fn is_idle(&self) -> bool {
        self.term.is_none() && !self.claim_in_doubt && !self.pending.as_ref().is_some_and(Pending::is_write)
    }

    /// The work has stopped entirely, so the record may be released.
    pub fn handle_stopped(&mut self) {
        if let Some(term) = self.term.take() {
            self.release_reason = term.ending.unwrap_or(Reason::Exited);
            self.is_claim_unused = false;
            self.fenced_at = (self.release_reason == Reason::DeadlineMissed).then(|| term.grant().notice_at);
            let record = self.view.as_ref().map(|view| &view.record);
            self.stop_notice =
                record.and_then(|record| term.stop_notice(record, &self.me, self.release_reason));
        }
    }

    /// A notification from the store's watch. It may be late, repeated or missing.
    pub fn handle_notification(&mut self, now: Moment, seen: Observation) {
        self.check_time(now);
        if !self.is_outdated(&seen) {
            self.adopt(now, seen, false);
        }
    }

    /// What a read found that the caller began after every other input. It may show that the store lost writes.
    pub fn handle_read(&mut self, now: Moment, seen: Observation) {
        self.check_time(now);
        self.adopt(now, seen, true);
    }

    /// The store may have changed in a way that the watch did not describe.
    pub fn refresh(&mut self, now: Moment) {
        self.check_time(now);
        self.hinted = true;
    }

    /// Takes an authenticated packet, and returns the answer for its sender.
    pub fn handle_packet(&mut self, now: Moment, packet: &Packet) -> Option<Packet> {
        self.check_time(now);
        if let PacketKind::Stopped(reason) = packet.kind {
            let View { record, standby } = self.view.as_mut()?;
            if standby.hear_stop(now, packet, reason) && packet.sequence > record.sequence {
                self.read_at = self.read_at.into_iter().chain([now + STOP_LAG]).min();
            }
            return None;
        } else if packet.kind != PacketKind::Heartbeat {
            self.term.as_mut()?.handle_answer(now, packet);
            return None;
        }
        let view = self.view.as_mut().filter(|_| packet.witness == self.me.uid)?;
        let known = (view.record.token, view.record.sequence);
        if packet.witness_run == self.run && (packet.token, packet.sequence) > known {
            self.read_at.get_or_insert(now + WATCH_LAG);
        }
        let kind = match view.standby.answer(now, &view.record, self.run, packet)? {
            PacketKind::Promise if self.leaving => PacketKind::Farewell,
            kind => kind,
        };
        Some(Packet { kind, witness_run: self.run, ..packet.clone() })
    }

    pub fn poll_packet(&mut self, now: Moment) -> Option<(SocketAddr, Packet)> {
        self.check_time(now);
        if self.stop_notice.is_some() {
            self.release_at = now + SUCCESSOR_WAIT;
            return self.stop_notice.take();
        }
        self.term.as_mut().filter(|term| !term.is_lost())?.poll_heartbeat(now, &self.view.as_ref()?.record)
    }

    pub fn next_wake(&self, now: Moment) -> Option<Moment> {
        let term = self.term.as_ref().filter(|term| !term.is_lost()).zip(self.view.as_ref());
        let term = term.map(|(term, view)| term.next_wake(now, &view.record));
        term.into_iter().chain(self.next_request(now).map(|(at, _)| at)).min()
    }

    fn check_time(&mut self, now: Moment) {
        if let Some(term) = &mut self.term {
            term.check_time(now);
        }
    }

    fn current(&self) -> Option<(&View, &Version)> {
        match &self.stored {
            Stored::At(version) => Some((self.view.as_ref()?, version)),
            Stored::NotRead | Stored::Missing | Stored::Unreadable => None,
        }
    }

    fn is_outdated(&self, seen: &Observation) -> bool {
        matches!((seen, &self.view), (Observation::Found(record, _), Some(view)) if record.precedes(&view.record))
    }

    /// Whether `seen` can be placed in time against what we know. Across a deletion nothing can.
    fn is_comparable(&self, seen: &Observation) -> bool {
        let Observation::Found(record, _) = seen else { return false };
        self.view.is_none() || self.record().is_some_and(|known| known.epoch == record.epoch)
    }

    /// `fresh` says that the store held this at some time after everything else that we have seen.
    fn adopt(&mut self, now: Moment, seen: Observation, fresh: bool) {
        let stored = match &seen {
            Observation::Found(_, version) => Stored::At(version.clone()),
            Observation::Missing => Stored::Missing,
            Observation::Unreadable => Stored::Unreadable,
        };
        if fresh || stored != self.stored {
            self.read_at = (!fresh && !self.is_comparable(&seen)).then_some(now);
            // The view may have gone back in time, and no further notification can show that it has caught up.
            self.hinted |= self.read_at.is_some();
        }
        self.claim_in_doubt &= stored == self.stored;
        self.stored = stored;
        let Observation::Found(record, _) = seen else {
            // A holder cannot afford to miss the record's return. A queue must notice that an unreadable one
            // was removed, which a new watch does not report.
            let blocked = self.stored == Stored::Unreadable && self.admission != Admission::Listed;
            self.read_at = self.read_at.or((self.term.is_some() || blocked).then_some(now + SLOWEST_RETRY));
            return;
        };
        let mut standby = self.view.take().map_or_else(|| Standby::new(now, &record), |view| view.standby);
        standby.observe(now, &record, &self.me);
        if self.admission != Admission::Listed {
            let holds = record.member().is_some_and(|holder| holder.uid == self.me.uid);
            let ahead = record.line.iter().take_while(|member| member.uid != self.me.uid && !holds);
            self.position.observe(now, ahead.count());
        }
        self.highest_token = self.highest_token.max(record.token);
        self.view = Some(View { record: *record, standby });
        self.align_term(now, fresh);
    }

    fn align_term(&mut self, now: Moment, fresh: bool) {
        let (Some(term), Some(View { record, .. })) = (&mut self.term, &self.view) else { return };
        if term.owns(record) {
            term.observe(now, record, &self.me);
        } else if fresh || record.token >= term.token {
            term.revoke(now);
        } else {
            // Probably a late notification from before a deletion; only a read can tell.
            self.read_at = Some(now);
        }
    }

    fn timings(&self) -> Option<Timings> {
        match self.admission {
            Admission::Listed => self.view.as_ref().map(|view| view.record.timings),
            Admission::Queue { duration } => Some(Timings::plain(duration)),
        }
    }
}
