//! `singleton exec`: `kubectl exec` in the active pod.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use anyhow::Context;
use kube::ResourceExt;

use super::active_pod::{self, ActivePod};
use super::connection::Connection;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: active_pod::Args,
    /// Pass standard input to the command
    #[arg(short = 'i', long)]
    stdin: bool,
    /// Give the command a terminal
    #[arg(short, long)]
    tty: bool,
    /// The command and its arguments
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

/// kubectl replaces this process, and so has its terminal, its signals and its exit code.
pub async fn run(connection: &Connection, args: Args) -> anyhow::Result<ExitCode> {
    let active = ActivePod::connect(connection, args.target).await?;
    let pod = active.read(&active.now().await??.pod).await?;
    let mut kubectl = Command::new("kubectl");
    kubectl.args(["exec", &pod.name_any(), "--container", &active.container(&pod)?]);
    kubectl.args(["--namespace", &pod.namespace().unwrap_or_default()]);
    if let Some(context) = &connection.context {
        kubectl.args(["--context", context]);
    }
    if let Some(file) = &connection.kubeconfig {
        kubectl.arg("--kubeconfig").arg(file);
    }
    kubectl.args(args.stdin.then_some("--stdin")).args(args.tty.then_some("--tty"));
    Err(kubectl.arg("--").args(args.command).exec())
        .context("cannot run kubectl, which `exec` needs on the PATH")
}
