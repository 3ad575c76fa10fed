//! Pods, a store and a controller on a virtual clock. Every start of a process is checked for "never two"
//! and for a growing token, and every wake-up for a busy loop.

mod actions;
mod pod;

use std::collections::BTreeMap;
use std::fmt::Arguments;
use std::time::Duration;

use fastrand::Rng;
pub use pod::{Clock, Link, Links, Pod, up_to};
use singleton_operator::lease::*;

use crate::parts::*;

const RESYNC: Duration = secs(1);
/// The fastest clock is the worst for one that judges expiry.
const CONTROLLER_CLOCK: Clock = Clock { rate: 1010, ..Clock::TRUE };

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Start {
    pub pod: usize,
    pub token: u64,
    pub at: Duration,
}

enum Event {
    Input(usize, Input),
    /// A request reaches the store, from a pod or else from the controller.
    Request(Option<(usize, u64)>, Request),
    Reconcile {
        periodic: bool,
    },
}

enum Input {
    Outcome(u64, Outcome),
    Notification(Observation),
    Packet(usize, Packet),
}

pub struct World {
    pub now: Duration,
    pub rng: Rng,
    pub pods: Vec<Pod>,
    pub store: Register,
    /// It acts under [`Admission::Listed`] only.
    pub controller: Controller,
    /// A cut link is a controller that is down.
    pub controller_link: Link,
    /// Watches say only that something has changed.
    pub hints_only: bool,
    /// The pod that is a replica of the operator, and so never in the line.
    pub operator: Option<usize>,
    /// How long the store takes over a pod's write. It drops one whose sender gives up first.
    pub write_time: Duration,
    pub starts: Vec<Start>,
    /// How many requests the pods have sent, and how many writes the store has taken.
    pub requests: u64,
    pub writes: u64,
    /// Every packet sent, and for which pod, once this is set.
    pub tap: Option<Vec<(usize, Packet)>>,
    /// A member took a deleted record for one that never was, which voids the promises from then on.
    pub reused: bool,
    /// Prints what happens.
    pub tracing: bool,
    admission: Admission,
    deleted_at: Option<Duration>,
    events: BTreeMap<(Duration, u64), Event>,
    serial: u64,
}

impl World {
    /// A world whose pods have yet to be started.
    pub fn new(seed: u64, pods: usize, admission: Admission, timings: Timings) -> Self {
        let members: Vec<_> = (0..pods).map(|slot| member(slot, 0)).collect();
        let mut world = Self {
            now: Duration::ZERO,
            rng: Rng::with_seed(seed),
            pods: members.iter().cloned().map(Pod::new).collect(),
            store: Register::new(),
            controller: Controller::new(members, timings),
            controller_link: Link::default(),
            hints_only: false,
            operator: None,
            write_time: Duration::ZERO,
            starts: Vec::new(),
            requests: 0,
            writes: 0,
            tap: None,
            reused: false,
            tracing: true,
            admission,
            deleted_at: None,
            events: BTreeMap::new(),
            serial: 0,
        };
        if admission == Admission::Listed {
            world.schedule(Duration::ZERO, Event::Reconcile { periodic: true });
        }
        world
    }

    pub fn trace(&self, text: Arguments) {
        if self.tracing {
            println!("{:9.4} {text}", self.now.as_secs_f64());
        }
    }

    pub fn run(&mut self, span: Duration) {
        self.run_until(span, |_| false);
    }

    /// Runs until `done`, or for `limit`, and says whether it was the former.
    pub fn run_until(&mut self, limit: Duration, mut done: impl FnMut(&Self) -> bool) -> bool {
        let end = self.now + limit;
        while !done(self) {
            let wakes = self.pods.iter().enumerate();
            let wake = wakes.filter_map(|(slot, pod)| Some((pod.wake_at?.max(pod.frozen_until), Some(slot))));
            let event = self.events.first_key_value().map(|((at, _), _)| (*at, None));
            let Some((at, slot)) = wake.chain(event).min().filter(|(at, _)| *at <= end) else {
                self.now = end;
                return false;
            };
            self.now = at;
            match slot {
                Some(slot) => self.drive(slot),
                None => match self.events.pop_first().expect("it was just seen").1 {
                    Event::Input(slot, input) => self.deliver(slot, input),
                    Event::Request(sender, request) => self.serve(sender, request),
                    Event::Reconcile { periodic } => self.reconcile(periodic),
                },
            }
        }
        true
    }

    fn unique(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    fn schedule(&mut self, delay: Duration, event: Event) {
        let key = (self.now + delay, self.unique());
        self.events.insert(key, event);
    }

    fn deliver(&mut self, slot: usize, input: Input) {
        let pod = &mut self.pods[slot];
        if let Some(wait) = pod.frozen_until.checked_sub(self.now).filter(|wait| !wait.is_zero()) {
            return self.schedule(wait, Event::Input(slot, input));
        }
        let now = pod.clock.read(self.now);
        let Some(Agent { elector, .. }) = &mut pod.agent else { return };
        match input {
            Input::Outcome(id, _) if pod.awaited != Some(id) => return,
            Input::Outcome(_, outcome) => {
                pod.awaited = None;
                let name = match &outcome {
                    Outcome::Read(_) => "an answer",
                    Outcome::Written(_) => "an acknowledgement",
                    Outcome::Conflict => "a conflict",
                    Outcome::Refused => "a refusal",
                    Outcome::Unknown => "no answer",
                };
                elector.handle_outcome(now, outcome);
                self.trace(format_args!("p{slot} gets {name}"));
            }
            Input::Notification(_) if self.hints_only => elector.refresh(now),
            Input::Notification(seen) => {
                let sequence =
                    if let Observation::Found(record, _) = &seen { Some(record.sequence) } else { None };
                elector.handle_notification(now, seen);
                self.trace(format_args!("p{slot} is notified of {sequence:?}"));
            }
            Input::Packet(from, packet) => {
                if let Some(answer) = elector.handle_packet(now, &packet) {
                    self.send_packet(slot, from, answer);
                }
            }
        }
        self.drive(slot);
    }

    fn drive(&mut self, slot: usize) {
        let (time, pod) = (self.now, &mut self.pods[slot]);
        let Some(agent) = &mut pod.agent else { return };
        if time < pod.frozen_until {
            pod.wake_at = Some(time);
            return;
        }
        let (now, worked) = (pod.clock.read(time), agent.work.is_some());
        if pod.stop_at.take_if(|at| *at <= time).is_some() {
            agent.stop();
        }
        let output = agent.drive(now, pod.clock.wall_ms(time));
        let wake = agent.elector.next_wake(now);
        assert!(
            wake.is_none_or(|wake| wake > now),
            "busy loop: p{slot} has nothing to do, and will not sleep"
        );
        pod.stop_at = agent.demoting.then(|| pod.stop_at.unwrap_or(time + pod.drain));
        let wake = wake.into_iter().chain(agent.work.map(|grant| grant.deadline)).min();
        pod.wake_at = wake.map(|wake| pod.clock.when(wake).max(time)).into_iter().chain(pod.stop_at).min();
        if worked && agent.work.is_none() {
            self.trace(format_args!("p{slot} STOPS"));
        }
        if let Some(token) = output.started {
            self.check_start(Start { pod: slot, token, at: time });
        }
        for (address, packet) in output.packets {
            self.send_packet(slot, address.port().into(), packet);
        }
        if let Some(request) = output.request {
            self.send_request(slot, request);
        }
    }

    fn check_start(&mut self, start: Start) {
        self.trace(format_args!("p{} STARTS with token {}", start.pod, start.token));
        let running = self.running();
        assert!(running == [start.pod] || self.reused, "two at once: {running:?}");
        if let Some(last) = self.starts.last() {
            // A deletion can lose the last token, and then only the wall clocks order the two claims.
            let walls = || self.pods.iter().map(|pod| pod.clock.wall);
            let skew = millis(walls().max().unwrap_or(0) - walls().min().unwrap_or(0));
            let unordered = self.deleted_at.is_some() && start.at - last.at <= skew;
            assert!(start.token > last.token || unordered || self.reused, "{start:?} follows {last:?}");
        }
        self.starts.push(start);
    }

    fn send_packet(&mut self, from: usize, to: usize, packet: Packet) {
        if let Some(tap) = &mut self.tap {
            tap.push((to, packet.clone()));
        }
        for first in self.pods[from].links.udp_out.carry(&mut self.rng) {
            for second in self.pods[to].links.udp_in.carry(&mut self.rng) {
                self.schedule(first.max(second), Event::Input(to, Input::Packet(from, packet.clone())));
            }
        }
    }

    fn send_request(&mut self, slot: usize, request: Request) {
        match &request {
            Request::Write { record, .. } if self.tracing => {
                assert_eq!(Record::decode(&record.encode()).as_ref(), Ok(&**record));
                self.trace(format_args!("p{slot} writes {}", describe(record)));
            }
            _ => self.trace(format_args!("p{slot} reads")),
        }
        self.requests += 1;
        let (id, Pod { links, clock, .. }) = (self.unique(), &self.pods[slot]);
        let (Request::Read { timeout } | Request::Write { timeout, .. }) = request;
        let (links, timeout) = (*links, clock.when(clock.read(self.now) + timeout) - self.now);
        self.pods[slot].awaited = Some(id);
        if links.refused {
            return self.schedule(millis(1), Event::Input(slot, Input::Outcome(id, Outcome::Refused)));
        }
        self.schedule(timeout, Event::Input(slot, Input::Outcome(id, Outcome::Unknown)));
        // A proxy may repeat a request. A repeated creation would be one more way to void a deleted lock.
        let copies = if matches!(request, Request::Write { expected: None, .. }) { 1 } else { 2 };
        let work = if matches!(request, Request::Write { .. }) { self.write_time } else { Duration::ZERO };
        for delay in links.requests.carry(&mut self.rng).take(if work < timeout { copies } else { 0 }) {
            self.schedule(delay + work, Event::Request(Some((slot, id)), request.clone()));
        }
    }

    fn serve(&mut self, sender: Option<(usize, u64)>, request: Request) {
        let creates = matches!(request, Request::Write { expected: None, .. });
        let outcome = self.store.serve(request);
        if let Outcome::Written(_) = outcome {
            let first_use = |record: &Record| record.member().is_some() && record.renewal == 0;
            self.reused |= creates && self.deleted_at.is_some() && self.store.record().is_some_and(first_use);
            self.writes += 1;
            self.announce();
        }
        let Some((slot, id)) = sender else { return };
        if let Some(delay) = self.pods[slot].links.answers.carry(&mut self.rng).next() {
            self.schedule(delay, Event::Input(slot, Input::Outcome(id, outcome)));
        }
    }

    /// Tells every watcher what the store holds.
    fn announce(&mut self) {
        if self.tracing {
            let content = self.store.record().map_or_else(|| format!("{:?}", self.store.content), describe);
            self.trace(format_args!("STORED {content}"));
        }
        (0..self.pods.len()).for_each(|slot| self.notify(slot));
        self.prompt_controller();
    }

    fn notify(&mut self, slot: usize) {
        if self.pods[slot].agent.is_some() {
            for delay in self.pods[slot].links.watch.carry(&mut self.rng) {
                self.schedule(delay, Event::Input(slot, Input::Notification(self.store.content.clone())));
            }
        }
    }

    fn prompt_controller(&mut self) {
        for delay in self.controller_link.carry(&mut self.rng) {
            self.schedule(delay, Event::Reconcile { periodic: false });
        }
    }

    fn reconcile(&mut self, periodic: bool) {
        if periodic {
            self.schedule(RESYNC, Event::Reconcile { periodic });
        }
        let delay = self.controller_link.carry(&mut self.rng).next();
        let Some(delay) = delay.filter(|_| self.admission == Admission::Listed) else { return };
        let (now, wall_ms) = (CONTROLLER_CLOCK.read(self.now), CONTROLLER_CLOCK.wall_ms(self.now));
        if let Some(request) = self.controller.plan(now, wall_ms, &self.store) {
            self.schedule(delay, Event::Request(None, request));
        }
    }
}
