//! What the controller keeps of a gated container, for rollouts and handoffs.

use std::time::Duration;

use k8s_openapi::api::core::v1::{ContainerStateTerminated, Pod};

use crate::api::injection::{Injection, ModeSettings};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct GateView {
    pub relays: bool,
    /// Whether it runs to completion, as in a Job, where a replacement would count as a failure.
    pub completes: bool,
    pub start_timeout: Duration,
    /// Whether its agent runs and has read the Lease.
    pub started: bool,
    pub restarts: i32,
    pub is_backing_off: bool,
    /// How it last ended, such as `exited with code 1`, unless it went down with its node.
    pub last_exit: Option<String>,
    /// Another container that keeps the pod from being Ready.
    pub unready_sidecar: Option<String>,
    /// Of the pod's deletion.
    pub grace_seconds: u64,
}

impl GateView {
    /// `None` for a pod whose readiness does not follow the controller's advice.
    pub fn of(pod: &Pod, injection: &Injection) -> Option<Self> {
        let ModeSettings::Gate(gate) = &injection.mode else { return None };
        let statuses = || pod.status.iter().flat_map(|status| status.container_statuses.iter().flatten());
        let own = statuses().find(|status| status.name == injection.container);
        let states = own.into_iter().flat_map(|own| own.state.iter().chain(&own.last_state));
        let waiting = own.and_then(|own| own.state.as_ref()?.waiting.as_ref()?.reason.as_deref());
        let inits = pod.status.iter().flat_map(|status| status.init_container_statuses.iter().flatten());
        let mut others = statuses().chain(inits).filter(|status| status.name != injection.container);
        let grace = pod.metadata.deletion_grace_period_seconds.and_then(|seconds| seconds.try_into().ok());
        gate.follows_advice.then(|| Self {
            relays: !gate.forward_ports.is_empty(),
            completes: gate.completes,
            start_timeout: gate.start_timeout(),
            started: own.is_some_and(|own| own.started == Some(true)),
            restarts: own.map_or(0, |own| own.restart_count),
            is_backing_off: waiting == Some("CrashLoopBackOff"),
            last_exit: states.filter_map(|state| state.terminated.as_ref()).next().and_then(describe),
            unready_sidecar: others.find(|status| !status.ready).map(|status| status.name.clone()),
            grace_seconds: grace.unwrap_or(injection.grace_seconds),
        })
    }
}

fn describe(exit: &ContainerStateTerminated) -> Option<String> {
    match exit.reason.as_deref() {
        Some("Unknown" | "ContainerStatusUnknown") => None,
        Some("OOMKilled") => Some(format!("ran out of memory and exited with code {}", exit.exit_code)),
        _ => Some(format!("exited with code {}", exit.exit_code)),
    }
}
