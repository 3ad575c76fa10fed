//! Sockets that make the kernel send SIGKILL, with no privilege and no process being scheduled.
//!
//! A socket with `O_ASYNC` sends its owner a chosen signal whenever its state changes. The owner is held by
//! reference and not by number, so the signal never reaches a later process with the same number.

use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;
use std::{fs, io, mem};

use libc::c_int;
use nix::errno::Errno;
use nix::unistd::Pid;
use socket2::{Domain, SockAddr, Socket, Type};

use super::now;
use crate::process::os::{set_owner, signal_on_change};

/// The first kernel that ends a connection attempt on time, and not at its next retransmission.
const OLDEST_KERNEL: [u32; 2] = [5, 4];
/// The kernel rounds a retransmission up by as much as an eighth of its interval. For a wait up to this long,
/// that is within the lease's margin. A longer one is cut by an eighth, and set again when half has passed.
const EXACT_WAIT: Duration = Duration::from_secs(10);
/// Well within what the most retransmissions allow.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);
const MOST_RETRANSMISSIONS: c_int = 127;
/// A timer that took longer than this to start was interrupted, and would fire late.
const STALL: Duration = Duration::from_millis(20);
const TRIES: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    Process(Pid),
    Group(Pid),
}

impl Target {
    pub fn of_child(pid: Pid, leads_group: bool) -> Self {
        if leads_group { Self::Group(pid) } else { Self::Process(pid) }
    }

    fn owner(self) -> c_int {
        match self {
            Self::Process(pid) => pid.as_raw(),
            Self::Group(leader) => -leader.as_raw(),
        }
    }
}

/// A listener on loopback whose queue is full, so that an attempt to connect to it hangs.
pub struct Blackhole {
    address: SockAddr,
    _listener: Socket,
    _queue: [TcpStream; 2],
}

impl Blackhole {
    pub fn open() -> io::Result<Self> {
        let release = fs::read_to_string("/proc/sys/kernel/osrelease")?;
        if release.split(['.', '-']).map_while(|number| number.parse::<u32>().ok()).lt(OLDEST_KERNEL) {
            let [major, minor] = OLDEST_KERNEL;
            return Err(io::Error::other(format!("Linux {} is older than {major}.{minor}", release.trim())));
        }
        Self::fill().map_err(|cause| io::Error::other(format!("a connection on loopback failed: {cause}")))
    }

    fn fill() -> io::Result<Self> {
        let listener = Socket::new(Domain::IPV4, Type::STREAM, None)?;
        listener.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into())?;
        // The queue takes one more than this. Zero would refuse all where SYN cookies are off.
        listener.listen(1)?;
        let address = listener.local_addr()?;
        let to = address.as_socket().ok_or(io::ErrorKind::AddrNotAvailable)?;
        let connect = || TcpStream::connect_timeout(&to, Duration::from_secs(1));
        let queue = [connect()?, connect()?];
        // A tripwire that got through would kill a healthy holder.
        for _ in 0..TRIES {
            if is_full(&listener)? {
                return Ok(Self { address, _listener: listener, _queue: queue });
            }
            std::thread::sleep(STALL);
        }
        Err(io::Error::other("it did not fill the listener's queue"))
    }

    /// A socket whose state changes at `at`, or a second from now if that is later.
    fn time_out_at(&self, at: Duration) -> io::Result<Trigger> {
        let mut tries = 1;
        loop {
            let socket = Socket::new(Domain::IPV4, Type::STREAM.nonblocking(), None)?;
            set_tcp_option(&socket, libc::TCP_SYNCNT, MOST_RETRANSMISSIONS)?;
            let began = now();
            let wait = at.saturating_sub(began).as_millis().try_into().unwrap_or(c_int::MAX);
            set_tcp_option(&socket, libc::TCP_USER_TIMEOUT, wait.max(1))?;
            signal_on_change(socket.as_raw_fd(), libc::SIGKILL)?;
            match socket.connect(&self.address) {
                Err(cause) if cause.raw_os_error() != Some(libc::EINPROGRESS) => return Err(cause),
                _ if now() < began + STALL || tries == TRIES => return Ok(Trigger(socket)),
                _ => tries += 1,
            }
        }
    }
}

/// Kills its target at a deadline, or at once if this process dies. Dropping it disarms it.
pub struct Tripwire {
    /// Connected to each other: whichever is closed first sets off the other.
    hangup: [Trigger; 2],
    timer: Option<Timer>,
}

struct Timer {
    trigger: Trigger,
    deadline: Duration,
    renew_at: Duration,
}

/// A tripwire's sockets, in a form that a child can use between `fork` and `exec`.
#[derive(Clone, Copy)]
pub struct Descriptors([Option<RawFd>; 3]);

struct Trigger(Socket);

impl Tripwire {
    /// It has neither a target nor a deadline yet.
    pub fn new() -> io::Result<Self> {
        let hangup = <[UnixStream; 2]>::from(UnixStream::pair()?).map(|end| Trigger(end.into()));
        hangup.iter().try_for_each(|end| signal_on_change(end.0.as_raw_fd(), libc::SIGKILL))?;
        Ok(Self { hangup, timer: None })
    }

    pub fn descriptors(&self) -> Descriptors {
        let [one, other] = &self.hangup;
        let timer = self.timer.as_ref().map(|timer| &timer.trigger);
        Descriptors([Some(one), Some(other), timer].map(|trigger| Some(trigger?.0.as_raw_fd())))
    }

    pub fn aim(&self, target: Target) -> io::Result<()> {
        self.descriptors().aim(target)
    }

    pub fn has_target(&self) -> bool {
        self.owner() != 0
    }

    /// Zero once the target has ended.
    fn owner(&self) -> c_int {
        // SAFETY: the descriptor is open, and this only reads.
        unsafe { libc::fcntl(self.hangup[0].0.as_raw_fd(), libc::F_GETOWN) }
    }

    /// After an error no timer is left, as the old one could kill a healthy holder.
    pub fn set_deadline(&mut self, blackhole: Option<&Blackhole>, deadline: Duration) -> io::Result<()> {
        let now = now();
        let is_current = self.timer.as_ref().is_some_and(|it| it.deadline == deadline && now < it.renew_at);
        let Some(blackhole) = blackhole.filter(|_| !is_current) else { return Ok(()) };
        // The old timer stays armed until the new one is.
        let _old = self.timer.take();
        let (wait, renew_after) = wait_for(deadline.saturating_sub(now));
        let trigger = blackhole.time_out_at(now + wait)?;
        let owner = self.owner();
        // If the target is alive afterwards, the number was still its own.
        if owner == 0 || (set_owner(trigger.0.as_raw_fd(), owner).is_ok() && self.has_target()) {
            self.timer = Some(Timer { trigger, deadline, renew_at: now.saturating_add(renew_after) });
        }
        Ok(())
    }
}

impl Drop for Tripwire {
    fn drop(&mut self) {
        // Before either end is closed.
        self.hangup.iter().for_each(Trigger::disarm);
    }
}

impl Descriptors {
    pub fn aim(self, target: Target) -> io::Result<()> {
        self.0.into_iter().flatten().try_for_each(|descriptor| set_owner(descriptor, target.owner()))
    }
}

impl Trigger {
    fn disarm(&self) {
        // Nothing can fail where there is no process to look up.
        let _ = set_owner(self.0.as_raw_fd(), 0);
    }
}

impl Drop for Trigger {
    fn drop(&mut self) {
        self.disarm();
    }
}

/// How long a socket should wait when `remaining` is left, and when to replace it.
fn wait_for(remaining: Duration) -> (Duration, Duration) {
    if remaining <= EXACT_WAIT {
        return (remaining, Duration::MAX);
    }
    let wait = (remaining - remaining / 8).min(LONGEST_WAIT);
    (wait, wait / 2)
}

fn set_tcp_option(socket: &Socket, option: c_int, value: c_int) -> io::Result<()> {
    let size = size_of::<c_int>() as libc::socklen_t;
    // SAFETY: the descriptor is open, and the value outlives the call.
    let result = unsafe {
        libc::setsockopt(socket.as_raw_fd(), libc::IPPROTO_TCP, option, (&raw const value).cast(), size)
    };
    Ok(Errno::result(result).map(drop)?)
}

fn is_full(listener: &Socket) -> io::Result<bool> {
    let mut size = size_of::<libc::tcp_info>() as libc::socklen_t;
    // SAFETY: all zeroes are a valid `tcp_info`, and the kernel writes at most `size` bytes of it.
    let info = unsafe {
        let mut info: libc::tcp_info = mem::zeroed();
        let (level, option) = (libc::IPPROTO_TCP, libc::TCP_INFO);
        Errno::result(libc::getsockopt(
            listener.as_raw_fd(),
            level,
            option,
            (&raw mut info).cast(),
            &raw mut size,
        ))?;
        info
    };
    // For a listener, these are the length of its queue and the backlog that it was given.
    Ok(info.tcpi_unacked > info.tcpi_sacked)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_wait_is_never_late_and_ends_exactly_if_it_is_kept_up() {
        for seconds in [1, 10, 11, 300, 86_400] {
            let mut remaining = Duration::from_secs(seconds);
            while let (wait, renew_after) = wait_for(remaining)
                && wait != remaining
            {
                assert!(wait + wait / 8 <= remaining && renew_after < wait, "with {remaining:?} left");
                remaining -= renew_after;
            }
            assert!(remaining <= EXACT_WAIT && remaining >= Duration::from_secs(seconds.min(5)));
        }
    }
}
