//! Log lines, on standard error.

use std::io::{self, IsTerminal, Write, stderr};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, SyncSender};
use std::thread;
use std::time::Duration;

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt;
use tracing_subscriber::prelude::*;

/// While standard error is blocked, lines beyond this many are dropped and counted.
const QUEUED_LINES: usize = 1024;
const FLUSH_WAIT: Duration = Duration::from_secs(1);

static ENTRIES: OnceLock<SyncSender<Entry>> = OnceLock::new();
static DROPPED: AtomicUsize = AtomicUsize::new(0);

#[derive(clap::Args, Clone, Debug)]
pub struct Logging {
    /// How log lines are written
    #[arg(long, env = "SINGLETON_LOG_FORMAT", default_value = "plain")]
    log_format: Format,
    /// The least severe level to log: error, warn, info, debug or trace
    #[arg(long, env = "SINGLETON_LOG_LEVEL", default_value = "info")]
    log_level: Level,
}

#[derive(clap::ValueEnum, Clone, Copy, Debug)]
enum Format {
    Plain,
    Json,
}

impl Logging {
    /// Only this crate logs: at their lower levels the libraries print requests, which can hold secrets.
    pub fn start(&self) {
        let lines = fmt::layer().with_writer(|| Queue).with_ansi(stderr().is_terminal());
        let lines = match self.log_format {
            Format::Plain => lines.boxed(),
            Format::Json => lines.json().flatten_event(true).boxed(),
        };
        let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), self.log_level);
        tracing_subscriber::registry().with(lines).with(ours).init();
    }
}

/// For verbs that run a command and keep no log: the library's warnings alone, such as why a wait is long.
pub fn show_warnings() {
    let lines = fmt::layer().with_writer(|| Queue).with_ansi(false).without_time().with_target(false);
    let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), Level::WARN);
    tracing_subscriber::registry().with(lines).with(ours).init();
}

/// Gives the queued lines a moment to be written, before the process ends.
pub fn flush() {
    let (done, written) = mpsc::channel();
    if ENTRIES.get().is_some_and(|entries| entries.try_send(Entry::Flush(done)).is_ok()) {
        let _ = written.recv_timeout(FLUSH_WAIT);
    }
}

/// Hands lines to a thread, so that a reader that has stalled cannot hold up the renewals of a lease.
struct Queue;

enum Entry {
    Line(Vec<u8>),
    Flush(mpsc::Sender<()>),
}

impl Write for Queue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if ENTRIES.get_or_init(start_writer).try_send(Entry::Line(line.into())).is_err() {
            DROPPED.fetch_add(1, Ordering::Relaxed);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn start_writer() -> SyncSender<Entry> {
    let (entries, queued) = mpsc::sync_channel(QUEUED_LINES);
    // Without a thread there is no log, which is better than no lease.
    let _ = thread::Builder::new().spawn(move || {
        for entry in queued {
            match entry {
                Entry::Line(line) => drop(stderr().write_all(&line)),
                Entry::Flush(done) => drop(done),
            }
            if let lines @ 1.. = DROPPED.swap(0, Ordering::Relaxed) {
                tracing::warn!(lines, "dropped log lines, as standard error was not being read");
            }
        }
    });
    entries
}
