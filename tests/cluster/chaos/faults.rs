//! The faults, in lanes: one lane for the whole cluster and one for each workload, all running at once.

use std::ops::Range;
use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;
use http::Method;

use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Family {
    Planned,
    Crash,
    Network,
    Api,
    Controller,
}

/// `None` when the fault could not be made or was not seen, as when the API server is down.
type Action = fn(&mut Lane) -> Option<()>;

pub struct Kind {
    pub name: &'static str,
    pub family: Family,
    weight: usize,
    /// Whether it makes a kubelet start a container.
    costly: bool,
    action: Action,
}

const fn kind(weight: usize, family: Family, name: &'static str, action: Action) -> Kind {
    Kind { name, family, weight, costly: false, action }
}

const fn costly(weight: usize, family: Family, name: &'static str, action: Action) -> Kind {
    Kind { costly: true, ..kind(weight, family, name, action) }
}

/// With more pods than this starting or stopping, costly faults are skipped. On a slow host they would
/// otherwise outpace the kubelets, until no pod is left to take over.
const BACKLOG: usize = 4;

const CLUSTER_FAULTS: &[Kind] = &[
    kind(2, Family::Crash, "node loses power", |lane| {
        let node = lane.node();
        lane.t.power_off(&node);
        lane.hold(3..12);
        lane.t.power_on(&node);
        Some(())
    }),
    kind(3, Family::Network, "node cut off", |lane| lane.partition_node(|t, node, _| t.cut(node))),
    kind(2, Family::Network, "node loses the API", |lane| lane.partition_node(|t, node, _| t.cut_api(node))),
    kind(2, Family::Network, "node loses UDP", |lane| {
        lane.partition_node(|t, node, way| t.block_udp(node, way))
    }),
    kind(1, Family::Api, "short API outage", |lane| lane.api_outage(1..8)),
    kind(1, Family::Api, "API outage past the tolerance", |lane| lane.api_outage(21..25)),
    kind(1, Family::Planned, "drain", |lane| {
        let node = lane.node();
        // It may run out of time, which is a fault like any other.
        lane.t.try_kubectl(&format!("drain {node} --delete-emptydir-data --timeout=15s"));
        lane.t.kubectl(&format!("uncordon {node}"));
        Some(())
    }),
    kind(2, Family::Controller, "controller killed", |lane| {
        let leader = lane.t.kill_operator_leader();
        lane.hold(1..4);
        lane.t.delete(&format!("{OPERATOR_NAMESPACE}/{}", leader.object()));
        Some(())
    }),
    kind(1, Family::Controller, "controller paused", |lane| lane.pause(&lane.t.operator_leader(), 1, 5..20)),
];

const WORKLOAD_FAULTS: &[Kind] = &[
    // Gate replaces the pod that has handed off.
    costly(4, Family::Planned, "up to two handoffs", |lane| {
        ((0..2).map_while(|_| lane.hand_off()).count() > 0).then_some(())
    }),
    costly(2, Family::Planned, "holder deleted", |lane| lane.delete(&lane.holder()?.object(), Value::Null)),
    costly(1, Family::Planned, "standby deleted", |lane| {
        let standby = lane.standby()?;
        lane.delete(&standby.object(), Value::Null)
    }),
    costly(1, Family::Planned, "rollout", |lane| {
        let template = json!({"metadata": {"annotations": {"test/revision": lane.rng.u32(..).to_string()}}});
        lane.patch(&lane.app?.owner_name(), json!({"spec": {"template": template}}))
    }),
    costly(3, Family::Crash, "bad release", |lane| {
        // Only Gate tries a revision, and a StatefulSet does not replace a broken pod by itself.
        let is_tried = |app: &&App| {
            app.workload_manifest()["spec"]["mode"] == "Gate" && app.owner_name().starts_with("deployment")
        };
        let owner = lane.app.filter(is_tried)?.owner_name();
        lane.patch(&owner, release(true))?;
        lane.hold(6..12);
        lane.patch(&owner, release(false))
    }),
    costly(2, Family::Crash, "holder force-deleted", |lane| {
        lane.delete(&lane.holder()?.object(), json!({"gracePeriodSeconds": 0}))
    }),
    costly(2, Family::Crash, "app exits", |lane| lane.holder().map(|pod| lane.t.exit_app(&pod.name, 1))),
    costly(2, Family::Crash, "holder killed", |lane| lane.holder().as_ref().map(Pod::kill_containers)),
    costly(1, Family::Crash, "standby killed", |lane| lane.standby().as_ref().map(Pod::kill_containers)),
    // The second process is the one that renews.
    costly(2, Family::Crash, "agent stopped", |lane| lane.pause(&lane.holder()?, 2, 1..7)),
    costly(2, Family::Crash, "holder frozen", |lane| lane.hold_back(|process, on| process.set_frozen(on))),
    costly(2, Family::Crash, "holder throttled", |lane| {
        lane.hold_back(|process, on| process.set_throttled(on))
    }),
    kind(6, Family::Network, "holder cut off", |lane| {
        lane.partition_pod(lane.holder()?, |t, pod, _| t.cut(pod))
    }),
    kind(2, Family::Network, "standby cut off", |lane| {
        let standby = lane.standby()?;
        lane.partition_pod(standby, |t, pod, _| t.cut(pod))
    }),
    kind(2, Family::Network, "holder loses the API", |lane| {
        lane.partition_pod(lane.holder()?, |t, pod, _| t.cut_api(pod))
    }),
    kind(2, Family::Network, "holder loses UDP", |lane| {
        lane.partition_pod(lane.holder()?, |t, pod, way| t.block_udp(pod, way))
    }),
    kind(1, Family::Api, "Lease deleted", |lane| {
        // In Label mode time proves nothing, so a Lease that is lost during a handoff can need a person.
        let app = lane.app.filter(|app| app.workload_manifest()["spec"]["mode"] != "Label")?;
        lane.delete(&format!("lease/{}", app.name), Value::Null)
    }),
];

/// How the status tells of a good release whose app these faults ended, killed or held back during its trial.
pub const FAILED_TRIALS: [&str; 3] =
    ["exited with code 1.", "exited with code 137", "within the startTimeout"];

/// The patch that makes the app exit soon after each start, or takes that back.
pub fn release(is_broken: bool) -> Value {
    json!({"spec": {"template": {"metadata": {"annotations": {"test/broken": is_broken.then_some("true")}}}}})
}

pub struct Lane<'a> {
    t: &'a Scenario,
    /// `None` for the cluster's lane.
    pub app: Option<&'a App>,
    rng: Rng,
    pub faults: Vec<(&'static Kind, Range<Duration>)>,
}

impl<'a> Lane<'a> {
    pub fn new(t: &'a Scenario, app: Option<&'a App>, rng: Rng) -> Self {
        Self { t, app, rng, faults: Vec::new() }
    }

    /// Deals the faults like cards from a shuffled deck, so that a long run has every kind.
    pub fn run_until(&mut self, done: impl Fn() -> bool) {
        let (kinds, rest) =
            if self.app.is_some() { (WORKLOAD_FAULTS, 0..3) } else { (CLUSTER_FAULTS, 10..30) };
        let mut deck = Vec::new();
        while !done() {
            if deck.is_empty() {
                deck.extend(kinds.iter().flat_map(|kind| std::iter::repeat_n(kind, kind.weight)));
                self.rng.shuffle(&mut deck);
            }
            let (kind, began) = (deck.pop().unwrap(), now());
            let is_in_flux = |pod: &&Pod| pod.terminating || pod.json["status"]["phase"] == "Pending";
            if kind.costly && self.t.pods().iter().filter(is_in_flux).count() > BACKLOG {
                continue;
            }
            if (kind.action)(self).is_some() {
                self.faults.push((kind, began..now()));
            }
            self.hold(rest.clone());
            self.app.into_iter().for_each(|app| super::replace_restarted_pods(self.t, app));
        }
    }

    fn hold(&mut self, seconds: Range<u64>) {
        sleep(millis(self.rng.u64(seconds.start * 1000..seconds.end * 1000)));
    }

    fn node(&mut self) -> String {
        self.rng.choice(self.t.nodes()).unwrap()
    }

    fn holder(&self) -> Option<Pod> {
        self.t.try_pod(&self.t.journal(&self.app?.name).current()?.pod)
    }

    fn standby(&mut self) -> Option<Pod> {
        self.rng.choice(self.t.standbys(&self.app?.name))
    }

    /// Gives the handoff a moment only, so that the next fault may meet a slow one.
    fn hand_off(&self) -> Option<()> {
        let name = &self.app?.name;
        let terms = || self.t.journal(name).terms.len();
        let (before, limit) = (terms(), now() + secs(4));
        self.patch(
            &format!("sw/{name}"),
            json!({"metadata": {"annotations": {"singleton.rs/handoff": "next"}}}),
        )?;
        wait_for("the handoff or its time", || terms() > before || now() > limit);
        // A request that is made before the controller has cleared the last one is lost with it.
        sleep(millis(300));
        (terms() > before).then_some(())
    }

    fn patch(&self, object: &str, patch: Value) -> Option<()> {
        self.t.request(Method::PATCH, object, &patch).ok().map(drop)
    }

    fn delete(&self, object: &str, options: Value) -> Option<()> {
        self.t.request(Method::DELETE, object, &options).ok().map(drop)
    }

    /// Stops the pod's first or second process of ours.
    fn pause(&mut self, pod: &Pod, nth: usize, seconds: Range<u64>) -> Option<()> {
        let mut ours = pod.processes().into_iter().filter(|process| process.command.contains("/singleton "));
        let process = ours.nth(nth - 1)?;
        process.signal(Signal::SIGSTOP);
        self.hold(seconds);
        process.signal(Signal::SIGCONT);
        Some(())
    }

    /// Takes the processor from the holder's container for a while.
    fn hold_back(&mut self, set: fn(&Process, bool) -> std::io::Result<()>) -> Option<()> {
        let init = self.holder()?.processes().into_iter().next()?;
        set(&init, true).ok()?;
        self.hold(1..8);
        // An error means that the container is gone.
        let _ = set(&init, false);
        Some(())
    }

    fn api_outage(&mut self, seconds: Range<u64>) -> Option<()> {
        self.t.api_stop();
        self.hold(seconds);
        self.t.api_start();
        Some(())
    }

    fn partition_node(&mut self, cut: fn(&Scenario, &String, Direction)) -> Option<()> {
        let node = self.node();
        self.partition(&node, cut, 2..14)
    }

    fn partition_pod(&mut self, pod: Pod, cut: fn(&Scenario, &Pod, Direction)) -> Option<()> {
        pod.ips.first()?;
        self.partition(&pod, cut, 2..8)
    }

    fn partition<T: Target>(
        &mut self,
        target: &T,
        cut: fn(&Scenario, &T, Direction),
        seconds: Range<u64>,
    ) -> Option<()> {
        cut(self.t, target, self.rng.choice([Direction::In, Direction::Out, Direction::Both])?);
        self.hold(seconds);
        self.t.heal(target);
        Some(())
    }
}
