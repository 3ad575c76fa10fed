//! Lookups against mock registries on loopback. tests/cluster/webhook/images.rs uses a real one, with TLS.

use std::sync::{Arc, Mutex};

use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use serde_json::{Value, json};

use super::credentials::Login;
use super::*;

const BASIC: &str = "Basic bWU6c2VzYW1l";

/// The method, target, authorization and body of a request.
type Seen = Arc<Mutex<Vec<String>>>;

async fn serve(answer: impl Fn(&str) -> Response + Clone + Send + Sync + 'static) -> (String, Seen) {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, seen) = (listener.local_addr().unwrap().to_string(), Seen::default());
    let log = seen.clone();
    let router = axum::Router::new().fallback(move |request: Request| async move {
        let (head, body) = request.into_parts();
        let authorization = head.headers.get("authorization").map_or("", |value| value.to_str().unwrap());
        let body = axum::body::to_bytes(body, 4096).await.unwrap();
        let line = format!("{} {} {authorization}{}", head.method, head.uri, String::from_utf8_lossy(&body));
        log.lock().unwrap().push(line.clone());
        answer(&line)
    });
    tokio::spawn(axum::serve(listener, router).into_future());
    (address, seen)
}

fn digest(document: &Value) -> String {
    let hash = ring::digest::digest(&ring::digest::SHA256, document.to_string().as_bytes());
    hash.as_ref().iter().fold("sha256:".into(), |text, byte| format!("{text}{byte:02x}"))
}

fn config(entrypoint: &str) -> Value {
    json!({"config": {"Entrypoint": [entrypoint], "Cmd": null, "StopSignal": "SIGQUIT"}})
}

fn manifest(entrypoint: &str) -> Value {
    json!({"config": {"digest": digest(&config(entrypoint))}})
}

/// An image whose entrypoint is the name of its platform.
fn content(request: &str) -> Response {
    let platforms = ["windows/amd64/", "linux/amd64/v3", "linux/arm64/v8", "linux/amd64/"];
    let entry = |name: &str| {
        let parts: Vec<_> = name.split('/').collect();
        let platform = json!({"os": parts[0], "architecture": parts[1], "variant": parts[2]});
        json!({"digest": digest(&manifest(name)), "platform": platform})
    };
    let mut documents = platforms.into_iter().flat_map(|name| [config(name), manifest(name)]);
    match documents.find(|document| request.contains(&digest(document))) {
        Some(document) => document.to_string().into_response(),
        None if request.contains("/manifests/latest") => {
            json!({"manifests": platforms.map(entry)}).to_string().into_response()
        }
        None => StatusCode::NOT_FOUND.into_response(),
    }
}

fn with_header(status: u16, name: &'static str, value: String) -> Response {
    (StatusCode::from_u16(status).unwrap(), [(name, value)]).into_response()
}

fn keyring(auths: Value) -> Keyring {
    let mut keyring = Keyring::default();
    keyring.add_pull_secret(json!({"auths": auths}).to_string().as_bytes());
    keyring
}

fn plain(hosts: &[&String]) -> Registries {
    Registries { insecure: hosts.iter().copied().cloned().collect(), ..Registries::default() }
}

async fn read(image: &str, registries: &Registries, keyring: &Keyring) -> Result<Image, Failure> {
    Lookup { registries, keyring, architecture: "amd64", timeout: Duration::from_secs(30) }.read(image).await
}

#[test]
fn names_are_completed_as_runtimes_complete_them() {
    for (image, expected) in [
        ("nginx", "docker.io library/nginx latest"),
        ("prom/pushgateway:v1.2", "docker.io prom/pushgateway v1.2"),
        ("index.docker.io/nginx:1", "docker.io library/nginx 1"),
        ("localhost/app", "localhost app latest"),
        ("host:5000/a/b", "host:5000 a/b latest"),
        ("[fd00::1]:5000/a:1@sha256:ab", "[fd00::1]:5000 a sha256:ab"),
    ] {
        let Reference { registry, repository, version } = image.parse().unwrap();
        assert_eq!(format!("{registry} {repository} {version}"), expected);
    }
    for image in ["", "a b", "a.test/../b", "a.test/b?c", "a:b/c#d", "a:..", "a@", "user@a.test/b"] {
        assert!(image.parse::<Reference>().is_err(), "{image}");
    }
}

#[test]
fn logins_match_by_the_kubelets_rules() {
    for (pattern, image, matches) in [
        ("https://index.docker.io/v1/", "nginx", true),
        ("docker.io", "team/app", true),
        ("https://a.test/v2/", "a.test/app", true),
        ("*.a.test", "eu.a.test/app", true),
        ("a.test/team", "a.test/team/app", true),
        ("a.test/team", "a.test/other/app", false),
        ("*.a.test", "a.test/app", false),
        ("a.*", "a.test:5000/app", false),
        ("a.test", "a.test:5000/app", false),
        ("a.test", "a.test.other/app", false),
        ("a.test", "nginx", false),
    ] {
        let keyring = keyring(json!({pattern: {"auth": "bWU6c2VzYW1l"}}));
        assert_eq!(keyring.logins(&image.parse().unwrap()).len(), usize::from(matches), "{pattern} {image}");
    }
    let mut keyring = keyring(json!({"a.test": {"username": "me", "password": "any"}}));
    keyring.add_pull_secret(b"not JSON");
    keyring.add_pull_secret(br#"{"a.test/team": {"auth": "bWU6b2xkZXI="}}"#);
    let expected = ["me:older", "me:any"].map(|pair| Login::Password(pair.into()));
    assert!(keyring.logins(&"a.test/team/app".parse().unwrap()).into_iter().eq(&expected));
}

#[test]
fn an_image_that_cannot_run_under_the_agent_is_named() {
    let check_blob = |blob| Image::from(serde_json::from_value::<Blob>(blob).unwrap()).check(false);
    let check = |config| check_blob(json!({"config": config}));
    for (config, cause) in [
        (json!({"Entrypoint": ["/init"], "Env": ["S6_VERBOSITY=1"]}), "s6-overlay, which must be PID 1"),
        (json!({"Entrypoint": ["/s6-init"]}), "s6-overlay, which must be PID 1"),
        (json!({"Cmd": ["/sbin/init"], "StopSignal": "SIGRTMIN+3"}), "systemd, which must be PID 1"),
        (json!({"Entrypoint": [""]}), "neither ENTRYPOINT nor CMD"),
    ] {
        assert!(check(config).unwrap_err().to_string().contains(cause));
    }
    check(json!({"Entrypoint": ["/init"]})).unwrap();
    let history = json!([{}, {"created_by": "RUN tar -xf s6-overlay-noarch.tar.xz"}]);
    let built_with_s6 = |program| check_blob(json!({"config": {"Cmd": [program]}, "history": history}));
    assert!(built_with_s6("/init").unwrap_err().to_string().contains("s6-overlay"));
    built_with_s6("/app").unwrap();
}

#[tokio::test]
async fn a_short_name_is_read_from_its_mirrors_in_turn_for_the_right_platform() {
    let (empty, _) = serve(|_| StatusCode::NOT_FOUND.into_response()).await;
    let (mirror, seen) = serve(content).await;
    let mut registries = plain(&[&empty, &mirror]);
    registries.mirrors =
        [empty, format!("{mirror}/hub/")].map(|it| format!("docker.io={it}").parse().unwrap()).into();
    let keyring = keyring(json!({"docker.io": {"auth": "bWU6c2VzYW1l"}}));
    for (architecture, entrypoint) in [("amd64", "linux/amd64/"), ("arm64", "linux/arm64/v8")] {
        let lookup = Lookup {
            registries: &registries,
            keyring: &keyring,
            architecture,
            timeout: Duration::from_secs(30),
        };
        let image = lookup.read("nginx").await.unwrap();
        assert_eq!(
            (image.command(false), image.stop_signal),
            (vec![entrypoint.to_owned()], Some("SIGQUIT".to_owned()))
        );
    }
    let pinned = format!("nginx:1@{}", digest(&manifest("linux/amd64/v3")));
    assert_eq!(read(&pinned, &registries, &keyring).await.unwrap().entrypoint, ["linux/amd64/v3"]);
    assert_eq!(seen.lock().unwrap()[0], "GET /v2/hub/library/nginx/manifests/latest ");

    let mut copy = Registries::default();
    registries.variables().for_each(|(name, value)| copy.add_variable(name, &value));
    assert_eq!(copy, registries);
}

#[tokio::test]
async fn a_token_is_fetched_with_any_login_or_none_and_stays_with_the_registry() {
    let (storage, at_storage) = serve(content).await;
    let (tokens, at_tokens) = serve(|request| match request.contains("Basic") && !request.contains(BASIC) {
        true => StatusCode::UNAUTHORIZED.into_response(),
        false => r#"{"access_token": "granted"}"#.into_response(),
    })
    .await;
    let challenge = format!(r#"Bearer scope="a:b:pull,push", realm="http://{tokens}/token",service="a b""#);
    let moved = format!("http://{storage}");
    let (registry, _) = serve(move |request| match request.split(' ').collect::<Vec<_>>()[..] {
        [_, path, "Bearer", "granted"] if path.contains("blobs") => {
            with_header(307, "location", format!("{moved}{path}"))
        }
        [_, _, "Bearer", "granted"] => content(request),
        _ => with_header(401, "www-authenticate", challenge.clone()),
    })
    .await;
    let (image, registries) = (format!("{registry}/app"), plain(&[&registry, &tokens, &storage]));
    let query = "scope=repository%3Aapp%3Apull&service=a+b";
    for (auths, last) in [
        (json!({}), format!("GET /token?{query} ")),
        (
            json!({&image: {"auth": "bWU6bm8="}, &registry: {"auth": "bWU6c2VzYW1l"}}),
            format!("GET /token?{query} {BASIC}"),
        ),
        (
            json!({&registry: {"identitytoken": "a&b"}}),
            format!("POST /token {query}&grant_type=refresh_token&refresh_token=a%26b&client_id=singleton"),
        ),
    ] {
        read(&image, &registries, &keyring(auths)).await.unwrap();
        assert_eq!(at_tokens.lock().unwrap().last(), Some(&last));
    }
    assert!(at_storage.lock().unwrap().iter().all(|request| request.ends_with(' ')));

    at_tokens.lock().unwrap().clear();
    let login = keyring(json!({&registry: {"auth": "bWU6c2VzYW1l"}}));
    let failure = read(&image, &plain(&[&registry]), &login).await.unwrap_err();
    assert!(failure.to_string().contains("without TLS") && at_tokens.lock().unwrap().is_empty(), "{failure}");
}

#[tokio::test]
async fn a_bad_answer_gives_its_cause_and_nothing_of_the_login() {
    let (other, at_other) = serve(|_| with_header(401, "www-authenticate", "Basic".into())).await;
    let elsewhere = format!("http://{other}/");
    let (registry, _) = serve(move |request| match request.split(['/', ' ']).nth(3).unwrap() {
        _ if !request.contains(BASIC) => with_header(401, "www-authenticate", "Basic realm=x".into()),
        "large" => vec![b' '; 5 << 20].into_response(),
        "echo" => json!({"config": request}).to_string().into_response(),
        "loop" => with_header(302, "location", "again".into()),
        "moved" => with_header(302, "location", elsewhere.clone()),
        "busy" => StatusCode::TOO_MANY_REQUESTS.into_response(),
        "altered" => manifest("x").to_string().into_response(),
        _ => StatusCode::NOT_FOUND.into_response(),
    })
    .await;
    let (registries, login) =
        (plain(&[&registry, &other]), keyring(json!({&registry: {"auth": "bWU6c2VzYW1l"}})));
    for (name, cause) in [
        ("large", "over 4 MiB"),
        ("echo", "not a valid manifest"),
        ("loop", "redirected more than 5 times"),
        ("moved", "refused the login"),
        ("busy", "429 Too Many Requests"),
        ("altered", "does not match the digest"),
        ("absent", "has no such image"),
    ] {
        let failure = read(&format!("{registry}/{name}"), &registries, &login).await.unwrap_err().to_string();
        assert!(failure.contains(cause) && !failure.contains("bWU6"), "{failure}");
    }
    assert_eq!(*at_other.lock().unwrap(), ["GET / "]);
    let image = format!("{registry}/app");
    assert!(matches!(read(&image, &registries, &Keyring::default()).await, Err(Failure::Denied(_))));
    assert!(matches!(read(&image, &Registries::default(), &login).await, Err(Failure::Untrusted(_))));
}

#[tokio::test]
async fn a_silent_registry_is_given_up() {
    let silent = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (registries, keyring) = (&Registries::default(), &Keyring::default());
    let lookup = Lookup { registries, keyring, architecture: "amd64", timeout: Duration::from_millis(200) };
    let failure = lookup.read(&format!("{}/app", silent.local_addr().unwrap())).await.unwrap_err();
    assert!(failure.to_string().contains("did not answer in 200ms"), "{failure}");
}
