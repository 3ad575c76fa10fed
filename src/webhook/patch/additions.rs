//! The volumes, variables and rights that bring the agent into a pod.
//!
//! Everything goes at the end of its list, so nothing that the pod or another webhook ordered is moved.

use serde_json::{Value, json};

use super::installer::{self, INPUTS_VOLUME, Lookup};
use super::view::{Container, Pod};
use super::{Refusal, list, object};
use crate::api::injection::{self, CREDENTIALS, DIRECTORY, Injection, KEY_FILE, ModeSettings};
use crate::api::launch::INSTALLER;
use crate::webhook::AgentImage;

pub const VOLUME: &str = "singleton-agent";
const CREDENTIALS_VOLUME: &str = "singleton-credentials";
const UNPRIVILEGED_PORTS: &str = "net.ipv4.ip_unprivileged_port_start";
/// The API server stretches exactly this lifetime, as it does for the usual token. The kubelet renews no token
/// in a terminating pod, so a shorter one could end a long drain.
const TOKEN_SECONDS: u32 = 3607;
/// Without this, the cluster autoscaler takes an emptyDir for data and never removes the pod's node.
const EVICTABLE_VOLUMES: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes";

pub fn check_names(pod: &Pod) -> Result<(), Refusal> {
    let mut mounts = pod.containers().iter().flat_map(|c| c.volume_mounts.iter().flatten());
    let taken = if let Some(name) =
        [CREDENTIALS_VOLUME, INPUTS_VOLUME].into_iter().find(|name| pod.has_volume(name))
    {
        format!("volume name {name}")
    } else if pod.all_containers().any(|container| container.name == INSTALLER) {
        format!("container name {INSTALLER}")
    } else if mounts.any(|mount| std::path::Path::new(&mount.mount_path).starts_with(DIRECTORY)) {
        format!("mount path {DIRECTORY}")
    } else {
        return Ok(());
    };
    Err(Refusal::NameTaken(taken))
}

pub fn add(
    pod: &mut Value,
    view: &Pod,
    index: usize,
    injection: &Injection,
    lookup: Lookup,
    agent: &AgentImage,
) {
    let evictable = match view.annotation(EVICTABLE_VOLUMES) {
        None | Some("") => VOLUME.into(),
        Some(others) => format!("{others},{VOLUME}"),
    };
    pod["metadata"]["annotations"][EVICTABLE_VOLUMES] = evictable.into();

    let spec = &mut pod["spec"];
    let container = &mut spec["containers"][index];
    let variables = variables(injection);
    let env = list(&mut container["env"]);
    env.retain(|own| !variables.iter().any(|ours| ours["name"] == own["name"]));
    env.extend(variables);
    let mount = json!({"name": VOLUME, "mountPath": DIRECTORY});
    let credentials_mount = json!({"name": CREDENTIALS_VOLUME, "mountPath": CREDENTIALS, "readOnly": true});
    list(&mut container["volumeMounts"]).extend([mount, credentials_mount]);
    keep_right_to_kill(container, &view.containers()[index]);
    if view.spec.host_network == Some(true) {
        // Declared, so that the scheduler keeps two agents off one node.
        let ports = [injection.port, injection.api_port()];
        list(&mut container["ports"])
            .extend(ports.map(|port| json!({"containerPort": port, "hostPort": port})));
    }

    open_low_ports(spec, view, &view.containers()[index], &injection.mode);
    list(&mut spec["volumes"]).extend([json!({"name": VOLUME, "emptyDir": {}}), credentials(injection)]);
    for name in &agent.pull_secrets {
        let secrets = list(&mut spec["imagePullSecrets"]);
        if !secrets.iter().any(|secret| secret["name"] == *name) {
            secrets.push(json!({"name": name}));
        }
    }
    installer::add(spec, view, index, lookup, agent);
}

/// An entrypoint that changes user, as gosu does, puts the app beyond the signals of an agent without CAP_KILL.
fn keep_right_to_kill(container: &mut Value, view: &Container) {
    if view.keeps("SETUID") && !view.keeps("KILL") {
        let capabilities =
            object(object(&mut container["securityContext"]).entry("capabilities").or_insert(Value::Null));
        let is_kill = |name: &Value| name.as_str().is_some_and(|name| name.eq_ignore_ascii_case("KILL"));
        list(capabilities.entry("drop").or_insert(Value::Null)).retain(|name| !is_kill(name));
        list(capabilities.entry("add").or_insert(Value::Null)).push("KILL".into());
    }
}

/// An app that is not root may get port 80 from a file capability. The agent's file has none, so it could not
/// relay that port, and under `no_new_privs` its child cannot gain one either. This is a safe sysctl, which the
/// restricted Pod Security level allows, and it reaches only the pod's own network.
fn open_low_ports(spec: &mut Value, pod: &Pod, app: &Container, mode: &ModeSettings) {
    let context = pod.spec.security_context.as_ref();
    let user =
        app.security_context.as_ref().and_then(|it| it.run_as_user).or(context.and_then(|it| it.run_as_user));
    let is_set = context
        .iter()
        .flat_map(|it| it.sysctls.iter().flatten())
        .any(|it| it.name.replace('/', ".") == UNPRIVILEGED_PORTS);
    let relays_one =
        matches!(mode, ModeSettings::Gate(gate) if gate.forward_ports.iter().any(|&port| port < 1024));
    let uses_one = relays_one
        || app.adds("NET_BIND_SERVICE")
        || app.ports().iter().any(|port| port.container_port < 1024);
    if uses_one
        && app.keeps("NET_BIND_SERVICE")
        && user != Some(0)
        && !is_set
        && pod.spec.host_network != Some(true)
    {
        let sysctls = object(&mut spec["securityContext"]).entry("sysctls").or_insert(Value::Null);
        list(sysctls).push(json!({"name": UNPRIVILEGED_PORTS, "value": "0"}));
    }
}

fn variables(injection: &Injection) -> Vec<Value> {
    let settings = format!("metadata.annotations['{}']", injection::ANNOTATION);
    let from_pod = [
        (injection::ENV_INJECTION, settings.as_str()),
        (injection::ENV_POD_NAME, "metadata.name"),
        (injection::ENV_POD_UID, "metadata.uid"),
        (injection::ENV_POD_IP, "status.podIP"),
        (injection::ENV_NODE_NAME, "spec.nodeName"),
        (injection::ENV_NAMESPACE, "metadata.namespace"),
    ];
    let from_pod =
        from_pod.map(|(name, path)| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}}));
    let literal = [
        json!({"name": injection::ENV_NAME, "value": injection.workload}),
        json!({"name": injection::ENV_API, "value": format!("http://127.0.0.1:{}", injection.api_port())}),
    ];
    literal.into_iter().chain(from_pod).collect()
}

/// A token of its own, so that the agent works where the usual one is not mounted.
fn credentials(injection: &Injection) -> Value {
    let file = |name: &str, key: &str| json!({"name": name, "items": [{"key": key, "path": key}]});
    json!({"name": CREDENTIALS_VOLUME, "projected": {"sources": [
        {"serviceAccountToken": {"path": "token", "expirationSeconds": TOKEN_SECONDS}},
        {"configMap": file("kube-root-ca.crt", "ca.crt")},
        {"secret": file(&injection::grant_name(&injection.workload), KEY_FILE)},
    ]}})
}
