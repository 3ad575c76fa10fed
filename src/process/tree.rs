//! The worker's descendants.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{ChildStdout, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use libc::c_int;
use nix::sys::signal::{self, SigHandler, killpg};
use nix::unistd::Pid;
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;
use tokio::net::unix::pipe;
use tokio::sync::{Notify, mpsc, watch};
use tracing::warn;

use super::descendants::{self, Reaped};
use super::signals::{self, Sender, Signal};
use super::{Worker, descriptors, os};

/// Signals beyond this many unread ones are dropped.
const SIGNAL_BACKLOG: usize = 1024;

/// The signals that the worker receives, from the moment of [`init`](super::init), without SIGCHLD.
/// The parent's death kills the tree and arrives as a SIGTERM.
pub type Signals = mpsc::Receiver<Signal>;

/// Starts, reaps and kills the worker's descendants. Clones share one tree.
#[derive(Clone)]
pub struct Tree(Arc<Mutex<State>>);

struct State {
    /// Children that are not reaped yet, so that their numbers are still theirs.
    running: HashMap<Pid, watch::Sender<Option<ExitStatus>>>,
    empty: watch::Sender<bool>,
    killing: bool,
    orphaned: bool,
    fence: os::Fence,
    /// Told when the fence may need its upkeep sooner.
    fence_changed: Arc<Notify>,
    fence_weakness: watch::Sender<Option<String>>,
    niceness: c_int,
}

/// A child of the worker.
pub struct Child {
    /// The child's output, if the command asked for a pipe.
    pub stdout: Option<ChildStdout>,
    pid: Pid,
    status: watch::Receiver<Option<ExitStatus>>,
    kill_on_drop: bool,
}

impl Tree {
    /// Starts reaping, in a task of the current-thread runtime that runs on the main thread.
    pub fn start(worker: Worker) -> io::Result<(Self, Signals)> {
        let received = pipe::Receiver::from_owned_fd(worker.signals.into())?;
        worker.lifeline.set_nonblocking(true)?;
        let lifeline = UnixStream::from_std(worker.lifeline)?;
        // The fence takes three for each group, and a relayed connection two. The usual soft limit is 1,024.
        descriptors::raise_descriptor_limit();
        let state = State {
            running: HashMap::new(),
            empty: watch::Sender::new(true),
            killing: false,
            orphaned: false,
            fence: os::Fence::new()?,
            fence_changed: Arc::default(),
            fence_weakness: watch::Sender::new(None),
            niceness: 0,
        };
        state.report_weakness();
        let tree = Self(Arc::new(Mutex::new(state)));
        let (sender, signals) = mpsc::channel(SIGNAL_BACKLOG);
        tokio::spawn(tree.clone().listen(received, lifeline, sender));
        tokio::spawn(tree.clone().keep_up_fence());
        Ok((tree, signals))
    }

    /// Has the kernel kill the worker and the tree at this time on the lease's clock, or never. The deadline
    /// is in force when this returns, and one in the past kills at once.
    pub fn set_deadline(&self, deadline: Option<Duration>) -> io::Result<()> {
        let mut state = self.state();
        let was_armed = state.fence.next_upkeep().is_some();
        state.fence.set_deadline(deadline)?;
        if !was_armed {
            state.fence_changed.notify_one();
        }
        state.report_weakness();
        Ok(())
    }

    /// Why the deadline's kill needs the worker or its parent to be scheduled, if it does.
    pub fn fence_weakness(&self) -> watch::Receiver<Option<String>> {
        self.state().fence_weakness.subscribe()
    }

    /// Gives commands the lowest priority from now on, so that their threads cannot starve the worker. In a
    /// container this costs them nothing, as priorities count only within its own share of the processors.
    pub fn run_commands_nicely(&self) {
        self.state().niceness = 19;
    }

    /// Starts a command in a process group of its own, which the fence covers whole. Only the foreground
    /// group may read a terminal, so where there is one, it stays in the worker's.
    pub fn spawn(&self, command: Command) -> io::Result<Child> {
        self.spawn_in(command, File::open("/dev/tty").is_err())
    }

    /// Starts a hook or a probe, with no input. Dropped while it runs, it is killed with its own children.
    /// What it leaves behind by ending stays in the tree.
    pub fn spawn_side(&self, mut command: Command) -> io::Result<Child> {
        command.stdin(Stdio::null());
        let mut child = self.spawn_in(command, true)?;
        child.kill_on_drop = true;
        Ok(child)
    }

    fn spawn_in(&self, mut command: Command, own_group: bool) -> io::Result<Child> {
        let mut state = self.state();
        if state.killing || state.orphaned {
            return Err(io::Error::other("the process tree is being killed"));
        }
        if own_group {
            command.process_group(0);
        }
        let ((reservation, enter_fence), niceness) = (state.fence.reserve(), state.niceness);
        // SAFETY: the closure makes system calls only, which is allowed between fork and exec.
        unsafe { command.pre_exec(move || enter_fence().and_then(|()| prepare_child(niceness))) };
        let mut child = command.spawn()?;
        let pid = Pid::from_raw(child.id().cast_signed());
        state.fence.cover(reservation, pid, own_group);
        state.fence_changed.notify_one();
        let (sender, status) = watch::channel(None);
        state.running.insert(pid, sender);
        state.empty.send_replace(false);
        Ok(Child { stdout: child.stdout.take(), pid, status, kill_on_drop: false })
    }

    /// Kills every descendant, and goes on doing so until none is left. Until then nothing can be spawned.
    pub fn kill_all(&self) {
        self.state().killing = true;
        self.reap();
    }

    /// Resolves when no descendant is left, side commands included. Cancel-safe.
    pub async fn emptied(&self) {
        let mut empty = self.state().empty.subscribe();
        // The sender lives as long as `self`.
        let _ = empty.wait_for(|&empty| empty).await;
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn keep_up_fence(self) {
        let changed = self.state().fence_changed.clone();
        loop {
            let pause = self.state().fence.next_upkeep();
            let _ = tokio::time::timeout(pause.unwrap_or(Duration::MAX), changed.notified()).await;
            let mut state = self.state();
            state.fence.keep_up();
            state.report_weakness();
        }
    }

    async fn listen(
        self,
        mut received: pipe::Receiver,
        mut lifeline: UnixStream,
        sender: mpsc::Sender<Signal>,
    ) {
        let mut bytes = [0; 256];
        loop {
            let orphaned = self.state().orphaned;
            tokio::select! {
                Ok(count @ 1..) = received.read(&mut bytes) => {
                    let signals = bytes[..count].as_chunks().0.iter().copied().map(Signal::decode);
                    for signal in signals.filter(|signal| signal.number != libc::SIGCHLD) {
                        let _ = sender.try_send(signal);
                    }
                    self.reap();
                }
                _ = lifeline.read_u8(), if !orphaned => {
                    self.state().orphaned = true;
                    self.kill_all();
                    let _ = sender.try_send(Signal { number: libc::SIGTERM, sender: Sender::Outside });
                }
                else => return,
            }
        }
    }

    /// Every descendant has an ancestor among the worker's children, so no children means no descendants.
    fn reap(&self) {
        let mut state = self.state();
        loop {
            match descendants::reap(libc::WNOHANG) {
                Reaped::Child(pid, status) => {
                    if let Some(waiter) = state.running.remove(&pid) {
                        waiter.send_replace(Some(status));
                    }
                }
                Reaped::AllRunning => {
                    if state.killing {
                        descendants::kill_below(Pid::this(), &[]);
                    }
                    return;
                }
                Reaped::NoChildren => {
                    state.killing = false;
                    state.empty.send_replace(true);
                    return;
                }
            }
        }
    }
}

impl State {
    fn report_weakness(&self) {
        let weakness = self.fence.weakness();
        if self.fence_weakness.borrow().as_deref() == weakness {
            return;
        }
        if let Some(cause) = weakness {
            warn!(
                cause,
                "the kernel cannot kill the command by itself, so if starved it may outlive its lease"
            );
        }
        self.fence_weakness.send_replace(weakness.map(Into::into));
    }
}

/// `exec` resets the signals that the worker catches, but not those that it inherited as ignored.
fn prepare_child(niceness: c_int) -> io::Result<()> {
    for job_control in [signal::SIGTSTP, signal::SIGTTIN, signal::SIGTTOU] {
        // SAFETY: the default action runs none of this program's code.
        unsafe { signal::signal(job_control, SigHandler::SigDfl) }?;
    }
    // SAFETY: the call takes only an integer. Lowering one's own priority cannot fail.
    unsafe { libc::nice(niceness) };
    descriptors::restore_limit()?;
    os::die_with_parent()
}

impl Child {
    /// Resolves when this child has ended, whatever its own children do. Cancel-safe and repeatable.
    pub async fn wait(&self) -> ExitStatus {
        let mut status = self.status.clone();
        match status.wait_for(Option::is_some).await.ok().and_then(|status| *status) {
            Some(status) => status,
            // The runtime is shutting down, so nobody reaps any more.
            None => std::future::pending().await,
        }
    }

    /// Sends a signal to this child alone, unless it has ended.
    pub fn signal(&self, number: c_int) {
        if self.is_running() {
            signals::send(self.pid, number);
        }
    }

    /// Passes on a signal that the worker received, unless the terminal has delivered it already.
    pub fn forward(&self, signal: Signal) {
        // As PID 1 it would not be stopped by a signal that it does not handle.
        let stops = [libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU].contains(&signal.number);
        if signal.sender != Sender::Terminal && (!stops || os::handles(self.pid, signal.number)) {
            self.signal(signal.number);
        }
    }

    fn is_running(&self) -> bool {
        self.status.borrow().is_none()
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if self.kill_on_drop && self.is_running() {
            // Stopped first, or its death would hide the children that left its group.
            signals::send(self.pid, libc::SIGSTOP);
            descendants::kill_below(self.pid, &[]);
            let _ = killpg(self.pid, signal::SIGKILL);
            signals::send(self.pid, libc::SIGKILL);
        }
    }
}
