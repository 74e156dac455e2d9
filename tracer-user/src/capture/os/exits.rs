//! Learns when and how processes end.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsRawFd as _, OwnedFd, RawFd};

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};

use super::procfs::{self, Proc, Stat};
use crate::recording::Ending;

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
}

impl ExitWatch {
    pub fn new() -> io::Result<Self> {
        Ok(Self { pidfds: HashMap::new(), ready: Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)? })
    }

    pub fn add(&mut self, pid: u32) {
        if !self.pidfds.contains_key(&pid)
            && let Some(pidfd) = procfs::pidfd(pid)
            && self.ready.add(&pidfd, EpollEvent::new(EpollFlags::EPOLLIN, pid.into())).is_ok()
        {
            self.pidfds.insert(pid, pidfd);
        }
    }

    /// Becomes readable when a watched process ends.
    pub fn descriptor(&self) -> RawFd {
        self.ready.0.as_raw_fd()
    }

    /// A watched process that has ended.
    pub fn next_ended(&mut self) -> Option<(u32, Ending)> {
        let mut event = [EpollEvent::empty()];
        self.ready.wait(&mut event, 0u8).ok().filter(|&count| count == 1)?;
        let pid = event[0].data() as u32;
        let pidfd = self.pidfds.remove(&pid)?;
        _ = self.ready.delete(&pidfd);
        // The kernel shows the status while the process is a zombie and, from Linux 6.15, afterwards too.
        let as_zombie = Proc::of(pid).stat(Stat::ExitCode).map(|status| status as i32);
        Some((pid, status_once_reaped(&pidfd).or(as_zombie).map_or(Ending::Gone, ending)))
    }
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
