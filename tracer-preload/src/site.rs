//! Finds the site of a call, and tells the supervisor of a new one.

use tracer_common::events::{Frames, NewSite};
use tracer_common::hash::{MIX, mix};
use tracer_common::probe::Probe;
use tracer_common::tally::Context as _;

use crate::arch::Caller;
use crate::ledger::Ledger;
use crate::local::{Local, local};
use crate::python::Reading;
use crate::state::{MEMOS, STATE};
use crate::walk::{self, Memo, Readable, Walked};

/// The key of the site of the call from `caller`. Zero if it cannot be kept.
///
/// Reading a new unwind rule and describing a new site take kilobytes of stack. Where the first try comes upon either, a
/// second starts again on a stack of the library's.
#[inline(always)]
pub fn of_call(ledger: &Ledger, probe: Probe, caller: Caller) -> u64 {
    find::<false>(ledger, probe, caller).unwrap_or_else(|| find_on_own_stack(ledger, probe, caller))
}

#[cold]
#[inline(never)]
fn find_on_own_stack(ledger: &Ledger, probe: Probe, caller: Caller) -> u64 {
    let mut key = 0;
    ledger.on_own_stack(&mut || key = find::<true>(ledger, probe, caller).unwrap_or(0));
    key
}

#[inline(never)]
fn find<const MAY_ADD: bool>(ledger: &Ledger, probe: Probe, caller: Caller) -> Option<u64> {
    let first = ((local() as *const Local as u64).wrapping_mul(MIX) >> 40) as usize;
    let mut index = first;
    loop {
        if let Some(key) = STATE.memos[index % MEMOS].try_with(|memo| walk::<MAY_ADD>(ledger, probe, caller, memo)) {
            return key;
        }
        index += 1;
        if index - first >= MEMOS {
            crate::sys::nap();
        }
    }
}

#[inline(always)]
fn walk<const MAY_ADD: bool>(ledger: &Ledger, probe: Probe, caller: Caller, memo: &mut Memo) -> Option<u64> {
    let (interpreter, salt) = (&ledger.process().python, ledger.process().salt.get());
    let place_of = |address: u64| {
        let place = STATE.cache.place(address ^ salt, |place| {
            if MAY_ADD {
                walk::look_up(ledger.shared().modules_in_use(), address, place);
            }
        });
        (MAY_ADD || place.frame != 0).then_some(place)
    };
    let readable = Readable::new(local(), caller.cursor().sp);
    let (read, hidden) = (|address| readable.word(address), |frame| interpreter.hides(frame));
    let stack = memo.walk(caller.cursor(), salt, place_of, read, hidden)?;
    let hash = mix(stack.hash(), probe.to_bits().into());
    if interpreter.exists() {
        with_python_frames::<MAY_ADD>(ledger, probe, &stack, hash)
    } else {
        site::<MAY_ADD>(ledger, hash, |key| announce(ledger, key, probe, &stack))
    }
}

#[inline(always)]
fn site<const MAY_ADD: bool>(ledger: &Ledger, hash: u64, announce: impl FnOnce(u64) -> bool) -> Option<u64> {
    let hash = hash.wrapping_mul(MIX);
    ledger.find_site(hash).or_else(|| MAY_ADD.then(|| ledger.add_site(hash, announce)))
}

#[inline(never)]
fn with_python_frames<const MAY_ADD: bool>(
    ledger: &Ledger,
    probe: Probe,
    stack: &Walked<'_>,
    native_hash: u64,
) -> Option<u64> {
    let frames = Reading::of_this_thread(ledger, stack);
    let announce = |key| announce(ledger, key, probe, stack);
    match frames.hash() {
        // The interpreter's own frames are then all that there is to show.
        0 => site::<MAY_ADD>(ledger, stack.frames().fold(native_hash, mix), announce),
        hash => site::<MAY_ADD>(ledger, mix(native_hash, hash), |key| frames.send(key) && announce(key)),
    }
}

fn announce(ledger: &Ledger, site: u64, probe: Probe, stack: &Walked<'_>) -> bool {
    let mut frames = stack.frames().peekable();
    let mut depth = 0;
    while frames.peek().is_some() {
        let mut part = Frames { site, first: depth, ..Frames::default() };
        for (slot, frame) in part.frames.iter_mut().zip(frames.by_ref()) {
            *slot = frame;
            part.count += 1;
        }
        depth += part.count;
        if !ledger.send(part) {
            return false;
        }
    }
    let now = ledger.process().now();
    ledger.send(NewSite { site, now, probe: probe.to_bits(), depth: depth as u16, end: stack.end as u16 })
}
