//! What the test app's processes did, and whether it kept the promises.

use std::collections::HashMap;
use std::fmt;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use nix::time::{ClockId, clock_gettime};

/// An active process writes every 20 ms; after this much silence it is taken to be gone.
const SILENCE: Duration = Duration::from_millis(500);

/// The time on the journal's clock.
pub fn now() -> Duration {
    clock_gettime(ClockId::CLOCK_MONOTONIC).unwrap().into()
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub at: Duration,
    pub pod: String,
    pub token: u64,
    /// Such as `boot ARGS`, `start`, `stop`, `signal TERM`, `exit 3`, `listening` or a hook's note.
    pub event: String,
}

/// One process's time of being active, as far as the journal had come when it was read.
#[derive(Clone, Debug)]
pub struct Term {
    pub app: String,
    pub pod: String,
    pub token: u64,
    pub start: Duration,
    /// The last sign of life, from the process or a child.
    pub end: Duration,
}

#[derive(Clone, Default)]
pub struct Journal {
    app: String,
    /// Everything but the heartbeats.
    pub entries: Vec<Entry>,
    /// In the order of their starts.
    pub terms: Vec<Term>,
    bytes_read: u64,
}

impl Journal {
    /// Takes in whole lines.
    pub fn extend(&mut self, lines: &str) {
        for line in lines.lines() {
            let [at, pod, token, event] = line.splitn(4, ' ').collect::<Vec<_>>()[..] else {
                panic!("a broken line in the journal of {}: {line:?}", self.app)
            };
            let (at, token) = (Duration::from_nanos(at.parse().unwrap()), token.parse().unwrap());
            let beat = event.starts_with("beat");
            if event == "start" {
                self.terms.push(Term { app: self.app.clone(), pod: pod.into(), token, start: at, end: at });
            } else if beat || event == "stop" || event.starts_with("exit ") {
                let term = self.terms.iter_mut().rfind(|term| term.pod == pod && term.token == token);
                term.into_iter().for_each(|term| term.end = term.end.max(at));
            }
            if !beat {
                self.entries.push(Entry { at, pod: pod.into(), token, event: event.trim_end().into() });
            }
        }
    }

    /// The newest term, if its process still shows signs of life.
    pub fn current(&self) -> Option<Term> {
        let stopped = |term: &Term| self.entries.iter().rev().any(|e| e.at == term.end && e.event != "start");
        self.terms.last().filter(|term| now() < term.end + SILENCE && !stopped(term)).cloned()
    }

    /// The same term, with its end brought up to date.
    pub fn latest(&self, term: &Term) -> Term {
        self.terms.iter().find(|known| known.start == term.start).expect("a term of this journal").clone()
    }

    pub fn successor(&self, term: &Term) -> Option<Term> {
        self.terms.iter().find(|later| later.start > term.start).cloned()
    }

    /// From the term's last sign of life to its successor's start.
    #[track_caller]
    pub fn gap_after(&self, term: &Term) -> Duration {
        self.successor(term).expect("a successor").start.saturating_sub(self.latest(term).end)
    }

    /// The pod's first entry whose event starts with these words.
    pub fn find(&self, pod: &str, event: &str) -> Option<Entry> {
        let matches = |found: &str| {
            found.strip_prefix(event).is_some_and(|rest| rest.is_empty() || rest.starts_with(' '))
        };
        self.entries.iter().find(|entry| entry.pod == pod && matches(&entry.event)).cloned()
    }

    pub fn events(&self, pod: &str) -> Vec<String> {
        self.entries.iter().filter(|entry| entry.pod == pod).map(|entry| entry.event.clone()).collect()
    }

    pub fn violations(&self) -> Vec<String> {
        self.violations_allowing(Duration::MAX)
    }

    /// A killed process keeps its file lock until it is scheduled. So this lets a lock pass whose owner had been
    /// silent for `silence`. Any later act of its still counts.
    pub fn violations_allowing(&self, silence: Duration) -> Vec<String> {
        let was_killed = |entry: &Entry| {
            let mut others =
                self.terms.iter().filter(|term| term.start < entry.at && term.token != entry.token);
            others.next_back().is_some_and(|term| entry.at.saturating_sub(term.end) > silence)
        };
        let overlaps = self.entries.iter().filter(|entry| entry.event == "overlap" && !was_killed(entry));
        let mut found: Vec<String> = overlaps
            .map(|entry| format!("{} started at {:?} while another process ran", entry.pod, entry.at))
            .collect();
        for (index, term) in self.terms.iter().enumerate().skip(1) {
            let earlier = &self.terms[..index];
            if let Some(other) = earlier.iter().find(|other| other.end > term.start) {
                found.push(format!("{term:?} overlaps {other:?}"));
            }
            // In Label mode a container that restarts in place goes on with its token.
            let previous = &earlier[index - 1];
            if term.token < previous.token || (term.token == previous.token && term.pod != previous.pod) {
                found.push(format!("the token did not grow from {previous:?} to {term:?}"));
            }
        }
        found
    }
}

impl fmt::Display for Journal {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        for Entry { at, pod, token, event } in &self.entries[self.entries.len().saturating_sub(80)..] {
            writeln!(out, "{at:.3?} {pod} {token} {event}")?;
        }
        for Term { pod, token, start, end, .. } in &self.terms[self.terms.len().saturating_sub(20)..] {
            writeln!(out, "term of {pod} with token {token}: {start:.3?} to {end:.3?}")?;
        }
        writeln!(out, "now: {:.3?}", now())
    }
}

/// The journals in one folder, each read only as far as it is new.
pub(super) struct Journals {
    directory: PathBuf,
    known: Mutex<HashMap<String, Journal>>,
}

impl Journals {
    pub fn new(directory: PathBuf) -> Self {
        Self { directory, known: Mutex::default() }
    }

    pub fn apps(&self) -> Vec<String> {
        let files = std::fs::read_dir(&self.directory).into_iter().flatten().flatten();
        files.filter_map(|file| Some(file.file_name().to_str()?.strip_suffix(".log")?.to_owned())).collect()
    }

    pub fn read(&self, app: &str) -> Journal {
        let mut known = self.known.lock().unwrap_or_else(PoisonError::into_inner);
        let journal =
            known.entry(app.into()).or_insert_with(|| Journal { app: app.into(), ..Journal::default() });
        if let Ok(mut file) = File::open(self.directory.join(format!("{app}.log"))) {
            let mut text = String::new();
            file.seek(SeekFrom::Start(journal.bytes_read))
                .and_then(|_| file.read_to_string(&mut text))
                .unwrap();
            let whole_lines = &text[..text.rfind('\n').map_or(0, |end| end + 1)];
            journal.extend(whole_lines);
            journal.bytes_read += whole_lines.len() as u64;
        }
        journal.clone()
    }
}
