//! Puts a process together from the updates in its file.

use std::sync::{Arc, LazyLock};

use super::numbered::Numbered;
use crate::recording::{History, Moment, Note, Process, Reading, Stack, Topic, Totals, Update};

/// No counter of an honest file comes near this, so a larger one is damage, and sums of them cannot overflow.
pub const MAX_COUNT: u64 = 1 << 47;

/// Until its record is read, which damage may prevent, a site has this empty stack.
static UNKNOWN_STACK: LazyLock<Arc<Stack>> = LazyLock::new(Arc::default);

pub struct Assembler {
    pub process: Process,
    /// How many bytes of the file had to be skipped.
    pub damaged: usize,
    /// For each site's number, its place in the process.
    places: Numbered<u32>,
}

impl Assembler {
    pub fn new(name: &str) -> Self {
        let process = Process { file: name.to_owned(), ..Process::default() };
        Self { process, damaged: 0, places: Numbered::default() }
    }

    pub fn site(&mut self, number: u32) -> &mut History {
        let sites = &mut self.process.sites;
        if let Some(&place) = self.places.get(number) {
            return &mut sites[place as usize];
        }
        self.places.insert(number, sites.len() as u32);
        sites.push_mut(History {
            stack: UNKNOWN_STACK.clone(),
            born: Moment::default(),
            totals: Totals::default(),
            readings: Vec::new(),
            sizes: Vec::new(),
            failures: Vec::new(),
        })
    }

    /// Takes an update that filled `bytes` of its block. One that no tracer could have written counts as damage.
    pub fn apply(&mut self, update: Update, bytes: usize) {
        if largest_count(&update) >= MAX_COUNT {
            self.damaged += bytes;
            return;
        }
        match update {
            Update::Reading { site, reading } => push_sparingly(&mut self.site(site).readings, reading),
            Update::Totals { site, totals } => self.site(site).totals = totals,
            Update::LargerRequest { site, size } => push_sparingly(&mut self.site(site).sizes, size),
            Update::FailedRequests { site, size, count } => self.site(site).failures.push((size, count)),
            Update::Progress(progress) => self.process.progress = progress,
            Update::Memory(sample) => self.process.memory.push(*sample),
            Update::SharedMappings(mappings) => self.process.shared = mappings,
            Update::Note(note) => self.process.notes.push(note),
            Update::End(ending) => self.process.ending = Some(ending),
        }
    }

    pub fn note(&mut self, topic: Topic, text: String) {
        self.process.notes.push(Note { topic, text });
    }

    pub fn finish(mut self) -> Process {
        self.process.sites.iter_mut().for_each(put_in_order);
        if self.damaged != 0 {
            let (name, bytes) = (&self.process.file, self.damaged);
            let text =
                format!("{name} is damaged or cut short: {bytes} of its bytes were skipped. Copy it again if you can");
            self.note(Topic::Gap, text);
        }
        self.process
    }
}

/// Most sites have one or two readings, where a plain `push` would make room for four.
fn push_sparingly<T>(list: &mut Vec<T>, item: T) {
    if list.len() < 4 {
        list.reserve_exact(1);
    }
    list.push(item);
}

/// The largest of the figures that analysis adds up.
fn largest_count(update: &Update) -> u64 {
    let of_reading = |reading: &Reading| {
        let (Moment::Tick(at) | Moment::Iteration(at)) = reading.at;
        at.max(reading.bytes).max(reading.blocks)
    };
    match update {
        Update::Reading { reading, .. } => of_reading(reading),
        Update::Totals { totals, .. } => {
            of_reading(&totals.live).max(totals.peak_bytes).max(totals.at_heap_peak).max(totals.allocations)
        }
        Update::Progress(progress) => progress.lost.into_iter().fold(progress.ticks.max(progress.iterations), u64::max),
        Update::FailedRequests { count, .. } => *count,
        Update::Memory(sample) => sample.heap.max(sample.rss).max(sample.pss).max(sample.uptime),
        Update::SharedMappings(mappings) => mappings.iter().map(|each| each.rss.max(each.pss)).max().unwrap_or(0),
        Update::LargerRequest { .. } | Update::Note(_) | Update::End(_) => 0,
    }
}

/// Threads can send readings out of order or twice, and the totals hold the one that is still to be sent.
fn put_in_order(site: &mut History) {
    let live = site.totals.live;
    site.readings.sort_by_key(|reading| reading.at);
    if site.readings.last().is_none_or(|last| last.at < live.at) {
        push_sparingly(&mut site.readings, live);
    }
    site.readings.dedup_by(|later, earlier| {
        let same = later.at == earlier.at;
        if same {
            *earlier = *later;
        }
        same
    });
}
