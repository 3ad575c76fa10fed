use std::time::Duration;

use serde_json::{Value, from_value, json};

use super::render::{Entry, View, span};

fn condition(kind: &str, status: &str, reason: &str, message: &str) -> Value {
    json!({"type": kind, "status": status, "reason": reason, "message": message, "lastTransitionTime": "2027-01-01T00:00:00Z"})
}

fn entry(patch: Value) -> Entry {
    let mut object = json!({
        "apiVersion": "singleton.rs/v1alpha1", "kind": "SingletonWorkload",
        "metadata": {"name": "billing", "namespace": "shop", "generation": 1},
        "spec": {"mode": "Gate"},
        "status": {
            "observedGeneration": 1, "activePod": "b", "activeNode": "n2", "token": 7, "since": "2027-01-01T00:00:00Z",
            "standbys": 2, "line": ["c", "a"], "witnesses": ["c"], "failoverTime": "4s", "outageTolerance": "300s",
            "handoffs": [{"time": "2027-01-01T00:00:00Z", "from": "a", "to": "b", "token": 7, "reason": "Exited", "cause": "the app exited with code 3", "gap": "12ms"}],
            "conditions": [condition("Ready", "True", "Active", "pod b is active")],
        },
    });
    json_patch::merge(&mut object, &patch);
    Entry::of(&from_value(object).unwrap())
}

fn view() -> View {
    View {
        now: "2027-01-01T00:01:30Z".parse().unwrap(),
        palette: Default::default(),
        wide: false,
        namespaces: false,
    }
}

#[test]
fn the_detail_tells_who_is_active_and_what_is_promised() {
    let expected = "\
Name:           shop/billing
State:          Ready
Mode:           Gate
Active:         b on node n2
Since:          2027-01-01T00:00:00Z (1m30s ago)
Token:          7
Next in line:   c, a
Witnesses:      c
Exclusion:      never two processes
Lost node:      a witness takes over after 4s
API outage:     the holder runs on for up to 5m

Recent handoffs:
  AGE     FROM   TO   REASON   GAP    CAUSE
  1m30s   a      b    Exited   12ms   the app exited with code 3
";
    assert_eq!(view().detail(&entry(json!({})), Some("b")), expected);
    assert!(view().detail(&entry(json!({})), Some("c")).contains("the Lease names c"));
}

#[test]
fn nothing_is_promised_that_is_not_in_force() {
    let detail = |patch| view().detail(&entry(patch), None);
    for status in
        [json!({"line": [], "witnesses": [], "failoverTime": "300s"}), json!({"failoverTime": "300s"})]
    {
        assert!(detail(json!({"status": status})).contains("no witness on another node would notice"));
    }
    assert!(detail(json!({"status": {"takeoverAt": "2027-01-01T00:05:00Z"}})).contains("05:00Z (in 3m30s)"));
    assert!(detail(json!({"status": {"line": []}})).contains("frees the role for a new pod after 4s"));
    assert!(
        detail(json!({"status": {"witnesses": [], "failoverTime": "10s"}}))
            .contains("a standby takes over after 10s")
    );
    assert!(
        detail(json!({"spec": {"mode": "Label", "fencing": "RoutingOnly"}})).contains("two pods may act")
    );
    assert!(detail(json!({"spec": {"mode": "Label"}})).contains("waits for the kubelet"));
}

#[test]
fn whatever_is_wrong_comes_with_its_cause() {
    let blocked = condition("Blocked", "True", "AwaitingProof", "run\x1b[2J this");
    for (patch, state, cause) in [
        (json!({"status": {"conditions": [blocked]}}), "Blocked (AwaitingProof)", "run [2J this"),
        (
            json!({"status": {"conditions": [condition("Ready", "False", "NoCandidate", "no pod")]}}),
            "NoCandidate",
            "no pod",
        ),
        (json!({"status": null}), "Unobserved", "has not seen"),
        (json!({"metadata": {"generation": 2}}), "Unobserved", "has not seen"),
        (json!({"spec": {"mode": "Other"}}), "Blocked (Invalid)", "spec.mode"),
    ] {
        let entry = entry(patch);
        assert!(!entry.is_as_wanted());
        for text in [view().detail(&entry, None), view().overview(&[entry])] {
            assert!(text.contains(state) && text.contains(cause), "{text}");
        }
    }
}

#[test]
fn a_suspended_workload_is_as_wanted() {
    let entry = entry(json!({"status": {"conditions": [condition("Ready", "False", "Suspended", "")]}}));
    assert!(entry.is_as_wanted());
    assert!(view().detail(&entry, None).contains("kubectl singleton resume billing -n shop"));
}

#[test]
fn a_wide_table_of_all_namespaces_has_every_column() {
    let expected = "\
NAMESPACE   NAME      MODE   ACTIVE   NODE   SINCE   STANDBYS   TOKEN   WITNESSES   FAILOVER   TOLERANCE   STATE
shop        billing   Gate   b        n2     1m30s   2          7       1           4s         5m          Ready
";
    let (view, entries) = (View { wide: true, namespaces: true, ..view() }, [entry(json!({}))]);
    assert_eq!(view.overview(&entries), expected);
    let mut columns = view.columns(&entries);
    assert_eq!(columns.line(&view.header()) + &columns.line(&view.row(&entries[0])), expected);
}

#[test]
fn durations_are_short() {
    let spans =
        [0, 999, 4_050, 4_150, 60_000, 3_660_000, 90_000_000].map(|ms| span(Duration::from_millis(ms)));
    assert_eq!(spans, ["0ms", "999ms", "4s", "4.1s", "1m", "1h1m", "1d1h"]);
}
