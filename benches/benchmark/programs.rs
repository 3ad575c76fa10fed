//! The pause that clients of a real program see in a handoff, beside its own stop and start and a plain Deployment.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use nix::sys::signal::kill;
use nix::unistd::Pid;

use crate::report::{Report, Times, span, timed};
use crate::support::programs::{PYTHON_SERVER, python, server};
use crate::support::*;

const ROUNDS: usize = 5;
const PLAIN_ROUNDS: usize = 2;
const REQUEST_INTERVAL: Duration = millis(10);

pub fn measure(report: &mut Report) {
    let t = &Scenario::exclusive();
    for seconds in [1, 5] {
        let mut alone = Command::new("/usr/bin/python3");
        alone.args(["-c", PYTHON_SERVER]).env("BOOT", seconds.to_string());
        let title = format!("a Python server that takes {seconds} s to start");
        compare(t, report, &title, |name| python(&format!("{name}-{seconds}"), seconds), alone);
    }
    let mut alone = Command::new("nginx");
    let settings = t.directory.join("nginx.conf");
    let paths =
        ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|it| format!("{it}_temp_path .;")).concat();
    let http = format!("http {{ access_log off; {paths} server {{ listen 8080; return 200; }} }}");
    std::fs::write(&settings, format!("daemon off; master_process off; pid pid; events {{}} {http}"))
        .unwrap();
    alone.args(["-e", "stderr", "-p"]).arg(&t.directory).arg("-c").arg(settings);
    compare(t, report, "nginx", |name| server(&format!("{name}-nginx"), "nginx:stock", 80, "/"), alone);
}

fn compare(t: &Scenario, report: &mut Report, title: &str, app: impl Fn(&str) -> App, alone: Command) {
    let own = restarts(alone);
    let guarded = app("guarded").replicas(2);
    let ours =
        pauses(t, &guarded, ROUNDS, || drop(t.singleton(&format!("handoff {}", guarded.name)).success()));
    let plain = app("plain").plain().owner(json!({"strategy": {"type": "Recreate"}}));
    let recreated = pauses(t, &plain, PLAIN_ROUNDS, || t.roll(&plain.owner_name()));
    let peers = [("its own stop and start", &own), ("Recreate Deployment", &recreated)];
    report.race(&format!("Clients' pause in a handoff of {title}"), &ours, &peers);
    report.row(
        "That pause, less the program's own stop and start",
        span(ours.median().saturating_sub(own.median())),
        "",
    );
}

/// Stops and starts the program outside any pod, on the control plane's host. Each time is from the signal to the
/// first answer of the next process.
fn restarts(mut command: Command) -> Times {
    let answers = || {
        let mut stream = TcpStream::connect("127.0.0.1:8080")?;
        stream.write_all(b"GET / HTTP/1.0\r\n\r\n")?;
        stream.read_to_end(&mut Vec::new())
    };
    let mut start = || {
        let (process, began) = (Background(command.stderr(Stdio::null()).spawn().unwrap()), now());
        while answers().is_err() {
            assert!(now() - began < PATIENCE, "{command:?} does not answer");
            thread::sleep(millis(1));
        }
        process
    };
    let mut running = start();
    let restart = |_| {
        timed(|| {
            kill(Pid::from_raw(running.0.id().cast_signed()), Signal::SIGTERM).unwrap();
            running.0.wait().unwrap();
            running = start();
        })
    };
    (0..ROUNDS).map(restart).collect()
}

/// The longest time without an answer through the app's Service, for each round of `change`.
fn pauses(t: &Scenario, app: &App, rounds: usize, change: impl Fn()) -> Times {
    t.expose(app);
    t.deploy(app);
    let round = |_| {
        t.wait_steady(app);
        let clients = Clients::start(t, "n1", &app.name, REQUEST_INTERVAL);
        change();
        t.wait_rolled_out(&app.owner_name());
        clients.finish().pause
    };
    let times = (0..rounds).map(round).collect();
    t.delete(&app.owner_name());
    wait_for("the pods to go", || t.pods().is_empty());
    times
}
