use std::collections::BTreeSet;
use std::thread;

use super::{Job, assert_exits, lines};
use crate::support::*;

#[track_caller]
fn wait_queued(t: &Scenario, lock: &str, waiters: usize) {
    wait_for("the queue", || t.record(lock)["line"].as_array().map_or(0, Vec::len) == waiters);
}

#[test]
fn waiters_go_in_order_and_a_dead_one_is_skipped() {
    let t = Scenario::shared();
    let user = t.user("user");
    let mut holder = Job::start(&user, "singleton lock deploy -- sh -c 'echo held; read line; exit 3'");
    assert_eq!(holder.line(), "held");
    assert_exits(&user.run("singleton lock deploy --wait 0s -- touch ran"), 75, "ran out");
    assert_exits(&user.run("singleton lock deploy --wait 300ms -- touch ran"), 75, "it is held by");
    let join = |place: usize| {
        let waiter = Job::start(&user, &format!("singleton lock deploy -- sh -c 'echo {place} >>order'"));
        wait_queued(&t, "deploy", place);
        waiter
    };
    let mut waiters: Vec<_> = (1..=5).map(join).collect();
    waiters[3].signal(Signal::SIGTERM);
    assert_eq!(waiters[3].exit_code(), Some(143));
    wait_queued(&t, "deploy", 4);
    // The process that waits is the child. Killed, it has no chance to leave the queue.
    let parent = waiters[1].child.id();
    user.run(&format!("kill -9 $(cat /proc/{parent}/task/{parent}/children)")).success();
    assert_eq!(holder.exit_code(), Some(3));
    assert_eq!(waiters[4].exit_code(), Some(0));
    assert_eq!(lines(&t, "order"), ["1", "3", "5"]);
    assert!(!t.directory.join("ran").exists());
}

#[test]
fn a_lock_is_released_on_every_way_out_and_leaves_no_process() {
    let t = Scenario::shared();
    let user = t.user("user");
    let lock = "singleton lock 'Deploy to EU/1 ✓' --wait 0s --";
    assert_exits(&user.run(&format!("{lock} no-such-program")), 127, "cannot run");
    assert_exits(&user.run(&format!("{lock} sh -c 'kill -9 $$'")), 137, "");
    let left_behind = user.run(&format!("{lock} sh -c 'setsid sleep 600 & echo $!'")).success();
    assert_exits(&user.run(&format!("kill -0 {left_behind}")), 1, "");
    for (signal, code) in [(Signal::SIGTERM, Some(143)), (Signal::SIGKILL, None)] {
        let mut holder = Job::start(&user, &format!("{lock} sh -c 'echo held; exec sleep 600'"));
        assert_eq!(holder.line(), "held");
        holder.signal(signal);
        assert_eq!((holder.exit_code(), holder.line()), (code, String::new()));
    }
    user.run(&format!("{lock} true")).success();
    assert_exits(&user.run("singleton lock a --wait 10 -- true"), 2, "is not a duration");
    assert_exits(&user.run("singleton lock '' -- true"), 1, "must have 1 to 1024");
    assert_exits(&t.user("auditor").run("singleton lock a -- true"), 1, "RBAC");
}

#[test]
fn a_command_is_dead_before_the_next_begins_when_its_lock_is_lost() {
    let t = Scenario::shared();
    let user = t.user("user");
    let stubborn = "trap \"echo warned\" TERM; echo $$ $PPID; while :; do sleep 0.1; done";
    let stubborn = format!("singleton lock job --lease 3s -- sh -c '{stubborn}'");
    let follow = |pid: &str| t.singleton(&format!("lock job -- test ! -e /proc/{pid}")).success();

    let mut holder = Job::start(&user, &stubborn);
    let ids = holder.line();
    let (command, worker) = ids.split_once(' ').unwrap();
    user.run(&format!("kill -STOP {worker}")).success();
    follow(command);
    assert_eq!(holder.exit_code(), Some(76));

    let mut holder = Job::start(&user, &stubborn);
    let ids = holder.line();
    t.delete("rolebinding/user");
    follow(ids.split_once(' ').unwrap().0);
    assert_eq!((holder.exit_code(), holder.line()), (Some(76), "warned".into()));
}

#[test]
fn twenty_contenders_under_kills_lose_no_acknowledged_increment() {
    const INCREMENT: &str = r#"
        set -e
        count=$(singleton state get)
        [ "$1" != before ] || { kill -9 $PPID; sleep 600; }
        [ "$1" != during ] || (sleep 0.0$2; kill -9 $PPID) &
        echo $((count + 1)) | singleton state set
        echo $((count + 1)) >>acknowledged
        [ "$1" = never ] || { kill -9 $PPID; sleep 600; }
    "#;
    let t = Scenario::alone();
    let user = t.user("user");
    std::fs::write(t.directory.join("increment"), INCREMENT).unwrap();
    let contend = |contender: usize| {
        let kill = ["before", "during", "during", "after"].get(contender).unwrap_or(&"never");
        ["never", kill, "never"].map(|kill| {
            user.run(&format!("singleton lock tally --lease 3s -- sh increment {kill} {}", 3 * contender))
                .code
        })
    };
    let codes: Vec<_> = thread::scope(|threads| {
        let contenders: Vec<_> = (0..20).map(|contender| threads.spawn(move || contend(contender))).collect();
        contenders.into_iter().flat_map(|contender| contender.join().unwrap()).collect()
    });
    let count = |code| codes.iter().filter(|found| **found == Some(code)).count();
    assert!(count(0) + count(76) == 60 && (4..10).contains(&count(76)), "{codes:?}");

    // A lost update would have had one number acknowledged twice.
    let acknowledged: Vec<usize> = lines(&t, "acknowledged").iter().map(|n| n.parse().unwrap()).collect();
    assert_eq!(BTreeSet::from_iter(&acknowledged).len(), acknowledged.len(), "{acknowledged:?}");
    assert!(acknowledged.is_sorted() && acknowledged.len() > count(0), "{acknowledged:?}");
    let stored: usize = user.run("singleton state get tally").success().trim().parse().unwrap();
    assert!((acknowledged[acknowledged.len() - 1]..60).contains(&stored), "{stored} after {acknowledged:?}");
}
