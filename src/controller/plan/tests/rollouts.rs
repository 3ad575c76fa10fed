use std::time::Duration;

use super::world::{Bench, World};
use crate::api::advice::Advice;
use crate::api::conditions::{PROGRESSING, READY, ROLLOUT_STALLED};
use crate::api::note::AgentNote;
use crate::api::{Mode, RevisionState, names};
use crate::controller::observe::GateView;
use crate::controller::plan::Memory;
use crate::lease::{Reason, Record, Terms};

impl Bench {
    /// With the first pod active, and all of revision 1.
    pub(super) fn gated(pods: &[&str]) -> Self {
        let mut bench = Self { world: World::new(Mode::Gate, &[]), memory: Memory::default() };
        pods.iter().for_each(|pod| bench.add_gated(pod, "1"));
        bench.promote(pods[0]);
        pods.iter().for_each(|pod| bench.become_ready(pod));
        bench
    }

    pub(super) fn add_gated(&mut self, name: &str, revision: &str) {
        self.now += Duration::from_secs(1);
        self.add_pod(name);
        let start_timeout = Duration::from_secs(60);
        let gate = GateView { relays: true, started: true, start_timeout, ..GateView::default() };
        self.edit_pod(name, |pod| {
            (pod.ready, pod.labels) = (false, vec![("pod-template-hash".into(), revision.into())]);
            pod.agent.as_mut().unwrap().gate = Some(gate.into());
        });
        self.after(0);
    }

    fn note(&mut self, note: &AgentNote) {
        let record = Record { note: note.to_stored(), ..self.record().successor() };
        self.store(record);
    }

    pub(super) fn promote(&mut self, name: &str) {
        self.edit_pod(name, |pod| pod.ready = false);
        self.claim(name);
        // Nothing renews it here.
        let terms = Terms::plain(Duration::from_secs(3600));
        let record = Record { terms, ..self.record().successor() };
        self.store(record);
        self.note(&AgentNote::starting(None));
        self.after(0);
    }

    pub(super) fn become_ready(&mut self, name: &str) {
        self.edit_pod(name, |pod| pod.ready = true);
        self.note(&AgentNote::default());
        self.after(0);
    }

    /// The holder stops, and the first in line takes over.
    fn pass_on(&mut self, reason: Reason, expected: &str) {
        assert_eq!(self.record().line[0].name, expected);
        let released = self.record().released(reason, 0);
        self.store(released);
        self.promote(expected);
    }

    /// Another pod than the one that was to be tried takes over.
    fn pass_over_trial(&mut self, reason: Reason, successor: &str) {
        let released = self.record().released(reason, 0);
        self.store(released);
        self.promote(successor);
        self.become_ready(successor);
    }

    fn asked_for(&self) -> Option<(Reason, Option<&str>)> {
        self.record().step_down_request().map(|request| (request.reason, request.to.as_deref()))
    }

    fn states(&self) -> Vec<RevisionState> {
        self.status().revisions.iter().map(|revision| revision.state).collect()
    }

    fn may_be_ready(&self, name: &str) -> bool {
        let (uid, advice) = (&self.pod(name).uid, Advice::of(self.record()).unwrap());
        self.record().line.iter().any(|member| member.uid == *uid)
            && !advice.unproven.iter().chain(&advice.successor).any(|named| named == uid)
    }

    /// Revision 2 has two pods, and `tried` has just been given the role.
    fn in_trial() -> Self {
        let mut bench = Self::gated(&["old"]);
        bench.add_gated("tried", "2");
        bench.add_gated("other", "2");
        assert_eq!(bench.asked_for(), Some((Reason::Requested, Some("tried"))));
        bench.pass_on(Reason::Requested, "tried");
        assert_eq!((bench.may_be_ready("old"), bench.may_be_ready("other")), (true, false));
        bench
    }
}

#[test]
fn a_revision_whose_app_becomes_ready_is_proven_for_a_later_controller_too() {
    let mut bench = Bench::in_trial();
    bench.become_ready("tried");
    bench.pass_on(Reason::Exited, "other");
    bench.memory = Memory::default();
    bench.after(100);
    assert_eq!((bench.states(), bench.may_be_ready("tried")), (vec![RevisionState::Proven; 2], true));
    assert_eq!(bench.status().handoffs[1].reason, "Rollout");
}

#[test]
fn a_revision_whose_app_exits_is_not_tried_again_while_a_proven_one_has_a_pod() {
    let mut bench = Bench::in_trial();
    bench.pass_on(Reason::Exited, "old");
    bench.edit_pod("tried", |pod| {
        pod.agent.as_mut().unwrap().gate.as_mut().unwrap().last_exit = Some("exited with code 3".into())
    });
    bench.become_ready("old");
    bench.memory = Memory::default();
    bench.after(1000);
    assert_eq!((bench.record().line.len(), bench.asked_for(), bench.reason(READY)), (1, None, "Active"));
    assert!(
        bench.status().holding(ROLLOUT_STALLED).unwrap().message.contains("pod tried exited with code 3")
    );
    assert!(!bench.pod("old").terminating());

    bench.terminate("old");
    bench.after(0);
    assert_eq!(bench.record().line.len(), 3);
}

#[test]
fn a_trial_that_was_cut_short_is_repeated_in_a_fresh_pod() {
    let mut bench = Bench::gated(&["old"]);
    bench.add_gated("tried", "2");
    bench.pass_on(Reason::Requested, "tried");
    bench.pass_on(Reason::Expired, "old");
    bench.become_ready("old");
    bench.after(14);
    assert_eq!((bench.status().holding(ROLLOUT_STALLED), bench.pod("tried").terminating()), (None, false));
    bench.after(1);
    assert_eq!((bench.asked_for(), bench.pod("tried").terminating()), (None, true));
    bench.add_gated("fresh", "2");
    assert_eq!(bench.asked_for(), Some((Reason::Requested, Some("fresh"))));
}

#[test]
fn a_trial_ends_when_its_time_is_up() {
    for (chosen, allowed) in [(None, 60), (Some(Duration::from_secs(7)), 7)] {
        let mut bench = Bench::in_trial();
        bench.edit_workload(|workload| workload.spec.start_timeout = chosen.map(Into::into));
        bench.note(&AgentNote::starting(Some("refused")));
        bench.after(allowed - 1);
        assert_eq!(bench.asked_for(), None);
        bench.after(1);
        assert_eq!(bench.asked_for(), Some((Reason::Unready, Some("old"))));
        assert!(bench.status().holding(ROLLOUT_STALLED).unwrap().message.contains("s; refused"));
    }
}

#[test]
fn where_no_trial_is_possible_every_standby_is_ready() {
    let mut bench = Bench::gated(&["old"]);
    bench.edit_workload(|workload| workload.spec.suspend = true);
    bench.add_gated("new", "2");
    assert!(Advice::of(bench.record()).unwrap().all_ready);
    assert_eq!(bench.states(), [RevisionState::Proven]);
}

#[test]
fn a_successor_leaves_its_services_before_the_holder_is_asked_to_stop() {
    for (reports_unready, wait) in [(true, 3), (false, 5)] {
        let mut bench = Bench::gated(&["a", "b"]);
        bench.annotate(names::HANDOFF, names::NEXT);
        bench.after(0);
        assert!(!bench.may_be_ready("b"));
        bench.edit_pod("b", |pod| pod.ready = !reports_unready);
        bench.after(wait - 1);
        assert_eq!(
            (bench.asked_for(), bench.reason(PROGRESSING), bench.reason(READY)),
            (None, "Preparing", "Active")
        );
        bench.after(1);
        assert_eq!(bench.asked_for(), Some((Reason::Requested, None)));
    }
}

#[test]
fn a_used_pod_is_replaced_once_its_successor_is_ready_and_a_handoff_waits_for_that() {
    let mut bench = Bench::gated(&["a", "b"]);
    bench.pass_on(Reason::Requested, "b");
    bench.after(30);
    assert!(!bench.pod("a").terminating());
    bench.become_ready("b");
    bench.annotate(names::HANDOFF, names::NEXT);
    bench.after(2);
    assert!(bench.pod("a").terminating());
    assert_eq!((bench.asked_for(), bench.reason(PROGRESSING)), (None, "Preparing"));
    bench.add_gated("c", "1");
    bench.become_ready("c");
    bench.after(5);
    assert_eq!((bench.asked_for(), &*bench.record().line[0].name), (Some((Reason::Requested, None)), "c"));
}

#[test]
fn a_pod_whose_app_crashed_is_kept() {
    let mut bench = Bench::gated(&["a", "b"]);
    bench.pass_on(Reason::Exited, "b");
    bench.become_ready("b");
    bench.after(60);
    assert!(!bench.pod("a").terminating());
}

#[test]
fn the_line_prefers_a_node_that_is_not_cordoned() {
    let mut bench = Bench::gated(&["a", "b", "c"]);
    bench.seen.cordoned.insert("b".into());
    bench.after(0);
    assert_eq!(bench.status().line, ["c", "b"]);
}

#[test]
fn a_revision_is_tried_although_the_old_pods_have_since_been_replaced() {
    let mut bench = Bench::gated(&["old", "younger"]);
    bench.add_gated("new", "2");
    let later = bench.pod("new").created + Duration::from_secs(60);
    ["old", "younger"].iter().for_each(|pod| bench.edit_pod(pod, |pod| pod.created = later));
    bench.pass_over_trial(Reason::Expired, "younger");
    assert_eq!(bench.asked_for(), Some((Reason::Requested, Some("new"))));
}

#[test]
fn a_revision_that_a_failover_passed_over_has_not_failed() {
    let mut bench = Bench::gated(&["old", "witness"]);
    bench.add_gated("new", "2");
    bench.pass_over_trial(Reason::Expired, "witness");
    assert_eq!(bench.asked_for(), Some((Reason::Requested, Some("new"))));
    assert!(!bench.states().contains(&RevisionState::Failed));
}

#[test]
fn a_holder_with_an_old_agent_keeps_the_role_beside_a_new_agent_of_its_revision() {
    let mut bench = Bench { world: World::new(Mode::Gate, &["old"]), memory: Memory::default() };
    bench.edit_pod("old", |pod| pod.labels = vec![("pod-template-hash".into(), "1".into())]);
    bench.after(0);
    bench.claim("old");
    bench.add_gated("new", "1");
    assert_eq!((bench.asked_for(), bench.may_be_ready("new")), (None, true));
}

#[test]
fn a_used_pod_of_another_owner_is_kept() {
    let mut bench = Bench::in_trial();
    bench.edit_pod("old", |pod| pod.owner = Some("another".into()));
    bench.become_ready("tried");
    bench.after(10_000);
    assert!(!bench.pod("old").terminating());
}

#[test]
fn the_gap_of_a_release_that_is_turned_back_includes_its_trial() {
    let mut bench = Bench::in_trial();
    bench.after(30_000);
    bench.pass_on(Reason::Exited, "old");
    bench.become_ready("old");
    assert!(bench.status().handoffs[0].gap.is_some_and(|gap| Duration::from(gap).as_secs() >= 30));
}
