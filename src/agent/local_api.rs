//! The role routes of the HTTP API that the app reaches on loopback.

use std::convert::Infallible;

use axum::body::Body;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{Json, Router};
use futures::stream;
use http::StatusCode;
use http::header::CONTENT_TYPE;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::{mpsc, oneshot};

use super::lease_handle::{AppRole, LeaseHandle, LeaseStatus};
use super::refusal::Refusal;
use crate::api::injection::ModeSettings;
use crate::lease::Reason;

pub const PRE_STOP: &str = "/internal/pre-stop";
const WAITING_CALLS: usize = 16;

/// A request that only the code which drives the app can answer.
pub enum Call {
    /// Notify: the app no longer acts under this token.
    Acknowledge(u64),
    /// Gate: the kubelet is about to stop the container. It waits until the sender is dropped.
    PreStop(oneshot::Sender<()>),
}

pub type Calls = mpsc::Receiver<Call>;

#[derive(Clone)]
struct Api {
    lease: LeaseHandle,
    calls: mpsc::Sender<Call>,
    gated: bool,
}

#[derive(PartialEq, Serialize)]
struct Answer {
    role: AppRole,
    token: Option<u64>,
    holder: Option<String>,
}

#[derive(Deserialize)]
struct TokenQuery {
    token: Option<u64>,
}

pub fn router(lease: &LeaseHandle, mode: &ModeSettings) -> (Router, Calls) {
    let (calls, received) = mpsc::channel(WAITING_CALLS);
    let routes = Router::new()
        .route("/v1/role", get(role))
        .route("/v1/role/stream", get(role_stream))
        .route("/v1/acknowledge", post(acknowledge))
        .route("/v1/step-down", post(step_down))
        .route(PRE_STOP, post(pre_stop));
    (
        routes.with_state(Api { lease: lease.clone(), calls, gated: matches!(mode, ModeSettings::Gate(_)) }),
        received,
    )
}

async fn role(State(api): State<Api>) -> Json<Answer> {
    Json(Answer::of(&api.lease.status.borrow()))
}

/// One line of JSON now, and one for each change.
async fn role_stream(State(api): State<Api>) -> impl IntoResponse {
    let lines = stream::unfold((api.lease, None), async |(lease, last)| {
        let answer =
            lease.until(|status| Some(Answer::of(status)).filter(|now| Some(now) != last.as_ref())).await;
        Some((Ok::<_, Infallible>(format!("{}\n", json!(answer))), (lease, Some(answer))))
    });
    ([(CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines))
}

async fn acknowledge(
    State(api): State<Api>,
    term: Result<Query<TokenQuery>, QueryRejection>,
) -> Result<StatusCode, Refusal> {
    let unnamed =
        || Refusal(StatusCode::BAD_REQUEST, "name the term that has ended: add ?token=TOKEN".into());
    let token = term?.token.ok_or_else(unnamed)?;
    let status = api.lease.status.borrow().clone();
    if api.gated {
        return Err(Refusal::conflict("in Gate mode only the app's exit ends a term; use /v1/step-down"));
    } else if let Some(held) = status.token().filter(|held| *held < token) {
        return Err(Refusal::conflict(&format!(
            "this pod's term has token {held}, not {token}; see /v1/role"
        )));
    } else if status.token() != Some(token) {
        // That term is over, so this is a repeat.
        return Ok(StatusCode::NO_CONTENT);
    } else if status.role() == AppRole::Active {
        return Err(Refusal::conflict("this pod is not being demoted; call /v1/step-down first"));
    }
    let _ = api.calls.send(Call::Acknowledge(token)).await;
    Ok(StatusCode::NO_CONTENT)
}

async fn step_down(
    State(api): State<Api>,
    term: Result<Query<TokenQuery>, QueryRejection>,
) -> Result<StatusCode, Refusal> {
    let named = term?.token;
    let token = api.lease.status.borrow().token().filter(|token| named.is_none_or(|named| named == *token));
    let token = token.ok_or_else(|| Refusal::conflict("this pod does not hold that term; see /v1/role"))?;
    api.lease.resign(token, Reason::Requested);
    api.lease
        .until(|status| (status.role() != AppRole::Active || status.token() != Some(token)).then_some(()))
        .await;
    Ok(StatusCode::ACCEPTED)
}

async fn pre_stop(State(api): State<Api>) -> StatusCode {
    let (done, finished) = oneshot::channel();
    let _ = api.calls.send(Call::PreStop(done)).await;
    let _ = finished.await;
    StatusCode::NO_CONTENT
}

impl Answer {
    fn of(status: &LeaseStatus) -> Self {
        let holder = status.holder.as_ref().map(|holder| holder.name.clone());
        Self { role: status.role(), token: status.token(), holder }
    }
}
