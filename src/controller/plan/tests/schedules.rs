//! Two controllers at once, with lagging caches, restarts and writes that arrive late, among random events.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;

use super::world::World;
use crate::api::conditions::BLOCKED;
use crate::api::{Mode, names};
use crate::controller::observe::Snapshot;
use crate::controller::plan::{Memory, Write};
use crate::lease::{Holder, Reason, Record};

#[derive(Default)]
struct Controller {
    memory: Memory,
    /// How far in the history its watches of the workload, the pods and the Lease are.
    watches: [usize; 3],
    paused: bool,
}

struct Schedule {
    random: Rng,
    world: World,
    history: Vec<Snapshot>,
    controllers: [Controller; 2],
    in_flight: Vec<(usize, Snapshot, Write)>,
    /// The pods that may be acting, each with its token, and with an agent, its deadline.
    acting: BTreeMap<String, (u64, Duration)>,
    highest_token: u64,
    terms: usize,
    trace: Vec<String>,
}

impl Schedule {
    fn has_agents(&self) -> bool {
        self.world.seen.workload.spec.mode.has_agent()
    }

    fn step(&mut self) {
        let controller = self.random.usize(..2);
        match self.random.u8(..100) {
            0..40 if !self.controllers[controller].paused => self.plan(controller, false),
            40..75 if !self.in_flight.is_empty() => self.deliver(),
            75..77 => self.controllers[controller].paused = self.random.u8(..3) == 0,
            77..92 => self.cooperate(),
            92.. => self.disturb(controller),
            _ => {}
        }
        self.world.now += Duration::from_millis(self.random.u64(1..200));
        self.history.push(self.world.seen.clone());
        self.check();
    }

    fn plan(&mut self, index: usize, confirmed: bool) {
        let Controller { memory, watches, .. } = &mut self.controllers[index];
        for watch in watches.iter_mut().filter(|_| self.random.u8(..4) > 0) {
            *watch = self.history.len() - 1;
        }
        let [workload, pods, lease] = watches.map(|position| &self.history[position]);
        let seen = Snapshot {
            workload: workload.workload.clone(),
            pods: pods.pods.clone(),
            lease: lease.lease.clone(),
            confirmed,
            ..self.world.seen.clone()
        };
        if self.in_flight.len() < 12 {
            let step = self.world.plan(&seen, memory).steps.into_iter().next().unwrap_or_default();
            self.in_flight.extend(step.into_iter().map(|write| (index, seen.clone(), write)));
        }
    }

    fn deliver(&mut self) {
        let chosen = self.random.usize(..self.in_flight.len());
        if self.controllers[self.in_flight[chosen].0].paused {
            return;
        }
        let (index, basis, write) = self.in_flight.remove(chosen);
        if write == Write::Confirm {
            self.controllers[index].watches[1..].fill(self.history.len() - 1);
            return self.plan(index, basis.term() == self.world.seen.term());
        }
        self.world.apply(&basis, &write);
    }

    fn random_pod(&mut self) -> Option<String> {
        self.random.choice(&self.world.seen.pods).map(|pod| pod.name.clone())
    }

    /// What kubelets, apps and agents do in their own time.
    fn cooperate(&mut self) {
        if self.world.seen.pods.iter().filter(|pod| !pod.terminating()).count() < 3 {
            self.world.add_pod(&format!("p{}", self.history.len() + self.world.now.as_millis() as usize));
        }
        let Some(name) = self.random_pod() else { return };
        let (pod, held) = (self.world.pod(&name).clone(), self.acting.get(&name).map(|(token, _)| *token));
        if pod.terminating() && self.random.bool() {
            self.acting.remove(&name);
            self.world.end(&name);
        } else if self.has_agents() {
            self.run_agent(&name, held);
        } else if let Some(token) = held.filter(|_| pod.terminating() || pod.marks.has_role(names::DEMOTING))
        {
            self.acting.remove(&name);
            self.world.edit_pod(&name, |pod| pod.released = Some(token.to_string()));
        }
    }

    fn run_agent(&mut self, name: &str, held: Option<u64>) {
        let Some(record) = self.world.seen.record().cloned() else { return };
        let named = self.world.holder() == Some(name);
        if named && (held.is_none() || record.step_down_request().is_some()) {
            self.acting.remove(name);
            return self.world.store(record.released(Reason::Requested, 0));
        } else if named {
            self.world.store(Record { renewal: record.renewal + 1, ..record.successor() });
        } else if record.holder == Holder::Free
            && record.line.iter().any(|member| member.name == name)
            && self.world.pod(name).may_run()
        {
            self.world.claim(name);
        } else {
            return;
        }
        self.begin(name, self.world.record().token, self.world.now + self.world.record().terms.duration);
    }

    fn disturb(&mut self, controller: usize) {
        let Some(pod) = self.random_pod() else { return };
        let (event, holder) = (self.random.u8(..16), self.world.holder().map(String::from));
        let holder = holder.filter(|holder| self.world.seen.pods.iter().any(|pod| pod.name == *holder));
        self.trace.push(format!("event {event} for {pod} or controller {controller}"));
        match event {
            0..3 => self.world.terminate(&holder.unwrap_or(pod)),
            3 => self.world.terminate(&pod),
            4..6 => self.world.edit_pod(&pod, |pod| pod.ready = !pod.ready && pod.may_run()),
            6..9 => self.world.annotate(names::HANDOFF, pod),
            9 => self.world.edit_workload(|workload| workload.metadata.annotations = None),
            10 => {
                let suspend = self.random.u8(..3) == 0;
                self.world.edit_workload(|workload| workload.spec.suspend = suspend);
            }
            11 => self.controllers[controller].memory = Memory::default(),
            12 if self.random.bool() => self.world.seen.lease = None,
            // A forced deletion, which leaves the process running.
            13 if !self.world.pod(&pod).marks.finalizer => {
                self.world.seen.pods.retain(|known| known.name != pod)
            }
            _ => self.world.now += Duration::from_secs(self.random.u64(..12)),
        }
    }

    fn begin(&mut self, pod: &str, token: u64, deadline: Duration) {
        if self.acting.insert(pod.into(), (token, deadline)).is_none_or(|(before, _)| before != token) {
            self.require(token > self.highest_token, "the token did not grow");
            (self.highest_token, self.terms) = (token, self.terms + 1);
        }
    }

    fn check(&mut self) {
        self.acting.retain(|_, (_, deadline)| *deadline > self.world.now);
        for pod in self.world.seen.pods.clone().iter().filter(|pod| pod.agent.is_none()) {
            if pod.marks.has_role(names::ACTIVE) && pod.may_run() && pod.released != pod.marks.token {
                self.begin(&pod.name, pod.marks.stamp().unwrap(), Duration::MAX);
            }
        }
        let marks = self.world.seen.pods.iter().map(|pod| (&pod.name, &pod.marks.role, pod.marks.stamp()));
        let state = format!("{:?} {:?}", self.world.seen.term(), marks.collect::<Vec<_>>());
        if self.trace.last() != Some(&state) {
            self.trace.push(state);
        }
        self.require(self.acting.len() <= 1, "two pods are active");
        self.require(self.world.labelled().len() <= 1, "two pods are labelled");
    }

    fn require(&self, holds: bool, failure: &str) {
        assert!(holds, "{failure}: {:?}\n{}", self.acting, self.trace.join("\n"));
    }

    /// With the faults over, someone becomes active or the status says why not, and then nothing is written.
    fn recover(&mut self) {
        let mut memory = std::mem::take(&mut self.controllers[0].memory);
        self.world.edit_workload(|workload| workload.spec.suspend = false);
        self.world.settle(&mut memory);
        self.world.now += Duration::from_secs(400);
        self.world.add_pod("fresh");
        for _ in 0..1000 {
            self.check();
            self.world.settle(&mut memory);
            self.check();
            let active = self.acting.keys().eq(self.world.labelled()) && !self.acting.is_empty();
            if active || (!self.has_agents() && self.world.status().holding(BLOCKED).is_some()) {
                return assert!(
                    self.world.settle(&mut memory).concat().iter().all(|write| *write == Write::Confirm)
                );
            }
            self.cooperate();
            self.world.now += Duration::from_millis(300);
        }
        self.require(false, "nobody became active");
    }
}

/// `SCHEDULES=N` runs more.
fn explore(mode: Mode) {
    let count = std::env::var("SCHEDULES").map_or(300, |count| count.parse().unwrap());
    let mut terms = 0;
    for seed in 0..count {
        let world = World::new(mode, &["a", "b", "c"]);
        let mut schedule = Schedule {
            random: Rng::with_seed(seed),
            history: vec![world.seen.clone()],
            world,
            controllers: Default::default(),
            in_flight: Vec::new(),
            acting: BTreeMap::new(),
            highest_token: 0,
            terms: 0,
            trace: vec![format!("seed {seed}")],
        };
        (0..900).for_each(|_| schedule.step());
        terms += schedule.terms as u64;
        schedule.recover();
    }
    assert!(terms > 2 * count, "only {terms} terms in {count} schedules");
}

#[test]
fn label_mode_never_has_two_active_pods_or_labels() {
    explore(Mode::Label);
}

#[test]
fn with_agents_the_lease_is_never_freed_early_and_one_pod_is_labelled() {
    explore(Mode::Gate);
}
