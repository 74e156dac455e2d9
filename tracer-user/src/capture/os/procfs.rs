//! What `/proc` says about a process.

use std::collections::HashMap;
use std::fs;
use std::io::Read as _;
use std::os::fd::{AsRawFd as _, OwnedFd};
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

use nix::time::{ClockId, clock_gettime};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use crate::recording::CpuTime;

/// A process's directory in `/proc`.
#[derive(Clone, Debug)]
pub struct Proc(PathBuf);

/// Fields of `stat`, by their numbers in proc(5).
#[derive(Clone, Copy)]
pub enum Stat {
    State = 3,
    Parent = 4,
    Group = 5,
    Session = 6,
    Terminal = 7,
    Flags = 9,
    UserTime = 14,
    SystemTime = 15,
    Threads = 20,
    StartTime = 22,
    /// The wait status of a zombie.
    ExitCode = 52,
}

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

/// A field in the text of a process's `stat`.
pub fn stat_field(text: &str, field: Stat) -> Option<&str> {
    // The second field is a name in parentheses, which may hold anything.
    text.rsplit_once(") ")?.1.split_whitespace().nth(field as usize - 3)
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
        let text = self.text("schedstat");
        [0, 1].map(|index| {
            Duration::from_nanos(text.split(' ').nth(index).and_then(|nanos| nanos.parse().ok()).unwrap_or(0))
        })
    }

    /// Whether it has run no program since it was forked.
    pub fn is_forked_copy(&self) -> bool {
        self.stat(Stat::Flags).is_some_and(|flags| flags & libc::PF_FORKNOEXEC as u64 != 0)
    }

    /// Whether it has a terminal, on which a shell has given it a process group apart from its own.
    pub fn is_under_job_control(&self) -> bool {
        self.stat(Stat::Terminal).is_some_and(|terminal| terminal != 0)
            && self.stat(Stat::Group) != self.stat(Stat::Session)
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
        field(&self.living().text("status"), "VmHWM:").map_or(0, kilobytes)
    }

    /// What it has resident that is no file's.
    pub fn anonymous_bytes(&self) -> u64 {
        let status = self.living().text("status");
        ["RssAnon:", "RssShmem:"].iter().filter_map(|key| field(&status, key)).map(kilobytes).sum()
    }

    pub fn environment(&self) -> HashMap<String, String> {
        let pairs = self.text("environ");
        pairs
            .split('\0')
            .filter_map(|pair| pair.split_once('='))
            .map(|(name, value)| (name.into(), value.into()))
            .collect()
    }

    pub fn stat(&self, field: Stat) -> Option<u64> {
        stat_field(&self.text("stat"), field)?.parse().ok()
    }

    pub fn cpu_time(&self) -> Option<CpuTime> {
        let text = self.text("stat");
        let millis = |field| {
            Some(stat_field(&text, field)?.parse::<u64>().ok()? * 1000 / rustix::param::clock_ticks_per_second())
        };
        Some(CpuTime { user_millis: millis(Stat::UserTime)?, system_millis: millis(Stat::SystemTime)? })
    }

    pub fn parent(&self) -> Option<(u32, Self)> {
        let pid = self.stat(Stat::Parent).filter(|&pid| pid != 0)? as u32;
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
        children.entry(Proc::of(pid).stat(Stat::Parent).unwrap_or(0) as u32).or_default().push(pid);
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
