//! One run of a gated app: its start, its health, and its stop as the kubelet would do it.

use std::cell::Cell;
use std::pin::pin;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{Fuse, FusedFuture};
use libc::{SIGQUIT, c_int};
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};
use tracing::warn;

use super::Gate;
use crate::agent::actions::{ActionError, seconds, without_output};
use crate::agent::app::{BOOT_WAIT, EXIT_MARGIN, KILLED, MINIMUM_GRACE};
use crate::agent::lease_handle::Stage;
use crate::agent::local_api::{Call, Calls};
use crate::agent::probes::AppHealth;
use crate::agent::relay::Listeners;
use crate::api::note::AgentNote;
use crate::lease::Reason;
use crate::process::{self, Child, Sender, Signals};

/// How long a terminating holder waits to hear from the controller, and then for its successor to be out of
/// its Services. It spends at most a third of the grace period on both.
const CONTROLLER_WAIT: Duration = Duration::from_secs(2);
const WITHDRAWAL_WAIT: Duration = Duration::from_secs(6);
/// A probe's message can differ each time, so it is written to the Lease no more often than this.
const PROBLEM_PERIOD: Duration = Duration::from_secs(5);
const FIRST_PROBLEM: Duration = Duration::from_millis(500);
/// How long the controller gets to see why the app did not start, before a successor replaces the note.
const REPORT_TIME: Duration = Duration::from_secs(1);

/// What follows a term.
pub enum Next {
    StandBy,
    /// The container ends with this code. Until then at the latest, it may hold connections for a successor.
    Exit(u8, Reason, Instant),
}

pub struct RunningTerm<'a> {
    gate: &'a Gate<'a>,
    child: &'a Child,
    token: u64,
    is_reused_container: bool,
    /// When the kubelet began to stop the container.
    terminating_since: Cell<Option<Instant>>,
    /// When the kubelet sent its signal.
    signalled_at: Cell<Option<Instant>>,
    /// A deletion of both pod and workload stops the app twice, and many apps take a second signal for "now".
    stopped_by_step_down: Cell<bool>,
    /// From here on the app may close its ports.
    is_stopping: tokio::sync::watch::Sender<bool>,
    is_told_to_stop: Cell<bool>,
}

impl<'a> RunningTerm<'a> {
    pub fn new(gate: &'a Gate<'a>, child: &'a Child, token: u64, is_reused_container: bool) -> Self {
        Self {
            gate,
            child,
            token,
            is_reused_container,
            terminating_since: Cell::default(),
            signalled_at: Cell::default(),
            stopped_by_step_down: Cell::default(),
            is_stopping: Default::default(),
            is_told_to_stop: Cell::default(),
        }
    }

    /// Follows the app until it has exited or must be killed. `listeners` gets its ports as it lets go of them.
    pub async fn supervise(
        &self,
        signals: &mut Signals,
        calls: &mut Calls,
        listeners: &mut Listeners,
    ) -> Next {
        let Gate { app, lease, probes, .. } = self.gate;
        probes.started();
        // The kubelet and a step-down can both ask for these, and each runs once.
        let withdrawal = self.await_withdrawal().shared();
        let pre_stop = self.pre_stop().shared();
        let mut start_up = pin!(self.start_up().fuse());
        let mut report = pin!(self.report_health());
        let mut take_over = pin!(async {
            let _ = self.is_stopping.subscribe().wait_for(|is_stopping| *is_stopping).await;
            listeners.take_over().await
        });
        let mut step_down = pin!(self.step_down(pre_stop.clone()).fuse());
        let (mut kubelets_hook, mut kubelets_signal) = (pin!(Fuse::terminated()), pin!(Fuse::terminated()));
        let mut has_failed = false;
        let code = loop {
            tokio::select! {
                biased;
                _ = lease.reached(Stage::Overdue) => break KILLED,
                status = self.child.wait() => break process::exit_code(status),
                never = &mut take_over => never,
                () = &mut step_down => break KILLED,
                () = &mut kubelets_signal => break KILLED,
                Some(signal) = signals.recv() => {
                    // SIGQUIT asks some apps only for a thread dump, so it counts only during a step-down.
                    let stops = app.stops_on(signal.number) || (signal.number == SIGQUIT && self.is_ending());
                    if stops && signal.sender == Sender::Outside && kubelets_signal.is_terminated() {
                        kubelets_signal.set(self.terminate(signal.number, withdrawal.clone()).fuse());
                        self.begin_termination();
                    } else {
                        self.child.forward(signal);
                    }
                }
                Some(Call::PreStop(done)) = calls.recv(), if kubelets_hook.is_terminated() => {
                    let hook = withdrawal.clone().then(|()| pre_stop.clone());
                    kubelets_hook.set(hook.map(move |()| drop(done)).fuse());
                    self.begin_termination();
                }
                () = &mut kubelets_hook => {}
                () = &mut start_up => {
                    has_failed = self.terminating_since.get().is_none();
                    lease.leave(Reason::Unready);
                }
                never = &mut report, if !start_up.is_terminated() => never,
            }
        };
        let is_in_service = probes.health().borrow().as_ref().is_some_and(|app| app.is_ready);
        match self.kubelets_deadline() {
            _ if has_failed => Next::Exit(code, Reason::Unready, Instant::now()),
            Some(exit_by) => Next::Exit(code, Reason::Terminated, exit_by),
            None if self.is_ending() => Next::StandBy,
            None if is_in_service && !self.gate.settings.completes => {
                Next::Exit(code, Reason::Exited, Instant::now() + self.start_timeout())
            }
            None => Next::Exit(code, Reason::Exited, Instant::now()),
        }
    }

    fn is_ending(&self) -> bool {
        self.gate.lease.status.borrow().term.is_some_and(|term| term.ending.is_some())
    }

    /// Resolves if the app fails to start. One that is being stopped is not judged any more.
    async fn start_up(&self) {
        let Gate { app, lease, probes, settings, .. } = self.gate;
        let is_on_trial = lease.status.borrow().peers.is_on_trial;
        let start_up = async {
            match app.hook(settings.post_start.as_ref(), self.token).await {
                Ok(()) => probes.run(is_on_trial).await,
                Err(cause) => ActionError::Failed(format!("the postStart hook failed: {cause}")),
            }
        };
        let needs_fresh_container = async {
            sleep(self.start_timeout()).await;
            let has_been_ready = probes.health().borrow().as_ref().is_some_and(|app| app.has_been_ready);
            (self.is_reused_container && !has_been_ready).then_some(())
        };
        let cause = tokio::select! {
            biased;
            _ = lease.reached(Stage::Draining) => std::future::pending().await,
            cause = start_up => cause,
            Some(()) = needs_fresh_container => {
                ActionError::Failed("it is not ready, and may have met the files of its last run".into())
            }
        };
        warn!(%cause, "the app did not start");
        lease.note(AgentNote::starting(Some(without_output(&cause.to_string()))));
        sleep(REPORT_TIME).await;
    }

    fn start_timeout(&self) -> Duration {
        let chosen = self.gate.lease.status.borrow().peers.start_timeout_ms;
        chosen.map_or_else(|| self.gate.settings.start_timeout(), Duration::from_millis)
    }

    /// Keeps the Lease's note on whether the app can take connections.
    async fn report_health(&self) -> ! {
        let mut health = self.gate.probes.health();
        // Without a limit, `unreadyTimeout` would never replace an app that hangs as it starts.
        let judged_from = Instant::now() + BOOT_WAIT.max(self.start_timeout());
        let (mut problem, mut problem_due) = (None, Instant::now() + FIRST_PROBLEM);
        loop {
            let (app, now) = (health.borrow_and_update().clone(), Instant::now());
            let latest = app.as_ref().and_then(AppHealth::worst_problem);
            if problem != latest && (latest.is_none() || now >= problem_due) {
                problem_due = if latest.is_some() { now + PROBLEM_PERIOD } else { problem_due };
                problem.clone_from(&latest);
            }
            if let Some(app) = app.filter(|_| !self.is_told_to_stop.get()) {
                let starting = !app.has_been_ready && now < judged_from;
                let unready = !app.is_ready && !starting;
                self.gate.lease.note(AgentNote {
                    starting,
                    unready,
                    ..AgentNote::starting(problem.as_deref())
                });
            }
            let wakes =
                [(problem != latest).then_some(problem_due), (now < judged_from).then_some(judged_from)];
            let _ =
                timeout_at(wakes.into_iter().flatten().min().unwrap_or(now + BOOT_WAIT), health.changed())
                    .await;
        }
    }

    /// Waits for the term to end, and stops the app. Resolves when it must be killed.
    async fn step_down(&self, pre_stop: impl Future<Output = ()>) {
        let Gate { app, lease, .. } = self.gate;
        lease.reached(Stage::Draining).await;
        let grace_ends = Instant::now() + app.grace;
        tokio::select! {
            biased;
            _ = lease.reached(Stage::DeadlineNear) => {}
            _ = timeout_at(grace_ends, pre_stop) => {}
        }
        if !self.is_told_to_stop.get() {
            self.stopped_by_step_down.set(true);
            self.tell_to_stop(app.stop_signal).await;
        }
        sleep_until(grace_ends.max(Instant::now() + MINIMUM_GRACE)).await;
    }

    fn begin_termination(&self) {
        self.terminating_since.set(self.terminating_since.get().or(Some(Instant::now())));
    }

    /// Passes the kubelet's signal on. Resolves just before the kubelet would kill the agent together with the
    /// app, so that there is still time to release the Lease.
    async fn terminate(&self, signal: c_int, withdrawal: impl Future<Output = ()>) {
        self.signalled_at.set(Some(Instant::now()));
        withdrawal.await;
        if !self.stopped_by_step_down.get() {
            self.tell_to_stop(signal).await;
        }
        // The controller may report a longer grace period meanwhile.
        while let Some(deadline) = self.kubelets_deadline().filter(|at| *at > Instant::now()) {
            sleep_until(deadline).await;
        }
    }

    fn kubelets_deadline(&self) -> Option<Instant> {
        let Gate { app, lease, settings, probes, .. } = self.gate;
        let deletion = lease.status.borrow().peers.termination.as_ref().map(|it| it.grace_seconds);
        let has_failed = probes.health().borrow().as_ref().is_some_and(|app| app.liveness_problem.is_some());
        let probe = settings.liveness.as_ref().filter(|_| has_failed);
        let probes_own = probe.and_then(|probe| probe.termination_grace_period_seconds);
        let grace = deletion.and_then(|it| it.try_into().ok()).or(probes_own).map_or(app.grace, seconds);
        let least = self.signalled_at.get().unwrap_or_else(Instant::now) + MINIMUM_GRACE;
        Some((self.terminating_since.get()? + grace).max(least) - EXIT_MARGIN)
    }

    /// A successor that is still in its Services would refuse connections while its app starts.
    async fn await_withdrawal(&self) {
        let Gate { app, lease, settings, probes, .. } = self.gate;
        let serves = probes
            .health()
            .borrow()
            .as_ref()
            .is_some_and(|app| app.is_ready && app.liveness_problem.is_none());
        if settings.forward_ports.is_empty() || !serves {
            return;
        }
        let told = async {
            timeout(CONTROLLER_WAIT, lease.until(|status| status.peers.termination.clone())).await.ok()?;
            lease.until(|status| status.peers.termination.clone().filter(|it| it.may_stop)).await;
            Some(())
        };
        tokio::select! {
            _ = lease.reached(Stage::Draining) => {}
            _ = timeout(WITHDRAWAL_WAIT.min(app.grace / 3), told) => {}
        }
    }

    async fn pre_stop(&self) {
        self.begin_stop().await;
        if let Err(cause) = self.gate.app.hook(self.gate.settings.pre_stop.as_ref(), self.token).await {
            warn!(%cause, "the preStop hook failed");
        }
    }

    async fn tell_to_stop(&self, signal: c_int) {
        self.is_told_to_stop.set(true);
        self.begin_stop().await;
        self.child.signal(signal);
        if !self.gate.settings.forward_ports.is_empty() {
            let problem = self.gate.probes.health().borrow().as_ref().and_then(AppHealth::worst_problem);
            let note = AgentNote::starting(problem.as_deref());
            self.gate.lease.note(AgentNote { starting: false, unready: true, ..note });
        }
    }

    async fn begin_stop(&self) {
        self.gate.probes.stopping();
        if !self.is_stopping.send_replace(true) {
            // The listeners must be shared before the app can close them.
            tokio::task::yield_now().await;
        }
    }
}
