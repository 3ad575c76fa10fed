//! Never worse off than `replicas: 1`: the same things happen to a plain Deployment and to guarded ones, and
//! clients of their Services see the outcome.

mod clean_terms;
mod crashes;
mod handoffs;
mod node_loss;
mod releases;

use crate::support::programs::{http_probe, python, server};
use crate::support::*;

/// Busybox's shell in a gated container.
fn script(name: &str, script: &str) -> App {
    App::gate(name).busybox().grace(5).container(json!({"command": ["sh", "-c", script]}))
}

fn exec(script: &str) -> Value {
    json!({"exec": {"command": ["sh", "-c", script]}})
}

/// A plain one-replica Deployment, and then guarded copies of it.
struct Lineup<'a> {
    t: &'a Scenario,
    apps: Vec<App>,
}

impl<'a> Lineup<'a> {
    /// With one guarded app for each number of replicas.
    fn start(t: &'a Scenario, app: impl Fn(&str) -> App, replicas: &[u32]) -> Self {
        let guarded = replicas.iter().map(|count| app(&format!("guarded-{count}")).replicas(*count));
        Self::of(t, [app("plain").replicas(1).plain()].into_iter().chain(guarded).collect())
    }

    fn of(t: &'a Scenario, apps: Vec<App>) -> Self {
        let lineup = Self { t, apps };
        for app in &lineup.apps {
            t.expose(app);
        }
        lineup.release(|app| app);
        lineup.settle();
        lineup
    }

    fn guarded(&self) -> &[App] {
        &self.apps[1..]
    }

    fn release(&self, change: impl Fn(App) -> App) {
        self.apps.iter().for_each(|app| self.t.deploy(&change(app.clone())));
    }

    /// Waits until each has rolled out, and has nothing left to replace.
    #[track_caller]
    fn settle(&self) {
        self.apps.iter().for_each(|app| self.t.wait_steady(app));
        self.guarded().iter().for_each(|app| drop(self.t.wait_reason(&app.name, "Ready", "Active")));
    }

    /// Checks that the status gives this cause for each guarded app's latest handoff, and the pause that its
    /// clients saw.
    #[track_caller]
    fn assert_explained(&self, cause: &str, outcomes: &[Outcome]) {
        for (app, outcome) in self.guarded().iter().zip(&outcomes[1..]) {
            let token = self.t.record(&app.name)["token"].as_u64().unwrap();
            let gap = self.t.wait_explained(&app.name, token, cause);
            self.t.report(&format!("the gap in the status of {}", app.name), gap);
            // Clients also wait for their Service to follow.
            assert!(gap < outcome.pause + secs(2), "{} reports {gap:?} for {outcome:?}", app.name);
            assert!(self.t.singleton(&format!("status {}", app.name)).stdout.contains(cause));
        }
    }

    /// The pod whose app runs.
    fn serving(&self, app: &App) -> Pod {
        wait_for("a serving pod", || {
            self.t.pods_of(&app.name).into_iter().find(|pod| pod.role != "standby" && pod.ready)
        })
    }

    /// What the clients of each app saw during `steps`, and until it answered steadily again.
    #[track_caller]
    fn under_traffic(&self, what: &str, steps: impl FnOnce()) -> Vec<Outcome> {
        let clients: Vec<_> =
            self.apps.iter().map(|app| Clients::start(self.t, "n1", &app.name, millis(50))).collect();
        steps();
        let outcomes: Vec<_> = clients.into_iter().map(Clients::finish).collect();
        for (app, outcome) in self.apps.iter().zip(&outcomes) {
            self.t.report(&format!("{what}, {}", app.name), outcome);
        }
        outcomes
    }
}
