//! How a cluster's registries are reached. A node knows this from its runtime's settings, which no pod can read.

use std::str::FromStr;

use anyhow::{Context, ensure};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::reference::{self, Reference};

const ENV_INSECURE: &str = "SINGLETON_INSECURE_REGISTRIES";
const ENV_MIRRORS: &str = "SINGLETON_REGISTRY_MIRRORS";
const ENV_CA: &str = "SINGLETON_REGISTRY_CA";
/// It is copied into every guarded pod.
const CA_LIMIT: usize = 64 << 10;

#[derive(clap::Args, Clone, Debug, Default, PartialEq)]
pub struct Registries {
    /// A registry that speaks plain HTTP (repeatable)
    #[arg(long = "insecure-registry", env = ENV_INSECURE, value_name = "HOST:PORT")]
    #[arg(value_delimiter = ',', value_parser = registry)]
    pub insecure: Vec<String>,
    /// Where to ask in place of a registry, such as docker.io=mirror.example/hub (repeatable, tried in order)
    #[arg(long = "registry-mirror", env = ENV_MIRRORS, value_name = "REGISTRY=MIRROR", value_delimiter = ',')]
    pub mirrors: Vec<Mirror>,
    /// Certificates to trust beside the public CAs, as PEM text
    #[arg(long = "registry-ca", env = ENV_CA, value_name = "PEM")]
    #[arg(hide_env_values = true, allow_hyphen_values = true, value_parser = certificates)]
    pub ca: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Mirror {
    of: String,
    registry: String,
    /// Goes before each repository's name. It is empty, or ends with a slash.
    prefix: String,
}

impl Registries {
    /// Where to ask for an image, in order. A registry with mirrors is asked only if it is listed among them.
    pub fn sources(&self, image: &Reference) -> Vec<Reference> {
        let mirrored =
            self.mirrors.iter().filter(|mirror| mirror.of == image.registry).map(|mirror| Reference {
                registry: mirror.registry.clone(),
                repository: format!("{}{}", mirror.prefix, image.repository),
                version: image.version.clone(),
            });
        let mirrored: Vec<_> = mirrored.collect();
        if mirrored.is_empty() { vec![image.clone()] } else { mirrored }
    }

    /// The environment variables that give another process these settings.
    pub fn variables(&self) -> impl Iterator<Item = (&'static str, String)> {
        let mirror = |it: &Mirror| format!("{}={}/{}", it.of, it.registry, it.prefix);
        let mirrors: Vec<_> = self.mirrors.iter().map(mirror).collect();
        let ca = self.ca.clone().unwrap_or_default();
        let all = [(ENV_INSECURE, self.insecure.join(",")), (ENV_MIRRORS, mirrors.join(",")), (ENV_CA, ca)];
        all.into_iter().filter(|(_, value)| !value.is_empty())
    }

    /// Adds the setting in one of those variables, and ignores any other.
    pub fn add_variable(&mut self, name: &str, value: &str) {
        match name {
            ENV_INSECURE => self.insecure.extend(value.split(',').flat_map(registry)),
            ENV_MIRRORS => self.mirrors.extend(value.split(',').flat_map(str::parse)),
            ENV_CA => self.ca.get_or_insert_default().extend(["\n", value]),
            _ => {}
        }
    }
}

impl FromStr for Mirror {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let (of, mirror) = text.split_once('=').context("expected REGISTRY=MIRROR")?;
        let mirror = mirror.trim().trim_start_matches("https://").trim_end_matches('/');
        let (host, path) = mirror.split_once('/').unwrap_or((mirror, ""));
        ensure!(path.is_empty() || reference::is_path(path), "expected a mirror such as HOST:PORT/PATH");
        let prefix = if path.is_empty() { String::new() } else { format!("{path}/") };
        Ok(Self { of: registry(of)?, registry: registry(host)?, prefix })
    }
}

fn registry(text: &str) -> anyhow::Result<String> {
    let name = reference::canonical(text.trim().trim_start_matches("http://").trim_end_matches('/'));
    ensure!(reference::is_registry(&name), "expected a registry as HOST or HOST:PORT");
    Ok(name)
}

fn certificates(pem: &str) -> anyhow::Result<String> {
    ensure!(pem.len() <= CA_LIMIT, "the limit is {} KiB; leave out the public CAs", CA_LIMIT >> 10);
    ensure!(!pem.contains("PRIVATE KEY"), "it holds a private key, which would be copied into every pod");
    let found = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>()?;
    ensure!(!found.is_empty(), "expected PEM text that starts with -----BEGIN CERTIFICATE-----");
    Ok(pem.into())
}
