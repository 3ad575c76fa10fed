//! `singleton once`: runs a command once per key, and gives later callers its output and exit code.

use std::io::{ErrorKind, Read};
use std::process::{ChildStdout, ExitCode, Stdio};
use std::thread;
use std::time::Duration;

use tokio::sync::watch;

use super::connection::Connection;
use super::guarded::{self, CommandError, ENV_RUN, Guarded};
use super::output::{inert, print, warn};
use crate::primitives::{Ending, Guard, MAX_RESULT, Run, Turn, parse_duration};
use crate::process;
use crate::supervisor::Exit;

/// How long a stop waits for the rest of the output, which only a reader that has stalled holds up.
const LAST_OUTPUT: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Args {
    /// What is done once, such as "payout 2027-01-02": any text of up to 1024 bytes
    key: String,
    /// Run again if the last run failed or was interrupted. For idempotent work only
    #[arg(long)]
    retry: bool,
    /// Forget the key this long after its run has succeeded or failed [default: never]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    expire: Option<Duration>,
    #[command(flatten)]
    guarded: guarded::Args,
}

pub fn run(connection: &Connection, Args { key, retry, expire, guarded }: Args) -> anyhow::Result<ExitCode> {
    guarded::run(connection, guarded, async |guarded| {
        let (client, options) = (guarded.client.clone(), guarded.options.retry(retry).expire(expire));
        let winner = match guarded.unless_stopped(client.begin_run(&key, options)).await?? {
            Turn::Granted(winner) => winner,
            Turn::Finished(run) => return replay(&run),
        };
        let (ending, code) = match attempt(guarded, &key, winner.guard()).await {
            // Shells and most servers exit with 0 when they are told to stop, which must not pass for success.
            Ok((exit, _)) if exit.was_told_to_stop && exit.status.success() => {
                (Ending::Interrupted, Err(CommandError::Interrupted))
            }
            Ok((exit, result)) => (ending(&exit, result), Ok(process::exit_code(exit.status))),
            Err(failure @ CommandError::NotStarted(..)) => (Ending::NotStarted, Err(failure)),
            Err(failure) => (Ending::Interrupted, Err(failure)),
        };
        match winner.finish(ending).await {
            Ok(run) if run.truncated && code.is_ok() => warn_of_truncation(),
            Err(error) if code.is_ok() => {
                warn(format!("warning: the outcome was not recorded, and will read as interrupted: {error}"));
            }
            _ => {}
        }
        code
    })
}

async fn attempt(guarded: &mut Guarded, key: &str, guard: &Guard) -> Result<(Exit, Vec<u8>), CommandError> {
    let mut child =
        guarded.start(key, guard, |command| _ = command.env(ENV_RUN, "1").stdout(Stdio::piped()))?;
    let (keep, mut kept) = watch::channel(Vec::new());
    // In a thread, so that a slow reader of our output cannot hold up the renewals.
    if let Some(output) = child.stdout.take() {
        thread::spawn(move || echo(output, &keep));
    }
    let exit = guarded.supervisor.supervise(&child, guard).await?;
    let mut drained = async || while kept.changed().await.is_ok() {};
    if exit.was_told_to_stop || guarded.unless_stopped(drained()).await.is_err() {
        let _ = tokio::time::timeout(LAST_OUTPUT, drained()).await;
    }
    Ok((exit, kept.borrow().clone()))
}

/// Passes the output on, and keeps enough of it to tell whether it fits in a record.
fn echo(mut output: ChildStdout, keep: &watch::Sender<Vec<u8>>) {
    let (mut buffer, mut has_warned) = (vec![0; MAX_RESULT], false);
    loop {
        let chunk = match output.read(&mut buffer) {
            Ok(count @ 1..) => &buffer[..count],
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            _ => return,
        };
        keep.send_modify(|kept| kept.extend(chunk.iter().take(MAX_RESULT + 1 - kept.len())));
        // Work that runs only once is not cut short because its reader has gone.
        if let Err(error) = print(chunk)
            && !std::mem::replace(&mut has_warned, true)
        {
            warn(format!("warning: {error:#}; the same command prints the saved output again"));
        }
    }
}

/// A command that was killed or told to stop has not said how far it got.
fn ending(exit: &Exit, result: Vec<u8>) -> Ending {
    if exit.was_told_to_stop || exit.status.code().is_none() {
        return Ending::Interrupted;
    }
    Ending::Exited { exit_code: process::exit_code(exit.status), result }
}

fn replay(run: &Run) -> Result<u8, CommandError> {
    let exit_code = run.exit_code()?;
    if let Err(error) = print(&run.result) {
        warn(format!("error: the run of {:?} is over, but {error:#}", run.key));
        return Ok(exit_code.max(1));
    }
    if run.truncated {
        warn_of_truncation();
    }
    if let Some(last) = run.attempts.last().filter(|_| exit_code != 0) {
        let (key, by) = (&run.key, inert(&last.by));
        warn(format!(
            "error: the run of {key:?} by {by} failed with code {exit_code}; --retry runs it again"
        ));
    }
    Ok(exit_code)
}

fn warn_of_truncation() {
    warn(format!("warning: only the first {MAX_RESULT} bytes of the output are saved"));
}
