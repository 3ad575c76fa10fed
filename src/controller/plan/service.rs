//! Points `spec.service` at the holder.
//!
//! kube-proxy applies at most one change a second, so a handoff must reach it as a single write: the
//! endpoint of a holder that is leaving is left as it is until its successor replaces it.

use std::net::IpAddr;
use std::time::Duration;

use k8s_openapi::api::core::v1::{ObjectReference, ServicePort};
use k8s_openapi::api::discovery::v1::{Endpoint, EndpointConditions, EndpointPort};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::ResourceExt;

use super::{FollowUp, Inputs, RECHECK, Write, line};
use crate::api::conditions::{Finding, Reason};
use crate::api::note::AgentNote;
use crate::controller::observe::{FAMILIES, ManagedPod, PodView, Route, ServiceView};
use crate::lease::{Holder, Record};

const QUICK_START: Duration = Duration::from_secs(1);

pub struct Routing {
    pub writes: Vec<Write>,
    /// For the ServiceRouted condition, if a Service is named.
    pub finding: Option<Finding>,
    pub follow_up: FollowUp,
}

pub(super) fn route_service(inputs: &Inputs, record: Option<&Record>) -> Routing {
    let (service, mut finding) =
        match inputs.spec.service.as_deref().map(|name| (name, usable_service(inputs, name))) {
            Some((name, Ok(service))) => (
                Some((name, service)),
                Some(Reason::Routed.because(format!("Service {name} follows the active pod"))),
            ),
            Some((_, Err(finding))) => (None, Some(finding)),
            None => (None, None),
        };
    // A second write would be held back by kube-proxy, so a quick app gets its traffic in one.
    let is_starting = |record: &&Record| {
        record.member().is_some()
            && AgentNote::of(record).starting
            && stand_ins(inputs, record).next().is_none()
    };
    let awaited_until =
        record.filter(is_starting).and(service).and(inputs.memory.term.seen_at).map(|at| at + QUICK_START);
    let is_awaited = awaited_until.is_some() && !inputs.is_past(awaited_until);
    let record = record.filter(|record| record.holder != Holder::Unknown && !is_awaited);
    let mut writes = Vec::new();
    for (index, family) in FAMILIES.into_iter().enumerate() {
        let present = inputs.seen.slices[index].as_deref();
        let route =
            match (service.filter(|(_, service)| service.families.iter().any(|its| its == family)), record) {
                (None, _) => None,
                // Whoever had the traffic is still the best guess.
                (Some(_), None) => continue,
                (Some((name, service)), Some(record)) => {
                    let (route, missing_port) = route(inputs, name, service, index, record);
                    finding = missing_port.or(finding);
                    Some(route)
                }
            };
        let adopted = present.is_none_or(|slice| slice.owner == inputs.seen.workload.uid());
        if present.map(|slice| &slice.route) != route.as_ref() || !adopted {
            writes.push(Write::Slice(index, route));
        }
    }
    let recheck_at = inputs.seen.service_rival.as_ref().map(|_| inputs.clock.now + RECHECK);
    Routing { writes, finding, follow_up: inputs.wake_at(recheck_at) | inputs.wake_at(awaited_until) }
}

fn usable_service<'a>(inputs: &Inputs<'a>, name: &str) -> Result<&'a ServiceView, Finding> {
    let unusable =
        |why: &str| Err(Reason::ServiceUnusable.because(format!("Service {name} {why}; name another")));
    let Some(service) = &inputs.seen.service else {
        return Err(Reason::ServiceMissing
            .because(format!("Service {name} does not exist; create it, without a selector")));
    };
    if service.has_selector {
        let message =
            format!("Service {name} has a selector, so Kubernetes keeps its endpoints; remove the selector");
        Err(Reason::ServiceHasSelector.because(message))
    } else if service.families.is_empty() {
        unusable("is an ExternalName")
    } else if (inputs.namespace, name) == ("default", "kubernetes") {
        unusable("is the API server's")
    } else if let Some(rival) = &inputs.seen.service_rival {
        unusable(&format!("is routed by SingletonWorkload {rival}"))
    } else {
        Ok(service)
    }
}

fn route(
    inputs: &Inputs,
    name: &str,
    service: &ServiceView,
    family: usize,
    record: &Record,
) -> (Route, Option<Finding>) {
    let routed = || inputs.seen.slices[family].iter().flat_map(|slice| &slice.route.endpoints);
    let is_routed = |pod: &ManagedPod| {
        routed().any(|it| it.target_ref.as_ref().is_some_and(|it| it.uid.as_ref() == Some(&pod.uid)))
    };
    let stand_ins = stand_ins(inputs, record).filter(|_| !service.publishes_unready);
    let stand_in = stand_ins.max_by_key(|pod| (!pod.terminating(), is_routed(pod)));
    let holder = stand_in.or(inputs.holder_pod(record));
    let (mut ports, mut missing_port) = (Vec::new(), None);
    for port in &service.ports {
        match (endpoint_port(port, holder.map(|pod| &*pod.view)), holder) {
            (Ok(port), _) => ports.push(port),
            (Err(target), Some(pod)) => {
                let message =
                    format!("pod {} has no port named {target}, which Service {name} targets", pod.name);
                missing_port = Some(Reason::PortMissing.because(message));
            }
            (Err(_), None) => {}
        }
    }
    let endpoint = holder.and_then(|pod| {
        let of_family = |address: &&IpAddr| address.is_ipv6() == (FAMILIES[family] == "IPv6");
        let addresses = vec![pod.addresses.iter().find(of_family)?.to_string()];
        let kept = routed().find(|endpoint| endpoint.addresses == addresses);
        if let Some(kept) = kept.filter(|_| pod.terminating() || record.step_down_request().is_some()) {
            return Some(kept.clone());
        }
        let serving = stand_in.is_some() || (pod.ready && !AgentNote::of(record).starting);
        let ready = Some(serving || service.publishes_unready);
        Some(Endpoint {
            addresses,
            conditions: Some(EndpointConditions { ready, serving: Some(serving), terminating: Some(false) }),
            node_name: pod.node.clone(),
            target_ref: Some(ObjectReference {
                kind: Some("Pod".into()),
                namespace: Some(inputs.namespace.into()),
                name: Some(pod.name.clone()),
                uid: Some(pod.uid.clone()),
                ..ObjectReference::default()
            }),
            ..Endpoint::default()
        })
    });
    (Route { service: name.into(), ports, endpoints: Vec::from_iter(endpoint) }, missing_port)
}

/// The Gate pods that can hold new connections, while the next app has yet to become ready.
fn stand_ins<'a>(inputs: &Inputs<'a>, record: &Record) -> impl Iterator<Item = &'a ManagedPod> {
    let holder = inputs.holder_pod(record);
    let is_awaited =
        holder.map_or(!line::is_closed(inputs), |pod| !pod.ready || AgentNote::of(record).starting);
    let others =
        inputs.seen.pods.iter().filter(move |pod| is_awaited && holder.is_none_or(|it| it.uid != pod.uid));
    others.filter(|pod| pod.selected && pod.relays() && pod.ready && pod.may_run() && !inputs.is_silent(pod))
}

/// Fails with the name of a target port that the pod does not have.
fn endpoint_port<'a>(port: &'a ServicePort, pod: Option<&PodView>) -> Result<EndpointPort, &'a str> {
    let protocol = port.protocol.as_deref().unwrap_or("TCP");
    let number = match &port.target_port {
        Some(IntOrString::String(name)) => {
            let mut ports = pod.iter().flat_map(|pod| &pod.ports);
            ports.find(|port| port.name == *name && port.protocol == protocol).ok_or(name.as_str())?.number
        }
        Some(IntOrString::Int(number)) => *number,
        None => port.port,
    };
    Ok(EndpointPort {
        name: Some(port.name.clone().unwrap_or_default()),
        protocol: Some(protocol.into()),
        app_protocol: port.app_protocol.clone(),
        port: Some(number),
    })
}
