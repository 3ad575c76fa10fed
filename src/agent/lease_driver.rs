//! Runs the lease protocol for this pod, and keeps the fence on the deadline.

use std::io;

use tokio::sync::{mpsc, watch};
use tracing::{info, warn};

use super::heartbeats::Heartbeats;
use super::lease_handle::{LeaseCommand, LeaseHandle, LeaseStatus, Stage, TermStatus};
use super::metrics::Metrics;
use crate::api::note::AgentNote;
use crate::clock;
use crate::lease::{Grant, Moment, Reason, Role};
use crate::process::Tree;
use crate::store::Session;

pub struct LeaseDriver {
    session: Session,
    heartbeats: Heartbeats,
    metrics: Metrics,
    tree: Tree,
    note: AgentNote,
    status: watch::Sender<LeaseStatus>,
    commands: mpsc::UnboundedReceiver<LeaseCommand>,
    troubled: bool,
    /// The token of the latest term of another pod that the log has named.
    named_token: Option<u64>,
}

impl LeaseDriver {
    pub fn new(
        session: Session,
        heartbeats: Heartbeats,
        metrics: Metrics,
        tree: Tree,
    ) -> (Self, LeaseHandle) {
        let (status, statuses) = watch::channel(LeaseStatus::default());
        let (command, commands) = mpsc::unbounded_channel();
        let note = AgentNote::default();
        let this = Self {
            session,
            heartbeats,
            metrics,
            tree,
            note,
            status,
            commands,
            troubled: false,
            named_token: None,
        };
        (this, LeaseHandle { status: statuses, commands: command })
    }

    /// Runs until the fence cannot be set.
    pub async fn run(mut self) -> io::Error {
        let mut weakness = self.tree.fence_weakness();
        weakness.mark_changed();
        loop {
            let before = self.status.borrow().term;
            let next_stage = match self.follow_role() {
                Ok(next_stage) => next_stage,
                Err(error) => return error,
            };
            let after = self.status.borrow().term;
            self.session.record().inspect(|record| self.heartbeats.follow(record));
            while let Some((to, packet)) = self.session.poll_packet() {
                self.heartbeats.send(to, &packet);
            }
            self.report_change(before, after);
            self.report_holder();
            self.report_trouble();
            tokio::select! {
                biased;
                Some(command) = self.commands.recv() => self.execute(command),
                Ok(()) = weakness.changed() => {
                    let weak_fence = weakness.borrow().clone();
                    self.set_note(AgentNote { weak_fence, ..self.note.clone() });
                }
                () = self.session.advance() => {}
                (from, packet) = self.heartbeats.receive() => {
                    if let Some(answer) = self.session.handle_packet(&packet) {
                        self.heartbeats.send(from, &answer);
                    }
                }
                () = clock::sleep_until(next_stage) => {}
            }
        }
    }

    fn execute(&mut self, command: LeaseCommand) {
        let session = &mut self.session;
        match command {
            LeaseCommand::Resign(token, reason) if self.status.borrow().token() == Some(token) => {
                session.resign(reason)
            }
            LeaseCommand::Resign(..) => {}
            LeaseCommand::Leave(reason) => session.leave(reason),
            LeaseCommand::Stopped => session.handle_stopped(),
            LeaseCommand::Note(note) => {
                self.set_note(AgentNote { weak_fence: self.note.weak_fence.clone(), ..note });
            }
            LeaseCommand::Refresh(done) => drop(done),
        }
    }

    fn set_note(&mut self, note: AgentNote) {
        if note.is_ready() && !self.note.is_ready() {
            self.session.handle_serving();
        }
        self.session.set_note(note.to_stored());
        self.note = note;
    }

    /// Moves the fence and then publishes the role. Returns when the term's stage will next change.
    fn follow_role(&mut self) -> io::Result<Option<Moment>> {
        let now = clock::now();
        let (grant, ending) = match self.session.role() {
            Role::Standby => (None, None),
            Role::Active(grant) => (Some(grant), None),
            Role::Demoting(grant, reason) => (Some(grant), Some(reason)),
        };
        self.tree.set_deadline(grant.map(|grant| grant.fence_at.0))?;
        let session = &self.session;
        let mut peers = self.status.borrow().peers.clone();
        session.record().inspect(|record| peers.follow(record, &session.me().uid));
        let status = LeaseStatus {
            peers,
            term: grant.map(|grant| TermStatus {
                token: grant.token,
                stage: stage(now, grant, ending),
                ending,
            }),
            holder: session.other_holder().cloned(),
            has_seen_record: session.record().is_some() || self.status.borrow().has_seen_record,
            has_left: session.has_left(),
        };
        self.metrics.follow(grant, session.record());
        if *self.status.borrow() != status {
            self.status.send_replace(status);
        }
        Ok(grant.and_then(|grant| [grant.notice_at, grant.kill_at].into_iter().find(|at| *at > now)))
    }

    fn report_change(&self, before: Option<TermStatus>, after: Option<TermStatus>) {
        match (before, after) {
            (None, Some(TermStatus { token, .. })) => info!(token, "active"),
            (Some(_), None) => info!("standing by"),
            // A planned stop can miss the deadline too.
            (Some(before), Some(after)) if is_late(after) && !is_late(before) => {
                self.metrics.self_fences.inc();
                let cause = self.session.trouble().map_or("no answer came".into(), ToString::to_string);
                warn!(cause, "stopping the app: the Lease was not renewed in time");
            }
            (Some(TermStatus { ending: None, .. }), Some(TermStatus { ending: Some(reason), .. })) => {
                info!(%reason, "stepping down");
            }
            _ => {}
        }
    }

    /// `kubectl logs deployment/NAME` often lands on a standby, whose log should say where to look instead.
    fn report_holder(&mut self) {
        let token = self.session.record().map(|record| record.token);
        if let Some(holder) = self.session.other_holder().filter(|_| token != self.named_token) {
            info!(active_pod = holder.name, node = holder.node, token, "another pod is active");
            self.named_token = token;
        }
    }

    /// One line when the trouble begins and one when it ends, however many requests fail.
    fn report_trouble(&mut self) {
        let trouble = self.session.trouble();
        match (std::mem::replace(&mut self.troubled, trouble.is_some()), trouble) {
            (false, Some(cause)) => warn!(%cause, "cannot use the Lease; still trying"),
            (true, None) => info!("the Lease is within reach again"),
            _ => {}
        }
    }
}

/// A term that is ended from outside is overdue at once, and never hurried.
fn is_late(term: TermStatus) -> bool {
    term.stage == Stage::DeadlineNear || term.ending == Some(Reason::DeadlineMissed)
}

fn stage(now: Moment, grant: Grant, ending: Option<Reason>) -> Stage {
    match ending {
        None => Stage::Active,
        Some(_) if now >= grant.kill_at => Stage::Overdue,
        Some(_) if now >= grant.notice_at => Stage::DeadlineNear,
        Some(_) => Stage::Draining,
    }
}
