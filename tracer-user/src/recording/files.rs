//! Opening what a recording's directory holds, which need not be what a tracer put there.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read as _};
use std::os::unix::fs::OpenOptionsExt as _;
use std::path::Path;

use super::format::blocks::version_in;

pub const EXTENSION: &str = ".lrk";
/// It has the names that `symbolize` has added.
pub const NAMES_FILE: &str = "symbols.lrn";
/// So many bytes take in the records that say whose a file is, unless it has only just been begun.
const START_BYTES: u64 = 128;

/// The names of copies, by the name of their original.
pub type Copies = BTreeMap<String, Vec<String>>;

pub fn is_process_file(name: &str) -> bool {
    name.ends_with(EXTENSION) && !name.starts_with('.')
}

/// The names of the processes' files.
pub fn list(directory: &Path) -> io::Result<Vec<String>> {
    let names = fs::read_dir(directory)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
    names.filter(|name| name.as_ref().map_or(true, |name: &String| is_process_file(name))).collect()
}

/// Whether writing to `path` would spoil a recording: it leads to one of its files, or would be taken for one.
pub fn is_part_of_a_recording(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let directory = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(".".as_ref());
    let has_such_a_name = is_process_file(&name) || name == NAMES_FILE;
    // Opening a FIFO, even for a moment, would be noticed at its other end.
    let has_such_contents = path.is_file() && Start::of(path).is_ok_and(|start| version_in(&start.bytes).is_some());
    has_such_contents || (has_such_a_name && list(directory).is_ok_and(|names| !names.is_empty()))
}

/// Refuses a FIFO or a device, which would keep a reader waiting for ever.
pub fn open(path: &Path) -> io::Result<File> {
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("it is not a regular file")) }
}

pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    open(path)?.read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// How a file begins, and how long it is.
pub struct Start {
    pub bytes: Vec<u8>,
    pub file_bytes: u64,
}

impl Start {
    pub fn of(path: &Path) -> io::Result<Self> {
        let (file, mut bytes) = (open(path)?, Vec::new());
        let file_bytes = file.metadata()?.len();
        file.take(START_BYTES).read_to_end(&mut bytes)?;
        Ok(Self { bytes, file_bytes })
    }
}

/// Finds the files that another one begins with. A copy that was taken during the run is shorter than its original.
pub fn copies(directory: &Path, mut files: Vec<(&str, Start)>) -> Copies {
    files.retain(|(_, start)| start.file_bytes >= START_BYTES);
    // Of two that are equal, the original is named as a tracer would: after the job's tag, and with nothing added.
    let has_tag = |name: &str| name.split_once('-').is_some_and(|(tag, _)| u32::from_str_radix(tag, 16).is_ok());
    files.sort_by_key(|(name, start)| (Reverse(start.file_bytes), !has_tag(name), name.len()));
    files.sort_by(|(_, a), (_, b)| a.bytes.cmp(&b.bytes));
    let mut copies = Copies::new();
    for alike in files.chunk_by(|(_, a), (_, b)| a.bytes == b.bytes).filter(|alike| alike.len() > 1) {
        let (longest, others) = (alike[0].0, alike[1..].iter().map(|(name, _)| *name));
        let Ok(original) = read(&directory.join(longest)) else { continue };
        let is_copy = |name: &&str| read(&directory.join(name)).is_ok_and(|bytes| original.starts_with(&bytes));
        copies.insert(longest.to_owned(), others.filter(is_copy).map(str::to_owned).collect());
    }
    copies
}
