//! The tree dies at its deadline although neither of our processes runs, and at no other time.

use std::fs;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::run::{PATIENCE, Run};

pub const ALL: &[(&str, fn())] = named![
    every_group_dies_at_the_deadline_with_no_help_from_our_processes,
    on_a_terminal_the_tree_dies_and_the_calling_script_lives,
    every_group_dies_at_once_when_both_of_our_processes_are_killed,
    a_deadline_that_was_moved_or_cleared_kills_nobody,
    a_later_process_with_the_same_number_is_spared,
    without_loopback_the_weakness_is_reported_and_the_command_runs,
];

/// Names its worker, then a child, an orphan and a child in a session of its own, and at last itself.
const FAMILY: &str = "echo $PPID; sleep 60 & echo $!; (setsid sleep 60 & echo $!); setsid sleep 60 & echo $!; \
                      echo $$; wait";

fn fenced(settings: &str, script: &str) -> Run {
    Run::shell(&format!(r#"{settings} exec "$SUBJECT" supervise sh -c "$SCRIPT""#), script)
}

fn family(run: &Run) -> (Pid, [Pid; 4]) {
    (run.printed_pid(), [(); 4].map(|()| run.printed_pid()))
}

/// The state, parent and group.
fn stat(pid: Pid) -> Vec<String> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    stat.rsplit(')').next().unwrap().split_whitespace().take(3).map(Into::into).collect()
}

fn is_alive(pid: Pid) -> bool {
    stat(pid).first().is_some_and(|state| state != "Z")
}

fn wait_until(what: &str, condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "waited in vain for {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Setting a deadline searches for groups, so from here on none is new.
fn arm(run: &Run, parent: Pid, family: &[Pid; 4]) -> Instant {
    wait_until("the sessions", || family[1..3].iter().all(|pid| stat(*pid)[2] == pid.to_string()));
    let start = Instant::now();
    kill(parent, Signal::SIGUSR2).unwrap();
    assert_eq!(run.line(), "armed");
    start
}

/// Only the kernel is left to act.
fn assert_dies_unaided(run: &Run, parent: Pid, worker: Pid, family: &[Pid; 4]) {
    let start = arm(run, parent, family);
    hold(parent);
    kill(worker, Signal::SIGSTOP).unwrap();
    wait_until("the tree's death", || !family.iter().copied().any(is_alive));
    assert!((1500..2500).contains(&start.elapsed().as_millis()), "died after {:?}", start.elapsed());
}

/// Stops a process in a way that SIGCONT does not end, until this thread does.
fn hold(pid: Pid) {
    for request in [libc::PTRACE_SEIZE, libc::PTRACE_INTERRUPT] {
        // SAFETY: these requests take no pointers.
        assert_eq!(unsafe { libc::ptrace(request, pid.as_raw(), 0, 0) }, 0, "cannot trace {pid}");
    }
    wait_until("the stop", || stat(pid)[0] == "t");
}

fn every_group_dies_at_the_deadline_with_no_help_from_our_processes() {
    let run = fenced("NEXT_DEADLINE=1.5", FAMILY);
    let (worker, family) = family(&run);
    assert_dies_unaided(&run, run.pid(), worker, &family);
}

fn on_a_terminal_the_tree_dies_and_the_calling_script_lives() {
    let caller = r#"echo $$; NEXT_DEADLINE=1.5 "$SUBJECT" supervise sh -c "$SCRIPT"; read -r _"#;
    let run = Run::shell(&format!("SHELL=/bin/sh exec script -qec '{caller}' /dev/null"), FAMILY);
    let (caller, (worker, family)) = (run.printed_pid(), family(&run));
    assert_eq!(stat(family[3])[2], caller.to_string(), "the command left the terminal's group");
    assert_dies_unaided(&run, Pid::from_raw(stat(worker)[1].parse().unwrap()), worker, &family);
    assert!(is_alive(caller));
}

fn every_group_dies_at_once_when_both_of_our_processes_are_killed() {
    let run = fenced("NEXT_DEADLINE=600", FAMILY);
    let (worker, family) = family(&run);
    arm(&run, run.pid(), &family);
    hold(run.pid());
    kill(worker, Signal::SIGKILL).unwrap();
    wait_until("the tree's death", || !family.iter().copied().any(is_alive));
}

fn a_deadline_that_was_moved_or_cleared_kills_nobody() {
    let script = "setsid sleep 3 & echo ready; wait $! && echo lived";
    let runs = [Signal::SIGUSR2, Signal::SIGALRM].map(|signal| {
        let run = fenced("DEADLINE=2 NEXT_DEADLINE=60", script);
        assert_eq!(run.line(), "ready");
        kill(run.pid(), signal).unwrap();
        run
    });
    let expected = ["armed lived emptied", "lived emptied"].map(|output| (output.into(), Some(0)));
    assert_eq!(runs.map(Run::finish), expected);
}

/// In a PID namespace of its own, where the next number can be chosen.
fn a_later_process_with_the_same_number_is_spared() {
    let story = r#"mount -t proc proc /proc; folder=$(mktemp -d); mkfifo $folder/number
        DEADLINE=3 "$SUBJECT" supervise sh -c "setsid sleep 1 & wait; echo \$! >$folder/number; sleep 60" &
        read -r number <$folder/number; rm -r $folder
        echo $((number - 1)) >/proc/sys/kernel/ns_last_pid; setsid sleep 3 &
        test $! = $number && wait $! && echo spared"#;
    let run = Run::shell(r#"exec unshare -Urpmf sh -c "$SCRIPT""#, story);
    assert_eq!(run.finish(), ("spared".into(), Some(0)));
}

fn without_loopback_the_weakness_is_reported_and_the_command_runs() {
    let run = Run::shell(
        r#"DEADLINE=1 exec unshare -Urn "$SUBJECT" supervise sh -c "$SCRIPT""#,
        "echo ran; sleep 60",
    );
    assert!(run.line().starts_with("weak: a connection on loopback failed"));
    assert_eq!(run.finish(), ("ran".into(), Some(137)));
}
