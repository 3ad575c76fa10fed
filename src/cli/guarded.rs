//! The flags, the environment and the exit codes that `lock` and `once` share.

use std::ffi::OsString;
use std::process::{Command, ExitCode};
use std::time::Duration;

use libc::c_int;

use super::block_on;
use super::connection::Connection;
use super::output::warn;
use super::target::{StoreFlag, Target};
use crate::api::injection::{ENV_NAME, ENV_TOKEN};
use crate::primitives::{Client, Error, Guard, Options, parse_duration};
use crate::process::{self, Child};
use crate::supervisor::Supervisor;

/// Tells a `singleton state` in the command that its name and token are those of a run, which has no state.
pub const ENV_RUN: &str = "SINGLETON_RUN";
/// The wait ran out, and nothing was run.
const NOT_FREE: u8 = 75;
const OUTCOME_UNKNOWN: u8 = 76;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// How long to wait before exiting with 75. 0s tries once [default: no limit]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    wait: Option<Duration>,
    /// How long others wait if this process falls silent, from 1s to 1h [default: 10s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    lease: Option<Duration>,
    #[command(flatten)]
    store: StoreFlag,
    /// The command and its arguments
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

/// A command that is yet to run, and the means to stop it.
pub struct Guarded {
    pub client: Client,
    pub options: Options,
    target: Target,
    words: Vec<OsString>,
    pub supervisor: Supervisor,
}

/// Why a command did not run to its end.
#[derive(Debug, thiserror::Error)]
pub enum CommandError {
    #[error("stopped by signal {0}; the command was not run")]
    Signalled(c_int),
    #[error("cannot run {0:?}: {1}")]
    NotStarted(OsString, std::io::Error),
    #[error(
        "the command was told to stop, so the run counts as interrupted; check what it did, then resolve the key"
    )]
    Interrupted,
    #[error(transparent)]
    Refused(#[from] Error),
}

/// Runs `verb` in a worker that the kernel can kill, and leaves the store tidy on every way out.
pub fn run(
    connection: &Connection,
    Args { wait, lease, store, command }: Args,
    verb: impl AsyncFnOnce(&mut Guarded) -> Result<u8, CommandError>,
) -> anyhow::Result<ExitCode> {
    let target = Target::new(connection, store)?;
    let worker = process::init(Some(OUTCOME_UNKNOWN))?;
    super::logging::show_warnings();
    block_on(async {
        let mut supervisor = Supervisor::new(worker)?;
        let client = match supervisor.unless_stopped(target.client()).await {
            Ok(client) => client?,
            Err(signal) => return Ok(CommandError::Signalled(signal).report()),
        };
        let options = Options::new().wait(wait).lease(lease);
        let mut guarded = Guarded { client, options, target, words: command, supervisor };
        let code = verb(&mut guarded).await.map_or_else(CommandError::report, ExitCode::from);
        guarded.client.flush().await;
        Ok(code)
    })
}

impl Guarded {
    /// Waits for `work`, unless a signal asks this process to stop.
    pub async fn unless_stopped<T>(&mut self, work: impl Future<Output = T>) -> Result<T, CommandError> {
        self.supervisor.unless_stopped(work).await.map_err(CommandError::Signalled)
    }

    /// Starts the command under the fence. It must then be [supervised](Supervisor::supervise).
    pub fn start(
        &mut self,
        name: &str,
        guard: &Guard,
        prepare: impl FnOnce(&mut Command),
    ) -> Result<Child, CommandError> {
        let start = || {
            let mut command = process::command(&self.words)?;
            self.target.pass_on(&mut command).map_err(std::io::Error::other)?;
            command.env_remove(ENV_RUN).env(ENV_NAME, name).env(ENV_TOKEN, guard.token().to_string());
            prepare(&mut command);
            self.supervisor.start(command, guard)
        };
        start()
            .map_err(|cause| CommandError::NotStarted(self.words.first().cloned().unwrap_or_default(), cause))
    }
}

impl CommandError {
    fn report(self) -> ExitCode {
        warn(format!("error: {self}"));
        ExitCode::from(match self {
            Self::Signalled(number) => 128 + number as u8,
            Self::NotStarted(_, cause) => process::spawn_failure_code(&cause),
            Self::Refused(Error::Timeout { .. } | Error::Busy(_)) => NOT_FREE,
            Self::Interrupted | Self::Refused(Error::Lost { .. } | Error::Interrupted { .. }) => {
                OUTCOME_UNKNOWN
            }
            Self::Refused(_) => 1,
        })
    }
}
