//! Finds the site of a call, and tells the supervisor of a new one.

use tracer_common::events::{Frames, NewSite};
use tracer_common::hash::{MIX, mix};
use tracer_common::probe::Probe;
use tracer_common::tally::Context as _;

use crate::arch::Caller;
use crate::ledger::Ledger;
use crate::local::{Local, local};
use crate::state::{MEMOS, STATE};
use crate::walk::{self, Walked};

/// The key of the site of the call from `caller`. Zero if it cannot be kept.
#[inline(always)]
pub fn of_call(ledger: &Ledger, probe: Probe, caller: Caller) -> u64 {
    let (local, salt) = (local(), ledger.process().salt.get());
    let place_of = |address: u64| {
        STATE.cache.place(address ^ salt, |place| walk::look_up(ledger.shared().modules_in_use(), address, place))
    };
    let mut index = ((local as *const Local as u64).wrapping_mul(MIX) >> 40) as usize;
    loop {
        let found = STATE.memos[index % MEMOS].try_with(|memo| {
            let stack = memo.walk(caller.cursor(), salt, place_of, |address| walk::read(local, address));
            let hash = mix(stack.hash(), probe.to_bits().into()).wrapping_mul(MIX);
            ledger.find_site(hash).unwrap_or_else(|| ledger.add_site(hash, |key| announce(ledger, key, probe, &stack)))
        });
        match found {
            Some(key) => return key,
            None => index += 1,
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
