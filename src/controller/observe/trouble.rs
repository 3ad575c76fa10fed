//! What a pod's own status says has gone wrong with it.

use std::fmt;

use k8s_openapi::api::core::v1::{ContainerStatus, Pod};
use k8s_openapi::jiff::Timestamp;
use nix::sys::signal::Signal;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Trouble {
    /// How the app's container last ended.
    pub exit: Option<Exit>,
    /// Why the scheduler or the kubelet does not start the pod.
    pub cannot_start: Option<String>,
    pub disruption: Option<Disruption>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Exit {
    pub code: i32,
    pub is_out_of_memory: bool,
    pub at: Timestamp,
    /// Whether the container has yet to be started again.
    pub is_down: bool,
}

/// Why Kubernetes is removing the pod.
#[derive(Clone, Debug, PartialEq)]
pub struct Disruption {
    /// A drain asks for an eviction. Preemption, a taint and pressure on the node do not.
    pub is_requested: bool,
    pub message: String,
}

impl Trouble {
    /// `container` is the guarded one. Without it, any container may be the app.
    pub fn of(pod: &Pod, container: Option<&str>) -> Option<Self> {
        let status = pod.status.as_ref()?;
        let condition = |kind: &str, value: &str| {
            status.conditions.iter().flatten().find(|it| it.type_ == kind && it.status == value)
        };
        let apps = || status.container_statuses.iter().flatten();
        let exits = apps().filter(|it| container.is_none_or(|name| it.name == name)).filter_map(Exit::of);
        let inits = || status.init_container_statuses.iter().flatten();
        let failed_init = inits().find_map(|it| {
            let exit = Exit::of(it).filter(|exit| exit.is_down && exit.code != 0)?;
            Some(format!("init container {} {exit}", it.name))
        });
        let unscheduled = condition("PodScheduled", "False").map(|it| explain(&it.reason, &it.message));
        let trouble = Self {
            exit: exits.max_by_key(|exit| exit.at),
            cannot_start: unscheduled.or_else(|| inits().chain(apps()).find_map(refusal)).or(failed_init),
            disruption: condition("DisruptionTarget", "True").map(|it| Disruption {
                is_requested: it.reason.as_deref() == Some("EvictionByEvictionAPI"),
                message: explain(&it.reason, &it.message),
            }),
        };
        (trouble != Self::default()).then_some(trouble)
    }
}

/// Such as a failed pull, or a missing ConfigMap.
fn refusal(container: &ContainerStatus) -> Option<String> {
    let waiting = container.state.as_ref()?.waiting.as_ref()?;
    let usual = ["ContainerCreating", "PodInitializing", "CrashLoopBackOff"];
    (!usual.contains(&waiting.reason.as_deref()?)).then(|| explain(&waiting.reason, &waiting.message))
}

fn explain(reason: &Option<String>, message: &Option<String>) -> String {
    let parts: Vec<_> = reason.iter().chain(message).map(String::as_str).collect();
    format!("{:.512}", parts.join(": "))
}

impl Exit {
    fn of(container: &ContainerStatus) -> Option<Self> {
        let mut states = container.state.iter().chain(&container.last_state);
        let ended = states.find_map(|state| state.terminated.as_ref())?;
        Some(Self {
            code: ended.exit_code,
            is_out_of_memory: ended.reason.as_deref() == Some("OOMKilled"),
            at: ended.finished_at.as_ref()?.0,
            is_down: container.state.as_ref().is_none_or(|state| state.running.is_none()),
        })
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "exited with code {}", self.code)?;
        match Signal::try_from(self.code.saturating_sub(128)) {
            _ if self.is_out_of_memory => write!(out, " (OOMKilled: it ran out of memory)"),
            Ok(signal) => write!(out, " ({signal})"),
            Err(_) => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn trouble(status: Value) -> Option<Trouble> {
        Trouble::of(&from_value(json!({"status": status})).unwrap(), Some("app"))
    }

    #[test]
    fn an_exit_names_its_code_and_its_signal_or_the_lack_of_memory() {
        for (code, reason, expected) in [
            (3, "Error", "exited with code 3"),
            (139, "Error", "exited with code 139 (SIGSEGV)"),
            (137, "OOMKilled", "exited with code 137 (OOMKilled: it ran out of memory)"),
        ] {
            let ended = json!({"exitCode": code, "reason": reason, "finishedAt": "2027-01-01T00:00:00Z"});
            let (state, last) =
                (json!({"waiting": {"reason": "CrashLoopBackOff"}}), json!({"terminated": ended}));
            let of = |name| {
                trouble(json!({"containerStatuses": [{"name": name, "state": state, "lastState": last}]}))
            };
            let Trouble { exit, cannot_start, .. } = of("app").unwrap();
            assert_eq!((exit.unwrap().to_string(), cannot_start), (expected.into(), None));
            assert_eq!(of("sidecar"), None);
        }
    }

    #[test]
    fn only_an_unusual_wait_is_trouble() {
        let waiting = |reason| {
            let state = json!({"waiting": {"reason": reason, "message": "no such image"}});
            trouble(json!({"containerStatuses": [{"name": "app", "state": state}]}))
        };
        assert_eq!(waiting("ContainerCreating"), None);
        assert_eq!(waiting("ErrImagePull").unwrap().cannot_start.unwrap(), "ErrImagePull: no such image");
    }
}
