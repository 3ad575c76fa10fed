//! The agent's own two ports, and those that a standby relays.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::ResourceExt;

use super::Refusal;
use super::view::{Container, Pod};
use crate::api::SingletonWorkload;
use crate::api::injection::{DEFAULT_PORT, ModeSettings, PORT_ANNOTATION};

/// The same as for `spec.forwardPorts`.
const FORWARD_LIMIT: usize = 64;

pub fn agent_port(pod: &Pod) -> Result<u16, Refusal> {
    let Some(text) = pod.annotation(PORT_ANNOTATION) else { return Ok(DEFAULT_PORT) };
    let port = text.trim().parse().ok().filter(|port| (1024..u16::MAX).contains(port));
    port.ok_or_else(|| Refusal::BadPort(text.into()))
}

pub fn forwarded(pod: &Pod, guarded: &Container, workload: &SingletonWorkload) -> Result<Vec<u16>, Refusal> {
    let owner = |port| {
        pod.running_containers().find(|other| other.name != guarded.name && tcp_ports(other).contains(&port))
    };
    let Some(chosen) = &workload.spec.forward_ports else {
        // Charts sometimes declare a sidecar's port on the app as well.
        let ports: Vec<_> = tcp_ports(guarded).into_iter().filter(|&port| owner(port).is_none()).collect();
        return match ports.len() {
            0..=FORWARD_LIMIT => Ok(ports),
            count => {
                Err(Refusal::TooManyPorts { count, limit: FORWARD_LIMIT, workload: workload.name_any() })
            }
        };
    };
    match chosen.iter().find_map(|&port| Some((port, owner(port)?.name.clone()))) {
        Some((port, container)) if !tcp_ports(guarded).contains(&port) => {
            Err(Refusal::ForwardsAnothersPort { port, container, workload: workload.name_any() })
        }
        _ => Ok(chosen.clone()),
    }
}

/// Checks the agent's ports against every sign in the pod that something else listens there.
pub fn check_free(port: u16, pod: &Pod, mode: &ModeSettings) -> Result<(), Refusal> {
    check_declared(port, pod.running_containers())?;
    let ModeSettings::Gate(gate) = mode else { return Ok(()) };
    check(port, gate.forward_ports.iter().map(|&port| port.into()), "spec.forwardPorts")?;
    let probed = [&gate.startup, &gate.readiness, &gate.liveness].into_iter().flatten().filter_map(|probe| {
        let http = probe.http_get.as_ref().map(|get| &get.port);
        match http.or(probe.tcp_socket.as_ref().map(|tcp| &tcp.port)) {
            Some(IntOrString::Int(port)) => Some(*port),
            _ => probe.grpc.as_ref().map(|grpc| grpc.port),
        }
    });
    check(port, probed, "a probe")
}

/// For containers that another webhook has added since.
pub fn check_free_of_others(port: u16, pod: &Pod, guarded: &Container) -> Result<(), Refusal> {
    check_declared(port, pod.running_containers().filter(|other| other.name != guarded.name))
}

fn check_declared<'a>(port: u16, mut containers: impl Iterator<Item = &'a Container>) -> Result<(), Refusal> {
    containers.try_for_each(|container| {
        let declared = container.ports().iter().map(|port| port.container_port);
        check(port, declared, &format!("container {:?}", container.name))
    })
}

fn check(first: u16, used: impl Iterator<Item = i32>, user: &str) -> Result<(), Refusal> {
    let mut used = used.filter_map(|port| u16::try_from(port).ok());
    let clash = used.find(|port| (first..=first.saturating_add(1)).contains(port));
    clash.map_or(Ok(()), |port| Err(Refusal::PortTaken { port, user: user.into() }))
}

fn tcp_ports(container: &Container) -> BTreeSet<u16> {
    let tcp =
        container.ports().iter().filter(|port| port.protocol.as_deref().is_none_or(|name| name == "TCP"));
    tcp.filter_map(|port| port.container_port.try_into().ok()).collect()
}
