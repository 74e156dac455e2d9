//! Turns the events and the tallies of one process's sites into news for its file.

use foldhash::HashMap;
use tracer_common::calls::Op;
use tracer_common::clock;
use tracer_common::events::{self, FailedRequest, Frames, LargerRequest, SiteEvent};
use tracer_common::probe::Probe;
use tracer_common::stack::{End, MAX_DEPTH};
use tracer_common::tally::Tally;
use tracer_common::unwind::frame_parts;
use zerocopy::{IntoBytes as _, TryFromBytes as _};

use super::early::EarlyReadings;
use super::start_up::StartUp;
use crate::capture::parts::Parts;
use crate::capture::plan::functions::KNOWN_FUNCTIONS;
use crate::capture::python;
use crate::capture::writer::News;
use crate::recording::{ARENA, Address, Amount, Beat, Kind, Moment, NewSite, Reading, StackEnd, Totals, Update};

/// glibc gives a block of this size or more a mapping of its own.
const LARGE_BLOCK: u64 = 128 << 10;

#[derive(Default)]
struct Site {
    /// In the file.
    number: u32,
    kind: Kind,
    /// The number of the object that has its innermost frame.
    calling_object: u32,
    latest: Totals,
    written: Totals,
    /// The engine's clock at the end of the stretch of its last call, and of its last allocation.
    touched_until: u64,
    allocated_until: u64,
    /// The most bytes and the most blocks at any reading.
    most: Amount,
}

impl Site {
    /// Its live heap, if that is in blocks that probably lie outside the allocator's arenas.
    fn large_blocks(&self) -> u64 {
        let live = self.latest.live;
        if self.kind == Kind::Heap && live.bytes / live.blocks.max(1) >= LARGE_BLOCK { live.bytes } else { 0 }
    }

    fn is_written(&self) -> bool {
        self.latest == self.written
    }

    /// Whether more has changed than its counts of allocations.
    fn holds_otherwise(&self) -> bool {
        let held = |totals: &Totals| (totals.live.bytes, totals.live.blocks, totals.peak_bytes, totals.at_heap_peak);
        held(&self.latest) != held(&self.written)
    }
}

/// Requests for one size at one site.
#[derive(PartialEq, Eq, Hash)]
struct Request {
    site: u32,
    size: u64,
}

#[derive(Default)]
pub struct SiteTable {
    calls_per_iteration: u64,
    /// By the engine's key.
    sites: HashMap<u64, Site>,
    /// Stacks whose last event is still to come.
    partial_stacks: Parts<u64>,
    /// How often each has failed since the last news.
    failures: HashMap<Request, u64>,
    news: Vec<News>,
    /// The keys of the sites whose latest counters have not been written.
    unwritten: Vec<u64>,
    large_blocks: u64,
    early: EarlyReadings,
    pub start_up: StartUp,
    pub python: python::Stacks,
    /// The numbers of the sites whose blocks are Python's arenas, in order.
    pub arena_sites: Vec<u32>,
    /// How often a site has held more than ever before.
    pub records: u64,
    /// The number of the engine's library, or zero. Its frames stand between hooked functions and their callers.
    pub own_object: u32,
}

/// The key of the site that has the requests of a call which also makes another handle.
pub fn key_of_requests(site: u64) -> u64 {
    !site
}

impl SiteTable {
    pub fn new(calls_per_iteration: u64) -> Self {
        Self { calls_per_iteration, ..Self::default() }
    }

    /// What a value of the engine's clock means.
    pub fn moment(&self, now: u64) -> Moment {
        match clock::iteration_of(now, self.calls_per_iteration) {
            0 => Moment::Tick(now),
            iteration => Moment::Iteration(iteration),
        }
    }

    /// The boundary at which a stretch ends. One that a tick ends within an iteration lasts to the next iteration.
    fn boundary(&self, until: u64) -> Moment {
        match self.moment(until) {
            Moment::Iteration(iteration) if early_tick(until).is_some() => Moment::Iteration(iteration + 1),
            moment => moment,
        }
    }

    /// Live heap in blocks that probably lie outside the allocator's arenas.
    pub fn large_blocks(&self) -> u64 {
        self.large_blocks
    }

    pub fn calling_object(&self, key: u64) -> Option<u32> {
        self.sites.get(&key).map(|site| site.calling_object)
    }

    /// How often a site had allocated at the last survey.
    pub fn allocations(&self, key: u64) -> u64 {
        self.sites.get(&key).map_or(0, |site| site.latest.allocations)
    }

    /// Puts news in its place among that of the sites.
    pub fn add_news(&mut self, news: News) {
        self.news.push(news);
    }

    pub fn number(&self, key: u64) -> Option<u32> {
        self.sites.get(&key).map(|site| site.number)
    }

    pub fn receive(&mut self, event: SiteEvent) {
        match event {
            SiteEvent::Frames(Frames { site, first, frames, .. }) => {
                self.partial_stacks.add(site, (first as usize).min(MAX_DEPTH), &frames);
            }
            SiteEvent::NewSite(site) => self.add_site(site),
            SiteEvent::Reading(events::Reading { site, at, bytes, blocks, floor }) => {
                self.add_reading(site, at, Reading { at: self.boundary(at), bytes, blocks, floor: floor.min(bytes) });
            }
            SiteEvent::Beat(events::Beat { site, tick, allocations, .. }) => {
                let Some(site) = self.number(site) else { return };
                self.news.push(News::Update(Update::Beat { site, beat: Beat { tick, allocations } }));
            }
            SiteEvent::LargerRequest(LargerRequest { site, size }) => {
                let Some(site) = self.number(site) else { return };
                self.news.push(News::Update(Update::LargerRequest { site, size }));
            }
            SiteEvent::FailedRequest(FailedRequest { site, size }) => {
                let Some(site) = self.number(site) else { return };
                *self.failures.entry(Request { site, size }).or_default() += 1;
            }
        }
    }

    fn add_reading(&mut self, key: u64, until: u64, reading: Reading) {
        let Some(&mut Site { number: site, written, ref mut most, .. }) = self.sites.get_mut(&key) else { return };
        self.records += u64::from(reading.bytes > most.bytes || reading.blocks > most.blocks);
        *most = Amount { blocks: most.blocks.max(reading.blocks), bytes: most.bytes.max(reading.bytes) };
        let ready = match timed(site, until, reading) {
            Some(timed) => {
                self.news.push(timed);
                // A survey can overtake an event.
                [self.early.hold_back(site, reading), self.early.release(site, written.live.at)]
            }
            None => [self.early.release(site, reading.at), Some(reading)],
        };
        self.news.extend(ready.into_iter().flatten().map(|reading| News::Update(Update::Reading { site, reading })));
    }

    fn add_site(&mut self, event: events::NewSite) {
        let packed = self.partial_stacks.take(event.site).iter().take(usize::from(event.depth).min(MAX_DEPTH));
        let mut frames: Vec<Address> =
            packed.map(|&frame| frame_parts(frame)).map(|(module, offset)| Address { module, offset }).collect();
        frames.retain(|frame| frame.module != self.own_object || frame.module == 0);
        // Two threads that meet a site together both describe it.
        if self.sites.contains_key(&event.site) {
            return self.python.forget(event.site);
        }
        let mut end = match End::try_read_from_bytes(event.end.as_bytes()) {
            Ok(End::Complete) => StackEnd::Complete,
            Ok(End::TooDeep) => StackEnd::TooDeep,
            Ok(End::Broken) | Err(_) => StackEnd::Broken,
        };
        let probe = Probe::from_bits(event.probe);
        let function = probe.and_then(|probe| KNOWN_FUNCTIONS.of(probe));
        let (kind, allocator) = function.map_or((Kind::Heap, ""), |function| (function.kind, &function.name));
        self.start_up.add_site(&frames);
        let calling_object = frames.first().map_or(0, |frame| frame.module);
        let (has_python, born) = (self.python.splice(event.site, &mut frames, &mut end), self.moment(event.now));
        self.news.extend(self.python.take_fresh().into_iter().map(News::PythonFrame));
        let mut add = |key: u64, kind: Kind, frames: Vec<Address>| {
            let number = self.sites.len() as u32;
            self.sites.insert(key, Site { number, kind, calling_object, ..Site::default() });
            self.arena_sites.extend((allocator == ARENA).then_some(number));
            self.news.push(News::Site(NewSite { number, kind, allocator, frames, has_python, end, born }));
            self.news.extend(timed(number, event.now, Reading::default()));
        };
        if probe.is_some_and(|probe| probe.op == Op::MakeObjectAndRequest) {
            add(key_of_requests(event.site), Kind::MpiRequest, frames.clone());
        }
        add(event.site, kind, frames);
    }

    /// A site that has not been touched held at the heap's new peak what it holds now. The others are read next.
    pub fn note_new_peak(&mut self) {
        for (&key, site) in self.sites.iter_mut().filter(|(_, site)| site.kind == Kind::Heap) {
            if site.latest.at_heap_peak != site.latest.live.bytes {
                if site.is_written() {
                    self.unwritten.push(key);
                }
                site.latest.at_heap_peak = site.latest.live.bytes;
            }
        }
    }

    /// Takes the engine's tally of a site, unless that is not the heap's and so has its true tally here.
    pub fn update_heap(&mut self, key: u64, tally: &Tally, heap_peak: u64) {
        if self.sites.get(&key).is_some_and(|site| site.kind == Kind::Heap) {
            self.update(
                key,
                tally,
                Totals { at_heap_peak: not_negative(tally.share_of_peak(heap_peak)), ..self.totals(tally) },
            );
        }
    }

    /// `ended` is how many of the site's threads wait to be joined.
    pub fn update_resource(&mut self, key: u64, tally: &Tally, ended: u64) {
        self.update(key, tally, Totals { ended, ..self.totals(tally) });
    }

    fn totals(&self, tally: &Tally) -> Totals {
        let at = self.boundary(tally.until.get());
        let bytes = not_negative(tally.live_bytes());
        Totals {
            live: Reading { at, bytes, blocks: not_negative(tally.live_blocks()), floor: tally.floor.get().min(bytes) },
            peak_bytes: tally.peak.get().max(bytes),
            allocations: tally.allocations.get(),
            allocated_bytes: tally.allocated.get(),
            smallest: tally.smallest(),
            ..Totals::default()
        }
    }

    fn update(&mut self, key: u64, tally: &Tally, totals: Totals) {
        let Some(site) = self.sites.get_mut(&key) else { return };
        let was_written = site.is_written();
        self.large_blocks = self.large_blocks.wrapping_sub(site.large_blocks());
        site.latest = totals;
        site.touched_until = tally.until.get();
        site.allocated_until = tally.allocated_until.get();
        self.large_blocks = self.large_blocks.wrapping_add(site.large_blocks());
        if was_written && !site.is_written() {
            self.unwritten.push(key);
        }
    }

    /// All that has changed since the last call. Unless `everything` is set, that leaves out sites that have only
    /// allocated and freed alike, which would otherwise fill a long recording.
    pub fn take_news(&mut self, everything: bool) -> Vec<News> {
        // The kernel hands tallies over in the order of their hashes. In that of their sites they compress far better.
        self.unwritten.sort_by_cached_key(|key| self.sites.get(key).map(|site| site.number));
        self.unwritten.retain(|key| {
            let Some(site) = self.sites.get_mut(key) else { return false };
            if everything || site.holds_otherwise() {
                site.written = site.latest;
                let (number, totals) = (site.number, site.latest);
                let last_allocation = clock::tick_of(site.allocated_until).unwrap_or(0);
                let released = self.early.release(number, totals.live.at);
                self.news.extend(released.map(|reading| News::Update(Update::Reading { site: number, reading })));
                self.news.extend(timed(number, site.touched_until, totals.live));
                self.news.push(News::Update(Update::Totals { site: number, totals, last_allocation }));
            }
            !site.is_written()
        });
        for (Request { site, size }, count) in self.failures.drain() {
            self.news.push(News::Update(Update::FailedRequests { site, size, count }));
        }
        std::mem::take(&mut self.news)
    }
}

/// The tick in a clock value from the first few iterations, in which both are counted.
fn early_tick(value: u64) -> Option<u64> {
    clock::tick_of(value).filter(|&tick| tick != value)
}

/// A reading of those iterations as a reading by time.
fn timed(site: u32, value: u64, reading: Reading) -> Option<News> {
    let reading = Reading { at: Moment::Tick(early_tick(value)?), ..reading };
    Some(News::Update(Update::TimedReading { site, reading }))
}

/// A tally that was copied while the process ran may have a free without its allocation.
fn not_negative(count: u64) -> u64 {
    (count as i64).max(0) as u64
}
