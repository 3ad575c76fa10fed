use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex};

use k8s_openapi::api::core::v1::HTTPGetAction;
use rustls::pki_types::PrivateKeyDer;
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use super::*;

const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

/// Answers `/NNN` with that status and `/to?LOCATION` with a redirect, and keeps the requests.
struct Server {
    port: u16,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Server {
    async fn start(tls: bool) -> Self {
        let listener = TcpListener::bind((LOOPBACK, 0)).await.unwrap();
        let server = Self { port: listener.local_addr().unwrap().port(), requests: Arc::default() };
        let requests = server.requests.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                if !tls {
                    tokio::spawn(answer(stream, requests.clone()));
                } else if let Ok(stream) = self_signed().accept(stream).await {
                    tokio::spawn(answer(stream, requests.clone()));
                }
            }
        });
        server
    }

    fn action(&self, mut fields: Value) -> HTTPGetAction {
        fields["port"] = self.port.into();
        serde_json::from_value(fields).unwrap()
    }

    async fn probe(&self, fields: Value) -> Result<(), ActionError> {
        http::probe(&self.action(fields), LOOPBACK, Instant::now() + Duration::from_secs(2)).await
    }

    fn last_request(&self) -> String {
        self.requests.lock().unwrap().last().unwrap().clone()
    }
}

fn self_signed() -> TlsAcceptor {
    let issued = rcgen::generate_simple_self_signed(["elsewhere.invalid".into()]).unwrap();
    let key = PrivateKeyDer::Pkcs8(issued.signing_key.serialize_der().into());
    let config = rustls::ServerConfig::builder_with_provider(crate::tls::provider().into());
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    Arc::new(config.with_single_cert(vec![issued.cert.der().clone()], key).unwrap()).into()
}

async fn answer(mut stream: impl AsyncRead + AsyncWrite + Unpin, requests: Arc<Mutex<Vec<String>>>) {
    let mut bytes = [0; 4096];
    let count = stream.read(&mut bytes).await.unwrap();
    let request = String::from_utf8_lossy(&bytes[..count]).into_owned();
    let target = request.strip_prefix("GET ").and_then(|rest| rest.split(' ').next()).unwrap_or("/400");
    let response = match target.split_once('?').unwrap_or((target, "")) {
        ("/to", location) => format!("HTTP/1.1 302 \r\nLocation: {location}\r\nContent-Length: 0\r\n\r\n"),
        ("/loop", _) => "HTTP/1.1 307 \r\nLocation: loop\r\nContent-Length: 0\r\n\r\n".into(),
        ("/endless", _) => format!("HTTP/1.1 200 \r\n\r\n{}", "x".repeat(20_000)),
        ("/stalled", _) => "HTTP/1.1 200 \r\n\r\nx".into(),
        ("/silent", _) => String::new(),
        (path, _) => format!("HTTP/1.1 {} \r\nContent-Length: 0\r\n\r\n", path[1..].parse().unwrap_or(200)),
    };
    requests.lock().unwrap().push(request);
    stream.write_all(response.as_bytes()).await.unwrap();
    let _ = stream.read(&mut bytes).await;
}

fn failed(reason: &str) -> Result<(), ActionError> {
    Err(ActionError::Failed(reason.into()))
}

#[tokio::test]
async fn a_probe_is_judged_by_the_last_status_on_its_own_host() {
    let (server, secure) = (Server::start(false).await, Server::start(true).await);
    let cases = [
        ("/200".into(), Ok(())),
        ("/304".into(), Ok(())),
        ("/302".into(), Ok(())),
        ("/endless".into(), Ok(())),
        ("/400".into(), failed("HTTP status 400 Bad Request")),
        ("503".into(), failed("HTTP status 503 Service Unavailable")),
        ("/to?./404".into(), failed("HTTP status 404 Not Found")),
        (format!("/to?http://localhost:{}/500", server.port), Ok(())),
        (format!("/to?//127.0.0.1:{}/404", server.port), failed("HTTP status 404 Not Found")),
        (format!("/to?https://127.0.0.1:{}/404", secure.port), failed("HTTP status 404 Not Found")),
        ("/to?a/../404".into(), failed("HTTP status 404 Not Found")),
        ("/loop".into(), failed("stopped after 10 redirects")),
        ("/silent".into(), failed("timed out")),
        ("/stalled".into(), Err(ActionError::Inconclusive("reading the response: timed out".into()))),
    ];
    let server = &server;
    let checks = cases.map(|(path, verdict): (String, _)| async move {
        assert_eq!(server.probe(json!({"path": path})).await, verdict, "{path}");
    });
    futures::future::join_all(checks).await;
}

#[tokio::test]
async fn a_probe_sends_the_kubelets_request() {
    let server = Server::start(true).await;
    server.probe(json!({"scheme": "HTTPS", "path": "a b/é?x=1%202#top"})).await.unwrap();
    let request = server.last_request();
    assert!(request.starts_with("GET /a%20b/%C3%A9?x=1%202 HTTP/1.1\r\n"), "{request}");
    for line in ["User-Agent: kube-probe/", "Accept: */*", &format!("Host: 127.0.0.1:{}", server.port)] {
        assert!(request.contains(line), "{request}");
    }

    let headers = [("host", "shop.example"), ("Accept", ""), ("X-Tag", "a"), ("X-Tag", "b")];
    let headers = headers.map(|(name, value)| json!({"name": name, "value": value}));
    server.probe(json!({"scheme": "HTTPS", "path": "/to?/200", "httpHeaders": headers})).await.unwrap();
    let request = server.last_request();
    assert!(request.starts_with("GET /200 ") && !request.contains("Accept"), "{request}");
    assert!(
        request.contains("Host: shop.example\r\n") && request.contains("X-Tag: a\r\nX-Tag: b"),
        "{request}"
    );
}

#[tokio::test]
async fn only_a_hook_accepts_any_status_and_falls_back_to_http_without_its_credentials() {
    let server = Server::start(false).await;
    let secret = json!([{"name": "Authorization", "value": "secret"}]);
    let fields = json!({"scheme": "HTTPS", "path": "/500", "httpHeaders": secret});
    assert_eq!(http::hook(&server.action(fields), LOOPBACK).await, Ok(()));
    let request = server.last_request();
    assert!(request.contains("kube-lifecycle/") && !request.contains("secret"), "{request}");
    let probe = server.probe(json!({"scheme": "HTTPS", "path": "/200"})).await;
    assert!(
        matches!(&probe, Err(ActionError::Failed(reason)) if reason.contains("corrupt message")),
        "{probe:?}"
    );
}

#[tokio::test]
async fn a_grpc_probe_passes_only_for_a_serving_service() {
    let (reporter, health) = tonic_health::server::health_reporter();
    reporter.set_service_status("down", tonic_health::ServingStatus::NotServing).await;
    let listener = TcpListener::bind((LOOPBACK, 0)).await.unwrap();
    let port = listener.local_addr().unwrap().port().into();
    tokio::spawn(async move {
        use hyper_util::rt::{TokioExecutor, TokioIo};
        while let Ok((stream, _)) = listener.accept().await {
            let service = hyper_util::service::TowerToHyperService::new(health.clone());
            let server = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
            tokio::spawn(server.serve_connection(TokioIo::new(stream), service));
        }
    });
    let check = async |service: &str| {
        check_health(&GRPCAction { port, service: Some(service.into()) }, LOOPBACK).await
    };
    assert_eq!(check("").await, Ok(()));
    assert_eq!(check("down").await, failed("the gRPC service is NOT_SERVING"));
    assert!(
        matches!(check("other").await, Err(ActionError::Failed(reason)) if reason.contains("not registered"))
    );
}
