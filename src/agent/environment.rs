//! What the webhook and the kubelet have put into the container.

use std::net::{IpAddr, SocketAddr};
use std::path::Path;

use anyhow::{Context, ensure};
use kube::Config;

use crate::api::injection::{self, CREDENTIALS, Injection};
use crate::lease::Member;

pub struct Environment {
    pub injection: Injection,
    pub namespace: String,
    pub me: Member,
    /// Where heartbeats arrive.
    pub address: SocketAddr,
}

impl Environment {
    pub fn read() -> anyhow::Result<Self> {
        let name = injection::ENV_INJECTION;
        let injection: Injection = serde_json::from_str(&variable(name)?)
            .with_context(|| format!("{name} is malformed; create the pod anew"))?;
        ensure!(
            injection.format == injection::FORMAT,
            "{name} has format {}, which this agent cannot read; inject the pod with the agent's release",
            injection.format
        );
        let address = SocketAddr::new(address(injection::ENV_POD_IP)?, injection.port);
        let me = Member {
            name: variable(injection::ENV_POD_NAME)?,
            uid: variable(injection::ENV_POD_UID)?,
            node: variable(injection::ENV_NODE_NAME)?,
            address: Some(address),
            key: None,
        };
        Ok(Self { injection, namespace: variable(injection::ENV_NAMESPACE)?, me, address })
    }

    /// The way to the API server, with the agent's own token. The app's proxy settings do not apply.
    pub fn cluster(&self) -> anyhow::Result<Config> {
        let (host, port) = (variable("KUBERNETES_SERVICE_HOST")?, variable("KUBERNETES_SERVICE_PORT")?);
        let host = if host.contains(':') { format!("[{host}]") } else { host };
        let mut config = Config::new(format!("https://{host}:{port}").parse()?);
        config.default_namespace.clone_from(&self.namespace);
        // With no list at all the system's roots are loaded first, and a scratch image has none.
        config.root_cert = Some(Vec::new());
        config.root_cert_file = Some(Path::new(CREDENTIALS).join("ca.crt"));
        config.auth_info.token_file = Some(format!("{CREDENTIALS}/token"));
        Ok(config)
    }
}

fn variable(name: &str) -> anyhow::Result<String> {
    let remedy = "the agent runs only in a pod that the webhook or `singleton inject` has prepared";
    std::env::var(name).with_context(|| format!("cannot read {name}: {remedy}"))
}

fn address(name: &str) -> anyhow::Result<IpAddr> {
    variable(name)?.parse().with_context(|| format!("{name} is not the pod's address"))
}
