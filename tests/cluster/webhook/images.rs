//! Pods that name no command, against the cluster's registry (hack/lib/registry.sh).

use super::admit;
use crate::support::*;

/// Its ENTRYPOINT is `/test-app entry$(WHO)`, its CMD `cmd`, and its STOPSIGNAL SIGUSR1.
pub fn stock(name: &str, registry: &str) -> App {
    let image = format!("{registry}test-app:stock");
    let container = json!({"image": image, "imagePullPolicy": "IfNotPresent", "command": null});
    App::gate(name).replicas(1).grace(2).env("WHO", "me").container(container)
}

pub fn add_pull_secret(t: &Scenario, name: &str, registry: &str, password: &str) {
    let login = format!("--docker-server {registry} --docker-username tester --docker-password {password}");
    t.kubectl(&format!("create secret docker-registry {name} {login}"));
}

#[test]
fn an_image_starts_and_stops_as_it_would_unguarded() {
    let t = Scenario::shared();
    add_pull_secret(&t, "right", "registry.test:5000", "sesame");
    add_pull_secret(&t, "wrong", "registry.test:5000", "stale");
    t.create(
        "serviceaccount",
        &json!({"metadata": {"name": "puller"}, "imagePullSecrets": [{"name": "right"}]}),
    );
    let private = "registry.test:5000/library/";
    let secrets = json!({"imagePullSecrets": [{"name": "absent"}, {"name": "wrong"}, {"name": "right"}]});
    let plain = stock("plain", "").metadata(json!({"labels": {"singleton.rs/workload": null}}));
    t.create("deployment", &plain.owner_manifest(&t));
    let apps = [
        stock("short", ""),
        stock("args", private).args("$(WHO) $$(WHO)").pod(secrets),
        stock("account", private).pod(json!({"serviceAccountName": "puller"})),
        stock("own", "").container(json!({"command": ["/test-app", "own"]})),
    ];
    let terms = t.start_all(&apps);
    let boot = |app: &str, pod: &str| t.journal(app).find(pod, "boot").map(|entry| entry.event);
    let unguarded = wait_for("the plain pod", || boot("plain", &t.pods_of("plain").pop()?.name));
    assert_eq!(unguarded, "boot entry$(WHO) cmd");
    for (term, expected) in
        terms.iter().zip([&unguarded, "boot entry$(WHO) me $(WHO)", &unguarded, "boot own"])
    {
        assert_eq!(boot(&term.app, &term.pod).as_deref(), Some(expected));
        let root = format!("/proc/{}/root", t.pod(&term.pod).init().pid);
        assert!(!std::fs::exists(format!("{root}/.singleton-install")).unwrap());
        let left = std::fs::read_to_string(format!("{root}/.singleton/launch.json")).unwrap();
        assert!(!(left + &t.logs(&term.pod)).contains("sesame"));
        // In a handoff it is the agent that signals, and not the runtime.
        t.patch(&format!("sw/{}", term.app), json!({"spec": {"suspend": true}}));
    }
    for term in &terms {
        wait_for("the image's stop signal", || t.journal(&term.app).find(&term.pod, "signal USR1"));
    }

    let pulled = t.pod(&terms[0].pod).json["status"]["containerStatuses"][0]["imageID"].clone();
    let digest = pulled.as_str().unwrap().rsplit_once('@').unwrap().1;
    let pinned = stock("pinned", "")
        .container(json!({"image": format!("registry.test:5001/library/test-app@{digest}")}));
    assert_eq!(boot("pinned", &t.start(&pinned).pod), Some(unguarded));
}

#[test]
fn a_failed_lookup_keeps_the_pod_unready_and_the_status_says_what_to_do() {
    let t = Scenario::shared();
    let cases = [
        (stock("private", "registry.test:5000/library/"), "wants a login. Add a pull secret"),
        (stock("s6", "").container(json!({"image": "s6:stock"})), "s6-overlay, which must be PID 1"),
        (
            stock("local", "").container(json!({"image": "localhost/test-app:scratch"})),
            "cannot reach localhost",
        ),
    ];
    cases.iter().for_each(|(app, _)| t.deploy(app));
    for (app, cause) in &cases {
        let message = t.wait_reason(&app.name, "Ready", "InitFailed");
        assert!(message.contains(cause) && message.contains("spec.command"), "{message}");
        assert!(t.pods_of(&app.name).iter().all(|pod| !pod.ready));
    }
    t.patch("sw/local", json!({"spec": {"command": ["/test-app"]}}));
    t.delete(&t.pods_of("local")[0].object());
    t.wait_settled(&cases[2].0);
}

#[test]
fn a_guarded_pod_resolves_services_and_can_be_resized_down() {
    let t = Scenario::shared();
    let sized = |cpu| json!({"requests": {"cpu": cpu}});
    let app = App::gate("app").replicas(1).busybox().container(json!({"resources": sized("300m")}));
    let pod = t.start(&app).pod;
    let found =
        t.kubectl(&format!("exec {pod} -c app -- nslookup -type=a kubernetes.default.svc.cluster.local"));
    assert!(found.contains("10.96.0.1"), "{found}");

    t.kubectl("create quota cpu --hard=requests.cpu=1");
    let used = |cpu: &str| {
        wait_for(&format!("the pod to cost {cpu}"), || {
            t.kubectl("get quota cpu -o jsonpath={.status.used.*}") == cpu
        })
    };
    used("300m");
    let patch = json!({"spec": {"containers": [{"name": "app", "resources": sized("50m")}]}});
    t.kubectl(&format!("patch pod {pod} --subresource resize -p {patch}"));
    wait_for("the resize", || {
        t.pod(&pod).json["status"]["containerStatuses"][0]["resources"] == sized("50m")
    });
    // Quotas are recounted at once only when they change.
    t.kubectl(r#"patch quota cpu -p {"spec":{"hard":{"requests.cpu":"2"}}}"#);
    used("50m");
}

#[test]
fn the_webhooks_answer_holds_neither_command_nor_hooks() {
    let t = Scenario::shared();
    let spec = json!({"command": ["hush"], "hooks": {"onDemote": ["hush"]}});
    let app = App::notify("app").container(json!({"command": null})).spec(spec);
    t.create("sw", &app.workload_manifest());
    let pod = admit(&t, &app.pod_manifest(&t, "pod")).unwrap().to_string();
    assert!(pod.contains("--launch-secret") && !pod.contains("hush"), "{pod}");
    assert!(
        t.list("secret")
            .iter()
            .all(|secret| secret["immutable"] != true || secret["data"]["launch.json"].is_null())
    );
}
