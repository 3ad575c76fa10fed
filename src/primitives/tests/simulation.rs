//! Callers of one key, on a virtual clock, whose messages are lost, late and reordered, and who pause and die.

use std::time::Duration;

use fastrand::Rng;

use crate::lease::{
    Admission, Elector, Member, Moment, Observation, Outcome, Reason, Record, Request, Role, Version,
};
use crate::primitives::once::decision::{Caller, LateReport, Step, View, late_report};
use crate::primitives::{Ending, Run, Status};

const LEASE: Duration = Duration::from_secs(2);
const NOON: u64 = 1_800_000_000_000;

enum Stage {
    Asking(Caller),
    Working(Run, u64),
    /// It releases the record, and then reports what the release did not store.
    Reporting(Run, u64),
    Leaving,
    Dead,
}

struct Process {
    id: String,
    retry: bool,
    elector: Elector,
    stage: Stage,
    /// The number of the request that it waits for, and until when.
    awaited: Option<(u64, Moment)>,
    paused_until: Moment,
}

enum Message {
    /// One with no number is outside the elector, and its answer is of no interest.
    Request(usize, Option<u64>, Request),
    Answer(usize, u64, Outcome),
    Notification(usize, Observation),
}

#[derive(Default)]
struct World {
    now: Moment,
    rng: Rng,
    is_calm: bool,
    serial: u64,
    stored: Option<(Record, Version)>,
    processes: Vec<Process>,
    messages: Vec<Message>,
    starts: usize,
    /// The attempts whose work ran to its end and succeeded.
    successes: Vec<String>,
    answers: Vec<Option<Status>>,
}

impl World {
    fn wall_ms(&self) -> u64 {
        NOON + self.now.0.as_millis() as u64
    }

    fn unique(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    fn observation(&self) -> Observation {
        self.stored
            .clone()
            .map_or(Observation::Missing, |(record, version)| Observation::Found(record.into(), version))
    }

    fn stored_run(&self) -> Option<Run> {
        Run::of(&self.stored.as_ref()?.0, self.wall_ms()).unwrap()
    }

    fn arrive(&mut self, retry: bool) {
        let run = self.unique();
        let id = run.to_string();
        let me = Member { uid: id.clone(), ..Member::default() };
        let elector = Elector::new(me, run, Admission::Queue { duration: LEASE });
        let stage = Stage::Asking(Caller::new("key", &id, "someone", retry, true));
        self.processes.push(Process { id, retry, elector, stage, awaited: None, paused_until: self.now });
    }

    fn check(&self, run: &Run) {
        for attempt in run.attempts.iter().filter(|attempt| attempt.status == Status::Succeeded) {
            assert!(self.successes.contains(&attempt.id), "attempt {} did not run to its end", attempt.id);
            assert_eq!(run.result, attempt.id.as_bytes(), "the result is another attempt's");
        }
    }

    /// A swap from the version that is stored now. It arrives whenever it does.
    fn swap(&mut self, index: usize, record: Box<Record>) {
        let expected = self.stored.as_ref().map(|(_, version)| version.clone());
        self.messages.push(Message::Request(
            index,
            None,
            Request::Write { expected, record, timeout: LEASE },
        ));
    }

    /// Does what `follow_run`, the supervisor and `RunGuard::finish` do.
    fn drive(&mut self, index: usize) {
        let (now, wall_ms, number) = (self.now, self.wall_ms(), self.unique());
        let (stored, fresh) = (self.stored.clone().map(|(record, _)| record), self.observation());
        let has_succeeded = self.stored_run().is_some_and(|run| run.status() == Some(Status::Succeeded));
        let Process { id, retry, elector, stage, awaited, paused_until } = &mut self.processes[index];
        if now < *paused_until || matches!(stage, Stage::Dead) {
            return;
        }
        if awaited.take_if(|(_, deadline)| *deadline <= now).is_some() {
            elector.handle_outcome(now, Outcome::Unknown);
        }
        let (role, mut write, mut answer) = (elector.role(now), None, None);
        let leave = |elector: &mut Elector, note| {
            elector.set_note(Some(note));
            elector.leave(Reason::Exited);
            elector.handle_stopped();
        };
        *stage = match (std::mem::replace(stage, Stage::Dead), role) {
            (Stage::Asking(caller), Role::Active(grant)) => {
                assert!(self.starts == 0 || *retry, "the key ran twice");
                assert!(!has_succeeded, "a key that had succeeded ran again");
                self.starts += 1;
                let (run, note) = caller.into_run(elector.record(), grant.token, wall_ms);
                elector.set_note(Some(note));
                Stage::Working(run, grant.token)
            }
            (Stage::Asking(mut caller), _) => {
                elector.handle_stopped();
                let is_vacant = elector.vacant_at().is_none_or(|at| at <= now);
                let view = View { has_read: elector.has_read(), record: elector.record(), is_vacant };
                match caller.step(&view, wall_ms).unwrap() {
                    Step::Finished(run) => answer = Some(run),
                    Step::DeclareInterrupted(freed) => {
                        write = (elector.record() == stored.as_ref()).then_some(freed);
                        elector.handle_read(now, fresh);
                        // The elector sends nothing before the next step.
                        *stage = Stage::Asking(caller);
                        return write.into_iter().for_each(|freed| self.swap(index, freed));
                    }
                    Step::Wait { claims, note } => {
                        elector.set_note(Some(note));
                        elector.set_willing(claims);
                    }
                }
                if answer.is_some() || (!self.is_calm && self.rng.u8(..200) == 0) {
                    leave(elector, caller.release_note());
                    Stage::Leaving
                } else {
                    Stage::Asking(caller)
                }
            }
            // Work that blocks its thread can end well after its notice.
            (Stage::Working(mut run, token), _) if self.rng.u8(..20) == 0 => {
                let ending = match self.rng.u8(..4) {
                    0 => Ending::Interrupted,
                    exit_code => Ending::Exited { exit_code: exit_code / 3, result: id.clone().into() },
                };
                self.successes
                    .extend(matches!(ending, Ending::Exited { exit_code: 0, .. }).then(|| id.clone()));
                run.end(ending, wall_ms, None);
                leave(elector, run.note());
                Stage::Reporting(run, token)
            }
            (Stage::Reporting(run, token), _) if self.rng.u8(..10) == 0 => {
                match late_report(stored, (id, token), &run, number, wall_ms) {
                    LateReport::Write(record) => {
                        write = Some(record);
                        Stage::Reporting(run, token)
                    }
                    LateReport::IsStored | LateReport::Superseded => Stage::Leaving,
                }
            }
            (other, _) => other,
        };
        if let Some(request) = elector.poll_request(now, wall_ms) {
            let (Request::Read { timeout } | Request::Write { timeout, .. }) = request;
            *awaited = Some((number, now + timeout));
            self.messages.push(Message::Request(index, Some(number), request));
        }
        write.into_iter().for_each(|record| self.swap(index, record));
        if let Some(run) = answer {
            self.check(&run);
            self.answers.push(run.status());
        }
    }

    fn serve(&mut self, request: Request) -> Outcome {
        let Request::Write { expected, record, .. } = request else {
            return Outcome::Read(self.observation());
        };
        if expected.as_ref() != self.stored.as_ref().map(|(_, version)| version) {
            return Outcome::Conflict;
        }
        let (before, version) = (self.stored_run(), Version(self.unique().to_string()));
        self.stored = Some((*record, version.clone()));
        let run = self.stored_run().expect("every write has the run");
        self.check(&run);
        if let Some(success) = before.filter(|before| before.status() == Some(Status::Succeeded)) {
            assert_eq!(run, success, "a success was overwritten");
        }
        let seen = self.observation();
        self.messages
            .extend((0..self.processes.len()).map(|index| Message::Notification(index, seen.clone())));
        Outcome::Written(version)
    }

    fn deliver(&mut self, message: Message) {
        let (Message::Request(index, ..) | Message::Answer(index, ..) | Message::Notification(index, _)) =
            message;
        let process = &mut self.processes[index];
        match message {
            Message::Request(_, number, request) => {
                let outcome = self.serve(request);
                return self.messages.extend(number.map(|number| Message::Answer(index, number, outcome)));
            }
            _ if self.now < process.paused_until => return self.messages.push(message),
            Message::Answer(_, number, outcome) => {
                if process.awaited.take_if(|(awaited, _)| *awaited == number).is_some() {
                    process.elector.handle_outcome(self.now, outcome);
                }
            }
            Message::Notification(_, seen) => process.elector.handle_notification(self.now, seen),
        }
        self.drive(index);
    }

    /// `delivered` is the chance in percent that a message arrives in this tick.
    fn tick(&mut self, delivered: u8) {
        self.now = self.now + Duration::from_millis(self.rng.u64(..60));
        self.rng.shuffle(&mut self.messages);
        for message in std::mem::take(&mut self.messages) {
            if self.rng.u8(..100) >= delivered {
                self.messages.push(message);
            } else if self.is_calm || self.rng.u8(..8) > 0 {
                self.deliver(message);
            }
        }
        (0..self.processes.len()).for_each(|index| self.drive(index));
    }
}

/// Returns what the last caller, which comes when all is calm, is told.
fn simulate(seed: u64, some_retry: bool) -> Option<Status> {
    let mut world = World { rng: Rng::with_seed(seed), ..World::default() };
    let delivered = [15, 40, 90][world.rng.usize(..3)];
    world.arrive(false);
    for _ in 0..300 {
        let (victim, retry) = (world.rng.usize(..world.processes.len()), some_retry && world.rng.bool());
        match world.rng.u8(..150) {
            0 => world.processes[victim].stage = Stage::Dead,
            1..=3 => world.processes[victim].paused_until = world.now + LEASE * world.rng.u32(1..3),
            4..=7 => world.arrive(retry),
            _ => world.tick(delivered),
        }
    }
    world.is_calm = true;
    world.processes.iter_mut().for_each(|process| process.stage = Stage::Dead);
    world.tick(100);
    world.answers.clear();
    for _ in 0..4 {
        world.arrive(false);
        (0..100).for_each(|_| world.tick(100));
    }
    *world.answers.last().expect("a caller gets an answer once all is calm")
}

#[test]
fn no_key_runs_twice_without_a_retry_and_none_succeeds_unless_it_ran_to_its_end() {
    let last_answers: Vec<_> = (0..300)
        .map(|seed| {
            std::panic::catch_unwind(|| simulate(seed, seed % 2 == 0))
                .unwrap_or_else(|_| panic!("seed {seed}"))
        })
        .collect();
    for status in [Status::Succeeded, Status::Failed, Status::Interrupted] {
        assert!(last_answers.contains(&Some(status)), "no schedule ended as {status}");
    }
}
