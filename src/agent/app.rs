//! The wrapped command, and what both modes need to drive it.

use std::ffi::OsString;
use std::process::Command;
use std::time::Duration;

use anyhow::Context;
use k8s_openapi::api::core::v1::LifecycleHandler;
use libc::c_int;
use nix::sys::signal::Signal;
use tracing::error;

use super::actions::{self, ActionError, Actions};
use crate::api::injection::{ENV_INJECTION, ENV_TOKEN, Injection};
use crate::process::{self, Child, Tree};

/// How long an agent whose app has ended tries to release the Lease. After that, it expires.
pub const RELEASE_WAIT: Duration = Duration::from_secs(2);
/// The least time that an app gets to stop, as under the kubelet.
pub const MINIMUM_GRACE: Duration = Duration::from_secs(2);
/// How long before the kubelet would kill it an agent gives up, to have the time to release the Lease.
pub const EXIT_MARGIN: Duration = Duration::from_millis(500);
/// How long an app may take to boot where no startup probe says, before it is judged like any other.
pub const BOOT_WAIT: Duration = Duration::from_secs(300);
pub const KILLED: u8 = 128 + libc::SIGKILL as u8;
/// How long killed processes may take to go.
const KILL_WAIT: Duration = Duration::from_secs(10);

pub struct App {
    words: Vec<OsString>,
    tree: Tree,
    pub actions: Actions,
    pub grace: Duration,
    pub stop_signal: c_int,
}

impl App {
    pub fn new(
        words: Vec<OsString>,
        tree: Tree,
        actions: Actions,
        injection: &Injection,
    ) -> anyhow::Result<Self> {
        let stop_signal = injection.stop_signal.as_deref().map_or(Ok(Signal::SIGTERM), str::parse);
        let stop_signal =
            stop_signal.context("the pod's stop signal is unknown; create the pod anew")? as c_int;
        let grace = actions::seconds(injection.grace_seconds.try_into().unwrap_or(i64::MAX));
        Ok(Self { words, tree, actions, grace, stop_signal })
    }

    /// Starts the command, or gives the exit code for failing to.
    pub fn spawn(&self, token: Option<u64>) -> Result<Child, u8> {
        let spawn = |mut command: Command| {
            command.env_remove(ENV_INJECTION).envs(token.map(|token| (ENV_TOKEN, token.to_string())));
            self.tree.spawn(command)
        };
        process::command(&self.words).and_then(spawn).map_err(|cause| {
            let program = self.words.first();
            error!(?program, %cause, "cannot start the app; check the container's command or spec.command");
            process::spawn_failure_code(&cause)
        })
    }

    /// Runs a hook of the term `token`, if there is one.
    pub async fn hook(&self, hook: Option<&LifecycleHandler>, token: u64) -> Result<(), ActionError> {
        let Some(hook) = hook else { return Ok(()) };
        self.actions.hook(hook, &[(ENV_TOKEN, token.to_string())]).await
    }

    /// After an error the Lease must not be released. The agent's exit has the kernel kill what is left.
    pub async fn kill(&self) -> anyhow::Result<()> {
        self.tree.kill_all();
        tokio::time::timeout(KILL_WAIT, self.tree.emptied()).await.context(
            "the app outlived SIGKILL, so the container ends; if it changes user, add the capability KILL",
        )
    }

    /// How long the agent has from the kubelet's signal.
    pub fn time_to_exit(&self) -> Duration {
        self.grace.max(MINIMUM_GRACE) - EXIT_MARGIN
    }

    pub fn stops_on(&self, signal: c_int) -> bool {
        [libc::SIGTERM, libc::SIGINT, self.stop_signal].contains(&signal)
    }
}
