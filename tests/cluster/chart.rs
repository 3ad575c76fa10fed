//! Rendering, upgrading, narrowing and removing the chart.

use std::fs;
use std::process::Command;
use std::time::Duration;

use crate::support::*;

fn template(flags: &[&str]) -> Output {
    let mut helm = Command::new("helm");
    helm.args(["template", "demo", CHART]).args(flags).current_dir(env!("CARGO_MANIFEST_DIR"));
    Output::of(helm, "")
}

#[test]
fn the_chart_renders_the_same_each_time_and_refuses_bad_values() {
    let rendered = template(&[]).success();
    assert!(rendered.contains("kind: CustomResourceDefinition") && rendered.contains("failurePolicy: Fail"));
    assert_eq!(rendered, template(&[]).success());

    let digits = template(&["--set", "image.repository=registry.test:5000/op,image.tag=20270102"]).success();
    assert!(digits.contains("image: \"registry.test:5000/op:20270102\""));
    assert!(
        !template(&["--set", "webhook.enabled=false"]).success().contains("MutatingWebhookConfiguration")
    );
    for (bad, field) in
        [("replica=3", "replica"), ("log.level=loud", "level"), ("watchNamespaces={A b}", "watchNamespaces")]
    {
        template(&["--set", bad]).fails_with(field);
    }
}

#[test]
fn an_upgrade_adds_a_field_and_like_a_rollback_moves_nothing() {
    let t = Scenario::exclusive();
    let terms = t.start_all(&[App::gate("gate"), App::labelled("label")]);
    let set_new_field =
        || t.patch("sw/gate", json!({"spec": {"colour": "teal"}}))["spec"]["colour"] == "teal";
    assert!(!set_new_field());

    let newer = tempfile::tempdir().unwrap();
    let chart = newer.path().join("chart");
    Output::of(t.command("cp", &format!("-rL {CHART} {}", chart.display())), "").success();
    let file = chart.join("definitions/singletonworkloads.singleton.rs.yaml");
    let mut crd: Value = serde_saphyr::from_str(&fs::read_to_string(&file).unwrap()).unwrap();
    let schema = &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    schema["properties"]["spec"]["properties"]["colour"] = json!({"type": "string"});
    fs::write(file, crd.to_string()).unwrap();

    let before = t.operator_leader();
    t.upgrade_operator(chart.to_str().unwrap(), "--set log.format=json");
    wait_for("the new field to be stored", set_new_field);
    assert_ne!(t.operator_leader().name, before.name, "the upgrade was to replace the controller");
    let log = t.operator_log();
    assert!(
        log.contains("elected") && log.lines().all(|line| serde_json::from_str::<Value>(line).is_ok()),
        "{log}"
    );

    t.helm(&format!("rollback {OPERATOR} -n {OPERATOR_NAMESPACE} --wait")).success();
    t.scale_operator(2);
    t.operator_leader();
    t.assert_undisturbed(&terms[0], secs(3));
    t.assert_undisturbed(&terms[1], Duration::ZERO);
}

#[test]
fn with_listed_namespaces_it_works_in_those_and_has_no_rights_elsewhere() {
    let t = Scenario::exclusive();
    t.upgrade_operator(CHART, &format!("--set watchNamespaces={{{}}}", t.namespace));
    for first in t.start_all(&[App::gate("gate"), App::labelled("label")]) {
        t.delete(&format!("pod/{}", first.pod));
        t.wait_successor(&first);
    }

    let account = format!("system:serviceaccount:{OPERATOR_NAMESPACE}:{OPERATOR}");
    let may =
        |what: &str| t.try_kubectl(&format!("auth can-i {what} --as {account}")).stdout.trim().to_owned();
    assert_eq!(may("list pods"), "yes");
    for what in [
        "list pods -n default",
        "create rolebindings -n default",
        "list singletonworkloads -A",
        "get secrets",
    ] {
        assert_eq!(may(what), "no", "{what}");
    }
    let log = t.operator_log();
    assert!(!log.to_lowercase().contains("forbidden"), "{log}");

    // The namespace takes the operator's rights with it, which must hold up neither its deletion nor Helm.
    t.delete(&format!("namespace/{}", t.namespace));
    t.wait_gone(&format!("namespace/{}", t.namespace));
    t.helm(&format!("uninstall {OPERATOR} -n {OPERATOR_NAMESPACE} --wait")).success();
}

#[test]
fn uninstalling_is_refused_until_nothing_could_start_unguarded_and_keeps_users_objects() {
    let t = Scenario::exclusive();
    t.reinstall_operator_at_the_end();
    let helm = |verb: &str| t.helm(&format!("{verb} {OPERATOR} -n {OPERATOR_NAMESPACE} --wait"));
    let app = App::gate("app").replicas(1);
    let [term, _] = t.start_all(&[app.clone(), App::labelled("label")]);
    Output::of(t.singleton_command("state set app --force"), "kept").success();

    helm("uninstall").fails_with(&format!("{OPERATOR}-uninstall"));
    let log = t.kubectl(&format!("-n {OPERATOR_NAMESPACE} logs job/{OPERATOR}-uninstall"));
    assert!(log.contains("deployment/app") && log.contains("singletonworkload/app"), "{log}");
    t.assert_undisturbed(&term, secs(1));
    // The replacement needs both the webhook and the controller.
    t.delete(&format!("pod/{}", term.pod));
    assert!(t.wait_successor(&term).token > term.token);
    // Helm upgrades a release that it has failed to uninstall only after this.
    let history = t.helm(&format!("history {OPERATOR} -n {OPERATOR_NAMESPACE} --max 1 -o json")).success();
    let revision = &serde_json::from_str::<Value>(&history).unwrap()[0]["revision"];
    t.helm(&format!("rollback {OPERATOR} {revision} -n {OPERATOR_NAMESPACE} --wait")).success();

    // No pod is left, but the template alone would start one unguarded.
    t.scale("deployment/app", 0);
    t.kubectl("delete sw/app sw/label");
    t.singleton("uninstall").fails_with("deployment/app");
    let unlabelled = json!({"metadata": {"labels": {"singleton.rs/workload": null}}});
    t.patch("deployment/app", json!({"spec": {"template": unlabelled}}));

    let mut held = App::labelled("held").pod_manifest(&t, "held");
    held["metadata"]["finalizers"] = json!(["singleton.rs/fence"]);
    held["spec"]["schedulingGates"] = json!([{"name": "never"}]);
    t.create("pod", &held);
    t.wait_earlier_tests_gone();
    helm("uninstall").success();
    assert!(t.list("pod").iter().all(|pod| pod["metadata"]["finalizers"].is_null()));
    assert!(t.is_rolled_out("deployment/label"));
    assert_eq!(t.singleton("state get app").success(), "kept");
    assert!(t.try_get(&format!("mutatingwebhookconfiguration/{OPERATOR}")).is_none());
    t.get("deployment/app");
    t.get("crd/singletonworkloads.singleton.rs");
    t.wait_gone(&format!("{OPERATOR_NAMESPACE}/secret/{OPERATOR}-tls"));
}
