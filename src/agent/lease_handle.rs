//! The handle through which the rest of the agent follows and steers the lease protocol.

use std::time::Duration;

use serde::Serialize;
use tokio::sync::{mpsc, oneshot, watch};

use super::peers::Peers;
use crate::api::note::AgentNote;
use crate::lease::{Member, Reason};

/// What this pod may do now.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LeaseStatus {
    pub term: Option<TermStatus>,
    /// The other pod that holds the Lease, as last seen.
    pub holder: Option<Member>,
    pub peers: Peers,
    /// Whether the Lease has ever been found.
    pub has_seen_record: bool,
    /// After [`LeaseHandle::leave`]: the Lease no longer depends on this pod.
    pub has_left: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TermStatus {
    pub token: u64,
    pub stage: Stage,
    pub ending: Option<Reason>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Active,
    /// The app must stop, and may take its grace period.
    Draining,
    /// The deadline is near.
    DeadlineNear,
    /// The app must be killed now.
    Overdue,
}

/// The role that the app is told.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum AppRole {
    Active,
    Demoting,
    Standby,
}

impl LeaseStatus {
    pub fn role(&self) -> AppRole {
        match self.term {
            Some(TermStatus { stage: Stage::Active, .. }) => AppRole::Active,
            Some(_) => AppRole::Demoting,
            None => AppRole::Standby,
        }
    }

    pub fn token(&self) -> Option<u64> {
        self.term.map(|term| term.token)
    }
}

pub(super) enum LeaseCommand {
    Resign(u64, Reason),
    Leave(Reason),
    Stopped,
    Note(AgentNote),
    /// The sender is dropped just before the status is worked out again.
    Refresh(oneshot::Sender<()>),
}

#[derive(Clone)]
pub struct LeaseHandle {
    pub status: watch::Receiver<LeaseStatus>,
    pub(super) commands: mpsc::UnboundedSender<LeaseCommand>,
}

impl LeaseHandle {
    /// Resolves with the first status in which `pick` finds something.
    pub async fn until<T>(&self, pick: impl Fn(&LeaseStatus) -> Option<T>) -> T {
        let mut status = self.status.clone();
        loop {
            if let Some(found) = pick(&status.borrow_and_update()) {
                return found;
            }
            if status.changed().await.is_err() {
                // The agent is exiting.
                return std::future::pending().await;
            }
        }
    }

    /// Resolves once there is a term at `stage` or beyond. Every term must be answered with
    /// [`stopped`](Self::stopped).
    pub async fn reached(&self, stage: Stage) -> TermStatus {
        self.until(|status| status.term.filter(|term| term.stage >= stage)).await
    }

    /// Whether the term `token` is active by the clock as it is now. The status may be as old as the agent's
    /// latest wait for a processor.
    pub async fn is_still_active(&self, token: u64) -> bool {
        let (done, refreshed) = oneshot::channel();
        self.send(LeaseCommand::Refresh(done));
        let _ = refreshed.await;
        let status = self.status.borrow();
        status.token() == Some(token) && status.role() == AppRole::Active
    }

    pub fn resign(&self, token: u64, reason: Reason) {
        self.send(LeaseCommand::Resign(token, reason));
    }

    /// Ends the term, if any, and claims no more.
    pub fn leave(&self, reason: Reason) {
        self.send(LeaseCommand::Leave(reason));
    }

    /// Tells the controller how far the app's start has come.
    pub fn note(&self, note: AgentNote) {
        self.send(LeaseCommand::Note(note));
    }

    /// Reports that nothing acts under `token` any more, which releases the Lease.
    pub async fn stopped(&self, token: u64) {
        self.send(LeaseCommand::Stopped);
        self.until(|status| (status.token() != Some(token)).then_some(())).await;
    }

    /// Leaves for good, and waits at most `limit` to be released or struck. Nothing may be acting.
    pub async fn depart(&self, reason: Reason, limit: Duration) {
        self.leave(reason);
        self.send(LeaseCommand::Stopped);
        let _ = tokio::time::timeout(limit, self.until(|status| status.has_left.then_some(()))).await;
    }

    fn send(&self, command: LeaseCommand) {
        // Nobody listens only when the agent is exiting.
        let _ = self.commands.send(command);
    }
}
