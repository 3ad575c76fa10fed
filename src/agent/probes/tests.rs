use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::{Value, json};
use tokio::task::JoinHandle;

use super::*;

const RUN_TIME: Duration = Duration::from_millis(100);

/// An app whose every probe takes [`RUN_TIME`] and gives the result that the test last set.
struct Fixture {
    probes: Probes,
    result: watch::Sender<Result<(), ActionError>>,
    runs: Arc<AtomicU32>,
}

impl Fixture {
    fn failing(gate: Value) -> Self {
        let (result, current) = watch::channel(Err(ActionError::Failed("down".into())));
        let runs = Arc::new(AtomicU32::new(0));
        let counter = runs.clone();
        let run: Run = Box::new(move |_| {
            counter.fetch_add(1, Ordering::Relaxed);
            let result = current.borrow().clone();
            sleep(RUN_TIME).map(|()| result).boxed()
        });
        Self { probes: Probes::with(&serde_json::from_value(gate).unwrap(), run), result, runs }
    }

    /// Begins a term.
    fn promote(&self, is_on_trial: bool) -> JoinHandle<ActionError> {
        self.probes.started();
        let probes = self.probes.clone();
        tokio::spawn(async move { probes.run(is_on_trial).await })
    }

    fn set(&self, result: Result<(), ActionError>) {
        drop(self.result.send_replace(result));
    }

    async fn seconds_until_ready_is(&self, wanted: bool) -> u64 {
        let (began, mut health) = (Instant::now(), self.probes.health());
        health.wait_for(|app| app.as_ref().is_some_and(|app| app.is_ready == wanted)).await.unwrap();
        began.elapsed().as_secs()
    }

    async fn with_liveness_probe() -> Self {
        let app = Self::failing(json!({"liveness": {}}));
        app.promote(false);
        app.seconds_until_ready_is(true).await;
        app
    }
}

#[tokio::test(start_paused = true)]
async fn delays_count_from_each_promotion() {
    let app = Fixture::failing(
        json!({"readiness": {"initialDelaySeconds": 5}, "liveness": {"initialDelaySeconds": 9}}),
    );
    for _ in 0..2 {
        sleep(Duration::from_secs(3600)).await;
        assert_eq!((app.probes.is_ready(), app.probes.is_live().await), (None, true));
        app.set(Ok(()));
        app.promote(false);
        assert_eq!(app.seconds_until_ready_is(true).await, 5);
        app.set(Err(ActionError::Failed("down".into())));
        assert!(app.probes.is_live().await);
        sleep(Duration::from_secs(4)).await;
        assert!(!app.probes.is_live().await);
        // Three failures, ten seconds apart.
        assert_eq!(app.seconds_until_ready_is(false).await, 26);
        app.probes.stopped();
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_app_gets_its_whole_startup_allowance_and_no_more() {
    let startup = json!({"initialDelaySeconds": 3, "periodSeconds": 2, "failureThreshold": 5});
    for (boot_seconds, starts) in [(12, true), (14, false)] {
        let app = Fixture::failing(json!({"startup": startup, "readiness": {}, "liveness": {}}));
        let failure = app.promote(false);
        sleep(Duration::from_secs(boot_seconds)).await;
        assert_eq!((app.probes.is_ready(), app.probes.is_live().await), (Some(false), true));
        app.set(Ok(()));
        sleep(Duration::from_secs(1)).await;
        assert_eq!((app.probes.is_ready(), failure.is_finished()), (Some(starts), !starts));
    }
}

#[tokio::test(start_paused = true)]
async fn an_app_without_probes_is_ready_once_it_listens_and_proven_once_it_has_stayed_up() {
    for (ports, listens, is_on_trial, seconds) in [
        (json!([]), false, false, 0),
        (json!([]), false, true, PROOF_TIME.as_secs()),
        (json!([80]), true, false, 0),
        (json!([80]), false, false, LISTEN_WAIT.as_secs()),
    ] {
        let app = Fixture::failing(json!({"forwardPorts": ports}));
        if listens {
            app.set(Ok(()));
        }
        app.promote(is_on_trial);
        assert_eq!(app.seconds_until_ready_is(true).await, seconds, "{ports} {listens} {is_on_trial}");
    }
}

#[tokio::test(start_paused = true)]
async fn requests_during_a_run_share_it() {
    let app = Fixture::with_liveness_probe().await;
    let answers = futures::future::join_all((0..50).map(|_| app.probes.is_live())).await;
    assert_eq!((answers, app.runs.load(Ordering::Relaxed)), (vec![false; 50], 1));
}

#[tokio::test(start_paused = true)]
async fn a_demotion_does_not_fail_the_probe_in_progress() {
    for demote in [Probes::stopping, Probes::stopped] {
        let app = Fixture::with_liveness_probe().await;
        assert!(tokio::join!(app.probes.is_live(), sleep(RUN_TIME / 2).map(|()| demote(&app.probes))).0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_cannot_run_changes_nothing() {
    let app = Fixture::failing(json!({"readiness": {}, "liveness": {}}));
    app.promote(false);
    let broken = Err(ActionError::Inconclusive("no such file".into()));
    for (result, is_ready) in [(broken.clone(), false), (Ok(()), true), (broken, true)] {
        app.set(result);
        sleep(Duration::from_secs(60)).await;
        assert_eq!((app.probes.is_ready(), app.probes.is_live().await), (Some(is_ready), true));
    }
}
