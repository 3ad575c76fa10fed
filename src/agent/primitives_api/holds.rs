//! Locks and keys that the agent holds for its callers.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, stream};
use http::StatusCode;
use http::header::CONTENT_TYPE;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::{OwnedMappedMutexGuard, OwnedMutexGuard};

use super::{Api, Params, Refusal, bytes};
use crate::clock;
use crate::primitives::{Ending, Error, Guard, MAX_RESULT, Options, Run, RunGuard, Turn, parse_duration};

/// The most callers that may hold or wait at once. Each can have a watch on the API server.
pub const MAX_CALLERS: usize = 128;

pub enum Hold {
    Lock(Guard),
    Run(Box<RunGuard>),
}

/// Empty while its caller waits, and after it was given up.
type Shared = Arc<tokio::sync::Mutex<Option<Hold>>>;

#[derive(Clone, Default)]
pub struct Holds(Arc<Mutex<HashMap<String, Shared>>>);

/// A caller's place among the holds. Dropping it gives up what it holds.
struct HoldSlot {
    holds: Holds,
    /// Random, and told to that caller alone.
    id: String,
    hold: Shared,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LockParams {
    name: String,
    wait: Option<String>,
    lease: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OnceParams {
    key: String,
    wait: Option<String>,
    lease: Option<String>,
    expire: Option<String>,
    #[serde(default)]
    retry: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ReleaseParams {
    hold: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FinishParams {
    hold: String,
    code: u8,
}

pub async fn lock(
    State(api): State<Api>,
    Params(params): Params<LockParams>,
    body: Body,
) -> Result<Response, Refusal> {
    discard(body).await?;
    let (options, place) = (options(params.wait, params.lease)?, api.holds.enter()?);
    Ok(place.grant(Hold::Lock(api.client.lock(&params.name, options).await?)).await)
}

pub async fn once(
    State(api): State<Api>,
    Params(params): Params<OnceParams>,
    body: Body,
) -> Result<Response, Refusal> {
    discard(body).await?;
    let expire = params.expire.as_deref().map(parse_duration).transpose()?;
    let options = options(params.wait, params.lease)?.retry(params.retry).expire(expire);
    let place = api.holds.enter()?;
    match api.client.begin_run(&params.key, options).await? {
        Turn::Granted(winner) => Ok(place.grant(Hold::Run(winner)).await),
        Turn::Finished(run) => Ok(run.exit_code().map(|_| Json(run).into_response())?),
    }
}

pub async fn release(
    State(api): State<Api>,
    Params(params): Params<ReleaseParams>,
) -> Result<StatusCode, Refusal> {
    let Some(Hold::Lock(guard)) = api.holds.take(&params.hold, |hold| matches!(hold, Hold::Lock(_))).await?
    else {
        return Err(Error::Invalid("this hold is a run's; end it at /v1/once/finish".into()).into());
    };
    if !guard.is_held() {
        return Err(guard.loss().into());
    }
    guard.release().await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn finish(
    State(api): State<Api>,
    Params(params): Params<FinishParams>,
    body: Body,
) -> Result<Json<Run>, Refusal> {
    let ending =
        Ending::Exited { exit_code: params.code, result: bytes(body, "the result", MAX_RESULT).await? };
    let Some(Hold::Run(winner)) = api.holds.take(&params.hold, |hold| matches!(hold, Hold::Run(_))).await?
    else {
        return Err(Error::Invalid("this hold is a lock's; end it at /v1/lock/release".into()).into());
    };
    // In a task, so that the outcome is stored even if the caller does not stay for the answer.
    let loss = winner.guard().loss();
    Ok(Json(tokio::spawn(winner.finish(ending)).await.unwrap_or(Err(loss))?))
}

/// The server notices that a caller has hung up only once its request has been read to the end.
async fn discard(body: Body) -> Result<(), Error> {
    bytes(body, "the body of this request", MAX_RESULT).await.map(drop)
}

fn options(wait: Option<String>, lease: Option<String>) -> Result<Options, Error> {
    let [wait, lease] = [wait, lease].map(|text| text.as_deref().map(parse_duration).transpose());
    Ok(Options::new().wait(wait?).lease(lease?))
}

impl Holds {
    /// The hold, which cannot be given up meanwhile.
    pub async fn find(&self, id: &str) -> Result<OwnedMappedMutexGuard<Option<Hold>, Hold>, Error> {
        OwnedMutexGuard::try_map(self.slot(id).await?, Option::as_mut).map_err(|_| ended())
    }

    /// Takes the hold if it is the `wanted` kind, and otherwise leaves it.
    async fn take(&self, id: &str, wanted: fn(&mut Hold) -> bool) -> Result<Option<Hold>, Error> {
        let mut slot = self.slot(id).await?;
        if slot.is_some() { Ok(slot.take_if(wanted)) } else { Err(ended()) }
    }

    async fn slot(&self, id: &str) -> Result<OwnedMutexGuard<Option<Hold>>, Error> {
        let shared = self.all().get(id).cloned().ok_or_else(ended)?;
        Ok(shared.lock_owned().await)
    }

    fn enter(&self) -> Result<HoldSlot, Error> {
        let mut all = self.all();
        if all.len() >= MAX_CALLERS {
            return Err(Error::Busy(format!(
                "{MAX_CALLERS} callers in this pod hold or wait already; try later"
            )));
        }
        let id = format!("{:x}{:x}", clock::random_id(), clock::random_id());
        let hold = Shared::default();
        all.insert(id.clone(), hold.clone());
        Ok(HoldSlot { holds: self.clone(), id, hold })
    }

    fn all(&self) -> MutexGuard<'_, HashMap<String, Shared>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Hold {
    pub fn guard(&self) -> &Guard {
        match self {
            Self::Lock(guard) => guard,
            Self::Run(winner) => winner.guard(),
        }
    }
}

fn ended() -> Error {
    Error::NotHolder("this hold has ended; it lasts only while the response that granted it is open".into())
}

impl HoldSlot {
    /// One line of JSON now, and another if the hold is lost. The response ends when the hold is given up.
    async fn grant(self, hold: Hold) -> Response {
        let guard = hold.guard();
        let (granted, mut standing) = (json!({"hold": self.id, "token": guard.token()}), guard.standing());
        *self.hold.lock().await = Some(hold);
        let mut until_given_up = standing.clone();
        let lost = stream::once(async move { standing.wait_for(|now| now.ending).await.is_ok() })
            .filter_map(async |is_lost| is_lost.then(|| json!({"lost": true})));
        // The place outlasts a loss, so that a run can still report its outcome.
        let end = stream::once(async move {
            while until_given_up.changed().await.is_ok() {}
            drop(self);
        });
        let lines = stream::iter([granted]).chain(lost).chain(end.filter_map(async |()| None));
        let body = Body::from_stream(lines.map(|line| Ok::<_, Infallible>(format!("{line}\n"))));
        (StatusCode::CREATED, [(CONTENT_TYPE, "application/x-ndjson")], body).into_response()
    }
}

impl Drop for HoldSlot {
    fn drop(&mut self) {
        self.holds.all().remove(&self.id);
    }
}
