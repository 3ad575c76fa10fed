use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::{Value, json};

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

    async fn active() -> Self {
        let app = Self::failing(json!({"readiness": {}, "liveness": {}}));
        app.probes.started();
        app.probes.allowance().await.unwrap();
        app
    }

    fn set(&self, result: Result<(), ActionError>) {
        drop(self.result.send_replace(result));
    }

    async fn ready_and_live(&self) -> (bool, bool) {
        tokio::join!(self.probes.is_ready(), self.probes.is_live())
    }
}

#[tokio::test(start_paused = true)]
async fn delays_count_from_each_promotion() {
    let app = Fixture::failing(
        json!({"readiness": {"initialDelaySeconds": 5}, "liveness": {"initialDelaySeconds": 9}}),
    );
    for _ in 0..2 {
        sleep(Duration::from_secs(3600)).await;
        assert_eq!(app.ready_and_live().await, (true, true));
        app.probes.started();
        let promoted = Instant::now();
        app.set(Ok(()));
        assert_eq!(app.ready_and_live().await, (false, true));
        app.probes.allowance().await.unwrap();
        assert_eq!(promoted.elapsed().as_secs(), 5);
        assert_eq!(app.ready_and_live().await, (true, true));
        app.set(Err(ActionError::Failed("down".into())));
        assert_eq!(app.ready_and_live().await, (false, true));
        sleep(Duration::from_secs(4)).await;
        assert_eq!(app.ready_and_live().await, (false, false));
        app.probes.stopped();
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_app_gets_its_whole_startup_allowance_and_no_more() {
    let startup = json!({"initialDelaySeconds": 3, "periodSeconds": 2, "failureThreshold": 5});
    for (boot_seconds, verdict) in [(12, Ok(())), (14, Err(ActionError::Failed("down".into())))] {
        let app = Fixture::failing(json!({"startup": startup, "readiness": {}, "liveness": {}}));
        app.probes.started();
        let boot = async {
            sleep(Duration::from_secs(boot_seconds)).await;
            assert_eq!(app.ready_and_live().await, (false, true));
            app.set(Ok(()));
        };
        assert_eq!(tokio::join!(app.probes.allowance(), boot).0, verdict);
    }
}

#[tokio::test(start_paused = true)]
async fn requests_during_a_run_share_it() {
    let app = Fixture::active().await;
    let answers = futures::future::join_all((0..50).map(|_| app.probes.is_ready())).await;
    assert_eq!((answers, app.runs.load(Ordering::Relaxed)), (vec![false; 50], 1));
}

#[tokio::test(start_paused = true)]
async fn a_demotion_does_not_fail_the_probes_in_progress() {
    let app = Fixture::active().await;
    let drain = sleep(RUN_TIME / 2).map(|()| app.probes.stopping());
    assert_eq!(tokio::join!(app.ready_and_live(), drain).0, (false, true));
    let stop = sleep(RUN_TIME / 2).map(|()| app.probes.stopped());
    assert_eq!(tokio::join!(app.ready_and_live(), stop).0, (true, true));
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_cannot_run_changes_nothing() {
    let app = Fixture::active().await;
    let broken = Err(ActionError::Inconclusive("no such file".into()));
    for (result, answers) in [(broken.clone(), (false, true)), (Ok(()), (true, true)), (broken, (true, true))]
    {
        app.set(result);
        assert_eq!(app.ready_and_live().await, answers);
    }
}
