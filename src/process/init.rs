//! The small parent that outlives the worker.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::{self, ExitStatus};

use nix::sys::signal::SigSet;
use nix::unistd::{ForkResult, Pid, fork};

use super::descendants::{self, Reaped};
use super::signals::{self, JOB_CONTROL, Sender, Signal};
use super::{exit_code, os};

/// Proof that this process is the child of an [`init`]. [`Tree::start`](super::Tree::start) takes it.
pub struct Worker {
    pub(super) signals: PipeReader,
    /// Closes when the parent dies.
    pub(super) lifeline: UnixStream,
}

/// Forks, and returns in the child only. Call it once, before any thread exists.
///
/// The parent relays signals and reaps orphans. When the worker ends, the parent kills whatever is left and
/// exits with the worker's code. If a signal killed the worker, as the fence does,
/// the code is `if_killed`, or else 128 plus the signal.
pub fn init(if_killed: Option<u8>) -> io::Result<Worker> {
    // Signals wait until each side has its handlers.
    SigSet::all().thread_block()?;
    let is_pid_1 = process::id() == 1;
    let nohup = (!is_pid_1 && signals::is_ignored(libc::SIGHUP)).then_some(libc::SIGHUP);
    os::adopt_orphans()?;
    // A shell leaves children to the program that it becomes, such as the `tee` of `> >(tee log)`.
    let inherited = if is_pid_1 || !descendants::has_children() {
        Vec::new()
    } else {
        descendants::children(Pid::this())
    };
    let (parent_end, lifeline) = UnixStream::pair()?;
    os::wake_on_close(&parent_end)?;
    // The parent writes here too, as sending a signal again would hide who sent it first.
    let (workers_signals, to_worker) = signals::pipe()?;

    // SAFETY: there is no other thread, so the child inherits no held lock.
    let ForkResult::Parent { child: worker } = (unsafe { fork() })? else {
        drop(parent_end);
        os::adopt_orphans()?;
        os::wake_on_close(&lifeline)?;
        signals::catch(to_worker, &[], nohup)?;
        return Ok(Worker { signals: workers_signals, lifeline });
    };
    drop((lifeline, workers_signals));
    let (received, writer) = signals::pipe()?;
    signals::catch(writer, if is_pid_1 { &JOB_CONTROL } else { &[] }, nohup)?;
    let status = relay_until_exit(worker, received, to_worker)?;
    // When PID 1 exits, the kernel kills the rest.
    while !is_pid_1 && descendants::has_children() && descendants::kill_below(Pid::this(), &inherited) {
        descendants::reap(0);
        while let Reaped::Child(..) = descendants::reap(libc::WNOHANG) {}
    }
    process::exit(status.signal().and(if_killed).unwrap_or(exit_code(status)).into())
}

fn relay_until_exit(
    worker: Pid,
    mut received: PipeReader,
    mut to_worker: PipeWriter,
) -> io::Result<ExitStatus> {
    let mut bytes = [0; Signal::LEN];
    loop {
        received.read_exact(&mut bytes)?;
        let signal = Signal::decode(bytes);
        if signal.number != libc::SIGCHLD && signal.sender != Sender::Terminal {
            // The worker has ended, or has a backlog.
            let _ = to_worker.write(&bytes);
        }
        while let Reaped::Child(pid, status) = descendants::reap(libc::WNOHANG) {
            if pid == worker {
                return Ok(status);
            }
        }
    }
}
