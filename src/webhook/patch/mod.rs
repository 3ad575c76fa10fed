//! Adding the agent to a pod or a pod template.
//!
//! Decisions read a typed [`view`] of the few fields that matter. Changes are made to the JSON itself, so
//! fields that this version has never heard of are kept.

mod additions;
mod expansion;
mod handlers;
mod installer;
mod ports;
mod refusal;
mod view;

pub use installer::{add_launch_secret, shrink as shrink_installer};
use kube::ResourceExt;
pub use refusal::Refusal;
use serde_json::{Map, Value, json};

use self::installer::Lookup;
use self::view::{Container, Pod};
use super::AgentImage;
use crate::api::injection::{self, Injection, ModeSettings, Notify};
use crate::api::{Mode, SingletonWorkload, launch, names};

const WRAPPER: [&str; 3] = [injection::BINARY, "agent", "--"];
const DEFAULT_GRACE_SECONDS: u64 = 30;
/// The settings travel in one environment variable, which Linux limits to 128 KiB.
const SETTINGS_LIMIT: usize = 120 * 1024;

/// The SingletonWorkload whose agent a pod asks for.
pub fn requested_workload(pod: &Value) -> Option<&Value> {
    pod["metadata"]["labels"].get(names::WORKLOAD)
}

/// The pod with its workload's agent added. Its own output comes back unchanged.
pub fn inject(original: &Value, workload: &SingletonWorkload, agent: &AgentImage) -> Result<Value, Refusal> {
    let mut pod = original.clone();
    if !workload.spec.mode.has_agent() {
        return Ok(pod);
    }
    let view = Pod::read(original)?;
    check_fit(&view, workload)?;
    remove_copied_role(&mut pod);

    if view.has_volume(additions::VOLUME) {
        keep_injection(&mut pod, &view, workload)?;
        return Ok(pod);
    }
    additions::check_names(&view)?;
    let (index, container) = choose_container(&view, workload)?;
    let stop_signal = stop_signal(&view, container)?;
    // With the policy Never, the image is on the nodes and probably in no registry.
    let asks_for_signal = stop_signal.is_none() && container.image_pull_policy.as_deref() != Some("Never");
    let (command, lookup) = match (container.command(), workload.spec.command.as_deref().unwrap_or_default())
    {
        ([], []) => (&[launch::ENTRYPOINT.into()][..], Lookup::Entrypoint),
        ([], of_workload) => (of_workload, Lookup::Nothing),
        (own, []) if asks_for_signal => (own, Lookup::StopSignal),
        (own, _) => (own, Lookup::Nothing),
    };
    if wrapper_position(command).is_some() {
        return Err(Refusal::PartlyInjected);
    }

    let port = ports::agent_port(&view)?;
    let target = &mut pod["spec"]["containers"][index];
    target["command"] = wrapped(command);
    let mode = if workload.spec.mode == Mode::Gate {
        let mut gate = handlers::take_over(target, container, port)?;
        gate.forward_ports = ports::forwarded(&view, container, workload)?;
        gate.completes = view.runs_to_completion();
        ModeSettings::Gate(gate.into())
    } else {
        let hooks = workload.spec.hooks.clone().unwrap_or_default();
        ModeSettings::Notify(Notify { on_promote: hooks.on_promote, on_demote: hooks.on_demote })
    };
    ports::check_free(port, &view, &mode)?;
    let injection = Injection {
        format: injection::FORMAT,
        workload: workload.name_any(),
        container: container.name.clone(),
        port,
        grace_seconds: view.spec.termination_grace_period_seconds.map_or(DEFAULT_GRACE_SECONDS, |seconds| {
            // The API server turns a negative period into one second.
            seconds.try_into().unwrap_or(1)
        }),
        stop_signal,
        mode,
    };
    let settings = json!(injection).to_string();
    if settings.len() > SETTINGS_LIMIT {
        return Err(Refusal::TooLarge { size: settings.len(), limit: SETTINGS_LIMIT });
    }
    object(&mut pod["metadata"]["annotations"]).insert(injection::ANNOTATION.into(), settings.into());
    additions::add(&mut pod, &view, index, &injection, lookup, agent);
    Ok(pod)
}

fn check_fit(pod: &Pod, workload: &SingletonWorkload) -> Result<(), Refusal> {
    let selector = workload.selector();
    if !selector.matches_by(|key| pod.label(key)) {
        Err(Refusal::NotSelected { workload: workload.name_any(), selector: selector.to_string() })
    } else if pod.is_windows() {
        Err(Refusal::Windows)
    } else if pod.spec.host_pid == Some(true) {
        Err(Refusal::SharedPids("hostPID"))
    } else if pod.spec.share_process_namespace == Some(true) {
        Err(Refusal::SharedPids("shareProcessNamespace"))
    } else {
        Ok(())
    }
}

fn stop_signal(pod: &Pod, container: &Container) -> Result<Option<String>, Refusal> {
    let name = |written: &str| {
        let word = written.trim().to_ascii_uppercase();
        let word = word.strip_prefix("SIG").unwrap_or(&word);
        let known = ["TERM", "INT", "QUIT", "HUP", "USR1", "USR2", "WINCH"].contains(&word);
        known.then(|| format!("SIG{word}")).ok_or_else(|| Refusal::BadStopSignal(written.into()))
    };
    pod.annotation(injection::STOP_SIGNAL_ANNOTATION).or(container.stop_signal()).map(name).transpose()
}

fn choose_container<'a>(
    pod: &'a Pod,
    workload: &SingletonWorkload,
) -> Result<(usize, &'a Container), Refusal> {
    let names = || pod.containers().iter().map(|c| c.name.as_str()).collect::<Vec<_>>().join(", ");
    match (&workload.spec.container, pod.containers()) {
        (_, []) => Err(Refusal::Malformed("spec.containers is empty".into())),
        (None, [only]) => Ok((0, only)),
        (None, all) => {
            let default = all
                .iter()
                .enumerate()
                .find(|(_, c)| pod.annotation(injection::DEFAULT_CONTAINER) == Some(&c.name));
            default
                .ok_or_else(|| Refusal::SeveralContainers { workload: workload.name_any(), names: names() })
        }
        (Some(wanted), all) => all.iter().enumerate().find(|(_, c)| c.name == *wanted).ok_or_else(|| {
            Refusal::NoSuchContainer { workload: workload.name_any(), wanted: wanted.clone(), names: names() }
        }),
    }
}

/// A second call by the API server, a manifest that was injected offline, or a copy of an injected pod.
fn keep_injection(pod: &mut Value, view: &Pod, workload: &SingletonWorkload) -> Result<(), Refusal> {
    let settings = view.annotation(injection::ANNOTATION).and_then(|text| serde_json::from_str(text).ok());
    let injection: Injection = settings.ok_or(Refusal::PartlyInjected)?;
    let mode = if matches!(injection.mode, ModeSettings::Gate(_)) { Mode::Gate } else { Mode::Notify };
    if injection.workload != workload.name_any() || mode != workload.spec.mode {
        return Err(Refusal::InjectedForAnother { workload: injection.workload, mode });
    }
    let found = view.containers().iter().enumerate().find(|(_, c)| c.name == injection.container);
    let (index, container) = found.ok_or(Refusal::PartlyInjected)?;
    ports::check_free_of_others(injection.port, view, container)?;
    installer::follow_image(&mut pod["spec"], container);
    if wrapper_position(container.command()) == Some(0) {
        return Ok(());
    }
    // A later webhook has wrapped the agent, to load secrets say. The agent has to be the outermost.
    let mut words = [container.command(), container.args.as_deref().unwrap_or_default()].concat();
    let position = wrapper_position(&words).ok_or(Refusal::PartlyInjected)?;
    words.drain(position..position + WRAPPER.len());
    let target = &mut pod["spec"]["containers"][index];
    target["command"] = wrapped(&words);
    object(target).remove("args");
    Ok(())
}

fn wrapper_position(words: &[String]) -> Option<usize> {
    words.windows(WRAPPER.len()).position(|window| window == WRAPPER)
}

fn wrapped(command: &[String]) -> Value {
    WRAPPER.into_iter().chain(command.iter().map(String::as_str)).collect()
}

/// A copy of the active pod must not be born active.
fn remove_copied_role(pod: &mut Value) {
    let metadata = &mut pod["metadata"];
    if metadata["labels"].get(names::ROLE).is_some_and(|role| role == names::ACTIVE) {
        object(&mut metadata["labels"]).remove(names::ROLE);
    }
    let annotations = object(&mut metadata["annotations"]);
    for mark in [names::ROLE, names::TOKEN, names::HOLDER, names::MANAGED_BY, names::RELEASED, names::USED] {
        annotations.remove(mark);
    }
}

/// The value as an object, which it becomes if it was absent.
fn object(value: &mut Value) -> &mut Map<String, Value> {
    match value {
        Value::Object(fields) => fields,
        other => {
            *other = json!({});
            object(other)
        }
    }
}

/// The value as a list, which it becomes if it was absent.
fn list(value: &mut Value) -> &mut Vec<Value> {
    match value {
        Value::Array(items) => items,
        other => {
            *other = json!([]);
            list(other)
        }
    }
}

#[cfg(test)]
pub(super) mod tests;
