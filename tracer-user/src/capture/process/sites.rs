//! Turns the events and the tallies of one process's sites into news for its file.

use foldhash::HashMap;
use tracer_common::calls::Op;
use tracer_common::clock;
use tracer_common::events::{self, FailedRequest, LargerRequest, SiteEvent};
use tracer_common::probe::Probe;
use tracer_common::stack::End;
use tracer_common::tally::Tally;
use zerocopy::{IntoBytes as _, TryFromBytes as _};

use super::early::EarlyReadings;
use super::stacks::NewStacks;
use super::start_up::StartUp;
use crate::capture::key_map::KeyMap;
use crate::capture::plan::functions::KNOWN_FUNCTIONS;
use crate::capture::python;
use crate::capture::writer::{Feed, News};
use crate::model::{Address, Beat, CompactTable, Kind, Moment, Reading, StackEnd, Totals, TotalsTable};
use crate::recording::{NewSite, Update};

/// glibc gives a block of this size or more a mapping of its own.
const LARGE_BLOCK: u64 = 128 << 10;

#[derive(Default)]
struct Site {
    kind: Kind,
    unwritten: Change,
    /// The engine's clock at the end of the stretch of its last call.
    touched_until: u64,
    /// The tick that ended the stretch of its last allocation, or zero.
    last_allocation: u32,
}

/// How a site's counts differ from those in the file.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Change {
    #[default]
    None,
    /// It has allocated and freed alike.
    Traffic,
    Holding,
}

/// The sites' numbers in the file, by the engine's keys.
#[derive(Default)]
struct Numbers {
    /// Of the keys 1, 2, 3 and so on, as the preload library gives them.
    in_order: Vec<u32>,
    others: KeyMap,
}

impl Numbers {
    fn get(&self, key: u64) -> Option<u32> {
        self.in_order.get((key as usize).wrapping_sub(1)).copied().or_else(|| self.others.get(key))
    }

    fn insert(&mut self, key: u64, number: u32) {
        if key == self.in_order.len() as u64 + 1 {
            self.in_order.push(number);
        } else {
            self.others.insert(key, number);
        }
    }
}

/// Requests for one size at one site.
#[derive(PartialEq, Eq, Hash)]
struct Request {
    site: u32,
    size: u64,
}

pub struct SiteTable {
    calls_per_iteration: u64,
    numbers: Numbers,
    /// These three are by the site's number. The totals have no times, which would seldom fit their table's narrow rows.
    sites: Vec<Site>,
    totals: TotalsTable,
    /// The most bytes and the most blocks at any reading.
    highest: CompactTable<2>,
    /// For each site of mappings, by its key, the number of the object that has its innermost frame.
    calling_objects: KeyMap,
    stacks: NewStacks,
    /// Room for the stack of a new site.
    frames: Vec<Address>,
    /// How often each has failed since the last news.
    failures: HashMap<Request, u64>,
    pub news: Feed,
    /// The numbers of the sites whose latest counts have not been written.
    unwritten: Vec<u32>,
    large_blocks: u64,
    live_blocks: u64,
    early: EarlyReadings,
    pub start_up: StartUp,
    pub python: python::Stacks,
    /// The keys of the sites whose blocks are Python's arenas.
    pub arena_sites: Vec<u64>,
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
    pub fn new(calls_per_iteration: u64, news: Feed) -> Self {
        Self {
            calls_per_iteration,
            numbers: Numbers::default(),
            sites: Vec::new(),
            totals: TotalsTable::default(),
            highest: CompactTable::default(),
            calling_objects: KeyMap::default(),
            stacks: NewStacks::default(),
            frames: Vec::new(),
            failures: HashMap::default(),
            news,
            unwritten: Vec::new(),
            large_blocks: 0,
            live_blocks: 0,
            early: EarlyReadings::default(),
            start_up: StartUp::default(),
            python: python::Stacks::default(),
            arena_sites: Vec::new(),
            records: 0,
            own_object: 0,
        }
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

    pub fn live_blocks(&self) -> u64 {
        self.live_blocks
    }

    /// Gives back the memory of all sites, whose last changes have been told. Nothing more is heard of them.
    pub fn forget(&mut self) {
        (self.numbers, self.sites, self.totals, self.highest, self.unwritten, self.early, self.python) =
            Default::default();
        self.news.push(News::NoMoreSites);
    }

    pub fn calling_object(&self, key: u64) -> Option<u32> {
        self.calling_objects.get(key)
    }

    /// How often a site had allocated at the last survey.
    pub fn allocations(&self, key: u64) -> u64 {
        self.number(key).map_or(0, |site| self.totals.get(site).allocations)
    }

    pub fn number(&self, key: u64) -> Option<u32> {
        self.numbers.get(key)
    }

    pub fn receive(&mut self, event: SiteEvent) {
        match event {
            SiteEvent::Frames(part) => self.stacks.add_frames(&part),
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
        let Some(site) = self.number(key) else { return };
        let [most_bytes, most_blocks] = self.highest.get(site as usize);
        self.records += u64::from(reading.bytes > most_bytes || reading.blocks > most_blocks);
        self.highest.set(site as usize, [most_bytes.max(reading.bytes), most_blocks.max(reading.blocks)]);
        let ready = match timed(site, until, reading) {
            Some(timed) => {
                self.news.push(timed);
                // A survey can overtake an event.
                let surveyed = self.boundary(self.sites[site as usize].touched_until);
                [self.early.hold_back(site, reading), self.early.release(site, surveyed)]
            }
            None => [self.early.release(site, reading.at), Some(reading)],
        };
        self.news.extend(ready.into_iter().flatten().map(|reading| News::Update(Update::Reading { site, reading })));
    }

    fn add_site(&mut self, event: events::NewSite) {
        let mut frames = std::mem::take(&mut self.frames);
        self.stacks.complete(&event).clone_into(&mut frames);
        frames.retain(|frame| frame.module != self.own_object || frame.module == 0);
        // Two threads that meet a site together both describe it.
        if self.number(event.site).is_some() {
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
        if kind == Kind::Mmap {
            self.calling_objects.insert(event.site, frames.first().map_or(0, |frame| frame.module));
        }
        let (has_python, born) = (self.python.splice(event.site, &mut frames, &mut end), self.moment(event.now));
        self.news.extend(self.python.take_fresh().into_iter().map(News::PythonFrame));
        let mut add = |key: u64, kind: Kind| {
            let number = self.sites.len() as u32;
            self.numbers.insert(key, number);
            self.sites.push(Site { kind, ..Site::default() });
            self.totals.add_site();
            self.highest.push([0; 2]);
            self.arena_sites.extend(probe.is_some_and(|probe| probe.op == Op::MapArena).then_some(key));
            let (own_frames, shared_frames) = self.stacks.split(&frames);
            self.news.push(News::Site(NewSite {
                number,
                kind,
                allocator,
                own_frames,
                shared_frames,
                has_python,
                end,
                born,
            }));
            self.news.extend(timed(number, event.now, Reading::default()));
        };
        if probe.is_some_and(|probe| probe.op == Op::MakeObjectAndRequest) {
            add(key_of_requests(event.site), Kind::MpiRequest);
        }
        add(event.site, kind);
        self.frames = frames;
    }

    /// A site that has not been touched held at the heap's new peak what it holds now. The others are read next.
    pub fn note_new_peak(&mut self) {
        for site in 0..self.sites.len() as u32 {
            let totals = self.totals.get(site);
            if totals.at_heap_peak != totals.live.bytes && self.sites[site as usize].kind == Kind::Heap {
                self.totals.set(site, Totals { at_heap_peak: totals.live.bytes, ..totals });
                self.mark(site, Change::Holding);
            }
        }
    }

    /// Takes the engine's tally of a site, unless that is not the heap's and so has its true tally here.
    pub fn update_heap(&mut self, key: u64, tally: &Tally, heap_peak: u64) {
        if let Some(site) = self.number(key).filter(|&site| self.sites[site as usize].kind == Kind::Heap) {
            let at_heap_peak = not_negative(tally.share_of_peak(heap_peak));
            self.update(site, tally, Totals { at_heap_peak, ..totals_of(tally) });
        }
    }

    /// `ended` is how many of the site's threads wait to be joined.
    pub fn update_resource(&mut self, key: u64, tally: &Tally, ended: u64) {
        if let Some(site) = self.number(key) {
            self.update(site, tally, Totals { ended, ..totals_of(tally) });
        }
    }

    fn update(&mut self, number: u32, tally: &Tally, new: Totals) {
        let (old, site) = (self.totals.get(number), &mut self.sites[number as usize]);
        let touched_until = tally.until.get();
        let was_touched = std::mem::replace(&mut site.touched_until, touched_until) != touched_until;
        site.last_allocation = clock::tick_of(tally.allocated_until.get()).unwrap_or(0) as u32;
        if site.kind == Kind::Heap {
            self.large_blocks =
                self.large_blocks.wrapping_sub(in_large_blocks(old.live)).wrapping_add(in_large_blocks(new.live));
            self.live_blocks = self.live_blocks.wrapping_sub(old.live.blocks).wrapping_add(new.live.blocks);
        }
        if was_touched || new != old {
            self.totals.set(number, new);
            let held = |totals: Totals| [totals.live.bytes, totals.live.blocks, totals.peak_bytes, totals.at_heap_peak];
            self.mark(number, if held(new) == held(old) { Change::Traffic } else { Change::Holding });
        }
    }

    fn mark(&mut self, site: u32, change: Change) {
        let unwritten = &mut self.sites[site as usize].unwritten;
        self.unwritten.extend((*unwritten == Change::None).then_some(site));
        *unwritten = change.max(*unwritten);
    }

    fn write_totals(&mut self, site: u32) {
        let Site { touched_until, last_allocation, .. } = self.sites[site as usize];
        let untimed = self.totals.get(site);
        let live = Reading { at: self.boundary(touched_until), ..untimed.live };
        let totals = Totals { live, last_allocation: last_allocation.into(), ..untimed };
        self.news
            .extend(self.early.release(site, live.at).map(|reading| News::Update(Update::Reading { site, reading })));
        self.news.extend(timed(site, touched_until, live));
        self.news.push(News::Update(Update::Totals { site, totals }));
        self.sites[site as usize].unwritten = Change::None;
    }

    /// Adds to the news all that has changed since the last call. Unless `everything` is set, that leaves out sites that
    /// have only allocated and freed alike, which would otherwise fill a long recording.
    pub fn tell_changes(&mut self, everything: bool) {
        let mut unwritten = std::mem::take(&mut self.unwritten);
        // The kernel hands tallies over in the order of their hashes. In that of their sites they compress far better.
        unwritten.sort_unstable();
        for site in unwritten {
            if everything || self.sites[site as usize].unwritten == Change::Holding {
                self.write_totals(site);
            } else {
                self.unwritten.push(site);
            }
        }
        for (Request { site, size }, count) in self.failures.drain() {
            self.news.push(News::Update(Update::FailedRequests { site, size, count }));
        }
    }
}

fn totals_of(tally: &Tally) -> Totals {
    let (bytes, blocks) = (not_negative(tally.live_bytes()), not_negative(tally.live_blocks()));
    Totals {
        live: Reading { bytes, blocks, floor: tally.floor.get().min(bytes), ..Reading::default() },
        peak_bytes: tally.peak.get().max(bytes),
        allocations: tally.allocations.get(),
        allocated_bytes: tally.allocated.get(),
        smallest: tally.smallest(),
        ..Totals::default()
    }
}

/// A site's live heap, if that is in blocks that probably lie outside the allocator's arenas.
fn in_large_blocks(live: Reading) -> u64 {
    if live.bytes >= LARGE_BLOCK.saturating_mul(live.blocks.max(1)) { live.bytes } else { 0 }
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
