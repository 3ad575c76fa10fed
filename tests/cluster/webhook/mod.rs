//! Admission, and the pods that come out of it.

mod adoption;
mod images;
mod operator;
mod owners;
mod probes;

use std::fs;

use crate::support::*;

/// What the API server would store, or why it would not.
fn admit(t: &Scenario, pod: &Value) -> Result<Value, String> {
    t.request(http::Method::POST, "pod/?dryRun=All", pod)
}

#[test]
fn rejects_a_pod_that_cannot_be_guarded_and_names_the_fix() {
    let t = Scenario::shared();
    let app = App::gate("app");
    let refusal = |app: &App| admit(&t, &app.pod_manifest(&t, "pod")).unwrap_err();
    assert!(refusal(&app).contains(r#"there is no SingletonWorkload "app""#));
    t.create("sw", &app.workload_manifest());
    let second = json!({"containers": [{"name": "log", "image": "busybox:stable"}]});
    for (app, fix) in [
        (app.clone().pod(second), "set spec.container of"),
        (app.clone().pod(json!({"hostPID": true})), "remove hostPID"),
        (app.clone().pod(json!({"shareProcessNamespace": true})), "remove shareProcessNamespace"),
        (app.clone().pod(json!({"os": {"name": "windows"}})), "only on Linux"),
        (app.container(json!({"ports": [{"containerPort": 9747}]})), "singleton.rs/port"),
    ] {
        assert!(refusal(&app).contains(fix), "{}", refusal(&app));
    }
}

#[test]
fn accepts_a_pod_by_only_adding_to_it_and_only_once() {
    let t = Scenario::shared();
    let sidecar = json!({"name": "proxy", "image": "busybox:stable", "restartPolicy": "Always"});
    // Otherwise each admission adds a volume with a random name.
    let fields = json!({"initContainers": [sidecar], "automountServiceAccountToken": false});
    let spec = |app: App| admit(&t, &app.pod(fields.clone()).pod_manifest(&t, "pod")).unwrap()["spec"].take();
    let (gate, label) = (App::gate("gate"), App::labelled("label"));
    t.apply(&format!("{}\n{}", gate.workload_manifest(), label.workload_manifest()));
    assert_eq!(spec(label.clone().label("singleton.rs/workload", "label")), spec(label));

    let plain = spec(gate.clone().metadata(json!({"labels": {"singleton.rs/workload": null}})));
    for change in json_patch::diff(&plain, &spec(gate.clone())).iter() {
        let is_addition = matches!(change, json_patch::PatchOperation::Add(_));
        assert!(is_addition || change.path() == "/containers/0/command/0", "{change}");
    }

    let mut injected = admit(&t, &gate.pod(fields).pod_manifest(&t, "pod")).unwrap();
    injected["metadata"]["managedFields"].take();
    let again = admit(&t, &injected).unwrap();
    assert_eq!(again["spec"]["containers"], injected["spec"]["containers"]);
    for list in ["initContainers", "volumes"] {
        assert_eq!(again["spec"][list], injected["spec"][list]);
    }
}

#[test]
fn pods_wait_for_their_workload_and_then_get_the_right_arguments() {
    let t = Scenario::shared();
    let one = |name| App::gate(name).replicas(1).env("WHO", "you and me");
    let entrypoint =
        |app: App| app.container(json!({"command": null})).spec(json!({"command": ["test-app", "entry"]}));
    let sleeper = json!({"name": "proxy", "image": "localhost/pause:dev", "restartPolicy": "Always"});
    let both =
        one("both").container(json!({"command": ["/test-app", "$(WHO)"]})).args("$$(WHO) $(NOBODY) -n");
    let cases = [
        (both.pod(json!({"initContainers": [sleeper]})), "boot you and me $(WHO) $(NOBODY) -n"),
        (entrypoint(one("args")).args("$(WHO)"), "boot entry you and me"),
        (entrypoint(one("neither")), "boot entry"),
    ];
    for (app, _) in &cases {
        t.create("deployment", &app.owner_manifest(&t));
    }
    for (app, _) in &cases {
        let failure = t.wait_condition(&app.owner_name(), "ReplicaFailure", "True");
        assert!(failure["message"].as_str().unwrap().contains("there is no SingletonWorkload"), "{failure}");
        assert!(t.pods_of(&app.name).is_empty());
        t.create("sw", &app.workload_manifest());
    }
    for (app, boot) in cases {
        let term = t.wait_settled(&app);
        assert_eq!(t.journal(&app.name).find(&term.pod, "boot").unwrap().event, boot);
        assert_ne!(term.token, 0);
    }
}

#[test]
fn a_scratch_image_is_guarded_under_every_restriction() {
    let t = Scenario::shared();
    t.enforce_restricted();
    // The range gives the app its size, and the quota has room for two such pods and nothing more.
    let size = json!({"cpu": "200m", "memory": "96Mi"});
    let limits = json!({"limits": [{"type": "Container", "min": size, "max": size}]});
    t.apply(
        &json!({"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "size"}, "spec": limits})
            .to_string(),
    );
    t.kubectl(
        "create quota two --hard=requests.cpu=400m,limits.cpu=400m,requests.memory=192Mi,limits.memory=192Mi",
    );
    let app = App::gate("app").restricted().http().pod(json!({"automountServiceAccountToken": false}));
    let first = t.start(&app.container(json!({"resources": null})));
    let pod = t.pod(&first.pod);
    assert_eq!(pod.json["status"]["qosClass"], "Guaranteed");
    let status = fs::read_to_string(format!("/proc/{}/status", pod.init().pid)).unwrap();
    assert!(status.contains("Uid:\t12345\t"), "{status}");
    t.delete(&pod.object());
    t.wait_successor(&first);
}

#[test]
fn pods_on_the_host_network_hand_over() {
    let t = Scenario::shared();
    let port = json!({"annotations": {"singleton.rs/port": "9800"}});
    let first = t.start(&App::gate("app").metadata(port).pod(json!({"hostNetwork": true})));
    t.delete(&format!("pod/{}", first.pod));
    t.wait_successor(&first);
}

#[test]
fn redis_runs_gated_behind_its_ordinary_service() {
    let t = Scenario::shared();
    t.enforce_restricted();
    t.kubectl("create secret generic redis --from-literal=password=sesame");
    t.apply(
        &include_str!("../../../examples/redis.yaml")
            .replace("docker.io/library/redis:7", "localhost/redis:dev"),
    );
    let service = t.get("service/redis")["spec"]["clusterIP"].as_str().unwrap().to_owned();
    let count_at = |host: &str| {
        let reply = t.harness(&format!("on n1 timeout 5 redis-cli -h {host} -a sesame incr visits"));
        reply.stdout.trim().parse::<u32>().ok()
    };
    let servers =
        || t.pods_of("redis").into_iter().filter(|pod| pod.runs("redis-server")).collect::<Vec<_>>();
    t.wait_rolled_out("deployment/redis");
    let first = wait_for("a server", || servers().pop());

    // One count, whichever way a client comes in.
    for pod in t.pods_of("redis") {
        wait_for("the pod to answer", || count_at(&pod.ips[0]));
    }
    let mut count = wait_for("the Service to answer", || count_at(&service));
    for host in t.pods_of("redis").iter().map(|pod| &pod.ips[0]).chain([&service; 4]) {
        count += 1;
        assert_eq!(count_at(host), Some(count), "through {host}");
    }

    t.delete(&first.object());
    wait_for("another server", || servers().iter().any(|pod| pod.name != first.name));
    // Looked at afterwards, as a scan of the pods can see one before the handoff and the next after it.
    assert_eq!((first.runs("redis-server"), servers().len()), (false, 1));
    assert_eq!(wait_for("the Service to answer again", || count_at(&service)), 1);
}
