//! Answering the API server's review of a new pod, or of a change to an owner of pods.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use axum::body::HttpBody;
use axum::extract::{DefaultBodyLimit, Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use axum::routing::post;
use axum::{Json, Router};
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::api::{ListParams, PostParams};
use kube::core::admission::{AdmissionRequest, AdmissionResponse, AdmissionReview, Operation};
use kube::core::{DynamicObject, Expression, PartialObjectMeta, Selector, Status};
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::Value;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tracing::info;

use super::owners::{Change, is_owned_by};
use super::{AgentImage, launch_secret, manifest, patch, steering};
use crate::api::{SingletonWorkload, names};

/// The API server accepts objects of up to 3 MiB, and the review of a change holds two.
const BODY_LIMIT: u32 = 7 << 20;
/// Further requests wait, so that a burst of large ones cannot exhaust the operator's memory.
const BYTES_IN_PROGRESS: usize = 8 << 20;
/// Well inside the API server's ten seconds, so that the user gets this webhook's message.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(8);
const POD_LIMIT: u32 = 500;

pub fn router(client: Client, agent: AgentImage) -> Router {
    Router::new()
        .route("/inject", post(review))
        .layer(DefaultBodyLimit::max(BODY_LIMIT as usize))
        .layer(from_fn_with_state(Arc::new(Semaphore::new(BYTES_IN_PROGRESS)), wait_for_room))
        .with_state((client, agent))
}

async fn wait_for_room(State(room): State<Arc<Semaphore>>, request: Request, next: Next) -> Response {
    let size = request.body().size_hint().upper().and_then(|size| size.try_into().ok());
    let _room = room.acquire_many(size.unwrap_or(BODY_LIMIT).min(BODY_LIMIT)).await;
    next.run(request).await
}

async fn review(
    State((client, agent)): State<(Client, AgentImage)>,
    Json(review): Json<AdmissionReview<DynamicObject>>,
) -> Json<AdmissionReview<DynamicObject>> {
    let response = match review.try_into() {
        Ok(request) => admit(client, &agent, &request).await.unwrap_or_else(|error| {
            let reason = format!("{error:#}");
            info!(namespace = request.namespace, kind = request.kind.kind, reason, "refused an object");
            let mut response = AdmissionResponse::from(&request).deny(&reason);
            response.result = Status::failure(&reason, "Forbidden").with_code(403);
            response
        }),
        Err(error) => AdmissionResponse::invalid(error),
    };
    Json(response.into_review())
}

type Review = AdmissionRequest<DynamicObject>;

async fn admit(client: Client, agent: &AgentImage, request: &Review) -> anyhow::Result<AdmissionResponse> {
    let namespace = Namespace { client, name: request.namespace.as_deref().unwrap_or_default() };
    // Mutation comes before validation, so it can hold anything, and it goes into a URL.
    ensure!(is_name(namespace.name), "{:?} is not the name of a namespace", namespace.name);
    let answer = async {
        match request.kind.kind.as_str() {
            "Pod" => admit_pod(&namespace, agent, request).await,
            _ => admit_owner(&namespace, agent, request).await,
        }
    };
    timeout(ANSWER_TIMEOUT, answer)
        .await
        .context("the operator's requests to the API server timed out; try again")?
}

async fn admit_pod(
    namespace: &Namespace<'_>,
    agent: &AgentImage,
    request: &Review,
) -> anyhow::Result<AdmissionResponse> {
    let response = AdmissionResponse::from(request);
    let original = serde_json::to_value(&request.object)?;
    let Some(name) = patch::requested_workload(&original).filter(|_| request.operation == Operation::Create)
    else {
        return Ok(response);
    };
    let subject = namespace.describe(name);
    let remove = format!("or remove the label {} to run the pod unguarded", names::WORKLOAD);
    let workload = namespace.workload(name).await?;
    let workload = workload.with_context(|| format!("there is no {subject}; create it, {remove}"))?;
    ensure!(
        workload.metadata.deletion_timestamp.is_none(),
        "{subject} is being deleted; create it again, {remove}"
    );

    let (mut pod, secret) = launch_secret::inject(&original, &workload, agent)?;
    if let Some(secret) = secret.filter(|_| !request.dry_run) {
        match namespace.api().create(&PostParams::default(), &secret).await {
            Err(kube::Error::Api(status)) if status.is_already_exists() => {}
            made => drop(made.with_context(|| {
                format!("cannot create the Secret for the command and hooks of {subject}")
            })?),
        }
    }
    steering::avoid_lost_nodes(&mut pod, &workload);
    let mut shrunk = pod.clone();
    patch::shrink_installer(&mut shrunk, &[]);
    // Without the ranges it keeps the app's amounts, which pass any of them.
    if shrunk != pod
        && let Ok(ranges) = namespace.api().list(&ListParams::default()).await
    {
        patch::shrink_installer(&mut pod, &ranges.items);
    }
    let changes = json_patch::diff(&original, &pod);
    Ok(if changes.is_empty() { response } else { response.with_patch(changes)? })
}

async fn admit_owner(
    namespace: &Namespace<'_>,
    agent: &AgentImage,
    request: &Review,
) -> anyhow::Result<AdmissionResponse> {
    let mut response = AdmissionResponse::from(request);
    let (old, new) = (serde_json::to_value(&request.old_object)?, serde_json::to_value(&request.object)?);
    let change = Change { old: &old, new: &new };
    let Some(name) = change.workload() else { return Ok(response) };
    // A label that names nothing must still be removable.
    let is_removed = manifest::labelled_template(&new).is_none() && !name.as_str().is_some_and(is_name);
    let workload = if is_removed { None } else { namespace.workload(name).await? };
    let workload = workload.filter(|workload| workload.metadata.deletion_timestamp.is_none());
    let unguarded = if change.adds_replicas() { namespace.unguarded_pod(&old).await? } else { None };
    response.warnings = Some(change.judge(workload.as_ref(), unguarded.as_deref(), agent)?);
    Ok(response)
}

/// Asks the API server and not a cache, which could lack a SingletonWorkload applied in the same breath.
struct Namespace<'a> {
    client: Client,
    name: &'a str,
}

impl Namespace<'_> {
    fn api<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), self.name)
    }

    fn describe(&self, workload: &Value) -> String {
        format!("SingletonWorkload {workload} in namespace {:?}", self.name)
    }

    async fn workload(&self, label: &Value) -> anyhow::Result<Option<SingletonWorkload>> {
        let name = label.as_str().filter(|name| is_name(name)).with_context(|| {
            format!("the label {} is {label}; set it to the name of a SingletonWorkload", names::WORKLOAD)
        })?;
        match self.api().get_opt(name).await {
            Ok(found) => Ok(found),
            Err(kube::Error::Api(status)) if status.code == 403 => {
                bail!(
                    "the operator may not read {}; add the namespace to those that it watches",
                    self.describe(label)
                )
            }
            Err(error) => bail!("cannot read {}: {error}", self.describe(label)),
        }
    }

    /// A pod of this Deployment or StatefulSet that lacks the label, and would be replaced if it went.
    async fn unguarded_pod(&self, owner: &Value) -> anyhow::Result<Option<String>> {
        let selector: LabelSelector = serde_json::from_value(owner["spec"]["selector"].clone())?;
        let mut selector = Selector::try_from(selector)?;
        selector.extend([Expression::DoesNotExist(names::WORKLOAD.into())]);
        let params = ListParams::default()
            .labels_from(&selector)
            .fields("status.phase!=Failed,status.phase!=Succeeded");
        let pods = self
            .api::<Pod>()
            .list_metadata(&params.limit(POD_LIMIT))
            .await
            .context("cannot list its pods")?;
        let name = owner["metadata"]["name"].as_str().unwrap_or_default();
        let is_its_own = |pod: &PartialObjectMeta<Pod>| {
            pod.metadata.deletion_timestamp.is_none() && is_owned_by(pod, name)
        };
        Ok(pods.into_iter().find(is_its_own).map(|pod| pod.name_any()))
    }
}

fn is_name(text: &str) -> bool {
    let is_alphanumeric = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    text.len() <= 63
        && text.starts_with(is_alphanumeric)
        && text.chars().all(|c| is_alphanumeric(c) || c == '-' || c == '.')
}

#[cfg(test)]
mod tests;
