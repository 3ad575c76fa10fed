//! Whether a pod would be injected differently today, because its workload's spec has changed.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use super::launch_secret;
use crate::api::injection::{Injection, ModeSettings};
use crate::api::{Mode, SingletonWorkload, launch};

/// The first field of the spec that the pod is known not to follow.
pub fn outdated_field(pod: &Pod, workload: &SingletonWorkload) -> Option<&'static str> {
    let (injection, spec) = (Injection::of(pod)?, &workload.spec);
    let pod_spec = pod.spec.as_ref()?;
    let installer = pod_spec.init_containers.iter().flatten().find(|it| it.name == launch::INSTALLER);
    let mut args = installer.into_iter().flat_map(|it| it.args.iter().flatten());
    let secret = args.find_map(|arg| arg.strip_prefix("--launch-secret="));
    let container = pod_spec.containers.iter().find(|it| it.name == injection.container)?;
    let uses_image = container.command.iter().flatten().any(|word| word == launch::ENTRYPOINT);
    let hooks = spec.hooks.clone().unwrap_or_default();
    let (mode, other_ports, other_hooks) = match &injection.mode {
        ModeSettings::Gate(gate) => {
            (Mode::Gate, spec.forward_ports.as_ref().is_some_and(|ports| *ports != gate.forward_ports), false)
        }
        ModeSettings::Notify(own) => {
            let differs = |own: &Vec<String>, wanted| *own != [launch::HOOK] && own != wanted;
            (
                Mode::Notify,
                false,
                differs(&own.on_promote, &hooks.on_promote) || differs(&own.on_demote, &hooks.on_demote),
            )
        }
    };
    let changes = [
        ("spec.mode", mode != spec.mode),
        ("spec.container", spec.container.as_ref().is_some_and(|name| *name != injection.container)),
        ("spec.forwardPorts", other_ports),
        ("spec.hooks", other_hooks),
        ("spec.command", uses_image && spec.command.as_ref().is_some_and(|command| !command.is_empty())),
        (
            "spec.command or spec.hooks",
            secret.is_some_and(|name| name != launch_secret::secret(workload).name_any()),
        ),
    ];
    changes.into_iter().find_map(|(field, has_changed)| has_changed.then_some(field))
}
