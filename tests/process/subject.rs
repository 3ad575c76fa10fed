//! The programs under test.

use std::net::{Ipv4Addr, TcpListener};
use std::process::ExitCode;
use std::time::Duration;

use nix::time::ClockId;
use serde_json::{Value, from_value, json};
use singleton_operator::agent::actions::{ActionError, Actions};
use singleton_operator::process::{self, Signals, Tree};

fn work(body: impl AsyncFnOnce(Tree, Signals) -> u8) -> ExitCode {
    let worker = process::init(None).unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        let (tree, signals) = Tree::start(worker).unwrap();
        body(tree, signals).await.into()
    })
}

/// Runs a command as `singleton lock` does, under a deadline `DEADLINE` seconds away if that is set. SIGUSR2
/// sets one `NEXT_DEADLINE` seconds away, or one second, and SIGALRM clears it.
pub fn supervise(command: &[String]) -> ExitCode {
    work(async |tree, mut signals| {
        let set_deadline = |seconds: Option<f64>| {
            let now = Duration::from(ClockId::CLOCK_BOOTTIME.now().unwrap());
            tree.set_deadline(seconds.map(|seconds| now + Duration::from_secs_f64(seconds))).unwrap();
        };
        let setting = |name| std::env::var(name).ok().map(|seconds| seconds.parse().unwrap());
        set_deadline(setting("DEADLINE"));
        if let Some(weakness) = &*tree.fence_weakness().borrow() {
            println!("weak: {weakness}");
        }
        let child = tree.spawn(process::command(command).unwrap()).unwrap();
        let status = loop {
            let signal = tokio::select! {
                status = child.wait() => break status,
                Some(signal) = signals.recv() => signal,
            };
            match signal.number {
                libc::SIGUSR2 => {
                    set_deadline(setting("NEXT_DEADLINE").or(Some(1.0)));
                    println!("armed");
                }
                libc::SIGALRM => set_deadline(None),
                _ => child.forward(signal),
            }
        };
        tree.kill_all();
        tree.emptied().await;
        println!("emptied");
        process::exit_code(status)
    })
}

/// Checks the actions that need a tree.
pub fn actions() -> ExitCode {
    work(async |tree, _| {
        let actions = Actions::new(tree.clone(), Ipv4Addr::LOCALHOST.into());
        let probe = async |probe: Value| actions.probe(&from_value(probe).unwrap()).await;
        let shell = |script: &str| json!({"exec": {"command": ["sh", "-c", script]}});
        let failed = |reason: &str| Err(ActionError::Failed(reason.into()));

        assert_eq!(probe(shell("head -c 1000000 /dev/zero")).await, Ok(()));
        assert_eq!(
            probe(shell("echo no >&2; exit 3")).await,
            failed(r#""sh" exited with 3, and printed "no""#)
        );
        let missing = probe(json!({"exec": {"command": ["/missing"]}})).await;
        assert!(matches!(missing, Err(ActionError::Inconclusive(reason)) if reason.contains("/missing")));
        assert_eq!(probe(shell("setsid sleep 60 & (sleep 60 &); sleep 60")).await, failed("timed out"));
        tree.emptied().await;

        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let tcp = json!({"tcpSocket": {"port": listener.local_addr().unwrap().port()}});
        assert_eq!(probe(tcp.clone()).await, Ok(()));
        drop(listener);
        assert!(matches!(probe(tcp).await, Err(ActionError::Failed(reason)) if reason.contains("refused")));

        // What a finished hook leaves behind lives on, until the whole tree is killed.
        let hook = from_value(shell(r#"sleep 60 & test "$TOKEN" = 7"#)).unwrap();
        assert_eq!(actions.hook(&hook, &[("TOKEN", "7".into())]).await, Ok(()));
        assert!(tokio::time::timeout(Duration::from_millis(100), tree.emptied()).await.is_err());
        tree.kill_all();
        tree.emptied().await;

        // A library that waits for its own child, on another thread, still gets the status.
        for _ in 0..50 {
            let plugin = tokio::task::spawn_blocking(|| {
                let mut child = std::process::Command::new("true").spawn()?;
                std::thread::sleep(Duration::from_millis(5));
                child.wait()
            });
            assert!(plugin.await.unwrap().unwrap().success());
        }
        0
    })
}
