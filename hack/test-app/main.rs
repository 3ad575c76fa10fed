//! The workload of the cluster tests and the demo. It writes what it does to a journal that all pods share.
//!
//! ```text
//! test-app [OPTION...] [WORD...]   run; the words only show up in the `boot` entry
//!   --ignore-term          keep running after SIGTERM
//!   --fork                 leave a detached child that ignores SIGTERM and shares the term
//!   --spin THREADS         burn the processor on this many threads, each of which also shows signs of life
//!   --user UID             change to this user, as an entrypoint with gosu does
//!   --drain SECONDS        stay active this long after SIGTERM or a demotion
//!   --boot SECONDS         wait this long before serving HTTP
//!   --http PORT            serve `/` (pod and token), `/ready` and `/live`
//!   --follow FILE          be active while FILE says so, not from the start
//!   --acknowledge PATH     after a demotion, POST to $SINGLETON_API and PATH, with {token} filled in
//! test-app note EVENT [SECONDS]    for hooks: write EVENT, and after a wait, EVENT-done
//! test-app check ready|live        for exec probes: the verdict of `/ready` or `/live`
//! ```
//!
//! `TEST_JOURNAL` names the journal. Files beside it steer a pod: `POD.unready`, `POD.unlive`, and
//! `POD.exit`, which holds a code to exit with. A pod with the annotation `test/broken` exits as it starts.

mod http;
mod journal;
mod role;
mod signals;

use std::process::exit;
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};
use std::{env, fs};

use journal::{Journal, Term};

const BEAT: Duration = Duration::from_millis(20);

#[derive(Default)]
struct Options {
    ignore_term: bool,
    fork: bool,
    spin: u32,
    user: Option<u32>,
    drain: Duration,
    boot: Duration,
    http: Option<u16>,
    follow: Option<String>,
    acknowledge: Option<String>,
}

impl Options {
    fn parse(args: &[String]) -> Self {
        let mut options = Self::default();
        let mut args = args.iter();
        while let Some(arg) = args.next() {
            let mut value = || args.next().unwrap_or_else(|| panic!("{arg} needs a value")).clone();
            match arg.as_str() {
                "--ignore-term" => options.ignore_term = true,
                "--fork" => options.fork = true,
                "--spin" => options.spin = value().parse().expect("a number of threads"),
                "--user" => options.user = Some(value().parse().expect("a user id")),
                "--drain" => options.drain = seconds(&value()),
                "--boot" => options.boot = seconds(&value()),
                "--http" => options.http = Some(value().parse().expect("a port")),
                "--follow" => options.follow = Some(value()),
                "--acknowledge" => options.acknowledge = Some(value()),
                _ => assert!(!arg.starts_with("--"), "unknown option {arg}"),
            }
        }
        options
    }

    fn granted_token(&self) -> Option<u64> {
        match &self.follow {
            Some(file) => role::active_token(&fs::read_to_string(file).ok()?),
            None => Some(token_from_env()),
        }
    }
}

fn seconds(text: &str) -> Duration {
    Duration::from_secs_f64(text.parse().expect("a number of seconds"))
}

/// Zero for a process that nobody guards.
fn token_from_env() -> u64 {
    env::var("SINGLETON_TOKEN").ok().and_then(|token| token.parse().ok()).unwrap_or(0)
}

fn main() {
    let args: Vec<String> = env::args().skip(1).collect();
    let journal = Journal::open();
    match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["note", event] => journal.write(token_from_env(), event),
        ["note", event, wait] => {
            journal.write(token_from_env(), event);
            sleep(seconds(wait));
            journal.write(token_from_env(), &format!("{event}-done"));
        }
        ["check", probe] => exit(journal.fails(probe).into()),
        _ => run(journal, &args),
    }
}

fn run(journal: &'static Journal, args: &[String]) {
    let options = Options::parse(args);
    signals::hold();
    if let Some(user) = options.user {
        // SAFETY: the call takes only an integer.
        assert_eq!(unsafe { libc::setuid(user) }, 0, "cannot change user");
    }
    journal.write(token_from_env(), &format!("boot {}", args.join(" ")));
    let mut term = options.granted_token().map(|token| journal.begin(token));
    if fs::read_to_string("/pod/annotations").is_ok_and(|annotations| annotations.contains("test/broken=")) {
        journal.write(journal.token(), "exit 3");
        exit(3);
    }
    if options.fork {
        fork_detached(term.as_ref());
    }
    for _ in 0..options.spin {
        spawn(move || spin(journal));
    }
    if let Some(port) = options.http {
        spawn(move || {
            sleep(options.boot);
            http::serve(port, journal)
        });
    }
    let mut terminating = false;
    let mut draining_since = None;
    loop {
        let granted = options.granted_token().filter(|_| !terminating);
        match &term {
            Some(current) if granted == Some(current.token) => current.beat("beat"),
            Some(current) if draining_since.get_or_insert_with(Instant::now).elapsed() < options.drain => {
                current.beat("beat");
            }
            Some(current) => {
                let token = current.token;
                current.end();
                (term, draining_since) = (None, None);
                if let Some(path) = &options.acknowledge {
                    let answer = http::post(&path.replace("{token}", &token.to_string()));
                    journal.write(token, &format!("acknowledged {answer}"));
                }
                continue;
            }
            None if terminating => return,
            None => term = granted.map(|token| journal.begin(token)),
        }
        if let Some(code) = journal.requested_exit() {
            journal.write(journal.token(), &format!("exit {code}"));
            exit(code);
        }
        if let Some(signal) = signals::next(BEAT) {
            journal.write(journal.token(), &format!("signal {signal}"));
            terminating |= matches!(signal, "TERM" | "INT") && !options.ignore_term;
        }
    }
}

/// Writes whenever it gets a processor back, so that a starved process cannot act unseen.
fn spin(journal: &Journal) -> ! {
    let mut last = Instant::now();
    loop {
        if last.elapsed() > BEAT {
            last = Instant::now();
            journal.write(journal.token(), "beat thread");
        }
    }
}

/// The child inherits the blocked signals, so only SIGKILL ends it.
fn fork_detached(term: Option<&Term>) {
    // SAFETY: no other thread exists yet, so the child may do anything.
    if unsafe { libc::fork() != 0 || libc::setsid() < 0 } {
        return;
    }
    loop {
        if let Some(term) = term {
            term.beat("beat child");
        }
        sleep(BEAT);
    }
}
