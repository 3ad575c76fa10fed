//! Five minutes in which nothing should happen, while other pods take all the CPU.

use std::fs;

use crate::client_go::{self, Electors};
use crate::report::Report;
use crate::support::*;
use crate::usage::{agent_of, cpu_time, working_set_mib};

const MINUTES: u32 = 5;

pub fn measure(report: &mut Report) {
    let t = &Scenario::exclusive();
    let apps = [
        App::gate("usual").replicas(3).http(),
        App::gate("quick").replicas(3).spec(json!({"failoverTime": "1s"})),
    ];
    t.deploy(&App::gate("plain").replicas(1).http().plain());
    let [usual, _] = t.start_all(&apps);
    apps.iter().for_each(|app| t.wait_witnesses(app, 2));
    let peers = [client_go::DEFAULTS, client_go::TIGHT].map(|settings| Electors::start(t, settings));

    // It ends by itself, should the benchmark be interrupted.
    let spin =
        json!({"command": ["timeout", (MINUTES * 60 + 120).to_string(), "sh", "-c", "while :; do :; done"]});
    let hogs = App::gate("hog")
        .metadata(json!({"labels": {"singleton.rs/workload": null}}))
        .busybox()
        .container(spin);
    for index in 0..=std::thread::available_parallelism().unwrap().get() {
        t.create(
            "pod",
            &hogs
                .clone()
                .grace(0)
                .pod(json!({"restartPolicy": "Never"}))
                .pod_manifest(t, &format!("hog-{index}")),
        );
    }
    wait_for("the load", || t.pods_of("hog").iter().filter(|pod| pod.ready).count() > 1);

    let holder = t.pod(&usual.pod);
    let (agent, plain) = (agent_of(&holder), t.pods_of("plain").remove(0));
    let cpu_before = cpu_time(&agent);
    let requests = t.all_requests_during(|| std::thread::sleep(secs(60) * MINUTES));
    let core = (cpu_time(&agent) - cpu_before).div_duration_f64(secs(60) * MINUTES) * 100.0;
    let memory = working_set_mib(t, &holder) - working_set_mib(t, &plain);

    let stopped = usize::from(t.journal("quick").current().is_none());
    let failovers = t.journal("quick").terms.len() - 1 + stopped;
    let measure = format!("False failovers in {MINUTES} minutes with every core busy, `failoverTime: 1s`");
    report.row(&measure, failovers, "");

    let rate = |counts: &dyn Fn(&Request) -> bool| {
        requests.iter().filter(|request| counts(request)).count() as f64 / f64::from(MINUTES)
    };
    let on_lease = |name: &str| rate(&|request| request.resource == "leases" && request.name == name);
    let operator = rate(&|request| request.user.ends_with(OPERATOR));
    let agents = rate(&|request| {
        request.user.ends_with(&format!("{}:default", t.namespace)) && request.name != "quick"
    });
    let [defaults, tight] = peers.each_ref().map(|peer| on_lease(&peer.lease_name));
    report.row(
        "Idle API requests a minute, for one workload of three pods",
        format!("{:.0}: {operator:.0} by the operator, {agents:.1} by the workload", operator + agents),
        &format!("client-go: {defaults:.0}<br>client-go tight: {tight:.0}"),
    );

    let image = fs::metadata(concat!(env!("CARGO_MANIFEST_DIR"), "/dist/image.tar"));
    let image = image.expect("the image that `make dist` writes").len() as f64 / 1e6;
    let ours = format!("{memory:.1} MiB of working set<br>{core:.2}% of a core<br>image {image:.1} MB");
    report.row("The agent in an idle pod", ours, "");
}
