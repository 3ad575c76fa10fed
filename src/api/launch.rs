//! What the init container finds out for the agent: the parts of the app's start that are not in the pod's spec.
//!
//! The spec has a placeholder word for each. The image's entrypoint is not there because only the pod may read
//! it. A workload's command and hooks are not there because anyone can call the webhook and read its answer.

use std::ffi::OsString;
use std::{fs, io};

use anyhow::{Context, ensure};
use k8s_openapi::api::core::v1::Pod;
use nix::sys::signal::Signal;
use serde::{Deserialize, Serialize};

use super::Hooks;
use super::injection::{DIRECTORY, Injection, ModeSettings};

pub const INSTALLER: &str = "singleton-install";
/// Stands for the image's ENTRYPOINT, and for its CMD if no word follows.
pub const ENTRYPOINT: &str = "/.singleton/image.entrypoint";
pub const COMMAND: &str = "/.singleton/spec.command";
pub const HOOK: &str = "/.singleton/spec.hooks";

/// A [`Launch`], in the agent's directory and in a Secret.
pub const FILE: &str = "launch.json";
/// A volume that only the init container mounts, with [`FILE`] and [`PULL_SECRETS`].
pub const INPUTS: &str = "/.singleton-install";
pub const PULL_SECRETS: &str = "pull-secrets";
pub const FORMAT: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Launch {
    pub format: u32,
    pub image: Option<Image>,
    pub command: Vec<String>,
    pub hooks: Hooks,
}

/// How an image says that it is started and stopped.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Image {
    pub entrypoint: Vec<String>,
    pub cmd: Vec<String>,
    pub stop_signal: Option<String>,
    /// The name of its entrypoint, if that is one that runs only as PID 1.
    pub init_system: Option<String>,
}

impl Image {
    /// What the runtime would put before the container's `args`.
    pub fn command(&self, has_args: bool) -> Vec<String> {
        self.entrypoint.iter().chain(self.cmd.iter().filter(|_| !has_args)).cloned().collect()
    }

    /// Fails if the agent cannot be the parent of that command.
    pub fn check(&self, has_args: bool) -> anyhow::Result<()> {
        if let Some(name) = &self.init_system {
            anyhow::bail!(
                "it starts {name}, which must be PID 1, and that is the agent's place. Name the app's own \
                 program in spec.command, or use an image without {name}"
            );
        }
        ensure!(
            has_args || !self.command(false).is_empty(),
            "it has neither ENTRYPOINT nor CMD. Set the container's command, or spec.command"
        );
        Ok(())
    }

    /// Its STOPSIGNAL, which may be written `SIGQUIT`, `quit` or `3`.
    pub fn signal(&self) -> Option<Signal> {
        let written = self.stop_signal.as_deref()?.trim().to_ascii_uppercase();
        match written.parse::<i32>() {
            Ok(number) => number.try_into().ok(),
            Err(_) => format!("SIG{}", written.trim_start_matches("SIG")).parse().ok(),
        }
    }
}

impl Launch {
    /// `None` if the directory has none.
    pub fn read(directory: impl AsRef<std::path::Path>) -> anyhow::Result<Option<Self>> {
        let file = directory.as_ref().join(FILE);
        let launch: Self = match fs::read(&file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            read => read
                .and_then(|bytes| Ok(serde_json::from_slice(&bytes)?))
                .with_context(|| format!("cannot read {}; create the pod anew", file.display()))?,
        };
        ensure!(launch.format == FORMAT, "{} is from another release; create the pod anew", file.display());
        Ok(Some(launch))
    }

    /// Completes the agent's settings and the app's command from what the init container has left.
    pub fn complete(injection: &mut Injection, words: Vec<OsString>) -> anyhow::Result<Vec<OsString>> {
        let launch = Self::read(DIRECTORY)?.unwrap_or_default();
        Ok(launch.apply(injection, words, |name| std::env::var(name).ok()))
    }

    pub fn apply(
        self,
        injection: &mut Injection,
        mut words: Vec<OsString>,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Vec<OsString> {
        let image = self.image.unwrap_or_default();
        if injection.stop_signal.is_none() {
            injection.stop_signal = image.signal().map(|signal| signal.as_str().into());
        }
        if let ModeSettings::Notify(notify) = &mut injection.mode {
            for (hook, real) in [
                (&mut notify.on_promote, self.hooks.on_promote),
                (&mut notify.on_demote, self.hooks.on_demote),
            ] {
                // Left as it is, the placeholder fails, where an empty hook would pass.
                if *hook == [HOOK] && !real.is_empty() {
                    *hook = real;
                }
            }
        }
        // Another webhook may have put its own wrapper first.
        if let Some(at) = words.iter().position(|word| word == ENTRYPOINT || word == COMMAND) {
            let command = match words[at] == ENTRYPOINT {
                // The kubelet expands nothing that comes from an image.
                true => image.command(at + 1 < words.len()),
                false => self.command.iter().map(|word| expand(word, &variable)).collect(),
            };
            words.splice(at..=at, command.into_iter().map(Into::into));
        }
        words
    }
}

/// What the pod's init container last said, while it keeps failing.
pub fn installer_failure(pod: &Pod) -> Option<String> {
    let status =
        pod.status.as_ref()?.init_container_statuses.as_ref()?.iter().find(|it| it.name == INSTALLER)?;
    let end = status.state.iter().chain(&status.last_state).find_map(|state| state.terminated.as_ref())?;
    let said = end.message.as_deref().and_then(|log| log.lines().next_back()).or(end.reason.as_deref());
    (end.exit_code != 0).then(|| format!("{:.1024}", said.unwrap_or_default().trim_start_matches("error: ")))
}

/// The kubelet's `$(VAR)` syntax. An unknown reference stays as it is, and `$$` stands for `$`.
pub fn expand(text: &str, variable: impl Fn(&str) -> Option<String>) -> String {
    let mut expanded = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once('$') {
        expanded.push_str(before);
        let Some((name, tail)) = after.strip_prefix('(').and_then(|open| open.split_once(')')) else {
            expanded.push('$');
            rest = after.strip_prefix('$').unwrap_or(after);
            continue;
        };
        expanded.push_str(&variable(name).unwrap_or_else(|| format!("$({name})")));
        rest = tail;
    }
    expanded + rest
}

/// The text that [`expand`] turns into this one.
pub fn escape(text: &str) -> String {
    text.replace('$', "$$")
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn notify() -> Injection {
        let settings = json!({
            "format": 1, "workload": "a", "container": "a", "port": 1, "graceSeconds": 1,
            "mode": "Notify", "onDemote": [HOOK],
        });
        from_value(settings).unwrap()
    }

    #[test]
    fn placeholders_become_what_the_kubelet_and_the_runtime_would_run() {
        let image = json!({"entrypoint": ["entry", "$(A)"], "cmd": ["cmd"]});
        let launch = json!({"image": image, "command": ["own", "$(A)$$(A)"]});
        let launch: Launch = from_value(launch).unwrap();
        for (words, expected) in [
            (&[ENTRYPOINT][..], "entry $(A) cmd"),
            (&[ENTRYPOINT, "arg"], "entry $(A) arg"),
            (&["wrapper", ENTRYPOINT], "wrapper entry $(A) cmd"),
            (&[COMMAND, "$(A)"], "own 1$(A) $(A)"),
            (&["plain"], "plain"),
        ] {
            let words = words.iter().map(Into::into).collect();
            let words = launch.clone().apply(&mut notify(), words, |_| Some("1".into()));
            assert_eq!(words.join(" ".as_ref()), expected);
        }
    }

    #[test]
    fn hooks_are_filled_in_and_the_pods_stop_signal_wins() {
        for (of_image, of_pod, expected) in [
            ("quit", None, Some("SIGQUIT")),
            ("2", None, Some("SIGINT")),
            ("SIGQUIT", Some("SIGHUP"), Some("SIGHUP")),
            ("nonsense", None, None),
        ] {
            let launch = json!({"image": {"stopSignal": of_image}, "hooks": {"onDemote": ["pause"]}});
            let mut injection = Injection { stop_signal: of_pod.map(Into::into), ..notify() };
            from_value::<Launch>(launch).unwrap().apply(&mut injection, Vec::new(), |_| None);
            assert_eq!(injection.stop_signal.as_deref(), expected);
            assert_eq!(json!(injection)["onDemote"], json!(["pause"]));
        }
    }
}
