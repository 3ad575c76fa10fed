//! The admission webhook that adds the agent to pods.
//!
//! [`patch`] is a pure function of a pod and its SingletonWorkload. The server applies it to pods as they are
//! created, and [`manifest`] to the templates in a file. [`owners`] judges changes to Deployments and their kin.

mod admission;
mod certificate;
mod dialect;
pub mod documents;
mod launch_secret;
pub mod manifest;
mod outdated;
pub mod owners;
pub mod patch;
mod rotation;
mod server;
mod steering;

use std::sync::Arc;

use anyhow::Context;
use kube::Client;
pub use outdated::outdated_field;
use tokio::sync::watch;

use crate::image::Registries;

/// Where injected pods get the agent from, and how they reach registries.
#[derive(clap::Args, Clone, Debug, Default)]
pub struct AgentImage {
    /// The image that pods copy the agent from: the operator's own
    #[arg(long = "agent-image", env = "SINGLETON_AGENT_IMAGE", value_name = "IMAGE", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub image: String,
    /// When a node pulls that image
    #[arg(long = "agent-pull-policy", value_name = "POLICY", default_value = "IfNotPresent", value_parser = ["Always", "IfNotPresent", "Never"])]
    pub pull_policy: String,
    /// A Secret in each pod's namespace that can pull that image (repeatable)
    #[arg(long = "agent-pull-secret", value_name = "NAME")]
    pub pull_secrets: Vec<String>,
    #[command(flatten)]
    pub registries: Registries,
}

/// Serves the webhook and keeps its certificate, until dropped. `name` is that of the webhook's Service in
/// `namespace` and of its MutatingWebhookConfiguration. `ready` turns true once the API server can call it.
pub async fn serve(
    client: Client,
    namespace: &str,
    name: &str,
    port: u16,
    agent: AgentImage,
    ready: watch::Sender<bool>,
) -> anyhow::Result<()> {
    let listener = crate::listen::everywhere(port);
    let listener = listener.with_context(|| format!("the webhook cannot listen on port {port}"))?;
    let served = Arc::new(server::Served::default());
    let rotation = rotation::Rotation::new(&client, namespace, name, served.clone(), ready);
    tokio::select! {
        result = server::run(listener, served, admission::router(client, agent)) => result,
        () = rotation.run() => Ok(()),
    }
}
