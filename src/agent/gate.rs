//! Gate mode: the app's process exists only during a term.

use std::cell::Cell;
use std::pin::pin;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{Fuse, FusedFuture};
use libc::{SIGQUIT, SIGTERM, SIGWINCH};
use prometheus_client::metrics::counter::Counter;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};
use tracing::{info, warn};

use super::actions::ActionError;
use super::app::{App, BOOT_WAIT, KILLED, MINIMUM_GRACE, RELEASE_WAIT};
use super::lease_handle::{LeaseHandle, Stage};
use super::local_api::{Call, Calls};
use super::probes::Probes;
use super::relay::Relay;
use crate::api::injection;
use crate::api::note::AgentNote;
use crate::lease::Reason;
use crate::process::{self, Child, Signals};

pub struct Gate<'a> {
    pub app: App,
    pub settings: &'a injection::Gate,
    pub lease: LeaseHandle,
    pub probes: Probes,
    pub refused_connections: Counter,
}

/// What follows a term.
enum Next {
    StandBy,
    Exit(u8, Reason),
}

/// A deletion of both pod and workload stops the app twice, and many apps take a second signal for "now".
#[derive(Clone, Copy, PartialEq)]
enum StopAskedBy {
    Nobody,
    StepDown,
    Kubelet,
}

impl Gate<'_> {
    /// Returns the container's exit code.
    pub async fn run(&self, mut signals: Signals, mut calls: Calls) -> anyhow::Result<u8> {
        let Self { lease, settings, app, .. } = self;
        let open_relay = || Relay::open(&settings.forward_ports, lease, &self.refused_connections);
        let delayed = settings.readiness.as_ref().is_some_and(|probe| probe.initial_delay_seconds > Some(0));
        let starts_slowly = delayed || settings.startup.is_some() || settings.post_start.is_some();
        let warming = !starts_slowly && settings.readiness.is_some();
        info!("standing by");
        loop {
            lease.note(AgentNote { starting: starts_slowly, warming, ..AgentNote::default() });
            let mut relay = open_relay();
            let token = tokio::select! {
                biased;
                () = self.told_to_terminate(&mut signals, &mut calls) => {
                    // A witness goes on promising until the holder has struck it.
                    tokio::join!(lease.depart(Reason::Terminated, app.grace), relay.drain(app.grace / 2));
                    return Ok(if settings.completes { 128 + SIGTERM as u8 } else { 0 });
                }
                term = lease.reached(Stage::Active) => term.token,
                never = relay.serve() => never,
            };
            relay.close().await;
            if !lease.is_still_active(token).await {
                lease.stopped(token).await;
                continue;
            }
            let next = match app.spawn(Some(token)) {
                Ok(child) => self.supervise(&child, token, &mut signals, &mut calls).await,
                Err(code) => Next::Exit(code, Reason::Exited),
            };
            app.kill().await?;
            match next {
                Next::StandBy => self.probes.stopped(),
                Next::Exit(code, reason) => {
                    let linger = if reason == Reason::Terminated { app.grace / 2 } else { Duration::ZERO };
                    tokio::join!(lease.depart(reason, RELEASE_WAIT), open_relay().drain(linger));
                    return Ok(code);
                }
            }
            lease.stopped(token).await;
        }
    }

    /// The runtime sends the image's STOPSIGNAL, which is not always SIGTERM.
    async fn told_to_terminate(&self, signals: &mut Signals, calls: &mut Calls) {
        let mut announced = false;
        loop {
            tokio::select! {
                Some(signal) = signals.recv() => {
                    let usual = matches!(signal.number, SIGQUIT | SIGWINCH) && !signal.from_terminal;
                    if announced || usual || self.app.stops_on(signal.number) {
                        return;
                    }
                }
                Some(Call::PreStop(_)) = calls.recv() => {
                    announced = true;
                    self.lease.leave(Reason::Terminated);
                }
                else => return,
            }
        }
    }

    /// Follows one run of the app, until it has exited or must be killed.
    async fn supervise(&self, child: &Child, token: u64, signals: &mut Signals, calls: &mut Calls) -> Next {
        self.probes.started();
        // The kubelet and a step-down can both ask for the hook, and it runs once.
        let pre_stop = self.pre_stop(token).shared();
        let asked = Cell::new(StopAskedBy::Nobody);
        let mut start_up = pin!(self.start_up(token).fuse());
        let mut step_down = pin!(self.step_down(child, pre_stop.clone(), &asked).fuse());
        let mut kubelets_hook = pin!(Fuse::terminated());
        let mut exit_reason = None;
        let code = loop {
            tokio::select! {
                biased;
                _ = self.lease.reached(Stage::Overdue) => break KILLED,
                status = child.wait() => break process::exit_code(status),
                () = &mut step_down => break KILLED,
                Some(signal) = signals.recv() => {
                    // SIGQUIT asks some apps only for a thread dump, so it counts only during a step-down.
                    let stops = self.app.stops_on(signal.number) || (signal.number == SIGQUIT && self.is_ending());
                    exit_reason = exit_reason.or(stops.then_some(Reason::Terminated));
                    if !stops || asked.replace(StopAskedBy::Kubelet) != StopAskedBy::StepDown {
                        child.forward(signal);
                    }
                }
                Some(Call::PreStop(done)) = calls.recv(), if kubelets_hook.is_terminated() => {
                    exit_reason = exit_reason.or(Some(Reason::Terminated));
                    kubelets_hook.set(pre_stop.clone().map(move |()| drop(done)).fuse());
                }
                () = &mut kubelets_hook => {}
                started = &mut start_up => match started {
                    Ok(()) => self.lease.note(AgentNote::default()),
                    Err(cause) => {
                        warn!(%cause, "the app failed its postStart hook or startup probe");
                        exit_reason = exit_reason.or(Some(Reason::Unready));
                        self.lease.leave(Reason::Unready);
                    }
                },
            }
        };
        match exit_reason {
            None if self.is_ending() => Next::StandBy,
            reason => Next::Exit(code, reason.unwrap_or(Reason::Exited)),
        }
    }

    fn is_ending(&self) -> bool {
        self.lease.status.borrow().term.is_some_and(|term| term.ending.is_some())
    }

    async fn start_up(&self, token: u64) -> Result<(), ActionError> {
        let start_up = async {
            self.app.hook(self.settings.post_start.as_ref(), token).await?;
            self.probes.allowance().await?;
            if self.settings.readiness.is_some() {
                // Standbys are always Ready, so without this a slow boot would be cut short in each in turn.
                self.lease.note(AgentNote { warming: true, ..AgentNote::default() });
                let _ = timeout(BOOT_WAIT, self.probes.first_readiness()).await;
            }
            Ok(())
        };
        // An app that is being stopped is not judged any more.
        tokio::select! {
            biased;
            _ = self.lease.reached(Stage::Draining) => std::future::pending().await,
            verdict = start_up => verdict,
        }
    }

    /// Waits for the term to end, and stops the app as the kubelet would. Resolves when it must be killed.
    async fn step_down(&self, child: &Child, pre_stop: impl Future<Output = ()>, asked: &Cell<StopAskedBy>) {
        self.lease.reached(Stage::Draining).await;
        let grace_ends = Instant::now() + self.app.grace;
        tokio::select! {
            biased;
            _ = self.lease.reached(Stage::DeadlineNear) => self.probes.stopping(),
            _ = timeout_at(grace_ends, pre_stop) => {}
        }
        if asked.get() == StopAskedBy::Nobody {
            asked.set(StopAskedBy::StepDown);
            child.signal(self.app.stop_signal);
        }
        sleep_until(grace_ends.max(Instant::now() + MINIMUM_GRACE)).await;
    }

    async fn pre_stop(&self, token: u64) {
        self.probes.stopping();
        if let Err(cause) = self.app.hook(self.settings.pre_stop.as_ref(), token).await {
            warn!(%cause, "the preStop hook failed");
        }
    }
}
