//! The init container, which copies the agent into the pod and reads what the app's image says about its start.

use k8s_openapi::api::core::v1::LimitRange;
use serde_json::{Value, json};

use super::additions::VOLUME;
use super::view::{Container, Pod};
use super::{list, object};
use crate::api::injection::DIRECTORY;
use crate::api::launch::{self, INSTALLER};
use crate::webhook::AgentImage;

pub const INPUTS_VOLUME: &str = "singleton-install";
/// The agent image's own user.
const NON_ROOT_USER: i64 = 65532;
const ENTRYPOINT_OF: &str = "--entrypoint-of=";
const STOP_SIGNAL_OF: &str = "--stop-signal-of=";

/// What the installer reads from the registry.
#[derive(Clone, Copy, PartialEq)]
pub enum Lookup {
    Nothing,
    StopSignal,
    Entrypoint,
}

pub fn add(spec: &mut Value, view: &Pod, index: usize, lookup: Lookup, agent: &AgentImage) {
    let app = &view.containers()[index];
    let mut installer = json!({
        "name": INSTALLER,
        "image": agent.image,
        "imagePullPolicy": agent.pull_policy,
        "args": ["install", DIRECTORY],
        "resources": resources(&spec["containers"][index]["resources"]),
        "securityContext": security_context(view, app),
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [{"name": VOLUME, "mountPath": DIRECTORY}],
    });
    if lookup != Lookup::Nothing {
        list(&mut installer["args"])
            .push(if lookup == Lookup::Entrypoint { ENTRYPOINT_OF } else { STOP_SIGNAL_OF }.into());
        if lookup == Lookup::Entrypoint && app.has_args() {
            list(&mut installer["args"]).push("--has-args".into());
        }
        for (name, value) in agent.registries.variables() {
            list(&mut installer["env"]).push(json!({"name": name, "value": launch::escape(&value)}));
        }
    }
    list(&mut spec["initContainers"]).push(installer);
    follow_image(spec, app);
}

/// Names the app's image to the installer, and mounts the pod's pull secrets there. Both can change after the
/// injection: by another webhook, by kustomize, or by the service account's secrets being added.
pub fn follow_image(spec: &mut Value, app: &Container) {
    let mut args = find(spec).and_then(|it| it.get_mut("args")?.as_array_mut()).into_iter().flatten();
    let Some((flag, arg)) = args.find_map(|arg| {
        let text = arg.as_str()?;
        Some(([ENTRYPOINT_OF, STOP_SIGNAL_OF].into_iter().find(|flag| text.starts_with(flag))?, arg))
    }) else {
        return;
    };
    *arg = format!("{flag}{}", launch::escape(app.image.as_deref().unwrap_or_default())).into();
    let secrets = spec["imagePullSecrets"].as_array().cloned().unwrap_or_default();
    let names = secrets.iter().filter_map(|secret| secret["name"].as_str().filter(|name| !name.is_empty()));
    for (index, name) in names.enumerate() {
        let keys = [".dockerconfigjson", ".dockercfg"];
        let item = |key| json!({"key": key, "path": format!("{}/{index:03}{key}", launch::PULL_SECRETS)});
        mount_secret(spec, name, keys.map(item).into());
    }
}

/// Gives the installer the Secret that has the workload's command and hooks.
pub fn add_launch_secret(pod: &mut Value, name: &str) {
    if let Some(installer) = find(&mut pod["spec"]) {
        list(&mut installer["args"]).push(format!("--launch-secret={name}").into());
    }
    mount_secret(&mut pod["spec"], name, json!([{"key": launch::FILE, "path": launch::FILE}]));
}

/// In a volume that no other container mounts. A missing Secret or key does not hold the pod up.
fn mount_secret(spec: &mut Value, name: &str, items: Value) {
    let Some(installer) = find(spec) else { return };
    let mounts = list(&mut installer["volumeMounts"]);
    if !mounts.iter().any(|mount| mount["name"] == INPUTS_VOLUME) {
        mounts.push(json!({"name": INPUTS_VOLUME, "mountPath": launch::INPUTS, "readOnly": true}));
        list(&mut spec["volumes"]).push(json!({"name": INPUTS_VOLUME, "projected": {"sources": []}}));
    }
    let volume = list(&mut spec["volumes"]).iter_mut().find(|volume| volume["name"] == INPUTS_VOLUME);
    if let Some(sources) = volume.and_then(|volume| volume.pointer_mut("/projected/sources")).map(list) {
        let source = json!({"secret": {"name": name, "items": items, "optional": true}});
        // Two sources may not share a path.
        match sources.iter_mut().find(|other| other["secret"]["items"] == items) {
            Some(other) => *other = source,
            None => sources.push(source),
        }
    }
}

fn find(spec: &mut Value) -> Option<&mut Value> {
    spec.get_mut("initContainers")?.as_array_mut()?.iter_mut().find(|it| it["name"] == INSTALLER)
}

/// The app's own amounts. A pod is charged for the larger of its init and its main containers, so these
/// change neither its size nor its QoS class, and they pass every LimitRange and quota that the app passes.
fn resources(app: &Value) -> Value {
    let mut resources = json!({});
    for bound in ["requests", "limits"] {
        for resource in ["cpu", "memory", "ephemeral-storage"] {
            if let Some(amount) = app[bound].get(resource) {
                resources[bound][resource] = amount.clone();
            }
        }
    }
    resources
}

/// Lowers those amounts as far as the namespace's LimitRanges allow. An init container cannot be resized, so
/// with the app's amounts it would keep the pod at its first size.
pub fn shrink(pod: &mut Value, ranges: &[LimitRange]) {
    let Some(resources) = find(&mut pod["spec"]).and_then(|it| it.get_mut("resources")) else { return };
    let rules = ranges.iter().flat_map(|range| &range.spec).flat_map(|spec| &spec.limits);
    let rules: Vec<_> = rules.filter(|rule| rule.type_ == "Container").collect();
    for (resource, least_request, least_limit) in [("cpu", "1m", "100m"), ("memory", "4Mi", "32Mi")] {
        let has_ratio =
            rules.iter().flat_map(|rule| &rule.max_limit_request_ratio).any(|it| it.contains_key(resource));
        // Equal amounts stay equal, for the QoS class.
        let is_tied =
            has_ratio || amount(&resources["requests"][resource]) == amount(&resources["limits"][resource]);
        for (bound, least) in
            [("requests", if is_tied { least_limit } else { least_request }), ("limits", least_limit)]
        {
            let minimums = rules.iter().filter_map(|rule| Some(json!(rule.min.as_ref()?.get(resource)?)));
            let larger = |one: Value, other: Value| if amount(&other) > amount(&one) { other } else { one };
            let least = minimums.fold(json!(least), larger);
            if let Some(own) = resources.pointer_mut(&format!("/{bound}/{resource}"))
                && amount(own) > amount(&least)
            {
                *own = least;
            }
        }
    }
}

/// A Kubernetes quantity, exact enough to compare.
fn amount(quantity: &Value) -> Option<f64> {
    let Some(text) = quantity.as_str() else { return quantity.as_f64() };
    let (number, suffix) = text.split_at(text.trim_end_matches(char::is_alphabetic).len());
    let (prefix, base) = suffix.strip_suffix('i').map_or((suffix, 1000_f64), |prefix| (prefix, 1024_f64));
    let prefixes = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
    let (_, power) = prefixes.into_iter().zip(-3..).find(|(name, _)| *name == prefix.replace('K', "k"))?;
    Some(number.parse::<f64>().ok()? * base.powi(power))
}

/// Passes the restricted Pod Security level wherever the app does. The user is the app's, for policies that
/// prescribe one. It has a seccomp profile only if the app has, because OpenShift's `anyuid` allows none.
fn security_context(pod: &Pod, app: &Container) -> Value {
    let (pod, app) = (pod.spec.security_context.as_ref(), app.security_context.as_ref());
    let user = app.and_then(|app| app.run_as_user).or(pod.and_then(|pod| pod.run_as_user));
    let pod_has_profile = pod.is_some_and(|pod| pod.seccomp_profile.is_some());
    let needs_profile = !pod_has_profile && app.is_some_and(|app| app.seccomp_profile.is_some());
    let mut context = json!({
        "allowPrivilegeEscalation": false,
        "capabilities": {"drop": ["ALL"]},
        "readOnlyRootFilesystem": true,
        "runAsNonRoot": true,
        "runAsUser": user.map(|user| if user == 0 { NON_ROOT_USER } else { user }),
        "runAsGroup": app.and_then(|app| app.run_as_group),
        "seLinuxOptions": app.and_then(|app| app.se_linux_options.as_ref()),
        "seccompProfile": needs_profile.then(|| json!({"type": "RuntimeDefault"})),
    });
    object(&mut context).retain(|_, value| !value.is_null());
    context
}
