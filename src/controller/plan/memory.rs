//! What one controller remembers about one workload. Losing it costs time, never safety.

use std::collections::HashSet;
use std::time::Duration;

use super::marks::{is_labelled_for, is_stamped_for};
use crate::api::names;
use crate::api::note::AgentNote;
use crate::controller::observe::{Reachability, Snapshot};
use crate::lease::{Holder, Moment, Record, RenewalClock};

#[derive(Debug, Default)]
pub struct Memory {
    pub(super) renewal_clock: Option<RenewalClock>,
    pub(super) term: TermMemory,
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
    pub unready_since: Option<Moment>,
    pub terminating_since: Option<Moment>,
    pub demoting_since: Option<Moment>,
    pub eviction_refused: Option<(Moment, String)>,
    pub gap: Option<Duration>,
}

impl Memory {
    pub(super) fn observe(&mut self, seen: &Snapshot, record: &Record, now: Moment) {
        self.renewal_clock.get_or_insert_with(|| RenewalClock::new(record, now)).observe(record, now);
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
        let Some(pod) = seen.holder_pod(record) else { return };
        let since = |known: Option<Moment>, holds: bool| holds.then(|| known.unwrap_or(now));
        let is_excused = AgentNote::of(record).starting || AgentNote::of(record).warming;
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
