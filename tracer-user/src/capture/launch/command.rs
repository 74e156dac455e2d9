//! Finds the file of a command, and the job's own program among its words.

use std::ffi::{OsStr, OsString};
use std::io::Read as _;
use std::os::unix::ffi::OsStrExt as _;
use std::path::PathBuf;

use nix::unistd::{AccessFlags, access};

use super::launchers::{is_launcher, is_starter};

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

/// Whether `command` names a program that starts a parallel job.
pub fn names_a_starter(command: &OsStr) -> bool {
    locate(command).is_ok_and(|path| is_starter(&path))
}

/// Which word of a command is the job's program: the first that names one that is not a launcher or a wrapper.
pub fn program_index(command: &[OsString]) -> Option<usize> {
    // A launcher's option may have a value, such as `node` or `self`, that happens to be a program too.
    let is_option = |index: usize| {
        index > 0 && command[index - 1].as_bytes().starts_with(b"-") && !command[index].as_bytes().contains(&b'/')
    };
    let programs = || (0..command.len()).filter(|&index| locate(&command[index]).is_ok_and(|path| !is_launcher(&path)));
    let is_binary = |index: usize| {
        let mut magic = [0; 4];
        locate(&command[index])
            .is_ok_and(|path| std::fs::File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok())
            && &magic == b"\x7fELF"
    };
    // A script that comes first is the program, whatever its arguments name.
    programs().min_by_key(|&index| (index != 0, is_option(index), !is_binary(index)))
}
