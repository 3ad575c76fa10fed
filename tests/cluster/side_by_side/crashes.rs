//! An app that dies is back no later than a plain one, and a standby holds requests while it starts.

use std::io::Write;
use std::net::{IpAddr, TcpStream};

use super::{Lineup, http_probe, python};
use crate::support::*;

/// The kubelet and kube-proxy each look once a second, so two like recoveries can differ by this much.
const POLLING: std::time::Duration = secs(3);

fn recovers_no_later(harm: &str, cause: &str, replicas: &[u32], t: &Scenario) -> Vec<Outcome> {
    let mut liveness = http_probe("/");
    liveness["initialDelaySeconds"] = 10.into();
    let limited = json!({"resources": {"limits": {"memory": "200Mi"}}, "livenessProbe": liveness});
    let lineup = Lineup::start(t, |name| python(name, 5).container(limited.clone()), replicas);
    let outcomes = lineup.under_traffic(harm, || {
        let victims: Vec<_> = lineup.apps.iter().map(|app| lineup.serving(app)).collect();
        for pod in &victims {
            let address = (pod.ips[0].parse::<IpAddr>().unwrap(), 8080);
            let mut stream = t.on_node("n1", || TcpStream::connect(address)).unwrap();
            write!(stream, "GET /{harm} HTTP/1.0\r\n\r\n").unwrap();
        }
        let has_ended = |pod: &Pod| t.try_pod(&pod.name).is_none_or(|pod| pod.restarts == 1);
        wait_for("each to be restarted or replaced", || victims.iter().all(has_ended));
    });
    assert!(outcomes[1..].iter().all(|guarded| guarded.pause < outcomes[0].pause + POLLING), "{outcomes:#?}");
    lineup.assert_explained(cause, &outcomes);
    outcomes
}

#[test]
fn after_a_crash_requests_fail_for_at_most_three_seconds_given_a_standby() {
    let outcomes = recovers_no_later("exit", "exited with code 1", &[1, 2], &Scenario::quiet());
    assert!(outcomes[2].failing_for <= secs(3), "{outcomes:#?}");
}

#[test]
fn an_app_that_runs_out_of_memory_recovers_no_later() {
    recovers_no_later("oom", "OOMKilled", &[1], &Scenario::shared());
}

#[test]
fn an_app_that_fails_its_liveness_probe_recovers_no_later() {
    recovers_no_later("hang", "the liveness probe failed", &[1, 2], &Scenario::shared());
}
