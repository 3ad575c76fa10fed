//! What surrounds an `Elector`: its agent, the store and the controller. The simulation and the model
//! checker schedule the same parts in different ways.

use std::net::SocketAddr;
use std::time::Duration;

use singleton_operator::lease::*;

pub const fn secs(count: u64) -> Duration {
    Duration::from_secs(count)
}

pub const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub const fn timings(lease: u64, failover: u64, tolerance: u64) -> Timings {
    Timings { lease_duration: secs(lease), failover_time: secs(failover), outage_tolerance: secs(tolerance) }
}

pub const DEFAULTS: Timings = timings(10, 4, 300);
/// Some day in 2027, in Unix milliseconds.
pub const WALL: u64 = 1_800_000_000_000;

/// The member on node `slot`. Its port is its slot.
pub fn member(slot: usize, generation: u64) -> Member {
    Member {
        name: format!("p{slot}"),
        uid: format!("p{slot}.{generation}"),
        node: format!("n{slot}"),
        address: Some(SocketAddr::from(([127, 0, 0, 1], slot as u16))),
        key: None,
    }
}

/// An elector, and the worst process that it could be guarding: one that lives until its deadline.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Agent {
    pub elector: Elector,
    pub work: Option<Grant>,
    pub demoting: bool,
}

#[derive(Default)]
pub struct Output {
    /// The token of a process that has just started.
    pub started: Option<u64>,
    pub packets: Vec<(SocketAddr, Packet)>,
    pub request: Option<Request>,
}

impl Agent {
    pub fn new(me: Member, run: u64, admission: Admission) -> Self {
        Self { elector: Elector::new(me, run, admission), work: None, demoting: false }
    }

    pub fn runs_at(&self, now: Moment) -> bool {
        self.work.is_some_and(|grant| now < grant.deadline)
    }

    pub fn stop(&mut self) {
        (self.work, self.demoting) = (None, false);
        self.elector.handle_stopped();
    }

    /// What the elector's contract asks for after every input.
    pub fn drive(&mut self, now: Moment, wall_ms: u64) -> Output {
        let started = self.follow_role(now);
        let packets = std::iter::from_fn(|| self.elector.poll_packet(now)).collect();
        let request = self.elector.poll_request(now, wall_ms);
        if request.is_some() {
            self.follow_role(now);
        }
        Output { started, packets, request }
    }

    fn follow_role(&mut self, now: Moment) -> Option<u64> {
        let running = self.runs_at(now);
        match self.elector.role(now) {
            Role::Standby => assert!(!running, "the term ended before the work was reported stopped"),
            Role::Active(grant) => {
                self.work = Some(grant);
                return (!running).then_some(grant.token);
            }
            Role::Demoting(grant, _) if running => (self.work, self.demoting) = (Some(grant), true),
            Role::Demoting(..) => self.stop(),
        }
        None
    }
}

/// One compare-and-swap record.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Register {
    pub content: Observation,
    writes: u64,
}

impl Register {
    pub fn new() -> Self {
        Self { content: Observation::Missing, writes: 0 }
    }

    pub fn record(&self) -> Option<&Record> {
        match &self.content {
            Observation::Found(record, _) => Some(record),
            Observation::Missing | Observation::Unreadable => None,
        }
    }

    pub fn version(&self) -> Option<&Version> {
        match &self.content {
            Observation::Found(_, version) => Some(version),
            Observation::Missing | Observation::Unreadable => None,
        }
    }

    pub fn put(&mut self, record: Record) -> Version {
        self.writes += 1;
        let version = Version(self.writes.to_string());
        self.content = Observation::Found(Box::new(record), version.clone());
        version
    }

    pub fn serve(&mut self, request: Request) -> Outcome {
        match request {
            Request::Read { .. } => Outcome::Read(self.content.clone()),
            Request::Write { expected, record, .. } => {
                if self.content == Observation::Unreadable || expected.as_ref() != self.version() {
                    return Outcome::Conflict;
                }
                Outcome::Written(self.put(*record))
            }
        }
    }
}

/// The controller's part in the protocol.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Controller {
    pub line: Vec<Member>,
    pub operator: Option<Member>,
    pub timings: Timings,
    pub step_down: Option<StepDown>,
    /// The uids of pods that their kubelet reports ended.
    pub ended: Vec<String>,
    /// Lost in a restart. The rest is kept in the workload's status.
    pub renewal_clock: Option<RenewalClock>,
    highest_token: u64,
    longest: Duration,
    epochs: u64,
}

impl Controller {
    pub fn new(line: Vec<Member>, timings: Timings) -> Self {
        let (ended, longest) = (Vec::new(), Duration::ZERO);
        Self {
            line,
            operator: None,
            timings,
            step_down: None,
            ended,
            renewal_clock: None,
            highest_token: 0,
            longest,
            epochs: 0,
        }
    }

    pub fn plan(&mut self, now: Moment, wall_ms: u64, store: &Register) -> Option<Request> {
        self.longest = self.longest.max(self.timings.longest());
        let mut next = match &store.content {
            Observation::Unreadable => return None,
            Observation::Missing => {
                self.epochs += 1;
                match self.epochs {
                    1 => Record::free(1, self.timings),
                    epoch => Record::unknown(epoch, self.timings, self.highest_token, self.longest),
                }
            }
            Observation::Found(record, _) => {
                self.highest_token = self.highest_token.max(record.token);
                let renewal_clock = self.renewal_clock.get_or_insert_with(|| RenewalClock::new(record, now));
                renewal_clock.observe(record, now);
                let ended = record.member().is_some_and(|holder| self.ended.contains(&holder.uid));
                self.step_down.take_if(|request| request.token != record.token);
                if record.holder != Holder::Free && (ended || renewal_clock.vacant_at(record) <= now) {
                    record.released(Reason::Expired, wall_ms)
                } else if (&record.line, &record.operator, record.timings, &record.step_down)
                    == (&self.line, &self.operator, self.timings, &self.step_down)
                {
                    return None;
                } else {
                    record.successor()
                }
            }
        };
        (next.line, next.timings, next.step_down) = (self.line.clone(), self.timings, self.step_down.clone());
        next.operator.clone_from(&self.operator);
        Some(Request::Write { expected: store.version().cloned(), record: Box::new(next), timeout: secs(1) })
    }
}

/// A record in one line.
pub fn describe(record: &Record) -> String {
    let Record { epoch, sequence, token, renewal, terms, .. } = record;
    let holder = record.member().map_or(format!("{:?}", record.holder), |member| member.uid.clone());
    let line: Vec<_> = record.line.iter().map(|member| &member.uid).collect();
    let step_down = if record.step_down_request().is_some() { " step down" } else { "" };
    format!(
        "#{}.{sequence} {holder} token {token} renewal {renewal} for {:?}, {:?} wait {:?}, line {line:?}{step_down}",
        epoch % 1000,
        terms.duration,
        terms.witnesses,
        terms.failover,
    )
}
