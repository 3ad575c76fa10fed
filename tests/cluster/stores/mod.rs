//! One suite on all six stores, and what only servers can get wrong.

mod cable;
mod commands;
mod conformance;
mod contention;
mod subjects;
mod tap;
mod two_sites;

#[cfg(all(feature = "redis", feature = "postgres", feature = "etcd", feature = "zookeeper"))]
mod servers;

#[cfg(not(all(feature = "redis", feature = "postgres", feature = "etcd", feature = "zookeeper")))]
#[test]
#[ignore = "this build lacks a store; run with FEATURES=all"]
fn servers() {
    panic!("this build lacks a store");
}

/// Our command line, with nothing of this environment but the store.
fn command(url: &str, args: &str) -> std::process::Command {
    let mut command = std::process::Command::new(crate::support::singleton_path());
    command.args(args.split(' ')).env_clear().env("PATH", "/usr/bin:/bin").env("SINGLETON_STORE", url);
    command
}

/// A script that runs in `directory`, with our command line on its path.
#[allow(dead_code, reason = "a build may lack the servers")]
fn shell(url: &str, directory: &std::path::Path, script: &str) -> std::process::Command {
    let built = std::path::Path::new(crate::support::singleton_path()).parent().unwrap().display();
    let mut command = std::process::Command::new("sh");
    command.args(["-c", script]).current_dir(directory).env_clear();
    command
        .env("PATH", format!("{built}:/usr/bin:/bin"))
        .env("SINGLETON_STORE", url)
        .env("KUBECONFIG", "/dev/null");
    command
}

/// Runs the clauses one after another, and all of them even if one fails.
fn run_each(clauses: impl IntoIterator<Item = impl FnOnce()>) {
    let fails = |clause| std::panic::catch_unwind(std::panic::AssertUnwindSafe(clause)).is_err();
    assert_eq!(clauses.into_iter().map(fails).filter(|has_failed| *has_failed).count(), 0, "clauses failed");
}

fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap()
}

#[test]
fn memory_conforms() {
    let mut memory = subjects::Memory::default();
    conformance::check(&memory);
    conformance::check_restart(&mut memory);
}

#[test]
fn memory_is_fair_under_contention() {
    contention::check(&subjects::Memory::default());
}

#[test]
fn kubernetes_conforms() {
    let mut cluster = crate::support::Scenario::exclusive();
    conformance::check(&cluster);
    let user = cluster.user("user");
    commands::check(&|script| user.command(script));
    contention::check(&cluster);
    conformance::check_restart(&mut cluster);
}
