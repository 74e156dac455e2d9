//! Keeps the tracer's privilege from the job, from the files, and from other people's processes.

use std::ffi::CString;
use std::io;
use std::os::unix::fs::MetadataExt as _;

use nix::unistd::{Gid, Uid, User, getgid, getgrouplist, getuid, setgroups, setresgid, setresuid};
use procfs_core::process::Status;
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities, set_thread_groups};

use crate::capture::os::procfs::Proc;

/// The person on whose behalf leakrank runs.
#[derive(Clone)]
pub struct Caller {
    uid: Uid,
    gid: Gid,
    /// Under `sudo`, the user's groups and the variables that say who they are.
    sudo: Option<(Vec<Gid>, Vec<String>)>,
}

impl Caller {
    pub fn find() -> Self {
        let number = |name| std::env::var(name).ok()?.parse::<u32>().ok();
        let Some(uid) = number("SUDO_UID").filter(|&uid| uid != 0 && getuid().is_root()).map(Uid::from_raw) else {
            return Self { uid: getuid(), gid: getgid(), sudo: None };
        };
        let user = User::from_uid(uid).ok().flatten();
        let gid = number("SUDO_GID")
            .map(Gid::from_raw)
            .or(user.as_ref().map(|user| user.gid))
            .unwrap_or(Gid::from_raw(uid.as_raw()));
        let groups = user
            .as_ref()
            .and_then(|user| getgrouplist(&CString::new(&*user.name).ok()?, gid).ok())
            .unwrap_or_else(|| vec![gid]);
        let variables = user.map(|user| {
            vec![
                format!("USER={}", user.name),
                format!("LOGNAME={}", user.name),
                format!("HOME={}", user.dir.display()),
            ]
        });
        Self { uid, gid, sudo: Some((groups, variables.unwrap_or_default())) }
    }

    /// What to put in the job's environment in place of what `sudo` put there.
    pub fn variables(&self) -> &[String] {
        self.sudo.as_ref().map_or(&[], |(_, variables)| variables)
    }

    /// Gives up all privilege for good.
    pub fn assume(&self) -> io::Result<()> {
        if let Some((groups, _)) = self.sudo.as_ref().filter(|_| getuid().is_root()) {
            setgroups(groups)?;
        }
        setresgid(self.gid, self.gid, self.gid)?;
        setresuid(self.uid, self.uid, self.uid)?;
        drop_capabilities()
    }

    /// Leaves the calling thread, and no other, with the caller's rights to files.
    pub fn limit_thread(&self) -> io::Result<()> {
        if let Some((groups, _)) = self.sudo.as_ref().filter(|_| getuid().is_root()) {
            let groups: Vec<_> = groups.iter().map(|group| rustix::thread::Gid::from_raw(group.as_raw())).collect();
            set_thread_groups(&groups)?;
        }
        nix::unistd::setfsgid(self.gid);
        nix::unistd::setfsuid(self.uid);
        drop_capabilities()
    }

    /// Root may trace anything. Anyone else may trace what they could debug without leakrank's capabilities:
    /// the kernel shows the files of a process that has gained privilege as root's.
    pub fn may_trace(&self, process: &Proc) -> bool {
        let process = process.living();
        let is_own = |it: Status| [it.ruid, it.euid, it.suid, it.fuid] == [self.uid.as_raw(); 4];
        getuid().is_root()
            || (process.status().is_some_and(is_own)
                && process.path("maps").metadata().is_ok_and(|file| file.uid() == self.uid.as_raw()))
    }
}

/// Clears the calling thread's capabilities, unless root runs leakrank. Threads that it starts later have none either.
pub fn drop_capabilities() -> io::Result<()> {
    if !getuid().is_root() {
        let none = CapabilitySet::empty();
        set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
    }
    Ok(())
}
