//! Finds the site of a call by walking its stack.
//!
//! The usual walk only hashes. When the hash is new, a second walk sends the frames.

use core::ffi::c_void;

use aya_ebpf::helpers::generated::bpf_loop;
use tracer_common::arch::{Cursor, End, MAX_DEPTH, MODULES, Place, Rule, mix};
use tracer_common::event::{Event, Kind, WORDS};
use tracer_common::kernel::{PAGE_ROWS, SLOTS};
use tracer_common::ledger::Store as _;
use tracer_common::tally::{Context as _, Loss, Process};

use crate::calls::{Call, Thread};
use crate::maps;
use crate::store::Tables;
use crate::x86_64::is_trampoline;

/// Enough halvings for as many rows as the map holds.
const SEARCH_STEPS: u32 = 26;

pub const CONTINUE: u64 = 0;
pub const STOP: u64 = 1;

pub type Cache = tracer_common::arch::Cache<{ 1 << 15 }>;

/// Calls `step` with 0, 1, ... until it returns [`STOP`] or has run `limit` times.
#[inline(always)]
pub fn repeat<T>(limit: u32, step: extern "C" fn(u64, &mut T) -> u64, state: &mut T) {
    // SAFETY: the callback has the signature that the helper expects, and `state` outlives the call.
    unsafe { bpf_loop(limit, step as *mut c_void, (state as *mut T).cast(), 0) };
}

struct Walk<'a> {
    cursor: Cursor,
    hash: u64,
    /// An [`End`].
    end: u64,
    salt: u64,
    cache: &'a Cache,
    process: &'a Process,
    thread: &'a Thread,
}

/// A walk that sends its frames.
struct Report<'a> {
    walk: Walk<'a>,
    event: Event,
}

/// The key of the site of `call`, which has just returned with `bp` in its register. Zero if it cannot be kept.
#[inline(always)]
pub fn site(process: &Process, thread: &Thread, call: &Call, bp: u64) -> u64 {
    let site = hash(process, thread, call, bp);
    if site == 0 || Tables::of(process).tally(site).is_some() { site } else { report(process, thread, call, bp, site) }
}

#[inline(never)]
fn hash(process: &Process, thread: &Thread, call: &Call, bp: u64) -> u64 {
    extern "C" fn step(_: u64, walk: &mut Walk) -> u64 {
        let frame = walk.advance();
        walk.hash = mix(walk.hash, frame);
        u64::from(walk.end != End::TooDeep as u64)
    }
    let Some(mut walk) = Walk::new(process, thread, call, bp) else { return 0 };
    repeat(MAX_DEPTH as u32, step, &mut walk);
    walk.hash | 1
}

#[inline(never)]
fn report(process: &Process, thread: &Thread, call: &Call, bp: u64, site: u64) -> u64 {
    extern "C" fn step(index: u64, report: &mut Report) -> u64 {
        let (index, frame) = (index as u32, report.walk.advance());
        let position = index % WORDS as u32;
        report.event.words[position as usize] = frame;
        (report.event.detail, report.event.count) = (index - position, position as u16 + 1);
        let ended = report.walk.end != End::TooDeep as u64;
        if (ended || position == WORDS as u32 - 1) && !Tables::of(report.walk.process).send(&report.event) {
            report.walk.end = 0;
            return STOP;
        }
        u64::from(ended)
    }
    let tables = Tables::of(process);
    let Some(walk) = Walk::new(process, thread, call, bp) else { return 0 };
    let mut report = Report { walk, event: Event::new(Kind::Frames, process.tag.get(), site, [0; 4]) };
    repeat(MAX_DEPTH as u32, step, &mut report);
    let event = &mut report.event;
    event.words[0] = u64::from(event.detail) + u64::from(event.count);
    (event.words[1], event.words[2]) = (report.walk.end, process.now());
    (event.kind, event.detail) = (Kind::Site as u16, call.probe.0);
    // The counters are made last, so that a site whose stack did not get through is tried again.
    if report.walk.end == 0 || !tables.send(event) {
        return 0;
    }
    if !tables.add_site(site) {
        process.lose(Loss::Sites);
        return 0;
    }
    site
}

impl<'a> Walk<'a> {
    #[inline(always)]
    fn new(process: &'a Process, thread: &'a Thread, call: &Call, bp: u64) -> Option<Self> {
        thread.window.clear();
        Some(Self {
            cursor: Cursor::new(call.return_address, call.sp + 8, bp),
            hash: mix(0, process.tag.get() << 32 | u64::from(call.probe.0)),
            end: End::TooDeep as u64,
            salt: process.salt.get(),
            cache: maps::CACHE.get(0)?,
            process,
            thread,
        })
    }

    /// Returns the current frame and moves to its caller, or sets `end`.
    #[inline(always)]
    fn advance(&mut self) -> u64 {
        if is_trampoline(self.cursor.address.wrapping_add(1)) {
            self.undo_return_probe();
        }
        let address = self.cursor.address;
        let place = self.cache.place(address ^ self.salt, |place| look_up(self.process, address, place));
        if let Err(end) = self.cursor.step(place.rule, |address| self.thread.window.read(address)) {
            self.end = end as u64;
        }
        place.frame
    }

    #[inline(never)]
    fn undo_return_probe(&mut self) {
        let original = self.thread.replaced_return_address(self.cursor.sp - 8);
        if original != 0 {
            self.cursor.address = original - 1;
        }
    }
}

struct Search {
    /// First the key of the module to try, then the row that is known to start at or before `target`.
    at: u64,
    /// The row after the object's last.
    end: u64,
    target: u64,
}

#[inline(always)]
fn row(index: u64) -> Option<&'static tracer_common::kernel::Row> {
    // SAFETY: pages are never removed, and rows are only ever added to one.
    let page = unsafe { maps::ROWS.get((index / PAGE_ROWS as u64) as u32) }?;
    page.get(core::hint::black_box(index % PAGE_ROWS as u64) as usize)
}

#[inline(never)]
fn look_up(process: &Process, address: u64, place: &mut Place) {
    extern "C" fn find_module(index: u64, search: &mut Search) -> u64 {
        search.end = search.at | u64::from(index as u32);
        // SAFETY: the entry is only read, and a replaced one stays valid until this program ends.
        u64::from(unsafe { maps::MODULES.get(search.end) }.is_some_and(|module| module.contains(search.target)))
    }
    extern "C" fn halve(index: u64, search: &mut Search) -> u64 {
        let next = search.at + (1 << (SEARCH_STEPS - 1) >> (index & 31));
        if next < search.end && row(next).is_some_and(|row| u64::from(row.offset) <= search.target) {
            search.at = next;
        }
        CONTINUE
    }
    let mut search = Search { at: (process.tag.get() % SLOTS as u64) << 32, end: u64::MAX, target: address };
    repeat(process.modules.get().min(MODULES as u64) as u32, find_module, &mut search);
    // SAFETY: as above.
    let Some(module) = unsafe { maps::MODULES.get(search.end) }.filter(|module| module.contains(address)) else {
        return;
    };
    let first = module.unwind[0].get();
    search = Search { at: first, end: first + module.unwind[1].get(), target: address.wrapping_sub(module.bias.get()) };
    repeat(SEARCH_STEPS, halve, &mut search);
    let found = row(search.at).filter(|_| search.at < search.end);
    *place = module.place(address, found.map_or(Rule::UNKNOWN, |row| row.rule));
}
