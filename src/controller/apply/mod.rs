//! Sends a plan's requests, and feeds the answers back into the cache.

mod bodies;
mod confirm;

use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Namespace, ObjectReference, Pod, Secret};
use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use kube::core::Status;
use kube::runtime::events::Recorder;
use kube::{Api, Resource};
use serde_json::{Value, json};
use tracing::{info, warn};

use super::Context;
use super::observe::{
    BindingView, Cached, FAMILIES, Key, LeaseView, PodView, RoleView, Route, SliceView, Snapshot,
    WorkloadView, slice_name,
};
use super::plan::{LeaseWrite, PodWrite, StatusEvent, Write};
use crate::api::injection::grant_name;
use crate::api::names;
use crate::store::kubernetes::{new_lease, record_patch};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

/// What the worker learns from a request, besides what went into the cache.
pub enum Applied {
    Done,
    /// The Lease as the API server has it, in an observation.
    Read(Box<Snapshot>),
    SecretExists,
    NamespaceUid(Option<String>),
    /// A PodDisruptionBudget forbids the eviction.
    EvictionRefused(String),
}

#[derive(Debug, thiserror::Error)]
pub enum ApplyError {
    /// The plan rested on an outdated observation.
    #[error("the object has changed")]
    Outdated,
    #[error("the namespace is being deleted")]
    NamespaceTerminating,
    #[error("{0}")]
    Refused(String),
    /// Something may be holding up this one kind of request, such as another program's webhook.
    #[error("no answer in {REQUEST_TIMEOUT:?}")]
    TimedOut,
    #[error("{0}")]
    Unreachable(String),
}

impl From<kube::Error> for ApplyError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) if matches!(status.code, 404 | 409) => Self::Outdated,
            kube::Error::Api(status) if cause(&status, "NamespaceTerminating").is_some() => {
                Self::NamespaceTerminating
            }
            kube::Error::Api(status) if !matches!(status.code, 429 | 503 | 504) => {
                Self::Refused(status.message)
            }
            other => Self::Unreachable(format!("{:#}", anyhow::Error::from(other))),
        }
    }
}

fn cause<'a>(status: &'a Status, reason: &str) -> Option<&'a str> {
    status
        .details
        .as_ref()?
        .causes
        .iter()
        .find(|cause| cause.reason == reason)
        .map(|cause| cause.message.as_str())
}

/// Makes requests about one workload.
pub struct Applier<'a> {
    pub context: &'a Context,
    pub key: &'a Key,
}

impl Applier<'_> {
    /// Bounds the number of requests in flight, and the time that each takes.
    pub async fn bounded<T>(
        &self,
        request: impl Future<Output = Result<T, ApplyError>>,
    ) -> Result<T, ApplyError> {
        let _permit = self.context.requests.acquire().await;
        tokio::time::timeout(REQUEST_TIMEOUT, request).await.unwrap_or(Err(ApplyError::TimedOut))
    }

    pub async fn apply(&self, seen: &Snapshot, write: &Write) -> Result<Applied, ApplyError> {
        let (workload, name) = (&*seen.workload, &self.key.name);
        match write {
            Write::Confirm => return self.confirm(seen).await,
            Write::Lease(write) => return self.write_lease(seen, write).await,
            Write::ReadNamespace => {
                let namespace =
                    Api::<Namespace>::all(self.context.client.clone()).get(&self.key.namespace).await?;
                return Ok(Applied::NamespaceUid(namespace.metadata.uid));
            }
            Write::Readiness(pod, is_ready) => {
                self.context.cache.absorb::<PodView>(&set_readiness(&self.api(), pod, *is_ready).await?);
            }
            Write::DeletePod(pod, cause) => {
                let unchanged =
                    Preconditions { resource_version: Some(pod.version.clone()), uid: Some(pod.uid.clone()) };
                let answer = self
                    .api::<Pod>()
                    .delete(&pod.name, &DeleteParams::default().preconditions(unchanged))
                    .await?;
                answer.left().inspect(|pod| self.context.cache.absorb::<PodView>(pod));
                warn!(pod = pod.name, "deleted, as {cause}");
            }
            Write::Evict(pod) => return self.evict(pod).await,
            Write::Secret => match self.api::<Secret>().create(&creation(), &bodies::secret(workload)?).await
            {
                Err(kube::Error::Api(status)) if status.is_already_exists() => {
                    return Ok(Applied::SecretExists);
                }
                created => return Ok(created.map(|_| Applied::SecretExists)?),
            },
            Write::DeleteLease => {
                let version = seen.lease.as_ref().map_or("", |lease| &lease.version);
                self.delete::<LeaseView>(name, version).await?;
            }
            Write::Pod(write) => self.mark(write).await?,
            Write::Role(rules) => {
                self.assert::<RoleView>(&grant_name(name), bodies::role(workload, rules)).await?
            }
            Write::Binding(subjects) => {
                self.assert::<BindingView>(&grant_name(name), bodies::binding(workload, subjects)).await?;
            }
            Write::Slice(family, route) => self.route(seen, *family, route.as_ref()).await?,
            Write::Workload(edit) => {
                let version = workload.metadata.resource_version.as_deref().unwrap_or_default();
                self.patch::<WorkloadView>(name, version, bodies::workload(workload, edit)).await?;
                if workload.metadata.deletion_timestamp.is_some() && edit.finalizer == Some(false) {
                    self.context.cache.forget::<WorkloadView>(&self.key.namespace, name, version);
                }
            }
            Write::Status(status, events) => {
                let operations = json!([
                    {"op": "replace", "path": "/metadata/resourceVersion", "value": workload.metadata.resource_version},
                    {"op": "add", "path": "/status", "value": status},
                ]);
                let patch = Patch::Json(serde_json::from_value(operations).map_err(kube::Error::SerdeError)?);
                self.report(&workload.object_ref(&()), &patch, events).await?;
            }
        }
        Ok(Applied::Done)
    }

    pub async fn mark(&self, write: &PodWrite) -> Result<(), ApplyError> {
        let PodWrite { pod, marks, .. } = write;
        self.patch::<PodView>(&pod.name, &pod.version, bodies::pod(write)).await?;
        if marks.role != pod.marks.role && (marks.told_active() || pod.marks.told_active()) {
            info!(pod = pod.name, role = marks.role, token = marks.token, "marked");
        }
        Ok(())
    }

    /// Patches the status. The Events are a courtesy, and are not sent again if they fail.
    pub async fn report(
        &self,
        workload: &ObjectReference,
        patch: &Patch<Value>,
        events: &[StatusEvent],
    ) -> Result<(), ApplyError> {
        let written =
            self.summarized::<WorkloadView>().patch_status(&self.key.name, &patching(), patch).await?;
        self.context.cache.absorb::<WorkloadView>(&written);
        for event in events {
            match event.warning {
                true => warn!(reason = event.reason, "{}", event.message),
                false => info!(reason = event.reason, "{}", event.message),
            }
            // A recorder folds Events of one reason into the first, which would hide the later pods' names.
            let recorder = Recorder::new(self.context.client.clone(), self.context.reporter.clone());
            match recorder.publish(&bodies::event(event), workload).await.map_err(ApplyError::from) {
                Ok(_) | Err(ApplyError::NamespaceTerminating) => {}
                Err(error) => warn!(%error, "cannot record an Event"),
            }
        }
        Ok(())
    }

    pub async fn workload_exists(&self) -> Result<bool, ApplyError> {
        Ok(self.summarized::<WorkloadView>().get_opt(&self.key.name).await?.is_some())
    }

    async fn write_lease(&self, seen: &Snapshot, write: &LeaseWrite) -> Result<Applied, ApplyError> {
        let name = &self.key.name;
        let mut metadata = bodies::metadata(&seen.workload, name);
        metadata.owner_references.take_if(|_| !write.owned);
        metadata.annotations =
            write.namespace_uid.clone().map(|uid| [(names::NAMESPACE_UID.into(), uid)].into());
        match &seen.lease {
            Some(lease) => {
                let mut patch = record_patch(&write.record, &lease.expected);
                if let Some(uid) = &write.namespace_uid {
                    patch["metadata"]["annotations"][names::NAMESPACE_UID] = json!(uid);
                }
                patch["metadata"]["labels"] = json!(metadata.labels);
                patch["metadata"]["ownerReferences"] = json!(metadata.owner_references);
                self.patch::<LeaseView>(name, &lease.version, patch).await?;
            }
            None => {
                match self.api::<Lease>().create(&creation(), &new_lease(&write.record, metadata)).await {
                    Err(kube::Error::Api(status)) if status.is_already_exists() => {
                        return self.confirm(seen).await;
                    }
                    created => self.context.cache.absorb::<LeaseView>(&created?),
                }
            }
        }
        Ok(Applied::Done)
    }

    async fn evict(&self, pod: &PodView) -> Result<Applied, ApplyError> {
        let pods = self.api::<Pod>();
        let answer = pods
            .create_subresource::<_, Value>("eviction", &pod.name, &creation(), &bodies::eviction(pod))
            .await;
        // A pod under several budgets cannot be evicted at all, which comes back as an internal error.
        if let Err(kube::Error::Api(status)) = &answer
            && let Some(cause) = cause(status, "DisruptionBudget")
                .or(status.message.contains("PodDisruptionBudget").then_some(&status.message))
        {
            return Ok(Applied::EvictionRefused(cause.trim_end_matches('.').into()));
        }
        answer?;
        info!(pod = pod.name, "evicted, as its term is over");
        self.context.cache.absorb::<PodView>(&pods.get(&pod.name).await?);
        Ok(Applied::Done)
    }

    async fn route(&self, seen: &Snapshot, family: usize, route: Option<&Route>) -> Result<(), ApplyError> {
        let name = slice_name(&self.key.name, FAMILIES[family]);
        let version = seen.slices[family].as_ref().map(|slice| slice.version.as_str());
        match route {
            Some(route) => {
                self.assert::<SliceView>(
                    &name,
                    bodies::slice(&seen.workload, FAMILIES[family], route, version),
                )
                .await
            }
            None => self.delete::<SliceView>(&name, version.unwrap_or_default()).await,
        }
    }

    /// A merge patch, which must carry its own precondition.
    async fn patch<S: Cached>(&self, name: &str, version: &str, patch: Value) -> Result<(), ApplyError> {
        let answer = self.summarized::<S>().patch(name, &patching(), &Patch::Merge(patch)).await;
        if matches!(&answer, Err(kube::Error::Api(status)) if status.code == 404) {
            self.context.cache.forget::<S>(&self.key.namespace, name, version);
        }
        self.context.cache.absorb::<S>(&answer?);
        Ok(())
    }

    /// Creates the object, or takes back the fields that someone has changed.
    async fn assert<S: Cached>(
        &self,
        name: &str,
        object: impl serde::Serialize + std::fmt::Debug,
    ) -> Result<(), ApplyError> {
        let params = PatchParams::apply(names::CONTROLLER).force();
        self.context
            .cache
            .absorb::<S>(&self.summarized::<S>().patch(name, &params, &Patch::Apply(object)).await?);
        Ok(())
    }

    async fn delete<S: Cached>(&self, name: &str, version: &str) -> Result<(), ApplyError> {
        let unchanged = Preconditions { resource_version: Some(version.into()), uid: None };
        self.summarized::<S>().delete(name, &DeleteParams::default().preconditions(unchanged)).await?;
        self.context.cache.forget::<S>(&self.key.namespace, name, version);
        Ok(())
    }

    fn api<K: Resource<DynamicType = (), Scope = kube::core::NamespaceResourceScope>>(&self) -> Api<K> {
        Api::namespaced(self.context.client.clone(), &self.key.namespace)
    }

    fn summarized<S: Cached>(&self) -> Api<S::Object> {
        S::api(self.context.client.clone(), Some(&self.key.namespace))
    }
}

/// Sets a pod's Ready condition, and so puts it into its Services or takes it out. A live kubelet overrules it.
pub async fn set_readiness(pods: &Api<Pod>, pod: &PodView, is_ready: bool) -> kube::Result<Pod> {
    let patch = Patch::Strategic(bodies::readiness(pod, is_ready));
    let written = pods.patch_status(&pod.name, &patching(), &patch).await?;
    info!(pod = pod.name, node = pod.node, is_ready, "set the readiness by whether the node answers");
    Ok(written)
}

fn creation() -> PostParams {
    PostParams { field_manager: Some(names::CONTROLLER.into()), ..PostParams::default() }
}

pub fn patching() -> PatchParams {
    PatchParams { field_manager: Some(names::CONTROLLER.into()), ..PatchParams::default() }
}
