//! What a job must be for a library to be preloaded into it.

use std::ffi::OsString;
use std::fs::File;
use std::os::unix::fs::MetadataExt as _;

use anyhow::{Result, ensure};
use nix::unistd::{getgid, getuid};

use crate::capture::launch::command::{locate, program_index};
use crate::capture::objects::Object;

/// Refuses what this engine cannot do, before anything runs.
pub fn check(command: &[OsString]) -> Result<()> {
    let path = locate(&command[program_index(command).unwrap_or(0)])?;
    let found = path.metadata()?;
    let changes_user = found.mode() & libc::S_ISUID != 0 && found.uid() != getuid().as_raw();
    let changes_group = found.mode() & libc::S_ISGID != 0 && found.gid() != getgid().as_raw();
    ensure!(
        !changes_user && !changes_group,
        "{} is setuid or setgid, so the loader would not preload a library into it",
        path.display()
    );
    // The loader itself can be run as a program, and it does preload.
    let is_static =
        File::open(&path).ok().and_then(|file| Object::new(file, "", 0)).is_some_and(|object| object.is_static());
    let is_loader = path.file_name().is_some_and(|name| name.to_string_lossy().starts_with("ld-"));
    ensure!(!is_static || is_loader, "{} is a static program, into which no library can be preloaded", path.display());
    Ok(())
}
