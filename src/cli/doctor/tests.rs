use kube::CustomResourceExt;
use kube::core::Status;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::installation::{self, Operator};
use super::rights::Needs;
use super::workload::{LivePod, Patient, check_conditions};
use super::{Report, traffic};
use crate::api::{SingletonWorkload, injection};

const EARLY: &str = "2027-01-01T00:00:00Z";
const NOW: &str = "2027-01-01T00:01:00Z";

fn merged<T: DeserializeOwned>(mut base: Value, patch: &Value) -> T {
    if !patch.is_null() {
        json_patch::merge(&mut base, patch);
    }
    serde_json::from_value(base).unwrap()
}

fn settings(workload: &str) -> Value {
    let settings = json!({
        "format": 1, "workload": workload, "container": "app", "port": 9747, "graceSeconds": 30,
        "mode": "Gate", "forwardPorts": [80],
    });
    json!({injection::ANNOTATION: settings.to_string()})
}

fn pod(name: &str, node: &str, patch: &Value) -> Option<LivePod> {
    let ports = json!([{"name": "http", "containerPort": 80}, {"name": "admin", "containerPort": 81}]);
    let pod = json!({
        "metadata": {
            "name": name, "annotations": settings("w"),
            "labels": {"app": "w", "singleton.rs/workload": "w", "pod-template-hash": name},
        },
        "spec": {"nodeName": node, "containers": [
            {"name": "app", "command": [injection::BINARY], "ports": ports},
            {"name": "sidecar", "ports": [{"containerPort": 9000}]},
        ]},
        "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": EARLY}]},
    });
    LivePod::of(merged(pod, patch))
}

fn found(check: impl FnOnce(&mut Report)) -> String {
    let mut report = Report::default();
    check(&mut report);
    report
        .findings
        .iter()
        .map(|found| format!("{:?} {}", found.level, found.check))
        .collect::<Vec<_>>()
        .join(", ")
}

/// The findings for a healthy workload with the active pod `a` and the standby `b`, after these changes.
fn diagnose(changes: Value) -> String {
    let ready = json!({"type": "Ready", "status": "True", "reason": "Active", "message": "", "lastTransitionTime": EARLY});
    let workload = json!({"metadata": {"name": "w"}, "spec": {"mode": "Gate"}, "status": {
        "activePod": "a", "activeNode": "n1", "since": EARLY, "line": ["b"], "witnesses": ["b"], "conditions": [ready],
    }});
    let workload: SingletonWorkload = merged(workload, &changes["workload"]);
    let third = changes.get("c").and_then(|patch| pod("c", "n3", patch));
    let pods: Vec<_> =
        [pod("a", "n1", &Value::Null), pod("b", "n2", &changes["b"]), third].into_iter().flatten().collect();
    let service =
        json!({"metadata": {"name": "s"}, "spec": {"selector": {"app": "w"}, "ports": [{"port": 80}]}});
    let services = Vec::from_iter(changes.get("service").map(|spec| merged(service, &json!({"spec": spec}))));
    let budget = |patch| {
        let status =
            json!({"desiredHealthy": 1, "expectedPods": 2, "currentHealthy": 2, "disruptionsAllowed": 1});
        merged(json!({"spec": {"selector": {"matchLabels": {"app": "w"}}}, "status": status}), patch)
    };
    let budgets: Vec<_> = changes["budgets"].as_array().into_iter().flatten().map(budget).collect();
    let patient = Patient::new(&workload, &pods);
    found(|report| {
        check_conditions(&workload, report);
        patient.check_pods(NOW.parse().unwrap(), report);
        patient.check_budgets(&budgets, report);
        traffic::check(&patient, &services, report);
    })
}

#[test]
fn a_healthy_workload_has_no_findings() {
    assert_eq!(diagnose(json!({"service": {}, "budgets": [{}]})), "");
}

#[test]
fn pods_without_the_agent_are_found_whether_selected_or_not() {
    let bare = |labels: Value, phase| json!({"c": {"metadata": {"annotations": null, "labels": labels}, "status": {"phase": phase}}});
    assert_eq!(diagnose(bare(json!({}), "Running")), "Error UnguardedPods");
    assert_eq!(diagnose(bare(json!({"singleton.rs/workload": null}), "Running")), "Warning UnguardedPods");
    assert_eq!(diagnose(bare(json!({"singleton.rs/workload": null, "app": "other"}), "Running")), "");
    assert_eq!(diagnose(bare(json!({}), "Succeeded")), "");
}

#[test]
fn standbys_must_exist_and_be_elsewhere() {
    assert_eq!(diagnose(json!({"workload": {"status": {"line": [], "witnesses": []}}})), "Warning NoStandby");
    let beside = json!({"spec": {"nodeName": "n1"}});
    assert_eq!(diagnose(json!({"b": beside})), "Warning OneNode");
    assert_eq!(diagnose(json!({"b": beside, "c": {}, "workload": {"status": {"line": ["c", "b"]}}})), "");
}

#[test]
fn missing_witnesses_mean_blocked_udp_only_when_they_are_due() {
    let silent =
        |spec: Value, since| json!({"workload": {"spec": spec, "status": {"witnesses": [], "since": since}}});
    assert_eq!(diagnose(silent(json!({}), EARLY)), "Warning BlockedUdp");
    assert_eq!(diagnose(silent(json!({}), NOW)), "");
    assert_eq!(diagnose(silent(json!({"outageTolerance": "0s"}), EARLY)), "");
}

#[test]
fn a_service_account_shared_with_another_workload_is_pointed_out() {
    let other = |account| {
        let metadata = json!({"labels": {"singleton.rs/workload": "x"}, "annotations": settings("x")});
        json!({"c": {"metadata": metadata, "spec": {"serviceAccountName": account}}})
    };
    assert_eq!(diagnose(other("default")), "Warning SharedAccount");
    assert_eq!(diagnose(other("x")), "");
}

#[test]
fn budgets_that_never_allow_an_eviction_are_found() {
    let strict = json!({"desiredHealthy": 2});
    assert_eq!(diagnose(json!({"budgets": [{"status": strict}]})), "Error BudgetForbidsDrain");
    assert_eq!(diagnose(json!({"budgets": [{}, {}]})), "Error BudgetForbidsDrain");
    assert_eq!(
        diagnose(json!({"budgets": [{"status": {"currentHealthy": 1, "disruptionsAllowed": 0}}]})),
        ""
    );
    assert_eq!(diagnose(json!({"budgets": [{"status": strict, "spec": {"selector": null}}]})), "");
}

#[test]
fn a_service_may_reach_standbys_only_on_ports_where_something_answers() {
    let dead = "Error TrafficToStandbys";
    for (port, expected) in [
        (json!({"port": 1, "targetPort": "http"}), ""),
        (json!({"port": 9000}), ""),
        (json!({"port": 9747}), ""),
        (json!({"port": 80, "targetPort": 81}), dead),
        (json!({"port": 80, "targetPort": "admin"}), dead),
        (json!({"port": 80, "protocol": "UDP"}), dead),
    ] {
        assert_eq!(diagnose(json!({"service": {"ports": [port]}})), expected, "{port}");
    }
    let in_label_mode =
        |service| diagnose(json!({"workload": {"spec": {"mode": "Label"}}, "service": service}));
    // These pods still have Gate's agent.
    assert_eq!(in_label_mode(json!({})), "Warning OutdatedPods, Warning TrafficToStandbys");
    for service in [
        json!({"selector": {"singleton.rs/role": "active"}}),
        json!({"selector": null}),
        json!({"clusterIP": "None"}),
    ] {
        assert_eq!(in_label_mode(service), "Warning OutdatedPods");
    }
}

#[test]
fn the_controllers_own_complaints_are_passed_on() {
    let with = |kind, status, suspend| {
        let condition =
            json!({"type": kind, "status": status, "reason": "", "message": "", "lastTransitionTime": EARLY});
        diagnose(json!({"workload": {"spec": {"suspend": suspend}, "status": {"conditions": [condition]}}}))
    };
    assert_eq!(with("Blocked", "True", false), "Error Blocked");
    assert_eq!(with("Ready", "False", false), "Error NotReady");
    assert_eq!(with("Ready", "False", true), "");
    assert_eq!(with("ServiceRouted", "False", false), "Error NotReady, Error ServiceNotRouted");
}

fn operator(version: &str, ready: u32, args: &[&str]) -> [Operator; 1] {
    let deployment = json!({
        "metadata": {"labels": {"app.kubernetes.io/version": version}},
        "spec": {"selector": {}, "template": {"spec": {"containers": [{"name": "controller", "args": args}]}}},
        "status": {"readyReplicas": ready},
    });
    [Operator::of(&merged(deployment, &Value::Null))]
}

#[test]
fn the_operator_must_exist_run_and_serve_the_namespace() {
    assert_eq!(found(|report| installation::check_operators(&[], report)), "Error NoOperator");
    assert_eq!(
        found(|report| installation::check_operators(&operator("", 0, &[]), report)),
        "Error OperatorDown"
    );
    let listed = operator("", 1, &["--watch-namespace=a", "--watch-namespace=b"]);
    assert_eq!(found(|report| installation::check_served(&listed, "b", report)), "");
    assert_eq!(found(|report| installation::check_served(&listed, "c", report)), "Error NotServed");
}

#[test]
fn only_our_webhooks_refusal_shows_that_it_works() {
    let judge = |message: &str| {
        found(|report| installation::check_webhook(Some(&Status::failure(message, "")), report))
    };
    assert_eq!(judge("admission webhook \"inject.singleton.rs\" denied the request: ..."), "");
    assert_eq!(
        judge("Internal error occurred: failed calling webhook \"inject.singleton.rs\""),
        "Error WebhookUnreachable"
    );
    assert_eq!(judge("admission webhook \"other\" denied the request"), "Skipped Unchecked");
    assert_eq!(found(|report| installation::check_webhook(None, report)), "Error WebhookMissing");
}

#[test]
fn a_definition_that_lacks_a_field_is_old() {
    let own = json!(SingletonWorkload::crd());
    let mut old = own.clone();
    let handoff =
        "/spec/versions/0/schema/openAPIV3Schema/properties/status/properties/handoffs/items/properties";
    old.pointer_mut(handoff).unwrap().as_object_mut().unwrap().remove("gap");
    let judge = |served, version| {
        found(|report| installation::check_definition(served, &own, &operator(version, 1, &[]), report))
    };
    assert_eq!(judge(&own, env!("CARGO_PKG_VERSION")), "");
    assert_eq!(judge(&old, env!("CARGO_PKG_VERSION")), "Error OldDefinition");
    assert_eq!(judge(&old, "0.0.1"), "Warning OldDefinition");
}

#[test]
fn each_denied_right_is_named() {
    let mut report = Report::default();
    Needs::of_agent("shop", "default", "w").check(&[true; 3], &mut report);
    Needs::of_agent("shop", "default", "w").check(&[true, true, false], &mut report);
    let [finding] = &report.findings[..] else { panic!("{:?}", report.findings) };
    assert_eq!(finding.problem, "service account shop/default may not, in namespace shop: patch leases/w");
}

#[test]
fn a_lone_pod_needs_only_a_witness() {
    let lone = |witnesses: Value| json!({"workload": {"status": {"line": [], "witnesses": witnesses, "failoverTime": "4s"}}});
    assert_eq!(diagnose(lone(json!(["operator"]))), "");
    assert_eq!(diagnose(lone(json!([]))), "Warning NoWitness");
}

#[test]
fn pods_on_a_lost_node_or_from_an_older_spec_are_found() {
    assert_eq!(diagnose(json!({"workload": {"status": {"lostNodes": ["n2"]}}})), "Warning LostNode");
    assert_eq!(diagnose(json!({"workload": {"spec": {"forwardPorts": [80], "container": "app"}}})), "");
    for spec in [json!({"forwardPorts": [81]}), json!({"container": "sidecar"})] {
        assert_eq!(diagnose(json!({"workload": {"spec": spec}})), "Warning OutdatedPods");
    }
}
