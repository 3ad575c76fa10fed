//! Redis, PostgreSQL, etcd and ZooKeeper. These tests need no cluster.

use super::{cable, commands, conformance, contention, run_each, shell, subjects};
use crate::support::{Product, Server};

mod access;
mod by_hand;
mod limits;
mod loss;
mod postgres_use;

fn peer_at(url: &str) -> subjects::Peer {
    subjects::Peer::new(async { singleton_operator::store::open(url).await.unwrap() })
}

macro_rules! for_each_server {
    ($($name:ident: $product:ident),*) => {$(
        mod $name {
            use super::*;

            #[test]
            fn conforms_and_outlasts_an_empty_disk() {
                let mut server = Server::start(Product::$product);
                conformance::check(&server);
                conformance::check_restart(&mut server);
                loss::check_empty_disk(&mut server);
            }

            #[test]
            fn serves_the_command_line_and_says_why_it_cannot() {
                let mut server = Server::start(Product::$product);
                run_each([
                    &(|| limits::check_first_seconds(&server)) as &dyn Fn(),
                    &|| limits::check_long_lease(&server),
                    &|| commands::check(&|script| shell(&server.url(), &server.path(""), script)),
                    &|| by_hand::check_version_is_void_after_a_deletion(&server),
                    &|| by_hand::check_released_records_open(&server),
                    &|| contention::check(&server),
                ]);
                limits::check_no_writes(&mut server);
            }

            #[test]
            fn needs_the_right_password_and_certificates() {
                access::check(Product::$product);
            }
        }
    )*};
}

for_each_server!(redis: Redis, postgres: Postgres, etcd: Etcd, zookeeper: ZooKeeper);
