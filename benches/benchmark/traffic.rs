//! How soon a Service reaches the new pod, and how many requests a rollout fails.

use std::thread;
use std::time::Duration;

use crate::report::{Report, Times};
use crate::support::programs::python;
use crate::support::*;

const ROUNDS: usize = 5;
/// Longer than kube-proxy's rate limit, so that a round does not wait for the one before it.
const REST: Duration = Duration::from_millis(2100);
const REQUEST_PAUSE: Duration = Duration::from_millis(2);

struct Route {
    app: App,
    ip: String,
}

impl Route {
    fn start(t: &Scenario, name: &str, spec: Value, selector: Value) -> Self {
        let ip = t.create_service(name, selector);
        let app = App::gate(name).http().replicas(3).spec(spec);
        t.start(&app);
        wait_for("the Service to answer", || t.http_get(&ip, 80, "/"));
        Self { app, ip }
    }

    /// From the new process's start to its first answer through the Service.
    fn switch_time(&self, t: &Scenario) -> Duration {
        let old = t.wait_settled(&self.app);
        thread::sleep(REST);
        t.annotate(&format!("sw/{}", self.app.name), "singleton.rs/handoff", "next");
        let asked = now();
        // A request that kube-proxy drops must not hold up the next, so each has its own thread.
        let answered = std::sync::OnceLock::new();
        thread::scope(|scope| {
            while answered.get().is_none() {
                assert!(now() - asked < secs(10), "the Service never reached the new pod");
                scope.spawn(|| {
                    if t.http_get(&self.ip, 80, "/").is_some_and(|body| !body.starts_with(&old.pod)) {
                        answered.get_or_init(now);
                    }
                });
                thread::sleep(REQUEST_PAUSE);
            }
        });
        answered.get().unwrap().saturating_sub(t.wait_successor(&old).start)
    }
}

/// Of a server that finishes its requests when it is told to stop, which the test app does not.
fn failures_through_a_rollout(t: &Scenario, name: &str, spec: Value, selector: Value) -> String {
    let app = python(name, 0).replicas(3).spec(spec);
    t.create_service(name, selector);
    t.deploy(&app);
    t.wait_steady(&app);
    let clients = Clients::start(t, "n1", name, 2 * REQUEST_PAUSE);
    t.roll(&app.owner_name());
    t.wait_steady(&app);
    thread::sleep(REST);
    let Outcome { failed, sent, .. } = clients.finish();
    format!("{failed} of {sent}")
}

pub fn measure(report: &mut Report) {
    let t = &Scenario::exclusive();
    let (unrelayed, active) =
        (|| json!({"forwardPorts": []}), |app| json!({"app": app, "singleton.rs/role": "active"}));
    let routes = [
        Route::start(t, "slice", json!({"service": "slice"}), Value::Null),
        Route::start(t, "label", unrelayed(), active("label")),
    ];
    let [slice, label] = routes.map(|route| (0..ROUNDS).map(|_| route.switch_time(t)).collect::<Times>());
    report.race("`spec.service` reaches the new pod", &slice, &[("a label selector", &label)]);

    let slice = failures_through_a_rollout(t, "routed", json!({"service": "routed"}), Value::Null);
    let label = failures_through_a_rollout(t, "selected", unrelayed(), active("selected"));
    let relay = failures_through_a_rollout(t, "relayed", json!({}), json!({"app": "relayed"}));
    let ours = format!("`spec.service`: {slice}<br>standby forwarding: {relay}");
    report.row("Requests failed through a rollout", ours, &format!("a label selector: {label}"));
}
