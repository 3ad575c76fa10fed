//! Each mistake that `doctor` knows, really made.

use crate::support::*;

/// Each as its level and its check, such as `warning NoStandby`.
pub fn findings(user: &Shell, args: &str) -> Vec<String> {
    let output = user.run(&format!("singleton doctor {args}"));
    let headings =
        output.stdout.lines().filter(|line| !line.starts_with([' ', 'w']) || line.starts_with("warning"));
    let finding = |line: &str| Some(format!("{} {}", line.split_once(':')?.0, line.rsplit(' ').next()?));
    let found: Vec<_> = headings.filter_map(finding).collect();
    let failed = found.iter().any(|finding| finding.starts_with("error"));
    assert_eq!(output.code, Some(if failed { 3 } else { 0 }), "{output:#?}");
    let manual = read("docs/operations.md");
    assert!(
        found.iter().all(|finding| manual.contains(finding.split(' ').nth(1).unwrap())),
        "undocumented: {found:?}"
    );
    found
}

#[track_caller]
pub fn wait_finding(user: &Shell, args: &str, finding: &str) {
    wait_for(finding, || findings(user, args).iter().any(|found| found == finding));
}

#[test]
fn doctor_finds_each_mistake_in_a_workload() {
    let t = Scenario::shared();
    let user = t.shell(json!({}));
    let web = App::gate("web").http().spec(json!({"selector": {"matchLabels": {"app": "web"}}}));
    let web = web.container(json!({"resources": {"requests": {"cpu": "20m"}}}));
    let crowded = json!({"topologySpreadConstraints": null, "nodeName": "n1"});
    t.start_all(&[web.clone(), App::labelled("job").replicas(1).pod(crowded)]);
    user.run("kubectl expose deployment web --port 80 --target-port http").success();
    user.run("kubectl create pdb web --selector app=web --max-unavailable 1").success();
    t.wait_reason("web", "Ready", "Active");
    wait_for("a witness in the status", || t.status("web")["witnesses"].is_array());
    assert_eq!(
        user.run("singleton doctor web --strict").success(),
        "workloads: 1, errors: 0, warnings: 0, skipped: 0\n"
    );

    // What a viewer may not read is skipped, and not taken for missing.
    let viewed = findings(&t.shell_with_role("view"), "web");
    assert!(!viewed.is_empty() && viewed.iter().all(|finding| finding == "skipped Unchecked"), "{viewed:?}");

    t.block_udp(&t.standbys("web")[0], Direction::Both);
    assert_eq!(findings(&user, "job"), ["warning NoStandby"]);
    assert_eq!(user.run("singleton doctor job --strict").code, Some(3));
    t.scale("deployment/job", 2);
    wait_finding(&user, "job", "warning OneNode");
    user.run("kubectl expose deployment job --port 80").success();
    wait_finding(&user, "job", "warning TrafficToStandbys");
    t.patch("sw/job", json!({"spec": {"service": "job"}}));
    wait_finding(&user, "job", "error ServiceNotRouted");

    user.run("kubectl expose deployment web --name admin --port 9090").success();
    wait_finding(&user, "web", "error TrafficToStandbys");
    t.patch("poddisruptionbudget/web", json!({"spec": {"maxUnavailable": 0}}));
    wait_finding(&user, "web", "error BudgetForbidsDrain");
    wait_finding(&user, "web", "warning BlockedUdp");

    // Pods that no node takes are enough for the rest.
    let unplaced = json!({"nodeSelector": {"no": "node"}});
    let other = App::gate("other").pod(unplaced.clone());
    t.create("sw", &other.workload_manifest());
    t.create("pod", &other.pod_manifest(&t, "other"));
    wait_finding(&user, "other", "error NotReady");
    wait_finding(&user, "web", "warning SharedAccount");
    let unguarded = web.pod(unplaced).metadata(json!({"labels": {"singleton.rs/workload": null}}));
    t.create("pod", &unguarded.pod_manifest(&t, "unguarded"));
    wait_finding(&user, "web", "error UnguardedPods");
}

/// Takes the installation in `namespace` apart, piece by piece. No workload may be left.
pub fn finds_each_fault_of_the_installation(t: &Scenario, namespace: &str) {
    let (user, deployment) = (t.shell(json!({})), format!("{namespace}/deployment/{OPERATOR}"));
    assert_eq!(findings(&user, ""), [""; 0]);

    let field = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/service";
    let removal = json!([{"op": "remove", "path": field}]);
    t.kubectl(&format!("patch crd singletonworkloads.singleton.rs --type json -p {removal}"));
    wait_finding(&user, "", "error OldDefinition");
    t.kubectl(&format!("delete clusterrolebinding {OPERATOR}-workloads"));
    wait_finding(&user, "", "error MissingRights");
    t.scale(&deployment, 0);
    wait_finding(&user, "", "error OperatorDown");
    wait_finding(&user, "", "error WebhookUnreachable");
    t.delete(&format!("mutatingwebhookconfiguration/{OPERATOR}"));
    wait_finding(&user, "", "error WebhookMissing");

    let narrowing = json!([{"op": "add", "path": "/spec/template/spec/containers/0/args/-", "value": "--watch-namespace=default"}]);
    t.kubectl(&format!("-n {namespace} patch deployment {OPERATOR} --type json -p {narrowing}"));
    wait_finding(&user, "", "error NotServed");
    t.delete(&deployment);
    wait_finding(&user, "", "error NoOperator");
}
