//! The routes of the local API for state, locks and run-once keys. docs/openapi.yaml describes them.
//!
//! A caller holds a lock or a key for as long as it keeps a response open, so one that dies gives it up.

mod holds;
mod runs;
pub mod state;
#[cfg(test)]
mod tests;

use axum::Router;
use axum::body::Body;
use axum::extract::{FromRequestParts, Query};
use axum::routing::{get, post};
use http::StatusCode;
use http::request::Parts;
use http_body_util::LengthLimitError;
use serde::de::DeserializeOwned;

use self::holds::Holds;
use super::lease_handle::LeaseHandle;
use super::refusal::Refusal;
use crate::primitives::{Client, Error, State};
use crate::store::StoreError;

#[derive(Clone)]
pub struct Api {
    lease: LeaseHandle,
    client: Client,
    /// The workload's own.
    state: State,
    holds: Holds,
}

pub fn router(lease: &LeaseHandle, client: &Client, workload: &str) -> Result<Router, Error> {
    let routes = Router::new()
        .route("/v1/state", get(state::read).put(state::write))
        .route("/v1/state/restore", post(state::restore))
        .route("/v1/lock", post(holds::lock))
        .route("/v1/lock/release", post(holds::release))
        .route("/v1/once", post(holds::once))
        .route("/v1/once/finish", post(holds::finish))
        .route("/v1/runs", get(runs::list))
        .route("/v1/run", get(runs::show).delete(runs::forget))
        .route("/v1/run/resolve", post(runs::resolve));
    let state = client.state(workload)?;
    Ok(routes.with_state(Api {
        lease: lease.clone(),
        client: client.clone(),
        state,
        holds: Holds::default(),
    }))
}

/// A query. Each denies unknown fields, so that a misspelt condition cannot make a write unconditional.
pub struct Params<T>(T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Params<T> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Refusal> {
        Ok(Self(Query::try_from_uri(&parts.uri)?.0))
    }
}

async fn bytes(body: Body, what: &'static str, limit: usize) -> Result<Vec<u8>, Error> {
    axum::body::to_bytes(body, limit).await.map(Into::into).map_err(|error| match error.into_inner() {
        cause if cause.is::<LengthLimitError>() => Error::TooLarge { what, limit },
        cause => Error::Invalid(format!("{what} did not arrive whole: {cause}; send it again")),
    })
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let status = match &error {
            Error::Invalid(_) => StatusCode::BAD_REQUEST,
            Error::Store(StoreError::Denied(_)) => StatusCode::FORBIDDEN,
            Error::NotFound(_) => StatusCode::NOT_FOUND,
            Error::StaleVersion { .. } => StatusCode::PRECONDITION_FAILED,
            Error::TooLarge { .. } => StatusCode::PAYLOAD_TOO_LARGE,
            Error::Timeout { .. } => StatusCode::LOCKED,
            Error::Busy(_) => StatusCode::TOO_MANY_REQUESTS,
            Error::Store(StoreError::Unavailable(_) | StoreError::NotReady(_)) => {
                StatusCode::SERVICE_UNAVAILABLE
            }
            Error::Store(StoreError::Unknown(_)) => StatusCode::GATEWAY_TIMEOUT,
            Error::Lost { .. }
            | Error::Interrupted { .. }
            | Error::Failed { .. }
            | Error::NotHolder(_)
            | Error::StaleToken { .. }
            | Error::Store(StoreError::Conflict) => StatusCode::CONFLICT,
        };
        Self(status, error.to_string())
    }
}
