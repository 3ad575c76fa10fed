//! New connections to a Service at a steady rate, each with one request.

use std::io::{Read, Write};
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::*;

const MOST_REQUESTS: usize = 20_000;
/// This many answers in a row mean that the app is back.
const STEADY: usize = 30;

struct Exchange {
    sent: Duration,
    ended: Duration,
    answer: Option<String>,
}

pub struct Clients {
    exchanges: Arc<Mutex<Vec<Exchange>>>,
    stop: mpsc::Sender<()>,
    sender: JoinHandle<()>,
    steady_since: Duration,
}

#[derive(Debug)]
pub struct Outcome {
    pub sent: usize,
    pub failed: usize,
    /// From the first request that failed to the last.
    pub failing_for: Duration,
    /// The longest time without an answer.
    pub pause: Duration,
    pub last_answer: String,
}

impl Scenario {
    /// Creates a Service of the app's name, from port 80 to its port `http`.
    pub fn expose(&self, app: &App) {
        let selector = (!app.is_routed()).then(|| json!({"app": app.name}));
        self.create_service(&app.name, json!(selector));
    }

    /// The same with any selector, or none. Returns the Service's address.
    pub fn create_service(&self, name: &str, selector: Value) -> String {
        let spec = json!({"selector": selector, "ports": [{"port": 80, "targetPort": "http"}]});
        let service = self.create("service", &json!({"metadata": {"name": name}, "spec": spec}));
        service["spec"]["clusterIP"].as_str().unwrap().to_owned()
    }
}

impl Clients {
    /// Returns once the app answers steadily.
    pub fn start(t: &Scenario, node: &str, service: &str, interval: Duration) -> Self {
        let address =
            t.get(&format!("service/{service}"))["spec"]["clusterIP"].as_str().unwrap().parse::<IpAddr>();
        let (address, request) = ((address.unwrap(), 80).into(), "GET / HTTP/1.0\r\n\r\n");
        let (exchanges, (stop, stopped)) = (Arc::<Mutex<Vec<_>>>::default(), mpsc::channel());
        let log = exchanges.clone();
        let send = move || {
            thread::scope(|threads| {
                let is_due = |_: &usize| stopped.recv_timeout(interval) == Err(RecvTimeoutError::Timeout);
                for _ in (0..MOST_REQUESTS).take_while(is_due) {
                    threads.spawn(|| {
                        let (sent, answer) = (now(), ask(address, request));
                        log.lock().unwrap().push(Exchange { sent, ended: now(), answer });
                    });
                }
            })
        };
        let sender = t.on_node(node, || thread::spawn(send));
        let mut clients = Self { exchanges, stop, sender, steady_since: now() };
        clients.steady_since = clients.await_steady(clients.steady_since);
        clients
    }

    /// Returns when the first of the steady answers was asked for.
    fn await_steady(&self, since: Duration) -> Duration {
        wait_for("steady answers", || {
            let exchanges = self.exchanges.lock().unwrap();
            let latest = exchanges.last_chunk::<STEADY>()?;
            latest.iter().all(|it| it.answer.is_some() && it.sent > since).then(|| latest[0].sent)
        })
    }

    pub fn finish(self) -> Outcome {
        self.await_steady(now());
        drop(self.stop);
        self.sender.join().unwrap();
        let mut exchanges = self.exchanges.lock().unwrap();
        exchanges.retain(|it| it.sent >= self.steady_since);
        let (answered, failed): (Vec<_>, Vec<_>) = exchanges.iter().partition(|it| it.answer.is_some());
        let failures = || failed.iter().map(|it| it.sent);
        Outcome {
            sent: exchanges.len(),
            failed: failed.len(),
            failing_for: failures()
                .max()
                .zip(failures().min())
                .map_or(Duration::ZERO, |(last, first)| last - first),
            pause: answered.windows(2).map(|two| two[1].ended - two[0].ended).max().unwrap(),
            last_answer: answered.last().unwrap().answer.clone().unwrap(),
        }
    }
}

/// The body of a successful answer.
fn ask(address: SocketAddr, request: &str) -> Option<String> {
    let mut stream = TcpStream::connect_timeout(&address, secs(5)).ok()?;
    stream.set_read_timeout(Some(secs(40))).ok()?;
    stream.write_all(request.as_bytes()).ok()?;
    let mut reply = String::new();
    stream.read_to_string(&mut reply).ok()?;
    let (head, body) = reply.split_once("\r\n\r\n")?;
    (head.split(' ').nth(1)? == "200").then(|| body.into())
}
