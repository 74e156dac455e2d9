//! Live mappings as ranges, which `munmap` can shorten or split.

use std::collections::BTreeMap;

use tracer_common::arch::PAGE;
use tracer_common::calls::MappingOp;
use tracer_common::events::MappingCall;
use tracer_common::tally::Amount;
use zerocopy::try_transmute;

use super::accounts::{Accounts, ONE};
use crate::capture::os::{Proc, maps};

/// `MAP_FAILED`.
pub const FAILED: u64 = u64::MAX;

/// Whether the call reserves room as glibc does for a thread's heap: this size, or twice that to align it. A thread's first
/// `free` can do so, and nothing else shows that the call is the allocator's.
pub fn reserves_a_heap(call: &MappingCall) -> bool {
    const HEAP_BYTES: u64 = 64 << 20;
    let [_, size, protection] = call.arguments;
    call.op == MappingOp::Mmap as u64
        && protection == libc::PROT_NONE as u64
        && [HEAP_BYTES, 2 * HEAP_BYTES].contains(&size)
}

#[derive(Clone, Copy)]
struct Mapping {
    /// The one that was asked for, not yet rounded up to a page.
    end: u64,
    site: u64,
}

/// By their starts.
#[derive(Default)]
pub struct Mappings(BTreeMap<u64, Mapping>);

impl Mappings {
    /// What a call with no site maps is not counted, but it still replaces what was there.
    pub fn apply(&mut self, accounts: &mut Accounts, call: &MappingCall, proc: &Proc) {
        let Ok::<MappingOp, _>(op) = try_transmute!(call.op) else { return };
        let [address, size, new_size] = call.arguments;
        let succeeded = call.result != FAILED;
        match op {
            MappingOp::Mmap => self.add(accounts, call, size),
            MappingOp::Mremap => {
                if succeeded {
                    self.cut(accounts, address, size);
                }
                self.add(accounts, call, new_size);
            }
            MappingOp::Shmat => {
                // The call does not say how large the segment is. If it has been detached already, it counts for a page.
                let segment = maps::ranges(proc).into_iter().find(|range| range.start == call.result);
                self.add(accounts, call, segment.map_or(PAGE, |range| range.end - range.start));
            }
            MappingOp::Munmap if succeeded => self.cut(accounts, address, size),
            MappingOp::Shmdt if succeeded => {
                self.cut(accounts, address, self.0.get(&address).map_or(0, |segment| segment.end - address));
            }
            MappingOp::Munmap | MappingOp::Shmdt => {}
        }
    }

    fn add(&mut self, accounts: &mut Accounts, call: &MappingCall, size: u64) {
        let MappingCall { site, result: start, .. } = *call;
        if start == FAILED {
            accounts.fail(site, size);
            return;
        }
        self.cut(accounts, start, size);
        if site != 0 {
            self.0.insert(start, Mapping { end: start.saturating_add(size), site });
            accounts.add(site, Amount { bytes: size, blocks: 1 });
        }
    }

    fn cut(&mut self, accounts: &mut Accounts, start: u64, size: u64) {
        let Some(end) = size.checked_next_multiple_of(PAGE).and_then(|size| start.checked_add(size)) else { return };
        if size == 0 || !start.is_multiple_of(PAGE) {
            return;
        }
        let touched = self.0.range(..end).rev().take_while(|(_, mapping)| mapping.end > start);
        let touched: Vec<(u64, Mapping)> = touched.map(|(&from, &mapping)| (from, mapping)).collect();
        for (from, mapping) in touched {
            self.0.remove(&from);
            let (keeps_head, keeps_tail) = (from < start, end < mapping.end);
            if keeps_head {
                self.0.insert(from, Mapping { end: start, ..mapping });
            }
            if keeps_tail {
                self.0.insert(end, mapping);
            }
            let bytes = mapping.end.min(end) - from.max(start);
            accounts.remove(mapping.site, Amount { bytes, blocks: u64::from(!keeps_head && !keeps_tail) });
            if keeps_head && keeps_tail {
                accounts.add(mapping.site, ONE);
            }
        }
    }
}
