//! A gated app's probes, and the agent's answers to the kubelet's.
//!
//! The agent runs the startup and readiness probes by itself, counting from the promotion, and the kubelet
//! asks it for the verdict every second. The liveness probe runs whenever the kubelet asks.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::routing::get;
use futures::FutureExt;
use futures::future::BoxFuture;
use http::StatusCode;
use k8s_openapi::api::core::v1::{Probe, TCPSocketAction};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tracing::warn;

use super::actions::{ActionError, Actions, without_output};
use super::lease_handle::LeaseHandle;
use crate::api::injection::Gate;
use crate::api::probe_times::{LISTEN_WAIT, ProbeTimes};

/// While the app starts, clients are waiting, so it is probed this often at first and less often later.
const QUICKEST_TRY: Duration = Duration::from_millis(10);
const SLOWEST_TRY: Duration = Duration::from_secs(1);
/// How long an app without a probe must stay up to prove its revision.
const PROOF_TIME: Duration = Duration::from_secs(3);

/// The probes of one container. Clones share their state.
///
/// For each term, call [`started`](Self::started), then [`run`](Self::run) once postStart is over,
/// [`stopping`](Self::stopping) before preStop, and [`stopped`](Self::stopped).
#[derive(Clone)]
pub struct Probes(Arc<Shared>);

type Run = Box<dyn Fn(Probe) -> BoxFuture<'static, Result<(), ActionError>> + Send + Sync>;

struct Shared {
    run: Run,
    settings: Gate,
    /// When the latest liveness probe ended, and how. Locked during a run.
    liveness: Mutex<Option<(Instant, Result<(), ActionError>)>>,
    app: watch::Sender<Option<AppHealth>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct AppHealth {
    since: Instant,
    passed_startup: bool,
    pub has_been_ready: bool,
    pub is_ready: bool,
    /// What the liveness probe said, if it failed when it last ran.
    pub liveness_problem: Option<String>,
    stopping: bool,
    /// The latest failure of a startup or readiness probe, until the app is ready.
    pub problem: Option<String>,
}

impl AppHealth {
    pub fn worst_problem(&self) -> Option<String> {
        let problem = self.liveness_problem.as_ref().or(self.problem.as_ref().filter(|_| !self.is_ready));
        problem.map(|problem| without_output(problem).into())
    }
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
        let (liveness, app) = (Mutex::new(None), watch::Sender::new(None));
        Self(Arc::new(Shared { run, settings: gate.clone(), liveness, app }))
    }

    /// The app's process has just been started.
    pub fn started(&self) {
        self.0.app.send_replace(Some(AppHealth {
            since: Instant::now(),
            passed_startup: false,
            has_been_ready: false,
            is_ready: false,
            liveness_problem: None,
            stopping: false,
            problem: None,
        }));
    }

    /// The app is being stopped, so it is not judged any more. The pod stays in its Services, to hold new
    /// connections for the successor.
    pub fn stopping(&self) {
        self.update(|app| app.stopping = true);
    }

    /// The pod is a standby again. Probes in progress are abandoned.
    pub fn stopped(&self) {
        self.0.app.send_replace(None);
    }

    pub fn health(&self) -> watch::Receiver<Option<AppHealth>> {
        self.0.app.subscribe()
    }

    /// Follows the app's readiness until it is stopping. It resolves only if the startup probe has failed,
    /// when the kubelet would restart the container.
    pub async fn run(&self, is_on_trial: bool) -> ActionError {
        let mut health = self.health();
        tokio::select! {
            biased;
            _ = health.wait_for(|app| app.as_ref().is_none_or(|app| app.stopping)).map(drop) => {}
            Err(failure) = self.follow(is_on_trial) => return failure,
        }
        std::future::pending().await
    }

    async fn follow(&self, is_on_trial: bool) -> Result<(), ActionError> {
        let Some(since) = self.0.app.borrow().as_ref().map(|app| app.since) else { return Ok(()) };
        let Gate { startup, readiness, .. } = &self.0.settings;
        if let Some(probe) = startup {
            let times = ProbeTimes::of(probe);
            sleep_until(since + times.initial_delay).await;
            self.first_success("startup", probe, Some(since + times.allowance())).await?;
        }
        self.update(|app| app.passed_startup = true);
        let Some(probe) = readiness else {
            if startup.is_none() {
                let _ = timeout(LISTEN_WAIT, self.first_listener()).await;
                if is_on_trial {
                    sleep_until(since + PROOF_TIME).await;
                }
            }
            self.set_ready(true);
            return Ok(());
        };

        let times = ProbeTimes::of(probe);
        sleep_until(since + times.initial_delay).await;
        self.first_success("readiness", probe, None).await?;
        let (mut passed, mut streak) = (true, 1_u32);
        loop {
            if streak >= if passed { times.successes } else { times.failures } {
                self.set_ready(passed);
            }
            sleep(times.period).await;
            match self.attempt("readiness", probe).await {
                Err(ActionError::Inconclusive(_)) => {}
                result if result.is_ok() == passed => streak = streak.saturating_add(1),
                result => (passed, streak) = (result.is_ok(), 1),
            }
        }
    }

    /// Fails if the probe does so at or after `limit`.
    async fn first_success(
        &self,
        name: &str,
        probe: &Probe,
        limit: Option<Instant>,
    ) -> Result<(), ActionError> {
        let began = Instant::now();
        loop {
            let tried = Instant::now();
            match self.attempt(name, probe).await {
                Err(ActionError::Failed(_)) if limit.is_none_or(|limit| tried < limit) => {}
                Err(ActionError::Inconclusive(_)) => {}
                verdict => return verdict,
            }
            // A costly probe must leave the processor to the app.
            sleep(retry_pause(began).max(tried.elapsed() * 4).min(ProbeTimes::of(probe).period)).await;
        }
    }

    async fn first_listener(&self) {
        let (began, ports) = (Instant::now(), &self.0.settings.forward_ports);
        for &port in ports.iter().cycle() {
            let tcp = TCPSocketAction { host: None, port: IntOrString::Int(port.into()) };
            if (self.0.run)(Probe { tcp_socket: Some(tcp), ..Probe::default() }).await.is_ok() {
                return;
            } else if Some(&port) == ports.last() {
                sleep(retry_pause(began)).await;
            }
        }
    }

    async fn attempt(&self, name: &str, probe: &Probe) -> Result<(), ActionError> {
        let result = (self.0.run)(probe.clone()).await;
        let problem = result.as_ref().err().map(|cause| format!("the {name} probe failed: {cause}"));
        self.update(|app| {
            if let (None, Some(problem)) = (&app.problem, &problem) {
                warn!("{problem}");
            }
            app.problem = problem;
        });
        result
    }

    pub fn set_ready(&self, is_ready: bool) {
        self.update(|app| (app.is_ready, app.has_been_ready) = (is_ready, app.has_been_ready || is_ready));
    }

    fn update(&self, change: impl FnOnce(&mut AppHealth)) {
        self.0.app.send_if_modified(|app| {
            let before = app.clone();
            app.as_mut().map(change);
            *app != before
        });
    }

    /// Serves the kubelet's probes. Reasons go to the log, as they can hold secrets.
    pub fn router(&self, lease: &LeaseHandle) -> Router {
        let status = |passed| if passed { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
        let (readiness, liveness) = (self.clone(), self.clone());
        let (lease, standby) = (lease.status.clone(), lease.status.clone());
        let is_ready = move || readiness.is_ready().unwrap_or(standby.borrow().peers.may_be_ready);
        Router::new()
            .route("/probe/lease", get(move || std::future::ready(status(lease.borrow().has_seen_record))))
            .route("/probe/readiness", get(move || std::future::ready(status(is_ready()))))
            .route("/probe/liveness", get(move || async move { status(liveness.is_live().await) }))
    }

    /// `None` in a standby.
    fn is_ready(&self) -> Option<bool> {
        self.0.app.borrow().as_ref().map(|app| app.is_ready)
    }

    async fn is_live(&self) -> bool {
        let (Some(app), Some(probe)) = (self.0.app.borrow().clone(), &self.0.settings.liveness) else {
            return true;
        };
        if !app.passed_startup || app.since.elapsed() < ProbeTimes::of(probe).initial_delay {
            return true;
        }
        let asked = Instant::now();
        let run = async {
            let mut last = self.0.liveness.lock().await;
            // Those who asked during a run share its result.
            if let Some((_, result)) = last.as_ref().filter(|(at, _)| *at > asked) {
                return result.clone();
            }
            let result = (self.0.run)(probe.clone()).await;
            if let Err(cause) = &result
                && last.as_ref().is_none_or(|(at, last)| *at < app.since || last.is_ok())
            {
                warn!("the liveness probe failed: {cause}");
            }
            last.insert((Instant::now(), result)).1.clone()
        };
        let mut health = self.health();
        let is_over =
            |now: &Option<AppHealth>| now.as_ref().is_none_or(|now| now.since != app.since || now.stopping);
        tokio::select! {
            biased;
            _ = health.wait_for(is_over).map(drop) => true,
            result = run => {
                let failure = result.err().filter(|cause| matches!(cause, ActionError::Failed(_)));
                let is_live = failure.is_none();
                self.update(|app| app.liveness_problem = failure.map(|cause| format!("the liveness probe failed: {cause}")));
                is_live
            }
        }
    }
}

/// Half a percent of the time so far, which is then the most that probing adds to the start.
fn retry_pause(began: Instant) -> Duration {
    (began.elapsed() / 200).clamp(QUICKEST_TRY, SLOWEST_TRY)
}

#[cfg(test)]
mod tests;
