//! Finds the site of a call by walking its stack, as little of it as possible.
//!
//! A thread's outer frames seldom change between two allocations. The last walk is kept, and once the new one
//! reaches a frame of it, the rest is only compared with the stack.

use gimli::{BaseAddresses, EhFrame, EhFrameHdr, LittleEndian, UnwindContext, UnwindSection as _};
use tracer_common::arch::cfi::{self, Storage};
use tracer_common::arch::{Base, Cursor, End, MAX_DEPTH, MIX, Module, Place, Rule, mix};
use tracer_common::event::{Event, Kind, WORDS};
use tracer_common::probe::Probe;
use tracer_common::tally::Context as _;

use crate::arch::{Caller, Local, is_ours, local, sys};
use crate::session::STATE;
use crate::store::Ledger;

/// How many walks are kept. Threads pick one by a hash, and any is safe to use.
pub const MEMOS: usize = 256;

/// Readable addresses nearer together than this are taken to be on one stack.
const STACK_SPAN: u64 = 16 << 20;

/// Stands for a frame of this library, which is left out of stacks.
const OURS: u64 = u64::MAX;

#[derive(Clone, Copy)]
struct Frame {
    sp: u64,
    address: u64,
    frame: u64,
    /// Of this frame and all outside it. While the walk is under way, whether the frame's size is fixed.
    hash: u64,
}

pub struct Memo {
    salt: u64,
    /// How many of the outermost frames have fixed sizes, and so stand or fall with their return addresses.
    reusable: usize,
    /// The last walk, outermost first.
    frames: [Frame; MAX_DEPTH],
    /// The frames of this walk that differ, innermost first.
    fresh: [Frame; MAX_DEPTH],
}

/// The key of the site of the call from `caller`. Zero if it cannot be kept.
#[inline(always)]
pub fn site(ledger: &Ledger, probe: Probe, caller: Caller) -> u64 {
    let mut index = ((local() as *const Local as u64).wrapping_mul(MIX) >> 40) as usize;
    loop {
        let found = STATE.memos[index % MEMOS].try_with(|memo| {
            let (depth, end) = memo.walk(ledger, caller.cursor());
            let hash = mix(memo.frames[depth - 1].hash, probe.0.into()).wrapping_mul(MIX);
            match ledger.find_site(hash) {
                0 => ledger.add_site(hash, |key| announce(ledger, key, probe, &memo.frames[..depth], end)),
                key => key,
            }
        });
        match found {
            Some(key) => return key,
            None => index += 1,
        }
    }
}

fn announce(ledger: &Ledger, key: u64, probe: Probe, frames: &[Frame], end: End) -> bool {
    let mut event = Event::new(Kind::Frames, ledger.process().tag.get(), key, [0; 4]);
    let mut frames = frames.iter().rev().map(|frame| frame.frame).filter(|&frame| frame != OURS).peekable();
    let mut depth = 0;
    while frames.peek().is_some() {
        (event.detail, event.count) = (depth, 0);
        for frame in frames.by_ref().take(WORDS) {
            event.words[usize::from(event.count)] = frame;
            event.count += 1;
        }
        depth += u32::from(event.count);
        if !ledger.send(&event) {
            return false;
        }
    }
    let site = Event::new(Kind::Site, event.ledger, key, [depth.into(), end as u64, ledger.process().now(), 0]);
    ledger.send(&Event { detail: probe.0, ..site })
}

impl Memo {
    /// Leaves the stack in `frames`, and returns its depth and how it ends.
    #[inline(always)]
    fn walk(&mut self, ledger: &Ledger, mut cursor: Cursor) -> (usize, End) {
        let (local, salt) = (local(), ledger.process().salt.get());
        let mut kept = if core::mem::replace(&mut self.salt, salt) == salt { self.reusable.min(MAX_DEPTH) } else { 0 };
        let mut fresh = 0;
        let end = loop {
            while kept > 0 && self.frames[kept - 1].sp < cursor.sp {
                kept -= 1;
            }
            if kept > 0 && (self.frames[kept - 1].sp, self.frames[kept - 1].address) == (cursor.sp, cursor.address) {
                // Each word is read only after all inside it have matched, so the full walk would read it too.
                let changed = |frame: &Frame| read(local, frame.sp - 8).wrapping_sub(1) != frame.address;
                match self.frames[..kept - 1].iter().rposition(changed) {
                    None if kept + fresh <= MAX_DEPTH => break End::Complete,
                    differs => kept = differs.unwrap_or(0),
                }
            }
            if fresh == MAX_DEPTH {
                kept = 0;
                break End::TooDeep;
            }
            let Cursor { sp, address, .. } = cursor;
            let place = STATE.cache.place(address ^ salt, |place| look_up(ledger, address, place));
            let fixed = place.rule.is(Base::Sp) || place.rule.is(Base::Outermost);
            self.fresh[fresh] = Frame { sp, address, frame: place.frame, hash: fixed.into() };
            fresh += 1;
            if let Err(end) = cursor.step(place.rule, |address| read(local, address)) {
                kept = 0;
                break end;
            }
        };
        let mut hash = if kept == 0 { 0 } else { self.frames[kept - 1].hash };
        let mut fixed = end == End::Complete;
        self.reusable = kept;
        for (slot, frame) in self.frames[kept..].iter_mut().zip(self.fresh[..fresh].iter().rev()) {
            hash = if frame.frame == OURS { hash } else { mix(hash, frame.frame) };
            fixed &= frame.hash != 0;
            self.reusable += usize::from(fixed);
            *slot = Frame { hash, ..*frame };
        }
        (kept + fresh, end)
    }
}

/// The word at `address`, or zero. Wrong unwind information must not crash the job, so the kernel is asked about
/// any address beyond the part of the stack that has been read before.
#[inline(always)]
fn read(local: &Local, address: u64) -> u64 {
    #[cold]
    fn extend(readable: &[core::cell::Cell<u64>; 2], address: u64) -> bool {
        if !sys::is_readable(address) {
            return false;
        }
        let (page, last_word) = (address & !(sys::PAGE - 1), (address | (sys::PAGE - 1)) - 7);
        let (start, end) = (readable[0].get().min(page), readable[1].get().max(last_word));
        let (start, end) = if end - start < STACK_SPAN { (start, end) } else { (page, last_word) };
        readable[0].set(start);
        readable[1].set(end);
        true
    }
    if (address > local.readable[0].get() && address <= local.readable[1].get()) || extend(&local.readable, address) {
        // SAFETY: it is on a page that the kernel could read, or between two such pages of one stack.
        unsafe { (address as *const u64).read_unaligned() }
    } else {
        0
    }
}

#[cold]
#[inline(never)]
fn look_up(ledger: &Ledger, address: u64, place: &mut Place) {
    let mut modules = ledger.shared().modules.iter().take(ledger.process().modules.get() as usize);
    if let Some(module) = modules.find(|module| module.contains(address)) {
        *place = module.place(address, rule(module, address).unwrap_or(Rule::UNKNOWN));
        if is_ours(address) {
            place.frame = OURS;
        }
    }
}

/// Reads the rule for `address` from the module's unwind information, which the loader has mapped.
fn rule(module: &Module, address: u64) -> Option<Rule> {
    let (header, limit) = (module.unwind[0].get(), module.unwind[1].get());
    let from = |start: u64| {
        // SAFETY: the range is in one segment of a loaded object, and is still mapped.
        (start < limit && sys::is_readable(start))
            .then(|| unsafe { core::slice::from_raw_parts(start as *const u8, (limit - start) as usize) })
    };
    let bases = BaseAddresses::default().set_eh_frame_hdr(header);
    let header = EhFrameHdr::new(from(header)?, LittleEndian).parse(&bases, 8).ok()?;
    let start = header.eh_frame_ptr().direct().ok()?;
    let (section, bases, table) =
        (EhFrame::new(from(start)?, LittleEndian), bases.set_eh_frame(start), header.table()?);
    let entry = |address| table.fde_for_address(&section, &bases, address, EhFrame::cie_from_offset).ok();
    let Some(function) = entry(address) else {
        // The same answer as in the probes' tables: padding between two functions ends a stack.
        return entry(address + 1).and(entry(address - cfi::PADDING + 1)).map(|_| Rule::OUTERMOST);
    };
    let mut context = UnwindContext::<usize, Storage>::new_in();
    let row = function.unwind_info_for_address(&section, &bases, &mut context, address).ok()?;
    Some(cfi::rule(&section, row, function.is_signal_trampoline()))
}
