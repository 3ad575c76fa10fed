//! The way back to unguarded pods, after a failed adoption or for `--undo`.

use anyhow::{Context, bail};
use kube::ResourceExt;
use kube::api::DeleteParams;
use serde_json::{Value, json};

use super::owner::has_label;
use super::{ADOPTED, Adoption, Run, interruptible, say};
use crate::api::injection::STOP_SIGNAL_ANNOTATION;
use crate::api::{SingletonWorkload, names};
use crate::cli::workloads::in_time;

impl Run {
    pub(super) async fn undo(&self) -> anyhow::Result<()> {
        let Self { owner, name, .. } = self;
        if let Some(pod) = owner.stranger(name).await? {
            bail!("SingletonWorkload {name} also has pod {pod}, which would run beside an unguarded {owner}");
        }
        if owner.replicas().is_none() {
            bail!(
                "{owner} would run unguarded on every node; for that, delete SingletonWorkload {name} and \
                 remove the label"
            );
        }
        let workload = self.workload().await?;
        let adoption = workload
            .as_ref()
            .and_then(|it| serde_json::from_str::<Adoption>(it.annotations().get(ADOPTED)?).ok());
        let mut change = json!({"labels": {names::WORKLOAD: null}});
        if adoption.as_ref().is_some_and(|it| !it.had_stop_signal) {
            change["annotations"] = json!({STOP_SIGNAL_ANNOTATION: null});
        }
        if let Err(cause) = interruptible(self.unguard(&change)).await {
            // Otherwise the app would stay suspended, with no unguarded pod to follow it.
            if workload.is_some() && self.is_labelled().await.unwrap_or(true) {
                let resumed = self.put_back(workload.as_ref()).await;
                resumed.with_context(|| format!("{cause:#}; now run `singleton resume {name}`"))?;
                return Err(cause.context(format!("{owner} is still guarded")));
            }
            return Err(cause);
        }
        if let Some(workload) = workload {
            self.put_back(Some(&workload).filter(|_| adoption.is_none())).await?;
        }
        self.wait("the unguarded app", async || owner.rollout().await).await?;
        say(format!("{owner} runs unguarded"))
    }

    /// `workload` is the SingletonWorkload that was there before.
    pub(super) async fn restore(&self, workload: Option<&SingletonWorkload>) -> anyhow::Result<()> {
        let owner = &self.owner;
        if self.is_labelled().await? {
            let signal = &owner.template()["metadata"]["annotations"][STOP_SIGNAL_ANNOTATION];
            self.unguard(
                &json!({"labels": {names::WORKLOAD: null}, "annotations": {STOP_SIGNAL_ANNOTATION: signal}}),
            )
            .await?;
        }
        self.put_back(workload).await?;
        if let Some(replicas) = owner.replicas().filter(|&replicas| replicas > 1) {
            owner.scale(replicas).await?;
        }
        self.wait("the app as it was", async || owner.rollout().await).await
    }

    async fn is_labelled(&self) -> anyhow::Result<bool> {
        Ok(self.owner.read().await?["spec"]["template"]["metadata"]["labels"].get(names::WORKLOAD).is_some())
    }

    /// The guarded app stops first, because an unguarded pod waits for nobody.
    async fn unguard(&self, change: &Value) -> anyhow::Result<()> {
        let owner = &self.owner;
        if self.workload().await?.is_some() {
            self.change_spec(json!({"suspend": true})).await?;
            self.wait("the guarded app to stop", async || {
                let Some(workload) = self.workload().await? else { return Ok(Ok(())) };
                let status = workload.status.unwrap_or_default();
                Ok(match status.active_pod {
                    Some(pod) => Err(format!("pod {pod} is active")),
                    None if status.observed_generation == workload.metadata.generation => Ok(()),
                    None => Err("the operator has not seen the suspension".into()),
                })
            })
            .await?;
        }
        if owner.replicas().is_none() {
            // The webhook keeps the label on a DaemonSet for as long as its SingletonWorkload exists.
            self.put_back(None).await?;
        }
        owner.change_template(change, owner.replicas().map(|replicas| replicas.min(1))).await?;
        say(format!("removed the label {} from the pods of {owner}", names::WORKLOAD))?;
        self.wait("the guarded pods to go", async || {
            let pods = owner.pods().await?;
            let Some(pod) = pods.iter().find(|pod| has_label(pod)) else { return Ok(Ok(())) };
            // A StatefulSet does not replace a pod that never became Ready.
            if owner.is_stuck_on(pod).await? {
                owner.delete(pod).await?;
            }
            Ok(Err(format!("pod {} is still there", pod.name_any())))
        })
        .await
    }

    /// Makes the SingletonWorkload what it was, or deletes it if it was this verb's.
    async fn put_back(&self, before: Option<&SingletonWorkload>) -> anyhow::Result<()> {
        let name = &self.name;
        match (self.workload().await?, before) {
            (None, None) => Ok(()),
            (Some(_), Some(old)) => {
                self.change_spec(json!({"suspend": old.spec.suspend, "command": old.spec.command})).await
            }
            (None, Some(old)) => {
                let mut again = SingletonWorkload::new(name, old.spec.clone());
                (again.metadata.labels, again.metadata.annotations) =
                    (old.metadata.labels.clone(), old.metadata.annotations.clone());
                in_time(self.workloads.create(&Default::default(), &again)).await?;
                say(format!("created SingletonWorkload {name} again"))
            }
            (Some(_), None) => {
                let deleted = in_time(self.workloads.delete(name, &DeleteParams::default())).await;
                deleted.with_context(|| format!("cannot delete SingletonWorkload {name}"))?;
                let gone = async || {
                    Ok(self.workload().await?.map_or(Ok(()), |_| Err("it has its finalizer".into())))
                };
                self.wait("the SingletonWorkload to go", gone).await?;
                say(format!("deleted SingletonWorkload {name}"))
            }
        }
    }
}
