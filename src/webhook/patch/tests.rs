use serde_json::from_value;

use super::*;
use crate::api::injection::Gate;

pub fn agent() -> AgentImage {
    AgentImage { image: "operator:1".into(), pull_policy: "IfNotPresent".into(), ..AgentImage::default() }
}

pub fn workload(spec: Value) -> SingletonWorkload {
    SingletonWorkload::new("shop", from_value(spec).unwrap())
}

/// A plain pod with `changes` merged in, where the key `app` stands for its container.
pub fn pod(mut changes: Value) -> Value {
    let mut app = json!({"name": "app", "image": "shop:1", "command": ["/shop"]});
    json_patch::merge(&mut app, &object(&mut changes).remove("app").unwrap_or(json!({})));
    let mut pod = json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"name": "shop", "labels": {names::WORKLOAD: "shop"}},
        "spec": {"containers": [app]},
    });
    json_patch::merge(&mut pod, &changes);
    pod
}

fn attempt(pod: &Value, mut spec: Value) -> Result<Value, Refusal> {
    object(&mut spec).entry("mode").or_insert("Gate".into());
    inject(pod, &workload(spec), &agent())
}

fn gated(changes: Value) -> Value {
    attempt(&pod(changes), json!({})).unwrap()
}

fn app(pod: &Value) -> &Value {
    &pod["spec"]["containers"][0]
}

fn settings(pod: &Value) -> Injection {
    Injection::of(&from_value(pod.clone()).unwrap()).unwrap()
}

fn gate(pod: &Value) -> Gate {
    let ModeSettings::Gate(gate) = settings(pod).mode else { panic!("not a gate") };
    *gate
}

#[test]
fn accepts_the_containers_command_or_else_the_workloads() {
    for (own, wrapped) in [(json!(["/own", "$(A)"]), ["/own", "$(A)"]), (json!([]), ["/entry", "-v"])] {
        let pod = pod(json!({"app": {"command": own, "args": ["$(B)", "$$(C)"]}}));
        let injected = attempt(&pod, json!({"command": ["/entry", "-v"]})).unwrap();
        assert_eq!(app(&injected)["command"], json!([&WRAPPER[..], &wrapped].concat()));
        assert_eq!(app(&injected)["args"], app(&pod)["args"]);
    }
}

#[test]
fn only_the_installer_gets_the_pull_secrets_and_it_follows_a_change_of_image() {
    let args = |pod: &Value| pod["spec"]["initContainers"][0]["args"].as_array().unwrap()[2..].to_vec();
    let mut injected = gated(json!({"app": {"command": null, "args": ["-v"]}}));
    assert_eq!(app(&injected)["command"][3], launch::ENTRYPOINT);
    assert_eq!(args(&injected), ["--entrypoint-of=shop:1", "--has-args"]);
    assert_eq!(args(&gated(json!({}))), ["--stop-signal-of=shop:1"]);
    assert!(args(&gated(json!({"app": {"imagePullPolicy": "Never"}}))).is_empty());
    assert!(
        args(&attempt(&pod(json!({"app": {"command": null}})), json!({"command": ["a"]})).unwrap())
            .is_empty()
    );

    injected["spec"]["containers"][0]["image"] = "mirror.test/$(A)".into();
    injected["spec"]["imagePullSecrets"] = json!([{"name": "one"}, {"name": ""}, {"name": "two"}]);
    let again = attempt(&injected, json!({})).unwrap();
    assert_eq!(args(&again)[0], "--entrypoint-of=mirror.test/$$(A)");
    let sources = again["spec"]["volumes"][2]["projected"]["sources"].as_array().unwrap();
    assert_eq!(Vec::from_iter(sources.iter().map(|source| &source["secret"]["name"])), ["one", "two"]);
    assert_eq!(app(&again)["volumeMounts"], app(&injected)["volumeMounts"]);
    assert_eq!(attempt(&again, json!({})), Ok(again));
}

#[test]
fn accepts_the_default_container_unless_the_workload_names_another() {
    let two = pod(json!({
        "metadata": {"annotations": {injection::DEFAULT_CONTAINER: "web"}},
        "spec": {"containers": [{"name": "log"}, {"name": "web"}]},
    }));
    assert_eq!(settings(&attempt(&two, json!({})).unwrap()).container, "web");
    assert_eq!(settings(&attempt(&two, json!({"container": "log"})).unwrap()).container, "log");
}

#[test]
fn accepts_the_defaults_of_newer_probe_fields() {
    for probe in [
        json!({"httpGet": {"port": 1, "protocol": "HTTP1"}}),
        json!({"grpc": {"port": 1, "mode": "Plaintext"}}),
    ] {
        assert!(gate(&gated(json!({"app": {"livenessProbe": probe}}))).liveness.is_some());
    }
}

#[test]
fn low_ports_are_opened_only_where_a_file_capability_could_open_them() {
    let web = json!([{"containerPort": 80}]);
    let own = json!({"sysctls": [{"name": "net.ipv4.ip_unprivileged_port_start", "value": "80"}]});
    for (changes, value) in [
        (json!({"app": {"ports": web}}), Some("0")),
        (
            json!({"app": {"securityContext": {"capabilities": {"drop": ["ALL"], "add": ["NET_BIND_SERVICE"]}}}}),
            Some("0"),
        ),
        (json!({"app": {"ports": web}, "spec": {"securityContext": own}}), Some("80")),
        (json!({"app": {"ports": [{"containerPort": 8080}]}}), None),
        (json!({"app": {"ports": web, "securityContext": {"runAsUser": 0}}}), None),
        (json!({"app": {"ports": web, "securityContext": {"capabilities": {"drop": ["ALL"]}}}}), None),
        (json!({"app": {"ports": web}, "spec": {"hostNetwork": true}}), None),
    ] {
        let sysctls = gated(changes.clone())["spec"]["securityContext"]["sysctls"].clone();
        assert_eq!((sysctls[0]["value"].as_str(), &sysctls[1]), (value, &Value::Null), "{changes}");
    }
}

#[test]
fn the_installer_has_a_seccomp_profile_only_if_the_app_has() {
    let profile =
        |changes| gated(changes)["spec"]["initContainers"][0]["securityContext"]["seccompProfile"].clone();
    let default = json!({"type": "RuntimeDefault"});
    assert_eq!(profile(json!({})), Value::Null);
    assert_eq!(profile(json!({"app": {"securityContext": {"seccompProfile": default}}})), default);
}

#[test]
fn the_installer_shrinks_within_the_limit_ranges_and_keeps_the_qos_class() {
    let sized = |request, limit| json!({"requests": {"cpu": request}, "limits": {"cpu": limit}});
    let memory = |amount| json!({"requests": {"memory": amount}, "limits": {"memory": amount}});
    for (of_app, rule, expected) in [
        (sized("1", "2"), json!({}), sized("1m", "100m")),
        (sized("2", "2"), json!({}), sized("100m", "100m")),
        (sized("50m", "50m"), json!({}), sized("50m", "50m")),
        (sized("1", "2"), json!({"min": {"cpu": "0.25"}}), sized("0.25", "0.25")),
        (sized("1", "2"), json!({"maxLimitRequestRatio": {"cpu": "2"}}), sized("100m", "100m")),
        (memory("1Gi"), json!({"min": {"memory": "1e6"}}), memory("32Mi")),
        (memory("1G"), json!({"min": {"memory": "65536Ki"}}), memory("65536Ki")),
        (json!({}), json!({"min": {"cpu": "1"}}), json!({})),
    ] {
        let mut range = json!({"spec": {"limits": [rule]}});
        range["spec"]["limits"][0]["type"] = "Container".into();
        let mut injected = gated(json!({"app": {"resources": of_app}}));
        shrink_installer(&mut injected, &[from_value(range).unwrap()]);
        assert_eq!(injected["spec"]["initContainers"][0]["resources"], expected);
    }
}

#[test]
fn only_adds_to_a_pod_and_only_once() {
    let sidecar = json!({"name": "proxy", "restartPolicy": "Always", "future": 1});
    let pod = pod(json!({
        "app": {"future": {"a": 1}, "env": [{"name": "A", "future": 1}]},
        "spec": {"future": [1], "initContainers": [sidecar], "volumes": [{"name": "data", "future": {}}]},
    }));
    let injected = attempt(&pod, json!({})).unwrap();
    for change in json_patch::diff(&pod, &injected).iter() {
        let is_addition = matches!(change, json_patch::PatchOperation::Add(_));
        assert!(is_addition || change.path() == "/spec/containers/0/command/0", "{change}");
    }
    assert_eq!(attempt(&injected, json!({})), Ok(injected));
    assert_eq!(attempt(&pod, json!({"mode": "Label"})), Ok(pod));
}

#[test]
fn gate_takes_over_probes_and_hooks_and_notify_leaves_them() {
    let script = json!({"exec": {"command": ["check", "$(WHO)"]}});
    let pod = pod(json!({"app": {
        "env": [{"name": "WHO", "value": "me"}],
        "ports": [{"name": "web", "containerPort": 8080}, {"containerPort": 53, "protocol": "UDP"}],
        "startupProbe": script,
        "readinessProbe": {"httpGet": {"port": "web"}, "initialDelaySeconds": 9, "periodSeconds": 2, "future": 1},
        "livenessProbe": {"tcpSocket": {"port": "web"}, "timeoutSeconds": 30, "future": 1},
        "lifecycle": {"postStart": script, "preStop": {"sleep": {"seconds": 5}}, "stopSignal": "SIGINT"},
    }}));
    let injected = attempt(&pod, json!({})).unwrap();
    let expected = json!({
        "forwardPorts": [8080],
        "startup": {"exec": {"command": ["check", "me"]}},
        "readiness": {"httpGet": {"port": 8080}, "initialDelaySeconds": 9, "periodSeconds": 2},
        "liveness": {"tcpSocket": {"port": 8080}, "timeoutSeconds": 30},
        "postStart": script,
        "preStop": {"sleep": {"seconds": 5}},
        "followsAdvice": true,
    });
    assert_eq!(json!(gate(&injected)), expected);
    let fields = ["startupProbe", "readinessProbe", "livenessProbe", "lifecycle"];
    let left = json!([
        {"httpGet": {"path": "/probe/lease", "port": 9747}, "periodSeconds": 1, "failureThreshold": i32::MAX},
        {"httpGet": {"path": "/probe/readiness", "port": 9747}, "timeoutSeconds": 10, "periodSeconds": 1, "failureThreshold": 1},
        {"httpGet": {"path": "/probe/liveness", "port": 9747}, "timeoutSeconds": 31, "future": 1},
        {"preStop": {"exec": {"command": ["/.singleton/singleton", "pre-stop"]}}, "stopSignal": "SIGINT"},
    ]);
    assert_eq!(json!(fields.map(|field| &app(&injected)[field])), left);
    assert_eq!(fields.map(|field| app(&gated(json!({}))).get(field).is_some()), [true, true, false, false]);

    let notified = attempt(&pod, json!({"mode": "Notify", "hooks": {"onDemote": ["pause"]}})).unwrap();
    assert_eq!(fields.map(|field| &app(&notified)[field]), fields.map(|field| &app(&pod)[field]));
    assert_eq!(
        settings(&notified).mode,
        ModeSettings::Notify(Notify { on_promote: vec![], on_demote: vec!["pause".into()] })
    );
}

#[test]
fn the_agent_learns_the_stop_signal_and_whether_the_pod_is_a_job() {
    let lifecycle = json!({"lifecycle": {"stopSignal": "SIGINT"}});
    let annotated = json!({"annotations": {injection::STOP_SIGNAL_ANNOTATION: " quit"}});
    let signal = |changes| settings(&gated(changes)).stop_signal;
    assert_eq!(signal(json!({})), None);
    assert_eq!(signal(json!({"app": lifecycle})).as_deref(), Some("SIGINT"));
    assert_eq!(signal(json!({"app": lifecycle, "metadata": annotated})).as_deref(), Some("SIGQUIT"));
    for (policy, completes) in [("Always", false), ("OnFailure", true), ("Never", true)] {
        assert_eq!(gate(&gated(json!({"spec": {"restartPolicy": policy}}))).completes, completes);
    }
}

#[test]
fn only_a_container_that_can_change_user_gets_the_right_to_kill() {
    for (own, added) in [
        (json!({"drop": ["ALL"]}), None),
        (json!({"drop": ["NET_RAW"]}), None),
        (json!({"drop": ["ALL"], "add": ["SETUID", "KILL"]}), None),
        (
            json!({"drop": ["ALL"], "add": ["SETUID"]}),
            Some(json!({"drop": ["ALL"], "add": ["SETUID", "KILL"]})),
        ),
        (json!({"drop": ["KILL"]}), Some(json!({"drop": [], "add": ["KILL"]}))),
    ] {
        let injected = gated(json!({"app": {"securityContext": {"capabilities": own}}}));
        assert_eq!(app(&injected)["securityContext"]["capabilities"], added.unwrap_or(own));
    }
}

#[test]
fn the_installer_costs_what_the_app_costs_and_is_never_root() {
    let resources = json!({"requests": {"cpu": "1"}, "limits": {"memory": "1Gi", "example.com/gpu": "1"}});
    let injected = gated(json!({"app": {"resources": resources}}));
    let copied = json!({"requests": {"cpu": "1"}, "limits": {"memory": "1Gi"}});
    assert_eq!(injected["spec"]["initContainers"][0]["resources"], copied);
    for (of_pod, of_app, user) in
        [(None, None, None), (Some(0), None, Some(65532)), (Some(0), Some(7), Some(7))]
    {
        let context = |user: Option<i64>| json!({"securityContext": {"runAsUser": user}});
        let injected = gated(json!({"spec": context(of_pod), "app": context(of_app)}));
        assert_eq!(injected["spec"]["initContainers"][0]["securityContext"]["runAsUser"].as_i64(), user);
    }
}

#[test]
fn accepts_the_host_network_and_reserves_its_ports_there() {
    let annotations = json!({injection::PORT_ANNOTATION: " 7000"});
    let injected = gated(json!({"metadata": {"annotations": annotations}, "spec": {"hostNetwork": true}}));
    let reserved = [7000, 7001].map(|port| json!({"containerPort": port, "hostPort": port}));
    assert_eq!(app(&injected)["ports"], json!(reserved));
    assert_eq!((settings(&injected).port, gate(&injected).forward_ports), (7000, vec![]));
    assert_eq!(attempt(&injected, json!({})), Ok(injected));
}

#[test]
fn pull_secrets_are_added_to_the_pods_own() {
    let agent = AgentImage { pull_secrets: vec!["own".into(), "operator".into()], ..agent() };
    let pod = pod(json!({"spec": {"imagePullSecrets": [{"name": "own"}]}}));
    let injected = inject(&pod, &workload(json!({"mode": "Gate"})), &agent).unwrap();
    assert_eq!(injected["spec"]["imagePullSecrets"], json!([{"name": "own"}, {"name": "operator"}]));
}

#[test]
fn a_copy_of_the_active_pod_loses_its_role_and_a_copied_annotation_counts_for_nothing() {
    let injected = gated(json!({}));
    let marks =
        json!({"labels": {names::ROLE: "active"}, "annotations": {names::ROLE: "active", names::TOKEN: "9"}});
    let mut copy = injected.clone();
    json_patch::merge(&mut copy["metadata"], &marks);
    assert_eq!(attempt(&copy, json!({})).as_ref(), Ok(&injected));
    assert_eq!(gated(json!({"metadata": {"annotations": {injection::ANNOTATION: "{}"}}})), injected);
}

#[test]
fn stays_outermost_after_another_webhook_has_run() {
    let mut injected = gated(json!({}));
    let containers = list(&mut injected["spec"]["containers"]);
    containers[0]["args"] = json!([&WRAPPER[..], &["/shop", "-v"]].concat());
    containers[0]["command"] = json!(["/load-secrets"]);
    containers.insert(0, json!({"name": "mesh"}));
    let again = attempt(&injected, json!({})).unwrap();
    let app = &again["spec"]["containers"][1];
    assert_eq!(app["command"], json!([&WRAPPER[..], &["/load-secrets", "/shop", "-v"]].concat()));
    assert_eq!(app.get("args"), None);
}

#[test]
fn rejects_what_cannot_be_guarded_and_names_the_fix() {
    let two = json!({"spec": {"containers": [
        {"name": "app", "command": ["/shop"]}, {"name": "log", "ports": [{"containerPort": 90}]},
    ]}});
    let port = |text| json!({"metadata": {"annotations": {injection::PORT_ANNOTATION: text}}});
    let many: Vec<_> = (1..=65).map(|port| json!({"containerPort": port})).collect();
    let probe = |probe| json!({"app": {"livenessProbe": probe}});
    let none = json!({});
    for (changes, spec, message) in [
        (two.clone(), &none, "several containers (app, log); set spec.container"),
        (two.clone(), &json!({"container": "web"}), "one of: app, log"),
        (two, &json!({"container": "app", "forwardPorts": [90]}), "port 90 belongs to container \"log\""),
        (json!({}), &json!({"selector": {"matchLabels": {"tier": "a"}}}), "(tier=a) does not match it"),
        (json!({"spec": {"hostPID": true}}), &none, "remove hostPID"),
        (json!({"spec": {"shareProcessNamespace": true}}), &none, "remove shareProcessNamespace"),
        (json!({"spec": {"os": {"name": "windows"}}}), &none, "only on Linux"),
        (json!({"spec": {"nodeSelector": {"kubernetes.io/os": "windows"}}}), &none, "only on Linux"),
        (
            json!({"app": {"ports": [{"containerPort": 9748}]}}),
            &none,
            "port 9748, which container \"app\" uses",
        ),
        (json!({}), &json!({"forwardPorts": [9747]}), "which spec.forwardPorts uses"),
        (probe(json!({"grpc": {"port": 9747}})), &none, "which a probe uses"),
        (json!({"app": {"lifecycle": {"stopSignal": "SIGSTOP"}}}), &none, "stop signal \"SIGSTOP\""),
        (port("65535"), &none, "from 1024 to 65534"),
        (port("http"), &none, "from 1024 to 65534"),
        (json!({"app": {"ports": many}}), &none, "at most 64"),
        (
            probe(json!({"httpGet": {"port": 1, "protocol": "HTTP2"}})),
            &none,
            "livenessProbe.httpGet.protocol",
        ),
        (probe(json!({"future": {}})), &none, "cannot run the handler of livenessProbe"),
        (probe(json!({"grpc": {"port": 1, "future": 1}})), &none, "cannot run livenessProbe.grpc.future"),
        (probe(json!({"exec": {"command": ["x".repeat(130_000)]}})), &none, "move long scripts"),
        (json!({"app": {"volumeMounts": [{"name": "a", "mountPath": "/.singleton/"}]}}), &none, "mount path"),
        (
            json!({"app": {"command": [WRAPPER[0], "agent", "--", "/shop"]}}),
            &none,
            "only a part of the agent",
        ),
        (json!({"spec": {"volumes": [{"name": additions::VOLUME}]}}), &none, "only a part of the agent"),
        (
            gated(json!({})),
            &json!({"mode": "Notify"}),
            "already has the agent of SingletonWorkload \"shop\" in mode Gate",
        ),
        (json!({"app": {"command": "/shop -v"}}), &none, "spec.containers[0].command: invalid type"),
        (json!({"spec": {"containers": []}}), &none, "spec.containers is empty"),
    ] {
        let refusal = attempt(&pod(changes), spec.clone()).expect_err(message).to_string();
        assert!(refusal.contains(message), "{refusal}");
    }
}

#[test]
fn no_wrong_type_anywhere_causes_a_panic_or_an_unguarded_pod() {
    fn pointers(value: &Value, at: String, all: &mut Vec<String>) {
        let fields =
            value.as_object().into_iter().flatten().map(|(key, value)| (key.replace('/', "~1"), value));
        let items =
            value.as_array().into_iter().flatten().enumerate().map(|(i, value)| (i.to_string(), value));
        fields.chain(items).for_each(|(key, value)| pointers(value, format!("{at}/{key}"), all));
        all.push(at);
    }
    let hook = json!({"httpGet": {"port": 80}});
    let fresh = pod(json!({
        "app": {"resources": {"limits": {"cpu": 1}}, "readinessProbe": hook, "lifecycle": {"preStop": hook}},
        "spec": {"hostNetwork": true, "imagePullSecrets": [{"name": "a"}]},
    }));
    for pod in [attempt(&fresh, json!({})).unwrap(), fresh] {
        let mut all = Vec::new();
        pointers(&pod, String::new(), &mut all);
        for pointer in all {
            for wrong in [json!(null), json!(-1), json!("x"), json!([]), json!([null, null]), json!({})] {
                let mut broken = pod.clone();
                *broken.pointer_mut(&pointer).unwrap() = wrong;
                if let Ok(injected) = attempt(&broken, json!({})) {
                    assert_eq!(app(&injected)["command"][0], WRAPPER[0], "{pointer}");
                }
            }
        }
    }
}
