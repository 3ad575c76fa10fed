//! The agent's verdicts against the kubelet's, on the same probes of the same servers.

use std::fs::File;
use std::net::{Ipv6Addr, TcpListener};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::thread;

use axum::Router;
use axum::response::Redirect;
use axum::routing::get;
use http::{HeaderMap, StatusCode};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::service::TowerToHyperService;
use rustls::pki_types::PrivateKeyDer;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tonic_health::ServingStatus;

use crate::support::*;

const HTTP: u16 = 8001;
const HTTPS: u16 = 8002;
const GRPC: u16 = 8003;
const TCP: u16 = 8004;

#[test]
fn every_kind_of_probe_gets_the_kubelets_verdict() {
    let t = Scenario::shared();
    let header = json!([{"name": "X-Probe", "value": "yes"}]);
    let probes = [
        ("http", json!({"httpGet": {"path": "/moved", "port": "web", "httpHeaders": header}})),
        ("https", json!({"httpGet": {"scheme": "HTTPS", "path": "/slow", "port": HTTPS}})),
        ("grpc", json!({"grpc": {"port": GRPC, "service": "shop"}})),
        ("tcp", json!({"tcpSocket": {"port": TCP}})),
        ("exec", json!({"exec": {"command": ["test", "-e", "/journal/$(MARK)"]}})),
    ];
    let apps = probes.map(|(name, mut probe)| {
        json_patch::merge(
            &mut probe,
            &json!({"periodSeconds": 1, "timeoutSeconds": 4, "failureThreshold": 1}),
        );
        let ports = (name == "http").then(|| json!([{"name": "web", "containerPort": HTTP}]));
        let fields =
            json!({"name": name, "readinessProbe": probe, "ports": ports, "command": ["sleep", "1000"]});
        App::gate(name).replicas(1).grace(1).busybox().env("MARK", "healthy").container(fields)
    });
    apps.iter().for_each(|app| t.deploy(app));
    let mut unguarded = apps[0].pod_manifest(&t, "unguarded");
    unguarded["metadata"]["labels"] = json!({});
    unguarded["spec"]["containers"] =
        apps.iter().map(|app| app.pod_template(&t)["spec"]["containers"][0].take()).collect();
    t.create("pod", &unguarded);

    let sleeper = |pod: &Pod| pod.processes().into_iter().find(|process| process.command == "sleep 1000");
    let running = wait_for("every app to run", || {
        Some(t.pods().iter().filter_map(sleeper).collect::<Vec<_>>())
            .filter(|all| all.len() == apps.len() + 1)
    });
    let agree = |ready: bool| {
        let pods = t.pods();
        let statuses = pods.iter().filter_map(|pod| pod.json["status"]["containerStatuses"].as_array());
        statuses.flatten().filter(|status| status["ready"] == ready).count() == 2 * apps.len()
    };
    let expect = |ready: bool| {
        wait_for(&format!("ready to be {ready} in every container"), || agree(ready));
        holds_for(secs(3), "the verdicts stand", || agree(ready));
    };
    // A pod can pass its probe as a standby just before it is promoted, and the kubelet reports that late.
    let mut since = now();
    wait_for("every container to stay unready", || {
        since = if agree(false) { since } else { now() };
        now() - since > secs(3)
    });
    for healthy in [true, false] {
        let mark = t.directory.join("healthy");
        if healthy { std::fs::write(mark, "") } else { std::fs::remove_file(mark) }.unwrap();
        let mut servers = JoinSet::new();
        running.iter().for_each(|process| t.block_on(serve(process, healthy, &mut servers)));
        expect(healthy);
        t.block_on(servers.shutdown());
    }
}

#[test]
fn a_failed_liveness_or_startup_probe_restarts_only_the_active_container() {
    let t = Scenario::shared();
    let probe = |command| json!({"exec": {"command": command}, "periodSeconds": 1, "timeoutSeconds": 5, "failureThreshold": 2});
    let live =
        App::gate("live").container(json!({"livenessProbe": probe(json!(["/test-app", "check", "live"]))}));
    let stuck =
        App::gate("stuck").replicas(1).busybox().container(json!({"startupProbe": probe(json!(["false"]))}));
    t.deploy(&stuck);
    let first = t.start(&live);
    t.keep_pods("live");
    let standby = t.standbys("live").remove(0);
    t.set_live(&standby.name, false);
    t.assert_undisturbed(&first, secs(4));
    t.set_live(&standby.name, true);

    t.set_live(&first.pod, false);
    assert_eq!(t.wait_successor(&first).pod, standby.name);
    wait_for("the failed container to restart", || t.pod(&first.pod).restarts == 1);
    assert_eq!(t.pod(&standby.name).restarts, 0);
    wait_for("the app that never starts up to restart", || {
        t.pods_of("stuck").iter().any(|pod| pod.restarts > 0)
    });
}

/// Serves from this process, on sockets in the network of a pod's process.
async fn serve(process: &Process, healthy: bool, servers: &mut JoinSet<()>) {
    let network = File::open(format!("/proc/{}/ns/net", process.pid)).unwrap();
    let bind = move || {
        // SAFETY: the descriptor is open, and only this short-lived thread is affected.
        assert_eq!(unsafe { libc::setns(network.as_raw_fd(), libc::CLONE_NEWNET) }, 0);
        // A program that another test is starting holds a copy of the last listener until its exec.
        [HTTP, HTTPS, GRPC, TCP].map(|port| {
            wait_for("the port to be free", || TcpListener::bind((Ipv6Addr::UNSPECIFIED, port)).ok())
        })
    };
    let [http, https, grpc, tcp] = thread::spawn(bind).join().unwrap().map(|listener| {
        listener.set_nonblocking(true).unwrap();
        tokio::net::TcpListener::from_std(listener).unwrap()
    });

    let checked = move |headers: HeaderMap| async move {
        if healthy && headers.contains_key("x-probe") {
            StatusCode::NO_CONTENT
        } else {
            StatusCode::NOT_FOUND
        }
    };
    let pages = Router::new()
        .route("/moved", get(async || Redirect::temporary("checked")))
        .route("/checked", get(checked))
        .route("/slow", get(move || tokio::time::sleep(millis(if healthy { 1500 } else { 4500 }))));
    let (plain, tls) = (pages.clone(), self_signed());
    servers.spawn(async move { axum::serve(http, plain).await.unwrap() });
    servers.spawn(accept(https, move |stream| {
        let (handshake, pages) = (tls.accept(stream), TowerToHyperService::new(pages.clone()));
        async move {
            let stream = TokioIo::new(handshake.await.ok()?);
            hyper::server::conn::http1::Builder::new().serve_connection(stream, pages).await.ok()
        }
    }));

    let (reporter, health) = tonic_health::server::health_reporter();
    reporter
        .set_service_status("shop", if healthy { ServingStatus::Serving } else { ServingStatus::NotServing })
        .await;
    servers.spawn(accept(grpc, move |stream| {
        let server = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
        server.serve_connection(TokioIo::new(stream), TowerToHyperService::new(health.clone()))
    }));
    if healthy {
        servers.spawn(accept(tcp, async |_| ()));
    }
}

async fn accept<F>(listener: tokio::net::TcpListener, answer: impl Fn(tokio::net::TcpStream) -> F)
where
    F: Future<Output: Send> + Send + 'static,
{
    while let Ok((stream, _)) = listener.accept().await {
        tokio::spawn(answer(stream));
    }
}

fn self_signed() -> TlsAcceptor {
    let rcgen::CertifiedKey { cert, signing_key } = rcgen::generate_simple_self_signed([]).unwrap();
    let key = PrivateKeyDer::Pkcs8(signing_key.serialize_der().into());
    let builder = rustls::ServerConfig::builder_with_provider(singleton_operator::tls::provider().into());
    let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    Arc::new(builder.with_single_cert(vec![cert.into()], key).unwrap()).into()
}
