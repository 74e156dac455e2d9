//! Puts the library that the binary carries where the job's loader can find it.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write as _};
use std::os::fd::IntoRawFd as _;
use std::os::unix::fs::{DirBuilderExt as _, MetadataExt as _};
use std::path::{Path, PathBuf};

use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::unistd::{User, getuid};

const LIBRARY: &[u8] = include_bytes!(env!("PRELOAD_LIBRARY"));

/// A real file is best: it outlives the supervisor, and a home directory reaches the job's other hosts.
pub fn install() -> io::Result<PathBuf> {
    let uid = getuid();
    let home = std::env::var_os("HOME")
        .map(PathBuf::from)
        .filter(|home| home.metadata().is_ok_and(|found| found.uid() == uid.as_raw()));
    let home = home.or_else(|| Some(User::from_uid(uid).ok()??.dir).filter(|_| std::env::var_os("SUDO_UID").is_some()));
    let shared =
        [std::env::temp_dir(), "/dev/shm".into(), "/var/tmp".into()].map(|place| place.join(format!("leakrank-{uid}")));
    let mut places = home.map(|home| home.join(".cache/leakrank/preload")).into_iter().chain(shared);
    if let Some(path) = places
        .find_map(|place| install_in(&place).inspect_err(|error| log::debug!("{}: {error}", place.display())).ok())
    {
        return Ok(path);
    }
    let mut file = File::from(memfd_create("leakrank-preload", MFdFlags::MFD_CLOEXEC)?);
    file.write_all(LIBRARY)?;
    check_executable(&file)?;
    nix::sys::prctl::set_dumpable(true)?;
    // It stays open to the end, since the job's programs load it even once counting has ended.
    Ok(fs::canonicalize("/proc/self")?.join(format!("fd/{}", file.into_raw_fd())))
}

fn install_in(directory: &Path) -> io::Result<PathBuf> {
    // The loader splits its list at spaces and colons.
    if !directory.is_absolute() || directory.to_str().is_none_or(|path| path.contains([' ', ':'])) {
        return Err(io::Error::other("LD_PRELOAD cannot hold this path"));
    }
    DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
    let found = directory.symlink_metadata()?;
    if !found.is_dir() || found.uid() != getuid().as_raw() || found.mode() & 0o022 != 0 {
        return Err(io::Error::other("someone else can write there"));
    }
    let path = directory.join(format!("libleakrank-{:016x}.so", xxhash_rust::xxh3::xxh3_64(LIBRARY)));
    if !fs::read(&path).is_ok_and(|bytes| bytes == LIBRARY) {
        // Ranks do this at the same time, and the first one's copy may be in use by the time that the last is done.
        let draft = directory.join(format!("draft-{:016x}", crate::random()));
        let placed = fs::write(&draft, LIBRARY).and_then(|()| match fs::hard_link(&draft, &path) {
            Err(_) if !fs::read(&path).is_ok_and(|bytes| bytes == LIBRARY) => fs::rename(&draft, &path),
            _ => Ok(()),
        });
        _ = fs::remove_file(&draft);
        placed?;
    }
    check_executable(&File::open(&path)?).map(|()| path)
}

/// Fails on a file system that is mounted `noexec`.
fn check_executable(file: &File) -> io::Result<()> {
    // SAFETY: the mapping is never read.
    unsafe { memmap2::MmapOptions::new().map_exec(file) }.map(drop)
}
