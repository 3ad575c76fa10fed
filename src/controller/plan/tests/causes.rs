use std::time::Duration;

use super::world::{Bench, World};
use crate::api::Mode;
use crate::api::conditions::{BLOCKED, READY};
use crate::api::note::AgentNote;
use crate::controller::observe::{Disruption, Exit, Life, Reachability, Trouble};
use crate::controller::plan::Write;
use crate::lease::{Moment, Reason, Record};

fn trouble(world: &mut World, pod: &str, trouble: Trouble) {
    world.edit_pod(pod, |pod| pod.trouble = Some(Box::new(trouble)));
}

/// The kubelet reports that the app of pod `a` ended this long ago.
fn exit(world: &mut World, code: i32, seconds_ago: u64) {
    let at = world.clock().wall - Duration::from_secs(seconds_ago);
    let exit = Some(Exit { code, is_out_of_memory: false, at, is_down: true });
    trouble(world, "a", Trouble { exit, ..Trouble::default() });
}

fn evict(world: &mut World, is_requested: bool) {
    let disruption = Some(Disruption { is_requested, message: "why".into() });
    trouble(world, "a", Trouble { disruption, ..Trouble::default() });
    world.terminate("a");
}

fn note(world: &mut World, note: AgentNote) {
    world.store(Record { note: note.to_stored(), ..world.record().successor() });
}

/// Pod `b` claims, before the controller has seen the release.
fn pass_on(world: &mut World, reason: Reason) {
    world.now += Duration::from_secs(1);
    world.store(world.record().released(reason, 0));
    world.claim("b");
}

fn failovers(steps: Vec<Vec<Write>>) -> usize {
    let events = steps.into_iter().flatten().flat_map(|write| match write {
        Write::Status(_, events) => events,
        _ => Vec::new(),
    });
    events.filter(|event| event.warning && event.reason == "Failover").count()
}

#[test]
fn a_handoff_gets_its_cause_and_one_warning_if_it_was_unplanned() {
    type Change = fn(&mut World);
    let silence: Change =
        |w| _ = w.seen.reachability.insert("a".into(), Reachability::Silent { since: Moment(w.now) });
    let cases: [(Reason, Change, Option<&str>, bool); 10] = [
        (Reason::Requested, |_| {}, None, false),
        (Reason::Exited, |w| exit(w, 3, 0), Some("the app exited with code 3"), true),
        (Reason::Exited, |w| exit(w, 3, 60), Some("the app exited"), true),
        (Reason::Expired, |w| exit(w, 137, 0), Some("the app exited with code 137 (SIGKILL)"), true),
        (Reason::Expired, silence, Some("node a was lost"), true),
        (Reason::Expired, |_| {}, Some("the pod fell silent on node a"), true),
        (Reason::Terminated, |w| w.terminate("a"), Some("the pod was deleted"), false),
        (Reason::Terminated, |w| evict(w, true), Some("the pod was evicted (why)"), false),
        (Reason::Terminated, |w| evict(w, false), Some("the pod was evicted (why)"), true),
        (Reason::DeadlineMissed, |_| {}, Some("the pod on node a could not renew its Lease in time"), true),
    ];
    for (reason, change, cause, is_unplanned) in cases {
        let mut bench = Bench::active(Mode::Gate, &["a", "b"]);
        pass_on(&mut bench, reason);
        let mut steps = Vec::new();
        // The kubelet's report of an exit comes after the claim.
        if reason == Reason::Exited {
            steps = bench.after(2);
        }
        change(&mut bench);
        [20, 90, 200].into_iter().for_each(|seconds| steps.extend(bench.after(seconds)));
        let handoff = &bench.status().handoffs[0];
        assert_eq!((handoff.cause.as_deref(), handoff.unplanned), (cause, is_unplanned));
        assert_eq!(failovers(steps), usize::from(is_unplanned), "{cause:?}");
    }
}

#[test]
fn a_probes_message_outlasts_the_note_that_carried_it() {
    let mut bench = Bench::active(Mode::Gate, &["a", "b"]);
    note(
        &mut bench,
        AgentNote { problem: Some("the liveness probe failed: 500".into()), ..AgentNote::default() },
    );
    bench.after(0);
    note(&mut bench, AgentNote { unready: true, ..AgentNote::default() });
    bench.after(0);
    pass_on(&mut bench, Reason::Terminated);
    bench.after(3);
    // The pod is replaced for having run the app, before its container has ended.
    evict(&mut bench, true);
    bench.after(0);
    exit(&mut bench, 0, 0);
    bench.after(0);
    assert!(bench.status().handoffs[0].cause.as_ref().unwrap().ends_with("the liveness probe failed: 500"));
}

#[test]
fn a_gap_is_given_once_the_new_app_is_ready() {
    let mut bench = Bench::active(Mode::Gate, &["a", "b"]);
    pass_on(&mut bench, Reason::Requested);
    for (app, gap_ms, expected) in
        [(AgentNote::starting(None), 6, None), (AgentNote::default(), 5006, Some(5006))]
    {
        let mut record = Record { note: app.to_stored(), ..bench.record().successor() };
        record.last.as_mut().unwrap().gap_ms = Some(gap_ms);
        bench.store(record);
        bench.after(0);
        assert_eq!(bench.status().handoffs[0].gap, expected.map(|gap| Duration::from_millis(gap).into()));
    }
}

#[test]
fn a_vacancy_is_explained_by_its_first_cause() {
    let mut bench = Bench::active(Mode::Gate, &["a"]);
    let released = bench.record().released(Reason::Exited, 0);
    bench.store(released);
    bench.after(9);
    assert_eq!(bench.reason(READY), "Electing");
    bench.after(1);
    assert_eq!(bench.reason(READY), "NotClaiming");
    bench.seen.missing_accounts = vec!["default".into()];
    bench.after(0);
    assert_eq!(bench.reason(BLOCKED), "AccountMissing");

    exit(&mut bench, 3, 0);
    bench.edit_pod("a", |pod| pod.is_agent_running = false);
    bench.after(0);
    assert_eq!((bench.reason(READY), bench.status().standbys), ("CrashLoop", Some(0)));
    trouble(&mut bench, "a", Trouble { cannot_start: Some("ErrImagePull".into()), ..Trouble::default() });
    bench.edit_pod("a", |pod| pod.life = Life::Pending);
    bench.after(0);
    assert_eq!(bench.reason(READY), "CannotStart");
}
