//! What a test does to the world, and asks of it.

use std::time::Duration;

use singleton_operator::lease::*;

use super::{Event, Input, Link, Links, Pod, Start, World};
use crate::parts::*;

impl World {
    /// Starts the pod's agent, in place of any that runs.
    pub fn start(&mut self, slot: usize) {
        self.kill(slot);
        self.trace(format_args!("p{slot} boots"));
        let (run, pod) = (self.unique(), &mut self.pods[slot]);
        pod.told_to_leave = false;
        pod.agent = Some(Agent::new(pod.member.clone(), run, self.admission));
        self.drive(slot);
    }

    /// The agent and its process die at once, and nobody is told.
    pub fn kill(&mut self, slot: usize) {
        let pod = &mut self.pods[slot];
        (pod.stop_at, pod.wake_at, pod.awaited, pod.frozen_until) = (None, None, None, Duration::ZERO);
        if pod.agent.take().is_some() {
            self.trace(format_args!("p{slot} dies"));
        }
    }

    /// The pod ends and its kubelet says so. Another gets its address.
    pub fn replace(&mut self, slot: usize) {
        let successor = member(slot, self.unique());
        let ended = std::mem::replace(&mut self.pods[slot].member, successor.clone());
        self.controller.line.retain(|member| member.uid != ended.uid);
        match self.operator == Some(slot) {
            true => self.controller.operator = Some(successor),
            false => self.controller.line.push(successor),
        }
        self.controller.ended.push(ended.uid);
        self.start(slot);
        self.prompt_controller();
    }

    pub fn make_operator(&mut self, slot: usize) {
        self.operator = Some(slot);
        self.list_everyone();
    }

    /// The controller puts every pod in the line, and names the operator.
    pub fn list_everyone(&mut self) {
        self.controller.line = self.pods.iter().map(|pod| pod.member.clone()).collect();
        self.controller.operator = self.operator.map(|slot| self.controller.line.remove(slot));
    }

    /// Calls the pod's elector, if it is up.
    pub fn tell(&mut self, slot: usize, call: impl FnOnce(&mut Elector)) {
        if let Some(agent) = &mut self.pods[slot].agent {
            call(&mut agent.elector);
            self.drive(slot);
        }
    }

    pub fn request_step_down(&mut self, to: Option<usize>) {
        let to = to.map(|slot| self.pods[slot].member.name.clone());
        let token = self.store.record().map_or(0, |record| record.token);
        self.controller.step_down = Some(StepDown { token, to, reason: Reason::Requested });
        self.prompt_controller();
    }

    pub fn delete_record(&mut self) {
        self.deleted_at = Some(self.now);
        self.store.content = Observation::Missing;
        self.announce();
    }

    pub fn spoil_record(&mut self) {
        self.store.content = Observation::Unreadable;
        self.announce();
    }

    pub fn put_record(&mut self, record: Record) {
        self.store.put(record);
        self.announce();
    }

    pub fn inject(&mut self, from: usize, to: usize, packet: Packet) {
        self.schedule(Duration::ZERO, Event::Input(to, Input::Packet(from, packet)));
    }

    /// Nobody reaches the store, the controller included.
    pub fn cut_store(&mut self) {
        self.pods.iter_mut().for_each(|pod| pod.links.cut_store());
        self.controller_link = Link::CUT;
    }

    /// Mends the pod's links. A new watch reports the record, but not its absence.
    pub fn mend(&mut self, slot: usize) {
        self.pods[slot].links = Links::default();
        if self.store.content != Observation::Missing {
            self.notify(slot);
        }
    }

    pub fn mend_all(&mut self) {
        (0..self.pods.len()).for_each(|slot| self.mend(slot));
        self.controller_link = Link::default();
    }

    /// When everything now on its way has arrived, and every agent has thawed.
    pub fn calm_at(&self) -> Duration {
        let last = self.events.last_key_value().map(|((at, _), _)| *at);
        self.pods.iter().map(|pod| pod.frozen_until).chain(last).fold(self.now, Duration::max)
    }

    /// The pods whose process is alive.
    pub fn running(&self) -> Vec<usize> {
        (0..self.pods.len()).filter(|slot| self.pods[*slot].runs_at(self.now)).collect()
    }

    /// The latest start, if its process is alive and has not been asked to stop.
    pub fn active(&self) -> Option<Start> {
        let content = |pod: &Pod| pod.runs_at(self.now) && pod.agent.as_ref().is_some_and(|it| !it.demoting);
        self.starts.iter().rev().copied().find(|start| content(&self.pods[start.pod]))
    }

    pub fn has_left(&self, slot: usize) -> bool {
        self.pods[slot].agent.as_ref().is_some_and(|agent| agent.elector.has_left())
    }

    pub fn record(&self) -> &Record {
        self.store.record().expect("the store holds a record")
    }

    /// Runs until the next start, which must come within `limit`.
    #[track_caller]
    pub fn next_start(&mut self, limit: Duration) -> Start {
        let count = self.starts.len();
        assert!(self.run_until(limit, |world| world.starts.len() > count), "nobody started in {limit:?}");
        self.starts[count]
    }

    /// Runs for `span`, in which the active process must not even be asked to stop.
    #[track_caller]
    pub fn run_undisturbed(&mut self, span: Duration) {
        let active = self.active();
        assert!(active.is_some(), "nobody is active");
        assert!(!self.run_until(span, |world| world.active() != active), "{active:?} was disturbed");
    }
}
