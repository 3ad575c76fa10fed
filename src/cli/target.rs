//! Which store `lock`, `once`, `runs` and `state` use.

use std::env;
use std::process::Command;

use anyhow::{Context, ensure};

use super::connection::Connection;
use crate::primitives::Client;
use crate::store::{self, DEFAULT_STORE, ENV_STORE};

/// Carries the cluster flags of `lock` or `once` to any of these verbs that its command runs.
const ENV_CONNECTION: &str = "SINGLETON_CONNECTION";

#[derive(clap::Args, Clone, Debug)]
pub struct StoreFlag {
    /// Where records are kept: redis://, postgres://, etcd:// or zookeeper:// [default: kubernetes://]
    #[arg(long, global = true, env = ENV_STORE, hide_env_values = true, value_name = "URL")]
    store: Option<String>,
}

pub struct Target {
    connection: Connection,
    url: String,
    is_implied: bool,
}

impl Target {
    pub fn new(given: &Connection, StoreFlag { store }: StoreFlag) -> anyhow::Result<Self> {
        let (url, outer) = (store.unwrap_or(DEFAULT_STORE.into()), env::var(ENV_CONNECTION).ok());
        let Connection { namespace, context, kubeconfig } = given.clone();
        let has_flags = namespace.is_some() || context.is_some() || kubeconfig.is_some();
        ensure!(
            !has_flags || store::is_kubernetes(&url) || url.trim().is_empty(),
            "--namespace, --context and --kubeconfig mean nothing to the store in --store or {ENV_STORE}; \
             leave out one or the other"
        );
        let is_implied = !has_flags && outer.is_none() && store::is_kubernetes(&url);
        let (outer_namespace, outer_context, outer_kubeconfig) = match outer {
            // Another cluster has other namespaces.
            Some(outer) if context.is_none() && kubeconfig.is_none() => serde_json::from_str(&outer)
                .with_context(|| format!("{ENV_CONNECTION} is malformed; unset it"))?,
            _ => (None, None, None),
        };
        let connection = Connection {
            namespace: namespace.or(outer_namespace),
            context: context.or(outer_context),
            kubeconfig: kubeconfig.or(outer_kubeconfig),
        };
        Ok(Self { connection, url, is_implied })
    }

    /// Whether nothing points away from the cluster and namespace that this process is in.
    pub fn is_implied(&self) -> bool {
        self.is_implied
    }

    /// Whether this process runs under `lock` or `once`, which kills it when the lease is lost.
    pub fn is_supervised() -> bool {
        env::var_os(ENV_CONNECTION).is_some()
    }

    pub async fn client(&self) -> anyhow::Result<Client> {
        Ok(Client::new(if store::is_kubernetes(&self.url) {
            store::open_kubernetes(self.connection.config().await?)?
        } else {
            store::open(&self.url).await?
        }))
    }

    /// Makes this the default of `command`, so that a `singleton state` in it finds the same lock.
    pub fn pass_on(&self, command: &mut Command) -> anyhow::Result<()> {
        let Connection { namespace, context, kubeconfig } = &self.connection;
        let kubeconfig = kubeconfig.as_ref().map(std::path::absolute).transpose()?;
        command.env(ENV_CONNECTION, serde_json::to_string(&(namespace, context, kubeconfig))?);
        command.env(ENV_STORE, &self.url);
        Ok(())
    }
}
