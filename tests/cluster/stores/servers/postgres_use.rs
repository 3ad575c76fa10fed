//! PostgreSQL as people run it: shared with an application, and reached by a provider's URL.

use std::process::Command;
use std::thread;

use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair};

use super::subjects::Subject;
use crate::stores::{command, shell};
use crate::support::*;

fn start(settings: &[&str]) -> Server {
    let mut server = Server::new(Product::Postgres);
    server.settings = settings.iter().map(|setting| format!("--{setting}")).collect();
    server.resume();
    server
}

fn read_state(url: &str, variables: &[(&str, &str)]) -> Output {
    let mut command = command(url, "state get x");
    command.envs(variables.iter().copied());
    Output::of(command, "")
}

#[test]
fn a_lost_synchronous_standby_leaves_no_pile_of_backends() {
    let server = start(&[]);
    let peer = server.peer();
    peer.run(peer.lock("first", 10).release()).unwrap();
    server.ask("ALTER SYSTEM SET synchronous_standby_names = 'gone'");
    server.ask("SELECT pg_reload_conf()");
    wait_for("the setting", || server.ask("SHOW synchronous_standby_names") == "gone");
    let wait = |name| {
        Background(command(&server.url(), &format!("lock {name} --lease 2s -- true")).spawn().unwrap())
    };
    let _waiters = ["a", "a", "b"].map(wait);
    holds_for(secs(12), "few backends are blocked", || {
        let blocked = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'singleton' \
                       AND state = 'active' AND query_start < now() - interval '4 s'";
        server.ask(blocked).parse::<u32>().unwrap() <= 1
    });
}

#[test]
fn the_manuals_counter_outlasts_a_server_that_has_no_room() {
    let server = start(&[]);
    server.ask("CREATE ROLE app LOGIN; CREATE SCHEMA AUTHORIZATION app");
    let url = server.url().replace("postgres@", "app@");
    let blocks = code_blocks(&read("docs/primitives.md"));
    let (_, counter) = blocks.iter().find(|(_, text)| text.contains("count + 1")).unwrap();
    let run = |script: &str| Output::of(shell(&url, &server.path(""), script), "");
    run("echo 22 | singleton state set counter").success();
    server.ask("ALTER ROLE app CONNECTION LIMIT 1");
    thread::scope(|scope| {
        let counting = scope.spawn(|| run(counter));
        wait_for("a refused connection under the lock", || {
            server.ask("SELECT count(*) FROM app.singleton_v1 WHERE kind = 'lock'") == "1"
                && std::fs::read_to_string(server.path("log")).unwrap().contains("too many connections")
        });
        server.ask("ALTER ROLE app CONNECTION LIMIT -1");
        counting.join().unwrap().success();
    });
    assert_eq!(run("singleton state get counter").success(), "23\n");
}

#[test]
fn a_serializable_default_fails_no_write() {
    let server = start(&["default_transaction_isolation=serializable"]);
    super::conformance::of_racing_swaps_one_wins(&server);
}

#[test]
fn urls_and_variables_mean_what_they_do_to_libpq() {
    let mut server = Server::new(Product::Postgres);
    let directory = server.path("").display().to_string();
    server.settings = vec![format!("--unix_socket_directories={directory}")];
    server.resume();
    let (url, port) = (server.url(), server.port.to_string());
    Output::of(command(&url, "state set x"), "kept").success();
    let parameters = "sslmode=prefer&connect_timeout=10&target_session_attrs=read-write&keepalives=1";
    for url in [
        format!("{url}?{parameters}"),
        format!("postgresql://postgres@/postgres?host={directory}&port={port}"),
        format!("postgres://postgres@{}:{port}/postgres", directory.replace('/', "%2F")),
    ] {
        assert_eq!(read_state(&url, &[]).success(), "kept");
    }
    let variables =
        [("PGHOST", "127.0.0.1"), ("PGPORT", &port), ("PGUSER", "postgres"), ("PGDATABASE", "postgres")];
    assert_eq!(read_state("postgres://", &variables).success(), "kept");
    assert_eq!(read_state(&url, &[("PGHOST", "/absent"), ("PGDATABASE", "absent")]).success(), "kept");

    read_state(&url, &[("PGSSLMODE", "verify-full")]).fails_with("does not support TLS");
    read_state(&format!("{url}?sslmode=disable"), &[("PGSSLMODE", "verify-full")]).success();
    read_state(&format!("{url}?channel_binding=require"), &[]).fails_with("channel binding");
    read_state(&format!("{url}?connect_timeout=soon"), &[]).fails_with("connect_timeout");
    read_state(&format!("{url}?target_session_attrs=standby"), &[]).fails_with("primary");
    read_state(&format!("jdbc:{url}"), &[]).fails_with("JDBC");
    read_state(&url.replace("postgres:", "postgresql+psycopg:"), &[]).fails_with("SQLAlchemy");
}

#[test]
fn tls_is_preferred_and_a_certificate_that_only_libpq_accepts_is_explained() {
    let mut server = Server::new(Product::Postgres);
    let rules = server.write("rules", "host all postgres all trust\nhostssl all app all scram-sha-256");
    let mut serve = |names: &[&str], is_ca| {
        let names: Vec<String> = names.iter().map(|name| (*name).into()).collect();
        let (mut params, key) = (CertificateParams::new(names).unwrap(), KeyPair::generate().unwrap());
        params.distinguished_name.push(rcgen::DnType::CommonName, "localhost");
        params.is_ca = is_ca;
        let own = server.write("own", &(key.serialize_pem() + &params.self_signed(&key).unwrap().pem()));
        let settings = format!("--ssl=on --ssl_cert_file={own} --ssl_key_file={own} --hba_file={rules}");
        server.settings = settings.split(' ').map(Into::into).collect();
        server.kill();
        server.resume();
        let mut create: Command = server.client("CREATE USER app SUPERUSER PASSWORD 'secret'");
        create.output().unwrap();
        let url = format!("postgres://app:secret@localhost:{}/postgres", server.port);
        read_state(&format!("{url}?channel_binding=require"), &[]).success();
        read_state(&format!("{url}?sslmode=require&channel_binding=require&sslrootcert={own}"), &[])
    };
    serve(&["localhost"], IsCa::NoCa).success();
    serve(&[], IsCa::NoCa).fails_with("subjectAltName");
    serve(&["localhost"], IsCa::Ca(BasicConstraints::Unconstrained)).fails_with("CA:TRUE");
}
