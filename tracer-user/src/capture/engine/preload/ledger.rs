//! The supervisor's view of one process's shared ledger. The process can write anything there, so counts are checked.

use std::cell::RefCell;
use std::fs::File;
use std::io;
use std::ops::{Deref, Range};

use memmap2::{MmapOptions, MmapRaw, RemapOptions, UncheckedAdvice};
use nix::sys::resource::{Resource, getrlimit};
use tracer_common::events::Message;
use tracer_common::preload::{self, CHUNK_SITES, MOST_SITES, RING, Shared, Site};
use tracer_common::tally::{Loss, Process, Tally};

use super::bell::announce;
use super::shared::SharedFile;

/// A job with more distinct stacks than this is better sampled.
const MAX_SITES: u64 = 1 << 20;

pub struct Ledger {
    shared: SharedFile<Shared>,
    /// As many as the process has had at the last look.
    sites: RefCell<MmapRaw>,
    capacity: usize,
}

impl Deref for Ledger {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.shared().process
    }
}

impl Ledger {
    /// Makes a ledger, and the descriptor by which the process maps it.
    pub fn new(max_sites: Option<u64>, sample: u64) -> io::Result<(Self, File)> {
        // A limit on the size of files applies to this one too.
        let (limit, _) = getrlimit(Resource::RLIMIT_FSIZE)?;
        let capacity = max_sites.unwrap_or(MAX_SITES).min(preload::site_capacity(limit)).min(MOST_SITES as u64);
        let (shared, file) = SharedFile::<Shared>::new("leakrank-ledger", capacity as usize * size_of::<Site>())?;
        shared.sample.set(sample);
        shared.site_capacity.set(capacity);
        let sites = MmapOptions::new().offset(size_of::<Shared>() as u64).len(size_of::<Site>()).map_raw(&file)?;
        Ok((Self { shared, sites: sites.into(), capacity: capacity as usize }, file))
    }

    /// Where the process has mapped all but its sites.
    pub fn in_process(&self) -> Range<u64> {
        let start = self.shared.address.get();
        start..start.saturating_add(size_of::<Shared>() as u64)
    }

    pub fn shared(&self) -> &Shared {
        &self.shared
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
        (self.shared.sites.get() as usize).min(self.capacity)
    }

    /// Visits the first `count` sites, with their keys.
    pub fn visit_tallies(&self, count: usize, mut visit: impl FnMut(u64, &Tally)) {
        let mut memory = self.sites.borrow_mut();
        let wanted = count.next_multiple_of(CHUNK_SITES).min(self.capacity) * size_of::<Site>();
        // SAFETY: the file is at least that long, and nothing refers to the mapping between two visits.
        if wanted > memory.len() && unsafe { memory.remap(wanted, RemapOptions::new().may_move(true)) }.is_err() {
            self.lose(Loss::Sites);
        }
        let mapped = count.min(self.capacity).min(memory.len() / size_of::<Site>());
        // SAFETY: so many lie in the mapping and in the file, and any bytes are valid for words.
        let sites: &[Site] = unsafe { std::slice::from_raw_parts(memory.as_ptr().cast(), mapped) };
        for (first, chunk) in (0..).step_by(CHUNK_SITES).zip(sites.chunks(CHUNK_SITES)) {
            (first as u64 + 1..).zip(chunk).for_each(|(key, site)| visit(key, &site.tally));
            // The pages of all ranks' sites would be most of the tracer's resident memory.
            // SAFETY: the mapping is shared, so the pages keep their contents.
            _ = unsafe {
                memory.unchecked_advise_range(UncheckedAdvice::DontNeed, first * size_of::<Site>(), size_of_val(chunk))
            };
        }
    }
}

impl Drop for Ledger {
    /// The process may outlive the tracer, and must not pause for it.
    fn drop(&mut self) {
        let pauses = &self.pauses;
        [&pauses.at_call, &pauses.at_end, &pauses.reached].into_iter().for_each(|word| announce(word, 0));
    }
}
