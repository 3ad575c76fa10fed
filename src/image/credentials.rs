//! Registry logins, from pull secrets or from Docker's configuration.
//!
//! Nothing here implements `Debug`, and no error quotes its input, so a login cannot reach a log.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;
use std::{env, fs, io};

use anyhow::{Context, anyhow};
use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use serde::Deserialize;
use tokio::io::AsyncWriteExt;

use super::reference::{self, DOCKER_HUB, Reference};

/// A helper may ask the user to unlock a keychain.
const HELPER_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, PartialEq)]
pub enum Login {
    /// `USER:PASSWORD`.
    Password(String),
    /// An OAuth 2 refresh token, which Docker calls an identity token.
    Refresh(String),
}

/// Logins, each with the pattern of the images that it is for.
#[derive(Default)]
pub struct Keyring(Vec<(String, Login)>);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DockerConfig {
    auths: BTreeMap<String, Entry>,
    cred_helpers: BTreeMap<String, String>,
    creds_store: Option<String>,
}

/// An entry of `auths`, or a credential helper's answer.
#[derive(Deserialize)]
struct Entry {
    auth: Option<String>,
    #[serde(alias = "Username")]
    username: Option<String>,
    #[serde(alias = "Password", alias = "Secret")]
    password: Option<String>,
    identitytoken: Option<String>,
}

impl Entry {
    fn login(self) -> Option<Login> {
        let filled = |field: Option<String>| field.filter(|text| !text.is_empty());
        if let Some(token) = filled(self.identitytoken) {
            return Some(Login::Refresh(token));
        }
        if let Some(auth) = filled(self.auth) {
            let pair = BASE64_STANDARD_NO_PAD.decode(auth.replace(['\r', '\n', '='], "")).ok()?;
            return String::from_utf8(pair).ok().map(Login::Password);
        }
        Some(match (filled(self.username)?, self.password?) {
            (user, token) if user == "<token>" => Login::Refresh(token),
            (user, password) => Login::Password(format!("{user}:{password}")),
        })
    }
}

impl Keyring {
    /// The pull secrets that are the files of a directory. Like the kubelet, it skips one that it cannot read.
    pub fn of_pull_secrets(directory: &Path) -> Self {
        let mut files: Vec<_> =
            fs::read_dir(directory).into_iter().flatten().flatten().map(|it| it.path()).collect();
        files.sort();
        let mut keyring = Self::default();
        files.iter().flat_map(fs::read).for_each(|secret| keyring.add_pull_secret(&secret));
        keyring
    }

    /// Takes a `.dockerconfigjson`, or the older `.dockercfg`, which is its `auths` alone.
    pub fn add_pull_secret(&mut self, json: &[u8]) {
        let auths = serde_json::from_slice::<DockerConfig>(json).unwrap_or_default().auths;
        self.add(if auths.is_empty() { serde_json::from_slice(json).unwrap_or_default() } else { auths });
    }

    fn add(&mut self, auths: BTreeMap<String, Entry>) {
        self.0.extend(auths.into_iter().filter_map(|(pattern, entry)| Some((pattern, entry.login()?))));
    }

    /// What `docker pull` would use for these sources.
    pub async fn of_user(sources: &[Reference]) -> anyhow::Result<Self> {
        let directory = env::var_os("DOCKER_CONFIG").map(PathBuf::from);
        let file = directory
            .or_else(|| Some(env::home_dir()?.join(".docker")))
            .unwrap_or_default()
            .join("config.json");
        let config: DockerConfig = match fs::read(&file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => DockerConfig::default(),
            read => serde_json::from_slice(&read.with_context(|| format!("cannot read {}", file.display()))?)
                .map_err(|error| anyhow!("{} is not valid at line {}", file.display(), error.line()))?,
        };
        let mut keyring = Self::default();
        for Reference { registry, .. } in sources {
            let server = if registry == DOCKER_HUB { "https://index.docker.io/v1/" } else { registry };
            let helper = config.cred_helpers.get(server).or(config.creds_store.as_ref());
            if let Some(helper) = helper.filter(|name| !name.is_empty()) {
                let program = format!("docker-credential-{helper}");
                let answer = tokio::time::timeout(HELPER_TIMEOUT, ask_helper(&program, server)).await;
                let login = answer
                    .map_err(io::Error::other)
                    .flatten()
                    .with_context(|| format!("cannot run {program}"))?;
                keyring.0.extend(login.map(|login| (registry.clone(), login)));
            }
        }
        keyring.add(config.auths);
        Ok(keyring)
    }

    /// The logins for an image, the most specific first.
    pub fn logins(&self, image: &Reference) -> Vec<&Login> {
        let mut found: Vec<_> =
            self.0.iter().filter_map(|(pattern, login)| Some((fit(pattern, image)?, login))).collect();
        found.sort_by_key(|(length, _)| std::cmp::Reverse(*length));
        found.into_iter().map(|(_, login)| login).collect()
    }
}

async fn ask_helper(program: &str, server: &str) -> io::Result<Option<Login>> {
    let mut command = tokio::process::Command::new(program);
    command.arg("get").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true);
    let mut child = command.spawn()?;
    if let Some(mut input) = child.stdin.take() {
        // A helper may answer without reading.
        let _ = input.write_all(server.as_bytes()).await;
    }
    // One that has no login for the server says so in plain words.
    Ok(serde_json::from_slice(&child.wait_with_output().await?.stdout).ok().and_then(Entry::login))
}

/// The length of the pattern's path, if it matches by the kubelet's rules: the same port, a `*` within any
/// label of the host, and a prefix of the repository.
fn fit(pattern: &str, image: &Reference) -> Option<usize> {
    let pattern = pattern.trim_start_matches("https://").trim_start_matches("http://");
    let (registry, path) = pattern.split_once('/').unwrap_or((pattern, ""));
    let path = path.strip_prefix("v1/").or(path.strip_prefix("v2/")).unwrap_or(path);
    let registry = reference::canonical(registry);
    let (wanted, labels) = (registry.split('.'), image.registry.split('.'));
    let label_fits = |(wanted, label): (&str, &str)| match wanted.split_once('*') {
        Some((start, end)) => label
            .strip_prefix(start)
            .and_then(|rest| rest.strip_suffix(end))
            .is_some_and(|any| !any.contains(':')),
        None => wanted == label,
    };
    let host_fits = wanted.clone().count() == labels.clone().count() && wanted.zip(labels).all(label_fits);
    (host_fits && image.repository.starts_with(path)).then_some(path.len())
}
