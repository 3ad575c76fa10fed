//! Servers that are full, read-only or short of connections.

use singleton_operator::primitives::{Options, Update};
use singleton_operator::store::{Key, Kind};

use super::cable::Cable;
use super::conformance::waiters;
use super::subjects::{Peer, Subject};
use crate::stores::command;
use crate::support::*;

#[track_caller]
fn assert_exits(server: &Server, args: &str, code: i32, message: &str) {
    let output = Output::of(command(&server.url(), args), "");
    output.fails_with(message);
    assert_eq!(output.code, Some(code), "{output:#?}");
}

/// For a server that has just started.
pub fn check_first_seconds(server: &Server) {
    let output = Output::of(command(&server.url(), "lock early --wait 0s -- true"), "");
    // On a slow machine the wait may be over.
    if output.code != Some(0) {
        assert!(
            output.code == Some(75) && output.stderr.contains("grants nothing for up to 15s"),
            "{output:#?}"
        );
        assert!(!output.stderr.contains("is not free"), "{output:#?}");
    }
}

pub fn check_long_lease(server: &Server) {
    let holder = server.peer();
    let _guard = holder.lock("long lease", 10);
    let refusal = holder.run(holder.client.lock("long lease", Options::new().lease(secs(16)).wait(secs(1))));
    assert!(
        refusal.as_ref().is_err_and(|error| error.to_string().contains("15s at most")),
        "{:?}",
        refusal.err()
    );
}

/// It leaves the server unusable.
pub fn check_no_writes(server: &mut Server) {
    let cause = match server.product {
        Product::Redis => {
            server.ask("CONFIG SET maxmemory 1");
            "maxmemory"
        }
        Product::Postgres => {
            server.ask("ALTER DATABASE postgres SET default_transaction_read_only = on");
            "read-only"
        }
        Product::Etcd => {
            server.kill();
            server.settings.push("--quota-backend-bytes=1".into());
            server.resume();
            "space exceeded"
        }
        // A read-only one turns our connection away, like one that is down.
        Product::ZooKeeper => return,
    };
    for verb in ["lock", "once"] {
        assert_exits(server, &format!("{verb} unwritable --wait 20s -- true"), 1, cause);
    }
}

fn check_few_connections(product: Product, setting: &str) {
    const WAITERS: usize = 24;
    let mut server = Server::new(product);
    server.settings = vec![setting.into()];
    server.resume();
    let holder = server.peer();
    let guard = holder.lock("crowded", 15);
    let run = holder.run(holder.client.begin_run("crowded", Options::new().lease(secs(15)))).unwrap();
    let start =
        |verb| Background(command(&server.url(), &format!("{verb} crowded -- true")).spawn().unwrap());
    let mut callers = Vec::new();
    for place in 1..=WAITERS {
        callers.extend(["lock", "once"].map(start));
        wait_for("the waiter to queue", || {
            assert!(callers.iter_mut().all(|caller| caller.0.try_wait().unwrap().is_none()), "one gave up");
            waiters(&holder, "crowded") == place
        });
    }
    let mut save = command(&server.url(), "state set crowded");
    save.env("SINGLETON_TOKEN", guard.token().to_string()).env("SINGLETON_CONNECTION", "[null,null,null]");
    Output::of(save, "saved").success();
    holder.run(guard.write_state(Update::set("again").if_version(1))).unwrap();

    let singleton_operator::primitives::Turn::Granted(run) = run else { panic!("the key has run") };
    let ending = singleton_operator::primitives::Ending::Exited { exit_code: 0, result: Vec::new() };
    holder.run(run.finish(ending)).unwrap();
    holder.run(guard.release()).unwrap();
    for mut caller in callers {
        assert!(wait_for("the waiter's turn", || caller.0.try_wait().unwrap()).success());
    }
}

#[test]
fn postgres_serves_more_waiters_than_it_has_connections() {
    check_few_connections(Product::Postgres, "--max_connections=20");
}

#[test]
fn zookeeper_serves_more_waiters_than_it_has_connections() {
    check_few_connections(Product::ZooKeeper, "maxClientCnxns=20");
}

#[test]
fn zookeeper_sends_each_name_of_a_listing_once() {
    const RECORDS: usize = 3000;
    let server = Server::start(Product::ZooKeeper);
    let writer = server.peer();
    let keys: Vec<_> = (0..RECORDS).map(|index| Key::of(Kind::Run, &index.to_string())).collect();
    for batch in keys.chunks(100) {
        let writes = batch.iter().map(|key| writer.store.swap(key, None, b"{}".into()));
        writer.run(futures::future::try_join_all(writes)).unwrap();
    }
    let cable = Cable::to(server.address());
    let reader = Peer::new(server.open(Some(&cable)));
    let (mut count, mut cursor) = (0, None);
    while count == 0 || cursor.is_some() {
        let page = reader.run(reader.store.list(Kind::Run, cursor.as_deref())).unwrap();
        (count, cursor) = (count + page.entries.len(), page.next);
    }
    assert_eq!(count, RECORDS);
    assert!(cable.received() / RECORDS < 400, "{} bytes for each record", cable.received() / RECORDS);
}
