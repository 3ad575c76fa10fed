//! Servers that come back without their data, or with older data.

use std::fs;
use std::process::Command;
use std::time::Instant;

use singleton_operator::primitives::Error;

use super::conformance::assert_succeeds;
use super::peer_at;
use super::subjects::Subject;
use crate::support::*;

const LONGEST_LEASE: u64 = singleton_operator::store::LONGEST_LEASE.as_secs();

/// A holder is cut off, so that it cannot tell the server of itself, and then `lose` takes its claim away.
fn check(server: &mut Server, lose: impl FnOnce(&mut Server)) {
    let (holder, cable) = server.peer_on_cable();
    let lost = holder.lock("guarded", LONGEST_LEASE);
    cable.cut();
    lose(server);

    let newcomer = server.peer();
    match newcomer.try_lock("guarded") {
        Err(Error::Timeout { reason, .. }) => assert!(reason.contains("may have lost data"), "{reason}"),
        Err(error) => panic!("{error}"),
        // Only on a machine so slow that the wait was over before the server answered.
        Ok(early) => return assert_succeeds(&early, &lost),
    }
    assert_succeeds(&newcomer.lock("guarded", LONGEST_LEASE), &lost);
}

pub fn check_empty_disk(server: &mut Server) {
    check(server, |server| {
        server.kill();
        fs::remove_dir_all(server.path("data")).unwrap();
        server.resume();
    });
}

/// A server whose lock has been taken and released.
fn used(product: Product) -> Server {
    let server = Server::start(product);
    let peer = server.peer();
    peer.run(peer.lock("guarded", 10).release()).unwrap();
    server
}

/// Likewise, but it had been running for a while, so that its first use needed no wait.
fn used_late(product: Product) -> Server {
    let server = Server::start(product);
    let began = Instant::now();
    wait_for("the server to come of age", || began.elapsed() > secs(LONGEST_LEASE + 2));
    let peer = server.peer();
    peer.run(peer.try_lock("guarded").unwrap().release()).unwrap();
    server
}

/// Hands a copy that root has made to the user that the server runs as.
fn give_to(server: &Server, copy: &str) {
    let mut chown = Command::new("chown");
    chown.arg("-R").arg("--reference").arg(server.path("")).arg(server.path(copy));
    Output::of(chown, "").success();
}

#[test]
fn redis_restarts_from_an_older_snapshot() {
    let mut server = used(Product::Redis);
    server.ask("SAVE");
    server.settings = ["--appendonly", "no", "--save", ""].map(Into::into).into();
    check(&mut server, |server| {
        server.kill();
        server.resume();
        assert_eq!(server.ask("HEXISTS singleton:v1:lock guarded"), "1");
    });
}

#[test]
fn redis_is_flushed_after_a_first_use_with_no_wait() {
    check(&mut used_late(Product::Redis), |server| drop(server.ask("FLUSHALL")));
}

#[test]
fn redis_evicts_the_locks() {
    check(&mut used(Product::Redis), |server| {
        server.ask("CONFIG SET maxmemory-policy allkeys-lru");
        server.ask("CONFIG SET maxmemory 1");
        wait_for("the eviction", || server.ask("DBSIZE") == "0");
        server.ask("CONFIG SET maxmemory 0");
    });
}

#[test]
fn a_connected_holder_keeps_its_lock_through_a_flush() {
    let server = used(Product::Redis);
    let (holder, rival) = (server.peer(), server.peer());
    let guard = holder.lock("guarded", LONGEST_LEASE);
    server.ask("FLUSHALL");
    holds_for(secs(LONGEST_LEASE + 3), "the holder has its lock", || {
        assert!(
            matches!(rival.try_lock("guarded"), Err(Error::Timeout { .. })),
            "the rival was not kept out"
        );
        guard.is_held()
    });
}

#[test]
fn postgres_drops_the_table_after_a_first_use_with_no_wait() {
    check(&mut used_late(Product::Postgres), |server| drop(server.ask("DROP TABLE singleton_v1")));
}

#[test]
fn postgres_is_emptied_and_gets_its_data_back_from_a_dump() {
    let restore = |emptying: &str| {
        let mut server = used(Product::Postgres);
        let dump = server.path("dump");
        server.ask(&format!("COPY singleton_v1 TO '{}'", dump.display()));
        check(&mut server, |server| {
            server.ask(&format!("{emptying} singleton_v1"));
            server.ask(&format!("COPY singleton_v1 FROM '{}'", dump.display()));
        });
    };
    std::thread::scope(|scope| {
        drop(["TRUNCATE", "DELETE FROM"].map(|how| scope.spawn(move || restore(how))))
    });
}

#[test]
fn postgres_fails_over_to_a_standby_that_lags() {
    let mut primary = used(Product::Postgres);
    let mut standby = Server::new(Product::Postgres);
    let mut backup = Command::new("pg_basebackup");
    backup.args(["-d", &primary.url(), "--checkpoint=fast", "--no-sync", "-D"]).arg(standby.path("data"));
    Output::of(backup, "").success();
    // It has no primary to follow, so it misses every later write.
    standby.write("data/standby.signal", "");
    give_to(&standby, "data");
    standby.resume();
    let began = Instant::now();

    let both = peer_at(&primary.url_at(&format!("{},{}", standby.address(), primary.address())));
    both.run(both.try_lock("guarded").unwrap().release()).unwrap();
    wait_for("the standby to come of age", || began.elapsed() > secs(LONGEST_LEASE));
    check(&mut primary, |primary| {
        primary.kill();
        standby.ask("SELECT pg_promote()");
        std::mem::swap(primary, &mut standby);
    });
    wait_for("the client to find the new primary", || both.try_lock("other").is_ok());
}

#[test]
fn etcd_is_restored_as_a_new_cluster() {
    let mut server = used(Product::Etcd);
    let (snapshot, restored) = (server.path("snapshot"), server.path("restored"));
    server.ask(&format!("snapshot save {}", snapshot.display()));
    let places = format!("{} --data-dir {}", snapshot.display(), restored.display());
    server.ask(&format!("snapshot restore {places} --initial-cluster-token restored"));
    give_to(&server, "restored");
    check(&mut server, |server| {
        server.kill();
        fs::remove_dir_all(server.path("data")).unwrap();
        fs::rename(restored, server.path("data")).unwrap();
        server.resume();
    });
}
