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
use crate::walk::{self, Walked};

/// The key of the site of the call from `caller`. Zero if it cannot be kept.
#[inline(always)]
pub fn of_call(ledger: &Ledger, probe: Probe, caller: Caller) -> u64 {
    let (local, salt) = (local(), ledger.process().salt.get());
    let interpreter = &ledger.process().python;
    let place_of = |address: u64| {
        STATE.cache.place(address ^ salt, |place| walk::look_up(ledger.shared().modules_in_use(), address, place))
    };
    let mut index = ((local as *const Local as u64).wrapping_mul(MIX) >> 40) as usize;
    loop {
        let found = STATE.memos[index % MEMOS].try_with(|memo| {
            let (read, hidden) = (|address| walk::read(local, address), |frame| interpreter.hides(frame));
            let stack = memo.walk(caller.cursor(), salt, place_of, read, hidden);
            let hash = mix(stack.hash(), probe.to_bits().into());
            if interpreter.exists() {
                with_python_frames(ledger, probe, &stack, hash)
            } else {
                find_or_add(ledger, hash, |key| announce(ledger, key, probe, &stack))
            }
        });
        match found {
            Some(key) => return key,
            None => index += 1,
        }
    }
}

#[inline(always)]
fn find_or_add(ledger: &Ledger, hash: u64, announce: impl FnOnce(u64) -> bool) -> u64 {
    let hash = hash.wrapping_mul(MIX);
    ledger.find_site(hash).unwrap_or_else(|| ledger.add_site(hash, announce))
}

#[inline(never)]
fn with_python_frames(ledger: &Ledger, probe: Probe, stack: &Walked<'_>, native_hash: u64) -> u64 {
    let frames = Reading::of_this_thread(ledger, stack);
    match frames.hash() {
        // The interpreter's own frames are then all that there is to show.
        0 => find_or_add(ledger, stack.frames().fold(native_hash, mix), |key| announce(ledger, key, probe, stack)),
        hash => {
            find_or_add(ledger, mix(native_hash, hash), |key| frames.send(key) && announce(ledger, key, probe, stack))
        }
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
