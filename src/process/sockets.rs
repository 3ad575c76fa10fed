//! Sharing the descendants' listening sockets.

use std::collections::HashSet;
use std::fs;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::path::PathBuf;

use nix::unistd::Pid;
use socket2::Socket;

use super::os;

/// Servers open their listeners first, so the search can be short however busy they are.
const SEARCHED_PROCESSES: usize = 64;
const SEARCHED_DESCRIPTORS: usize = 256;

/// Copies of the listeners of the oldest other processes in this PID namespace. This takes the right to trace
/// them, which a seccomp profile or a change of user can withhold.
pub fn share_listeners() -> Vec<Socket> {
    let mut others: Vec<_> = os::processes().map(|(pid, _)| pid).filter(|pid| *pid != Pid::this()).collect();
    others.sort();
    let (mut seen, mut listeners) = (HashSet::new(), Vec::new());
    for pid in others.into_iter().take(SEARCHED_PROCESSES) {
        let Some(process) = descriptor_from(libc::SYS_pidfd_open, pid.as_raw(), 0) else { continue };
        let unseen = sockets_of(pid).filter_map(|(number, name)| seen.insert(name).then_some(number));
        let copies =
            unseen.filter_map(|number| descriptor_from(libc::SYS_pidfd_getfd, process.as_raw_fd(), number));
        listeners.extend(copies.map(Socket::from).filter(is_listener));
    }
    listeners
}

pub fn is_listener(socket: &Socket) -> bool {
    socket.is_listener().unwrap_or(false)
}

fn sockets_of(pid: Pid) -> impl Iterator<Item = (RawFd, PathBuf)> {
    let entries = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    entries.take(SEARCHED_DESCRIPTORS).filter_map(|entry| {
        let name = fs::read_link(entry.path()).ok()?;
        let number = entry.file_name().to_str()?.parse().ok()?;
        name.to_str()?.starts_with("socket:").then_some((number, name))
    })
}

fn descriptor_from(call: libc::c_long, first: libc::c_int, second: libc::c_int) -> Option<OwnedFd> {
    // SAFETY: both of this module's calls take only integers, and return a new descriptor or -1.
    let descriptor = RawFd::try_from(unsafe { libc::syscall(call, first, second, 0) }).ok()?;
    // SAFETY: nothing else owns it.
    (descriptor >= 0).then(|| unsafe { OwnedFd::from_raw_fd(descriptor) })
}
