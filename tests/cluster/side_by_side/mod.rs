//! Never worse off than `replicas: 1`: the same things happen to a plain Deployment and to guarded ones, and
//! clients of their Services see the outcome.

mod clean_terms;
mod clients;
mod crashes;
mod handoffs;
mod releases;

use clients::{Clients, Outcome};

use crate::support::*;

/// Python's own HTTP server, which takes `BOOT` seconds to listen and finishes its requests when told to stop.
/// `BROKEN` makes it exit at once or fail its probes, and the paths `/exit`, `/oom` and `/hang` do it harm.
const PYTHON_SERVER: &str = r#"
import http.server, os, signal, socket, sys, threading, time
broken = os.environ.get("BROKEN")
if broken == "crash": sys.exit(3)
time.sleep(float(os.environ.get("BOOT", 0)))
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        global broken
        if self.path == "/exit": os._exit(1)
        if self.path == "/oom": b"x" * (1 << 30)
        if self.path == "/hang": broken = "hung"
        self.send_response(500 if broken else 200)
        self.end_headers()
        self.wfile.write(os.environ.get("VERSION", "1").encode())
    def log_message(self, *_): pass
class Server(http.server.ThreadingHTTPServer):
    address_family, daemon_threads, request_queue_size = socket.AF_INET6, False, 512
    def server_bind(self): http.server.socketserver.TCPServer.server_bind(self)
with Server(("::", 8080), Handler) as server:
    signal.signal(signal.SIGTERM, lambda *_: threading.Thread(target=server.shutdown).start())
    server.serve_forever(0.02)
"#;

fn http_probe(path: &str) -> Value {
    json!({"httpGet": {"path": path, "port": "http"}, "periodSeconds": 1, "timeoutSeconds": 5})
}

/// A stock image with a readiness probe, in a Deployment with the default strategy and grace period.
fn server(name: &str, image: &str, port: u16, ready: &str) -> App {
    App::gate(name).replicas(1).grace(30).pod(json!({"topologySpreadConstraints": null})).container(json!({
        "image": image, "imagePullPolicy": "IfNotPresent", "command": null,
        "ports": [{"name": "http", "containerPort": port}], "readinessProbe": http_probe(ready),
    }))
}

fn python(name: &str, boot_seconds: u32) -> App {
    let app = server(name, "python:stock", 8080, "/").env("BOOT", &boot_seconds.to_string());
    app.container(json!({"command": ["python3", "-c", PYTHON_SERVER]}))
}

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
            let ports = json!([{"port": 80, "targetPort": "http"}]);
            let spec = json!({"selector": {"app": app.name}, "ports": ports});
            t.create("service", &json!({"metadata": {"name": app.name}, "spec": spec}));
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
        for app in &self.apps {
            wait_for(&format!("{} to settle", app.name), || {
                self.t.pods_of(&app.name).iter().all(Pod::is_steady)
                    && self.t.is_rolled_out(&app.owner_name())
            });
        }
        self.guarded().iter().for_each(|app| drop(self.t.wait_reason(&app.name, "Ready", "Active")));
    }

    /// The pod whose app runs.
    fn serving(&self, app: &App) -> Pod {
        wait_for("a serving pod", || {
            self.t.pods_of(&app.name).into_iter().find(|pod| pod.role != "standby" && pod.ready)
        })
    }

    /// What the clients of each app saw during `steps`, and until it answered steadily again.
    #[track_caller]
    fn under_traffic(&self, what: &str, path: &str, steps: impl FnOnce()) -> Vec<Outcome> {
        let clients: Vec<_> = self.apps.iter().map(|app| Clients::start(self.t, &app.name, path)).collect();
        steps();
        let outcomes: Vec<_> = clients.into_iter().map(Clients::finish).collect();
        for (app, outcome) in self.apps.iter().zip(&outcomes) {
            self.t.report(&format!("{what}, {}", app.name), outcome);
        }
        outcomes
    }
}
