//! `singleton state`: reads and writes the document that follows a workload or a lock.

use std::env;
use std::io::{self, Read};
use std::process::ExitCode;

use anyhow::{Context, anyhow};
use serde_json::json;

use super::connection::Connection;
use super::guarded::ENV_RUN;
use super::output::{print, warn};
use super::target::{StoreFlag, Target};
use crate::agent::RemoteState;
use crate::api::injection::{ENV_API, ENV_NAME, ENV_TOKEN};
use crate::primitives::{Access, Error, MAX_STATE, Revision, State, Update};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    store: StoreFlag,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print the value exactly as it was stored, or nothing if there is none
    Get {
        #[command(flatten)]
        subject: Subject,
        /// The value before the current one
        #[arg(long)]
        previous: bool,
        /// With json: the value in base64, with its version, schema and token
        #[arg(short, long, value_name = "FORMAT", default_value = "raw")]
        output: Format,
    },
    /// Store standard input, up to 512 KiB
    Set {
        #[command(flatten)]
        write: Write,
        /// Your own number for the layout of the value [default: unchanged]
        #[arg(long, value_name = "NUMBER")]
        schema: Option<u32>,
    },
    /// Store the previous value again
    Restore(Write),
}

#[derive(clap::Args)]
struct Subject {
    /// The workload or lock [default: the one that this process runs under]
    name: Option<String>,
    /// The holder's token [default: the one that this process runs under]
    #[arg(long)]
    token: Option<u64>,
}

#[derive(clap::Args)]
struct Write {
    #[command(flatten)]
    subject: Subject,
    /// Write only at this version, which is 0 before the first write
    #[arg(long, value_name = "VERSION")]
    if_version: Option<u64>,
    /// Write although someone else is the holder
    #[arg(long, conflicts_with = "token")]
    force: bool,
}

#[derive(clap::ValueEnum, Clone, Copy)]
enum Format {
    Raw,
    Json,
}

/// In a guarded pod the agent knows the term, and has the rights.
enum StateAccess {
    Agent(RemoteState),
    /// With whether `lock` supervises this process under that token. It then holds the lock for as long as it lives.
    Store(State, Access, bool),
}

pub async fn run(connection: &Connection, Args { action, store }: Args) -> anyhow::Result<ExitCode> {
    let target = Target::new(connection, store)?;
    let (Write { subject, if_version, force }, update) = match action {
        Action::Get { subject, previous, output } => {
            let (revision, stale) = subject.access(&target, false).await?.read(previous).await?;
            if stale {
                warn("warning: the store is out of reach, so this is the last known value");
            }
            return print(render(revision, stale, output)).map(|_| ExitCode::SUCCESS);
        }
        Action::Set { write, schema } => (write, Update::set(input()?).schema(schema)),
        Action::Restore(write) => (write, Update::restore()),
    };
    match subject.access(&target, force).await? {
        StateAccess::Agent(state) => state.write(update.if_version(if_version)).await?,
        StateAccess::Store(state, access, holds) => {
            _ = state.write_while(access, update.if_version(if_version), || holds).await?
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn input() -> anyhow::Result<Vec<u8>> {
    let mut data = Vec::new();
    io::stdin().take(MAX_STATE as u64 + 1).read_to_end(&mut data).context("cannot read standard input")?;
    if data.len() > MAX_STATE {
        return Err(Error::TooLarge { what: "the state", limit: MAX_STATE }.into());
    }
    Ok(data)
}

fn render(revision: Revision, stale: bool, format: Format) -> Vec<u8> {
    match format {
        Format::Raw => revision.data,
        Format::Json => {
            let mut fields = json!(revision);
            fields["stale"] = stale.into();
            format!("{fields:#}\n").into()
        }
    }
}

impl Subject {
    async fn access(self, target: &Target, force: bool) -> anyhow::Result<StateAccess> {
        let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
        let is_in_run = variable(ENV_RUN).is_some();
        let own_name = variable(ENV_NAME).filter(|_| !is_in_run);
        let name = self.name.or(own_name.clone()).context(match is_in_run {
            true => "a run of `once` has a result, and no state; name the workload or lock",
            false => "name the workload or lock",
        })?;
        let is_own = !is_in_run && own_name.as_ref().is_none_or(|own| *own == name);
        let inherited = variable(ENV_TOKEN).filter(|_| is_own && self.token.is_none());
        let inherited = inherited
            .map(|text| text.trim().parse().map_err(|_| anyhow!("{ENV_TOKEN} is {text:?}, not a token")));
        let inherited = inherited.transpose()?;
        let (token, holds) = (self.token.or(inherited), inherited.is_some() && Target::is_supervised());
        // The agent has one state, whatever name is given.
        let is_agents = own_name.is_some_and(|own| own == name);
        if let Some(api) = variable(ENV_API).filter(|_| is_agents && !force && target.is_implied()) {
            return Ok(StateAccess::Agent(RemoteState { api, token }));
        }
        let access = if force { Access::Force } else { token.map_or(Access::Outsider, Access::Token) };
        Ok(StateAccess::Store(target.client().await?.state(&name)?, access, holds))
    }
}

impl StateAccess {
    async fn read(&self, previous: bool) -> anyhow::Result<(Revision, bool)> {
        match self {
            Self::Agent(state) => state.read(previous).await,
            Self::Store(state, access, holds) => {
                let snapshot = state.read_while(*access, || *holds).await?;
                Ok((snapshot.revision(previous), snapshot.stale))
            }
        }
    }
}
