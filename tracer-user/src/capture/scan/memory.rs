//! Reads a process's memory without changing what it has resident, and without touching a device.

use std::fs::File;
use std::io::{self, IoSliceMut};
use std::ops::Range;
use std::os::unix::fs::{FileExt as _, MetadataExt as _};

use foldhash::HashMap;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;
use tracer_common::arch::PAGE;
use zerocopy::{FromBytes, IntoBytes};

use super::Deadline;
use crate::capture::os::Proc;
use crate::capture::os::maps::Mapping;
use crate::capture::os::pagemap::{EXCLUSIVE, OF_FILE, PRESENT, Pagemap, SWAPPED};
use crate::capture::os::smaps::{self, OWN_FILES};
use crate::model::Skipped;

pub const WORD: u64 = size_of::<u64>() as u64;
const PAGE_WORDS: usize = (PAGE / WORD) as usize;
/// Pages that are read at once. They fit a core's own cache.
const CHUNK_PAGES: usize = 64;

/// Pages that are kept for reading single words.
const MOST_PAGES: usize = 256;
/// In a smaller mapping, looking at each page is quicker than asking which have been touched.
const LARGE_SPAN: u64 = 16 << 20;
/// A kernel that cannot be asked takes 30 ms to list the pages of a mapping of this size.
const HUGE_SPAN: u64 = 64 << 30;

/// The starts of the names of shared memory that is no device, and that no file stands for or need stand for.
const SHARED_MEMORY: [&str; 6] = ["/dev/zero", "/dev/shm/", "/dev/hugepages/", "/anon_hugepage", "/SYSV", "/memfd:"];
/// Where the kernel shows devices, some as plain files.
const DEVICES: [&str; 4] = ["/dev/", "/sys/", "/proc/", "anon_inode:"];

/// Addresses at which the program may have stored pointers.
#[derive(Clone)]
pub struct Span {
    pub range: Range<u64>,
    pub is_shared: bool,
}

impl Span {
    /// `None` for a device, for the engine's own tables, and for what the program cannot have written.
    pub fn of(mapping: &Mapping<'_>, process: &Proc) -> Option<Self> {
        let is_among = |names: &[&str]| names.iter().any(|name| mapping.path.starts_with(name));
        let is_plain_file = || {
            let look_at = |path: &str| process.path(&format!("root{path}")).metadata();
            match mapping.path.strip_suffix(" (deleted)").and_then(|path| path.rsplit_once('/')) {
                // A driver's buffers look like deleted files, but in no directory.
                Some((directory, _)) => !directory.is_empty() && look_at(directory).is_ok(),
                None => look_at(mapping.path).is_ok_and(|file| file.is_file() && file.ino() == mapping.inode),
            }
        };
        let (is_shared, is_writable) = (mapping.permissions.ends_with('s'), mapping.permissions.starts_with("rw"));
        let is_memory = if mapping.inode == 0 && !is_shared {
            // The kernel's own pages have names, and are not writable.
            is_writable || (mapping.permissions.starts_with('r') && mapping.path.is_empty())
        } else {
            is_writable && (is_among(&SHARED_MEMORY) || (!is_among(&DEVICES) && (!is_shared || is_plain_file())))
        };
        (is_memory && !mapping.path.starts_with(OWN_FILES))
            .then_some(Self { range: mapping.start..mapping.end, is_shared })
    }

    fn way_to_read(&self, entry: u64) -> Option<Way> {
        if entry & PRESENT == 0 {
            return (entry & SWAPPED != 0).then_some(Way::Copied);
        }
        // A private page that is still the file's has never been written.
        match (self.is_shared, entry & OF_FILE != 0) {
            (false, true) => None,
            (false, false) if entry & EXCLUSIVE == 0 => Some(Way::Copied),
            _ => Some(Way::Pinned),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Way {
    /// By `process_vm_readv`, which is faster. It would give a process its own copy of a page that a fork has shared.
    Pinned,
    /// From the file `mem`.
    Copied,
}

pub struct Memory {
    thread: Pid,
    pagemap: Pagemap,
    mem: File,
}

impl Memory {
    /// Through one of its threads that still has the memory, which the main one may not.
    pub fn open(process: &Proc) -> Result<Self, Skipped> {
        let living = process.living();
        let thread = Pid::from_raw(living.number().ok_or(Skipped::NotAllowed)? as i32);
        let files = Pagemap::open(&living).and_then(|pagemap| Ok((pagemap, File::open(living.path("mem"))?)));
        let refusal = |error: io::Error| {
            if error.kind() == io::ErrorKind::PermissionDenied { Skipped::NotAllowed } else { Skipped::Busy }
        };
        files.map(|(pagemap, mem)| Self { thread, pagemap, mem }).map_err(refusal)
    }

    /// Reads values that are known to be there.
    pub fn read<T: FromBytes + IntoBytes>(&self, address: u64, values: &mut [T]) -> Result<(), Skipped> {
        self.mem.read_exact_at(values.as_mut_bytes(), address).map_err(|_| Skipped::Busy)
    }

    pub fn word(&self, address: u64) -> Option<u64> {
        let mut word = [0];
        self.read(address, &mut word).ok().map(|()| word[0])
    }

    /// A guard page, and one that the process has just unmapped, read as zeroes.
    fn read_pages(&self, way: Way, address: u64, bytes: &mut [u8]) {
        let there = [RemoteIoVec { base: address as usize, len: bytes.len() }];
        let is_pinned = way == Way::Pinned
            && process_vm_readv(self.thread, &mut [IoSliceMut::new(bytes)], &there) == Ok(there[0].len);
        if !is_pinned && self.read(address, bytes).is_err() {
            for (page, address) in bytes.chunks_mut(PAGE as usize).zip((address..).step_by(PAGE as usize)) {
                self.read(address, page).unwrap_or_else(|_| page.fill(0));
            }
        }
    }

    /// The parts of `span` that may have been touched, in order.
    pub fn touched(&self, span: &Span, process: &Proc, deadline: &Deadline) -> Vec<Span> {
        let (range, bytes) = (span.range.clone(), span.range.end - span.range.start);
        let parts = match (bytes > LARGE_SPAN).then(|| self.pagemap.touched(range.clone())) {
            Some(Ok(parts)) => parts,
            Some(Err(_)) if bytes > HUGE_SPAN => {
                let used = smaps::used_at(&process.text("smaps"), range.start);
                self.pagemap.first_touched(range, used, || deadline.check().is_ok())
            }
            _ => vec![range],
        };
        parts.into_iter().map(|range| Span { range, ..*span }).collect()
    }

    /// Visits, in order and with their address, the words of all pages of `span` that have been touched. It fails only if the
    /// process has ended.
    pub fn visit(&self, span: &Span, buffer: &mut Buffer, mut visit: impl FnMut(u64, &[u64])) -> Result<(), Skipped> {
        let mut address = span.range.start;
        buffer.entries.resize(((span.range.end - address) / PAGE) as usize, 0);
        self.pagemap.read(address, &mut buffer.entries).map_err(|_| Skipped::Busy)?;
        let alike = buffer.entries.chunk_by(|&a, &b| span.way_to_read(a) == span.way_to_read(b));
        for pages in alike.flat_map(|pages| pages.chunks(CHUNK_PAGES)) {
            if let Some(way) = span.way_to_read(pages[0]) {
                buffer.words.resize(buffer.words.len().max(pages.len() * PAGE_WORDS), 0);
                let words = &mut buffer.words[..pages.len() * PAGE_WORDS];
                self.read_pages(way, address, words.as_mut_bytes());
                visit(address, words);
            }
            address += pages.len() as u64 * PAGE;
        }
        Ok(())
    }

    /// Whether the program that it was opened for is still there.
    pub fn is_alive(&self) -> bool {
        self.pagemap.read(0, &mut [0]).is_ok()
    }
}

/// Room for one thread's calls of [`Memory::visit`].
#[derive(Default)]
pub struct Buffer {
    entries: Vec<u64>,
    words: Vec<u64>,
}

/// Reads single words at addresses that may be anything, and keeps their last pages.
pub struct Words<'a> {
    memory: &'a Memory,
    /// In order.
    spans: &'a [Span],
    pages: HashMap<u64, Vec<u64>>,
}

impl<'a> Words<'a> {
    pub fn new(memory: &'a Memory, spans: &'a [Span]) -> Self {
        Self { memory, spans, pages: HashMap::default() }
    }

    /// Zero for an address that [`Memory::visit`] would pass over.
    pub fn at(&mut self, address: u64) -> u64 {
        let (memory, page) = (self.memory, address & !(PAGE - 1));
        if self.pages.len() >= MOST_PAGES {
            self.pages.clear();
        }
        let words = self.pages.entry(page).or_insert_with(|| {
            let read = || {
                let span = self.spans.get(self.spans.partition_point(|span| span.range.end <= page))?;
                let way = span.range.contains(&page).then(|| span.way_to_read(memory.pagemap.entry(page)))??;
                let mut words = vec![0; PAGE_WORDS];
                memory.read_pages(way, page, words.as_mut_bytes());
                Some(words)
            };
            read().unwrap_or_default()
        });
        words.get(((address - page) / WORD) as usize).copied().unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn devices_and_what_cannot_be_written_are_never_read() {
        let is_read = |permissions: &str, inode: u64, path: &str| {
            let line = format!("1000-2000 {permissions} 00000000 00:05 {inode} {path}");
            Span::of(&Mapping::parse(&line).unwrap(), &Proc::own()).is_some()
        };
        let null = std::fs::metadata("/dev/null").unwrap().ino();
        for (permissions, inode, path) in [
            ("rw-s", 7, "/dev/nvidia0"),
            ("rw-p", 7, "/dev/infiniband/uverbs0"),
            ("rw-s", 7, "/sys/bus/pci/devices/0000:00:01.0/resource0"),
            ("rw-s", 7, "anon_inode:[io_uring]"),
            ("rw-s", null, "/tmp/../dev/null"),
            ("rw-s", 7, "/drm mm object (deleted)"),
            ("r--p", 0, "[vvar]"),
            ("r--p", 7, "/work/app"),
            ("---p", 0, ""),
        ] {
            assert!(!is_read(permissions, inode, path), "{path}");
        }
        assert!(is_read("rw-p", 7, "/work/app") && is_read("r--p", 0, "") && is_read("rw-s", 7, "/dev/zero (deleted)"));
        assert!(is_read("rw-s", 7, "/tmp/segment (deleted)"));
    }
}
