//! A standby's relay beside one thread of HAProxy in TCP mode, in the same pod's network and to the same server.

use std::io::{Read, Write};
use std::net::{IpAddr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use socket2::SockRef;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::report::Report;
use crate::support::*;
use crate::usage::{agent_of, cpu_time, status_mib};

/// The server echoes on the first port, and sends [`DOWNLOAD`] bytes on the second.
const PORTS: [u16; 2] = [7000, 7001];
/// HAProxy listens this much higher.
const PEER_OFFSET: u16 = 100;
const DOWNLOAD: usize = 256 << 20;
const ROUND: Duration = secs(2);
const ROUNDS: usize = 5;
const CLIENTS: usize = 8;
const IDLE_CONNECTIONS: usize = 9_900;

struct Proxy {
    ip: IpAddr,
    offset: u16,
    pids: Vec<i32>,
}

/// Runs one client for a round, and returns how much it got done.
type Load = fn(SocketAddr, &dyn Fn() -> bool) -> usize;

pub fn measure(report: &mut Report) {
    singleton_operator::process::raise_descriptor_limit();
    let t = &Scenario::exclusive();
    let active = t.pod(&t.start(&App::gate("relay").spec(json!({"forwardPorts": PORTS}))).pod);
    let standby = t.standbys("relay").remove(0);
    let server = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    for (port, is_download) in PORTS.into_iter().zip([false, true]) {
        let listener = active.init().on_its_network(|| TcpListener::bind(("0.0.0.0", port)).unwrap());
        server.spawn(serve(listener, is_download));
    }
    let haproxy = start_haproxy(t, &standby, &active);
    let ip = standby.ips[0].parse().unwrap();
    let proxies = [
        Proxy { ip, offset: 0, pids: agent_of(&standby) },
        Proxy { ip, offset: PEER_OFFSET, pids: vec![haproxy.0.id().cast_signed()] },
    ];

    t.on_node(&standby.node, || {
        wait_for("HAProxy to listen", || TcpStream::connect((ip, PORTS[0] + PEER_OFFSET)).is_ok());
        let loads: [(_, _, _, _, Load); 3] = [
            ("small requests", "request", PORTS[0], CLIENTS, small_requests),
            ("new connections", "connection", PORTS[0], CLIENTS, new_connections),
            ("bulk", "MiB", PORTS[1], 1, downloads),
        ];
        for (title, unit, port, clients, load) in loads {
            let rounds = [(); ROUNDS].map(|()| proxies.each_ref().map(|it| it.round(port, clients, load)));
            let [ours, peer] = [0, 1].map(|proxy| {
                let [rate, cost] = [0, 1].map(|figure| {
                    let mut figures = rounds.map(|round| round[proxy][figure]);
                    figures.sort_by(f64::total_cmp);
                    figures[ROUNDS / 2]
                });
                format!("{rate:.0} a second, {cost:.1} µs of CPU for each")
            });
            report.row(&format!("Relay, {title} (by the {unit})"), ours, &format!("HAProxy: {peer}"));
        }
        let [ours, peer] = proxies.each_ref().map(Proxy::idle_memory);
        let measure = format!("Relay, process memory for {IDLE_CONNECTIONS} idle connections");
        report.row(&measure, ours, &format!("HAProxy: {peer}"));
    });
}

impl Proxy {
    /// The rate, and the proxy's microseconds of processor time for each unit.
    fn round(&self, port: u16, clients: usize, load: Load) -> [f64; 2] {
        let (began, before) = (now(), cpu_time(&self.pids));
        let client = || load((self.ip, port + self.offset).into(), &|| now() - began < ROUND);
        let done = thread::scope(|scope| {
            let clients: Vec<_> = (0..clients).map(|_| scope.spawn(client)).collect();
            clients.into_iter().map(|client| client.join().unwrap()).sum::<usize>() as f64
        });
        [done / (now() - began).as_secs_f64(), (cpu_time(&self.pids) - before).as_secs_f64() * 1e6 / done]
    }

    fn idle_memory(&self) -> String {
        let memory = || status_mib(&self.pids, "RssAnon:");
        let before = memory();
        let open = |_| {
            let mut stream = connect((self.ip, PORTS[0] + self.offset).into());
            exchange(&mut stream);
            stream
        };
        let connections: Vec<_> = (0..IDLE_CONNECTIONS).map(open).collect();
        let each = (memory() - before) * 1024.0 / IDLE_CONNECTIONS as f64;
        drop(connections);
        thread::sleep(secs(5));
        format!("{each:.1} KiB each, and {:.1} MiB kept 5 s after they close", (memory() - before).max(0.0))
    }
}

fn connect(address: SocketAddr) -> TcpStream {
    let stream = TcpStream::connect(address).unwrap();
    stream.set_nodelay(true).unwrap();
    stream.set_read_timeout(Some(secs(20))).unwrap();
    stream
}

fn exchange(stream: &mut TcpStream) {
    stream.write_all(&[0; 100]).unwrap();
    stream.read_exact(&mut [0; 100]).unwrap();
}

fn small_requests(address: SocketAddr, goes_on: &dyn Fn() -> bool) -> usize {
    let mut stream = connect(address);
    (0..).take_while(|_| goes_on()).map(|_| exchange(&mut stream)).count()
}

fn new_connections(address: SocketAddr, goes_on: &dyn Fn() -> bool) -> usize {
    let one = |_| {
        let mut stream = connect(address);
        exchange(&mut stream);
        // An orderly end would keep each port for a minute, and there are too few for that.
        SockRef::from(&stream).set_linger(Some(Duration::ZERO)).unwrap();
    };
    (0..).take_while(|_| goes_on()).map(one).count()
}

fn downloads(address: SocketAddr, goes_on: &dyn Fn() -> bool) -> usize {
    let mut buffer = vec![0; 1 << 20];
    let one = |_| {
        let mut stream = connect(address);
        (0..DOWNLOAD >> 20).for_each(|_| stream.read_exact(&mut buffer).unwrap());
        let _ = stream.shutdown(Shutdown::Both);
        DOWNLOAD >> 20
    };
    (0..).take_while(|_| goes_on()).map(one).sum()
}

async fn serve(listener: TcpListener, is_download: bool) {
    SockRef::from(&listener).listen(4096).unwrap();
    listener.set_nonblocking(true).unwrap();
    let listener = tokio::net::TcpListener::from_std(listener).unwrap();
    loop {
        let mut stream = listener.accept().await.unwrap().0;
        stream.set_zero_linger().unwrap();
        tokio::spawn(async move {
            if is_download {
                let block = vec![0; 1 << 20];
                for _ in 0..DOWNLOAD >> 20 {
                    stream.write_all(&block).await?;
                }
            }
            let mut message = [0; 100];
            while stream.read_exact(&mut message).await.is_ok() {
                stream.write_all(&message).await?;
            }
            std::io::Result::Ok(())
        });
    }
}

fn start_haproxy(t: &Scenario, standby: &Pod, active: &Pod) -> Background {
    let route = |port| {
        format!("listen p{port}\n bind :{}\n server app {}:{port}\n", port + PEER_OFFSET, active.ips[0])
    };
    let timeouts = ["connect", "client", "server"].map(|it| format!(" timeout {it} 60s\n")).concat();
    let global = format!("global\n nbthread 1\n maxconn {}\n", IDLE_CONNECTIONS + 2 * CLIENTS);
    let file = t.directory.join("haproxy.cfg");
    std::fs::write(&file, format!("{global}defaults\n mode tcp\n{timeouts}{}", PORTS.map(route).concat()))
        .unwrap();
    let start = || t.command("haproxy", &format!("-db -f {}", file.display())).spawn().unwrap();
    let haproxy = Background(standby.init().on_its_network(start));
    // The scheduler weighs a pod's processes differently from the host's.
    standby.init().share_cpu_group(haproxy.0.id()).unwrap();
    haproxy
}
