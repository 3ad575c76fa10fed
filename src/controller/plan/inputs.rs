//! What every stage may read, and how a stage asks to be run again.

use std::ops::{BitOr, BitOrAssign};
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

use super::Memory;
use super::rollout::{NO_ROLLOUT, Rollout};
use crate::api::{SingletonWorkloadSpec, SingletonWorkloadStatus, names};
use crate::controller::observe::{ManagedPod, Snapshot};
use crate::lease::{Moment, Record};

/// How long after the end of its grace period a pod should have been reported stopped.
const REPORT_ALLOWANCE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug)]
pub struct Clock {
    pub now: Moment,
    /// Seeds tokens and dates the status. No safety rests on it.
    pub wall: Timestamp,
    pub entropy: u64,
}

#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub seen: &'a Snapshot,
    pub spec: &'a SingletonWorkloadSpec,
    pub name: &'a str,
    pub namespace: &'a str,
    pub memory: &'a Memory,
    pub rollout: &'a Rollout,
    pub clock: Clock,
}

/// What a stage is waiting for, besides a change in the cluster. Several are merged with `|`.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct FollowUp {
    /// When to plan again.
    pub wake: Option<Moment>,
    /// Whether to read from the API server itself, and plan again on that.
    pub read: bool,
}

impl BitOr for FollowUp {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self { wake: self.wake.into_iter().chain(other.wake).min(), read: self.read || other.read }
    }
}

impl BitOrAssign for FollowUp {
    fn bitor_assign(&mut self, other: Self) {
        *self = *self | other;
    }
}

impl<'a> Inputs<'a> {
    pub fn new(seen: &'a Snapshot, memory: &'a Memory, clock: Clock) -> Self {
        let metadata = &seen.workload.metadata;
        Self {
            seen,
            spec: &seen.workload.spec,
            name: metadata.name.as_deref().unwrap_or_default(),
            namespace: metadata.namespace.as_deref().unwrap_or_default(),
            memory,
            rollout: &NO_ROLLOUT,
            clock,
        }
    }

    /// Whether there is such a moment, and it has come.
    pub fn is_past(&self, at: impl Into<Option<Moment>>) -> bool {
        at.into().is_some_and(|at| at <= self.clock.now)
    }

    /// A wake-up at that moment, if it is still to come.
    pub fn wake_at(&self, at: impl Into<Option<Moment>>) -> FollowUp {
        FollowUp { wake: at.into().filter(|at| *at > self.clock.now), read: false }
    }

    /// A read from the API server itself, unless that is where this observation came from.
    pub fn read_if(&self, is_needed: bool) -> FollowUp {
        FollowUp { wake: None, read: is_needed && !self.seen.confirmed }
    }

    /// When a terminating pod should have been reported stopped.
    pub fn overdue_at(&self, pod: &ManagedPod) -> Option<Moment> {
        Some(self.moment_of(pod.deleted?, REPORT_ALLOWANCE))
    }

    /// When the wall clock will be `wait` past `time`, or now if it is already.
    pub fn moment_of(&self, time: Timestamp, wait: Duration) -> Moment {
        let left = time.saturating_add(wait).unwrap_or(time).duration_since(self.clock.wall);
        self.clock.now + left.try_into().unwrap_or_default()
    }

    /// Whether the pod's node has stopped answering.
    pub fn is_silent(&self, pod: &ManagedPod) -> bool {
        self.seen.reachability(pod.node.as_deref()).is_silent()
    }

    pub fn deleting(&self) -> bool {
        self.seen.workload.metadata.deletion_timestamp.is_some()
    }

    pub fn suspended(&self) -> bool {
        self.spec.suspend || self.deleting()
    }

    pub fn has_finalizer(&self) -> bool {
        self.seen.workload.finalizers().iter().any(|finalizer| finalizer == names::WORKLOAD_FINALIZER)
    }

    pub fn old_status(&self) -> Option<&'a SingletonWorkloadStatus> {
        self.seen.workload.status.as_ref()
    }

    pub fn holder_pod(&self, record: &Record) -> Option<&'a ManagedPod> {
        self.seen.holder_pod(record)
    }

    pub fn wall_ms(&self) -> u64 {
        self.clock.wall.as_millisecond().try_into().unwrap_or_default()
    }

    /// The sentence that tells an operator how to vouch for the end of the present term.
    pub fn force_hint(&self, record: &Record) -> String {
        let Self { name, namespace, .. } = self;
        format!(
            "If you know that it has stopped, run `kubectl singleton handoff {name} -n {namespace} --force` or \
             `kubectl annotate sw {name} -n {namespace} {}={}`",
            names::FORCE,
            record.token
        )
    }
}
