//! A planned change drops no request, however slowly the app starts.

use std::io::{Read, Write};
use std::net::{IpAddr, TcpStream};

use super::{Lineup, python, server};
use crate::support::*;

/// Such a test needs a quiet machine: on a busy one kube-proxy takes longer than a handoff waits for it.
#[track_caller]
fn assert_none_failed(outcomes: &[Outcome]) {
    assert!(outcomes[1..].iter().all(|guarded| guarded.failed == 0), "{outcomes:#?}");
}

#[test]
fn a_rollout_a_deletion_and_a_handoff_of_a_slow_server_fail_no_request() {
    let t = Scenario::alone();
    let slow = |name, replicas| python(name, 4).replicas(replicas);
    let apps = vec![
        slow("plain", 1).plain(),
        slow("guarded-1", 1),
        slow("guarded-2", 2),
        slow("routed-1", 1).routed(),
        slow("routed-2", 2).routed(),
    ];
    let lineup = Lineup::of(&t, apps);
    let outcomes = lineup.under_traffic("a rollout", || {
        lineup.release(|app| app.env("VERSION", "2"));
        lineup.settle();
    });
    assert_none_failed(&outcomes);
    assert!(outcomes.iter().all(|outcome| outcome.last_answer == "2"));
    for app in lineup.guarded() {
        let handoffs = &t.status(&app.name)["handoffs"];
        assert_eq!((handoffs.as_array().unwrap().len(), &handoffs[0]["reason"]), (1, &json!("Rollout")));
    }

    assert_none_failed(&lineup.under_traffic("a deletion and a handoff", || {
        let deleted: Vec<_> = lineup.apps.iter().map(|app| lineup.serving(app).object()).collect();
        deleted.iter().for_each(|pod| t.delete(pod));
        deleted.iter().for_each(|pod| t.wait_gone(pod));
        lineup.settle();
        let routed = wait_for("an active pod of routed-2", || t.active("routed-2"));
        t.annotate("sw/routed-2", "singleton.rs/handoff", "next");
        t.singleton("handoff guarded-2").success();
        let active = t.active("guarded-2").unwrap();
        assert!(t.http_get(&active.ips[0], 8080, "/").is_some(), "handoff returned before the app was ready");
        wait_for("the handoff of routed-2", || t.active("routed-2").is_some_and(|pod| pod.uid != routed.uid));
        lineup.settle();
    }));
}

#[test]
fn a_drain_fails_no_request_and_the_role_avoids_cordoned_nodes() {
    let t = Scenario::quiet();
    let lineup = Lineup::start(&t, |name| python(name, 2).spread(), &[3]);
    let [next, other] = &t.status("guarded-3")["line"].as_array().unwrap().clone()[..] else {
        panic!("no line")
    };
    t.kubectl(&format!("cordon {}", t.pod(next.as_str().unwrap()).node));
    wait_for("the cordoned pod to go last", || t.status("guarded-3")["line"][0] == *other);
    let outcomes = lineup.under_traffic("a drain", || {
        t.drain(&lineup.serving(&lineup.apps[1]).node);
        t.wait_reason("guarded-3", "Ready", "Active");
    });
    assert_none_failed(&outcomes);
    assert_eq!(t.status("guarded-3")["activePod"], *other);
    lineup.assert_explained("evicted", &outcomes);
}

#[test]
fn scraping_every_pod_gives_one_page() {
    let t = Scenario::shared();
    let lineup = Lineup::start(&t, |name| server(name, "prom/pushgateway:stock", 9091, "/-/ready"), &[3]);
    let has_metrics = |pod: &Pod, headers: &str| {
        let address = std::net::SocketAddr::new(pod.ips[0].parse::<IpAddr>().unwrap(), 9091);
        let (mut stream, mut page) =
            (t.on_node("n1", || TcpStream::connect(address)).unwrap(), String::new());
        let request =
            format!("GET /metrics HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\n{headers}\r\n");
        stream.write_all(request.as_bytes()).unwrap();
        stream.read_to_string(&mut page).unwrap();
        assert!(page.starts_with("HTTP/1.1 200"), "{page}");
        page.contains("pushgateway_build_info")
    };
    let pages = |headers: &str| {
        let of = |app: &App| t.pods_of(&app.name).iter().filter(|pod| has_metrics(pod, headers)).count();
        lineup.apps.iter().map(of).collect::<Vec<_>>()
    };
    assert_eq!(pages("X-Prometheus-Scrape-Timeout-Seconds: 10\r\n"), [1, 1]);
    assert_eq!(pages(""), [1, 3]);
}
