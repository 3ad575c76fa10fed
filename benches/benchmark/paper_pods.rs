//! Pods that no kubelet runs: the benchmark writes their status, on a node that exists only in the API.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::thread;

use http::Method;
use k8s_openapi::jiff::Timestamp;

use crate::support::*;

const NODE: &str = "paper";
const WRITERS: usize = 8;

/// Runs `work` while the node exists and reports that it is well.
pub fn with_node(t: &Scenario, work: impl FnOnce()) {
    t.create("node", &json!({"metadata": {"name": NODE}, "spec": {"unschedulable": true}}));
    let (done, finished) = channel::<()>();
    thread::scope(|scope| {
        scope.spawn(move || {
            loop {
                let ready = json!({"type": "Ready", "status": "True", "lastHeartbeatTime": Timestamp::now().to_string()});
                set_status(t, "api/v1/nodes", NODE, json!({"conditions": [ready]}));
                if finished.recv_timeout(secs(10)) != Err(RecvTimeoutError::Timeout) {
                    return;
                }
            }
        });
        work();
        drop(done);
    });
}

/// Calls `work` with each number below `count`, several at a time.
pub fn for_each(count: usize, work: impl Fn(usize) + Sync) {
    let next = AtomicUsize::new(0);
    let take = || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|index| *index < count);
    thread::scope(|scope| {
        for _ in 0..WRITERS {
            scope.spawn(|| std::iter::from_fn(take).for_each(&work));
        }
    });
}

pub fn create_pending(t: &Scenario, name: &str, app: &str) {
    create(t, name, json!({"app": app}));
}

fn create(t: &Scenario, name: &str, labels: Value) {
    let containers = json!([{"name": "app", "image": "localhost/none", "command": ["none"]}]);
    let spec = json!({"nodeName": NODE, "containers": containers, "terminationGracePeriodSeconds": 3600});
    t.create("pod", &json!({"metadata": {"name": name, "labels": labels}, "spec": spec}));
}

/// The one pod of a Gate workload.
pub fn create_guarded(t: &Scenario, workload: &str) {
    create(t, workload, json!({"app": workload, "singleton.rs/workload": workload}));
    report(t, workload, "Running", json!({"running": {}}));
}

pub fn create_ready(t: &Scenario, name: &str, app: &str) {
    create_pending(t, name, app);
    report(t, name, "Running", json!({"running": {}}));
}

/// What the kubelet reports of a deleted pod whose container has exited.
pub fn report_stopped(t: &Scenario, name: &str) {
    report(t, name, "Succeeded", json!({"terminated": {"exitCode": 0, "reason": "Completed"}}));
}

fn report(t: &Scenario, name: &str, phase: &str, state: Value) {
    let ready = phase == "Running";
    let status = json!({
        "phase": phase, "conditions": [{"type": "Ready", "status": if ready { "True" } else { "False" }}],
        "containerStatuses": [{
            "name": "app", "ready": ready, "state": state, "restartCount": 0, "image": "localhost/none", "imageID": "",
        }],
    });
    set_status(t, &format!("api/v1/namespaces/{}/pods", t.namespace), name, status);
}

fn set_status(t: &Scenario, collection: &str, name: &str, status: Value) {
    let request = http::Request::builder().method(Method::PATCH).uri(format!("/{collection}/{name}/status"));
    let request = request.header("content-type", "application/merge-patch+json");
    let request = request.body(json!({"status": status}).to_string().into_bytes()).unwrap();
    t.block_on(t.client.request_text(request)).unwrap();
}
