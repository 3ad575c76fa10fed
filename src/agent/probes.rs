//! A Gate agent's answers to the kubelet's probes.
//!
//! A standby passes both. In the active pod each request runs the app's own probe, so the kubelet's periods
//! and thresholds still apply. Delays and the startup probe count from the promotion.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::routing::get;
use futures::FutureExt;
use futures::future::BoxFuture;
use http::StatusCode;
use k8s_openapi::api::core::v1::Probe;
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep, sleep_until};
use tracing::warn;

use super::actions::{ActionError, Actions, seconds};
use super::lease_handle::LeaseHandle;
use crate::api::injection::Gate;

/// The API server's defaults, for a manifest that was injected offline.
const DEFAULT_PERIOD_SECONDS: i32 = 10;
const DEFAULT_FAILURE_THRESHOLD: i32 = 3;
const FIRST_TRY: Duration = Duration::from_millis(50);
const SLOWEST_TRY: Duration = Duration::from_secs(2);

/// The probes of one container. Clones share their state.
///
/// For each term, call [`started`](Self::started), then [`allowance`](Self::allowance) once postStart is over,
/// [`stopping`](Self::stopping) before preStop, and [`stopped`](Self::stopped).
#[derive(Clone)]
pub struct Probes(Arc<Shared>);

type Run = Box<dyn Fn(Probe) -> BoxFuture<'static, Result<(), ActionError>> + Send + Sync>;

struct Shared {
    run: Run,
    startup: Option<Probe>,
    readiness: Check,
    liveness: Check,
    app: watch::Sender<Option<Started>>,
}

#[derive(Clone, Copy)]
struct Started {
    since: Instant,
    passed_startup: bool,
    stopping: bool,
}

struct Check {
    name: &'static str,
    probe: Option<Probe>,
    /// Locked during a run.
    last: Mutex<Option<Finished>>,
}

struct Finished {
    at: Instant,
    result: Result<(), ActionError>,
    /// The latest conclusive verdict of this term.
    passed: bool,
}

impl Probes {
    pub fn new(gate: &Gate, actions: Actions) -> Self {
        Self::with(
            gate,
            Box::new(move |probe| {
                let actions = actions.clone();
                async move { actions.probe(&probe).await }.boxed()
            }),
        )
    }

    fn with(gate: &Gate, run: Run) -> Self {
        let check =
            |name, probe: &Option<Probe>| Check { name, probe: probe.clone(), last: Mutex::new(None) };
        Self(Arc::new(Shared {
            run,
            startup: gate.startup.clone(),
            readiness: check("readiness", &gate.readiness),
            liveness: check("liveness", &gate.liveness),
            app: watch::Sender::new(None),
        }))
    }

    /// The app's process has just been started.
    pub fn started(&self) {
        self.0.app.send_replace(Some(Started {
            since: Instant::now(),
            passed_startup: false,
            stopping: false,
        }));
    }

    /// The app is being stopped, so liveness no longer applies.
    pub fn stopping(&self) {
        self.0.app.send_modify(|app| app.iter_mut().for_each(|app| app.stopping = true));
    }

    /// The pod is a standby again. Probes in progress are abandoned.
    pub fn stopped(&self) {
        self.0.app.send_replace(None);
    }

    /// Runs the startup probe, and resolves when the app has passed it and readiness's initial delay is over.
    /// An error means that the kubelet would now restart the container. Drop the future when the app stops.
    pub async fn allowance(&self) -> Result<(), ActionError> {
        let Some(Started { since, .. }) = *self.0.app.borrow() else { return Ok(()) };
        if let Some(startup) = &self.0.startup {
            self.await_startup(startup, since).await?;
        }
        self.0.app.send_modify(|app| {
            app.iter_mut().filter(|app| app.since == since).for_each(|app| app.passed_startup = true);
        });
        if let Some(readiness) = &self.0.readiness.probe {
            sleep_until(since + initial_delay(readiness)).await;
        }
        Ok(())
    }

    /// Resolves once the app has passed its readiness probe, and the kubelet has had the time to see that.
    pub async fn first_readiness(&self) {
        let Some(probe) = &self.0.readiness.probe else { return };
        for pause in std::iter::successors(Some(FIRST_TRY), |pause| Some(SLOWEST_TRY.min(*pause * 2))) {
            sleep(pause).await;
            if (self.0.run)(probe.clone()).await.is_ok() {
                break;
            }
        }
        sleep(period(probe).saturating_mul(positive(probe.success_threshold, 1).unsigned_abs())).await;
    }

    /// Serves the kubelet's probes. Reasons go to the log, as they can hold secrets.
    pub fn router(&self, lease: &LeaseHandle) -> Router {
        let status = |passed| if passed { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
        let (readiness, liveness, lease) = (self.clone(), self.clone(), lease.status.clone());
        Router::new()
            .route("/probe/lease", get(move || std::future::ready(status(lease.borrow().has_seen_record))))
            .route("/probe/readiness", get(move || async move { status(readiness.is_ready().await) }))
            .route("/probe/liveness", get(move || async move { status(liveness.is_live().await) }))
    }

    async fn is_ready(&self) -> bool {
        let Some(app) = *self.0.app.borrow() else { return true };
        let Some(probe) = &self.0.readiness.probe else { return true };
        if !app.is_due(probe) {
            return false;
        }
        let verdict = self.check(&self.0.readiness, probe, app, |now| now.since == app.since).await;
        verdict.is_none_or(|(_, passed)| passed)
    }

    async fn is_live(&self) -> bool {
        let Some(app) = *self.0.app.borrow() else { return true };
        let Some(probe) = self.0.liveness.probe.as_ref().filter(|probe| app.is_due(probe)) else {
            return true;
        };
        let verdict = self.check(&self.0.liveness, probe, app, |now| now.since == app.since && !now.stopping);
        !matches!(verdict.await, Some((Err(ActionError::Failed(_)), _)))
    }

    /// A probe's result and the latest conclusive verdict, or nothing once the probe no longer `applies`.
    async fn check(
        &self,
        check: &Check,
        probe: &Probe,
        app: Started,
        applies: impl Fn(Started) -> bool,
    ) -> Option<(Result<(), ActionError>, bool)> {
        let asked = Instant::now();
        let run = async {
            let mut guard = check.last.lock().await;
            let last = guard.as_ref().filter(|last| last.at > app.since);
            // Those who asked during a run share its result.
            if let Some(last) = last.filter(|last| last.at > asked) {
                return (last.result.clone(), last.passed);
            }
            let result = (self.0.run)(probe.clone()).await;
            let passed = match &result {
                Err(ActionError::Inconclusive(_)) => last.is_some_and(|last| last.passed),
                conclusive => conclusive.is_ok(),
            };
            if let Err(reason) = &result
                && last.is_none_or(|last| last.result.is_ok())
            {
                warn!(%reason, "the {} probe did not pass", check.name);
            }
            *guard = Some(Finished { at: Instant::now(), result: result.clone(), passed });
            (result, passed)
        };
        let mut changes = self.0.app.subscribe();
        tokio::select! {
            biased;
            _ = changes.wait_for(|now| !now.is_some_and(&applies)).map(drop) => None,
            verdict = run => Some(verdict),
        }
    }

    async fn await_startup(&self, probe: &Probe, since: Instant) -> Result<(), ActionError> {
        let mut ticks = interval_at(since + initial_delay(probe), period(probe));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        // The first try comes at once, so it is not counted: the app is owed threshold × period.
        let mut spare = positive(probe.failure_threshold, DEFAULT_FAILURE_THRESHOLD);
        let mut warned = false;
        loop {
            ticks.tick().await;
            match (self.0.run)(probe.clone()).await {
                Ok(()) => return Ok(()),
                Err(ActionError::Inconclusive(reason)) if !warned => {
                    warned = true;
                    warn!(reason, "the startup probe cannot run");
                }
                Err(ActionError::Inconclusive(_)) => {}
                Err(failure) if spare == 0 => return Err(failure),
                Err(_) => spare -= 1,
            }
        }
    }
}

impl Started {
    fn is_due(self, probe: &Probe) -> bool {
        self.passed_startup && self.since.elapsed() >= initial_delay(probe)
    }
}

fn positive(value: Option<i32>, default: i32) -> i32 {
    value.filter(|&value| value > 0).unwrap_or(default)
}

fn period(probe: &Probe) -> Duration {
    seconds(positive(probe.period_seconds, DEFAULT_PERIOD_SECONDS))
}

fn initial_delay(probe: &Probe) -> Duration {
    seconds(probe.initial_delay_seconds.unwrap_or(0))
}

#[cfg(test)]
mod tests;
