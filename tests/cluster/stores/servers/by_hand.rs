//! Records that are written or deleted with the server's own client.

use singleton_operator::primitives::{Access, Error, Options, Update};
use singleton_operator::store::{Key, Kind, StoreError};
use zookeeper_client::{Acls, Client, CreateMode};

use super::conformance::numbered;
use super::subjects::Subject;
use crate::support::*;

fn with_zookeeper(server: &Server, action: impl AsyncFnOnce(Client)) {
    crate::stores::runtime()
        .block_on(async { action(Client::connect(&server.address().to_string()).await.unwrap()).await });
}

/// Stores a record in the layout of release 0.1.0.
fn store(server: &Server, Key { kind, name }: &Key, value: &str) {
    let (kind, version) = (kind.as_str(), format!("{:028x}", fastrand::u64(..)));
    let (path, packed) = (format!("/singleton/v1/{kind}/{name}"), format!("{version} {value}"));
    let request = match server.product {
        Product::Redis => format!("-x HSET singleton:v1:{kind} {name}"),
        Product::Postgres => {
            format!("INSERT INTO singleton_v1 VALUES ('{kind}', '{name}', '{version}', '{value}', now())")
        }
        Product::Etcd => format!("put {path}"),
        Product::ZooKeeper => {
            return with_zookeeper(server, async |client| {
                let open = CreateMode::Persistent.with_acls(Acls::anyone_all());
                client.create(&path, packed.as_bytes(), &open).await.unwrap();
                client.create(&format!("/singleton/v1/versions/{version}"), &[], &open).await.unwrap();
            });
        }
    };
    Output::of(server.client(&request), &packed).success();
}

fn delete(server: &Server, Key { kind, name }: &Key) {
    let (kind, path) = (kind.as_str(), format!("/singleton/v1/{}/{name}", kind.as_str()));
    server.ask(&match server.product {
        Product::Redis => format!("HDEL singleton:v1:{kind} {name}"),
        Product::Postgres => format!("DELETE FROM singleton_v1 WHERE kind = '{kind}' AND name = '{name}'"),
        Product::Etcd => format!("del {path}"),
        Product::ZooKeeper => {
            return with_zookeeper(server, async |client| client.delete(&path, None).await.unwrap());
        }
    });
}

pub fn check_version_is_void_after_a_deletion(server: &Server) {
    let (peer, key) = (server.peer(), Key::of(Kind::Lock, "deleted"));
    let old = peer.run(peer.store.swap(&key, None, numbered(1))).unwrap();
    delete(server, &key);
    let new = peer.run(peer.store.swap(&key, None, numbered(2))).unwrap();
    assert_eq!(peer.run(peer.store.swap(&key, Some(&old), numbered(3))), Err(StoreError::Conflict));
    assert_eq!(peer.run(peer.store.remove(&key, &old)), Err(StoreError::Conflict));
    peer.run(peer.store.swap(&key, Some(&new), numbered(3))).unwrap();
}

pub fn check_released_records_open(server: &Server) {
    const PAYOUT: &str = "payout 2027-01-02";
    for (kind, name) in [(Kind::Lock, "deploy"), (Kind::Run, PAYOUT), (Kind::State, "importer")] {
        store(
            server,
            &Key::of(kind, name),
            read(format!("src/primitives/tests/fixtures/{}-1.json", kind.as_str())).trim(),
        );
    }
    let peer = server.peer();
    assert_eq!(peer.lock("deploy", 10).token(), 4_102_444_800_001);
    assert_eq!(peer.run(peer.client.once(PAYOUT, Options::new(), async |_| Ok::<u8, Error>(0))), Ok(42));
    let state = peer.client.state("importer").unwrap();
    assert_eq!(peer.run(state.write(Access::Outsider, Update::set("new"))), Ok(9));
    assert_eq!(peer.run(state.read(Access::Outsider)).unwrap().revision(true).data, [0, 255, 10]);
}
