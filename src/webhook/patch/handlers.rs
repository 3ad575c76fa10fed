//! Moving a gated container's probes and hooks from the kubelet to the agent.

use k8s_openapi::api::core::v1::{LifecycleHandler, Probe};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::expansion::expand;
use super::view::Container;
use super::{Refusal, object};
use crate::api::injection::{BINARY, Gate};

const HANDLERS: [&str; 5] = ["exec", "grpc", "httpGet", "sleep", "tcpSocket"];
/// Fields of newer Kubernetes versions, with the defaults that mean what the agent does anyway.
const NEWER_DEFAULTS: [(&str, &str); 2] = [("protocol", "HTTP1"), ("mode", "Plaintext")];

/// Returns the container's own probes and hooks, and leaves ones that ask the agent.
pub fn take_over(container: &mut Value, view: &Container, port: u16) -> Result<Gate, Refusal> {
    let mut gate = Gate { startup: probe(container, "startupProbe", view)?, ..Gate::default() };
    // A pod that cannot reach its Lease is not Ready, so a rollout stops before it has removed the old pods.
    container["startupProbe"] = json!({
        "httpGet": {"path": "/probe/lease", "port": port}, "periodSeconds": 1, "failureThreshold": i32::MAX,
    });
    gate.follows_advice = true;
    gate.readiness = probe(container, "readinessProbe", view)?;
    // The agent applies the app's own thresholds. A pod must leave its Services as soon as the agent says so.
    container["readinessProbe"] = json!({
        "httpGet": {"path": "/probe/readiness", "port": port},
        "periodSeconds": 1, "failureThreshold": 1, "timeoutSeconds": 10,
    });
    gate.liveness = probe(container, "livenessProbe", view)?;
    if let Some(own) = &gate.liveness {
        let relay = object(&mut container["livenessProbe"]);
        relay.retain(|key, _| key != "initialDelaySeconds" && !HANDLERS.contains(&key.as_str()));
        relay.insert("httpGet".into(), json!({"path": "/probe/liveness", "port": port}));
        // The agent applies the real timeout, and needs a moment to say so.
        let timeout = own.timeout_seconds.unwrap_or(1).max(1).saturating_add(1);
        relay.insert("timeoutSeconds".into(), timeout.into());
    }

    let Some(Value::Object(lifecycle)) = container.get_mut("lifecycle") else { return Ok(gate) };
    let mut hook =
        |field| read::<LifecycleHandler>(&lifecycle.remove(field).unwrap_or_default(), field, view);
    (gate.post_start, gate.pre_stop) = (hook("postStart")?, hook("preStop")?);
    if gate.pre_stop.is_some() {
        lifecycle.insert("preStop".into(), json!({"exec": {"command": [BINARY, "pre-stop"]}}));
    } else if lifecycle.is_empty() {
        object(container).remove("lifecycle");
    }
    Ok(gate)
}

/// The kubelet expands references in the commands of probes, but not of hooks.
fn probe(container: &Value, field: &str, view: &Container) -> Result<Option<Probe>, Refusal> {
    let mut probe = read::<Probe>(&container[field], field, view)?;
    let command = probe.as_mut().and_then(|probe| probe.exec.as_mut()?.command.as_mut());
    for word in command.into_iter().flatten() {
        *word = expand(word, view.env.as_deref().unwrap_or_default());
    }
    Ok(probe)
}

/// Reads a probe or a hook, with named ports resolved. Dropping a part of its handler would change its
/// verdict, so one from a newer Kubernetes is refused.
fn read<T: Serialize + DeserializeOwned>(
    written: &Value,
    field: &str,
    view: &Container,
) -> Result<Option<T>, Refusal> {
    if written.as_object().map_or(written.is_null(), |fields| fields.is_empty()) {
        return Ok(None);
    }
    let mut written = written.clone();
    for pointer in ["/httpGet/port", "/tcpSocket/port"] {
        if let Some(port) = written.pointer_mut(pointer)
            && let Some(name) = port.as_str()
            && let Some(named) = view.ports().iter().find(|port| port.name.as_deref() == Some(name))
        {
            *port = named.container_port.into();
        }
    }
    let typed: T = serde_path_to_error::deserialize(&written)
        .map_err(|error| Refusal::Malformed(format!("{field}: {error}")))?;
    let understood = json!(typed);
    let handler = HANDLERS.into_iter().find(|&handler| understood.get(handler).is_some());
    let handler = handler.ok_or_else(|| Refusal::UnknownHandler(format!("the handler of {field}")))?;
    let fields = written[handler].as_object().into_iter().flatten();
    let mut fields =
        fields.filter(|(key, value)| !NEWER_DEFAULTS.iter().any(|it| it.0 == *key && it.1 == **value));
    match fields.find(|(key, value)| !value.is_null() && understood[handler].get(key).is_none()) {
        Some((key, _)) => Err(Refusal::UnknownHandler(format!("{field}.{handler}.{key}"))),
        None => Ok(Some(typed)),
    }
}
