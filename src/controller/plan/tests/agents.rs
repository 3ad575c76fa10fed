use std::sync::Arc;
use std::time::Duration;

use super::world::{Bench, World};
use crate::api::conditions::{BLOCKED, PROGRESSING, READY};
use crate::api::{Mode, names};
use crate::controller::observe::{Life, Snapshot};
use crate::controller::plan::{Memory, Write};
use crate::lease::{Holder, Reason, Record};

fn line(world: &World) -> Vec<&str> {
    world.record().line.iter().map(|member| member.name.as_str()).collect()
}

fn asked(world: &World) -> Option<Reason> {
    world.record().step_down_request().map(|request| request.reason)
}

fn renew(world: &mut World) {
    world.store(Record { renewal: world.record().renewal + 1, ..world.record().successor() });
}

#[test]
fn the_line_prefers_the_newest_revision_then_readiness_then_another_node() {
    let mut bench =
        Bench::active(Mode::Gate, &["holder", "beside", "unready", "plain", "leaving", "pending"]);
    bench.edit_pod("beside", |pod| pod.node = Some("holder".into()));
    bench.edit_pod("unready", |pod| pod.ready = false);
    bench.edit_pod("pending", |pod| pod.life = Life::Pending);
    bench.terminate("leaving");
    bench.after(1);
    bench.add_pod("new");
    bench.edit_pod("new", |pod| {
        (pod.ready, pod.labels) = (false, vec![("pod-template-hash".into(), "2".into())])
    });
    bench.add_pod("another");
    bench.after(0);
    assert_eq!(line(&bench), ["new", "plain", "another", "beside", "unready", "holder"]);
}

#[test]
fn nobody_is_listed_before_the_lease_is_recorded_nor_longer_timings_published() {
    let position =
        |writes: &[Write], wanted: &dyn Fn(&Write) -> bool| writes.iter().position(wanted).unwrap();
    let mut bench = Bench { world: World::new(Mode::Gate, &["a"]), memory: Memory::default() };
    for longest in [300, 900].map(Duration::from_secs) {
        bench.edit_workload(|workload| workload.spec.outage_tolerance = Some(longest.into()));
        let writes = bench.after(1).concat();
        let recorded = |write: &Write| matches!(write, Write::Status(status, _) if status.lease.as_ref().is_some_and(|lease| lease.longest_duration == longest));
        let published = |write: &Write| matches!(write, Write::Lease(write) if !write.record.line.is_empty() && write.record.timings.longest() == longest);
        assert!(position(&writes, &recorded) < position(&writes, &published));
    }
}

#[test]
fn a_lost_lease_is_unknown_for_the_longest_duration_that_may_be_in_force() {
    let mut bench = Bench::active(Mode::Gate, &["a", "b"]);
    let token = bench.record().token;
    bench.edit_workload(|workload| workload.spec.outage_tolerance = Some(Duration::ZERO.into()));
    bench.seen.lease = None;
    bench.after(299);
    assert_eq!((&bench.record().holder, bench.record().token), (&Holder::Unknown, token));
    assert_eq!((bench.labelled(), bench.reason(BLOCKED)), (vec!["a"], "HolderUnknown"));
    bench.after(4);
    bench.after(1);
    assert_eq!((&bench.record().holder, bench.labelled()), (&Holder::Free, vec![]));
}

#[test]
fn a_new_workload_whose_pod_is_active_starts_with_an_unknown_holder() {
    let mut bench = Bench::active(Mode::Gate, &["a", "b"]);
    bench.seen.lease = None;
    bench.edit_workload(|workload| workload.status = None);
    bench.after(0);
    assert_eq!(bench.record().holder, Holder::Unknown);
}

#[test]
fn an_unreadable_or_foreign_lease_is_never_written_nor_granted() {
    let mut bench = Bench::active(Mode::Gate, &["a", "b"]);
    Arc::make_mut(bench.seen.lease.as_mut().unwrap()).record = Err("malformed".into());
    let before = bench.seen.lease.clone();
    bench.after(100_000);
    assert_eq!((&bench.seen.lease, bench.reason(READY)), (&before, "LeaseUnreadable"));

    let lease = Arc::make_mut(bench.seen.lease.as_mut().unwrap());
    (lease.uid, lease.workload) = ("other".into(), String::new());
    let before = bench.seen.lease.clone();
    bench.after(100_000);
    assert_eq!((&bench.seen.lease, bench.reason(READY)), (&before, "LeaseTaken"));
    assert_eq!(bench.seen.binding.as_ref().unwrap().subjects, []);
}

#[test]
fn a_pod_without_the_agent_empties_the_line_until_it_has_ended() {
    let mut bench = Bench::active(Mode::Gate, &["a", "b"]);
    bench.add_pod("bare");
    bench.edit_pod("bare", |pod| pod.agent = None);
    bench.terminate("bare");
    bench.after(1);
    assert_eq!((line(&bench), asked(&bench), bench.reason(READY)), (vec![], None, "UnguardedPod"));
    bench.annotate(names::HANDOFF, names::NEXT);
    bench.edit_pod("a", |pod| pod.ready = false);
    for _ in 0..4 {
        renew(&mut bench);
        bench.after(5);
    }
    assert_eq!(
        (asked(&bench), bench.reason(PROGRESSING)),
        (None, "HandoffRefused"),
        "nobody could succeed it"
    );
    bench.edit_pod("a", |pod| pod.ready = true);
    bench.end("bare");
    bench.after(1);
    assert_eq!(line(&bench), ["b", "a"]);
}

#[test]
fn renewals_cause_no_writes_and_nothing_is_written_in_the_way_of_a_handoff() {
    let mut bench = Bench::active(Mode::Gate, &["a", "b", "c"]);
    for _ in 0..10 {
        renew(&mut bench);
        assert_eq!(bench.after(3), [[]; 0]);
    }
    bench.terminate("a");
    assert!(bench.after(1).concat().iter().all(|write| matches!(write, Write::Status(..))));
    let released = bench.record().released(Reason::Terminated, 0);
    bench.store(released);
    assert_eq!(bench.after(0), [[]; 0]);
    bench.claim("b");
    assert!(!bench.after(0).concat().contains(&Write::Confirm));
    assert_eq!((bench.labelled(), line(&bench)), (vec!["b"], vec!["c", "b"]));
}

#[test]
fn the_controller_releases_on_expiry_the_kubelets_report_or_force_and_nothing_else() {
    type Change = fn(&mut World);
    let cases: [(Change, u64, Option<Reason>); 6] = [
        (|_| {}, 9, None),
        (|_| {}, 12, Some(Reason::Expired)),
        (|w| drop(w.seen.pods.remove(0)), 9, None),
        (|w| w.edit_pod("a", |pod| pod.life = Life::Abandoned), 9, None),
        (|w| w.end("a"), 0, Some(Reason::Exited)),
        (|w| w.annotate(names::FORCE, w.record().token), 0, Some(Reason::Forced)),
    ];
    for (case, (change, seconds, reason)) in cases.into_iter().enumerate() {
        let mut bench = Bench::active(Mode::Gate, &["a", "b"]);
        change(&mut bench);
        bench.after(seconds);
        assert_eq!(bench.record().last.as_ref().map(|last| last.reason), reason, "case {case}");
    }
}

#[test]
fn a_request_ends_one_term_and_another_written_over_it_ends_the_next() {
    for (written_over, again) in
        [("b", None), ("c", Some(Reason::Requested)), ("next", Some(Reason::Requested))]
    {
        let mut bench = Bench::active(Mode::Gate, &["a", "b", "c"]);
        bench.annotate(names::HANDOFF, "b");
        bench.after(1);
        assert_eq!(asked(&bench), Some(Reason::Requested));
        bench.claim("b");
        bench.annotate(names::HANDOFF, written_over);
        bench.after(1);
        assert_eq!(asked(&bench), again, "{written_over}");
    }
}

#[test]
fn unreadiness_counts_from_the_end_of_the_startup_allowance() {
    let mut bench = Bench::active(Mode::Gate, &["a", "b"]);
    bench.edit_pod("a", |pod| pod.ready = false);
    for (starting, expected) in
        [(true, None), (true, None), (true, None), (false, None), (false, Some(Reason::Unready))]
    {
        let note = starting.then(|| serde_json::json!({"starting": true}));
        let record = Record { note, ..bench.record().clone() };
        bench.store(record);
        renew(&mut bench);
        bench.after(6);
        assert_eq!(asked(&bench), expected);
    }
}

#[test]
fn a_deleted_workload_keeps_its_finalizer_until_the_holder_has_released() {
    let mut bench = Bench::active(Mode::Gate, &["a", "b"]);
    bench.delete_workload();
    bench.after(5);
    assert_eq!((line(&bench), asked(&bench)), (vec![], Some(Reason::Suspended)));
    assert_eq!(bench.seen.workload.metadata.finalizers, Some(vec![names::WORKLOAD_FINALIZER.into()]));
    let released = bench.record().released(Reason::Suspended, 0);
    bench.store(released);
    bench.after(0);
    assert_eq!(bench.seen.workload.metadata.finalizers, Some(Vec::new()));
    assert!(bench.seen.lease.as_ref().unwrap().owner.is_some() && bench.labelled().is_empty());
}

#[test]
fn a_weak_fence_shows_in_the_status_and_is_announced() {
    let mut bench = Bench::active(Mode::Gate, &["a", "b"]);
    let record = Record { note: Some(serde_json::json!({"weakFence": "why"})), ..bench.record().successor() };
    bench.store(record);
    let [Write::Status(status, events)] = &bench.after(0).concat()[..] else { panic!("no status alone") };
    assert_eq!((status.weak_fence.as_deref(), &*events[0].reason), (Some("why"), "WeakFence"));
}

#[test]
fn without_a_known_holder_a_deleted_pod_goes_once_it_has_ended() {
    for is_unreadable in [false, true] {
        let mut bench = Bench::active(Mode::Gate, &["a", "b"]);
        match is_unreadable {
            true => Arc::make_mut(bench.seen.lease.as_mut().unwrap()).record = Err("malformed".into()),
            false => bench.seen.lease = None,
        }
        bench.terminate("a");
        bench.after(1);
        assert!(bench.pod("a").marks.finalizer);
        bench.end("a");
        bench.after(0);
        assert!(bench.seen.pods.iter().all(|pod| pod.name != "a"), "it holds up a drain");
        assert!(bench.seen.record().is_none_or(|record| record.holder == Holder::Unknown));
    }
}

/// Kubernetes deletes a namespace's pods before the rest, and lets nothing be created in it meanwhile.
#[test]
fn a_lost_lease_does_not_hold_up_the_deletion_of_its_namespace() {
    for (mode, is_terminating, goes) in
        [(Mode::Gate, true, true), (Mode::Label, true, true), (Mode::Label, false, false)]
    {
        let Bench { mut world, mut memory } = Bench::active(mode, &["a"]);
        (world.seen.lease, memory.namespace_terminating) = (None, is_terminating);
        world.terminate("a");
        world.end("a");
        let seen = Snapshot { confirmed: true, ..world.seen.clone() };
        let writes = world.plan(&seen, &mut memory).steps.concat();
        let allowed = writes.iter().filter(|write| !matches!(write, Write::Lease(_)));
        allowed.for_each(|write| world.apply(&seen, write));
        assert_eq!(world.seen.pods.is_empty(), goes, "{mode:?}");
    }
}
