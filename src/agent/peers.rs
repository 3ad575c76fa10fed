//! What the record says of the other pods, and of this one's part in the workload's traffic.

use crate::api::advice::{Advice, Termination};
use crate::api::note::AgentNote;
use crate::lease::Record;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Peers {
    /// Whether this pod should be Ready while it stands by. One that leaves the line stays as it was.
    pub may_be_ready: bool,
    /// Whether a rollout waits for this pod's app to prove itself.
    pub is_on_trial: bool,
    /// Whether the holder's app can take connections.
    pub holder_is_ready: bool,
    /// Whether another pod holds the Lease or may claim it.
    pub has_other: bool,
    /// Whether one is about to.
    pub awaits_other: bool,
    /// Whether nobody may claim, as when the workload is suspended.
    pub is_closed: bool,
    /// What the controller says of this pod's termination, while it is the holder.
    pub termination: Option<Termination>,
    pub start_timeout_ms: Option<u64>,
}

impl Peers {
    pub fn follow(&mut self, record: &Record, me: &str) {
        let note = AgentNote::of(record);
        self.holder_is_ready = record.member().is_some() && note.is_ready();
        self.has_other = record.line.iter().chain(record.member()).any(|member| member.uid != me);
        let Some(advice) = Advice::of(record) else { return };
        let is_me = |uid: &String| uid == me;
        if advice.all_ready || record.line.iter().any(|member| member.uid == me) {
            self.may_be_ready = !advice.unproven.iter().chain(&advice.successor).any(is_me);
        }
        self.is_on_trial = advice.trial.as_ref().is_some_and(is_me);
        self.awaits_other = advice.replacement;
        self.is_closed = advice.all_ready && record.line.is_empty();
        self.termination = advice.termination.filter(|termination| is_me(&termination.pod));
        self.start_timeout_ms = advice.start_timeout_ms;
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::json;

    use super::*;
    use crate::lease::{Member, Timings};

    #[test]
    fn a_standby_is_ready_only_on_the_controllers_word_and_keeps_it_when_that_is_gone() {
        let mut peers = Peers::default();
        for (is_listed, advice, is_ready) in [
            (false, Some(json!({})), false),
            (true, None, false),
            (true, Some(json!({"unproven": ["me"]})), false),
            (true, Some(json!({"unproven": ["other"]})), true),
            (true, None, true),
            (false, Some(json!({})), true),
            (true, Some(json!({"successor": "me"})), false),
            (false, Some(json!({"allReady": true})), true),
        ] {
            let line = Vec::from_iter(is_listed.then(|| Member { uid: "me".into(), ..Member::default() }));
            let record = Record { line, advice, ..Record::free(1, Timings::plain(Duration::from_secs(1))) };
            peers.follow(&record, "me");
            assert_eq!(peers.may_be_ready, is_ready, "{record:?}");
        }
    }
}
