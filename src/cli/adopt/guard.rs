//! Adding the label, and watching the app come up under the agent.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::entrypoint::{PINNED, Resolver};
use super::owner::has_label;
use super::{Progress, Run, say};
use crate::api::conditions::READY;
use crate::api::injection::Injection;
use crate::api::{launch, names};
use crate::cli::output::{inert, warn};

/// An app with no probe is Ready at once, so it must also stay up this long.
const STEADY: Duration = Duration::from_secs(3);
/// How often the app may start before it counts as crashing.
const START_LIMIT: usize = 3;

/// What has been seen since the label was added.
#[derive(Default)]
struct History {
    /// The pods from before `spec.command` was written, once it has been.
    outdated: Option<Vec<String>>,
    tokens: Vec<u64>,
    ready_since: Option<Instant>,
}

impl Run {
    /// Merges `change` into the pod template's metadata, and waits until the app runs and only guarded pods are left.
    pub(super) async fn guard(&self, change: &Value, resolver: &Resolver) -> anyhow::Result<()> {
        let Self { owner, name, .. } = self;
        // With nobody to promote the new pod, the old one must not go.
        let is_served = async || {
            let status = self.workload().await?.and_then(|workload| workload.status);
            Ok(status.map(drop).ok_or("it has not seen the SingletonWorkload; try `singleton doctor`".into()))
        };
        self.wait("the operator", is_served).await?;
        owner.change_template(change, None).await?;
        say(format!("added the label {}={name} to the pods of {owner}", names::WORKLOAD))?;

        let mut history = History::default();
        self.wait("the guarded app", async || {
            let pods = owner.pods().await?;
            for pod in pods.iter().filter(|pod| has_label(pod) && pod.metadata.deletion_timestamp.is_none()) {
                self.check_pod(pod, resolver, &mut history).await?;
            }
            self.progress(&pods, &mut history).await
        })
        .await
    }

    /// If the pod cannot read its image's entrypoint, this reads it in its place, once.
    async fn check_pod(&self, pod: &Pod, resolver: &Resolver, history: &mut History) -> anyhow::Result<()> {
        let (owner, name) = (&self.owner, pod.name_any());
        ensure!(Injection::of(pod).is_some(), "pod {name} did not get the agent; try `singleton doctor`");
        let Some(cause) = launch::installer_failure(pod) else { return Ok(()) };
        if history.outdated.is_none() {
            say(format!("pod {name} cannot start: {}", inert(&cause)))?;
            let start = resolver.as_user().await.with_context(|| cause.clone())?;
            self.change_spec(json!({"command": start.command})).await?;
            history.outdated = Some(owner.pods().await?.iter().filter_map(ResourceExt::uid).collect());
            owner.change_template(&start.annotate(owner.template()), None).await?;
            warn(format!("warning: {PINNED}"));
        }
        let is_outdated = history.outdated.iter().flatten().any(|uid| pod.uid().as_ref() == Some(uid));
        ensure!(is_outdated, "pod {name} cannot start: {cause}");
        owner.delete(pod).await
    }

    async fn progress(&self, pods: &[Pod], history: &mut History) -> anyhow::Result<Progress> {
        let status = self.workload().await?.and_then(|workload| workload.status).unwrap_or_default();
        let said = status.condition(READY).map(|ready| ready.message.clone()).unwrap_or_default();
        if let Some(token) = status.token.filter(|token| !history.tokens.contains(token)) {
            history.tokens.push(token);
            history.ready_since = None;
        }
        // An app that exits at once may be gone again before the status shows its term.
        let containers = pods.iter().filter(|pod| has_label(pod)).flat_map(|pod| &pod.status);
        let containers = containers.flat_map(|status| status.container_statuses.iter().flatten());
        let restarts = containers.map(|it| usize::try_from(it.restart_count).unwrap_or(0)).max().unwrap_or(0);
        if history.tokens.len().max(restarts + 1) >= START_LIMIT && status.holding(READY).is_none() {
            bail!(
                "the app keeps exiting or failing its probes ({said}). If its image must be PID 1, as with \
                 s6-overlay, name the app's own program in spec.command"
            );
        }
        let pending = match pods.iter().find(|pod| !has_label(pod)) {
            Some(pod) => Some(format!("pod {} still runs unguarded", pod.name_any())),
            None if status.holding(READY).is_none() => Some(said.clone()),
            None => self.owner.rollout().await?.err(),
        };
        if let Some(pending) = pending {
            history.ready_since = None;
            return Ok(Err(self.owner.obstacle(pods).await?.unwrap_or(pending)));
        }
        let is_steady = history.ready_since.get_or_insert_with(Instant::now).elapsed() >= STEADY;
        Ok(if is_steady { Ok(()) } else { Err(said) })
    }
}
