//! Keeping a workload's command and hooks out of the webhook's answers.
//!
//! The API server does not identify itself to a webhook, so any pod could ask for another namespace's patch.
//! The patch therefore names a Secret in the workload's own namespace, which has the words themselves.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Secret;
use kube::api::ObjectMeta;
use kube::{Resource, ResourceExt};
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};

use super::AgentImage;
use super::patch::{self, Refusal};
use crate::api::launch::{self, Launch};
use crate::api::{SingletonWorkload, injection, names};

/// Like [`patch::inject`], with placeholders for the workload's words, and the Secret if the pod needs it.
pub fn inject(
    original: &Value,
    workload: &SingletonWorkload,
    agent: &AgentImage,
) -> Result<(Value, Option<Secret>), Refusal> {
    let mut public = workload.clone();
    let conceal = |words: &mut Vec<String>, placeholder: &str| {
        if !words.is_empty() {
            *words = vec![placeholder.into()];
        }
    };
    public.spec.command.iter_mut().for_each(|command| conceal(command, launch::COMMAND));
    if let Some(hooks) = &mut public.spec.hooks {
        conceal(&mut hooks.on_promote, launch::HOOK);
        conceal(&mut hooks.on_demote, launch::HOOK);
    }
    let mut pod = patch::inject(original, &public, agent)?;
    let has_placeholder = |pod: &Value| {
        let text = pod.to_string();
        text.contains(launch::COMMAND) || text.contains(launch::HOOK)
    };
    // A pod that was injected before keeps the Secret that it names.
    let secret = (has_placeholder(&pod) && !has_placeholder(original)).then(|| secret(workload));
    secret.iter().for_each(|secret| patch::add_launch_secret(&mut pod, &secret.name_any()));
    Ok((pod, secret))
}

/// It is named after its content, so a change of the spec applies only to pods created afterwards. The
/// workload's UID goes into the name too, so that the name cannot confirm a guess.
pub(super) fn secret(workload: &SingletonWorkload) -> Secret {
    let (command, hooks) = (workload.spec.command.clone(), workload.spec.hooks.clone());
    let launch = Launch {
        format: launch::FORMAT,
        image: None,
        command: command.unwrap_or_default(),
        hooks: hooks.unwrap_or_default(),
    };
    let content = json!(launch).to_string();
    let hash = digest(&SHA256, format!("{}{content}", workload.uid().unwrap_or_default()).as_bytes());
    let hash: String = hash.as_ref().iter().take(8).map(|byte| format!("{byte:02x}")).collect();
    Secret {
        metadata: ObjectMeta {
            name: Some(format!("{}-{hash}", injection::grant_name(&workload.name_any()))),
            labels: Some(BTreeMap::from([(names::WORKLOAD.into(), workload.name_any())])),
            owner_references: Some(workload.owner_ref(&()).into_iter().collect()),
            ..ObjectMeta::default()
        },
        immutable: Some(true),
        string_data: Some(BTreeMap::from([(launch::FILE.into(), content)])),
        ..Secret::default()
    }
}
