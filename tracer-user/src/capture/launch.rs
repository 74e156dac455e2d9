//! Starts the command, and holds it before its `exec` until the engine is ready.
//!
//! The child is made before any probe, map or thread exists, so it can inherit none of them.

use std::ffi::{CString, OsStr, OsString};
use std::io::{self, Read as _, Write as _};
use std::os::unix::ffi::{OsStrExt as _, OsStringExt as _};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};

use nix::sys::signal::{SigHandler, SigSet, Signal, signal};
use nix::unistd::{AccessFlags, ForkResult, access, execvpe, fork};

use super::privilege::Caller;
use super::procfs::Proc;

/// Why a command cannot be run.
#[derive(Debug, thiserror::Error)]
pub enum LaunchError {
    #[error("{0}: no such command. Check its spelling, or give its path")]
    NotFound(String),
    #[error("{0} cannot be run: it is not an executable file. Check its permissions")]
    NotExecutable(String),
}

impl LaunchError {
    /// The status that `env` would exit with.
    pub fn status(&self) -> u8 {
        if matches!(self, Self::NotFound(_)) { 127 } else { 126 }
    }
}

/// The file that `execvp` would run for `command`.
pub fn locate(command: &OsStr) -> Result<PathBuf, LaunchError> {
    let search = std::env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
    let candidates: Vec<PathBuf> = match command.as_bytes() {
        [] => Vec::new(),
        name if name.contains(&b'/') => vec![command.into()],
        _ => std::env::split_paths(&search).map(|directory| directory.join(command)).collect(),
    };
    let name = command.to_string_lossy().into_owned();
    match candidates.iter().find(|path| path.is_file() && access(*path, AccessFlags::X_OK).is_ok()) {
        Some(path) => Ok(path.clone()),
        None if candidates.iter().any(|path| path.exists()) => Err(LaunchError::NotExecutable(name)),
        None => Err(LaunchError::NotFound(name)),
    }
}

/// Which word of a command is the job's program: the first that names one that is not a launcher or a wrapper.
pub fn program_index(command: &[OsString]) -> Option<usize> {
    // A launcher's option may have a value, such as `node` or `self`, that happens to be a program too.
    let is_option = |index: usize| {
        index > 0 && command[index - 1].as_bytes().starts_with(b"-") && !command[index].as_bytes().contains(&b'/')
    };
    let programs = || {
        (0..command.len()).filter(|&index| {
            locate(&command[index]).is_ok_and(|path| !super::launchers::is_launcher(&path.to_string_lossy()))
        })
    };
    let is_binary = |index: usize| {
        let mut magic = [0; 4];
        locate(&command[index])
            .is_ok_and(|path| std::fs::File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok())
            && &magic == b"\x7fELF"
    };
    // A script that comes first is the program, whatever its arguments name.
    programs().min_by_key(|&index| (index != 0, is_option(index), !is_binary(index)))
}

/// Signals whose handling leakrank changes for itself, and whether each was ignored when it started.
static INHERITED: [(Signal, AtomicBool); 2] =
    [(Signal::SIGPIPE, AtomicBool::new(false)), (Signal::SIGCHLD, AtomicBool::new(false))];

/// Must run before `main`, where Rust starts to ignore `SIGPIPE`.
pub extern "C" fn note_inherited_signals() {
    for (number, ignored) in &INHERITED {
        // SAFETY: no handler of ours is installed, and the default is safe for both.
        ignored.store(unsafe { signal(*number, SigHandler::SigDfl) } == Ok(SigHandler::SigIgn), Ordering::Relaxed);
    }
}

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
    let mut environment: Vec<Vec<u8>> =
        original.split(|&byte| byte == 0).filter(|entry| !entry.is_empty()).map(<[u8]>::to_vec).collect();
    for entry in added.split(|&byte| byte == 0).chain(caller.variables().iter().map(String::as_bytes)) {
        let Some(name) = entry.iter().position(|&byte| byte == b'=').map(|end| &entry[..=end]) else { continue };
        match environment.iter_mut().find(|old| old.starts_with(name)) {
            Some(old) if name == b"LD_PRELOAD=" => *old = [entry, b":", &old[name.len()..]].concat(),
            Some(old) => *old = entry.to_vec(),
            None => environment.push(entry.to_vec()),
        }
    }
    let environment = environment.into_iter().map(CString::new).collect::<Result<Vec<_>, _>>()?;
    let words = command.iter().map(|word| CString::new(word.clone().into_vec())).collect::<Result<Vec<_>, _>>()?;

    for (number, ignored) in &INHERITED {
        // SAFETY: neither choice runs any code.
        unsafe {
            signal(*number, if ignored.load(Ordering::Relaxed) { SigHandler::SigIgn } else { SigHandler::SigDfl })
        }?;
    }
    mask.thread_set_mask()?;
    let Err(error) = execvpe(&words[0], &words, &environment);
    crate::say(format_args!(
        "cannot run {}: {}. Check the file and its interpreter",
        command[0].display(),
        error.desc()
    ));
    Ok(if error == nix::Error::ENOENT { 127 } else { 126 })
}
