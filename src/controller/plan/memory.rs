//! What one controller remembers about one workload. Losing it costs time, never safety.

use std::collections::HashSet;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

use super::Clock;
use super::handoffs::Holders;
use super::marks::{is_labelled_for, is_stamped_for};
use crate::api::advice::Advice;
use crate::api::names;
use crate::api::note::AgentNote;
use crate::controller::observe::{ManagedPod, Reachability, Snapshot};
use crate::lease::{Holder, Moment, Record, RenewalClock};

#[derive(Debug, Default)]
pub struct Memory {
    pub(super) renewal_clock: Option<RenewalClock>,
    /// The wall clock when that last started again.
    pub(super) renewal_seen: Timestamp,
    pub(super) term: TermMemory,
    pub(super) holders: Holders,
    /// Since when the record has been free, with a running agent in its line.
    pub(super) claimable_since: Option<Moment>,
    /// The epoch of a record that was seen before anyone had held it.
    pub(super) unused_epoch: Option<u64>,
    /// The epoch and token of the latest term whose pod was seen labelled.
    pub(super) labelled: Option<(u64, u64)>,
    /// When the old holder was proved to have stopped, until its successor is labelled.
    pub(super) vacant_since: Option<Moment>,
    /// The epoch, sequence and token of the latest record seen.
    pub(super) latest: Option<(u64, u64, u64)>,

    pub namespace_uid: Option<String>,
    /// The pods that were made unready since their node last answered. A kubelet that undoes that knows better.
    pub(super) taken_out: HashSet<String>,
    /// When the API server itself was last read.
    pub confirmed_at: Option<Moment>,
    /// When the Secret was last known to exist.
    pub secret_seen_at: Option<Moment>,
    /// A write that the API server keeps refusing.
    pub refused: Option<String>,
    pub namespace_terminating: bool,
}

/// What is forgotten when the token changes.
#[derive(Debug, Default)]
pub(super) struct TermMemory {
    /// The epoch and the token.
    id: (u64, u64),
    /// Whether the pods have been listed since this term was seen.
    pub listed: bool,
    /// When its holder's pod was first seen.
    pub seen_at: Option<Moment>,
    pub ready_since: Option<Moment>,
    pub withdrawal: Option<WithdrawalMemory>,
    /// When a pod that had run the app was first seen terminating.
    pub renewal_seen_at: Option<Moment>,
    pub unready_since: Option<Moment>,
    pub terminating_since: Option<Moment>,
    pub demoting_since: Option<Moment>,
    pub eviction_refused: Option<(Moment, String)>,
    pub gap: Option<Duration>,
}

/// A successor that has been told to leave its Services.
#[derive(Debug)]
pub(super) struct WithdrawalMemory {
    uid: String,
    pub since: Moment,
    pub unready_since: Option<Moment>,
}

impl TermMemory {
    pub fn is_successor(&self, pod: &ManagedPod) -> bool {
        self.withdrawal.as_ref().is_some_and(|withdrawal| withdrawal.uid == pod.uid)
    }

    fn observe_withdrawal(&mut self, seen: &Snapshot, record: &Record, now: Moment) {
        if let Some(advice) = Advice::of(record) {
            let known = self.withdrawal.take().filter(|known| Some(&known.uid) == advice.successor.as_ref());
            let new = |uid| WithdrawalMemory { uid, since: now, unready_since: None };
            self.withdrawal = known.or(advice.successor.map(new));
        }
        let is_out = seen.pods.iter().any(|pod| self.is_successor(pod) && !pod.ready);
        if let Some(withdrawal) = self.withdrawal.as_mut().filter(|_| is_out) {
            withdrawal.unready_since.get_or_insert(now);
        }
    }
}

impl Memory {
    pub(super) fn observe(&mut self, seen: &Snapshot, record: &Record, Clock { now, wall, .. }: Clock) {
        self.renewal_clock.get_or_insert_with(|| RenewalClock::new(record, now)).observe(record, now);
        if self.unchanged_since(now) == now {
            self.renewal_seen = wall;
        }
        self.holders.observe(seen, record, wall.as_millisecond().unsigned_abs());
        let is_listed = |uid: &String| record.line.iter().any(|member| member.uid == *uid);
        let is_claimable = record.holder == Holder::Free
            && seen.pods.iter().any(|pod| pod.is_agent_running && is_listed(&pod.uid));
        self.claimable_since = is_claimable.then(|| self.claimable_since.unwrap_or(now));
        if self.term.id != (record.epoch, record.token) {
            self.term = TermMemory { id: (record.epoch, record.token), ..TermMemory::default() };
        }
        self.latest = Some((record.epoch, record.sequence, record.token));
        self.taken_out.extend(seen.pods.iter().filter(|pod| pod.is_taken_out).map(|pod| pod.uid.clone()));
        self.taken_out.retain(|uid| {
            let pod = seen.pods.iter().find(|pod| pod.uid == *uid);
            pod.is_some_and(|pod| seen.reachability(pod.node.as_deref()) != Reachability::Answering)
        });
        self.term.listed |= seen.confirmed;
        if record.holder == Holder::Free && record.token == 0 {
            self.unused_epoch = Some(record.epoch);
        }
        self.term.observe_withdrawal(seen, record, now);
        let Some(pod) = seen.holder_pod(record) else { return };
        self.term.seen_at.get_or_insert(now);
        if seen.pods.iter().any(|other| other.uid != pod.uid && other.is_used() && other.terminating()) {
            self.term.renewal_seen_at.get_or_insert(now);
        }
        let since = |known: Option<Moment>, holds: bool| holds.then(|| known.unwrap_or(now));
        let note = AgentNote::of(record);
        let is_excused = note.starting || note.warming;
        self.term.ready_since = since(self.term.ready_since, pod.ready && note.is_ready());
        let is_demoting = is_stamped_for(pod, record) && pod.marks.has_role(names::DEMOTING);
        self.term.unready_since = since(self.term.unready_since, !pod.ready && !is_excused);
        self.term.terminating_since = since(self.term.terminating_since, pod.terminating());
        self.term.demoting_since = since(self.term.demoting_since, is_demoting);
        if is_labelled_for(pod, record)
            && self.labelled.replace(self.term.id) != Some((record.epoch, record.token))
        {
            self.term.gap = self.vacant_since.take().map(|since| now.since(since));
        }
    }

    /// When the holder's latest write, or the record's release, was first seen.
    pub(super) fn unchanged_since(&self, now: Moment) -> Moment {
        self.renewal_clock.as_ref().map_or(now, RenewalClock::since)
    }

    /// A PodDisruptionBudget forbade the eviction.
    pub fn eviction_refused(&mut self, now: Moment, cause: String) {
        self.term.eviction_refused = Some((now, cause));
    }
}
