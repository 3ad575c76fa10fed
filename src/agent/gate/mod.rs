//! Gate mode: the app's process exists only during a term.

mod term;

use std::fs::File;
use std::path::Path;
use std::time::Duration;

use libc::{SIGQUIT, SIGTERM, SIGWINCH};
use prometheus_client::metrics::counter::Counter;
use tokio::time::Instant;
use tracing::info;

use self::term::{Next, RunningTerm};
use super::app::{App, RELEASE_WAIT};
use super::lease_handle::{LeaseHandle, Stage};
use super::local_api::{Call, Calls};
use super::probes::Probes;
use super::relay::{Listeners, Relay};
use crate::api::injection::{self, DIRECTORY};
use crate::api::note::AgentNote;
use crate::lease::Reason;
use crate::process::{Sender, Signals};

/// The kubelet restarts a container at once if it is the pod's first, or has run for this long.
const BACK_OFF_RESET: Duration = Duration::from_secs(610);
/// A file that outlives the container, and so tells a later one that it is not the first.
const STARTED_FILE: &str = ".started";

pub struct Gate<'a> {
    pub app: App,
    pub settings: &'a injection::Gate,
    pub lease: LeaseHandle,
    pub probes: Probes,
    pub refused_connections: Counter,
}

impl Gate<'_> {
    /// Returns the container's exit code.
    pub async fn run(&self, mut signals: Signals, mut calls: Calls) -> anyhow::Result<u8> {
        let Self { lease, settings, app, .. } = self;
        let is_first = File::create_new(Path::new(DIRECTORY).join(STARTED_FILE)).is_ok();
        let restarts_at_once_from = Instant::now() + if is_first { Duration::ZERO } else { BACK_OFF_RESET };
        let (mut listeners, mut has_run) = (Listeners::new(&settings.forward_ports), false);
        info!("standing by");
        loop {
            lease.note(AgentNote::starting(None));
            let mut relay = self.open_relay(listeners);
            let token = tokio::select! {
                biased;
                () = self.told_to_terminate(&mut signals, &mut calls) => {
                    // A witness goes on promising until the holder has struck it.
                    let drain = relay.drain(Instant::now() + app.time_to_exit(), None);
                    tokio::join!(lease.depart(Reason::Terminated, app.grace), drain);
                    return Ok(if settings.completes { 128 + SIGTERM as u8 } else { 0 });
                }
                term = lease.reached(Stage::Active) => term.token,
                never = relay.serve() => never,
            };
            if has_run && !settings.completes && Instant::now() >= restarts_at_once_from {
                // The next agent releases the Lease. Until then it keeps out a revision that has just failed.
                info!("restarting the container, so that the app does not meet its last run's files");
                return Ok(0);
            }
            relay.close().await;
            listeners = Listeners::new(&settings.forward_ports);
            if !lease.is_still_active(token).await {
                lease.stopped(token).await;
                continue;
            }
            let next = match app.spawn(Some(token)) {
                Ok(child) => {
                    let term = RunningTerm::new(self, &child, token, has_run);
                    term.supervise(&mut signals, &mut calls, &mut listeners).await
                }
                Err(code) => Next::Exit(code, Reason::Exited, Instant::now()),
            };
            has_run = true;
            app.kill().await?;
            match next {
                Next::StandBy => self.probes.stopped(),
                Next::Exit(code, reason, exit_by) => {
                    let withdraw: &dyn Fn() = &|| self.probes.set_ready(false);
                    let drain = self
                        .open_relay(listeners)
                        .drain(exit_by, (reason == Reason::Exited).then_some(withdraw));
                    tokio::join!(lease.depart(reason, RELEASE_WAIT), drain);
                    return Ok(code);
                }
            }
            lease.stopped(token).await;
        }
    }

    fn open_relay(&self, listeners: Listeners) -> Relay {
        let handoff = self.app.grace + self.settings.start_timeout();
        Relay::open(listeners, &self.lease, handoff, &self.refused_connections)
    }

    /// The runtime sends the image's STOPSIGNAL, which is not always SIGTERM.
    async fn told_to_terminate(&self, signals: &mut Signals, calls: &mut Calls) {
        let mut announced = false;
        loop {
            tokio::select! {
                Some(signal) = signals.recv() => {
                    let usual = matches!(signal.number, SIGQUIT | SIGWINCH) && signal.sender != Sender::Terminal;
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
}
