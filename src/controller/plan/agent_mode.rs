//! Gate and Notify: the agents hold the Lease, and the controller tells them who is next.

use std::time::Duration;

use super::request::Request;
use super::{Planner, lease};
use crate::api::conditions::Reason as Cause;
use crate::controller::observe::Life;
use crate::lease::{Holder, Member, Reason, Record, StepDown};

/// How long a released record is left to the line, as a write of ours would make a claim fail.
const CLAIM_WINDOW: Duration = Duration::from_secs(1);
/// How long an expired record is left to the line, for the same reason.
const EXPIRY_MARGIN: Duration = Duration::from_secs(2);

impl Planner<'_> {
    /// Whether a handoff is between its release and its claim.
    pub(super) fn agents_are_handing_off(&mut self, record: &Record) -> bool {
        let now = self.clock.now;
        if record.holder != Holder::Free {
            return false;
        }
        let quiet_until = self.memory.unchanged_since(now) + CLAIM_WINDOW;
        let standbys = self.standbys(record);
        let awaited = |member: &Member| standbys.iter().any(|pod| pod.uid == member.uid);
        record.line.iter().any(awaited) && !self.due(quiet_until)
    }

    /// The next record, if it differs.
    pub(super) fn guide_agents(&mut self, record: &Record, request: &Request) -> Option<Record> {
        let mut next =
            Record { line: self.line(record), timings: lease::timings(self.spec), ..record.clone() };
        if record.holder != Holder::Free {
            let lost = self.holder_is_lost(record);
            // Such a holder may not know of its deletion. Its witnesses then stop promising.
            let evicted =
                lost.then_some(StepDown { token: record.token, to: None, reason: Reason::Terminated });
            let wanted = self.step_down(record, request).or(evicted);
            // A request is never withdrawn: the holder may have acted on it.
            next.step_down = record.step_down_request().cloned().or(wanted);
            if let Some(reason) = self.cause_for_release(record, request) {
                if reason == Reason::Forced {
                    next.step_down = Some(StepDown { token: record.token, to: request.to.clone(), reason });
                }
                let asked = next
                    .step_down
                    .as_ref()
                    .filter(|_| reason != Reason::Expired)
                    .map(|request| request.reason);
                return Some(next.released(asked.unwrap_or(reason), self.wall_ms()));
            }
            self.report_wait(&next, lost);
        }
        (next != *record).then(|| next.successor())
    }

    /// Whether the holder's pod has vanished, or should have stopped long ago.
    fn holder_is_lost(&mut self, record: &Record) -> bool {
        match self.holder_pod(record) {
            Some(pod) => self.is_overdue(pod),
            None => record.member().is_some() && (record.step_down_request().is_some() || self.confirmed()),
        }
    }

    fn cause_for_release(&mut self, record: &Record, request: &Request) -> Option<Reason> {
        let vacant_at = self.memory.renewal_clock.as_ref()?.vacant_at(record);
        let margin = if record.line.is_empty() { Duration::ZERO } else { EXPIRY_MARGIN };
        match self.holder_pod(record) {
            _ if request.force => Some(Reason::Forced),
            Some(pod) if pod.life == Life::Ended => {
                Some(if pod.terminating() { Reason::Terminated } else { Reason::Exited })
            }
            _ => self.due(vacant_at + margin).then_some(Reason::Expired),
        }
    }

    fn report_wait(&mut self, record: &Record, lost: bool) {
        let (wait, hint) = (record.terms.takeover(), self.force_hint(record));
        let Some(Member { name, .. }) = record.member() else {
            self.report.blocked = Some(Cause::HolderUnknown.because(format!(
                "the Lease was lost, and a pod may still be active. Unless that pod takes it back, everyone waits \
                 {wait:?}. {hint}"
            )));
            return;
        };
        if lost {
            self.report.blocked = Some(Cause::AwaitingProof.because(format!(
                "pod {name} was deleted but has not released the Lease, which passes on once it has been silent \
                 for {wait:?}. {hint}"
            )));
        }
        let terminating =
            self.holder_pod(record).is_some_and(|pod| pod.terminating()).then_some(Reason::Terminated);
        if let Some(reason) = record.step_down_request().map(|request| request.reason).or(terminating) {
            self.report.progressing =
                Some(Cause::Demoting.because(format!("waiting for pod {name} to stop ({reason})")));
        }
    }
}
