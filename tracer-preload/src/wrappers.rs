//! The allocator's functions: pass the call on, and tell the ledger.

use tracer_common::ledger::{self, ADDRESS_SPACE, Request};
use tracer_common::probe::{Probe, op};

use crate::arch::{Caller, Gated, is_ours, local};
use crate::next::{self, Next};
use crate::session::{self, STATE};
use crate::{sampling, stack};

/// Defines wrappers. The numbers are places in [`tracer_common::preload::WRAPPED`].
macro_rules! wrap {
    ($($name:ident: $number:literal, $op:ident, $next:ident;)*) => {$(
        #[inline(never)]
        pub unsafe extern "C" fn $name(a: u64, b: u64, c: u64, caller: Caller) -> u64 {
            // SAFETY: the arguments are the program's own.
            unsafe { allocate(Probe::new(op::$op, 0, $number), &next::$next, [a, b, c], caller) }
        }
    )*};
}

wrap! {
    counted_malloc: 0, MALLOC, MALLOC;
    calloc: 1, CALLOC, CALLOC;
    memalign: 4, MEMALIGN, MEMALIGN;
    aligned_alloc: 5, MEMALIGN, ALIGNED_ALLOC;
    posix_memalign: 6, POSIX_MEMALIGN, POSIX_MEMALIGN;
    valloc: 7, MALLOC, VALLOC;
    pvalloc: 8, MALLOC, PVALLOC;
}

/// A block that sampling passes over is left to the allocator by a jump, with no frame of ours around the call.
pub unsafe extern "C" fn malloc(size: u64, b: u64, c: u64, caller: Caller) -> u64 {
    let countdown = &local().countdown;
    // SAFETY: the arguments are the program's own.
    unsafe {
        match next::MALLOC.resolved() {
            Some(next) if countdown.get() > size && STATE.may_jump(caller.return_address()) => {
                countdown.set(countdown.get() - size);
                next(size, b, c)
            }
            _ => counted_malloc(size, b, c, caller),
        }
    }
}

pub unsafe extern "C" fn realloc(block: u64, size: u64, _: u64, caller: Caller) -> u64 {
    // SAFETY: the arguments are the program's own.
    unsafe { resize(2, block, size, caller) }
}

/// An overflowing product becomes a size that `realloc` refuses with `ENOMEM`, as `reallocarray` must.
pub unsafe extern "C" fn reallocarray(block: u64, count: u64, size: u64, caller: Caller) -> u64 {
    // SAFETY: the arguments are the program's own.
    unsafe { resize(3, block, count.saturating_mul(size), caller) }
}

#[inline(always)]
unsafe fn resize(function: u32, block: u64, size: u64, caller: Caller) -> u64 {
    let early = next::early_bytes(block);
    let old = if early == 0 { block } else { 0 };
    // SAFETY: the arguments are the program's own, and the copy stays within the arena and the new block.
    unsafe {
        let result = allocate(Probe::new(op::REALLOC, 0, function), &next::REALLOC, [old, size, 0], caller);
        if early != 0 && result != 0 {
            core::ptr::copy(block as *const u8, result as *mut u8, early.min(size as usize));
        }
        result
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn free(block: u64) {
    #[inline(never)]
    unsafe extern "C" fn counted_free(block: u64) {
        if next::early_bytes(block) == 0 {
            forget(block);
            // SAFETY: the argument is the program's own.
            unsafe { next::FREE.get()(block, 0, 0) };
        }
    }
    // SAFETY: the argument is the program's own.
    unsafe {
        match next::FREE.resolved() {
            Some(next) if !STATE.filter.may_hold(block) && next::early_bytes(block) == 0 => _ = next(block, 0, 0),
            _ => counted_free(block),
        }
    }
}

#[inline(always)]
fn forget(block: u64) {
    if STATE.filter.may_hold(block) {
        session::if_open(|ledger| ledger::free(ledger, block));
    }
}

#[inline(always)]
unsafe fn allocate(probe: Probe, next: &Next, arguments: [u64; 3], caller: Caller) -> u64 {
    let request = begin(probe, arguments);
    // SAFETY: the caller passes the program's own arguments.
    let result = unsafe { next.get()(arguments[0], arguments[1], arguments[2]) };
    finish(probe, &request, block(probe, arguments[0], result), caller);
    result
}

pub extern "C" fn before_gate(call: &mut Gated) {
    let [a, b, c, _] = call.arguments;
    if call.probe.op() == op::FREE {
        forget(a);
    } else if !is_ours(call.caller.return_address()) {
        let request = call.request.write(begin(call.probe, [a, b, c]));
        // A request for all of the address space will throw, and never come back here.
        if call.probe.op() == op::NEW && a >= ADDRESS_SPACE {
            finish(call.probe, request, 0, call.caller);
        }
    }
}

pub extern "C" fn after_gate(call: &mut Gated, result: u64) {
    if call.probe.op() != op::FREE && !is_ours(call.caller.return_address()) {
        // SAFETY: `before_gate` wrote it under the same condition.
        let request = unsafe { call.request.assume_init_ref() };
        if !(call.probe.op() == op::NEW && request.size >= ADDRESS_SPACE) {
            finish(call.probe, request, block(call.probe, call.arguments[0], result), call.caller);
        }
    }
}

/// The address of the new block, given the function's first argument and its result.
#[inline(always)]
fn block(probe: Probe, first: u64, result: u64) -> u64 {
    match probe.op() {
        // SAFETY: the allocator has just written there.
        op::POSIX_MEMALIGN if result as u32 == 0 => unsafe { *(first as *const u64) },
        op::POSIX_MEMALIGN => 0,
        _ => result,
    }
}

#[inline(always)]
fn begin(probe: Probe, arguments: [u64; 3]) -> Request {
    local().last_block.set(0);
    let mut request = Request::new(probe.op(), arguments);
    if request.address != 0 && STATE.filter.may_hold(request.address) {
        session::if_open(|ledger| request.begin(ledger));
    }
    request
}

#[inline(always)]
fn finish(probe: Probe, request: &Request, block: u64, caller: Caller) {
    let local = local();
    let counted = local.last_block.replace(block) == block && block != 0;
    let countdown = local.countdown.get();
    let passed_over = countdown > request.size && block != 0 && request.old.site == 0;
    if passed_over && !counted && !STATE.is_loader(caller.return_address()) {
        local.countdown.set(countdown - request.size);
    } else {
        record(probe, *request, block, counted, caller);
    }
}

#[inline(never)]
fn record(probe: Probe, request: Request, block: u64, counted: bool, caller: Caller) {
    session::start();
    session::if_open(|ledger| {
        if STATE.is_loader(caller.return_address()) {
            session::follow_loader(ledger);
        }
        let wanted =
            if block == 0 { request.size != 0 } else { !counted && sampling::picks(ledger.rate(), request.size) };
        request.finish(ledger, block, if wanted { stack::site(ledger, probe, caller) } else { 0 });
    });
}
