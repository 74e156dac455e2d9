//! Learns when and how processes end.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsRawFd as _, OwnedFd, RawFd};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::sys::signal::kill;
use nix::unistd::Pid;

use super::procfs::{self, Proc};
use crate::model::Ending;

/// A process that has ended is noticed within two ticks of its clock...
const POLL_EVERY: Duration = Duration::from_millis(20);
/// ...unless there are so many that asking would take more than a hundredth of a core.
const REST_FACTOR: u32 = 100;

/// Reads the wait status of a process that has ended.
pub fn ending(status: i32) -> Ending {
    if libc::WIFSIGNALED(status) {
        Ending::Killed(libc::WTERMSIG(status))
    } else {
        Ending::Exited(libc::WEXITSTATUS(status))
    }
}

/// Watches processes whose end no wait status will tell of.
pub struct ExitWatch {
    pidfds: HashMap<u32, OwnedFd>,
    ready: Epoll,
    /// Before Linux 5.3 there are no pidfds, and `/proc` has to be asked. These are the start times, by pid.
    polled: HashMap<u32, Option<u64>>,
    next_poll: Instant,
    ended: Vec<(u32, Ending)>,
}

impl ExitWatch {
    pub fn new() -> io::Result<Self> {
        let (pidfds, polled, ended) = Default::default();
        Ok(Self {
            pidfds,
            ready: Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?,
            polled,
            next_poll: Instant::now(),
            ended,
        })
    }

    pub fn add(&mut self, pid: u32) {
        if self.pidfds.contains_key(&pid) {
            return;
        }
        let event = EpollEvent::new(EpollFlags::EPOLLIN, pid.into());
        match procfs::pidfd(pid).filter(|pidfd| self.ready.add(pidfd, event).is_ok()) {
            Some(pidfd) => _ = self.pidfds.insert(pid, pidfd),
            None => _ = self.polled.insert(pid, Proc::of(pid).stat().map(|stat| stat.starttime)),
        }
    }

    /// When [`ExitWatch::next_ended`] should be called, though the descriptor is not readable.
    pub fn next_poll(&self) -> Option<Instant> {
        (!self.polled.is_empty()).then_some(self.next_poll)
    }

    fn poll(&mut self) {
        let started = Instant::now();
        if self.next_poll().is_some_and(|due| due <= started) {
            self.polled.retain(|&pid, &mut start_time| {
                ending_in_proc(pid, start_time).map(|ending| self.ended.push((pid, ending))).is_none()
            });
            self.next_poll = started + POLL_EVERY.max(started.elapsed() * REST_FACTOR);
        }
    }

    /// Becomes readable when a watched process ends.
    pub fn descriptor(&self) -> RawFd {
        self.ready.0.as_raw_fd()
    }

    /// A watched process that has ended.
    pub fn next_ended(&mut self) -> Option<(u32, Ending)> {
        self.poll();
        self.ended.pop().or_else(|| self.next_by_pidfd())
    }

    fn next_by_pidfd(&mut self) -> Option<(u32, Ending)> {
        let mut event = [EpollEvent::empty()];
        self.ready.wait(&mut event, 0u8).ok().filter(|&count| count == 1)?;
        let pid = event[0].data() as u32;
        let pidfd = self.pidfds.remove(&pid)?;
        _ = self.ready.delete(&pidfd);
        // The kernel shows the status while the process is a zombie and, from Linux 6.15, afterwards too.
        let as_zombie = Proc::of(pid).stat().and_then(|stat| stat.exit_code);
        Some((pid, status_once_reaped(&pidfd).or(as_zombie).map_or(Ending::Gone, ending)))
    }
}

/// `None` while the process that started at `start_time` runs.
fn ending_in_proc(pid: u32, start_time: Option<u64>) -> Option<Ending> {
    // With no free descriptor, `/proc` says nothing of the living either.
    let Some(stat) = Proc::of(pid).stat() else {
        return (kill(Pid::from_raw(pid as i32), None) == Err(Errno::ESRCH)).then_some(Ending::Gone);
    };
    if start_time.is_some_and(|start_time| stat.starttime != start_time) {
        return Some(Ending::Gone);
    }
    // A main thread that has ended before the others is a zombie too.
    (stat.state == 'Z' && stat.num_threads == 1).then(|| stat.exit_code.map_or(Ending::Gone, ending))
}

fn status_once_reaped(pidfd: &OwnedFd) -> Option<i32> {
    let exit = u64::from(libc::PIDFD_INFO_EXIT);
    // SAFETY: the structure is integers, for which zero is a value.
    let mut info: libc::pidfd_info = unsafe { std::mem::zeroed() };
    info.mask = exit;
    // SAFETY: the request's number holds the size of this very structure.
    let answered = unsafe { libc::ioctl(pidfd.as_raw_fd(), libc::PIDFD_GET_INFO, &raw mut info) } == 0;
    (answered && info.mask & exit != 0).then_some(info.exit_code)
}
