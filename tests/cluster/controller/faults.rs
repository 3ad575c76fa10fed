//! Faults of the controller itself, of the API server and of nodes.

use std::time::Instant;

use crate::support::*;

/// Makes the API server refuse some pod updates in the test's namespace, which holds a handoff at one step.
struct Barrier<'a>(&'a Scenario);

impl Barrier<'_> {
    fn refuse(&self, step: &str, update: &str) {
        let (t, api) = (self.0, "admissionregistration.k8s.io/v1");
        let metadata = json!({"name": t.namespace});
        let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["UPDATE"]});
        let role = |object: &str| format!("{object}.metadata.?labels['singleton.rs/role'].orValue('')");
        let policy = json!({
            "matchConstraints": {
                "resourceRules": [rule],
                "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": t.namespace}},
            },
            "validations": [
                {"expression": "!('probe' in object.metadata.labels)", "message": format!("{step} is in force")},
                {"expression": format!("{} + ' to ' + {} != '{update}'", role("oldObject"), role("object")), "message": step},
            ],
        });
        let binding = json!({"policyName": t.namespace, "validationActions": ["Deny"]});
        for (kind, spec) in
            [("ValidatingAdmissionPolicy", policy), ("ValidatingAdmissionPolicyBinding", binding)]
        {
            t.apply(
                &json!({"apiVersion": api, "kind": kind, "metadata": metadata, "spec": spec}).to_string(),
            );
        }
        let probe = "label pods --all --dry-run=server probe=1";
        wait_for("the policy", || t.try_kubectl(probe).stderr.contains(&format!("{step} is in force")));
    }
}

impl Drop for Barrier<'_> {
    fn drop(&mut self) {
        self.0.try_kubectl(&format!(
            "delete validatingadmissionpolicybinding,validatingadmissionpolicy {}",
            self.0.namespace
        ));
    }
}

fn kill_leader_and_await_another(t: &Scenario) {
    let token = || {
        let lease = t.get(&format!("{OPERATOR_NAMESPACE}/lease/{OPERATOR}"));
        let record = lease["metadata"]["annotations"]["singleton.rs/record"].as_str().unwrap().to_owned();
        serde_json::from_str::<Value>(&record).unwrap()["token"].take()
    };
    let before = token();
    t.kill_operator_leader();
    wait_for("another leader", || token() != before);
}

#[test]
fn a_handoff_survives_the_controllers_death_at_each_step() {
    let t = Scenario::exclusive();
    let a = t.start(&App::labelled("a").pre_stop(60).grace(60));
    let barrier = Barrier(&t);
    barrier.refuse("unlabelling", "active to standby");

    t.ask_handoff("a", "next");
    t.wait_reason("a", "Progressing", "Demoting");
    kill_leader_and_await_another(&t);
    t.acknowledge(&a);
    assert!(t.wait_reason("a", "Blocked", "WriteRefused").contains("unlabelling"));
    assert!(t.record("a")["token"] != a.token && t.active("a").unwrap().name == a.pod);
    kill_leader_and_await_another(&t);
    barrier.refuse("labelling", "standby to active");
    wait_for("no label", || t.active("a").is_none());
    kill_leader_and_await_another(&t);
    drop(barrier);

    let b = t.wait_successor(&a);
    t.wait_reason("a", "Ready", "Active");
    assert_eq!(t.journal("a").terms.len(), 2);
    t.assert_undisturbed(&b, secs(1));
    // Their long preStop hook would hold the namespace, and so the next test.
    t.delete("deployment/a");
    wait_for("the pods to terminate", || t.pods().iter().all(|pod| pod.terminating));
    t.pods().iter().for_each(Pod::kill_containers);
}

#[test]
fn a_paused_leader_an_api_outage_and_a_silent_watch_move_nothing_and_restart_nothing() {
    let t = Scenario::exclusive();
    let app = App::labelled("a").replicas(3);
    let a = t.start(&app);
    t.ask_handoff("a", "next");
    t.wait_reason("a", "Progressing", "Demoting");
    t.pause_operator_leader();
    t.acknowledge(&a);
    let b = t.wait_successor(&a);
    t.restore();
    t.assert_undisturbed(&b, secs(2));

    let replicas = t.operator_pods();
    t.api_stop();
    // Longer than the controller's own lease.
    t.assert_undisturbed(&b, secs(9));
    t.api_start();
    let back = Instant::now();
    t.ask_handoff("a", "next");
    // The kubelets take a while to watch again, so the pod is evicted before it can read its demotion.
    let c = wait_up_to(secs(180), "a successor", || t.journal("a").successor(&b));
    t.report("a handoff after an API outage", back.elapsed());

    // Only the open connections go dark, so the leader stays the leader.
    let leader = t.operator_leader();
    let inside = |command: &str| {
        Output::of(t.command("nsenter", &format!("--target {} --net {command}", leader.init().pid)), "")
            .success()
    };
    let sockets = inside("ss --no-header --tcp --numeric state established dport = :443");
    let ports: Vec<_> =
        sockets.lines().filter_map(|line| line.split_whitespace().nth(2)?.rsplit(':').next()).collect();
    assert!(ports.len() >= 8, "{sockets}");
    let rules = format!(
        "chain input {{ type filter hook input priority 0; tcp dport {{ {} }} drop; }}",
        ports.join(",")
    );
    inside(&format!("nft 'table inet silence {{ {rules}; }}'"));
    let silenced = Instant::now();
    t.ask_handoff("a", "next");
    t.wait_reason("a", "Progressing", "Demoting");
    let noticed = silenced.elapsed();
    t.acknowledge(&c);
    t.wait_successor(&c);
    inside("nft delete table inet silence");
    t.report("a request is seen through a silent watch after", noticed);
    assert!(noticed < secs(15), "{noticed:?}");
    let unharmed = |pod: &Pod| pod.restarts == 0 && replicas.iter().any(|replica| replica.uid == pod.uid);
    assert!(t.operator_pods().iter().all(unharmed));
}

#[test]
fn a_drain_under_a_budget_finishes_with_one_handoff() {
    let t = Scenario::exclusive();
    let apps = [App::labelled("label").pre_stop(1), App::gate("gate").replicas(3).pre_stop(1)];
    let [first, _] = t.start_all(&apps);
    let node = t.pod(&first.pod).node;
    t.move_holder_to(&apps[1], &node);
    let terms = || apps.each_ref().map(|app| t.journal(&app.name).terms.len());
    let before = terms();
    for App { name, .. } in &apps {
        let budget = json!({"maxUnavailable": 1, "selector": {"matchLabels": {"app": name}}});
        t.create("poddisruptionbudget", &json!({"metadata": {"name": name}, "spec": budget}));
    }
    t.drain(&node);
    apps.iter().for_each(|app| drop(t.wait_settled(app)));
    assert_eq!(terms(), before.map(|count| count + 1));
}

#[test]
fn a_lost_node_is_proof_by_its_taint_or_if_trusted_by_its_deletion() {
    let t = Scenario::exclusive();
    let leader = t.operator_leader().node;
    let node = t.nodes().into_iter().rfind(|node| *node != leader && node != "n1").unwrap();
    let fencings = [("strict", "Strict"), ("trusting", "TrustNodeDeletion"), ("vanished", "Strict")];
    let apps = fencings.map(|(name, fencing)| App::labelled(name).spec(json!({"fencing": fencing})));
    let start = |app: &App, node: &str| {
        t.create("sw", &app.workload_manifest());
        let pod = |name: &str, node: &str| {
            let app = app.clone().pod(json!({"nodeName": node}));
            t.create("pod", &app.pod_manifest(&t, &format!("{}-{name}", app.name)));
        };
        pod("a", node);
        let term = wait_for("a term", || t.journal(&app.name).current());
        pod("b", &leader);
        wait_for("a standby", || t.status(&app.name)["standbys"] == 1);
        term
    };
    let [strict, trusting, vanished] = apps.each_ref().map(|app| start(app, &node));
    t.power_off(&node);
    t.force_delete(&format!("pod/{}", strict.pod));
    assert!(
        t.wait_reason("strict", "Blocked", "AwaitingProof").contains(&format!("kubectl taint node {node}"))
    );
    assert!(t.journal("trusting").successor(&trusting).is_none());
    let pod = format!("pod/{}", vanished.pod);
    t.force_delete(&pod);
    t.patch(&pod, json!({"metadata": {"finalizers": null}}));
    wait_for("its loss", || {
        t.wait_reason("vanished", "Blocked", "AwaitingProof").contains("gone from the API")
    });

    let registration = t.get(&format!("node/{node}"));
    t.delete(&format!("node/{node}"));
    t.wait_successor(&trusting);
    holds_for(secs(2), "Strict waits", || t.journal("strict").successor(&strict).is_none());

    t.create("node", &json!({"metadata": {"name": node, "labels": registration["metadata"]["labels"]}, "spec": registration["spec"]}));
    t.kubectl(&format!("taint node {node} node.kubernetes.io/out-of-service=nodeshutdown:NoExecute"));
    t.wait_successor(&strict);
    t.wait_successor(&vanished);
    t.wait_gone(&format!("pod/{}", strict.pod));
}

/// A second installation, whose credentials come from a Secret that the kubelet swaps as it does a token.
#[test]
fn a_new_token_and_certificate_authority_are_taken_up_without_a_restart() {
    let t = Scenario::shared();
    t.kubectl("create serviceaccount rotated");
    t.kubectl("create role rotated --verb=get,watch,create,patch --resource=leases");
    t.kubectl(&format!("create rolebinding rotated --role=rotated --serviceaccount={}:rotated", t.namespace));
    let other_authority = rcgen::generate_simple_self_signed(["other".to_owned()]).unwrap().cert.pem();
    let credentials = json!({"token": "expired", "ca.crt": other_authority, "namespace": t.namespace});
    t.create("secret", &json!({"metadata": {"name": "credentials"}, "stringData": credentials}));
    let container = json!({
        "name": "controller", "image": t.operator_image(),
        "args": ["controller", "--name=election", "--no-webhook", "--agent-image=none", "--watch-namespace", t.namespace],
        "volumeMounts": [{"name": "credentials", "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount"}],
    });
    let volume = json!({"name": "credentials", "secret": {"secretName": "credentials"}});
    let spec = json!({"automountServiceAccountToken": false, "containers": [container], "volumes": [volume]});
    t.create("pod", &json!({"metadata": {"name": "controller"}, "spec": spec}));
    wait_for("a refused certificate", || t.try_kubectl("logs controller").stdout.contains("UnknownIssuer"));

    let authority = t.get("configmap/kube-root-ca.crt")["data"]["ca.crt"].take();
    t.patch(
        "secret/credentials",
        json!({"stringData": {"token": t.kubectl("create token rotated").trim(), "ca.crt": authority}}),
    );
    t.annotate("pod/controller", "remount", "now");
    wait_up_to(secs(180), "its claim", || t.try_get("lease/election"));
    assert_eq!(t.pod("controller").restarts, 0);
}
