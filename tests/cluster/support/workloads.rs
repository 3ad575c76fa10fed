//! What the controller says about a SingletonWorkload, and what a Label pod says to it.

use std::time::Duration;

use super::{Scenario, Term, Value, json, secs, wait_for};

impl Scenario {
    pub fn status(&self, workload: &str) -> Value {
        self.get(&format!("sw/{workload}"))["status"].take()
    }

    /// Waits until a condition has this reason, and returns its message.
    #[track_caller]
    pub fn wait_reason(&self, workload: &str, kind: &str, reason: &str) -> String {
        wait_for(&format!("{kind} of {workload} to have the reason {reason}"), || {
            let condition = self.condition(&format!("sw/{workload}"), kind);
            (condition["reason"] == reason).then(|| condition["message"].as_str().unwrap().to_owned())
        })
    }

    /// Waits for an Event about the workload, and returns its message.
    #[track_caller]
    pub fn wait_event(&self, workload: &str, reason: &str) -> String {
        wait_for(&format!("the Event {reason} on {workload}"), || {
            let about =
                |event: &Value| event["involvedObject"]["name"] == workload && event["reason"] == reason;
            Some(self.list("event").into_iter().find(about)?["message"].as_str()?.to_owned())
        })
    }

    /// Waits until the status explains the handoff to this token in these words, and returns its gap.
    #[track_caller]
    pub fn wait_explained(&self, workload: &str, token: u64, cause: &str) -> Duration {
        let handoff = wait_for(&format!("the cause and the gap of a handoff of {workload}"), || {
            let handoffs = self.status(workload)["handoffs"].as_array()?.clone();
            let handoff = handoffs.into_iter().find(|handoff| handoff["token"] == token)?;
            (handoff["gap"].is_string() && (cause.is_empty() || handoff["cause"].is_string()))
                .then_some(handoff)
        });
        assert!(handoff["cause"].as_str().unwrap_or_default().contains(cause), "{handoff}");
        handoff["gap"].as_str().unwrap().parse::<kube::core::Duration>().unwrap().into()
    }

    /// The same, and the gap must be within 2 s of the one that was measured.
    #[track_caller]
    pub fn assert_explained(&self, successor: &Term, cause: &str, measured: Duration) {
        let gap = self.wait_explained(&successor.app, successor.token, cause);
        assert!(
            gap.abs_diff(measured) <= secs(2),
            "{}: a gap of {measured:?} is reported as {gap:?}",
            successor.app
        );
    }

    /// Waits until a gated app has been ready once. Before that, its unreadiness is taken for booting.
    #[track_caller]
    pub fn wait_warm(&self, term: &Term) {
        wait_for(&format!("{} to have been ready", term.pod), || {
            let record = self.record(&term.app);
            record["token"] == term.token && record["note"].is_null()
        });
    }

    /// A disruption budget that keeps the app's pods from being replaced after their terms.
    pub fn keep_pods(&self, app: &str) {
        let spec = json!({"maxUnavailable": 0, "selector": {"matchLabels": {"app": app}}});
        self.create("poddisruptionbudget", &json!({"metadata": {"name": app}, "spec": spec}));
    }

    /// Asks for a handoff as kubectl would, without waiting for the result.
    pub fn ask_handoff(&self, workload: &str, to: &str) {
        let object = format!("sw/{workload}");
        // Writing the same value again would change nothing.
        wait_for("the last request to be cleared", || {
            self.get(&object)["metadata"]["annotations"]["singleton.rs/handoff"] != to
        });
        self.annotate(&object, "singleton.rs/handoff", to);
    }

    /// Acknowledges for a Label pod, once its process has read the demotion and stopped.
    #[track_caller]
    pub fn acknowledge(&self, term: &Term) {
        wait_for(&format!("{} to stop", term.pod), || {
            let entries = self.journal(&term.app).entries;
            entries.iter().any(|entry| entry.token == term.token && entry.event == "stop")
        });
        self.annotate(&format!("pod/{}", term.pod), "singleton.rs/released", &term.token.to_string());
    }

    /// Fails if the operator writes anything in the namespace during `period`.
    #[track_caller]
    pub fn assert_operator_idle(&self, period: Duration) {
        let mut writes = self.requests_during(|| std::thread::sleep(period));
        writes.retain(|request| request.is_write() && request.user.ends_with(super::OPERATOR));
        assert!(writes.is_empty(), "the idle operator wrote: {writes:#?}");
    }
}
