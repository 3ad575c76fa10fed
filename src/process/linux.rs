//! What only Linux offers.

use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::DirEntryExt;
use std::os::unix::net::UnixStream;
use std::{fs, io, process};

use libc::c_int;
use nix::errno::Errno;
use nix::sys::prctl;
use nix::sys::signal::Signal;
use nix::unistd::Pid;

pub use super::fence::Fence;
pub use super::sockets::{is_listener, share_listeners};

/// Orphans are adopted by the main thread. The children of other threads belong to libraries that wait for
/// them, such as a kubeconfig's credential plugin.
pub const THIS_THREAD_ONLY: c_int = libc::__WNOTHREAD;

/// The same on every architecture that Kubernetes runs on, but missing from `libc` for glibc.
const F_SETSIG: c_int = 10;

/// Makes this process the parent of its orphaned descendants, after checking that it can find them.
pub fn adopt_orphans() -> io::Result<()> {
    // Another namespace's numbers would name the wrong processes.
    if !fs::read_link("/proc/self").is_ok_and(|own| own.as_os_str() == process::id().to_string().as_str()) {
        return Err(io::Error::other("/proc does not show this PID namespace; mount it there"));
    }
    Ok(prctl::set_child_subreaper(true)?)
}

/// Has the kernel continue this process, should it be stopped, when the socket's other end closes.
pub fn wake_on_close(socket: &UnixStream) -> io::Result<()> {
    set_owner(socket.as_raw_fd(), Pid::this().as_raw())?;
    signal_on_change(socket.as_raw_fd(), libc::SIGCONT)
}

/// Has the kernel send `signal` to the socket's owner whenever the socket's state changes.
pub fn signal_on_change(socket: RawFd, signal: c_int) -> io::Result<()> {
    set(socket, F_SETSIG, signal)?;
    set(socket, libc::F_SETFL, libc::O_ASYNC | libc::O_NONBLOCK)
}

/// `owner` is a process, a negated process group, or zero for nobody.
pub fn set_owner(socket: RawFd, owner: c_int) -> io::Result<()> {
    set(socket, libc::F_SETOWN, owner)
}

fn set(socket: RawFd, setting: c_int, value: c_int) -> io::Result<()> {
    // SAFETY: each of this module's settings takes an integer.
    Ok(Errno::result(unsafe { libc::fcntl(socket, setting, value) }).map(drop)?)
}

pub fn die_with_parent() -> io::Result<()> {
    Ok(prctl::set_pdeathsig(Signal::SIGKILL)?)
}

pub fn realtime_signals() -> impl Iterator<Item = c_int> {
    libc::SIGRTMIN()..=libc::SIGRTMAX()
}

pub fn sent_by_kernel(info: &libc::siginfo_t) -> bool {
    info.si_code == libc::SI_KERNEL
}

/// Whether the process catches or blocks the signal.
pub fn handles(pid: Pid, signal: c_int) -> bool {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let masks =
        status.lines().filter_map(|line| line.strip_prefix("SigCgt:").or(line.strip_prefix("SigBlk:")));
    masks
        .filter_map(|mask| u64::from_str_radix(mask.trim(), 16).ok())
        .any(|mask| mask >> (signal - 1) & 1 == 1)
}

/// Each visible process, with the inode of its folder in /proc.
pub fn list_processes() -> impl Iterator<Item = (Pid, u64)> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| Some((Pid::from_raw(entry.file_name().to_str()?.parse().ok()?), entry.ino())))
}

/// Every process with its parent. Newest first and read lazily, to catch one that keeps forking and exiting.
pub fn processes() -> impl Iterator<Item = (Pid, Pid)> {
    let listed: Vec<_> = list_processes().collect();
    listed.into_iter().rev().filter_map(|(pid, _)| Some((pid, parent_of(pid)?)))
}

pub fn parent_of(pid: Pid) -> Option<Pid> {
    parent_in(&fs::read(format!("/proc/{pid}/stat")).ok()?).map(Pid::from_raw)
}

/// The line is `pid (name) state parent ...`, and a name can hold any byte.
fn parent_in(stat: &[u8]) -> Option<i32> {
    let after_name = stat.rsplit(|&byte| byte == b')').next()?;
    str::from_utf8(after_name).ok()?.split_whitespace().nth(1)?.parse().ok()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_process_cannot_hide_behind_its_name() {
        assert_eq!(super::parent_in(b"7 (a) S 1 \xff) R 42 7 7 0"), Some(42));
    }
}
