//! Measures the operator beside its peers on a real cluster. Run it with `make bench`.
//!
//! Arguments choose sections. Only a run of all of them rewrites the figures in docs/performance.md.

#[path = "../../tests/cluster/support/mod.rs"]
pub mod support;

mod adoption;
mod busy;
mod chart;
mod client_go;
mod handoff;
mod node_loss;
mod paper_pods;
mod primitives;
mod programs;
mod recorder;
mod relay;
mod report;
mod scale;
#[cfg(all(feature = "redis", feature = "postgres", feature = "etcd", feature = "zookeeper"))]
mod stores;
mod traffic;
mod usage;

use report::Report;

type Section = fn(&mut Report);

/// `scale` is last, because it leaves the cluster full.
const SECTIONS: &[(&str, Section)] = &[
    ("handoff", handoff::measure),
    ("programs", programs::measure),
    ("adoption", adoption::measure),
    ("relay", relay::measure),
    ("traffic", traffic::measure),
    ("primitives", primitives::measure),
    #[cfg(all(feature = "redis", feature = "postgres", feature = "etcd", feature = "zookeeper"))]
    ("stores", stores::measure),
    ("node-loss", node_loss::measure),
    ("busy", busy::measure),
    ("scale", scale::measure),
];

fn main() {
    let _ = singleton_operator::tls::provider().install_default();
    let chosen: Vec<String> = std::env::args().skip(1).collect();
    let names: Vec<_> = SECTIONS.iter().map(|(name, _)| *name).collect();
    assert!(chosen.iter().all(|name| names.contains(&name.as_str())), "the sections are {names:?}");

    let mut report = Report::default();
    report.row("One Lease write", handoff::lease_write(&support::Scenario::exclusive()), "");
    let mut failed = Vec::new();
    for (name, section) in SECTIONS {
        if chosen.is_empty() || chosen.iter().any(|chosen| chosen == name) {
            // A scenario's namespace is named after its thread.
            let thread = std::thread::Builder::new().name((*name).into());
            let outcome = std::thread::scope(|scope| {
                thread.spawn_scoped(scope, || section(&mut report)).unwrap().join()
            });
            if outcome.is_err() {
                report.row(&format!("Section `{name}`"), "**failed**", "");
                failed.push(name);
            }
        }
    }
    println!("\n{}", report.table());
    if chosen.is_empty() {
        report.publish();
    }
    assert!(failed.is_empty(), "these sections failed: {failed:?}");
}
