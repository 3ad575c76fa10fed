//! One workload's objects, with the API server's rules for conditional writes and finalizers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

use crate::api::{Mode, SingletonWorkload, SingletonWorkloadSpec, SingletonWorkloadStatus, names};
use crate::controller::observe::{
    Agent, BindingView, LeaseView, Life, ManagedPod, NamedPort, PodView, RoleView, SliceView, Snapshot,
};
use crate::controller::plan::{Clock, Memory, Plan, Write, line, plan};
use crate::lease::{Moment, Record, Terms, Version};

const NAME: &str = "w";
const EPOCH_SECOND: i64 = 1_800_000_000;

#[derive(Clone)]
pub struct World {
    /// What a controller with a current cache observes.
    pub seen: Snapshot,
    pub now: Duration,
    version: u64,
}

impl World {
    pub fn new(mode: Mode, pods: &[&str]) -> Self {
        let mut workload = SingletonWorkload::new(NAME, SingletonWorkloadSpec::new(mode));
        (workload.metadata.uid, workload.metadata.namespace) = (Some("uid".into()), Some("n".into()));
        let seen = Snapshot {
            workload: Arc::new(workload),
            pods: Vec::new(),
            contested: Vec::new(),
            unlabelled: Vec::new(),
            lost_nodes: BTreeMap::new(),
            zones: BTreeMap::new(),
            cordoned: Default::default(),
            reachability: BTreeMap::new(),
            replicas: None,
            accounts: BTreeMap::new(),
            missing_accounts: Vec::new(),
            lease: None,
            role: None,
            binding: None,
            service: None,
            service_rival: None,
            slices: [None, None],
            confirmed: false,
        };
        let mut world = Self { seen, now: Duration::ZERO, version: 0 };
        pods.iter().for_each(|name| world.add_pod(name));
        world
    }

    fn next_version(&mut self) -> String {
        self.version += 1;
        self.version.to_string()
    }

    pub fn clock(&self) -> Clock {
        let wall = Timestamp::from_second(EPOCH_SECOND).unwrap() + self.now;
        Clock { now: Moment(self.now), wall, entropy: self.version + 1 }
    }

    /// A Ready pod, on a node of its own name.
    pub fn add_pod(&mut self, name: &str) {
        let version = self.next_version();
        let has_agent = self.seen.workload.spec.mode.has_agent();
        let view = PodView {
            name: name.into(),
            uid: format!("{name}-{version}"),
            addresses: [format!("10.0.0.{}", self.version % 256), format!("fd00::{}", self.version % 256)]
                .map(|address| address.parse().unwrap())
                .into(),
            version,
            created: self.clock().wall,
            owner: Some("StatefulSet/w".into()),
            node: Some(name.into()),
            service_account: "default".into(),
            ports: vec![NamedPort { name: "http".into(), protocol: "TCP".into(), number: 8080 }],
            life: Life::Running,
            ready: true,
            is_agent_running: has_agent,
            agent: has_agent.then(|| Agent { workload: NAME.into(), port: 9747, gate: None }),
            ..PodView::default()
        };
        self.seen.pods.push(ManagedPod { view: Arc::new(view), selected: true });
    }

    pub fn pod(&self, name: &str) -> &PodView {
        self.seen.pods.iter().find(|pod| pod.name == name).unwrap()
    }

    pub fn edit_pod(&mut self, name: &str, edit: impl FnOnce(&mut PodView)) {
        let version = self.next_version();
        let pod = Arc::make_mut(&mut self.seen.pods.iter_mut().find(|pod| pod.name == name).unwrap().view);
        edit(pod);
        pod.version = version;
        self.seen.pods.retain(|pod| pod.marks.finalizer || !pod.terminating() || pod.may_run());
    }

    pub fn terminate(&mut self, name: &str) {
        let deadline = self.clock().wall + Duration::from_secs(30);
        self.edit_pod(name, |pod| pod.deleted = pod.deleted.or(Some(deadline)));
    }

    pub fn end(&mut self, name: &str) {
        self.edit_pod(name, |pod| (pod.life, pod.ready) = (Life::Ended, false));
    }

    pub fn edit_workload(&mut self, edit: impl FnOnce(&mut SingletonWorkload)) {
        let version = self.next_version();
        let workload = Arc::make_mut(&mut self.seen.workload);
        edit(workload);
        workload.metadata.resource_version = Some(version);
    }

    pub fn annotate(&mut self, name: &str, value: impl ToString) {
        self.edit_workload(|workload| {
            drop(workload.annotations_mut().insert(name.into(), value.to_string()))
        });
    }

    pub fn delete_workload(&mut self) {
        let now = Time(self.clock().wall);
        self.edit_workload(|workload| workload.metadata.deletion_timestamp = Some(now));
    }

    pub fn record(&self) -> &Record {
        self.seen.record().unwrap()
    }

    pub fn store(&mut self, record: Record) {
        let version = self.next_version();
        let (uid, owner) = self
            .seen
            .lease
            .as_ref()
            .map_or((version.clone(), None), |old| (old.uid.clone(), old.owner.clone()));
        let expected = Version(version.clone());
        self.seen.lease = Some(Arc::new(LeaseView {
            uid,
            version,
            expected,
            workload: NAME.into(),
            owner,
            namespace_uid: self.seen.lease.as_ref().and_then(|old| old.namespace_uid.clone()),
            record: Ok(record),
        }));
    }

    /// What the pod's agent does when its turn comes.
    pub fn claim(&mut self, name: &str) {
        let (record, wall) = (self.record(), self.clock().wall.as_millisecond().unsigned_abs());
        let terms = Terms::plain(record.timings.lease_duration);
        self.store(record.claimed(line::listing(self.pod(name)), 1, terms, wall).unwrap());
    }

    pub fn holder(&self) -> Option<&str> {
        self.seen.record()?.member().map(|holder| holder.name.as_str())
    }

    pub fn labelled(&self) -> Vec<&str> {
        self.seen.pods.iter().filter(|pod| pod.marks.labelled_active()).map(|pod| pod.name.as_str()).collect()
    }

    pub fn status(&self) -> &SingletonWorkloadStatus {
        self.seen.workload.status.as_ref().unwrap()
    }

    pub fn reason(&self, condition: &str) -> &str {
        &self.status().condition(condition).unwrap().reason
    }

    /// Carries out a write that was planned on `basis`, unless its precondition fails.
    pub fn apply(&mut self, basis: &Snapshot, write: &Write) {
        let lease_version = |seen: &Snapshot| seen.lease.as_ref().map(|lease| lease.version.clone());
        let same_lease = lease_version(basis) == lease_version(&self.seen);
        let same_workload = basis.workload.resource_version() == self.seen.workload.resource_version();
        let unchanged = |pod: &PodView| self.seen.pods.iter().any(|known| known.version == pod.version);
        let (workload, owner) = (NAME.to_owned(), self.seen.workload.uid());
        match write.clone() {
            Write::Lease(write) if same_lease => {
                self.store(write.record);
                let lease = Arc::make_mut(self.seen.lease.as_mut().unwrap());
                (lease.owner, lease.namespace_uid) = (owner.filter(|_| write.owned), write.namespace_uid);
            }
            Write::DeleteLease if same_lease => self.seen.lease = None,
            Write::Pod(write) if unchanged(&write.pod) => self.edit_pod(&write.pod.name, |pod| {
                assert!(
                    pod.marks.finalizer || !write.marks.finalizer || !pod.terminating(),
                    "too late for a finalizer"
                );
                pod.marks = write.marks;
                pod.released.take_if(|_| write.clear_released);
            }),
            Write::Evict(pod) | Write::DeletePod(pod, _) if unchanged(&pod) => self.terminate(&pod.name),
            Write::Readiness(pod, ready) if unchanged(&pod) => {
                self.edit_pod(&pod.name, |pod| (pod.ready, pod.is_taken_out) = (ready, !ready))
            }
            Write::Role(rules) => self.seen.role = Some(Arc::new(RoleView { workload, owner, rules })),
            Write::Binding(subjects) => {
                self.seen.binding = Some(Arc::new(BindingView { workload, owner, subjects }))
            }
            Write::Slice(family, route) => {
                let version = self.next_version();
                self.seen.slices[family] =
                    route.map(|route| Arc::new(SliceView { version, workload, owner, route }));
            }
            Write::Workload(edit) if same_workload => self.edit_workload(|workload| {
                if let Some(wanted) = edit.finalizer {
                    *workload.finalizers_mut() =
                        Vec::from_iter(wanted.then(|| names::WORKLOAD_FINALIZER.into()));
                }
                for (name, value) in edit.annotations {
                    workload.annotations_mut().remove(name);
                    workload.annotations_mut().extend(value.map(|value| (name.into(), value)));
                }
            }),
            Write::Status(status, _) if same_workload => {
                self.edit_workload(|workload| workload.status = Some(*status))
            }
            _ => {}
        }
    }

    /// Runs one controller with a current cache until it has nothing to do, and returns its steps.
    pub fn settle(&mut self, memory: &mut Memory) -> Vec<Vec<Write>> {
        let (mut steps, mut confirmed) = (Vec::new(), false);
        loop {
            let seen = Snapshot { confirmed, ..self.seen.clone() };
            let Some(step) = self.plan(&seen, memory).steps.into_iter().next() else { return steps };
            assert!(steps.len() < 20, "the plans do not converge: {:?}", &steps[16..]);
            confirmed = step.contains(&Write::Confirm);
            step.iter().for_each(|write| self.apply(&seen, write));
            steps.push(step);
        }
    }

    /// Reads, and the creation of the Secret, are taken to succeed.
    pub fn plan(&self, seen: &Snapshot, memory: &mut Memory) -> Plan {
        let (clock, now) = (self.clock(), Some(self.clock().now));
        memory.confirmed_at = now.filter(|_| seen.confirmed).or(memory.confirmed_at);
        (memory.secret_seen_at, memory.namespace_uid) = (now, Some("namespace".into()));
        plan(seen, memory, clock)
    }
}

/// A world and its one controller.
pub struct Bench {
    pub world: World,
    pub memory: Memory,
}

impl Bench {
    /// With the first pod active.
    pub fn active(mode: Mode, pods: &[&str]) -> Self {
        let mut bench = Self { world: World::new(mode, pods), memory: Memory::default() };
        bench.after(0);
        if mode.has_agent() {
            bench.claim(pods[0]);
            bench.after(0);
        }
        assert_eq!(bench.labelled(), pods[..1]);
        bench
    }

    /// Lets the controller work now, and again after the time has passed.
    pub fn after(&mut self, seconds: u64) -> Vec<Vec<Write>> {
        let mut steps = self.world.settle(&mut self.memory);
        self.world.now += Duration::from_secs(seconds);
        steps.extend(self.world.settle(&mut self.memory));
        steps
    }
}

impl std::ops::Deref for Bench {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

impl std::ops::DerefMut for Bench {
    fn deref_mut(&mut self) -> &mut World {
        &mut self.world
    }
}
