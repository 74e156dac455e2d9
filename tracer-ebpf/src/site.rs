//! Finds the site of a call by walking its stack.
//!
//! The usual walk only hashes. When the hash is new, a second walk sends the frames.

use tracer_common::arch::{Cursor, RETURN_SLOT};
use tracer_common::events::{Frames, NewSite};
use tracer_common::hash::mix;
use tracer_common::ledger::Store as _;
use tracer_common::stack::{End, MAX_DEPTH};
use tracer_common::tally::{Context as _, Loss, Process};

use crate::arch::is_trampoline;
use crate::maps::{self, Cache};
use crate::python;
use crate::repeat::{STOP, hidden_zero, repeat};
use crate::rules::look_up;
use crate::store::Tables;
use crate::thread::{Caller, Thread};

/// What a walk comes to if it does not end by itself. The verifier follows a word more easily than an [`End`].
const UNFINISHED: u64 = End::TooDeep as u64;
/// Stands in for an [`End`] when the ring had no room for the frames.
const UNSENT: u64 = u64::MAX;

struct Walk<'a> {
    cursor: Cursor,
    /// An [`End`], or [`UNSENT`].
    end: u64,
    salt: u64,
    cache: &'a Cache,
    process: &'a Process,
    thread: &'a Thread,
}

/// A walk that hashes its frames.
struct Hashes<'a> {
    walk: Walk<'a>,
    hash: u64,
    /// The same without the frames that Python's would hide.
    shown_hash: u64,
    /// Not zero once a frame has been in Python's interpreter.
    is_in_python: u64,
}

/// A walk that sends its frames.
struct Report<'a> {
    walk: Walk<'a>,
    frames: Frames,
}

/// The key of a call's site. Zero if it cannot be kept.
#[inline(always)]
pub fn site(process: &Process, thread: &mut Thread, caller: &Caller) -> u64 {
    let mut site = hash(process, thread, caller);
    if site == 0 {
        return 0;
    }
    thread.python.walk.hash = 0;
    if thread.hash_beside_python != 0 && process.python.exists() {
        python::find_frame(process, &mut thread.python);
        python::walk(process, &mut thread.python, 0);
    }
    if thread.python.walk.hash != 0 {
        site = mix(thread.hash_beside_python, thread.python.walk.hash) | 1;
    }
    if Tables::of(process).site(site).is_some() {
        return site;
    }
    if thread.python.walk.hash != 0 {
        python::walk(process, &mut thread.python, site);
        if thread.python.walk.is_unsent != 0 {
            return 0;
        }
    }
    report(process, thread, caller, site)
}

/// Of the native frames, or zero if there is no walk. It also sets the thread's `hash_beside_python`.
#[inline(never)]
fn hash(process: &Process, thread: &mut Thread, caller: &Caller) -> u64 {
    extern "C" fn step(_: u64, hashes: &mut Hashes) -> u64 {
        let frame = hashes.walk.advance();
        let python = &hashes.walk.process.python;
        hashes.hash = mix(hashes.hash, frame);
        hashes.is_in_python |= u64::from(python.has(frame));
        if !python.hides(frame) {
            hashes.shown_hash = mix(hashes.shown_hash, frame);
        }
        u64::from(hashes.walk.end != UNFINISHED)
    }
    let Some(zero) = hidden_zero() else { return 0 };
    let Some(walk) = Walk::new(process, thread, caller, zero) else { return 0 };
    let seed = mix(0, process.tag.get() << 32 | u64::from(caller.probe.to_bits()));
    let mut hashes = Hashes { walk, hash: seed, shown_hash: seed, is_in_python: zero };
    repeat(MAX_DEPTH as u32, step, &mut hashes);
    let Hashes { walk: Walk { end, .. }, hash, shown_hash, is_in_python } = hashes;
    thread.hash_beside_python = if is_in_python != 0 || end != End::Complete as u64 { shown_hash | 1 } else { 0 };
    hash | 1
}

#[inline(never)]
fn report(process: &Process, thread: &Thread, caller: &Caller, site: u64) -> u64 {
    extern "C" fn step(index: u64, report: &mut Report) -> u64 {
        let (index, frame) = (index as u32, report.walk.advance());
        let position = index % Frames::CAPACITY as u32;
        report.frames.frames[position as usize] = frame;
        report.frames.first = index - position;
        report.frames.count = position + 1;
        let ended = report.walk.end != UNFINISHED;
        let is_full = position + 1 == Frames::CAPACITY as u32;
        if (ended || is_full) && !send_frames(report.walk.process, &report.frames) {
            report.walk.end = UNSENT;
            return STOP;
        }
        u64::from(ended)
    }
    let tables = Tables::of(process);
    let Some(walk) = hidden_zero().and_then(|zero| Walk::new(process, thread, caller, zero)) else { return 0 };
    let mut report = Report { walk, frames: Frames { site, ..Frames::default() } };
    repeat(MAX_DEPTH as u32, step, &mut report);
    // The counters are made last, so that a site whose stack did not get through is tried again.
    if report.walk.end == UNSENT || !send_site(&report, caller) {
        return 0;
    }
    if !tables.add_site(site) {
        process.lose(Loss::Sites);
        return 0;
    }
    site
}

// An event is made in a function of its own, since a chain of calls has only 512 bytes of stack in all.
// Older kernels round each function's share up to 32 bytes, and by that count this chain has none to spare.
#[inline(never)]
fn send_frames(process: &Process, frames: &Frames) -> bool {
    Tables::of(process).send(*frames)
}

#[inline(never)]
fn send_site(Report { walk, frames }: &Report, caller: &Caller) -> bool {
    Tables::of(walk.process).send(NewSite {
        site: frames.site,
        now: walk.process.now(),
        probe: caller.probe.to_bits(),
        depth: (frames.first + frames.count) as u16,
        end: walk.end as u16,
        shared: 0,
    })
}

impl<'a> Walk<'a> {
    /// `zero` is a [`hidden_zero`].
    #[inline(always)]
    fn new(process: &'a Process, thread: &'a Thread, caller: &Caller, zero: u64) -> Option<Self> {
        thread.stack.clear();
        Some(Self {
            cursor: Cursor::of_caller(caller.return_address, caller.sp, caller.bp).map(|word| word + zero),
            end: UNFINISHED + zero,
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
        if let Err(end) = self.cursor.step(place.rule, |address| self.thread.stack.read(address)) {
            self.end = end as u64;
        }
        place.frame
    }

    #[inline(never)]
    fn undo_return_probe(&mut self) {
        let original = self.thread.replaced_return_address(self.cursor.sp - RETURN_SLOT);
        if original != 0 {
            self.cursor.address = original - 1;
        }
    }
}
