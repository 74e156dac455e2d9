//! What `/proc` says about a process.

use std::collections::HashMap;
use std::fs;
use std::io::Read as _;
use std::os::fd::{AsRawFd as _, OwnedFd};
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

use nix::time::{ClockId, clock_gettime};
use procfs_core::FromRead;
use procfs_core::process::{Schedstat, Stat, Status};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use crate::model::CpuTime;

/// A process's directory in `/proc`.
#[derive(Clone, Debug)]
pub struct Proc(PathBuf);

/// Whether `/proc` counts pids as we do. It does not in a pid namespace that has not mounted its own.
pub fn is_ours() -> bool {
    static OURS: LazyLock<bool> = LazyLock::new(|| {
        fs::read_link("/proc/self").is_ok_and(|link| link.as_os_str() == &*std::process::id().to_string())
    });
    *OURS
}

/// The value after `key` in a file of `key value` lines.
pub fn field<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    text.lines().find_map(|line| line.strip_prefix(key)).map(str::trim)
}

/// The bytes in a value such as `12 kB`.
pub fn kilobytes(value: &str) -> u64 {
    value.split_whitespace().next().and_then(|number| number.parse::<u64>().ok()).unwrap_or(0) * 1024
}

impl Proc {
    pub fn of(pid: u32) -> Self {
        let translated = || {
            let handle = pidfd(pid)?;
            field(&Self::own().text(&format!("fdinfo/{}", handle.as_raw_fd())), "Pid:")?.parse().ok()
        };
        Self(format!("/proc/{}", if is_ours() { pid } else { translated().unwrap_or(0) }).into())
    }

    /// `pid` is as `/proc` counts it.
    pub fn as_listed(pid: u32) -> Self {
        Self(format!("/proc/{pid}").into())
    }

    pub fn own() -> Self {
        Self("/proc/self".into())
    }

    /// Its id, as `/proc` counts it.
    pub fn number(&self) -> Option<u32> {
        self.0.file_name()?.to_str()?.parse().ok()
    }

    pub fn exists(&self) -> bool {
        self.0.exists()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    /// The contents of a file, empty if the process has gone.
    pub fn bytes(&self, name: &str) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(16 << 10);
        _ = fs::File::open(self.path(name)).and_then(|mut file| file.read_to_end(&mut bytes));
        bytes
    }

    pub fn text(&self, name: &str) -> String {
        String::from_utf8(self.bytes(name))
            .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
    }

    /// The directory of a thread that still has the process's memory, which the main thread may not.
    pub fn living(&self) -> Self {
        if self.path("exe").read_link().is_ok() {
            return self.clone();
        }
        let mut threads = self.threads().into_iter().map(Self::as_listed);
        threads.find(|thread| thread.path("exe").read_link().is_ok()).unwrap_or_else(|| self.clone())
    }

    /// The ids of its threads, as `/proc` counts them.
    pub fn threads(&self) -> Vec<u32> {
        let threads = fs::read_dir(self.path("task")).into_iter().flatten().flatten();
        threads.filter_map(|thread| thread.file_name().to_str()?.parse().ok()).collect()
    }

    /// The directory of one of those, whose times are its own.
    pub fn thread(&self, id: u32) -> Self {
        Self(self.path(&format!("task/{id}")))
    }

    /// How long a thread has run, and how long it has waited for a core. Zero if the kernel does not count that.
    pub fn scheduled_times(&self) -> [Duration; 2] {
        let times: Option<Schedstat> = self.parsed("schedstat");
        times.map_or([0; 2], |times| [times.sum_exec_runtime, times.run_delay]).map(Duration::from_nanos)
    }

    /// Whether it has run no program since it was forked.
    pub fn is_forked_copy(&self) -> bool {
        self.stat().is_some_and(|stat| stat.flags & libc::PF_FORKNOEXEC as u32 != 0)
    }

    /// Whether it has a terminal, on which a shell has given it a process group apart from its own.
    pub fn is_under_job_control(&self) -> bool {
        self.stat().is_some_and(|stat| stat.tty_nr != 0 && stat.pgrp != stat.session)
    }

    /// Whether its main thread has ended, while others go on.
    pub fn is_headless(&self) -> bool {
        self.path("exe").read_link().is_err() && self.executable().is_some()
    }

    pub fn executable(&self) -> Option<String> {
        let path = self.living().path("exe").read_link().ok()?;
        Some(path.to_string_lossy().trim_end_matches(" (deleted)").to_owned())
    }

    /// The kernel's high-water mark of its resident memory. Zero if the process has gone.
    pub fn peak_rss(&self) -> u64 {
        self.living().status().and_then(|status| status.vmhwm).unwrap_or(0) * 1024
    }

    /// What it has resident that is no file's.
    pub fn anonymous_bytes(&self) -> u64 {
        self.living().status().map_or(0, |status| status.rssanon.unwrap_or(0) + status.rssshmem.unwrap_or(0)) * 1024
    }

    pub fn environment(&self) -> HashMap<String, String> {
        let pairs = self.text("environ");
        pairs
            .split('\0')
            .filter_map(|pair| pair.split_once('='))
            .map(|(name, value)| (name.into(), value.into()))
            .collect()
    }

    /// A process can give itself a name that is no UTF-8, which the parsers would refuse.
    fn parsed<T: FromRead>(&self, name: &str) -> Option<T> {
        T::from_read(self.text(name).as_bytes()).ok()
    }

    /// `None` if the process has gone.
    pub fn stat(&self) -> Option<Stat> {
        self.parsed("stat")
    }

    /// The same.
    pub fn status(&self) -> Option<Status> {
        self.parsed("status")
    }

    pub fn cpu_time(&self) -> Option<CpuTime> {
        let millis = |ticks: u64| ticks * 1000 / rustix::param::clock_ticks_per_second();
        self.stat().map(|stat| CpuTime { user_millis: millis(stat.utime), system_millis: millis(stat.stime) })
    }

    pub fn parent(&self) -> Option<(u32, Self)> {
        let pid = Some(self.stat()?.ppid).filter(|&pid| pid != 0)? as u32;
        Some((pid, Self::as_listed(pid)))
    }

    /// Changes at each `exec`, since it holds addresses that are randomised. Empty if the process has gone.
    pub fn program_stamp(&self) -> Vec<u8> {
        let (living, mut stamp) = (self.living(), self.living().bytes("auxv"));
        if !stamp.is_empty() {
            stamp.extend(living.executable().unwrap_or_default().bytes());
        }
        stamp
    }
}

/// As `/proc` counts them.
pub fn all_pids() -> impl Iterator<Item = u32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// `roots` and all that descend from them, without this process.
pub fn family(roots: &[u32]) -> Vec<u32> {
    let mut children: HashMap<u32, Vec<u32>> = HashMap::new();
    for pid in all_pids().filter(|&pid| pid != std::process::id() && !roots.contains(&pid)) {
        children.entry(Proc::of(pid).stat().map_or(0, |stat| stat.ppid as u32)).or_default().push(pid);
    }
    let (mut found, mut next) = (roots.to_vec(), 0);
    while let Some(pid) = found.get(next) {
        found.extend(children.remove(pid).unwrap_or_default());
        next += 1;
    }
    found
}

/// A handle on a process, which becomes readable when that ends.
pub fn pidfd(pid: u32) -> Option<OwnedFd> {
    pidfd_open(Pid::from_raw(i32::try_from(pid).ok()?)?, PidfdFlags::empty()).ok()
}

/// Milliseconds since the host booted: a clock that all tracers on one host share.
pub fn uptime() -> u64 {
    clock_gettime(ClockId::CLOCK_BOOTTIME).map_or(0, |now| Duration::from(now).as_millis() as u64)
}

/// What the host can yet give, swap included.
pub fn available_bytes() -> u64 {
    let text = std::fs::read_to_string("/proc/meminfo").unwrap_or_default();
    let bytes = |key| field(&text, key).map(kilobytes);
    bytes("MemAvailable:").map_or(u64::MAX, |available| available + bytes("SwapFree:").unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_hides_a_thread() {
        let read = || {
            rustix::thread::set_name(c"a) \xff\n b:(").unwrap();
            let own = Proc::own().thread(rustix::thread::gettid().as_raw_nonzero().get() as u32);
            (own.stat().map(|stat| stat.state), own.status().map(|status| status.tgid as u32), own.peak_rss() > 0)
        };
        assert_eq!(std::thread::spawn(read).join().unwrap(), (Some('R'), Some(std::process::id()), true));
    }
}
