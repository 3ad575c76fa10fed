//! Locks, run-once keys and state, by the command line, the local API and the library: how long each
//! operation takes, and how many requests it costs the API server by its audit log.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::thread;
use std::time::Duration;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::Patch;
use kube::config::Kubeconfig;
use kube::core::PartialObjectMeta;
use kube::{Api, Config};
use singleton_operator::primitives::{Client, Ending, Guard, MAX_RESULT, MAX_STATE, Options, Turn, Update};
use singleton_operator::store::open_kubernetes;

use crate::report::{Report, Times, timed};
use crate::support::*;

const ROUNDS: usize = 21;
/// Between writes of the largest state, which would otherwise meet the rate limit and measure that.
const LARGE_REST: Duration = Duration::from_millis(600);
const SMALL: usize = 100;
/// The audit log trails the answers.
const AUDIT_LAG: Duration = Duration::from_millis(100);
const WORKLOAD: &str = "host";

/// One way to reach the primitives. State is used as by a holder that has read it before.
trait Way {
    fn lock(&self, name: &str);
    fn once(&self, key: &str, size: usize);
    fn write(&self, name: &str, size: usize);
    fn read(&self, name: &str) -> usize;
}

struct Cli<'a>(&'a Scenario, &'a User<'a>, &'a Library<'a>);
struct Http(Process, &'static str);
struct Library<'a> {
    t: &'a Scenario,
    client: Client,
    guards: Vec<(String, Guard)>,
}

/// What an operation cost.
struct Cost {
    times: Times,
    requests: f64,
}

pub fn measure(report: &mut Report) {
    let t = &Scenario::exclusive();
    let user = &t.user("user");
    t.bind_role("user", "default");
    let agent = t.pod(&t.start(&App::gate(WORKLOAD).replicas(1)).pod).init();
    let names = ["cli", "library"].map(|way| [SMALL, MAX_STATE].map(|size| format!("{way}-{size}")));
    let library = Library::connect(t, user, names.as_flattened());
    let (cli, http) = (Cli(t, user, &library), Http(agent, "127.0.0.1:9748"));
    let ways: [(&str, &dyn Way); 3] = [("cli", &cli), ("http", &http), ("library", &library)];

    let mut row = |title: &str, rest, operation: &dyn Fn(&dyn Way, &str, usize)| {
        let costs = ways.map(|(name, way)| cost(t, rest, |round| operation(way, name, round)));
        let cells = ["CLI", "HTTP", "library"].iter().zip(&costs);
        let cells = cells.map(|(way, cost)| format!("{way}: {}, {:.1} requests", cost.times, cost.requests));
        report.row(title, Vec::from_iter(cells).join("<br>"), "");
    };
    row("`lock`, free", Duration::ZERO, &|way, name, _| way.lock(name));
    for (size, words) in [(SMALL, "100 B"), (MAX_RESULT, "64 KiB")] {
        let once = |way: &dyn Way, name: &str, round| way.once(&format!("{name}-{size}-{round}"), size);
        row(&format!("`once`, a new key, {words}"), Duration::ZERO, &once);
        row(&format!("`once`, a finished key, {words}"), Duration::ZERO, &once);
    }
    for (size, words, rest) in [(SMALL, "100 B", Duration::ZERO), (MAX_STATE, "512 KiB", LARGE_REST)] {
        // A new process has to read the document and, at the same time, check its token against the lock.
        let write = |way: &dyn Way, name: &str, _| way.write(&format!("{name}-{size}"), size);
        row(&format!("`state`, a write of {words}"), rest, &write);
        let read = |way: &dyn Way, name: &str, _| assert_eq!(way.read(&format!("{name}-{size}")), size);
        row(&format!("`state`, a read of {words}"), Duration::ZERO, &read);
    }
    report.row("A ConfigMap, a write of 512 KiB", "", &config_map_write(t).to_string());
    for waiters in [2, 100] {
        let (gaps, writes) = contend(t, &library.client, waiters);
        let measure = format!("A contended lock passes, with {waiters} waiters in one process");
        report.row(&measure, format!("{gaps}, {writes:.1} writes"), "");
    }
}

/// As the library writes a state: by a patch, with an answer that leaves the data out.
fn config_map_write(t: &Scenario) -> Times {
    t.create("configmap", &json!({"metadata": {"name": "peer"}}));
    let api = Api::<PartialObjectMeta<ConfigMap>>::default_namespaced(t.client.clone());
    let write = |round| {
        let data = ByteString(vec![round as u8; MAX_STATE]);
        let patch = Patch::Merge(json!({"binaryData": {"data": data}}));
        t.block_on(api.patch("peer", &Default::default(), &patch)).unwrap();
    };
    cost(t, LARGE_REST, write).times
}

/// The requests of users, as opposed to the operator's and the agent's own.
fn requests(t: &Scenario, action: impl FnOnce()) -> Vec<Request> {
    thread::sleep(AUDIT_LAG);
    let mut requests = t.requests_during(|| {
        action();
        thread::sleep(AUDIT_LAG);
    });
    let is_renewal = |request: &Request| request.resource == "leases" && request.name == WORKLOAD;
    requests.retain(|request| request.user.contains(&format!(":{}:", t.namespace)) && !is_renewal(request));
    requests
}

/// Round 0 creates whatever must exist, and is not counted.
fn cost(t: &Scenario, rest: Duration, operation: impl Fn(usize)) -> Cost {
    operation(0);
    let mut times = Vec::new();
    let round = |number| {
        thread::sleep(rest);
        timed(|| operation(number))
    };
    let requests = requests(t, || times.extend((1..=ROUNDS).map(round))).len();
    Cost { times: times.into_iter().collect(), requests: requests as f64 / ROUNDS as f64 }
}

/// Waiters arrive one after another behind a holder. Returns the times from one grant to the next, and the
/// writes for each waiter, refused ones included.
fn contend(t: &Scenario, client: &Client, waiters: usize) -> (Times, f64) {
    let (name, options) = (format!("queue-{waiters}"), Options::new().lease(secs(3600)));
    let (mut gaps, mut writes) = (Vec::new(), 0);
    while gaps.len() < ROUNDS {
        let holder = t.block_on(client.lock(&name, options)).unwrap();
        // By then the holder watches its record, as any that has waited does.
        thread::sleep(millis(300));
        let requests = requests(t, || {
            let join = |place| {
                let (client, own) = (client.clone(), name.clone());
                let turn = async move { client.with_lock(&own, options, async |_| now()).await.unwrap() };
                let turn = t.block_on(async { Some(tokio::spawn(turn)) });
                while t.record(&name)["line"].as_array().map_or(0, Vec::len) < place {}
                turn
            };
            let turns: Vec<_> = (1..=waiters).filter_map(join).collect();
            // All waiters share one thread, and the holder must have heard of the last before it releases.
            thread::sleep(AUDIT_LAG + millis(20 * waiters as u64));
            let mut last = now();
            t.block_on(holder.release()).unwrap();
            for granted in turns.into_iter().map(|turn| t.block_on(turn).unwrap()) {
                gaps.push(granted.saturating_sub(std::mem::replace(&mut last, granted)));
            }
        });
        // Less the first holder's release.
        writes += requests.iter().filter(|request| request.is_write()).count() - 1;
    }
    let writes = writes as f64 / gaps.len() as f64;
    (gaps.into_iter().collect(), writes)
}

impl Cli<'_> {
    fn run(&self, args: &str, token: Option<u64>, input: &str) -> String {
        let mut command = self.0.command(singleton_path(), args);
        command
            .env("KUBECONFIG", &self.1.kubeconfig)
            .envs(token.map(|it| ("SINGLETON_TOKEN", it.to_string())));
        Output::of(command, input).success()
    }
}

impl Way for Cli<'_> {
    fn lock(&self, name: &str) {
        self.run(&format!("lock {name} -- true"), None, "");
    }

    fn once(&self, key: &str, size: usize) {
        assert_eq!(self.run(&format!("once {key} -- head -c {size} /dev/zero"), None, "").len(), size);
    }

    fn write(&self, name: &str, size: usize) {
        self.run(&format!("state set {name}"), Some(self.2.guard(name).token()), &"x".repeat(size));
    }

    fn read(&self, name: &str) -> usize {
        self.run(&format!("state get {name}"), Some(self.2.guard(name).token()), "").len()
    }
}

impl Http {
    /// HTTP/1.0, so that a body is what comes before the end. Returns the status and the body.
    fn send(&self, request: &str, size: usize) -> (u16, BufReader<TcpStream>) {
        let mut stream = self.0.on_its_network(|| TcpStream::connect(self.1).unwrap());
        stream.set_nodelay(true).unwrap();
        let request = format!("{request} HTTP/1.0\r\nContent-Length: {size}\r\n\r\n{}", "x".repeat(size));
        stream.write_all(request.as_bytes()).unwrap();
        let mut body = BufReader::new(stream);
        let head: Vec<_> =
            body.by_ref().lines().map(Result::unwrap).take_while(|it| !it.is_empty()).collect();
        let status = head[0].split(' ').nth(1).unwrap().parse().unwrap();
        assert!(status < 300, "{head:?}");
        (status, body)
    }

    fn call(&self, request: &str, size: usize) -> usize {
        self.send(request, size).1.read_to_end(&mut Vec::new()).unwrap()
    }

    /// Asks for a hold, and if it is granted, ends it by the request `end`.
    fn hold(&self, request: &str, end: &str, size: usize) {
        let ((status, mut body), mut line) = (self.send(request, 0), String::new());
        body.read_line(&mut line).unwrap();
        if status == 201 {
            let grant: Value = serde_json::from_str(&line).unwrap();
            self.call(&format!("{end}hold={}", grant["hold"].as_str().unwrap()), size);
        }
    }
}

impl Way for Http {
    fn lock(&self, name: &str) {
        self.hold(&format!("POST /v1/lock?name={name}"), "POST /v1/lock/release?", 0);
    }

    fn once(&self, key: &str, size: usize) {
        self.hold(&format!("POST /v1/once?key={key}"), "POST /v1/once/finish?code=0&", size);
    }

    fn write(&self, _: &str, size: usize) {
        self.call("PUT /v1/state", size);
    }

    fn read(&self, _: &str) -> usize {
        self.call("GET /v1/state", 0)
    }
}

impl<'a> Library<'a> {
    /// Holds the locks `names`, whose states are then written.
    fn connect(t: &'a Scenario, user: &User, names: &[String]) -> Self {
        let client = t.block_on(async {
            let kubeconfig = Kubeconfig::read_from(&user.kubeconfig).unwrap();
            let mut config = Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await.unwrap();
            config.proxy_url = None;
            Client::new(open_kubernetes(config).unwrap())
        });
        let lock = |name| t.block_on(client.lock(name, Options::new().lease(secs(3600)))).unwrap();
        let guards = names.iter().map(|name| (name.clone(), lock(name))).collect();
        // Their watches must not be counted against what comes next.
        thread::sleep(millis(500));
        Self { t, client, guards }
    }

    fn guard(&self, name: &str) -> &Guard {
        &self.guards.iter().find(|(held, _)| held == name).unwrap().1
    }
}

impl Way for Library<'_> {
    fn lock(&self, name: &str) {
        self.t.block_on(self.client.with_lock(name, Options::new(), async |_| ())).unwrap();
    }

    fn once(&self, key: &str, size: usize) {
        if let Turn::Granted(winner) = self.t.block_on(self.client.begin_run(key, Options::new())).unwrap() {
            self.t.block_on(winner.finish(Ending::Exited { exit_code: 0, result: vec![0; size] })).unwrap();
        }
    }

    fn write(&self, name: &str, size: usize) {
        self.t.block_on(self.guard(name).write_state(Update::set(vec![0; size]))).unwrap();
    }

    fn read(&self, name: &str) -> usize {
        self.t.block_on(self.guard(name).read_state()).unwrap().revision(false).data.len()
    }
}
