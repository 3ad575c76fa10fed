//! Runs a command for as long as a lock or a run-once key is held, and no longer.

use std::io;
use std::process::{Command, ExitStatus};
use std::time::Duration;

use libc::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, c_int};

use crate::clock;
use crate::primitives::{Error, Guard, Standing};
use crate::process::{Child, Signal, Signals, Tree, Worker};

const STOPS: [c_int; 4] = [SIGTERM, SIGINT, SIGHUP, SIGQUIT];
/// How long what a command leaves running has to end by itself, as a `tee` does once its input is closed.
const LINGER: Duration = Duration::from_secs(1);

pub struct Supervisor {
    tree: Tree,
    signals: Signals,
}

/// How a command that had its lock to the end came to an end.
pub struct Exit {
    pub status: ExitStatus,
    pub was_told_to_stop: bool,
}

impl Supervisor {
    pub fn new(worker: Worker) -> io::Result<Self> {
        Tree::start(worker).map(|(tree, signals)| Self { tree, signals })
    }

    /// Starts the command under the fence. It must then be [supervised](Self::supervise).
    pub fn start(&mut self, command: Command, guard: &Guard) -> io::Result<Child> {
        let fenced = self.tree.set_deadline(Some(guard.standing().borrow().grant.fence_at.0));
        fenced.and_then(|()| self.tree.spawn(command)).inspect_err(|_| _ = self.tree.set_deadline(None))
    }

    /// Returns when the command and all that it started are gone.
    pub async fn supervise(&mut self, child: &Child, guard: &Guard) -> Result<Exit, Error> {
        let mut standing = guard.standing();
        let (mut is_lost, mut was_told_to_stop, mut status) = (false, false, None);
        let (mut is_killing, mut linger_until) = (false, None);
        loop {
            let Standing { grant, .. } = *standing.borrow_and_update();
            // A timer that cannot be moved fires early, which is safe.
            let _ = self.tree.set_deadline(Some(grant.fence_at.0));
            tokio::select! {
                biased;
                () = clock::sleep_until(Some(grant.kill_at)), if !is_killing => {
                    (is_lost, is_killing) = (is_lost || status.is_none(), true);
                }
                () = guard.lost(), if !is_lost && status.is_none() => {
                    is_lost = true;
                    child.signal(SIGTERM);
                }
                ended = child.wait(), if status.is_none() => {
                    (status, linger_until) = (Some(ended), Some(clock::now() + LINGER));
                }
                () = clock::sleep_until(linger_until), if !is_killing => is_killing = true,
                () = self.tree.emptied(), if status.is_some() => break,
                Some(signal) = self.signals.recv() => {
                    was_told_to_stop |= is_stop(signal);
                    child.forward(signal);
                }
                Ok(()) = standing.changed() => {}
            }
            if is_killing {
                self.tree.kill_all();
            }
        }
        let _ = self.tree.set_deadline(None);
        // A signal to the whole process group can arrive together with the exit that it causes.
        while let Ok(signal) = self.signals.try_recv() {
            was_told_to_stop |= is_stop(signal);
        }
        let status = status.filter(|_| !is_lost).ok_or_else(|| guard.loss())?;
        Ok(Exit { status, was_told_to_stop })
    }

    /// Waits for `work`, unless a signal asks this process to stop. The error is that signal.
    pub async fn unless_stopped<T>(&mut self, work: impl Future<Output = T>) -> Result<T, c_int> {
        let stop = async {
            loop {
                match self.signals.recv().await {
                    Some(signal) if is_stop(signal) => return signal.number,
                    Some(_) => {}
                    None => std::future::pending().await,
                }
            }
        };
        tokio::select! {
            biased;
            number = stop => Err(number),
            done = work => Ok(done),
        }
    }
}

fn is_stop(signal: Signal) -> bool {
    STOPS.contains(&signal.number)
}
