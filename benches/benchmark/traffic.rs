//! How soon a Service reaches the new pod, and how many requests a rollout fails.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use crate::report::{Report, Times};
use crate::support::*;

const ROUNDS: usize = 5;
/// Longer than kube-proxy's rate limit, so that a round does not wait for the one before it.
const REST: Duration = Duration::from_millis(2100);
const REQUEST_PAUSE: Duration = Duration::from_millis(2);
const CLIENTS: usize = 4;

struct Route {
    app: App,
    ip: String,
}

impl Route {
    fn start(t: &Scenario, name: &str, spec: Value, selector: Value) -> Self {
        let ports = json!([{"name": "http", "port": 80, "targetPort": "http"}]);
        let service = json!({"metadata": {"name": name}, "spec": {"selector": selector, "ports": ports}});
        let ip = t.create("service", &service)["spec"]["clusterIP"].as_str().unwrap().to_owned();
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

    fn failures_through_a_rollout(&self, t: &Scenario) -> String {
        let (done, began) = (AtomicBool::new(false), now());
        let client = || {
            let mut answers = Vec::new();
            while !done.load(Ordering::Relaxed) && now() - began < PATIENCE {
                answers.push(t.http_get(&self.ip, 80, "/").is_some());
                thread::sleep(5 * REQUEST_PAUSE);
            }
            answers
        };
        let answers: Vec<bool> = thread::scope(|scope| {
            let clients = [(); CLIENTS].map(|()| scope.spawn(client));
            t.roll(&self.app.owner_name());
            t.wait_settled(&self.app);
            thread::sleep(REST);
            done.store(true, Ordering::Relaxed);
            clients.into_iter().flat_map(|client| client.join().unwrap()).collect()
        });
        format!("{} of {}", answers.iter().filter(|answered| !**answered).count(), answers.len())
    }
}

pub fn measure(report: &mut Report) {
    let t = &Scenario::exclusive();
    let active = json!({"app": "label", "singleton.rs/role": "active"});
    let routes = [
        Route::start(t, "slice", json!({"service": "slice"}), Value::Null),
        Route::start(t, "label", json!({"forwardPorts": []}), active),
        Route::start(t, "relay", json!({}), json!({"app": "relay"})),
    ];
    let [slice, label] = [0, 1].map(|at| (0..ROUNDS).map(|_| routes[at].switch_time(t)).collect::<Times>());
    report.race("`spec.service` reaches the new pod", &slice, &[("a label selector", &label)]);

    let [slice, label, relay] = routes.each_ref().map(|route| route.failures_through_a_rollout(t));
    let ours = format!("`spec.service`: {slice}<br>standby forwarding: {relay}");
    report.row("Requests failed through a rollout", ours, &format!("a label selector: {label}"));
}
