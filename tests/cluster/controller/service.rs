//! `spec.service`, judged by where requests go.

use crate::support::*;

#[test]
fn the_service_follows_the_active_pod_in_one_write_for_each_family() {
    let t = Scenario::shared();
    // A relay in the old pod would reach the successor before the Service does.
    let gate = App::gate("gate").spec(json!({"forwardPorts": []}));
    for (name, app) in [("gate", gate), ("label", App::labelled("label"))] {
        let app = app.http().spec(json!({"service": name, "unreadyTimeout": "1h"}));
        let a = t.start(&app);
        let (service, slices) = (format!("service/{name}"), format!("{name}-singleton-ipv"));
        t.wait_reason(name, "ServiceRouted", "ServiceMissing");
        let ports = json!([{"name": "web", "port": 80, "targetPort": "http"}]);
        let spec = json!({"selector": {"app": "none"}, "ipFamilyPolicy": "PreferDualStack", "ports": ports});
        let created = t.create("service", &json!({"metadata": {"name": name}, "spec": spec}));
        t.wait_reason(name, "ServiceRouted", "ServiceHasSelector");
        assert!(t.try_get(&format!("endpointslice/{slices}4")).is_none());

        t.patch(&service, json!({"spec": {"selector": null}}));
        t.wait_reason(name, "ServiceRouted", "Routed");
        let addresses = created["spec"]["clusterIPs"].as_array().unwrap();
        assert_eq!(addresses.len(), t.pod(&a.pod).ips.len());
        let answers = || addresses.iter().map(|address| t.http_get(address.as_str().unwrap(), 80, "/"));
        let reaches = |pod: &str| answers().all(|answer| answer.is_some_and(|body| body.contains(pod)));
        wait_for("traffic to reach the active pod", || reaches(&a.pod));
        t.set_ready(&a.pod, false);
        wait_for("traffic to stop", || answers().all(|answer| answer.is_none()));
        t.set_ready(&a.pod, true);
        wait_for("traffic to return", || reaches(&a.pod));

        // If the kubelet probes the successor just as its app starts, the slices must follow that too.
        let mut writes = wait_for("a handoff to a pod that stays Ready", || {
            let a = t.wait_settled(&app);
            wait_for("traffic to reach the active pod", || reaches(&a.pod));
            let standby = t.pods_of(name).into_iter().find(|pod| pod.name != a.pod).unwrap().object();
            let ready_since = || t.condition(&standby, "Ready")["lastTransitionTime"].take();
            let before = ready_since();
            let writes = t.requests_during(|| {
                t.delete(&format!("pod/{}", a.pod));
                let b = t.wait_successor(&a);
                wait_for("traffic to reach the successor", || reaches(&b.pod));
            });
            (ready_since() == before).then_some(writes)
        });
        writes.retain(|request| request.is_write() && request.name.starts_with(&slices));
        assert_eq!(writes.len(), addresses.len(), "{name}: {writes:#?}");

        t.patch(&format!("sw/{name}"), json!({"spec": {"service": null}}));
        t.wait_gone(&format!("endpointslice/{slices}4"));
    }
}

#[test]
fn metrics_follow_a_workload_and_go_with_it() {
    let t = Scenario::shared();
    t.allow_overlap();
    t.start(&App::labelled("a").spec(json!({"fencing": "RoutingOnly"})));
    t.singleton("handoff a").success();
    let page = || t.http_get(&t.operator_leader().ips[0], 8080, "/metrics").unwrap();
    let labels = format!("namespace=\"{}\",workload=\"a\"", t.namespace);
    for series in [
        format!("singleton_workload_active{{{labels}}} 1"),
        format!("singleton_workload_standbys{{{labels}}} 1"),
        format!("singleton_workload_blocked{{{labels}}} 0"),
        format!("singleton_handoffs_total{{{labels},reason=\"Requested\"}} 1"),
        "singleton_controller_leader 1".into(),
    ] {
        wait_for(&series, || page().lines().any(|line| line == series));
    }
    assert!(!page().contains("singleton_handoff_gap_seconds_count 0"));
    t.delete("sw/a");
    wait_for("the series to go", || !page().contains(&labels));
}
