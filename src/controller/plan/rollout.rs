//! A Gate revision proves itself before its standbys are Ready, so that a rollout keeps the old pods until then.
//!
//! One pod of a new revision is given the role. If its app becomes ready, the revision is proven. If not, the
//! role goes back, and the revision is kept out of the line. The status remembers which it was. A trial that
//! ended by no fault of the app, as on a lost node, is repeated.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{FollowUp, Inputs, line};
use crate::api::conditions::{Finding, Reason as Cause, whole_seconds};
use crate::api::note::AgentNote;
use crate::api::{RevisionState, RevisionStatus, SingletonWorkloadStatus};
use crate::controller::observe::ManagedPod;
use crate::lease::{Holder, Reason, Record, StepDown};

/// Once the app is ready, how long the pod's other containers get to follow.
const SIDECAR_WAIT: Duration = Duration::from_secs(30);
/// How long the kubelet gets to report how a failed pod's container ended. Without a cause the failure lapses.
const REPORT_WAIT: Duration = Duration::from_secs(15);

#[derive(Default)]
pub struct Rollout {
    /// For the status, by name.
    pub revisions: Vec<RevisionStatus>,
    /// The UID of the pod that is on trial, or is next to be.
    pub trial: Option<String>,
    /// Whether a pod of a proven revision could take the role.
    has_fallback: bool,
    pub follow_up: FollowUp,
}

/// For the stages that run without a record.
pub static NO_ROLLOUT: Rollout = Rollout {
    revisions: Vec::new(),
    trial: None,
    has_fallback: false,
    follow_up: FollowUp { wake: None, read: false },
};

/// The revision of a pod that has to prove it.
fn revision_of(pod: &ManagedPod) -> Option<&str> {
    pod.gate().and(pod.revision())
}

impl Rollout {
    pub fn assess(inputs: &Inputs, record: &Record) -> Self {
        let mut pods: BTreeMap<&str, Vec<&ManagedPod>> = BTreeMap::new();
        for pod in inputs.seen.pods.iter().filter(|pod| pod.selected && pod.may_run()) {
            revision_of(pod).inspect(|revision| pods.entry(revision).or_default().push(pod));
        }
        let mut rollout = Self::default();
        for (name, pods) in &pods {
            let (revision, follow_up) = update(inputs, record, name, pods);
            rollout.revisions.extend(revision);
            rollout.follow_up |= follow_up;
        }
        let proven: Vec<_> = inputs
            .seen
            .pods
            .iter()
            .filter(|pod| line::is_eligible(inputs, pod) && rollout.is_proven(pod))
            .collect();
        rollout.has_fallback = proven
            .iter()
            .any(|pod| !inputs.is_silent(pod) && pod.gate().is_none_or(|gate| !gate.is_backing_off));
        if !line::is_closed(inputs) && record.holder != Holder::Unknown {
            rollout.choose_trial(inputs, record, !proven.is_empty());
        }
        rollout.revisions.sort_by(|a, b| a.name.cmp(&b.name));
        rollout.revisions.truncate(SingletonWorkloadStatus::MAX_REVISIONS);
        rollout
    }

    fn state_of(&self, pod: &ManagedPod) -> Option<RevisionState> {
        let Some(name) = revision_of(pod) else { return Some(RevisionState::Proven) };
        self.revisions.iter().find(|revision| revision.name == name).map(|revision| revision.state)
    }

    pub fn is_proven(&self, pod: &ManagedPod) -> bool {
        self.state_of(pod) == Some(RevisionState::Proven)
    }

    pub fn is_untried(&self, pod: &ManagedPod) -> bool {
        self.state_of(pod).is_none()
    }

    pub fn is_on_trial(&self, pod: &ManagedPod) -> bool {
        self.trial.as_ref() == Some(&pod.uid)
    }

    /// Whether the pod may be in the line.
    pub fn admits(&self, pod: &ManagedPod) -> bool {
        !self.has_fallback || self.is_proven(pod) || self.is_on_trial(pod)
    }

    fn choose_trial(&mut self, inputs: &Inputs, record: &Record, has_proven_pod: bool) {
        let pods = || inputs.seen.pods.iter();
        if let Some(running) = self.revisions.iter().find(|revision| revision.state == RevisionState::Trial) {
            self.trial =
                pods().find(|pod| Some(&pod.name) == running.pod.as_ref()).map(|pod| pod.uid.clone());
            return;
        }
        let holder = inputs.holder_pod(record);
        let is_untried = |pod: &&ManagedPod| self.is_untried(pod) && line::is_eligible(inputs, pod);
        let follows_holder = |pod: &&ManagedPod| match holder {
            None => has_proven_pod,
            Some(holder) if holder.revision() == pod.revision() => false,
            // An older revision of the same owner is on its way out.
            Some(holder) if holder.owner == pod.owner => {
                let its_pods = pods().filter(|other| other.revision() == holder.revision());
                let its_status = self.revisions.iter().filter(|it| Some(&*it.name) == holder.revision());
                let mut known_at = its_pods.map(|other| other.created).chain(its_status.map(|it| it.since.0));
                known_at.any(|at| at <= pod.created)
            }
            Some(holder) => self.is_proven(holder),
        };
        // A used container would be restarted when promoted, which looks like a failure.
        let is_staying = |pod: &&ManagedPod| !pod.is_used() || inputs.memory.term.eviction_refused.is_some();
        let waiting = pods().filter(is_untried).filter(follows_holder).filter(is_staying);
        let waiting =
            waiting.filter(|pod| pod.gate().is_some_and(|gate| gate.started) && !inputs.is_silent(pod));
        let first = record.line.first().map(|member| &member.uid);
        let candidate = waiting.max_by_key(|pod| (Some(&pod.uid) == first, pod.created, &pod.name));
        // The term that the trial follows. It is recorded only when the candidate is sure to be next.
        let (pod, token) = match (holder.filter(is_untried).filter(|_| has_proven_pod), candidate) {
            (Some(holder), _) => (holder, Some(record.token.saturating_sub(1))),
            (None, Some(pod)) => {
                let is_next =
                    holder.is_some() && record.step_down_request().is_none() && Some(&pod.uid) == first;
                (pod, is_next.then_some(record.token))
            }
            (None, None) => return,
        };
        self.trial = Some(pod.uid.clone());
        self.revisions.extend(token.zip(revision_of(pod)).map(|(token, name)| RevisionStatus {
            pod: Some(pod.name.clone()),
            after_token: Some(token),
            ..entered(inputs, name, RevisionState::Trial)
        }));
    }

    /// The handoff that begins a trial, or ends one that has failed.
    pub fn step_down(&self, inputs: &Inputs, record: &Record) -> Option<StepDown> {
        let holder = inputs.holder_pod(record)?;
        let successor = *line::standbys(inputs, record).first()?;
        // The cause is stored first, as the handoff would wipe it out.
        let has_failed = recorded(inputs).iter().any(|revision| {
            Some(&*revision.name) == revision_of(holder) && revision.state == RevisionState::Failed
        });
        let reason = if self.is_on_trial(successor) && was_given_trial(inputs, &successor.name) {
            Reason::Requested
        } else if has_failed && !self.is_proven(holder) && self.has_fallback {
            Reason::Unready
        } else {
            return None;
        };
        Some(StepDown { token: record.token, to: Some(successor.name.clone()), reason })
    }

    /// Why the rollout does not go on, if it will not by itself.
    pub fn stall(&self, inputs: &Inputs, record: &Record) -> (Option<Finding>, FollowUp) {
        let failed = self.revisions.iter().filter(|revision| revision.state == RevisionState::Failed);
        let explained = failed.filter_map(|revision| Some((revision, cause_of(revision)?)));
        if let Some((revision, cause)) = explained.max_by_key(|(revision, _)| revision.since.0) {
            let RevisionStatus { name, pod, .. } = revision;
            let message = format!(
                "revision {name} failed, and is not tried again while a proven one has a pod: pod {} {cause}. Roll \
                 back or forward, or delete all the pods of that revision to try it again",
                pod.as_deref().unwrap_or_default()
            );
            return (Some(Cause::RevisionFailed.because(message)), FollowUp::default());
        }
        let holder = inputs.holder_pod(record).filter(|holder| holder.ready);
        let standbys = line::standbys(inputs, record).into_iter();
        let mut peers =
            standbys.filter(|pod| holder.is_some_and(|holder| holder.revision() == pod.revision()));
        let Some((pod, sidecar)) = peers.find_map(|pod| Some((pod, pod.gate()?.unready_sidecar.as_ref()?)))
        else {
            return Default::default();
        };
        let overdue_at = inputs.moment_of(pod.created, SIDECAR_WAIT);
        let finding = inputs.is_past(overdue_at).then(|| {
            Cause::StandbyUnready.because(format!(
                "container {sidecar} of standby {} is not ready, which stops a rollout. If its readiness probe needs \
                 the app, which runs only in the active pod, remove that probe or run one replica",
                pod.name
            ))
        });
        (finding, inputs.wake_at(overdue_at))
    }
}

/// Whether the pod was given the role to try its revision.
pub(super) fn was_given_trial(inputs: &Inputs, pod: &str) -> bool {
    let mut trials = recorded(inputs).iter().filter(|revision| revision.state == RevisionState::Trial);
    trials.any(|revision| revision.pod.as_deref() == Some(pod))
}

fn recorded<'a>(inputs: &Inputs<'a>) -> &'a [RevisionStatus] {
    inputs.old_status().map_or(&[], |status| &status.revisions)
}

fn cause_of(failed: &RevisionStatus) -> Option<String> {
    let causes: Vec<_> = [&failed.exit, &failed.problem].into_iter().flatten().map(String::as_str).collect();
    (!causes.is_empty()).then(|| causes.join("; "))
}

fn entered(inputs: &Inputs, name: &str, state: RevisionState) -> RevisionStatus {
    let since = whole_seconds(inputs.clock.wall);
    RevisionStatus {
        name: name.into(),
        state,
        since,
        pod: None,
        after_token: None,
        exit: None,
        problem: None,
    }
}

/// What is known of one revision now, given its pods.
fn update(
    inputs: &Inputs,
    record: &Record,
    name: &str,
    pods: &[&ManagedPod],
) -> (Option<RevisionStatus>, FollowUp) {
    let old = recorded(inputs).iter().find(|revision| revision.name == name);
    // A holder with an earlier release's agent proves its revision too.
    let holder = inputs.holder_pod(record).filter(|pod| pod.revision() == Some(name));
    let note = AgentNote::of(record);
    let tried = pods.iter().find(|pod| old.is_some_and(|old| old.pod.as_ref() == Some(&pod.name)));
    let exit = tried.and_then(|pod| pod.gate()?.last_exit.clone());
    let settled = |revision| (revision, FollowUp::default());
    let old = match old {
        Some(old) if old.state == RevisionState::Proven => return settled(Some(old.clone())),
        _ if holder.is_some_and(|pod| pod.ready) && note.is_ready() && !note.warming => {
            return settled(Some(entered(inputs, name, RevisionState::Proven)));
        }
        None => return settled(None),
        Some(old) if old.state == RevisionState::Failed => {
            let failed = RevisionStatus { exit: old.exit.clone().or(exit), ..old.clone() };
            let lapses_at = cause_of(&failed).is_none().then(|| inputs.moment_of(old.since.0, REPORT_WAIT));
            let stands = pods.iter().any(|pod| pod.created <= old.since.0) && !inputs.is_past(lapses_at);
            return (stands.then_some(failed), inputs.wake_at(lapses_at));
        }
        Some(old) => old,
    };
    let Some(pod) = tried.filter(|pod| !pod.terminating() && !line::is_closed(inputs)) else {
        return settled(None);
    };
    let since = whole_seconds(inputs.clock.wall);
    let failed = |exit, problem| {
        Some(RevisionStatus { state: RevisionState::Failed, since, exit, problem, ..old.clone() })
    };
    if holder.is_none_or(|holder| holder.uid != pod.uid) {
        let is_over = Some(record.token) > old.after_token && record.holder != Holder::Unknown;
        let last = record.last.as_ref();
        let has_run = exit.is_some() || pod.is_used() || last.is_some_and(|last| last.uid == pod.uid);
        let is_passed_over = match is_over {
            true => !has_run && last.is_some_and(|last| last.reason != Reason::Requested),
            false => record.step_down_request().is_some_and(|request| request.to.as_ref() != Some(&pod.name)),
        };
        if is_passed_over {
            return settled(None);
        }
        // A pod that was still starting has a probe's failure to show, which is not why it ended.
        let gave_up = last.is_some_and(|last| last.reason == Reason::Unready);
        return settled(if is_over {
            failed(exit, gave_up.then(|| old.problem.clone().unwrap_or_else(|| "was not ready".into())))
        } else {
            Some(old.clone())
        });
    }

    let own_timeout = pod.gate().map(|gate| gate.start_timeout);
    let timeout = inputs.spec.start_timeout.map(Into::into).or(own_timeout).unwrap_or_default();
    let allowed = timeout + if note.is_ready() { SIDECAR_WAIT } else { Duration::ZERO };
    let ends_at = inputs.memory.term.seen_at.unwrap_or(inputs.clock.now) + allowed;
    let sidecar = pod.gate().and_then(|gate| gate.unready_sidecar.as_ref()).filter(|_| note.is_ready());
    let problem = sidecar.map(|name| format!("its container {name} is not ready")).or(note.problem);
    if inputs.is_past(ends_at) {
        let late = format!("was not ready within the startTimeout of {timeout:?}");
        return settled(failed(Some(late), problem));
    }
    (
        Some(RevisionStatus { problem: problem.or(old.problem.clone()), ..old.clone() }),
        inputs.wake_at(ends_at),
    )
}
