//! Faults of the network, the nodes and the API server. All are undone when the test ends.

use std::collections::BTreeSet;
use std::sync::PoisonError;

use super::{Pod, Process, Scenario, Signal};

/// A node's name, which needs an exclusive scenario, or a pod, which does not.
pub trait Target {
    fn harness_name(&self) -> String;
}

impl Target for str {
    fn harness_name(&self) -> String {
        self.to_owned()
    }
}

impl Target for String {
    fn harness_name(&self) -> String {
        self.clone()
    }
}

impl Target for Pod {
    fn harness_name(&self) -> String {
        assert!(!self.ips.is_empty(), "{} has no address yet", self.name);
        format!("{}/{}", self.node, self.ips.join(","))
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Direction {
    In,
    Out,
    Both,
}

pub(super) enum Undo {
    Harness(String),
    Resume(Process),
    Thaw(Process),
    Reinstall {
        image: String,
    },
    /// The node has been without the API server, so it may not be following its pods yet.
    Reconnect(String),
}

const API_START: &str = "api-start";

impl Scenario {
    /// Drops all of its packets. A pod still hears its kubelet's probes.
    #[track_caller]
    pub fn cut(&self, target: &(impl Target + ?Sized)) {
        self.disturb("cut", target, "");
    }

    #[track_caller]
    pub fn cut_api(&self, target: &(impl Target + ?Sized)) {
        self.disturb("cut-api", target, "");
    }

    /// For a node, this covers all of its pods, future ones too.
    #[track_caller]
    pub fn block_udp(&self, target: &(impl Target + ?Sized), direction: Direction) {
        self.disturb("block-udp", target, &format!("{direction:?}").to_lowercase());
    }

    #[track_caller]
    pub fn heal(&self, target: &(impl Target + ?Sized)) {
        self.undo_now(&format!("heal {}", target.harness_name()));
    }

    #[track_caller]
    pub fn power_off(&self, node: &str) {
        self.isolating(node);
        self.fault(&format!("power-off {node}"), format!("power-on {node}"));
    }

    #[track_caller]
    pub fn power_on(&self, node: &str) {
        self.undo_now(&format!("power-on {node}"));
    }

    #[track_caller]
    pub fn api_stop(&self) {
        self.nodes().iter().for_each(|node| self.isolating(node));
        self.fault("api-stop", API_START.to_owned());
    }

    /// Returns once it is ready.
    #[track_caller]
    pub fn api_start(&self) {
        self.undo_now(API_START);
    }

    /// Takes the cluster back to its last `etcd-save`, and returns once the API server is ready.
    #[track_caller]
    pub fn restore_etcd(&self) {
        self.nodes().iter().for_each(|node| self.isolating(node));
        self.harness("etcd-restore").success();
    }

    /// Undoes every fault. In an exclusive scenario it also uncordons and untaints the nodes, brings the
    /// operator back and waits until all is well.
    pub fn restore(&self) {
        let pending = std::mem::take(&mut *self.undo.lock().unwrap_or_else(PoisonError::into_inner));
        let mut isolated = BTreeSet::new();
        for undo in pending.into_iter().rev() {
            match undo {
                Undo::Harness(args) => drop(self.harness(&args).success()),
                Undo::Resume(process) => process.signal(Signal::SIGCONT),
                Undo::Reinstall { image } => self.install_operator(&image, super::CHART, ""),
                // An error means that the container is gone.
                Undo::Thaw(process) => drop(process.set_frozen(false)),
                Undo::Reconnect(node) => drop(isolated.insert(node)),
            }
        }
        if self.place.need != super::pool::Need::Shared {
            self.restore_nodes(isolated);
            self.restore_operator();
        }
    }

    pub(super) fn resume_api(&self) {
        if self.forget(API_START) {
            self.harness(API_START).success();
        }
    }

    pub(super) fn remember(&self, undo: Undo) {
        self.undo.lock().unwrap_or_else(PoisonError::into_inner).push(undo);
    }

    fn forget(&self, args: &str) -> bool {
        let mut pending = self.undo.lock().unwrap_or_else(PoisonError::into_inner);
        pending.extract_if(.., |undo| matches!(undo, Undo::Harness(known) if known == args)).count() > 0
    }

    #[track_caller]
    fn isolating(&self, node: &str) {
        self.require_exclusive();
        self.remember(Undo::Reconnect(node.into()));
    }

    #[track_caller]
    fn undo_now(&self, args: &str) {
        self.forget(args);
        self.harness(args).success();
    }

    #[track_caller]
    fn disturb(&self, verb: &str, target: &(impl Target + ?Sized), option: &str) {
        let name = target.harness_name();
        if !name.contains('/') {
            self.isolating(&name);
        }
        self.fault(&format!("{verb} {name} {option}"), format!("heal {name}"));
    }

    #[track_caller]
    fn fault(&self, args: &str, undo: String) {
        self.remember(Undo::Harness(undo));
        self.harness(args).success();
    }
}
