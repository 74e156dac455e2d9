//! Puts a process together from the updates in its file.

use super::numbered::Numbered;
use crate::model::{FailedRequests, FreshScan, Moment, Note, Process, Reading, Scan, Scans, SitesBuilder, Topic};
use crate::recording::Update;

/// No counter of an honest file comes near this, so a larger one is damage, and sums of them cannot overflow.
pub const MAX_COUNT: u64 = 1 << 47;

pub(super) struct Assembler {
    /// All but its sites.
    pub file: Process,
    /// How many bytes of the file had to be skipped.
    pub damaged: usize,
    /// A whole block was missing, or came twice or out of turn.
    pub is_out_of_order: bool,
    pub sites: SitesBuilder,
    /// The file's numbers for those.
    numbers: Numbered<()>,
}

impl Assembler {
    pub fn new(name: &str) -> Self {
        Self {
            file: Process::named(name),
            damaged: 0,
            is_out_of_order: false,
            sites: SitesBuilder::default(),
            numbers: Numbered::default(),
        }
    }

    fn index(&mut self, number: u32) -> u32 {
        self.numbers.index_of(number).unwrap_or_else(|| {
            self.numbers.insert(number, ());
            self.sites.add_site()
        })
    }

    /// Returns its index in `sites`.
    pub fn add_site(&mut self, number: u32, born: Moment) -> u32 {
        let index = self.index(number);
        self.sites.set_birth(index, born);
        index
    }

    /// Takes an update that filled `bytes` of its block. One that no tracer could have written counts as damage.
    pub fn apply(&mut self, update: Update, bytes: usize) {
        if largest_count(&update) >= MAX_COUNT {
            self.damaged += bytes;
            return;
        }
        match update {
            Update::Totals { site, totals } => {
                let index = self.index(site);
                self.sites.set_totals(index, totals);
            }
            Update::TimedReading { site, reading } => {
                let index = self.index(site);
                self.file.rhythm.timed.push((index, reading));
            }
            Update::Beat { site, beat } => {
                let index = self.index(site);
                let beats = self.file.rhythm.beats.entry(index).or_default();
                // Two threads can both be first in a tick.
                if beats.last().is_none_or(|last| last.tick < beat.tick && last.allocations <= beat.allocations) {
                    beats.push(beat);
                }
            }
            Update::Idle(ticks) => {
                let idle = &mut self.file.rhythm.idle;
                idle.pop_if(|last| last.start == ticks.start);
                if !ticks.is_empty() && idle.last().is_none_or(|last| last.end <= ticks.start) {
                    idle.push(ticks);
                }
            }
            Update::Reading { site, reading } => {
                let index = self.index(site);
                self.sites.add_reading(index, reading);
            }
            Update::LargerRequest { site, size } => {
                let index = self.index(site);
                self.sites.add_size(index, size);
            }
            Update::FailedRequests { site, size, count } => {
                let site = self.index(site);
                self.sites.add_failure(FailedRequests { site, size, count });
            }
            Update::Progress(progress) => self.file.progress = progress,
            Update::Memory(sample) => self.file.memory.push(*sample),
            Update::SharedMappings(mappings) => self.file.shared = mappings,
            Update::SkippedScan(reason) => self.file.scans.skipped = Some(reason),
            Update::Children(pids) => self.file.children.extend(pids),
            Update::Slowdown { percent } => self.file.slowdown_percent = percent,
            Update::TracerMemory(bytes) => self.file.tracer_memory = bytes,
            Update::Note(note) => self.file.notes.push(note),
            Update::End(ending) => self.file.ending = Some(ending),
        }
    }

    /// Completes a scan, whose sites have come before it.
    pub fn add_scan(&mut self, scan: Scan, bytes: usize) {
        if [scan.tick, scan.iteration, scan.stopped_micros, scan.search_micros].iter().any(|&time| time >= MAX_COUNT) {
            self.damaged += bytes;
        }
        self.file.scans.add(scan);
    }

    /// Sites that the file has not described are left out.
    pub fn add_scanned(&mut self, site: u32, mut found: FreshScan) {
        self.damaged +=
            usize::from([found.held, found.lost].iter().any(|amount| amount.blocks.max(amount.bytes) >= MAX_COUNT));
        let index = |number: u32| self.numbers.index_of(number);
        found.lost_with = found.lost_with.and_then(index);
        if let Some(holder) = &mut found.holder {
            holder.through = holder.through.iter().copied().filter_map(index).collect();
        }
        if let Some(site) = index(site) {
            self.file.scans.add_site(site, found);
        }
    }

    pub fn note(&mut self, topic: Topic, text: String) {
        self.file.notes.push(Note { topic, text });
    }

    pub fn finish(mut self) -> Process {
        self.file.is_damaged = self.damaged != 0 || self.is_out_of_order;
        if self.file.is_damaged {
            let problem = match self.damaged {
                0 => "lacks a block, or has one twice or out of order".to_owned(),
                bytes => format!("is damaged or cut short: {bytes} of its bytes were skipped"),
            };
            self.note(Topic::Gap, format!("{} {problem}. Copy it again if you can", self.file.name));
            // Each scan builds on those before it.
            self.file.scans = Scans::default();
        }
        self.file.scans.sort();
        Process { sites: self.sites.finish(), ..self.file }
    }
}

/// The largest of the figures that analysis adds up.
fn largest_count(update: &Update) -> u64 {
    let of_reading = |reading: &Reading| {
        let (Moment::Tick(at) | Moment::Iteration(at)) = reading.at;
        at.max(reading.bytes).max(reading.blocks)
    };
    match update {
        Update::Reading { reading, .. } | Update::TimedReading { reading, .. } => of_reading(reading),
        Update::Totals { totals, .. } => {
            let counts = [totals.peak_bytes, totals.at_heap_peak, totals.allocations, totals.last_allocation];
            counts.into_iter().fold(of_reading(&totals.live), u64::max)
        }
        Update::Beat { beat, .. } => beat.tick.max(beat.allocations),
        Update::Idle(ticks) => ticks.end,
        Update::Progress(progress) => progress.lost.into_iter().fold(progress.ticks.max(progress.iterations), u64::max),
        Update::FailedRequests { count, .. } => *count,
        Update::Memory(sample) => sample.heap.max(sample.rss).max(sample.pss).max(sample.uptime),
        Update::SharedMappings(mappings) => mappings.iter().map(|each| each.rss.max(each.pss)).max().unwrap_or(0),
        Update::TracerMemory(bytes) => *bytes,
        Update::LargerRequest { .. }
        | Update::SkippedScan(_)
        | Update::Children(_)
        | Update::Slowdown { .. }
        | Update::Note(_)
        | Update::End(_) => 0,
    }
}
