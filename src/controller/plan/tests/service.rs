use std::sync::Arc;

use serde_json::{from_value, json};

use super::world::Bench;
use crate::api::Mode;
use crate::api::conditions::SERVICE_ROUTED;
use crate::controller::observe::{ServiceView, Summary};
use crate::controller::plan::Write;
use crate::lease::Reason;

fn serve(bench: &mut Bench, spec: serde_json::Value) {
    bench.edit_workload(|workload| workload.spec.service = Some("s".into()));
    bench.seen.service = Some(Arc::new(ServiceView::of(&from_value(json!({"spec": spec})).unwrap())));
    bench.after(0);
}

#[test]
fn a_handoff_is_one_write_for_each_family() {
    for mode in [Mode::Label, Mode::Gate] {
        let mut bench = Bench::active(mode, &["a", "b"]);
        serve(
            &mut bench,
            json!({"ipFamilies": ["IPv6", "IPv4"], "ports": [{"port": 80, "targetPort": "http"}]}),
        );
        bench.edit_pod("b", |pod| pod.ports[0].number = 9090);
        bench.terminate("a");
        bench.edit_pod("a", |pod| pod.ready = false);
        let mut steps = bench.after(3);
        if mode.has_agent() {
            let released = bench.record().released(Reason::Terminated, 0);
            bench.store(released);
            steps.extend(bench.after(0));
            bench.claim("b");
        }
        bench.end("a");
        steps.extend(bench.after(0));
        assert_eq!(
            steps.concat().iter().filter(|write| matches!(write, Write::Slice(..))).count(),
            2,
            "{mode:?}"
        );
        for (slice, address) in bench.seen.slices.iter().zip(&bench.pod("b").addresses) {
            let route = &slice.as_ref().unwrap().route;
            assert_eq!(
                (&route.endpoints[0].addresses, route.ports[0].port),
                (&vec![address.to_string()], Some(9090))
            );
        }
    }
}

#[test]
fn a_deleted_lone_pod_holds_connections_until_its_replacement_is_ready() {
    let mut bench = Bench::gated(&["a"]);
    serve(&mut bench, json!({"ipFamilies": ["IPv4"], "ports": [{"port": 80}]}));
    let routed = |bench: &Bench| {
        let endpoint = bench.seen.slices[0].as_ref()?.route.endpoints.first()?;
        endpoint.conditions.as_ref()?.ready.filter(|ready| *ready)?;
        endpoint.target_ref.as_ref()?.name.clone()
    };
    bench.terminate("a");
    bench.after(3);
    let released = bench.record().released(Reason::Terminated, 0);
    bench.store(released);
    bench.after(1);
    assert_eq!(routed(&bench).as_deref(), Some("a"));
    bench.add_gated("b", "1");
    bench.promote("b");
    assert_eq!(routed(&bench).as_deref(), Some("a"));

    // The deleted pod's grace period may end first.
    bench.add_gated("c", "1");
    bench.edit_pod("c", |pod| pod.ready = true);
    bench.after(0);
    assert_eq!(routed(&bench).as_deref(), Some("c"));
    bench.become_ready("b");
    assert_eq!(routed(&bench).as_deref(), Some("b"));
}

#[test]
fn a_service_that_cannot_be_routed_is_reported_and_loses_our_slices() {
    for (spec, reason, slices) in [
        (json!({"ipFamilies": ["IPv4"], "ports": [{"port": 80, "targetPort": "grpc"}]}), "PortMissing", 1),
        (json!({"ipFamilies": ["IPv4"], "selector": {"app": "a"}}), "ServiceHasSelector", 0),
        (json!({"type": "ExternalName"}), "ServiceUnusable", 0),
    ] {
        let mut bench = Bench::active(Mode::Label, &["a"]);
        serve(&mut bench, json!({"ipFamilies": ["IPv4", "IPv6"]}));
        serve(&mut bench, spec);
        assert_eq!(
            (bench.reason(SERVICE_ROUTED), bench.seen.slices.iter().flatten().count()),
            (reason, slices)
        );
    }
}
