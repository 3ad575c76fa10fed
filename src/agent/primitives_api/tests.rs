//! Drives the whole local API, and holds every exchange against docs/openapi.yaml.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use http::{HeaderMap, Request};
use http_body_util::BodyExt;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tower::ServiceExt;

use super::holds::MAX_CALLERS;
use crate::agent::lease_handle::{LeaseHandle, LeaseStatus, Stage, TermStatus};
use crate::agent::local_api;
use crate::api::injection::ModeSettings;
use crate::lease::{Reason, Record};
use crate::listen::{self, Audience};
use crate::primitives::{Client, MAX_RESULT, MAX_STATE, Options};
use crate::store::{Key, Kind, MemoryStore, Store};

const SOURCES: [&str; 2] = [include_str!("mod.rs"), include_str!("../local_api.rs")];
const METHODS: [&str; 5] = ["get", "put", "post", "patch", "delete"];

struct Agent {
    routes: Router,
    store: MemoryStore,
    client: Client,
    status: watch::Sender<LeaseStatus>,
    document: Value,
    /// The operations that have succeeded, and the parameters with which they did.
    used: BTreeSet<String>,
}

struct Answer {
    headers: HeaderMap,
    /// The first part of the body.
    data: Vec<u8>,
    json: Value,
    rest: Body,
}

impl Agent {
    fn new() -> Self {
        let (status, store) = (watch::Sender::new(LeaseStatus::default()), MemoryStore::new());
        let lease = LeaseHandle { status: status.subscribe(), commands: mpsc::unbounded_channel().0 };
        let client = Client::new(Arc::new(store.clone()));
        let routes = local_api::router(&lease, &ModeSettings::Notify(Default::default())).0;
        let routes = routes.merge(super::router(&lease, &client, "own").unwrap());
        let document = serde_saphyr::from_str(include_str!("../../../docs/openapi.yaml")).unwrap();
        Self { routes, store, client, status, document, used: BTreeSet::new() }
    }

    fn enter(&self, token: u64, stage: Stage) {
        self.status.send_modify(|status| status.term = Some(TermStatus { token, stage, ending: None }));
    }

    async fn call(&mut self, line: &str, status: u16) -> Answer {
        self.send(line, "", status).await
    }

    async fn send(&mut self, line: &str, body: &str, status: u16) -> Answer {
        let (method, uri) = line.split_once(' ').unwrap();
        let request = Request::builder().method(method).uri(uri).body(Body::from(body.to_owned())).unwrap();
        let (head, mut rest) = self.routes.clone().oneshot(request).await.unwrap().into_parts();
        let data = next(&mut rest).await;
        assert_eq!(head.status, status, "{line}: {}", String::from_utf8_lossy(&data));
        let json = serde_json::from_slice(&data).unwrap_or_default();

        let (method, (path, query)) = (method.to_lowercase(), uri.split_once('?').unwrap_or((uri, "")));
        let response = self.resolve(&self.document["paths"][path][&method]["responses"][status.to_string()]);
        assert!(response.is_object(), "{line} does not document {status}");
        let kind = head.headers.get("content-type").map(|kind| kind.to_str().unwrap());
        assert_eq!(kind, fields(&response["content"]).next().map(|(kind, _)| kind.as_str()), "{line}");
        if let Some(schema) = kind.and_then(|kind| response["content"][kind].get("schema")) {
            self.check(schema, &json);
        }
        let sent = head.headers.keys().map(ToString::to_string).filter(|name| name.starts_with("singleton-"));
        let documented = fields(&response["headers"]).map(|(name, _)| name.to_lowercase());
        assert_eq!(BTreeSet::from_iter(sent), documented.collect(), "{line}");
        if head.status.is_success() {
            let names = query.split('&').filter_map(|pair| pair.split('=').next()).chain([""]);
            self.used.extend(names.map(|name| format!("{method} {path} {name}")));
        }
        Answer { headers: head.headers, data, json, rest }
    }

    fn resolve<'a>(&'a self, node: &'a Value) -> &'a Value {
        node["$ref"].as_str().map_or(node, |target| self.document.pointer(&target[1..]).expect(target))
    }

    /// Stricter than JSON Schema, in that every field must be documented.
    fn check(&self, schema: &Value, value: &Value) {
        let schema = self.resolve(schema);
        let kind = match value {
            Value::Null => "null",
            Value::Bool(_) => "boolean",
            Value::Number(_) => "integer",
            Value::String(_) => "string",
            Value::Array(_) => "array",
            Value::Object(_) => "object",
        };
        let fits = (schema["type"] == kind || items(&schema["type"]).any(|listed| listed == kind))
            && schema["enum"].as_array().is_none_or(|listed| listed.contains(value))
            && items(&schema["required"]).all(|name| value.get(name.as_str().unwrap()).is_some());
        assert!(fits, "{value} does not fit {schema}");
        items(value).for_each(|item| self.check(&schema["items"], item));
        fields(value).for_each(|(name, field)| self.check(&schema["properties"][name], field));
    }

    fn operations(&self) -> impl Iterator<Item = (String, &Value)> {
        let paths = fields(&self.document["paths"]);
        paths.flat_map(|(path, item)| fields(item).map(move |(method, it)| (format!("{method} {path}"), it)))
    }
}

impl Answer {
    fn hold(&self) -> String {
        format!("hold={}", self.json["hold"].as_str().unwrap())
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn fields(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

async fn next(body: &mut Body) -> Vec<u8> {
    let frame = tokio::time::timeout(Duration::from_secs(30), body.frame()).await.unwrap();
    frame.map(|frame| frame.unwrap().into_data().unwrap().into()).unwrap_or_default()
}

async fn use_roles(agent: &mut Agent) {
    assert_eq!(agent.call("GET /v1/role", 200).await.json["role"], "standby");
    agent.call("POST /v1/step-down", 409).await;
    agent.enter(1, Stage::Draining);
    assert_eq!(agent.call("GET /v1/role/stream", 200).await.json["role"], "demoting");
    agent.call("POST /v1/step-down?token=1", 202).await;
    agent.call("POST /v1/acknowledge", 400).await;
    agent.call("POST /v1/acknowledge?token=11", 409).await;
    agent.call("POST /v1/acknowledge?token=1", 204).await;
}

async fn use_state(agent: &mut Agent) {
    agent.enter(2, Stage::Active);
    assert_eq!(agent.call("GET /v1/state", 200).await.headers["singleton-version"], "0");
    agent.call("POST /v1/state/restore", 404).await;
    assert_eq!(agent.send("PUT /v1/state?version=0&token=2&schema=3", "a\0\n", 200).await.json["version"], 1);
    agent.send("PUT /v1/state?version=0", "stale version", 412).await;
    agent.send("PUT /v1/state?token=1", "stale token", 409).await;
    agent.send("PUT /v1/state?verison=0", "misspelt", 400).await;
    agent.send("PUT /v1/state", &"x".repeat(MAX_STATE + 1), 413).await;
    agent.enter(2, Stage::Draining);
    agent.send("PUT /v1/state", &"x".repeat(MAX_STATE), 200).await;
    assert_eq!(agent.call("GET /v1/state?previous=true", 200).await.data, b"a\0\n");
    agent.call("POST /v1/state/restore?version=2&token=2", 200).await;
    agent.status.send_replace(LeaseStatus::default());
    agent.send("PUT /v1/state?token=2", "standby", 409).await;
    let read = agent.call("GET /v1/state", 200).await;
    assert_eq!((read.data, read.headers["singleton-schema"].as_bytes()), (b"a\0\n".into(), &b"3"[..]));
}

async fn use_locks(agent: &mut Agent) {
    agent.call("POST /v1/lock?name=a&wait=soon", 400).await;
    let mut first = agent.call("POST /v1/lock?name=a%2Fb&wait=0s&lease=1m", 201).await;
    agent.call("POST /v1/lock?name=a/b&wait=0s", 423).await;
    for value in ["one", "two"] {
        agent.send(&format!("PUT /v1/state?{}", first.hold()), value, 200).await;
    }
    agent.call(&format!("POST /v1/state/restore?{}", first.hold()), 200).await;
    agent.call("POST /v1/lock/release?hold=guessed", 409).await;
    agent.call(&format!("POST /v1/once/finish?{}&code=0", first.hold()), 400).await;
    agent.call(&format!("POST /v1/lock/release?{}", first.hold()), 204).await;
    assert_eq!(next(&mut first.rest).await, b"");
    let second = agent.call("POST /v1/lock?name=a/b&wait=0s", 201).await;
    assert_eq!(agent.call(&format!("GET /v1/state?{}", second.hold()), 200).await.data, b"one");
    agent.send(&format!("PUT /v1/state?{}", first.hold()), "late", 409).await;
}

async fn use_runs(agent: &mut Agent) {
    agent.call("GET /v1/run?key=k", 404).await;
    drop(agent.call("POST /v1/once?key=k", 201).await);
    agent.call("POST /v1/once?key=k", 409).await;
    let winner = agent.call("POST /v1/once?key=k&retry=true&expire=1d&lease=1m&wait=0s", 201).await;
    agent.call("POST /v1/once?key=k&wait=0s", 423).await;
    agent.call(&format!("GET /v1/state?{}", winner.hold()), 400).await;
    let finish = format!("POST /v1/once/finish?{}&code=3", winner.hold());
    agent.send(&finish, &"x".repeat(MAX_RESULT + 1), 413).await;
    agent.send(&finish, "42", 200).await;
    let run = agent.call("POST /v1/once?key=k", 200).await.json;
    assert_eq!((&run["result"], &run["attempts"][1]["exitCode"]), (&json!("NDI="), &json!(3)));
    agent.call("POST /v1/run/resolve?key=k&code=0", 204).await;
    assert_eq!(agent.call("GET /v1/run?key=k", 200).await.json["attempts"][1]["status"], "succeeded");
    assert_eq!(agent.call("GET /v1/runs", 200).await.json[0]["key"], "k");
    agent.call("DELETE /v1/run?key=k", 204).await;
    agent.call("DELETE /v1/run?key=k", 404).await;
}

#[tokio::test]
async fn every_documented_operation_and_parameter_works_as_described() {
    let mut agent = Agent::new();
    use_roles(&mut agent).await;
    use_state(&mut agent).await;
    use_locks(&mut agent).await;
    use_runs(&mut agent).await;
    let mut documented = BTreeSet::new();
    for (operation, details) in agent.operations() {
        let names = items(&details["parameters"]).map(|it| agent.resolve(it)["name"].as_str().unwrap());
        documented.extend(names.chain([""]).map(|name| format!("{operation} {name}")));
    }
    assert_eq!(agent.used, documented);
}

#[test]
fn every_route_is_documented() {
    let routes = SOURCES.iter().flat_map(|source| source.lines());
    let routes = routes.filter_map(|line| line.split_once(".route(\"")?.1.split_once('"'));
    let routed = routes.flat_map(|(path, handlers)| {
        let methods = METHODS.iter().filter(move |method| handlers.contains(&format!("{method}(")));
        methods.map(move |method| format!("{method} {path}"))
    });
    assert_eq!(BTreeSet::from_iter(routed), Agent::new().operations().map(|(name, _)| name).collect());
}

#[tokio::test]
async fn a_caller_hears_of_a_loss_and_one_that_hangs_up_releases() {
    let mut agent = Agent::new();
    drop(agent.call("POST /v1/lock?name=a", 201).await);
    agent.client.flush().await;
    let mut holder = agent.call("POST /v1/lock?name=a&wait=0s", 201).await;

    let key = Key::of(Kind::Lock, "a");
    let entry = agent.store.read(&key).await.unwrap().unwrap();
    let freed = Record::decode(&entry.value).unwrap().released(Reason::Forced, 0);
    agent.store.swap(&key, Some(&entry.version), freed.encode()).await.unwrap();
    assert_eq!(next(&mut holder.rest).await, b"{\"lost\":true}\n");
    agent.send(&format!("PUT /v1/state?{}", holder.hold()), "late", 409).await;
    agent.call(&format!("POST /v1/lock/release?{}", holder.hold()), 409).await;
}

#[tokio::test]
async fn a_caller_whose_body_came_late_is_still_seen_to_hang_up() {
    let agent = Agent::new();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut caller = BufReader::new(TcpStream::connect(listener.local_addr().unwrap()).await.unwrap());
    tokio::spawn(listen::serve(listener, agent.routes.clone(), Audience::Pod));
    let head = "POST /v1/lock?name=a HTTP/1.1\r\nContent-Length: 2\r\nExpect: 100-continue\r\n\r\n";
    for (part, awaited) in [(head, "HTTP/1.1"), ("{}", "token")] {
        caller.write_all(part.as_bytes()).await.unwrap();
        let mut answer = String::new();
        while !answer.contains(awaited) {
            assert_ne!(caller.read_line(&mut answer).await.unwrap(), 0, "{answer}");
        }
    }
    drop(caller);
    let next = agent.client.lock("a", Options::new().wait(Duration::from_secs(30))).await;
    assert_eq!(next.err(), None);
}

#[tokio::test]
async fn callers_beyond_the_limit_are_turned_away_until_one_leaves() {
    let (mut agent, mut holders) = (Agent::new(), Vec::new());
    for name in 0..MAX_CALLERS {
        holders.push(agent.call(&format!("POST /v1/lock?name={name}"), 201).await);
    }
    agent.call("POST /v1/lock?name=more", 429).await;
    holders.pop();
    agent.call("POST /v1/lock?name=more", 201).await;
}
