//! Turns the events and counters of one process's sites into records.

use foldhash::HashMap;
use tracer_common::arch::{End, MAX_DEPTH};
use tracer_common::clock;
use tracer_common::event::{self, Event};
use tracer_common::probe::Probe;
use tracer_common::tally::Tally;

use super::catalogue::CATALOGUE;
use super::writer::News;
use crate::recording::{Address, Kind, Moment, NewSite, Reading, StackEnd, Totals, Update};

/// glibc gives a block of this size or more a mapping of its own.
const LARGE_BLOCK: u64 = 128 << 10;

struct Site {
    number: u32,
    kind: Kind,
    /// The innermost frame.
    caller: u64,
    latest: Totals,
    written: Totals,
}

impl Site {
    /// Its live heap, if that is in blocks that probably lie outside the allocator's arenas.
    fn large_blocks(&self) -> u64 {
        let live = self.latest.live;
        if self.kind == Kind::Heap && live.bytes / live.blocks.max(1) >= LARGE_BLOCK { live.bytes } else { 0 }
    }
}

#[derive(Default)]
pub struct Books {
    /// Calls per iteration.
    every: u64,
    /// By the engine's key.
    sites: HashMap<u64, Site>,
    /// Stacks whose last event is still to come.
    stacks: HashMap<u64, Vec<u64>>,
    failures: HashMap<(u32, u64), u64>,
    entries: Vec<News>,
    /// The sites whose latest counters have not been written.
    changed: Vec<u64>,
    /// Live heap in blocks that probably lie outside the allocator's arenas.
    pub large_blocks: u64,
    /// A site whose stretch ended by this value of the clock has not been touched since the last survey.
    pub surveyed_at: u64,
}

impl Books {
    pub fn new(every: u64) -> Self {
        Self { every, ..Self::default() }
    }

    /// What a value of the engine's clock means.
    pub fn moment(&self, now: u64) -> Moment {
        now.checked_sub(clock::CALLS)
            .map_or(Moment::Tick(now), |calls| Moment::Iteration(clock::iteration(calls, self.every)))
    }

    pub fn keys(&self) -> Vec<u64> {
        self.sites.keys().copied().collect()
    }

    /// The innermost frame of a site.
    pub fn caller(&self, key: u64) -> Option<u64> {
        self.sites.get(&key).map(|site| site.caller)
    }

    pub fn push(&mut self, record: Update) {
        self.entries.push(News::Update(record));
    }

    pub fn event(&mut self, kind: event::Kind, event: &Event) {
        let [first, second, third, fourth, ..] = event.words;
        match (kind, self.sites.get(&event.site).map(|site| site.number)) {
            (event::Kind::Frames, None) => {
                let (stack, start) =
                    (self.stacks.entry(event.site).or_default(), (event.detail as usize).min(MAX_DEPTH));
                stack.resize(stack.len().max(start + event::WORDS), 0);
                stack[start..start + event::WORDS].copy_from_slice(&event.words);
            }
            (event::Kind::Site, None) => {
                let mut frames = self.stacks.remove(&event.site).unwrap_or_default();
                frames.truncate(first as usize);
                let end = match second {
                    end if end == End::Complete as u64 => StackEnd::Complete,
                    end if end == End::TooDeep as u64 => StackEnd::TooDeep,
                    _ => StackEnd::Broken,
                };
                let (kind, allocator) =
                    CATALOGUE.of(Probe(event.detail)).map_or((Kind::Heap, ""), |entry| (entry.kind, &entry.name));
                let (number, caller) = (self.sites.len() as u32, frames.first().copied().unwrap_or(0));
                self.sites.insert(
                    event.site,
                    Site { number, kind, caller, latest: Totals::default(), written: Totals::default() },
                );
                self.entries.push(News::Site(NewSite {
                    number,
                    kind,
                    allocator,
                    frames: frames
                        .into_iter()
                        .map(tracer_common::arch::frame_parts)
                        .map(|(module, offset)| Address { module, offset })
                        .collect(),
                    end,
                    born: self.moment(third),
                }));
            }
            (event::Kind::Reading, Some(site)) => {
                let reading =
                    Reading { at: self.moment(first), bytes: second, blocks: third, floor: fourth.min(second) };
                self.push(Update::Reading { site, reading });
            }
            (event::Kind::Grew, Some(site)) => self.push(Update::LargerRequest { site, size: first }),
            (event::Kind::Failed, Some(site)) => *self.failures.entry((site, first)).or_default() += 1,
            _ => {}
        }
    }

    /// A site that has not been touched held at the heap's new peak what it holds now. The others are read next.
    pub fn note_new_peak(&mut self) {
        for (&key, site) in self.sites.iter_mut().filter(|(_, site)| site.kind == Kind::Heap) {
            if site.latest.at_heap_peak != site.latest.live.bytes {
                self.changed.extend((site.latest == site.written).then_some(key));
                site.latest.at_heap_peak = site.latest.live.bytes;
            }
        }
    }

    /// Takes the counters of a heap site from the engine.
    pub fn update_heap(&mut self, key: u64, tally: &Tally, heap_peak: u64) {
        if tally.until.get() > self.surveyed_at && self.sites.get(&key).is_some_and(|site| site.kind == Kind::Heap) {
            self.update(key, tally, tally.share_of_peak(heap_peak), 0);
        }
    }

    pub fn update(&mut self, key: u64, tally: &Tally, at_heap_peak: u64, ended: u64) {
        // A copy that was taken while the process ran may have a free without its allocation.
        let sane = |count: u64| (count as i64).max(0) as u64;
        let (at, bytes) = (self.moment(tally.until.get()), sane(tally.live_bytes()));
        if let Some(site) = self.sites.get_mut(&key) {
            let (was_written, was_large) = (site.latest == site.written, site.large_blocks());
            site.latest = Totals {
                live: Reading { at, bytes, blocks: sane(tally.live_blocks()), floor: tally.floor.get().min(bytes) },
                peak_bytes: tally.peak.get().max(bytes),
                at_heap_peak: sane(at_heap_peak),
                allocations: tally.allocations.get(),
                allocated_bytes: tally.allocated.get(),
                smallest: tally.smallest(),
                ended,
            };
            self.large_blocks = self.large_blocks.wrapping_sub(was_large).wrapping_add(site.large_blocks());
            self.changed.extend((was_written && site.latest != site.written).then_some(key));
        }
    }

    /// All that has changed since the last call. Unless `everything` is set, that leaves out sites that have only
    /// allocated and freed alike, which would otherwise fill a long recording.
    pub fn take(&mut self, everything: bool) -> Vec<News> {
        let held = |totals: &Totals| (totals.live.bytes, totals.live.blocks, totals.peak_bytes, totals.at_heap_peak);
        self.changed.retain(|key| {
            let Some(site) = self.sites.get_mut(key) else { return false };
            if everything || held(&site.latest) != held(&site.written) {
                site.written = site.latest;
                self.entries.push(News::Update(Update::Totals { site: site.number, totals: site.latest }));
            }
            site.latest != site.written
        });
        let failures = self
            .failures
            .drain()
            .map(|((site, size), count)| News::Update(Update::FailedRequests { site, size, count }));
        self.entries.extend(failures);
        std::mem::take(&mut self.entries)
    }
}
