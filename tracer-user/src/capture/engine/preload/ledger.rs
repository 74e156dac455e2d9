//! The supervisor's view of one process's shared ledger. The process can write anything there, so counts are checked.

use std::fs::File;
use std::io;
use std::ops::Deref;
use std::os::unix::fs::FileExt as _;

use nix::sys::resource::{Resource, getrlimit};
use rustix::fs::{FallocateFlags, fallocate};
use tracer_common::arch::PAGE;
use tracer_common::events::Message;
use tracer_common::preload::{RING, Shared};
use tracer_common::site::{CHUNK_SITES, MOST_SITES, Site, WideTally};
use tracer_common::tally::{Process, Tally};
use tracer_common::word::Word;
use zerocopy::FromBytes;

use super::bell::announce;
use super::shared::SharedFile;
use crate::capture::room::Ballast;

/// A job with more distinct stacks than this is better sampled.
const MAX_SITES: u64 = 1 << 20;
/// More than the tables of any process come to. Only the pages that are used take memory.
const TABLE_BYTES: u64 = 1 << 40;

pub struct Ledger {
    shared: SharedFile<Shared>,
    /// The process maps it, and the supervisor reads the tables from it.
    pub file: File,
}

impl Deref for Ledger {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.shared().process
    }
}

/// The offsets of the chunks that have been made.
fn made(chunks: &[Word]) -> impl Iterator<Item = u64> {
    chunks.iter().map(Word::get).take_while(|&offset| offset != 0)
}

impl Ledger {
    pub fn new(max_sites: Option<u64>, sample: u64) -> io::Result<Self> {
        // A limit on the size of files applies to this one too.
        let (limit, _) = getrlimit(Resource::RLIMIT_FSIZE)?;
        let table_bytes = limit.saturating_sub(size_of::<Shared>() as u64).min(TABLE_BYTES) / PAGE * PAGE;
        let (shared, file) = SharedFile::<Shared>::new("leakrank-ledger", table_bytes as usize)?;
        shared.sample.set(sample);
        shared.site_capacity.set(max_sites.unwrap_or(MAX_SITES).min(MOST_SITES as u64));
        shared.file_bytes.set(size_of::<Shared>() as u64 + table_bytes);
        Ok(Self { shared, file })
    }

    pub fn shared(&self) -> &Shared {
        &self.shared
    }

    /// Copies a part of the library's tables.
    pub fn read(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        self.file.read_exact_at(bytes, offset)
    }

    /// Takes the events out of the ring.
    pub fn drain(&self, deliver: impl FnMut(Message)) {
        let shared = self.shared();
        let (tail, head) = (shared.tail.get(), shared.head.get());
        let events = (tail..head).take(RING).map(|position| shared.ring[position as usize % RING].get());
        events.filter_map(|event| event.message()).for_each(deliver);
        shared.tail.set(head);
    }

    /// How many sites there are. The events that describe them have been sent by now.
    pub fn site_count(&self) -> usize {
        self.shared.sites.get() as usize
    }

    /// Visits the first `count` entries of the chunks.
    fn visit_chunks<T: FromBytes>(&self, chunks: &[Word], count: usize, mut visit: impl FnMut(usize, T)) {
        let mut bytes = Vec::new();
        for (first, offset) in (0..count).step_by(CHUNK_SITES).zip(made(chunks)) {
            bytes.resize(CHUNK_SITES.min(count - first) * size_of::<T>(), 0);
            if self.read(offset, &mut bytes).is_ok() {
                let entries = bytes.chunks_exact(size_of::<T>()).filter_map(|entry| T::read_from_bytes(entry).ok());
                (first..).zip(entries).for_each(|(index, entry)| visit(index, entry));
            }
        }
    }

    /// Visits the first `count` sites, with their keys.
    pub fn visit_tallies(&self, count: usize, mut visit: impl FnMut(u64, &Tally)) {
        let (mut wide_keys, packed) = (Vec::new(), Tally::default());
        self.visit_chunks(&self.shared.site_chunks, count, |index, site: Site| match site.wide() {
            Some(wide @ ..MOST_SITES) => {
                wide_keys.resize(wide_keys.len().max(wide + 1), 0);
                wide_keys[wide] = index as u32 + 1;
            }
            _ => {
                site.unpack(&packed);
                visit(index as u64 + 1, &packed);
            }
        });
        self.visit_chunks(&self.shared.tally_chunks, wide_keys.len(), |index, WideTally(tally)| {
            if wide_keys[index] != 0 {
                visit(wide_keys[index].into(), &tally);
            }
        });
    }
}

impl Ballast for Ledger {
    fn bytes(&self) -> u64 {
        self.own_tables.get().saturating_add(self.shared_tables.get()).min(TABLE_BYTES)
    }

    fn drop_at_once(&self) {
        self.closed.set(1);
        let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        _ = fallocate(&self.file, flags, size_of::<Shared>() as u64, TABLE_BYTES);
        self.own_tables.set(0);
    }
}

impl Drop for Ledger {
    /// The process may outlive the tracer, and must not pause for it.
    fn drop(&mut self) {
        self.pauses.words().for_each(|word| announce(word, 0));
    }
}
