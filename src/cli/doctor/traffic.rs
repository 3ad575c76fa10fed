//! Finds Services that send traffic to standbys which do not relay it.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{Service, ServicePort};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::ResourceExt;

use super::workload::{LivePod, Patient};
use super::{Level, Report, some_of};
use crate::api::injection::{Injection, ModeSettings};
use crate::api::{Mode, names};

pub fn check(patient: &Patient, services: &[Service], report: &mut Report) {
    for service in services {
        let Some(spec) = &service.spec else { continue };
        let Some(selector) = spec.selector.as_ref().filter(|selector| !selector.is_empty()) else { continue };
        // A headless Service names each pod, and one that selects by role means what it says.
        if spec.cluster_ip.as_deref() == Some("None") || selector.contains_key(names::ROLE) {
            continue;
        }
        let reached: Vec<_> = (patient.pods.iter())
            .filter(|pod| patient.status.active_pod.as_ref() != Some(&pod.view.name))
            .filter(|pod| selector.iter().all(|(key, value)| pod.view.label(key) == Some(value)))
            .collect();
        let name = service.name_any();
        let route = format!("remove its selector and set spec.service: {name}");
        if patient.workload.spec.mode == Mode::Gate {
            let ports = spec.ports.iter().flatten();
            let dead: BTreeSet<_> =
                ports.flat_map(|port| reached.iter().filter_map(|pod| dead_port(pod, port))).collect();
            if !dead.is_empty() {
                let problem =
                    format!("Service {name} sends {} to standbys, where nothing answers", some_of(dead));
                let remedy =
                    format!("list its TCP ports in spec.forwardPorts and replace the pods, or {route}");
                report.add(Level::Error, "TrafficToStandbys", problem, remedy);
            }
        } else if !reached.is_empty() {
            let problem = format!("Service {name} sends traffic to standbys too, which do not relay it");
            report.add(
                Level::Warning,
                "TrafficToStandbys",
                problem,
                format!("unless the app expects that, {route}"),
            );
        }
    }
}

/// The port's target, if neither the relay, the agent nor a sidecar listens there in a standby.
fn dead_port(pod: &LivePod, port: &ServicePort) -> Option<String> {
    let injection = Injection::of(&pod.pod)?;
    let ModeSettings::Gate(gate) = &injection.mode else { return None };
    let protocol = port.protocol.as_deref().unwrap_or("TCP");
    let target = match &port.target_port {
        Some(IntOrString::String(name)) => pod.view.ports.iter().find(|port| port.name == *name)?.number,
        Some(IntOrString::Int(number)) => *number,
        None => port.port,
    };
    let spec = pod.pod.spec.as_ref()?;
    let sidecars = spec.containers.iter().chain(spec.init_containers.iter().flatten());
    let mut sidecar_ports =
        sidecars.filter(|other| other.name != injection.container).flat_map(|c| c.ports.iter().flatten());
    let answered = protocol == "TCP"
        && gate.forward_ports.iter().chain([&injection.port]).any(|&port| i32::from(port) == target)
        || sidecar_ports.any(|port| port.container_port == target);
    (!answered).then(|| format!("port {target}/{protocol}"))
}
