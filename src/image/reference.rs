//! Image names.

use std::str::FromStr;

use anyhow::ensure;

pub const DOCKER_HUB: &str = "docker.io";

/// An image's name, with everything filled in that a short name leaves out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reference {
    /// `HOST` or `HOST:PORT`.
    pub registry: String,
    pub repository: String,
    /// The digest, or else the tag.
    pub version: String,
}

impl FromStr for Reference {
    type Err = anyhow::Error;

    fn from_str(image: &str) -> anyhow::Result<Self> {
        let (name, digest) =
            image.split_once('@').map_or((image, None), |(name, digest)| (name, Some(digest)));
        let (name, tag) =
            name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((name, "latest"));
        let is_host = |first: &str| {
            first == "localhost" || first.contains(|c: char| c == '.' || c == ':' || c.is_ascii_uppercase())
        };
        let (registry, path) =
            name.split_once('/').filter(|(first, _)| is_host(first)).unwrap_or((DOCKER_HUB, name));
        let registry = canonical(registry);
        let is_official = registry == DOCKER_HUB && !path.contains('/');
        let repository = if is_official { format!("library/{path}") } else { path.into() };
        let version = digest.unwrap_or(tag);
        // All three go into a URL.
        ensure!(
            is_registry(&registry) && is_path(&repository) && is_version(version),
            "{image:?} is not the name of an image"
        );
        Ok(Self { registry, repository, version: version.into() })
    }
}

/// One spelling for each registry.
pub fn canonical(registry: &str) -> String {
    match registry.to_ascii_lowercase().as_str() {
        "index.docker.io" | "registry-1.docker.io" => DOCKER_HUB.into(),
        other => other.into(),
    }
}

pub fn is_registry(text: &str) -> bool {
    consists_of(text, ".-_:[]") && text.parse::<http::uri::Authority>().is_ok()
}

pub fn is_path(text: &str) -> bool {
    text.split('/').all(|part| part.starts_with(char::is_alphanumeric) && consists_of(part, "._-"))
}

pub fn is_version(text: &str) -> bool {
    !text.starts_with('.') && consists_of(text, "._-:")
}

fn consists_of(text: &str, punctuation: &str) -> bool {
    (1..=255).contains(&text.len())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}
