//! The Lease as an object: whose it is, and how it is created and created again.

use std::time::Duration;

use kube::ResourceExt;

use super::marks::is_stamped_for;
use super::{FollowUp, Inputs, LeaseWrite, RECHECK, Write, is_idle, line};
use crate::api::conditions::{Finding, Reason};
use crate::api::{LeaseStatus, Mode, SingletonWorkloadSpec, names};
use crate::controller::observe::{LeaseView, Life, ManagedPod};
use crate::lease::{Holder, MAX_TOKEN, Record, Timings};

/// Time proves nothing in Label mode. The Lease is renewed only to stay true for outside readers.
pub const LABEL_DURATION: Duration = Duration::from_secs(3600);

pub fn timings(spec: &SingletonWorkloadSpec) -> Timings {
    // The record keeps milliseconds, and what is read back must equal what is wanted.
    let stored = |span: Duration| Duration::from_millis(span.as_millis().try_into().unwrap_or(u64::MAX));
    match spec.mode {
        Mode::Label => Timings::plain(LABEL_DURATION),
        Mode::Gate | Mode::Notify => Timings {
            lease_duration: stored(spec.lease_duration()),
            failover_time: stored(spec.failover_time()),
            outage_tolerance: stored(spec.outage_tolerance()),
        },
    }
}

#[derive(Default)]
pub struct Examined {
    /// Whether the observed record can be worked with.
    pub is_usable: bool,
    /// If not, the write that leads to one that can, or else why there is none.
    pub write: Option<Write>,
    pub blocked: Option<Finding>,
    pub follow_up: FollowUp,
}

pub(super) fn examine(inputs: &Inputs) -> Examined {
    let Inputs { name, namespace, .. } = *inputs;
    let Some(lease) = &inputs.seen.lease else { return create(inputs) };
    // Until the namespace has been read, a copy cannot be told from the original.
    if lease.namespace_uid.is_some()
        && inputs.memory.namespace_uid.is_none()
        && inputs.memory.refused.is_none()
    {
        return Examined::default();
    }
    let is_recorded = recorded(inputs).map(|recorded| recorded.uid == lease.uid);
    let blocked = |finding| Examined { blocked: Some(finding), ..Examined::default() };
    let mut examined = match &lease.record {
        _ if lease.workload != name && is_recorded != Some(true) => blocked(Reason::LeaseTaken.because(format!(
            "Lease {name} belongs to something else: it lacks the label {}={name}. Give the SingletonWorkload \
             another name, or delete the Lease if nothing uses it",
            names::WORKLOAD
        ))),
        Err(error) => blocked(Reason::LeaseUnreadable.because(format!(
            "Lease {name} cannot be read, so nobody is promoted: {error}. To have it rebuilt safely, run \
             `kubectl delete lease {name} -n {namespace}`"
        ))),
        // The garbage collector is about to delete it, which would look like a loss.
        Ok(record) if is_idle(record) && has_former_owner(inputs, lease) => {
            Examined { write: Some(Write::DeleteLease), ..Examined::default() }
        }
        // A controller with an outdated view took a lost Lease for a new one.
        Ok(record) if record.holder == Holder::Free && record.token == 0 && is_recorded == Some(false) => {
            create(inputs)
        }
        Ok(record) if is_copy(inputs, lease, record) => adopt_copy(inputs, record),
        // Someone applied an old export, or restored etcd. A later holder may still run, as if the Lease were lost.
        Ok(record) if went_back(inputs, record) => create(inputs),
        Ok(_) => Examined { is_usable: true, ..Examined::default() },
    };
    if lease.workload != name {
        let read_at = inputs.memory.confirmed_at.map_or(inputs.clock.now, |at| at + RECHECK);
        examined.follow_up |= FollowUp { read: inputs.is_past(read_at), ..inputs.wake_at(read_at) };
    }
    examined
}

/// Whether the Lease was restored from another namespace or cluster, with a holder that is no pod of this one.
fn is_copy(inputs: &Inputs, lease: &LeaseView, record: &Record) -> bool {
    let uids = lease.namespace_uid.as_ref().zip(inputs.memory.namespace_uid.as_ref());
    uids.is_some_and(|(written_in, here)| written_in != here) && inputs.holder_pod(record).is_none()
}

fn adopt_copy(inputs: &Inputs, copy: &Record) -> Examined {
    // A restored Label pod takes its copied annotations for true, and an old export may have replaced a live Lease.
    let has_holder = |pod: &ManagedPod| pod.marks.told_active() && !inputs.spec.mode.has_agent();
    let is_recorded =
        recorded(inputs).zip(inputs.seen.lease.as_ref()).is_some_and(|(it, lease)| it.uid == lease.uid);
    if !inputs.seen.confirmed {
        return Examined { follow_up: inputs.read_if(true), ..Examined::default() };
    } else if inputs.seen.pods.iter().any(has_holder) || is_recorded {
        return create(inputs);
    }
    let reported = inputs.old_status().and_then(|status| status.token).filter(|token| *token < MAX_TOKEN);
    let token = copy.token.max(reported.unwrap_or(1));
    let free = Record { token, ..Record::free(inputs.clock.entropy, timings(inputs.spec)) };
    Examined { write: Some(lease_write(inputs, free)), ..Examined::default() }
}

fn went_back(inputs: &Inputs, record: &Record) -> bool {
    let reported = inputs.old_status().and_then(|status| status.token).filter(|token| *token < MAX_TOKEN);
    reported > Some(record.token)
        || inputs.memory.latest.is_some_and(|(epoch, sequence, token)| {
            epoch == record.epoch && sequence > record.sequence && token >= record.token
        })
}

fn has_former_owner(inputs: &Inputs, lease: &LeaseView) -> bool {
    lease.owner.is_some() && lease.owner != inputs.seen.workload.uid()
}

fn recorded<'a>(inputs: &Inputs<'a>) -> Option<&'a LeaseStatus> {
    inputs.old_status()?.lease.as_ref()
}

fn create(inputs: &Inputs) -> Examined {
    let (epoch, timings) = (inputs.clock.entropy, timings(inputs.spec));
    let writing = |record| Examined { write: Some(lease_write(inputs, record)), ..Examined::default() };
    if recorded(inputs).is_none() && !inputs.seen.pods.iter().any(|pod| pod.marks.claims_role()) {
        return writing(Record::free(epoch, timings));
    }
    if !inputs.seen.confirmed {
        return Examined { follow_up: inputs.read_if(true), ..Examined::default() };
    }
    let stamps = inputs.seen.pods.iter().filter_map(|pod| pod.marks.stamp());
    let tokens = stamps.chain(inputs.old_status().and_then(|status| status.token));
    let highest = tokens.filter(|token| *token < MAX_TOKEN).max().unwrap_or_default();
    // An earlier workload's timings are not known. Its likeliest ones were the defaults.
    let usual = || self::timings(&SingletonWorkloadSpec::new(inputs.spec.mode)).longest();
    let wait = recorded(inputs).map_or_else(usual, |recorded| recorded.longest_duration.into());
    let unknown = Record::unknown(epoch, timings, highest, wait.max(timings.longest()));
    let record = if inputs.spec.mode.has_agent() { unknown } else { rebuild_from_marks(inputs, unknown) };
    writing(record)
}

/// Finds the holder of a lost record in the pods' annotations. It stays unknown if they leave doubt.
fn rebuild_from_marks(inputs: &Inputs, unknown: Record) -> Record {
    let pods = || inputs.seen.pods.iter();
    let stamped = pods().filter(|pod| pod.marks.stamp() == Some(unknown.token));
    let reported = inputs.old_status().filter(|status| status.token == Some(unknown.token));
    let mut names: Vec<_> = stamped.filter_map(|pod| pod.marks.holder.as_ref()).collect();
    names.extend(reported.and_then(|status| status.active_pod.as_ref()));
    // A StatefulSet reuses names, so only a pod that was told counts as the one named.
    let (mut told, mut ended): (Vec<_>, Vec<_>) =
        pods().filter(|pod| pod.marks.told_active()).partition(|pod| pod.may_run());
    if told.is_empty() {
        // Naming a holder that has ended lets its kubelet's report count as proof.
        ended.retain(|pod| pod.life == Life::Ended && is_stamped_for(pod, &unknown));
        told = ended;
    }
    let token = unknown.token.max(1);
    match told[..] {
        [] if names.is_empty() => Record { holder: Holder::Free, token, ..unknown },
        [pod] if names.iter().all(|name| **name == pod.name) => {
            let holder = Holder::Held { member: line::listing(pod), run: inputs.clock.entropy };
            let token = if names.is_empty() { token.max(inputs.wall_ms()) } else { token };
            let since =
                reported.and_then(|status| status.since.as_ref()).map(|since| since.0.as_millisecond());
            let acquired_at = since.and_then(|since| since.try_into().ok()).unwrap_or(inputs.wall_ms());
            Record { holder, token, acquired_at, renewed_at: inputs.wall_ms(), ..unknown }
        }
        _ => unknown,
    }
}

/// Whether the workload has recorded enough to outlive the loss of this Lease, or its own deletion.
/// Until then nobody is let in, and no longer timings are published.
pub(super) fn is_durable(inputs: &Inputs, record: &Record) -> bool {
    let recorded = recorded(inputs).zip(inputs.seen.lease.as_ref()).is_some_and(|(recorded, lease)| {
        recorded.uid == lease.uid && recorded.longest_duration >= longest_duration(inputs, record)
    });
    recorded && (inputs.has_finalizer() || inputs.seen.pods.is_empty())
}

fn longest_duration(inputs: &Inputs, record: &Record) -> Duration {
    timings(inputs.spec).longest().max(record.timings.longest()).max(record.terms.duration)
}

pub(super) fn status(inputs: &Inputs, record: &Record) -> (Option<LeaseStatus>, FollowUp) {
    let needed = longest_duration(inputs, record);
    let recorded = recorded(inputs).map_or(needed, |recorded| recorded.longest_duration.into());
    // An outdated record could hide longer terms.
    let longest = if needed >= recorded || inputs.seen.confirmed { needed } else { recorded };
    let status = |lease: &LeaseView| LeaseStatus { uid: lease.uid.clone(), longest_duration: longest.into() };
    (inputs.seen.lease.as_deref().map(status), inputs.read_if(needed < recorded))
}

/// Writes the next record, if there is one, or else mends the Lease's metadata.
pub(super) fn rewrite(inputs: &Inputs, record: &Record, next: Option<Record>) -> Option<Write> {
    let lease = inputs.seen.lease.as_ref().filter(|_| is_durable(inputs, record))?;
    let owner = inputs.seen.workload.uid().filter(|_| owns(inputs, record));
    let is_unstamped =
        inputs.memory.namespace_uid.is_some() && lease.namespace_uid != inputs.memory.namespace_uid;
    let mended = || {
        (is_unstamped || lease.owner != owner || lease.workload != inputs.name).then(|| record.successor())
    };
    next.or_else(mended).map(|record| lease_write(inputs, record))
}

fn owns(inputs: &Inputs, record: &Record) -> bool {
    is_idle(record) && (inputs.seen.pods.is_empty() || inputs.deleting())
}

fn lease_write(inputs: &Inputs, record: Record) -> Write {
    Write::Lease(Box::new(LeaseWrite {
        owned: owns(inputs, &record),
        record,
        namespace_uid: inputs.memory.namespace_uid.clone(),
    }))
}
