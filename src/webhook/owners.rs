//! Judging a change to a Deployment or another owner of pods, so that a mistake fails where it is made.

use anyhow::{Context, bail};
use kube::ResourceExt;
use serde_json::Value;

use super::patch::{self, Refusal};
use super::{AgentImage, manifest};
use crate::api::{Mode, SingletonWorkload, SingletonWorkloadSpec, names};

/// Labels that a pod has and its template lacks.
const ADDED_LABELS: [&str; 6] =
    ["pod-template-hash", "controller-revision-hash", "pod-name", "pod-index", "job-name", "controller-uid"];

pub struct Change<'a> {
    /// Null when the object is being created.
    pub old: &'a Value,
    pub new: &'a Value,
}

impl Change<'_> {
    /// The label's value after the change, or else before it.
    pub fn workload(&self) -> Option<&Value> {
        patch::requested_workload(template(self.new).or(template(self.old))?)
    }

    pub fn adds_replicas(&self) -> bool {
        !self.old.is_null() && replicas(self.new) > replicas(self.old)
    }

    /// Returns the warnings, or the refusal. `unguarded` names a running pod of the object that lacks the label.
    pub fn judge(
        &self,
        workload: Option<&SingletonWorkload>,
        unguarded: Option<&str>,
        agent: &AgentImage,
    ) -> anyhow::Result<Vec<String>> {
        let name = self.workload().and_then(Value::as_str).unwrap_or_default();
        if workload.is_some_and(|workload| !workload.spec.mode.has_agent()) {
            return Ok(Vec::new());
        }
        let Some(pod) = template(self.new) else { return self.judge_release(name, workload.is_some()) };
        self.check_replicas(unguarded)?;
        // A change that leaves the pods as they are, such as scaling down, must always be possible.
        if template(self.old) == Some(pod) {
            return Ok(Vec::new());
        }
        let mut warnings = Vec::from_iter(pid_1_warning(pod));
        let Some(workload) = workload else {
            let label = names::WORKLOAD;
            warnings.push(format!(
                "the label {label} names SingletonWorkload {name:?}, which does not exist yet; no pod is \
                 created until it does"
            ));
            let plain = SingletonWorkload::new(name, SingletonWorkloadSpec::new(Mode::Gate));
            warnings.extend(
                patch::inject(pod, &plain, agent).err().map(|it| format!("with mode Gate alone, {it}")),
            );
            return Ok(warnings);
        };
        match patch::inject(pod, workload, agent) {
            Err(Refusal::NotSelected { selector, .. })
                if ADDED_LABELS.iter().any(|it| selector.contains(it)) => {}
            result => drop(result.context("its pods would be refused")?),
        }
        Ok(warnings)
    }

    /// A Deployment scales its old ReplicaSet too, and the pod webhook never sees those pods.
    fn check_replicas(&self, unguarded: Option<&str>) -> anyhow::Result<()> {
        if !self.adds_replicas() {
            return Ok(());
        }
        let (before, after, label) = (replicas(self.old), replicas(self.new), names::WORKLOAD);
        if template(self.old).is_none() && before > 0 {
            bail!(
                "adding the label {label} and going from {before} to {after} replicas in one change can start \
                 another copy of the old, unguarded pod; add the label first, wait for the rollout and then \
                 add replicas, or run `singleton adopt {}`",
                self.subject()
            );
        }
        if let Some(pod) = unguarded.filter(|_| before > 0) {
            bail!(
                "pod {pod} still runs without the label {label}, and more replicas can start another copy of \
                 it; wait for `kubectl rollout status {}`, and then add replicas",
                self.subject()
            );
        }
        Ok(())
    }

    fn judge_release(&self, name: &str, exists: bool) -> anyhow::Result<Vec<String>> {
        let (label, subject) = (names::WORKLOAD, self.subject());
        let nodes = self.old["status"]["desiredNumberScheduled"].as_u64().unwrap_or(0);
        if exists && nodes > 1 {
            bail!(
                "without the label {label}, the app would run unguarded on {nodes} nodes at once; if that is \
                 what you want, delete SingletonWorkload {name:?} first"
            );
        }
        match replicas(self.new) {
            0 => Ok(Vec::new()),
            1 => Ok(vec![format!(
                "without the label {label}, the new pod may start before the active one has stopped; \
                 `singleton suspend {name}` beforehand rules that out"
            )]),
            count => bail!(
                "without the label {label}, {count} replicas would run the app unguarded at once; scale to 1 \
                 first, or run `singleton adopt --undo {subject}`"
            ),
        }
    }

    fn subject(&self) -> String {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_lowercase();
        format!("{}/{}", text(&self.new["kind"]), text(&self.new["metadata"]["name"]))
    }
}

/// The object's pod template, if that has the label.
fn template(object: &Value) -> Option<&Value> {
    object.pointer(manifest::labelled_template(object)?)
}

/// Zero for a kind that has none.
fn replicas(object: &Value) -> u64 {
    object["spec"]["replicas"].as_u64().unwrap_or(0)
}

/// Whether the pod is from the Deployment, StatefulSet or DaemonSet of this name.
pub fn is_owned_by(pod: &impl ResourceExt, name: &str) -> bool {
    let parent = pod.labels().get("pod-template-hash").map_or(name.into(), |hash| format!("{name}-{hash}"));
    pod.owner_references().iter().any(|owner| owner.name == parent)
}

/// For a probe that takes PID 1 for the app.
pub fn pid_1_warning(pod: &Value) -> Option<String> {
    let containers = pod["spec"]["containers"].as_array()?;
    let mut probes = containers
        .iter()
        .flat_map(|it| ["startupProbe", "readinessProbe", "livenessProbe"].map(|kind| (it, kind)));
    let (container, kind) =
        probes.find(|(container, kind)| container[kind]["exec"].to_string().contains("/proc/1/"))?;
    Some(format!(
        "the {kind} of container {} reads /proc/1, but PID 1 of a guarded container is the agent; find the app \
         by its name, as pgrep does",
        container["name"]
    ))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::webhook::patch::tests::{agent, pod, workload};

    fn deployment(replicas: u32, changes: Value) -> Value {
        let spec = json!({"replicas": replicas, "template": pod(changes)});
        json!({"kind": "Deployment", "metadata": {"name": "shop"}, "spec": spec})
    }

    #[test]
    fn a_change_is_refused_if_its_pods_would_be_or_if_it_starts_two_copies() {
        let guarded = |replicas| deployment(replicas, json!({}));
        let plain = |replicas| deployment(replicas, json!({"metadata": {"labels": null}}));
        let bad = |replicas| deployment(replicas, json!({"spec": {"hostPID": true}}));
        let probe = json!({"app": {"livenessProbe": {"exec": {"command": ["cat", "/proc/1/comm"]}}}});
        let daemons = |mut object: Value| {
            json_patch::merge(
                &mut object,
                &json!({"spec": {"replicas": null}, "status": {"desiredNumberScheduled": 3}}),
            );
            object
        };
        let (gate, label) = (workload(json!({"mode": "Gate"})), workload(json!({"mode": "Label"})));
        let by_job = workload(json!({"mode": "Gate", "selector": {"matchLabels": {"job-name": "shop"}}}));
        for (old, new, workload, unguarded, expected) in [
            (Value::Null, guarded(3), Some(&gate), None, "Ok([])"),
            (Value::Null, guarded(3), Some(&by_job), None, "Ok([])"),
            (Value::Null, bad(1), Some(&gate), None, "Err(its pods would be refused: the pod sets hostPID"),
            (Value::Null, bad(1), Some(&label), None, "Ok([])"),
            (Value::Null, guarded(1), None, None, "Ok([\"the label singleton.rs/workload names"),
            (Value::Null, deployment(1, probe), Some(&gate), None, "Ok([\"the livenessProbe of container"),
            (bad(2), bad(1), Some(&gate), None, "Ok([])"),
            (plain(1), guarded(1), Some(&gate), None, "Ok([])"),
            (plain(0), guarded(2), Some(&gate), None, "Ok([])"),
            (plain(1), guarded(2), Some(&gate), None, "Err(adding the label"),
            (plain(1), guarded(2), None, None, "Err(adding the label"),
            (plain(1), guarded(2), Some(&label), None, "Ok([])"),
            (guarded(1), guarded(2), Some(&gate), None, "Ok([])"),
            (guarded(1), guarded(2), Some(&gate), Some("old"), "Err(pod old still runs"),
            (guarded(2), plain(2), Some(&gate), None, "Err(without the label"),
            (guarded(1), plain(2), None, None, "Err(without the label"),
            (guarded(2), plain(1), Some(&gate), None, "Ok([\"without the label"),
            (daemons(guarded(1)), daemons(plain(1)), Some(&gate), None, "Err(without the label"),
            (daemons(guarded(1)), daemons(plain(1)), None, None, "Ok([])"),
        ] {
            let verdict = match (Change { old: &old, new: &new }).judge(workload, unguarded, &agent()) {
                Ok(warnings) => format!("Ok({warnings:?})"),
                Err(refusal) => format!("Err({refusal:#})"),
            };
            assert!(verdict.starts_with(expected), "{verdict}\nfrom {old}\nto {new}");
        }
    }
}
