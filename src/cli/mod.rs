//! The command line: one file a verb.

mod active_pod;
mod adopt;
mod agent;
mod completion;
mod connection;
mod controller;
mod doctor;
mod exec;
mod first_cause;
mod guarded;
mod handoff;
mod inject;
mod install;
mod lock;
mod logging;
mod logs;
mod once;
mod output;
mod pre_stop;
mod runs;
mod state;
mod status;
mod suspend;
mod target;
mod uninstall;
mod words;
mod workloads;

use std::env;
use std::path::Path;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

/// Keeps exactly one pod of a set active.
#[derive(Parser)]
#[command(name = "singleton", version)]
struct Cli {
    #[command(flatten)]
    connection: connection::Connection,
    #[command(subcommand)]
    verb: Verb,
}

#[derive(Subcommand)]
enum Verb {
    /// Guard a running Deployment, StatefulSet or DaemonSet in safe steps, or undo that
    Adopt(adopt::Args),
    /// Show who is active, why, and what to do if nobody is
    Status(status::Args),
    /// Print the active pod's log
    Logs(logs::Args),
    /// Run a command in the active pod, through kubectl
    Exec(exec::Args),
    /// Ask the active pod to step down, and wait for its successor
    Handoff(handoff::Args),
    /// Stop the active pod, and promote nobody
    Suspend(suspend::Args),
    /// Undo `suspend`, and wait for an active pod
    Resume(suspend::Args),
    /// Look for mistakes in workloads and in the installation
    Doctor(doctor::Args),
    /// Run a command under a named lock
    Lock(lock::Args),
    /// Run a command once per key; later callers get its output and exit code
    Once(once::Args),
    /// Show, resolve or forget the runs of `once`
    Runs(runs::Args),
    /// Read or write the state of a workload or a lock
    State(state::Args),
    /// Add the agent to manifests, for a cluster that forbids webhooks
    Inject(inject::Args),
    /// Print a shell's completion script
    Completion(completion::Args),
    /// Run the controller and the webhook (the operator's pod)
    Controller(controller::Args),
    /// Copy this program into a directory (for init containers)
    Install(install::Args),
    /// Fail while anything depends on the operator (the chart's pre-delete hook)
    Uninstall(uninstall::Args),
    /// Run a container's command under its workload's Lease (the webhook adds this)
    #[command(hide = true)]
    Agent(agent::Args),
    /// Have the agent run the app's preStop hook (the webhook adds this)
    #[command(hide = true)]
    PreStop(pre_stop::Args),
}

/// Runs the verb that the arguments name.
pub fn main() -> ExitCode {
    // An error only means that a provider is installed already.
    let _ = crate::tls::provider().install_default();
    let outcome = run();
    logging::flush();
    outcome.unwrap_or_else(|error| {
        output::warn(format!("error: {}", output::describe(&error)));
        ExitCode::FAILURE
    })
}

/// The verbs and their flags.
pub fn command() -> clap::Command {
    Cli::command()
}

/// The name that the program was started under tells whether kubectl is calling.
fn run() -> anyhow::Result<ExitCode> {
    let mut words = env::args_os();
    let program = words.next().unwrap_or_default();
    let command = match Path::new(&program).file_name().and_then(|name| name.to_str()) {
        Some(completion::KUBECTL_HELPER) => {
            return completion::answer_kubectl(&Vec::from_iter(
                words.map(|word| word.to_string_lossy().into_owned()),
            ));
        }
        Some("kubectl-singleton") => command().bin_name("kubectl singleton"),
        _ => command(),
    };
    dispatch(Cli::from_arg_matches(&command.get_matches())?)
}

/// Verbs start their own runtime, because some must fork before any thread exists.
fn dispatch(Cli { connection, verb }: Cli) -> anyhow::Result<ExitCode> {
    match verb {
        Verb::Adopt(args) => block_on(adopt::run(&connection, args)),
        Verb::Status(args) => block_on(status::run(&connection, args)),
        Verb::Logs(args) => block_on(logs::run(&connection, args)),
        Verb::Exec(args) => block_on(exec::run(&connection, args)),
        Verb::Suspend(args) => block_on(suspend::run(&connection, args, true)),
        Verb::Resume(args) => block_on(suspend::run(&connection, args, false)),
        Verb::Doctor(args) => block_on(doctor::run(&connection, args)),
        Verb::Completion(args) => completion::run(args),
        Verb::Handoff(args) => block_on(handoff::run(&connection, args)),
        Verb::Controller(args) => block_on(controller::run(&connection, args)),
        Verb::Lock(args) => lock::run(&connection, args),
        Verb::Once(args) => once::run(&connection, args),
        Verb::Runs(args) => block_on(runs::run(&connection, args)),
        Verb::State(args) => block_on(state::run(&connection, args)),
        Verb::Inject(args) => inject::run(&connection, args),
        Verb::Agent(args) => agent::run(args),
        Verb::PreStop(args) => pre_stop::run(args),
        Verb::Install(args) => block_on(install::run(args)),
        Verb::Uninstall(args) => block_on(uninstall::run(&connection, args)),
    }
}

/// Runs a verb on this thread, and does not wait for what it leaves behind, such as a name look-up.
fn block_on<T>(verb: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(verb);
    runtime.shutdown_background();
    result
}
