//! Running a command under a deadline.
//!
//! ```text
//! init          PID 1 in a pod, a subreaper elsewhere: relays signals, and outlives the worker
//! └─ worker     the rest of this program: holds the lease and the Tree, with its deadline
//!    └─ command and everything that it starts
//! ```
//!
//! At the deadline the kernel kills the worker and the command's tree. It drops such a signal to PID 1, hence
//! the two processes. Whichever of them dies first, the other kills what is left of the tree.
//!
//! Call [`init`] first, then [`Tree::start`] on a current-thread runtime on the main thread. The tree takes
//! the place of `tokio::process` and `tokio::signal`.
//!
//! Only Linux can keep hold of a descendant whose parent has exited, and has a kernel timer that kills.
//! Elsewhere such a descendant escapes, and the timer is a thread.

mod descendants;
mod descriptors;
#[cfg(target_os = "linux")]
mod fence;
mod init;
#[cfg(target_os = "linux")]
#[path = "linux.rs"]
mod os;
#[cfg(not(target_os = "linux"))]
#[path = "portable.rs"]
mod os;
mod signals;
#[cfg(target_os = "linux")]
mod sockets;
mod tree;

use std::ffi::OsStr;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};

pub use descriptors::raise_descriptor_limit;
pub use init::{Worker, init};
pub use os::{is_listener, share_listeners};
pub use signals::{Sender, Signal};
pub use tree::{Child, Signals, Tree};

/// A command from a program and its arguments.
pub fn command(words: &[impl AsRef<OsStr>]) -> io::Result<Command> {
    let (program, arguments) = words
        .split_first()
        .ok_or_else(|| io::Error::new(io::ErrorKind::InvalidInput, "the command is empty"))?;
    let mut command = Command::new(program);
    command.args(arguments);
    Ok(command)
}

/// The code that a shell would report: the process's own, or 128 plus the signal that killed it.
pub fn exit_code(status: ExitStatus) -> u8 {
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    code.and_then(|code| code.try_into().ok()).unwrap_or(u8::MAX)
}

/// The code that a shell would report for a command that did not start.
pub fn spawn_failure_code(error: &io::Error) -> u8 {
    if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 }
}
