//! What processes and pods use of the machine.

use std::fs;
use std::time::Duration;

use crate::support::*;

/// The ids of the agent's two processes.
pub fn agent_of(pod: &Pod) -> Vec<i32> {
    let agents = pod.processes().into_iter().filter(|process| process.command.starts_with("/.singleton"));
    agents.map(|agent| agent.pid).collect()
}

/// Of all the threads of these processes.
pub fn cpu_time(pids: &[i32]) -> Duration {
    let threads = pids.iter().flat_map(|pid| fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten());
    let stats = threads.filter_map(|thread| fs::read_to_string(thread.path().join("schedstat")).ok());
    Duration::from_nanos(stats.map(|stat| stat.split(' ').next().unwrap().parse::<u64>().unwrap()).sum())
}

/// The sum of a figure in these processes' status, such as `RssAnon:`.
pub fn status_mib(pids: &[i32], key: &str) -> f64 {
    let kib = |pid| {
        let text = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        let line = text.lines().find_map(|line| line.strip_prefix(key)).unwrap();
        line.trim().trim_end_matches(" kB").parse::<f64>().unwrap()
    };
    pids.iter().map(kib).sum::<f64>() / 1024.0
}

/// As the kubelet reports it, and as it counts for an eviction.
pub fn working_set_mib(t: &Scenario, pod: &Pod) -> f64 {
    let summary = t.kubectl(&format!("get --raw /api/v1/nodes/{}/proxy/stats/summary", pod.node));
    let summary: Value = serde_json::from_str(&summary).unwrap();
    let stats = summary["pods"].as_array().unwrap().iter().find(|stats| stats["podRef"]["uid"] == pod.uid);
    stats.unwrap()["memory"]["workingSetBytes"].as_f64().unwrap() / f64::from(1 << 20)
}
