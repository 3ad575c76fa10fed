//! Injection without a cluster: into the pod templates of a set of manifests.

use anyhow::{Context, bail, ensure};
use kube::{Resource, ResourceExt};
use serde_json::Value;

use super::{AgentImage, patch};
use crate::api::{SingletonWorkload, names};

/// Where a CronJob, the other workload kinds, a PodTemplate and a Pod keep their pod.
const TEMPLATE_PATHS: [&str; 4] = ["/spec/jobTemplate/spec/template", "/spec/template", "/template", ""];

/// Where in an object the pod or pod template is that asks for the agent.
pub fn labelled_template(object: &Value) -> Option<&'static str> {
    TEMPLATE_PATHS.into_iter().find(|path| {
        object.pointer(path).is_some_and(|pod| {
            (!path.is_empty() || object["kind"] == "Pod") && patch::requested_workload(pod).is_some()
        })
    })
}

/// Injects every template that has the label, from the SingletonWorkloads among the same objects. Those
/// without a namespace are in `namespace`, or wherever they will be applied.
///
/// Returns the names of the workloads that need an agent and that no template asked for.
pub fn inject(
    objects: &mut [Value],
    namespace: Option<&str>,
    agent: &AgentImage,
) -> anyhow::Result<Vec<String>> {
    ensure!(!objects.is_empty(), "the input is empty");
    let workloads = objects
        .iter()
        .filter(|object| is_workload(object))
        .map(|object| serde_path_to_error::deserialize(object).with_context(|| describe(object)));
    let workloads: Vec<SingletonWorkload> = workloads.collect::<Result<_, _>>()?;
    let mut unused: Vec<_> = workloads.iter().filter(|workload| workload.spec.mode.has_agent()).collect();
    let mut found = false;
    let accounts: Vec<_> =
        objects.iter().filter(|object| object["kind"] == "ServiceAccount").cloned().collect();
    for object in objects {
        let Some(path) = labelled_template(object) else { continue };
        let (subject, metadata) = (describe(object), object["metadata"].clone());
        let Some(pod) = object.pointer_mut(path) else { continue };
        let workload =
            find(&workloads, pod, metadata["namespace"].as_str(), namespace).context(subject.clone())?;
        if workload.spec.mode.has_agent() {
            add_pull_secrets(pod, &accounts, metadata["namespace"].as_str().or(namespace));
        }
        *pod = patch::inject(pod, workload, agent).context(subject)?;
        unused.retain(|other| *other != workload);
        found = true;
    }
    ensure!(
        found,
        "no pod template has the label {}; add it to spec.template.metadata.labels, set to the name of a \
         SingletonWorkload",
        names::WORKLOAD
    );
    Ok(unused.into_iter().map(ResourceExt::name_any).collect())
}

fn find<'a>(
    workloads: &'a [SingletonWorkload],
    pod: &Value,
    namespace: Option<&str>,
    default: Option<&str>,
) -> anyhow::Result<&'a SingletonWorkload> {
    let label = patch::requested_workload(pod).unwrap_or(&Value::Null);
    let name = label
        .as_str()
        .with_context(|| format!("the label {} is {label}; write a name in quotes", names::WORKLOAD))?;
    let namespace = namespace.or(default);
    let named = || workloads.iter().rev().filter(|workload| workload.name_any() == name);
    let home = |workload: &'a SingletonWorkload| workload.metadata.namespace.as_deref().or(default);
    if let Some(workload) = named().find(|workload| home(workload) == namespace) {
        return Ok(workload);
    }
    match named().filter(|workload| home(workload).is_none() || namespace.is_none()).collect::<Vec<_>>()[..] {
        [only] => Ok(only),
        [] => {
            let others: Vec<_> = workloads.iter().map(ResourceExt::name_any).collect();
            bail!(
                "the input has no SingletonWorkload {name:?} in the same namespace; add its file, or correct the label (the input has {others:?})"
            )
        }
        _ => bail!("the input has several SingletonWorkloads named {name:?}; choose with --namespace"),
    }
}

/// The API server gives a pod that names no pull secrets those of its service account, but only after we have run.
fn add_pull_secrets(pod: &mut Value, accounts: &[Value], namespace: Option<&str>) {
    let name =
        pod["spec"]["serviceAccountName"].as_str().filter(|name| !name.is_empty()).unwrap_or("default");
    let is_its_own = |account: &&Value| {
        let home = account["metadata"]["namespace"].as_str();
        account["metadata"]["name"] == name && home.zip(namespace).is_none_or(|(one, other)| one == other)
    };
    if let Some(secrets) =
        accounts.iter().rfind(is_its_own).and_then(|account| account.get("imagePullSecrets"))
        && pod["spec"]["imagePullSecrets"][0].is_null()
        && let Some(spec) = pod.get_mut("spec").and_then(Value::as_object_mut)
    {
        spec.insert("imagePullSecrets".into(), secrets.clone());
    }
}

fn is_workload(object: &Value) -> bool {
    object["kind"] == *SingletonWorkload::kind(&())
        && object["apiVersion"] == *SingletonWorkload::api_version(&())
}

fn describe(object: &Value) -> String {
    format!("{} {}", object["kind"].as_str().unwrap_or("object"), object["metadata"]["name"])
}

#[cfg(test)]
mod tests;
