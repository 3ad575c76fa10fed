//! Running a command under a lock or a key: what `lock` and `once` share.

use std::ffi::OsString;
use std::process::{Command, ExitCode, ExitStatus};
use std::time::Duration;

use libc::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, c_int};

use super::block_on;
use super::connection::Connection;
use super::output::warn;
use super::target::{StoreFlag, Target};
use crate::api::injection::{ENV_NAME, ENV_TOKEN};
use crate::clock;
use crate::primitives::{Client, Error, Guard, Options, Standing, parse_duration};
use crate::process::{self, Child, Signal, Signals, Tree};

/// Tells a `singleton state` in the command that its name and token are those of a run, which has no state.
pub const ENV_RUN: &str = "SINGLETON_RUN";
/// The wait ran out, and nothing was run.
const NOT_FREE: u8 = 75;
const OUTCOME_UNKNOWN: u8 = 76;
const STOPS: [c_int; 4] = [SIGTERM, SIGINT, SIGHUP, SIGQUIT];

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
    tree: Tree,
    signals: Signals,
}

/// How a command that had its lock to the end came to an end.
pub struct Exit {
    pub status: ExitStatus,
    pub was_told_to_stop: bool,
}

/// Why a command did not run to its end.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("stopped by signal {0}; the command was not run")]
    Signalled(c_int),
    #[error("cannot run {0:?}: {1}")]
    NotStarted(OsString, std::io::Error),
    #[error(transparent)]
    Refused(#[from] Error),
}

/// Runs `verb` in a worker that the kernel can kill, and leaves the store tidy on every way out.
pub fn run(
    connection: &Connection,
    Args { wait, lease, store, command }: Args,
    verb: impl AsyncFnOnce(&mut Guarded) -> Result<u8, Failure>,
) -> anyhow::Result<ExitCode> {
    let target = Target::new(connection, store)?;
    let worker = process::init(Some(OUTCOME_UNKNOWN))?;
    super::logging::show_warnings();
    block_on(async {
        let (tree, mut signals) = Tree::start(worker)?;
        let client = match unless_stopped(&mut signals, target.client()).await {
            Ok(client) => client?,
            Err(failure) => return Ok(failure.report()),
        };
        let options = Options::new().wait(wait).lease(lease);
        let mut guarded = Guarded { client, options, target, words: command, tree, signals };
        let code = verb(&mut guarded).await.map_or_else(Failure::report, ExitCode::from);
        guarded.client.flush().await;
        Ok(code)
    })
}

impl Guarded {
    /// Waits for `work`, unless a signal asks this process to stop.
    pub async fn unless_stopped<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Failure> {
        unless_stopped(&mut self.signals, work).await
    }

    /// Starts the command under the fence. It must then be [supervised](Self::supervise).
    pub fn start(
        &mut self,
        name: &str,
        guard: &Guard,
        prepare: impl FnOnce(&mut Command),
    ) -> Result<Child, Failure> {
        let start = || {
            let mut command = process::command(&self.words)?;
            self.target.pass_on(&mut command).map_err(std::io::Error::other)?;
            prepare(
                command.env_remove(ENV_RUN).env(ENV_NAME, name).env(ENV_TOKEN, guard.token().to_string()),
            );
            self.tree.set_deadline(Some(guard.standing().borrow().grant.fence_at.0))?;
            self.tree.spawn(command)
        };
        start().map_err(|cause| {
            let _ = self.tree.set_deadline(None);
            Failure::NotStarted(self.words.first().cloned().unwrap_or_default(), cause)
        })
    }

    /// Returns when the command and all that it started are gone.
    pub async fn supervise(&mut self, child: &Child, guard: &Guard) -> Result<Exit, Failure> {
        let mut standing = guard.standing();
        let (mut is_lost, mut was_told_to_stop, mut status) = (false, false, None);
        let mut is_killing = false;
        loop {
            let Standing { grant, .. } = *standing.borrow_and_update();
            // A timer that cannot be moved fires early, which is safe.
            let _ = self.tree.set_deadline(Some(grant.fence_at.0));
            tokio::select! {
                biased;
                () = clock::sleep_until(Some(grant.kill_at)), if !is_killing => (is_lost, is_killing) = (true, true),
                () = guard.lost(), if !is_lost && !is_killing => {
                    is_lost = true;
                    child.signal(SIGTERM);
                }
                ended = child.wait(), if status.is_none() => (status, is_killing) = (Some(ended), true),
                () = self.tree.emptied(), if status.is_some() => break,
                Some(signal) = self.signals.recv() => {
                    was_told_to_stop |= is_stop(signal);
                    child.forward(signal);
                }
                Ok(()) = standing.changed() => {}
            }
            if is_killing {
                self.tree.kill_all();
            }
        }
        let _ = self.tree.set_deadline(None);
        // A signal to the whole process group can arrive together with the exit that it causes.
        while let Ok(signal) = self.signals.try_recv() {
            was_told_to_stop |= is_stop(signal);
        }
        let status = status.filter(|_| !is_lost).ok_or_else(|| guard.loss())?;
        Ok(Exit { status, was_told_to_stop })
    }
}

async fn unless_stopped<T>(signals: &mut Signals, work: impl Future<Output = T>) -> Result<T, Failure> {
    let stop = async {
        loop {
            match signals.recv().await {
                Some(signal) if is_stop(signal) => return signal.number,
                Some(_) => {}
                None => std::future::pending().await,
            }
        }
    };
    tokio::select! {
        biased;
        number = stop => Err(Failure::Signalled(number)),
        done = work => Ok(done),
    }
}

fn is_stop(signal: Signal) -> bool {
    STOPS.contains(&signal.number)
}

impl Failure {
    fn report(self) -> ExitCode {
        warn(format!("error: {self}"));
        ExitCode::from(match self {
            Self::Signalled(number) => 128 + number as u8,
            Self::NotStarted(_, cause) => process::spawn_failure_code(&cause),
            Self::Refused(Error::Timeout { .. } | Error::Busy(_)) => NOT_FREE,
            Self::Refused(Error::Lost { .. } | Error::Interrupted { .. }) => OUTCOME_UNKNOWN,
            Self::Refused(_) => 1,
        })
    }
}
