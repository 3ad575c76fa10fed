//! Changes to Deployments and their kin, which fail where they are made.

use crate::support::*;

/// Its pods are never scheduled, so they cost nothing.
fn idle(name: &str) -> App {
    App::gate(name).replicas(1).pod(json!({"schedulingGates": [{"name": "never"}]}))
}

fn unlabelled(app: App) -> App {
    app.metadata(json!({"labels": {"singleton.rs/workload": null}}))
}

#[test]
fn rejects_an_owner_whose_pods_would_be_refused() {
    let t = Scenario::shared();
    let app = idle("app").pod(json!({"hostPID": true}));
    let (template, selector) = (app.pod_template(&t), json!({"matchLabels": {"app": "app"}}));
    let mut job = json!({"template": template});
    job["template"]["spec"]["restartPolicy"] = "Never".into();
    let steady = json!({"selector": selector, "template": template});
    let owners = [
        ("apps/v1", "Deployment", steady.clone()),
        ("apps/v1", "StatefulSet", steady.clone()),
        ("apps/v1", "DaemonSet", steady),
        ("batch/v1", "Job", job.clone()),
        ("batch/v1", "CronJob", json!({"schedule": "@yearly", "jobTemplate": {"spec": job}})),
    ];
    let owners = owners.map(|(version, kind, spec)| {
json!({"apiVersion": version, "kind": kind, "metadata": {"name": "app"}, "spec": spec})
});
    let create = |owner: &Value| {
        Output::of(
            t.command("kubectl", &format!("-n {} create --dry-run=server -f -", t.namespace)),
            &owner.to_string(),
        )
    };
    let early = create(&owners[0]);
    assert!(early.code == Some(0) && early.stderr.contains("does not exist yet"), "{early:#?}");
    t.create("sw", &app.workload_manifest());
    owners.iter().for_each(|owner| create(owner).fails_with("remove hostPID"));
    create(&unlabelled(app).owner_manifest(&t)).success();
}

#[test]
fn rejects_a_change_that_would_start_a_second_unguarded_copy() {
    let t = Scenario::shared();
    let app = idle("app");
    let apply = |app: App| t.try_apply(&app.owner_manifest(&t).to_string());
    apply(unlabelled(app.clone())).success();
    wait_for("the unguarded pod", || t.pods().len() == 1);
    apply(app.clone().replicas(2)).fails_with("add the label first");
    t.create("sw", &app.workload_manifest());
    apply(app.clone()).success();
    apply(app.clone().replicas(2)).fails_with("still runs without the label");

    t.scale("deployment/app", 0);
    wait_for("the pods to go", || t.pods().is_empty());
    apply(app.replicas(2)).success();
    wait_for("the second revision", || t.get("deployment/app")["status"]["updatedReplicas"] == 2);
    t.try_kubectl("rollout undo deployment/app").fails_with("scale to 1 first");
    t.scale("deployment/app", 1);
    t.kubectl("rollout undo deployment/app");
}

#[test]
fn while_the_operator_is_down_only_a_label_change_on_several_replicas_is_refused() {
    let t = Scenario::exclusive();
    t.scale_operator(0);
    let apply = |app: App| t.try_apply(&app.owner_manifest(&t).to_string());
    apply(idle("app").replicas(2)).success();
    apply(idle("app").replicas(3).args("new")).success();
    apply(unlabelled(idle("app")).replicas(3)).fails_with("failed calling webhook");
    apply(unlabelled(idle("app"))).success();
    apply(unlabelled(idle("app")).replicas(3)).success();
}
