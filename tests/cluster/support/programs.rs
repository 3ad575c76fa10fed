//! Workloads made of real programs, from the images of hack/lib/stock-images.sh.

use super::{App, Value, json};

/// Python's own HTTP server, which takes `BOOT` seconds to listen and finishes its requests when told to stop.
/// `BROKEN` makes it exit at once or fail its probes, and the paths `/exit`, `/oom` and `/hang` do it harm.
pub const PYTHON_SERVER: &str = r#"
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

pub fn http_probe(path: &str) -> Value {
    json!({"httpGet": {"path": path, "port": "http"}, "periodSeconds": 1, "timeoutSeconds": 5})
}

/// A stock image with a readiness probe, in a Deployment with the default strategy and grace period.
pub fn server(name: &str, image: &str, port: u16, ready: &str) -> App {
    App::gate(name).replicas(1).grace(30).pod(json!({"topologySpreadConstraints": null})).container(json!({
        "image": image, "imagePullPolicy": "IfNotPresent", "command": null,
        "ports": [{"name": "http", "containerPort": port}], "readinessProbe": http_probe(ready),
    }))
}

pub fn python(name: &str, boot_seconds: u32) -> App {
    let app = server(name, "python:stock", 8080, "/").env("BOOT", &boot_seconds.to_string());
    app.container(json!({"command": ["python3", "-c", PYTHON_SERVER]}))
}
