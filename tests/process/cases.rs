//! Signals, terminals, exit codes, and the parent and the worker standing in for each other.

use std::process::Command;
use std::time::Instant;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::run::Run;

/// Leaves a child in another session, an orphan and a child that ignores SIGTERM, then names its worker.
const SPRAWL: &str = "trap '' TERM; setsid sleep 60 & (setsid sleep 60 &); echo $PPID; sleep 60";

pub const ALL: &[(&str, fn())] = named![
    the_exit_code_is_the_commands,
    every_signal_reaches_the_command,
    a_signal_that_came_before_the_fork_is_kept,
    the_command_starts_with_default_signals_except_under_nohup,
    a_terminal_passes_through_and_its_interrupt_arrives_once,
    a_tree_that_keeps_forking_is_killed_whole,
    the_parent_kills_the_tree_at_the_deadline_although_both_are_stopped,
    pid_1_ends_its_namespace_at_the_deadline_although_both_are_stopped,
    a_disarmed_timer_does_not_fire,
    a_stopped_worker_kills_the_tree_when_the_parent_dies,
    children_left_by_the_calling_shell_are_spared,
    probes_and_hooks_run_beside_the_command,
];

impl Run {
    /// Sets the deadline, stops both processes, and expects everything to end on time all the same.
    fn stop_and_miss_the_deadline(self, parent: Pid, worker: Pid) {
        let start = Instant::now();
        kill(parent, Signal::SIGUSR2).unwrap();
        assert_eq!(self.line(), "armed");
        kill(parent, Signal::SIGSTOP).unwrap();
        kill(worker, Signal::SIGSTOP).unwrap();
        assert_eq!(self.finish(), (String::new(), Some(137)));
        assert!((1000..2000).contains(&start.elapsed().as_millis()), "ended after {:?}", start.elapsed());
    }
}

fn the_exit_code_is_the_commands() {
    for (script, code) in [("exit 0", 0), ("exit 3", 3), ("kill -SEGV $$", 139), ("kill -40 $$", 168)] {
        assert_eq!(Run::supervised(script).finish(), ("emptied".into(), Some(code)), "{script}");
    }
}

fn every_signal_reaches_the_command() {
    let traps = r#"for s in HUP USR1 WINCH; do trap "echo SIG$s" $s; done; trap 'exit 7' TERM"#;
    let run = Run::supervised(&format!("{traps}; echo ready; sleep 60 & while :; do wait; done"));
    assert_eq!(run.line(), "ready");
    for signal in [Signal::SIGHUP, Signal::SIGHUP, Signal::SIGUSR1, Signal::SIGWINCH] {
        kill(run.pid(), signal).unwrap();
        assert_eq!(run.line(), signal.as_str());
    }
    kill(run.pid(), Signal::SIGTERM).unwrap();
    assert_eq!(run.finish(), ("emptied".into(), Some(7)));
}

fn a_signal_that_came_before_the_fork_is_kept() {
    let pending = r#"exec env --block-signal=TERM sh -c 'kill $$; exec "$SUBJECT" supervise sleep 60'"#;
    assert_eq!(Run::shell(pending, "").finish(), ("emptied".into(), Some(143)));
}

fn the_command_starts_with_default_signals_except_under_nohup() {
    for (ignored, mask) in [("INT,TSTP,PIPE", 0), ("HUP", 1)] {
        let env = format!("env --default-signal --ignore-signal={ignored} --block-signal=USR1");
        let run = Run::shell(
            &format!(r#"{env} "$SUBJECT" supervise grep -E 'Sig(Blk|Ign)' /proc/self/status"#),
            "",
        );
        // The C library keeps signals 32 and 33 for itself.
        let masks =
            [run.line(), run.line()].map(|line| u64::from_str_radix(&line[8..], 16).unwrap() & !(3 << 31));
        assert_eq!(masks, [0, mask]);
    }
}

fn a_terminal_passes_through_and_its_interrupt_arrives_once() {
    let script = "trap 'echo INT' INT; trap 'exit 5' USR1; test -t 0 && stty -echo && echo ready; read -r word; \
                  echo $word; echo $PPID; sleep 60 & while :; do wait; done";
    let line = r#"SHELL=/bin/sh script -qec 'exec "$SUBJECT" supervise sh -c "$SCRIPT"' /dev/null"#;
    let mut run = Run::shell(line, script);
    assert_eq!(run.line(), "ready");
    run.type_in("typed\n");
    assert_eq!(run.line(), "typed");
    // With the worker stopped, a forwarded copy could not merge with the terminal's own.
    let worker = run.printed_pid();
    kill(worker, Signal::SIGSTOP).unwrap();
    run.type_in("\x03");
    assert_eq!(run.line(), "INT");
    kill(worker, Signal::SIGCONT).unwrap();
    kill(worker, Signal::SIGUSR1).unwrap();
    assert_eq!(run.finish(), ("emptied".into(), Some(5)));
}

fn a_tree_that_keeps_forking_is_killed_whole() {
    let hop = "hop() { test $1 -lt 5000 && hop $(($1 + 1)) & }; hop 0";
    let breed = "for i in 1 2 3; do (for j in $(seq 50); do setsid sleep 60 & done) & done";
    let run = Run::supervised(&format!("{hop}; {breed}; sleep 0.02"));
    assert_eq!(run.finish(), ("emptied".into(), Some(0)));
}

fn the_parent_kills_the_tree_at_the_deadline_although_both_are_stopped() {
    let run = Run::supervised(SPRAWL);
    let (parent, worker) = (run.pid(), run.printed_pid());
    run.stop_and_miss_the_deadline(parent, worker);
}

fn pid_1_ends_its_namespace_at_the_deadline_although_both_are_stopped() {
    let pid_1 = r#"mount -t proc proc /proc && exec \"\$SUBJECT\" supervise sh -c \"\$SCRIPT\""#;
    let run = Run::shell(&format!(r#"exec unshare -Urpm sh -c 'sh -c "{pid_1}" & wait $!'"#), SPRAWL);
    run.line();
    let only_child = |of: Pid| {
        let listing = Command::new("pgrep").args(["-P", &of.to_string()]).output().unwrap().stdout;
        Pid::from_raw(String::from_utf8(listing).unwrap().trim().parse().unwrap())
    };
    let parent = only_child(run.pid());
    let status = std::fs::read_to_string(format!("/proc/{parent}/status")).unwrap();
    assert!(status.lines().any(|line| line.starts_with("NSpid:") && line.ends_with("\t1")));
    run.stop_and_miss_the_deadline(parent, only_child(parent));
}

fn a_disarmed_timer_does_not_fire() {
    let mut run = Run::supervised("echo ready; read -r _; sleep 1.2");
    assert_eq!(run.line(), "ready");
    kill(run.pid(), Signal::SIGUSR2).unwrap();
    assert_eq!(run.line(), "armed");
    kill(run.pid(), Signal::SIGALRM).unwrap();
    run.type_in("\n");
    assert_eq!(run.finish(), ("emptied".into(), Some(0)));
}

fn a_stopped_worker_kills_the_tree_when_the_parent_dies() {
    let run = Run::supervised(SPRAWL);
    kill(run.printed_pid(), Signal::SIGSTOP).unwrap();
    kill(run.pid(), Signal::SIGKILL).unwrap();
    assert_eq!(run.finish(), ("emptied".into(), None));
}

fn children_left_by_the_calling_shell_are_spared() {
    let run = Run::shell(r#"(sleep 0.5; echo spared) & exec "$SUBJECT" supervise true"#, "");
    assert!(run.finish().0.contains("spared"));
}

fn probes_and_hooks_run_beside_the_command() {
    assert_eq!(Run::shell(r#"exec "$SUBJECT" actions"#, "").finish(), (String::new(), Some(0)));
}
