//! Turning signals into bytes on a pipe.

use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::IntoRawFd;
use std::sync::atomic::{AtomicI32, Ordering};
use std::{mem, ptr};

use libc::{
    SIGALRM, SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGIO, SIGPROF, SIGQUIT, SIGTERM, SIGTSTP, SIGTTIN, SIGTTOU,
    SIGURG, SIGUSR1, SIGUSR2, SIGVTALRM, SIGWINCH, c_int, c_void,
};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::signal::SigSet;

use super::os;

/// Faults, SIGPIPE and job control keep their usual effect on this process.
const CAUGHT: [c_int; 13] = [
    SIGALRM, SIGCHLD, SIGHUP, SIGINT, SIGIO, SIGPROF, SIGQUIT, SIGTERM, SIGURG, SIGUSR1, SIGUSR2, SIGVTALRM,
    SIGWINCH,
];
/// PID 1 ignores these unless it catches them, so it passes them on as well.
pub(super) const JOB_CONTROL: [c_int; 4] = [SIGTSTP, SIGTTIN, SIGTTOU, SIGCONT];

static PIPE: AtomicI32 = AtomicI32::new(-1);

/// A signal that this process received.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Signal {
    pub number: c_int,
    pub sender: Sender,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sender {
    /// A process of this PID namespace, such as a hook, or the kernel.
    Inside,
    /// A process beyond it, such as the container runtime.
    Outside,
    /// It sent the signal to the whole foreground group, so a running command has it already.
    Terminal,
}

impl Signal {
    pub(super) const LEN: usize = 2;

    pub(super) fn encode(self) -> [u8; Self::LEN] {
        [self.number as u8, self.sender as u8]
    }

    pub(super) fn decode([number, sender]: [u8; Self::LEN]) -> Self {
        let known = [Sender::Outside, Sender::Terminal].into_iter().find(|known| *known as u8 == sender);
        Self { number: number.into(), sender: known.unwrap_or(Sender::Inside) }
    }
}

extern "C" fn record(number: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    let errno = Errno::last_raw();
    // SAFETY: with SA_SIGINFO the kernel passes a valid record.
    let sender = match unsafe { info.as_ref() } {
        Some(info) if os::sent_by_kernel(info) => {
            if matches!(number, SIGINT | SIGQUIT | SIGWINCH | SIGTSTP) {
                Sender::Terminal
            } else {
                Sender::Inside
            }
        }
        // SAFETY: the field is an integer, whatever the kind of record.
        Some(info) if unsafe { info.si_pid() } == 0 => Sender::Outside,
        _ => Sender::Inside,
    };
    let bytes = Signal { number, sender }.encode();
    // SAFETY: `write` may be called in a handler, and the pipe is never closed.
    unsafe { libc::write(PIPE.load(Ordering::Relaxed), bytes.as_ptr().cast(), bytes.len()) };
    Errno::set_raw(errno);
}

/// A pipe for signals. One that finds it full is dropped.
pub(super) fn pipe() -> io::Result<(PipeReader, PipeWriter)> {
    let (reader, writer) = io::pipe()?;
    fcntl(&writer, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    Ok((reader, writer))
}

/// Catches the usual signals and `also`, but not `except`, then unblocks them all. Each is written to `writer`.
pub(super) fn catch(writer: PipeWriter, also: &[c_int], except: Option<c_int>) -> io::Result<()> {
    PIPE.store(writer.into_raw_fd(), Ordering::Relaxed);
    // SAFETY: all zeroes are a valid `sigaction`.
    let mut action: libc::sigaction = unsafe { mem::zeroed() };
    action.sa_sigaction = record as *const () as usize;
    action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART | libc::SA_NOCLDSTOP;
    action.sa_mask = *SigSet::all().as_ref();
    for number in CAUGHT
        .iter()
        .chain(also)
        .copied()
        .chain(os::realtime_signals())
        .filter(|&number| Some(number) != except)
    {
        // SAFETY: the handler only writes to a pipe.
        Errno::result(unsafe { libc::sigaction(number, &raw const action, ptr::null_mut()) })?;
    }
    Ok(SigSet::empty().thread_set_mask()?)
}

pub(super) fn is_ignored(number: c_int) -> bool {
    // SAFETY: all zeroes are a valid `sigaction`, and without a new action this only reads.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(number, ptr::null(), &raw mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

/// Unlike `nix`, this can send real-time signals. A process that has ended needs none, so errors are dropped.
pub(super) fn send(pid: nix::unistd::Pid, number: c_int) {
    // SAFETY: `kill` takes only integers.
    unsafe { libc::kill(pid.as_raw(), number) };
}
