//! The workload's state, or that of a lock which the caller holds.

use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::response::IntoResponse;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Api, Params, Refusal, bytes};
use crate::agent::lease_handle::Stage;
use crate::clock;
use crate::primitives::{Access, Error, MAX_STATE, Update};

/// It covers a change of etcd's leader. A pod's term can outlast a long outage, for which the app must not block.
const RETRY_FOR: Duration = Duration::from_secs(10);

pub const VERSION: &str = "singleton-version";
pub const SCHEMA: &str = "singleton-schema";
pub const TOKEN: &str = "singleton-token";
pub const WRITTEN_AT: &str = "singleton-written-at";
pub const STALE: &str = "singleton-stale";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ReadParams {
    hold: Option<String>,
    #[serde(default)]
    previous: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WriteParams {
    hold: Option<String>,
    token: Option<u64>,
    version: Option<u64>,
    schema: Option<u32>,
}

pub async fn read(
    State(api): State<Api>,
    Params(params): Params<ReadParams>,
) -> Result<impl IntoResponse, Refusal> {
    let snapshot = match &params.hold {
        Some(hold) => api.holds.find(hold).await?.guard().read_state().await?,
        None => match api.token() {
            Some(token) => api.state.read_while(Access::Holder(token), api.may_retry(token)).await?,
            None => api.state.read(Access::Outsider).await?,
        },
    };
    let revision = snapshot.revision(params.previous);
    let headers = [
        (VERSION, revision.version.to_string()),
        (SCHEMA, revision.schema.to_string()),
        (TOKEN, revision.token.to_string()),
        (WRITTEN_AT, revision.written_at.to_string()),
        (STALE, snapshot.stale.to_string()),
    ];
    Ok((headers, revision.data))
}

pub async fn write(
    State(api): State<Api>,
    Params(params): Params<WriteParams>,
    body: Body,
) -> Result<Json<Value>, Refusal> {
    // A write that began in one term must not land in the next, however slowly its body arrives.
    let params = api.in_this_term(params);
    let update = Update::set(bytes(body, "the state", MAX_STATE).await?).schema(params.schema);
    api.change(params, update).await
}

pub async fn restore(
    State(api): State<Api>,
    Params(params): Params<WriteParams>,
) -> Result<Json<Value>, Refusal> {
    if params.schema.is_some() {
        return Err(Error::Invalid("a restored value keeps its own schema; leave that out".into()).into());
    }
    let params = api.in_this_term(params);
    api.change(params, Update::restore()).await
}

impl Api {
    /// An app that is being demoted may still save.
    fn token(&self) -> Option<u64> {
        self.lease.status.borrow().term.filter(|term| term.stage < Stage::Overdue).map(|term| term.token)
    }

    fn may_retry(&self, token: u64) -> impl Fn() -> bool {
        let deadline = clock::now() + RETRY_FOR;
        move || self.token() == Some(token) && clock::now() < deadline
    }

    /// Names the pod's present token, unless the caller has named a token or a hold.
    fn in_this_term(&self, params: WriteParams) -> WriteParams {
        WriteParams { token: params.token.or(self.token().filter(|_| params.hold.is_none())), ..params }
    }

    async fn change(&self, params: WriteParams, update: Update) -> Result<Json<Value>, Refusal> {
        let update = update.if_version(params.version);
        let stale = |token| Error::NotHolder(format!("token {token} is stale; stop working under it"));
        let version = match (&params.hold, params.token, self.token()) {
            (Some(hold), named, _) => {
                let hold = self.holds.find(hold).await?;
                match (hold.guard(), named) {
                    (guard, Some(named)) if named != guard.token() => Err(stale(named)),
                    (guard, _) => guard.write_state(update).await,
                }
            }
            (None, Some(named), Some(held)) if named == held => {
                self.state.write_while(Access::Holder(held), update, self.may_retry(held)).await
            }
            (None, Some(named), Some(_)) => Err(stale(named)),
            (None, ..) => {
                Err(Error::NotHolder("this pod is a standby; only the active pod writes the state".into()))
            }
        };
        Ok(Json(json!({"version": version?})))
    }
}
