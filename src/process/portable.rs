//! The nearest that other systems come to `linux.rs`.

use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{io, iter, thread};

use libc::c_int;
use nix::sys::signal::{Signal, kill};
use nix::time::ClockId;
use nix::unistd::Pid;

pub const THIS_THREAD_ONLY: c_int = 0;

/// Waits do not count the time that the machine sleeps, so the clock is read this often.
const TICK: Duration = Duration::from_millis(10);

/// Kills this process at a deadline, from a thread. Dropping it disarms it.
pub struct Fence(mpsc::Sender<Duration>);

impl Fence {
    pub fn new() -> io::Result<Self> {
        let (sender, deadlines) = mpsc::channel();
        thread::Builder::new().spawn(move || {
            let mut deadline = Duration::MAX;
            while ClockId::CLOCK_MONOTONIC.now().is_ok_and(|now| Duration::from(now) < deadline) {
                match deadlines.recv_timeout(TICK) {
                    Ok(next) => deadline = next,
                    Err(RecvTimeoutError::Timeout) => {}
                    Err(RecvTimeoutError::Disconnected) => return,
                }
            }
            // Nobody adopts the tree here, so it has to go first.
            super::descendants::kill_below(Pid::this(), &[]);
            let _ = kill(Pid::this(), Signal::SIGKILL);
        })?;
        Ok(Self(sender))
    }

    /// Replaces the deadline, a time on `CLOCK_MONOTONIC`, which on macOS counts from boot.
    pub fn set_deadline(&mut self, deadline: Option<Duration>) -> io::Result<()> {
        self.0.send(deadline.unwrap_or(Duration::MAX)).map_err(io::Error::other)
    }

    pub fn weakness(&self) -> Option<&str> {
        Some("only Linux has a timer that kills a process group")
    }

    pub fn next_upkeep(&self) -> Option<Duration> {
        None
    }

    pub fn keep_up(&mut self) {}

    pub fn reserve(&self) -> ((), fn() -> io::Result<()>) {
        ((), || Ok(()))
    }

    pub fn cover(&mut self, (): (), _: Pid, _: bool) {}
}

pub fn adopt_orphans() -> io::Result<()> {
    Ok(())
}

pub fn wake_on_close(_: &UnixStream) -> io::Result<()> {
    Ok(())
}

pub fn die_with_parent() -> io::Result<()> {
    Ok(())
}

pub fn realtime_signals() -> impl Iterator<Item = c_int> {
    iter::empty()
}

pub fn sent_by_kernel(info: &libc::siginfo_t) -> bool {
    // SAFETY: the sender is a plain field on the BSDs.
    unsafe { info.si_pid() == 0 }
}

pub fn handles(_: Pid, _: c_int) -> bool {
    true
}

pub fn share_listeners() -> Vec<socket2::Socket> {
    Vec::new()
}

pub fn is_listener(_: &socket2::Socket) -> bool {
    false
}

/// Every process with its parent.
pub fn processes() -> impl Iterator<Item = (Pid, Pid)> {
    let listing =
        Command::new("/bin/ps").args(["-A", "-o", "pid=", "-o", "ppid="]).stdout(Stdio::piped()).spawn();
    let (ps, text) =
        listing.and_then(|ps| Ok((ps.id().to_string(), ps.wait_with_output()?.stdout))).unwrap_or_default();
    let pid = |word: &str| word.trim().parse().ok().map(Pid::from_raw);
    let pairs: Vec<_> = String::from_utf8_lossy(&text)
        .lines()
        .filter_map(|line| line.trim().split_once(' '))
        .filter(|(id, _)| *id != ps)
        .filter_map(|(id, parent)| pid(id).zip(pid(parent)))
        .collect();
    pairs.into_iter()
}
