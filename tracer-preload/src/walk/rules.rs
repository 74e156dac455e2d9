//! Reads unwind rules from the tables that the loader has mapped.

use gimli::{BaseAddresses, EhFrame, EhFrameHdr, LittleEndian, UnwindContext, UnwindSection as _};
use tracer_common::arch::Rule;
use tracer_common::arch::cfi::{self, Storage};
use tracer_common::unwind::{Module, Place};

use super::OURS;
use crate::own_code::is_ours;
use crate::sys;

/// Fills in `place`, unless `address` is in none of `modules`.
#[cold]
#[inline(never)]
pub fn look_up(modules: &[Module], address: u64, place: &mut Place) {
    if let Some(module) = modules.iter().find(|module| module.contains(address)) {
        *place = module.place(address, rule(module, address).unwrap_or(Rule::UNKNOWN));
        if is_ours(address) {
            place.frame = OURS;
        }
    }
}

fn rule(module: &Module, address: u64) -> Option<Rule> {
    let (header, limit) = (module.rules_start.get(), module.rules_end.get());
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
