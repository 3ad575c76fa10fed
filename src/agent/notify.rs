//! Notify mode: the app runs in every pod, and is told its role.

use std::cell::Cell;
use std::fs;
use std::io;
use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use k8s_openapi::api::core::v1::{ExecAction, LifecycleHandler};
use tokio::time::{Instant, sleep};
use tracing::{error, info, warn};

use super::actions::ActionError;
use super::app::{App, BOOT_WAIT, KILLED, MINIMUM_GRACE, RELEASE_WAIT};
use super::lease_handle::{LeaseHandle, Stage};
use super::local_api::{Call, Calls};
use crate::api::injection::{self, DIRECTORY};
use crate::api::names::{ACTIVE, DEMOTING, STANDBY};
use crate::lease::Reason;
use crate::process::{self, Child, Sender, Signals};

/// A promotion can come before the app is up, so a failing onPromote is tried again for a while.
const PROMOTE_WAIT: Duration = Duration::from_secs(30);
const PROMOTE_PAUSE: Duration = Duration::from_secs(1);
const ROLE_FILE: &str = "role";

struct Notify<'a> {
    app: &'a App,
    hooks: &'a injection::Notify,
    lease: &'a LeaseHandle,
    child: Child,
    terminating: Cell<bool>,
    /// Until when the app may still be booting.
    booted_by: Cell<Instant>,
}

/// Returns the container's exit code.
pub async fn run(
    app: &App,
    hooks: &injection::Notify,
    lease: &LeaseHandle,
    signals: Signals,
    calls: Calls,
) -> anyhow::Result<u8> {
    // The file outlives a container, and may still say that its predecessor was active.
    write_role(STANDBY).with_context(|| format!("cannot write the role file in {DIRECTORY}"))?;
    let child = match app.spawn(None) {
        Ok(child) => child,
        Err(code) => return Ok(code),
    };
    info!("standing by");
    let booted_by = Cell::new(Instant::now() + BOOT_WAIT);
    let notify = Notify { app, hooks, lease, child, terminating: Cell::new(false), booted_by };
    let code = tokio::select! {
        biased;
        _ = lease.reached(Stage::Overdue) => None,
        status = notify.child.wait() => Some(process::exit_code(status)),
        () = notify.serve_terms(calls) => None,
        never = notify.pass_signals(signals) => never,
    };
    app.kill().await?;
    if code.is_none() {
        error!(
            "killed the app: it did not acknowledge its demotion in time; see onDemote and /v1/acknowledge"
        );
    }
    tell(STANDBY);
    let (reason, wait) = if notify.terminating.get() {
        (Reason::Terminated, app.grace)
    } else {
        (Reason::Exited, RELEASE_WAIT)
    };
    lease.depart(reason, wait.max(RELEASE_WAIT)).await;
    Ok(code.unwrap_or(KILLED))
}

impl Notify<'_> {
    async fn pass_signals(&self, mut signals: Signals) -> ! {
        while let Some(signal) = signals.recv().await {
            // What a hook sends to PID 1 is meant for the app alone.
            if self.app.stops_on(signal.number) && signal.sender != Sender::Inside {
                self.terminating.set(true);
                self.lease.leave(Reason::Terminated);
                if !self.hooks.on_demote.is_empty() {
                    // The hook needs the app alive.
                    self.lease.until(|status| status.term.is_none().then_some(())).await;
                }
            }
            self.child.forward(signal);
        }
        std::future::pending().await
    }

    /// Resolves when a demotion has gone unacknowledged for the grace period.
    async fn serve_terms(&self, mut calls: Calls) {
        loop {
            let token = self.lease.reached(Stage::Active).await.token;
            if !self.lease.is_still_active(token).await {
                self.lease.stopped(token).await;
                continue;
            }
            // Acknowledgements that a successful onDemote left unread would fill the queue.
            while calls.try_recv().is_ok() {}
            let term = async {
                tell(&format!("{ACTIVE} {token}"));
                let demoted = async {
                    self.lease.reached(Stage::Draining).await;
                    tell(&format!("{DEMOTING} {token}"));
                };
                tokio::join!(self.promote(token), demoted);
                self.demote(token, &mut calls).await;
            };
            let patience = async {
                self.lease.reached(Stage::Draining).await;
                let grace = self.app.grace.max(MINIMUM_GRACE);
                sleep(if self.terminating.get() { self.app.time_to_exit() } else { grace }).await;
            };
            tokio::select! {
                biased;
                () = term => tell(STANDBY),
                () = patience => return,
            }
            self.lease.stopped(token).await;
        }
    }

    /// A planned demotion waits for a running onPromote; a near deadline kills it.
    async fn promote(&self, token: u64) {
        let began = Instant::now();
        let mut warned = false;
        while Instant::now() < self.booted_by.get().max(began + PROMOTE_WAIT) {
            let result = tokio::select! {
                biased;
                _ = self.lease.reached(Stage::DeadlineNear) => return,
                result = self.hook(&self.hooks.on_promote, token) => result,
            };
            let Err(cause) = result else { return self.booted_by.set(began) };
            if !std::mem::replace(&mut warned, true) {
                warn!(%cause, "onPromote failed; trying again");
            }
            tokio::select! {
                _ = self.lease.reached(Stage::Draining) => return,
                () = sleep(PROMOTE_PAUSE) => {}
            }
        }
        warn!(after = ?began.elapsed(), "onPromote keeps failing; giving up the role");
        self.lease.resign(token, Reason::Unready);
    }

    /// Resolves when the app has acknowledged: by a successful onDemote, or else through the API.
    async fn demote(&self, token: u64, calls: &mut Calls) {
        if !self.hooks.on_demote.is_empty() {
            let Err(cause) = self.hook(&self.hooks.on_demote, token).await else { return };
            warn!(%cause, "onDemote failed; stopping the app");
            self.child.signal(self.app.stop_signal);
        }
        loop {
            match calls.recv().await {
                Some(Call::Acknowledge(acknowledged)) if acknowledged == token => return,
                Some(_) => {}
                None => std::future::pending().await,
            }
        }
    }

    async fn hook(&self, command: &[String], token: u64) -> Result<(), ActionError> {
        let exec = Some(ExecAction { command: Some(command.to_vec()) });
        let hook = LifecycleHandler { exec, ..Default::default() };
        self.app.hook((!command.is_empty()).then_some(&hook), token).await
    }
}

/// No file is better than one that still says `active`.
fn tell(line: &str) {
    if let Err(cause) = write_role(line) {
        warn!(%cause, "cannot write the role file in {DIRECTORY}; check the volume's free space");
        let _ = fs::remove_file(Path::new(DIRECTORY).join(ROLE_FILE));
    }
}

fn write_role(line: &str) -> io::Result<()> {
    let [draft, file] = [".role", ROLE_FILE].map(|name| Path::new(DIRECTORY).join(name));
    fs::write(&draft, format!("{line}\n"))?;
    fs::rename(draft, file)
}
