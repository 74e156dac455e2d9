//! Starts the command, and holds it before its `exec` until the engine is ready.
//!
//! The child is made before any probe, map or thread exists, so it can inherit none of them.

use std::ffi::{CString, OsString};
use std::io::{self, Read as _, Write as _};
use std::os::unix::ffi::OsStrExt as _;
use std::os::unix::net::UnixStream;

use nix::sys::signal::SigSet;
use nix::unistd::{ForkResult, execvpe, fork};

use super::privilege::Caller;
use super::{environment, signal_dispositions};
use crate::capture::os::Proc;

/// A child that waits to run the command. If this is dropped first, it exits instead.
pub struct Child {
    pub pid: u32,
    line: UnixStream,
}

impl Child {
    /// The process must still have one thread. `mask` is the set of blocked signals that the command is to have.
    pub fn hold(command: &[OsString], caller: &Caller, mask: &SigSet) -> io::Result<Self> {
        let (mut ours, theirs) = UnixStream::pair()?;
        // SAFETY: there is one thread, so the child may do anything.
        match unsafe { fork() }? {
            ForkResult::Parent { child } => {
                drop(theirs);
                ours.read_exact(&mut [0])
                    .map_err(|_| io::Error::other("the command's process could not give up leakrank's privileges"))?;
                Ok(Self { pid: child.as_raw() as u32, line: ours })
            }
            ForkResult::Child => {
                drop(ours);
                let status = wait_and_exec(theirs, command, caller, mask).unwrap_or(125);
                // SAFETY: it ends the process, and runs none of the parent's clean-up.
                unsafe { libc::_exit(status) }
            }
        }
    }

    /// Lets it run, with each `NAME=value` of `variables` set. A value for `LD_PRELOAD` goes before the user's own.
    pub fn release(mut self, variables: &[OsString]) -> io::Result<()> {
        variables.iter().try_for_each(|variable| self.line.write_all(&[variable.as_bytes(), b"\0"].concat()))?;
        self.line.write_all(b"\0")?;
        self.line.shutdown(std::net::Shutdown::Write)
    }
}

fn wait_and_exec(mut line: UnixStream, command: &[OsString], caller: &Caller, mask: &SigSet) -> io::Result<i32> {
    caller.assume()?;
    // A change of user or file capabilities make a process impossible to seize, and this one has nothing to hide now.
    nix::sys::prctl::set_dumpable(true)?;
    line.write_all(&[0])?;
    let mut added = Vec::new();
    if line.read_to_end(&mut added)? == 0 {
        return Ok(125);
    }

    // With file capabilities the loader has hidden variables such as LD_LIBRARY_PATH, which the kernel still has.
    let original = Proc::own().bytes("environ");
    let added = added.split(|&byte| byte == 0).chain(caller.variables().iter().map(String::as_bytes));
    let environment =
        environment::merge(&original, added).into_iter().map(CString::new).collect::<Result<Vec<_>, _>>()?;
    let words = command.iter().map(|word| CString::new(word.as_bytes())).collect::<Result<Vec<_>, _>>()?;

    signal_dispositions::restore()?;
    mask.thread_set_mask()?;
    let Err(error) = execvpe(&words[0], &words, &environment);
    crate::say(format_args!(
        "cannot run {}: {}. Check the file and its interpreter",
        command[0].display(),
        error.desc()
    ));
    Ok(if error == nix::Error::ENOENT { 127 } else { 126 })
}
