//! `singleton controller`: the operator's pod.

use std::process::ExitCode;
use std::sync::Arc;

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use super::connection::Connection;
use super::logging::Logging;
use crate::clock;
use crate::controller::{self, Metrics, Settings};
use crate::lease::Member;
use crate::store;
use crate::webhook;

#[derive(clap::Args)]
pub struct Args {
    /// A namespace to serve; repeat it for several [default: all]
    #[arg(long = "watch-namespace", value_name = "NAMESPACE", value_delimiter = ',')]
    namespaces: Vec<String>,
    /// The name of this installation's Lease, webhook Service and webhook configuration
    #[arg(long, default_value = "singleton-operator")]
    name: String,
    /// Do not serve the webhook; add the agent with `singleton inject` instead
    #[arg(long)]
    no_webhook: bool,
    /// The port of the webhook
    #[arg(long, default_value_t = 9443)]
    webhook_port: u16,
    /// The port of /healthz, /readyz and /metrics
    #[arg(long, default_value_t = 8080)]
    metrics_port: u16,
    /// This replica's name in the election
    #[arg(long, env = "POD_NAME", default_value = "controller", hide = true)]
    pod_name: String,
    #[arg(long, env = "POD_UID", hide = true)]
    pod_uid: Option<String>,
    #[command(flatten)]
    agent: webhook::AgentImage,
    #[command(flatten)]
    logging: Logging,
}

pub async fn run(connection: &Connection, mut args: Args) -> anyhow::Result<ExitCode> {
    args.logging.start();
    let config = connection.config().await?;
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let shutdown = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    args.namespaces.sort();
    args.namespaces.dedup();
    let is_in_pod = args.pod_uid.is_some();
    let uid = args.pod_uid.unwrap_or_else(|| clock::random_id().to_string());
    let identity = Member { name: args.pod_name, uid, ..Member::default() };
    let settings = Settings { namespaces: args.namespaces, election: args.name.clone(), identity, is_in_pod };
    let metrics = Arc::new(Metrics::default());
    let (serving, ready) = watch::channel(args.no_webhook);
    let client = store::kubernetes::client(config.clone())?;
    let namespace = config.default_namespace.clone();
    tokio::select! {
        ended = controller::run(config, settings, metrics.clone(), shutdown) => ended?,
        ended = controller::serve_health(args.metrics_port, metrics, ready) => ended?,
        ended = webhook::serve(client, &namespace, &args.name, args.webhook_port, args.agent, serving), if !args.no_webhook => ended?,
    }
    Ok(ExitCode::SUCCESS)
}
