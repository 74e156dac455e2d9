//! Follows a job through fork and exec, holding each new program until its probes are in place.
//!
//! Nothing is written to the job and no system call is stopped. If the tracer dies, the kernel lets the job run on.

use std::collections::HashSet;
use std::io;

use anyhow::Context as _;
use libc::c_int;
use nix::sys::ptrace::{self, Options};
use tracer_common::kernel::HOLD_SIGNAL;

use super::waits::Waits;
use crate::capture::arch::registers::undo_interruption;
use crate::capture::os::Proc;
use crate::capture::os::ptrace::{Restart, pid, restart};

pub fn seize(process: u32) -> anyhow::Result<()> {
    let events = Options::PTRACE_O_TRACEFORK
        | Options::PTRACE_O_TRACEVFORK
        | Options::PTRACE_O_TRACECLONE
        | Options::PTRACE_O_TRACEEXEC
        | Options::PTRACE_O_TRACEEXIT;
    ptrace::seize(pid(process), events)
        .map_err(io::Error::from)
        .context("ptrace, by which eBPF probes follow a job, is not allowed")
}

/// Why a thread has stopped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    /// It is a new process, with a copy of its parent's memory.
    Forked,
    /// It has started a new program.
    Execed,
    /// It may have been stopped by a probe.
    Held,
    /// It is about to end, and still has its memory.
    Exiting,
    /// Job control has stopped it.
    Suspended,
    /// It is about to get this signal.
    Signalled(c_int),
    Other,
}

pub struct Follower {
    threads: HashSet<u32>,
    /// Children that share their parent's memory until they exec, and have yet to report.
    borrowers: HashSet<u32>,
    /// Children whose parent has reported their birth before they have.
    unborn: HashSet<u32>,
    /// Threads that are to be let go at their next stop, while the rest of the job is followed.
    leaving: HashSet<u32>,
    waits: Waits,
    is_released: bool,
}

fn is_process(thread: u32) -> bool {
    // SAFETY: signal 0 is only a check, here of whether the thread leads its group.
    let sent = unsafe { libc::syscall(libc::SYS_tgkill, thread, thread, 0) };
    sent == 0 || io::Error::last_os_error().raw_os_error() != Some(libc::ESRCH)
}

impl Follower {
    /// Follows `pid`, which has been seized.
    pub fn new(pid: u32) -> Self {
        Self {
            threads: HashSet::from([pid]),
            borrowers: HashSet::new(),
            unborn: HashSet::new(),
            leaving: HashSet::new(),
            waits: Waits::default(),
            is_released: false,
        }
    }

    /// Reads a stop's wait status. `None` if the thread is a child that is not followed.
    pub fn classify(&mut self, thread: u32, status: c_int) -> Option<Stop> {
        let signal = libc::WSTOPSIG(status);
        // At a fork it is the child, and at an exec the id that the thread had before.
        let other = ptrace::getevent(pid(thread)).ok()? as u32;
        let is_new = self.threads.insert(thread);
        self.unborn.remove(&thread);
        Some(match status >> 16 {
            libc::PTRACE_EVENT_STOP if is_new && !self.borrowers.remove(&thread) && is_process(thread) => Stop::Forked,
            libc::PTRACE_EVENT_STOP if signal != libc::SIGTRAP => Stop::Suspended,
            libc::PTRACE_EVENT_VFORK if !self.threads.contains(&other) => {
                self.borrowers.insert(other);
                Stop::Other
            }
            libc::PTRACE_EVENT_FORK if !self.threads.contains(&other) => {
                self.unborn.insert(other);
                Stop::Other
            }
            libc::PTRACE_EVENT_EXEC => {
                // A thread that execs takes over its leader's id, and its own ends without a word.
                self.threads.retain(|&known| known == thread || known != other);
                Stop::Execed
            }
            libc::PTRACE_EVENT_EXIT => Stop::Exiting,
            0 if signal == HOLD_SIGNAL as c_int && comes_from_kernel(thread) => Stop::Held,
            0 => Stop::Signalled(signal),
            _ => Stop::Other,
        })
    }

    /// Lets the thread go on as it would have untraced.
    pub fn resume(&mut self, thread: u32, stop: Stop) {
        let signal = if let Stop::Signalled(signal) = stop { signal } else { 0 };
        if signal != 0 {
            self.waits.go_on(thread, signal);
        }
        let how = match stop {
            _ if self.is_released || self.leaving.contains(&thread) => {
                if stop == Stop::Other {
                    undo_interruption(pid(thread));
                }
                self.forget(thread);
                Restart::Detach
            }
            Stop::Suspended => Restart::Listen,
            _ => Restart::Continue,
        };
        restart(how, thread, signal);
    }

    pub fn forget(&mut self, thread: u32) {
        self.threads.remove(&thread);
        self.unborn.remove(&thread);
        self.leaving.remove(&thread);
        self.waits.forget(thread);
    }

    /// Lets go of the threads of one process.
    pub fn release_process(&mut self, process: &Proc) {
        for thread in process.threads().into_iter().filter(|thread| self.threads.contains(thread)) {
            self.leaving.insert(thread);
            _ = ptrace::interrupt(pid(thread));
        }
    }

    /// Lets go of every thread, so that a debugger can take them.
    pub fn release(&mut self) {
        self.is_released = true;
        self.threads.iter().for_each(|&thread| _ = ptrace::interrupt(pid(thread)));
    }

    /// A child may also have come and gone before its parent's report was taken.
    pub fn expects_a_child(&self) -> bool {
        self.unborn.iter().any(|&child| is_process(child))
    }

    pub fn is_released(&self) -> bool {
        self.is_released
    }
}

fn comes_from_kernel(thread: u32) -> bool {
    ptrace::getsiginfo(pid(thread)).is_ok_and(|info| info.si_code == libc::SI_KERNEL)
}

/// Whether a main thread that is stopped at its exit is ending only itself, as `pthread_exit` does.
pub fn leaves_threads_behind(process: &Proc) -> bool {
    process.text("syscall").split(' ').next().and_then(|number| number.parse().ok()) == Some(libc::SYS_exit)
}
