//! One run of the program under test. Every process of it holds one output pipe, so the end of the output
//! proves that all are gone.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;
use std::{env, thread};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

pub const PATIENCE: Duration = Duration::from_secs(20);

pub struct Run {
    child: Child,
    lines: Receiver<String>,
}

impl Run {
    /// Runs a shell line in which `$SUBJECT` is this program and `$SCRIPT` is `script`.
    pub fn shell(line: &str, script: &str) -> Self {
        // In a session of its own, so that the outcome does not depend on whether the tests have a terminal.
        let mut command = Command::new("setsid");
        command.args(["sh", "-c", line]).env("SUBJECT", env::current_exe().unwrap()).env("SCRIPT", script);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || output.lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
        Self { child, lines }
    }

    pub fn supervised(script: &str) -> Self {
        Self::shell(r#"exec env --default-signal "$SUBJECT" supervise sh -c "$SCRIPT""#, script)
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().cast_signed())
    }

    pub fn line(&self) -> String {
        self.lines.recv_timeout(PATIENCE).unwrap().trim().to_owned()
    }

    pub fn printed_pid(&self) -> Pid {
        Pid::from_raw(self.line().parse().unwrap())
    }

    pub fn type_in(&mut self, text: &str) {
        self.child.stdin.as_mut().unwrap().write_all(text.as_bytes()).unwrap();
    }

    /// The rest of the output, and the exit code.
    pub fn finish(mut self) -> (String, Option<i32>) {
        let mut rest = Vec::new();
        loop {
            match self.lines.recv_timeout(PATIENCE) {
                Ok(line) => rest.push(line.trim().to_owned()),
                Err(RecvTimeoutError::Timeout) => panic!("a process is still alive after {rest:?}"),
                Err(RecvTimeoutError::Disconnected) => {
                    return (rest.join(" "), self.child.wait().unwrap().code());
                }
            }
        }
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        if self.child.try_wait().unwrap().is_none() {
            let _ = killpg(self.pid(), Signal::SIGKILL);
        }
    }
}
