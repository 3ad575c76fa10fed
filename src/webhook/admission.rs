//! Answering the API server's review of a new pod.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use axum::body::HttpBody;
use axum::extract::{DefaultBodyLimit, Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use axum::routing::post;
use axum::{Json, Router};
use kube::core::admission::{AdmissionRequest, AdmissionResponse, AdmissionReview, Operation};
use kube::core::{DynamicObject, Status};
use kube::{Api, Client};
use tokio::sync::Semaphore;
use tracing::info;

use super::{AgentImage, patch, steering};
use crate::api::{SingletonWorkload, names};

/// The API server accepts objects of up to 3 MiB.
const BODY_LIMIT: u32 = 4 << 20;
/// Further requests wait, so that a burst of large ones cannot exhaust the operator's memory.
const BYTES_IN_PROGRESS: usize = 8 << 20;
/// Well inside the API server's ten seconds, so that the user gets this webhook's message.
const LOOK_UP_TIMEOUT: Duration = Duration::from_secs(5);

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
            info!(namespace = request.namespace, reason, "refused a pod");
            let mut response = AdmissionResponse::from(&request).deny(&reason);
            response.result = Status::failure(&reason, "Forbidden").with_code(403);
            response
        }),
        Err(error) => AdmissionResponse::invalid(error),
    };
    Json(response.into_review())
}

async fn admit(
    client: Client,
    agent: &AgentImage,
    request: &AdmissionRequest<DynamicObject>,
) -> anyhow::Result<AdmissionResponse> {
    let response = AdmissionResponse::from(request);
    let pod = serde_json::to_value(&request.object)?;
    let Some(name) = patch::requested_workload(&pod).filter(|_| request.operation == Operation::Create)
    else {
        return Ok(response);
    };
    let namespace = request.namespace.as_deref().unwrap_or_default();
    let workload = look_up(client, namespace, name.as_str().unwrap_or_default()).await?;
    let mut injected = patch::inject(&pod, &workload, agent)?;
    steering::avoid_lost_nodes(&mut injected, &workload);
    let changes = json_patch::diff(&pod, &injected);
    Ok(if changes.is_empty() { response } else { response.with_patch(changes)? })
}

/// Asks the API server and not a cache, which could lack a SingletonWorkload applied in the same breath.
async fn look_up(client: Client, namespace: &str, name: &str) -> anyhow::Result<SingletonWorkload> {
    // Mutation comes before validation, so both can hold anything, and both go into a URL.
    ensure!(is_name(namespace), "{namespace:?} is not the name of a namespace");
    ensure!(
        is_name(name),
        "the label {} is {name:?}; set it to the name of a SingletonWorkload",
        names::WORKLOAD
    );
    let workloads = Api::<SingletonWorkload>::namespaced(client, namespace);
    let answer = tokio::time::timeout(LOOK_UP_TIMEOUT, workloads.get_opt(name)).await;
    let subject = format!("SingletonWorkload {name:?} in namespace {namespace:?}");
    let remove = format!("or remove the label {} to run the pod unguarded", names::WORKLOAD);
    match answer.with_context(|| format!("reading {subject} timed out; try again"))? {
        Ok(Some(workload)) if workload.metadata.deletion_timestamp.is_none() => Ok(workload),
        Ok(Some(_)) => bail!("{subject} is being deleted; create it again, {remove}"),
        Ok(None) => bail!("there is no {subject}; create it, {remove}"),
        Err(kube::Error::Api(status)) if status.code == 403 => {
            bail!("the operator may not read {subject}; add the namespace to those that it watches")
        }
        Err(error) => bail!("cannot read {subject}: {error}"),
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
