//! Reading an image's entrypoint and stop signal from its registry.
//!
//! A pod's init container does this with the pod's own pull secrets, and `singleton adopt` with the user's
//! Docker credentials. The operator never calls a registry.

mod client;
pub mod credentials;
mod reference;
mod settings;

use std::time::Duration;

use anyhow::{Context, anyhow};
pub use reference::Reference;
use serde::Deserialize;
use serde::de::DeserializeOwned;
pub use settings::Registries;
use tokio::time::timeout;

use self::client::{Repository, Transport};
use self::credentials::Keyring;
use crate::api::launch::Image;

/// An index, perhaps one inside it, and the image's manifest.
const MANIFEST_LIMIT: usize = 3;

/// Why a lookup failed, sorted by remedy. No text holds a credential or anything from a response's body.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    Denied(String),
    #[error("{0}")]
    Unreachable(String),
    #[error("{0}")]
    Untrusted(String),
    #[error("{0:#}")]
    Invalid(#[from] anyhow::Error),
}

impl Failure {
    pub fn remedy(&self) -> &'static str {
        match self {
            Self::Denied(_) => "Add a pull secret for it to the pod or its service account",
            Self::Unreachable(_) => "Let the pod reach the registry, or set the chart value registryMirrors",
            Self::Untrusted(_) => {
                "Set the chart value registryCA for a private CA, or insecureRegistries for plain HTTP"
            }
            Self::Invalid(_) => "Check the image's name",
        }
    }
}

pub struct Lookup<'a> {
    pub registries: &'a Registries,
    pub keyring: &'a Keyring,
    /// As images name it, such as `amd64`.
    pub architecture: &'a str,
    /// For each registry or mirror.
    pub timeout: Duration,
}

impl Lookup<'_> {
    /// Asks each of the image's sources in turn. If all fail, this is the last one's failure.
    pub async fn read(&self, image: &str) -> Result<Image, Failure> {
        let transport = Transport::new(self.registries)?;
        let mut result = Err(anyhow!("there is no registry to ask").into());
        for source in self.registries.sources(&image.parse()?) {
            let late = || format!("{} did not answer in {:?}", source.registry, self.timeout);
            let answer = timeout(self.timeout, self.read_from(&transport, &source)).await;
            result = answer.unwrap_or_else(|_| Err(Failure::Unreachable(late())));
            if result.is_ok() {
                break;
            }
        }
        result
    }

    /// Tries each login that matches, as the kubelet does, and then none.
    async fn read_from(&self, transport: &Transport<'_>, source: &Reference) -> Result<Image, Failure> {
        let mut denial = None;
        for login in self.keyring.logins(source) {
            match self.fetch(Repository::new(transport, source, Some(login)), source).await {
                Err(failure @ Failure::Denied(_)) => denial = Some(failure),
                result => return result,
            }
        }
        let anonymous = self.fetch(Repository::new(transport, source, None), source).await;
        anonymous.map_err(|failure| denial.unwrap_or(failure))
    }

    async fn fetch(&self, mut repository: Repository<'_>, source: &Reference) -> Result<Image, Failure> {
        let mut version = source.version.clone();
        for _ in 0..MANIFEST_LIMIT {
            let manifest: Manifest = decode(&repository.get("manifests", &version).await?, "manifest")?;
            if let Some(config) = manifest.config {
                let blob: Blob = decode(&repository.get("blobs", &config.digest).await?, "configuration")?;
                return Ok(blob.into());
            }
            version = choose(&manifest.manifests, self.architecture)
                .with_context(|| format!("the image has no variant for linux/{}", self.architecture))?;
        }
        Err(anyhow!("the image's indexes are nested too deeply").into())
    }
}

/// This machine's architecture, as images name it.
pub fn own_architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        "powerpc64" => "ppc64le",
        other => other,
    }
}

/// An index or an image's manifest, in OCI's format or Docker's.
#[derive(Deserialize)]
struct Manifest {
    config: Option<Descriptor>,
    #[serde(default)]
    manifests: Vec<Descriptor>,
}

#[derive(Deserialize)]
struct Descriptor {
    digest: String,
    platform: Option<Platform>,
}

#[derive(Deserialize)]
struct Platform {
    os: String,
    architecture: String,
    variant: Option<String>,
}

/// Prefers the variant that every processor of the architecture runs. An entry with no platform fits any.
fn choose(entries: &[Descriptor], architecture: &str) -> Option<String> {
    let rank = |entry: &Descriptor| match &entry.platform {
        None => Some(2),
        Some(platform) if platform.os != "linux" || platform.architecture != architecture => None,
        Some(platform) => {
            Some(u8::from(!matches!(platform.variant.as_deref(), None | Some("" | "v1" | "v8"))))
        }
    };
    let ranked = entries.iter().filter_map(|entry| Some((rank(entry)?, entry)));
    ranked.min_by_key(|(rank, _)| *rank).map(|(_, entry)| entry.digest.clone())
}

#[derive(Deserialize)]
struct Blob {
    config: Option<Config>,
    history: Option<Vec<BuildStep>>,
}

#[derive(Deserialize)]
struct BuildStep {
    created_by: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Config {
    entrypoint: Option<Vec<String>>,
    cmd: Option<Vec<String>>,
    stop_signal: Option<String>,
    env: Option<Vec<String>>,
}

impl From<Blob> for Image {
    fn from(blob: Blob) -> Self {
        let config = blob.config.unwrap_or_default();
        // `ENTRYPOINT [""]` is how a Dockerfile clears the one that it inherits.
        let entrypoint = config.entrypoint.filter(|words| *words != [""]).unwrap_or_default();
        let cmd = config.cmd.unwrap_or_default();
        let mut steps = blob.history.iter().flatten().flat_map(|step| &step.created_by);
        let has_s6 = config.env.iter().flatten().any(|variable| variable.starts_with("S6_"))
            || steps.any(|step| step.contains("s6-overlay"));
        let init_system = match entrypoint.first().or(cmd.first()).map(String::as_str) {
            Some("/init") if has_s6 => Some("s6-overlay"),
            Some("/s6-init") => Some("s6-overlay"),
            Some("/lib/systemd/systemd" | "/usr/lib/systemd/systemd") => Some("systemd"),
            _ => (config.stop_signal.as_deref() == Some("SIGRTMIN+3")).then_some("systemd"),
        };
        let stop_signal = config.stop_signal.filter(|signal| !signal.is_empty());
        Self { entrypoint, cmd, stop_signal, init_system: init_system.map(Into::into) }
    }
}

/// The parser's own message would quote the body.
fn decode<T: DeserializeOwned>(body: &[u8], what: &str) -> anyhow::Result<T> {
    serde_json::from_slice(body).map_err(|_| anyhow!("the registry's answer is not a valid {what}"))
}

#[cfg(test)]
mod tests;
