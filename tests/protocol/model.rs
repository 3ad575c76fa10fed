//! Every run within small bounds, explored by stateright.
//!
//! Time passes in ticks of a second. Left alone, messages arrive in order within their tick. A run may
//! depart from that a bounded number of times, in every way that [`Step`] lists and at every point. `FAULTS`
//! raises the bound.

use std::collections::VecDeque;

use singleton_operator::lease::*;
use stateright::{Checker, HasDiscoveries, Model, Property};

use crate::parts::*;
use crate::setting::setting;

const FAULTS_IN_CI: u64 = 2;
const TIMINGS: Timings = timings(4, 3, 6);
const SHORTER: Timings = timings(2, 3, 0);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Message {
    Request(usize, u64, Request),
    Outcome(usize, u64, Outcome),
    Notification(usize, Observation),
    Packet { from: usize, to: usize, packet: Packet },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
    Deliver,
    Tick,
    /// A message that was held back arrives. It need not ever.
    Release(usize),
    /// A process that was asked to stop does so. It need not before its deadline.
    Stop(usize),
    // The rest are faults.
    /// The next message is lost or late.
    HoldBack,
    /// These three last for the rest of the run.
    CutStore(usize),
    CutUdp(usize),
    Isolate(usize),
    Restart(usize),
    HandOff,
    ShortenTimings,
    DeleteRecord,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Pod {
    agent: Agent,
    runs: u64,
    requests: u64,
    /// The request whose outcome it waits for, and when it gives up.
    awaited: Option<(u64, Moment)>,
    store_cut: bool,
    udp_cut: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct State {
    tick: u64,
    faults: u64,
    pods: Vec<Pod>,
    store: Register,
    controller: Controller,
    flying: VecDeque<Message>,
    held: Vec<Message>,
    last_token: u64,
    token_fell: bool,
}

struct Bounds {
    admission: Admission,
    pods: usize,
    /// Whether the last pod is a replica of the operator, and the only one that the holder can reach.
    has_operator: bool,
    /// Ticks without faults, before those that are explored.
    warm_up: u64,
    ticks: u64,
    faults: u64,
}

impl State {
    /// p0, the first holder, has the slowest clock and the rest the fastest.
    fn clock(&self, slot: usize) -> Moment {
        Moment(millis(self.tick * if slot == 0 { 990 } else { 1010 }))
    }

    fn wall_ms(&self) -> u64 {
        WALL + self.tick * 1000
    }

    fn running(&self) -> impl Iterator<Item = usize> {
        (0..self.pods.len()).filter(|slot| self.pods[*slot].agent.runs_at(self.clock(*slot)))
    }

    fn send(&mut self, message: Message) {
        let cut = match &message {
            Message::Request(slot, ..) | Message::Outcome(slot, ..) | Message::Notification(slot, _) => {
                self.pods[*slot].store_cut
            }
            Message::Packet { from, to, .. } => self.pods[*from].udp_cut || self.pods[*to].udp_cut,
        };
        self.flying.extend((!cut).then_some(message));
    }

    fn announce(&mut self) {
        (0..self.pods.len())
            .for_each(|slot| self.send(Message::Notification(slot, self.store.content.clone())));
    }

    fn serve(&mut self, request: Request) -> Outcome {
        let outcome = self.store.serve(request);
        if let Outcome::Written(_) = outcome {
            self.announce();
        }
        outcome
    }

    fn drive(&mut self, slot: usize) {
        let (now, wall_ms) = (self.clock(slot), self.wall_ms());
        let output = self.pods[slot].agent.drive(now, wall_ms);
        if let Some(token) = output.started {
            self.token_fell |= token <= std::mem::replace(&mut self.last_token, token);
        }
        for (address, packet) in output.packets {
            self.send(Message::Packet { from: slot, to: address.port().into(), packet });
        }
        if let Some(request) = output.request {
            let (Request::Read { timeout } | Request::Write { timeout, .. }) = request;
            let pod = &mut self.pods[slot];
            pod.requests += 1;
            let id = pod.requests;
            pod.awaited = Some((id, now + timeout));
            self.send(Message::Request(slot, id, request));
        }
    }

    fn tell<T>(&mut self, slot: usize, call: impl FnOnce(&mut Elector, Moment) -> T) -> T {
        let now = self.clock(slot);
        let result = call(&mut self.pods[slot].agent.elector, now);
        self.drive(slot);
        result
    }

    fn deliver(&mut self, message: Message) {
        match message {
            Message::Request(slot, id, request) => {
                let outcome = self.serve(request);
                self.send(Message::Outcome(slot, id, outcome));
            }
            Message::Outcome(slot, id, outcome) => {
                if self.pods[slot].awaited.take_if(|(awaited, _)| *awaited == id).is_some() {
                    self.tell(slot, |elector, now| elector.handle_outcome(now, outcome));
                }
            }
            Message::Notification(slot, seen) => {
                self.tell(slot, |elector, now| elector.handle_notification(now, seen));
            }
            Message::Packet { from, to, packet } => {
                if let Some(packet) = self.tell(to, |elector, now| elector.handle_packet(now, &packet)) {
                    self.send(Message::Packet { from: to, to: from, packet });
                }
            }
        }
    }
}

impl Bounds {
    fn reconcile(&self, state: &mut State) {
        let (now, wall_ms) = (state.clock(1), state.wall_ms());
        if self.admission == Admission::Listed
            && let Some(request) = state.controller.plan(now, wall_ms, &state.store)
        {
            state.serve(request);
        }
    }

    fn apply(&self, state: &mut State, step: Step) {
        state.faults +=
            u64::from(!matches!(step, Step::Deliver | Step::Tick | Step::Release(_) | Step::Stop(_)));
        match step {
            Step::Deliver => {
                let message = state.flying.pop_front().expect("one is in flight");
                state.deliver(message);
            }
            Step::Tick => {
                state.tick += 1;
                self.reconcile(state);
                for slot in 0..self.pods {
                    let now = state.clock(slot);
                    let timed_out = state.pods[slot].awaited.take_if(|(_, limit)| *limit <= now).is_some();
                    state.tell(slot, |elector, now| {
                        timed_out.then(|| elector.handle_outcome(now, Outcome::Unknown))
                    });
                }
            }
            Step::Release(index) => {
                let message = state.held.remove(index);
                state.deliver(message);
            }
            Step::Stop(slot) => {
                state.pods[slot].agent.stop();
                state.drive(slot);
            }
            Step::HoldBack => state.held.extend(state.flying.pop_front()),
            Step::CutStore(slot) => state.pods[slot].store_cut = true,
            Step::CutUdp(slot) => state.pods[slot].udp_cut = true,
            Step::Isolate(slot) => (state.pods[slot].store_cut, state.pods[slot].udp_cut) = (true, true),
            Step::Restart(slot) => {
                let pod = &mut state.pods[slot];
                pod.runs += self.pods as u64;
                (pod.agent, pod.awaited) = (Agent::new(member(slot, 0), pod.runs, self.admission), None);
                state.drive(slot);
            }
            Step::HandOff if self.admission != Admission::Listed => {
                (0..self.pods).for_each(|slot| state.tell(slot, |elector, _| elector.resign(Reason::Exited)));
            }
            Step::HandOff => {
                let token = state.last_token;
                state.controller.step_down = Some(StepDown { token, to: None, reason: Reason::Requested });
                self.reconcile(state);
            }
            Step::ShortenTimings => {
                state.controller.timings = SHORTER;
                self.reconcile(state);
            }
            Step::DeleteRecord => {
                state.store.content = Observation::Missing;
                state.announce();
            }
        }
    }
}

impl Model for Bounds {
    type State = State;
    type Action = Step;

    fn init_states(&self) -> Vec<State> {
        let pod = |slot| {
            let runs = slot as u64 + 1;
            let agent = Agent::new(member(slot, 0), runs, self.admission);
            Pod { agent, runs, requests: 0, awaited: None, store_cut: false, udp_cut: false }
        };
        let mut state = State {
            tick: 0,
            faults: 0,
            pods: (0..self.pods).map(pod).collect(),
            store: Register::new(),
            controller: Controller::new((0..self.pods).map(|slot| member(slot, 0)).collect(), TIMINGS),
            flying: VecDeque::new(),
            held: Vec::new(),
            last_token: 0,
            token_fell: false,
        };
        if self.has_operator {
            state.controller.operator = state.controller.line.pop();
            state.controller.line[1..].iter_mut().for_each(|standby| standby.address = None);
        }
        while state.tick < self.warm_up || !state.flying.is_empty() {
            let step = if state.flying.is_empty() { Step::Tick } else { Step::Deliver };
            self.apply(&mut state, step);
        }
        vec![state]
    }

    fn actions(&self, state: &State, steps: &mut Vec<Step>) {
        let may_fail = state.faults < self.faults;
        if !state.flying.is_empty() {
            steps.push(Step::Deliver);
            steps.extend(may_fail.then_some(Step::HoldBack));
            return;
        }
        steps.extend((0..state.held.len()).map(Step::Release));
        steps.extend((0..self.pods).filter(|slot| state.pods[*slot].agent.demoting).map(Step::Stop));
        if state.tick == self.warm_up + self.ticks {
            return;
        }
        steps.push(Step::Tick);
        if may_fail {
            let for_pod = [Step::CutStore, Step::Restart, Step::CutUdp, Step::Isolate];
            let listed = self.admission == Admission::Listed;
            steps.extend(
                for_pod[..if listed { 4 } else { 2 }].iter().flat_map(|step| (0..self.pods).map(step)),
            );
            steps.push(Step::HandOff);
            // A queue's deleted record may be taken for a first use, so no promise covers that.
            steps.extend([Step::ShortenTimings, Step::DeleteRecord].into_iter().filter(|_| listed));
        }
    }

    fn next_state(&self, state: &State, step: Step) -> Option<State> {
        let mut state = state.clone();
        self.apply(&mut state, step);
        // With no fault left, nothing can come between the deliveries of a tick.
        while state.faults == self.faults && !state.flying.is_empty() && state.running().count() < 2 {
            self.apply(&mut state, Step::Deliver);
        }
        Some(state)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::always("never two", |_, state: &State| state.running().count() < 2),
            Property::always("tokens grow", |_, state: &State| !state.token_fell),
            // The bounds must be wide enough for the interesting thing to happen.
            Property::sometimes("a cut-off holder is replaced", |_, state: &State| {
                let took_over = |record: &Record| record.last.as_ref().is_some_and(|last| last.name == "p0");
                state.pods[0].store_cut
                    && state.running().eq([1])
                    && state.store.record().is_some_and(took_over)
            }),
        ]
    }
}

fn explore(admission: Admission, pods: usize, warm_up: u64, ticks: u64) {
    explore_with(admission, pods, false, warm_up, ticks);
}

fn explore_with(admission: Admission, pods: usize, has_operator: bool, warm_up: u64, ticks: u64) {
    let faults = setting("FAULTS").unwrap_or(FAULTS_IN_CI);
    let checker = Bounds { admission, pods, has_operator, warm_up, ticks, faults }.checker();
    let checker = checker.finish_when(HasDiscoveries::AnyFailures).spawn_dfs().join();
    let states = checker.unique_state_count();
    println!("{admission:?}, {pods} pods, {warm_up} + {ticks} ticks, {faults} faults: {states} states");
    checker.assert_properties();
}

#[test]
fn two_pods_from_their_start() {
    explore(Admission::Listed, 2, 0, 6);
}

#[test]
fn a_holder_and_its_witness() {
    explore(Admission::Listed, 2, 2, 8);
}

#[test]
fn a_holder_and_two_witnesses() {
    explore(Admission::Listed, 3, 2, 5);
}

/// The run ends before the record's duration does, so only the operator's release can let the other pod in.
#[test]
fn a_holder_the_operator_and_a_replacement() {
    explore_with(Admission::Listed, 3, true, 3, 4);
}

#[test]
fn a_queue_of_two() {
    explore(Admission::Queue { duration: TIMINGS.lease_duration }, 2, 0, 7);
}
