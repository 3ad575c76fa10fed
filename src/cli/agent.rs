//! `singleton agent`: the first process of a guarded container.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::ensure;

use super::block_on;
use super::logging::Logging;
use crate::agent::{self, Environment};
use crate::api::launch::Launch;
use crate::process;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    logging: Logging,
    /// The app's command
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

pub fn run(Args { logging, command }: Args) -> anyhow::Result<ExitCode> {
    let mut environment = Environment::read()?;
    let command = Launch::complete(&mut environment.injection, command)?;
    // The agent takes it for granted that an earlier agent of this pod died, and its app with it.
    ensure!(
        std::process::id() == 1,
        "the agent must be its container's first process; remove shareProcessNamespace and hostPID from the pod"
    );
    let worker = process::init(None)?;
    logging.start();
    block_on(agent::run(worker, environment, command)).map(ExitCode::from)
}
