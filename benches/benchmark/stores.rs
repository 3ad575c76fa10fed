//! Locks on each server, beside that server's usual recipe.

use std::fs;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use singleton_operator::primitives::{Client, Guard, Options};
use tokio::runtime::Runtime;

use crate::report::{Report, Times};
use crate::support::*;

const ROUNDS: usize = 21;
const TURNS: usize = 5;
/// Long enough for a waiter to be waiting. A watch in etcd can take 100 ms to catch up.
const HOLD: Duration = Duration::from_millis(110);
const REDIS_POLL: Duration = Duration::from_millis(10);
const REDIS_RELEASE: &str = "if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end";

/// One connection that takes and releases one lock.
trait Locker: Sized {
    type Held;
    async fn connect(server: &Server) -> Self;
    async fn lock(&self) -> Self::Held;
    async fn release(&self, held: Self::Held);
}

impl Locker for Client {
    type Held = Guard;
    async fn connect(server: &Server) -> Self {
        Self::open(&server.url()).await.unwrap()
    }
    async fn lock(&self) -> Guard {
        self.lock("ours", Options::new()).await.unwrap()
    }
    async fn release(&self, held: Guard) {
        held.release().await.unwrap();
    }
}

impl Locker for redis::aio::MultiplexedConnection {
    type Held = u64;
    async fn connect(server: &Server) -> Self {
        redis::Client::open(server.url()).unwrap().get_multiplexed_async_connection().await.unwrap()
    }
    async fn lock(&self) -> u64 {
        let (owner, mut set) = (fastrand::u64(..), redis::cmd("SET"));
        set.arg("native").arg(owner).arg(&["NX", "PX", "10000"]);
        while !set.query_async::<bool>(&mut self.clone()).await.unwrap() {
            tokio::time::sleep(REDIS_POLL).await;
        }
        owner
    }
    async fn release(&self, owner: u64) {
        redis::cmd("EVAL")
            .arg(&[REDIS_RELEASE, "1", "native"])
            .arg(owner)
            .exec_async(&mut self.clone())
            .await
            .unwrap();
    }
}

impl Locker for tokio_postgres::Client {
    type Held = ();
    async fn connect(server: &Server) -> Self {
        let (client, connection) =
            tokio_postgres::connect(&server.url(), tokio_postgres::NoTls).await.unwrap();
        tokio::spawn(connection);
        client
    }
    async fn lock(&self) {
        self.batch_execute("SELECT pg_advisory_lock(1)").await.unwrap();
    }
    async fn release(&self, (): ()) {
        self.batch_execute("SELECT pg_advisory_unlock(1)").await.unwrap();
    }
}

/// With the id of its lease.
impl Locker for (etcd_client::Client, i64) {
    type Held = Vec<u8>;
    async fn connect(server: &Server) -> Self {
        let mut client =
            etcd_client::Client::connect([format!("127.0.0.1:{}", server.port)], None).await.unwrap();
        let lease = client.lease_grant(60, None).await.unwrap().id();
        (client, lease)
    }
    async fn lock(&self) -> Vec<u8> {
        let leased = etcd_client::LockOptions::new().with_lease(self.1);
        self.0.lock_client().lock("native", Some(leased)).await.unwrap().key().into()
    }
    async fn release(&self, key: Vec<u8>) {
        self.0.lock_client().unlock(key).await.unwrap();
    }
}

impl Locker for zookeeper_client::Client {
    type Held = zookeeper_client::OwnedLockClient;
    async fn connect(server: &Server) -> Self {
        let client = Self::connect(&format!("127.0.0.1:{}", server.port)).await.unwrap();
        let open = zookeeper_client::CreateMode::Persistent.with_acls(zookeeper_client::Acls::anyone_all());
        client.mkdir("/native", &open).await.unwrap();
        client
    }
    async fn lock(&self) -> Self::Held {
        let prefix = zookeeper_client::LockPrefix::new_curator("/native", "lock-").unwrap();
        self.lock(prefix, &[], zookeeper_client::Acls::anyone_all()).await.unwrap().into_owned()
    }
    async fn release(&self, held: Self::Held) {
        self.delete(held.lock_path(), None).await.unwrap();
        // Dropping it would delete the node again, at the cost of a second write.
        std::mem::forget(held);
    }
}

/// The time to lock and release with no rival, and the time from a release to a waiter's grant.
async fn time<L: Locker>(server: &Server) -> [Times; 2] {
    let lockers = [L::connect(server).await, L::connect(server).await];
    let (mut alone, mut handoffs) = (Vec::new(), Vec::new());
    for round in 0..=ROUNDS {
        let (holder, waiter) = (&lockers[round % 2], &lockers[1 - round % 2]);
        let began = Instant::now();
        holder.release(holder.lock().await).await;
        alone.push(began.elapsed());

        let held = holder.lock().await;
        let release = async {
            // Spread out, or a waiter that polls would always be at the same point of its cycle.
            tokio::time::sleep(HOLD + REDIS_POLL.mul_f64(fastrand::f64())).await;
            let released = Instant::now();
            holder.release(held).await;
            released
        };
        let (released, (next, granted)) =
            tokio::join!(release, async { (waiter.lock().await, Instant::now()) });
        handoffs.push(granted - released);
        waiter.release(next).await;
    }
    // The first round connects, and waits for a new server.
    [alone, handoffs].map(|times| times.into_iter().skip(1).collect())
}

/// The same two times for a command line, which is given a command to run under the lock.
fn time_commands(server: &Server, locker: impl Fn() -> Command + Sync) -> [Vec<Duration>; 2] {
    let run = |words: &[&str]| {
        let began = Instant::now();
        assert!(locker().args(words).status().unwrap().success());
        began.elapsed()
    };
    let alone = (0..ROUNDS).map(|_| run(&["true"])).collect();

    let stamps = server.path("stamps");
    let stamp = format!("echo ${{EPOCHREALTIME/[.,]/}} >> {}", stamps.display());
    let take_turns = || {
        for _ in 0..ROUNDS.div_ceil(2) {
            run(&["bash", "-c", &format!("{stamp}; sleep 0.2; {stamp}")]);
            // So that starting the next process does not slow this handoff.
            thread::sleep(HOLD / 3);
        }
    };
    thread::scope(|scope| drop([scope.spawn(take_turns), scope.spawn(take_turns)]));
    let micros: Vec<u64> =
        fs::read_to_string(&stamps).unwrap().lines().map(|line| line.parse().unwrap()).collect();
    fs::remove_file(stamps).unwrap();
    [alone, micros[1..].chunks_exact(2).map(|pair| Duration::from_micros(pair[1] - pair[0])).collect()]
}

fn compare<Native: Locker>(
    report: &mut Report,
    runtime: &Runtime,
    server: &Server,
    store: &str,
    recipe: &str,
) {
    let (ours, native) =
        runtime.block_on(async { (time::<Client>(server).await, time::<Native>(server).await) });
    for ((measure, ours), native) in ["lock and release", "handoff to a waiter"].iter().zip(ours).zip(native)
    {
        report.row(&format!("{store}, from the library: {measure}"), ours, &format!("{recipe}: {native}"));
    }
}

pub fn measure(report: &mut Report) {
    let runtime = &Runtime::new().unwrap();
    let servers = [Product::Redis, Product::Postgres, Product::Etcd, Product::ZooKeeper].map(|product| {
        // On a disk, so that each write costs its sync.
        let mut server = Server::new_in(product, "/var/tmp".as_ref());
        server.resume();
        server
    });
    // New servers grant nothing at first, so they wait together.
    runtime.block_on(futures::future::join_all(servers.iter().map(async |server| {
        let client = <Client as Locker>::connect(server).await;
        client.release(Locker::lock(&client).await).await;
    })));
    let [redis, postgres, etcd, zookeeper] = &servers;
    let polled = format!("`SET NX`, tried every {REDIS_POLL:?}");
    compare::<redis::aio::MultiplexedConnection>(report, runtime, redis, "Redis", &polled);
    compare::<tokio_postgres::Client>(
        report,
        runtime,
        postgres,
        "PostgreSQL",
        "advisory lock, which writes nothing",
    );
    compare::<(etcd_client::Client, i64)>(report, runtime, etcd, "etcd", "its Lock service");
    compare::<zookeeper_client::Client>(report, runtime, zookeeper, "ZooKeeper", "sequential nodes");

    let ours = || {
        let mut command = Command::new(singleton_path());
        command.args(["lock", "ours", "--store", &etcd.url(), "--"]);
        command
    };
    // In turns, so that a change in the machine's speed falls on both.
    let turns = [(); TURNS]
        .map(|()| [time_commands(etcd, ours), time_commands(etcd, || etcd.client("lock native --"))]);
    let [[alone, handoff], [native_alone, native_handoff]] = [0, 1].map(|who| {
        [0, 1].map(|measure| {
            turns.iter().flat_map(|turn| turn[who][measure].iter().copied()).collect::<Times>()
        })
    });
    report.race("etcd: `lock -- true`", &alone, &[("etcdctl lock", &native_alone)]);
    report.race("etcd: `lock`, handoff", &handoff, &[("etcdctl lock", &native_handoff)]);
}
