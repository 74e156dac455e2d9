//! What `/proc` says about a process.

use std::collections::HashMap;
use std::fs;
use std::io::{self, Read as _};
use std::os::fd::{AsRawFd as _, FromRawFd as _, OwnedFd};
use std::path::PathBuf;
use std::sync::LazyLock;

use crate::recording::Ending;

/// A process's directory in `/proc`.
#[derive(Clone, Debug)]
pub struct Proc(PathBuf);

/// One line of `maps`.
#[derive(Clone, Debug)]
pub struct Mapping<'a> {
    pub start: u64,
    pub end: u64,
    pub permissions: &'a str,
    pub offset: u64,
    pub inode: u64,
    pub path: &'a str,
}

impl<'a> Mapping<'a> {
    pub fn parse(line: &'a str) -> Option<Self> {
        let mut fields = line.splitn(6, ' ');
        let (start, end) = fields.next()?.split_once('-')?;
        let hex = |text| u64::from_str_radix(text, 16).ok();
        let (start, end, permissions, offset) = (hex(start)?, hex(end)?, fields.next()?, hex(fields.next()?)?);
        let inode = fields.nth(1)?.parse().ok()?;
        Some(Self { start, end, permissions, offset, inode, path: fields.next().unwrap_or_default().trim_start() })
    }

    pub fn is_code(&self) -> bool {
        self.inode != 0 && self.permissions.as_bytes().get(2) == Some(&b'x')
    }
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

/// The bytes in a value such as `12 kB`.
pub fn kilobytes(value: &str) -> u64 {
    value.split_whitespace().next().and_then(|number| number.parse::<u64>().ok()).unwrap_or(0) * 1024
}

impl Proc {
    pub fn of(pid: u32) -> Self {
        let translated = || {
            let handle = PidFd::open(pid).ok()?;
            field(&Self::own().text(&format!("fdinfo/{}", handle.0.as_raw_fd())), "Pid:")?.parse().ok()
        };
        Self(format!("/proc/{}", if is_ours() { pid } else { translated().unwrap_or(0) }).into())
    }

    pub fn own() -> Self {
        Self("/proc/self".into())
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
        let threads = fs::read_dir(self.path("task")).into_iter().flatten().flatten();
        let mut threads = threads.map(|thread| Self(PathBuf::from("/proc").join(thread.file_name())));
        threads.find(|thread| thread.path("exe").read_link().is_ok()).unwrap_or_else(|| self.clone())
    }

    /// Whether its main thread has ended, while others go on.
    pub fn is_headless(&self) -> bool {
        self.path("exe").read_link().is_err() && self.executable().is_some()
    }

    pub fn executable(&self) -> Option<String> {
        let path = self.living().path("exe").read_link().ok()?;
        Some(path.to_string_lossy().trim_end_matches(" (deleted)").to_owned())
    }

    pub fn environment(&self) -> HashMap<String, String> {
        let pairs = self.text("environ");
        pairs
            .split('\0')
            .filter_map(|pair| pair.split_once('='))
            .map(|(name, value)| (name.into(), value.into()))
            .collect()
    }

    /// Field `number` of `stat`, counted from 1 as in proc(5).
    pub fn stat(&self, number: usize) -> Option<u64> {
        self.text("stat").rsplit_once(") ")?.1.split_whitespace().nth(number - 3)?.parse().ok()
    }

    pub fn parent(&self) -> Option<(u32, Self)> {
        let pid = self.stat(4).filter(|&pid| pid != 0)? as u32;
        Some((pid, Self(format!("/proc/{pid}").into())))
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

/// `roots` and all that descend from them, without this process.
pub fn family(roots: &[u32]) -> Vec<u32> {
    let pids = fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse::<u32>().ok());
    let mut children: HashMap<u32, Vec<u32>> = HashMap::new();
    for pid in pids.filter(|&pid| pid != std::process::id() && !roots.contains(&pid)) {
        children.entry(Proc::of(pid).stat(4).unwrap_or(0) as u32).or_default().push(pid);
    }
    let (mut found, mut next) = (roots.to_vec(), 0);
    while let Some(pid) = found.get(next) {
        found.extend(children.remove(pid).unwrap_or_default());
        next += 1;
    }
    found
}

/// A handle on a process that is not our child. It becomes readable when the process ends.
pub struct PidFd(pub OwnedFd);

impl PidFd {
    pub fn open(pid: u32) -> io::Result<Self> {
        // SAFETY: the call takes no pointers.
        match unsafe { libc::syscall(libc::SYS_pidfd_open, pid, 0) } {
            -1 => Err(io::Error::last_os_error()),
            // SAFETY: the descriptor is new, and so ours.
            descriptor => Ok(Self(unsafe { OwnedFd::from_raw_fd(descriptor as i32) })),
        }
    }

    /// How the process ended, which the kernel shows while it is a zombie and, from Linux 6.15, afterwards too.
    pub fn ending(&self, process: &Proc) -> Ending {
        /// `PIDFD_GET_INFO` for the first 64 bytes of `struct pidfd_info`, whose last field is the exit status.
        const GET_INFO: libc::c_ulong = 0xc040_ff0b;
        const EXIT: u64 = 8;
        let zombie = process.stat(52).map(|status| status as i32);
        let mut info = [EXIT, 0, 0, 0, 0, 0, 0, 0];
        // SAFETY: `info` has the size that the request states.
        let answered = unsafe { libc::ioctl(self.0.as_raw_fd(), GET_INFO, info.as_mut_ptr()) } == 0;
        (answered && info[0] & EXIT != 0).then_some((info[7] >> 32) as i32).or(zombie).map_or(Ending::Gone, ending)
    }
}

/// Reads the wait status of a process that has ended.
pub fn ending(status: i32) -> Ending {
    if libc::WIFSIGNALED(status) {
        Ending::Killed(libc::WTERMSIG(status))
    } else {
        Ending::Exited(libc::WEXITSTATUS(status))
    }
}

/// Milliseconds since the host booted: a clock that all tracers on one host share.
pub fn uptime() -> u64 {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `now` is live.
    unsafe { libc::clock_gettime(libc::CLOCK_BOOTTIME, &mut now) };
    now.tv_sec as u64 * 1000 + now.tv_nsec as u64 / 1_000_000
}
