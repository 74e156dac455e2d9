//! Makes each signal reach the job exactly once.
//!
//! A terminal, a launcher or a batch system signals a whole process group or cgroup, and then the job has its own
//! copy. `kill` of leakrank's pid alone must be passed on. Nothing in a signal says which it was, so an idle process
//! stands beside the job as a witness: if it got the signal too, so did the job.

use std::collections::VecDeque;
use std::io::{self, Read as _, Write as _};
use std::os::fd::{AsRawFd as _, RawFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal::{self, *};
use nix::sys::signal::{SigSet, SigmaskHow, kill, raise};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{ForkResult, Pid, fork, getpgid, getpgrp};

const RELAYED: [Signal; 11] =
    [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGTSTP, SIGTTIN, SIGCONT, SIGWINCH];
const ENDING: [Signal; 3] = [SIGHUP, SIGINT, SIGTERM];

/// A sender that goes through a list of pids reaches the witness within this.
const GRACE: Duration = Duration::from_millis(50);

/// The signals that leakrank takes as messages.
pub struct Inbox {
    descriptor: SignalFd,
    /// The signals that were blocked before.
    pub original_mask: SigSet,
}

impl Inbox {
    /// Must be made while the process has one thread.
    pub fn new(relays: bool) -> io::Result<Self> {
        let taken: SigSet = if relays { &RELAYED[..] } else { &ENDING }.iter().copied().chain([SIGCHLD]).collect();
        // Neither a write from the background nor a file-size limit may stop the tracer.
        let original_mask = (taken | SIGTTOU | SIGXFSZ).thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        Ok(Self {
            descriptor: SignalFd::with_flags(&taken, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?,
            original_mask,
        })
    }

    pub fn descriptor(&self) -> RawFd {
        self.descriptor.as_raw_fd()
    }

    /// The next signal other than `SIGCHLD`, which only serves to wake the tracer.
    pub fn next(&mut self) -> Option<Signal> {
        self.descriptor
            .by_ref()
            .filter_map(|info| Signal::try_from(info.ssi_signo as i32).ok())
            .find(|&signal| signal != SIGCHLD)
    }
}

pub struct Relay {
    witness: UnixStream,
    waiting: VecDeque<(Signal, Instant)>,
    /// leakrank has been told to stop, and will once the job has, so that the shell sees it.
    should_stop: bool,
}

/// Takes `signal` if it is pending.
fn take(signal: Signal) -> bool {
    let now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: both pointers are to live values.
    unsafe { libc::sigtimedwait(SigSet::from(signal).as_ref(), std::ptr::null_mut(), &now) > 0 }
}

impl Relay {
    /// Starts the witness. The process must still have one thread, with an [`Inbox`].
    pub fn start() -> io::Result<Self> {
        let (witness, mut line) = UnixStream::pair()?;
        // SAFETY: there is one thread, so the child may do anything.
        if let ForkResult::Child = unsafe { fork() }? {
            drop(witness);
            // Under its parent's name, `pkill leakrank` would look like a signal to the whole job.
            _ = nix::sys::prctl::set_name(c"signal-witness");
            (0..3).for_each(|stream| _ = nix::unistd::close(stream));
            let mut asked = [0];
            while line.read_exact(&mut asked).is_ok() {
                _ = line.write_all(&[Signal::try_from(i32::from(asked[0])).is_ok_and(take).into()]);
            }
            // SAFETY: it ends the process, and runs none of the parent's clean-up.
            unsafe { libc::_exit(0) }
        }
        witness.set_read_timeout(Some(Duration::from_secs(2)))?;
        Ok(Self { witness, waiting: VecDeque::new(), should_stop: false })
    }

    pub fn received(&mut self, signal: Signal) {
        self.waiting.push_back((signal, Instant::now() + GRACE));
        if [SIGTSTP, SIGTTIN, SIGCONT].contains(&signal) {
            self.should_stop = signal != SIGCONT;
        }
    }

    /// Passes on what is due. Returns when to come back.
    pub fn pass_on(&mut self, job: u32, job_is_stopped: bool) -> Option<Instant> {
        let job = Pid::from_raw(job as i32);
        while let Some((signal, _)) = self.waiting.pop_front_if(|(_, due)| *due <= Instant::now()) {
            let mut seen = [0];
            _ = self.witness.write_all(&[signal as u8]).and_then(|()| self.witness.read_exact(&mut seen));
            if seen == [0] || getpgid(Some(job)) != Ok(getpgrp()) {
                _ = kill(job, signal);
            }
        }
        if self.should_stop && job_is_stopped && self.waiting.is_empty() {
            self.should_stop = false;
            if take(SIGCONT) {
                self.received(SIGCONT);
            } else {
                let stop = SigSet::from(SIGTSTP);
                _ = raise(SIGTSTP).and_then(|()| stop.thread_unblock()).and_then(|()| stop.thread_block());
            }
        }
        self.waiting.front().map(|(_, due)| *due)
    }
}
