//! Searches the kernel's tables for the module of an address, and for its unwind rule.

use tracer_common::arch::Rule;
use tracer_common::kernel::{PAGE_ROWS, Row, module_key};
use tracer_common::tally::Process;
use tracer_common::unwind::{MODULES, Module, Place};

use crate::maps;
use crate::repeat::{CONTINUE, repeat};

/// Enough halvings for as many rows as the map holds.
const SEARCH_STEPS: u32 = 26;

/// Fills in `place`, unless `address` is in no module.
#[inline(never)]
pub fn look_up(process: &Process, address: u64, place: &mut Place) {
    if let Some(module) = module_of(process, address) {
        *place = module.place(address, rule_of(module, address));
    }
}

#[inline(always)]
fn module_of(process: &Process, address: u64) -> Option<&'static Module> {
    struct Search {
        tag: u64,
        address: u64,
        /// Of the last module that was tried.
        key: u64,
    }
    #[inline(always)]
    fn tried(search: &Search) -> Option<&'static Module> {
        // SAFETY: the entry is only read, and a replaced one stays valid until this program ends.
        unsafe { maps::MODULES.get(search.key) }.filter(|module| module.contains(search.address))
    }
    extern "C" fn try_next(index: u64, search: &mut Search) -> u64 {
        search.key = module_key(search.tag, index as u32);
        u64::from(tried(search).is_some())
    }
    let mut search = Search { tag: process.tag.get(), address, key: u64::MAX };
    repeat(process.modules.get().min(MODULES as u64) as u32, try_next, &mut search);
    tried(&search)
}

#[inline(always)]
fn rule_of(module: &Module, address: u64) -> Rule {
    struct Search {
        /// A row that is known to start at or before `offset`.
        row: u64,
        /// The row after the module's last.
        end: u64,
        offset: u64,
    }
    extern "C" fn halve(index: u64, search: &mut Search) -> u64 {
        let next = search.row + (1 << (SEARCH_STEPS - 1) >> (index & 31));
        if next < search.end && row(next).is_some_and(|row| u64::from(row.offset) <= search.offset) {
            search.row = next;
        }
        CONTINUE
    }
    let offset = address.wrapping_sub(module.bias.get());
    let mut search = Search { row: module.rules_start.get(), end: module.rules_end.get(), offset };
    repeat(SEARCH_STEPS, halve, &mut search);
    match row(search.row) {
        Some(row) if search.row < search.end => row.rule,
        _ => Rule::UNKNOWN,
    }
}

#[inline(always)]
fn row(index: u64) -> Option<&'static Row> {
    // SAFETY: pages are never removed, and rows are only ever added to one.
    let page = unsafe { maps::ROWS.get((index / PAGE_ROWS as u64) as u32) }?;
    page.get(core::hint::black_box(index % PAGE_ROWS as u64) as usize)
}
