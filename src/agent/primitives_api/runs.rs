//! The audit record of run-once keys.

use axum::Json;
use axum::extract::State;
use http::StatusCode;
use serde::Deserialize;

use super::{Api, Params, Refusal};
use crate::primitives::Run;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RunParams {
    key: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ResolveParams {
    key: String,
    code: u8,
}

pub async fn list(State(api): State<Api>) -> Result<Json<Vec<Run>>, Refusal> {
    Ok(Json(api.client.runs().await?))
}

pub async fn show(State(api): State<Api>, Params(params): Params<RunParams>) -> Result<Json<Run>, Refusal> {
    Ok(Json(api.client.run(&params.key).await?))
}

pub async fn forget(
    State(api): State<Api>,
    Params(params): Params<RunParams>,
) -> Result<StatusCode, Refusal> {
    api.client.forget_run(&params.key).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn resolve(
    State(api): State<Api>,
    Params(params): Params<ResolveParams>,
) -> Result<StatusCode, Refusal> {
    api.client.resolve_run(&params.key, params.code).await?;
    Ok(StatusCode::NO_CONTENT)
}
