//! `singleton lock`: runs a command under a named lock.

use std::process::ExitCode;

use super::connection::Connection;
use super::guarded;
use super::output::warn;
use crate::process;

#[derive(clap::Args)]
pub struct Args {
    /// The lock: any text of up to 1024 bytes
    name: String,
    #[command(flatten)]
    guarded: guarded::Args,
}

pub fn run(connection: &Connection, Args { name, guarded }: Args) -> anyhow::Result<ExitCode> {
    guarded::run(connection, guarded, async |guarded| {
        let (client, options) = (guarded.client.clone(), guarded.options);
        let guard = guarded.unless_stopped(client.lock(&name, options)).await??;
        let child = guarded.start(&name, &guard, |_| {})?;
        let exit = guarded.supervisor.supervise(&child, &guard).await?;
        if let Err(error) = guard.release().await {
            warn(format!("warning: lock {name:?} was not released, and will expire: {error}"));
        }
        Ok(process::exit_code(exit.status))
    })
}
