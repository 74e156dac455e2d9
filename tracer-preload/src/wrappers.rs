//! The allocator's functions: pass the call on, and tell the ledger.

use tracer_common::calls::{Allocation, Effect, Op, PythonOp};
use tracer_common::interpreter::{arena_of, is_arena_size, maps_an_arena};
use tracer_common::ledger::{self, Request};
use tracer_common::preload::{Shared, Wrapped};
use tracer_common::probe::Probe;

use crate::arch::{Caller, Gated, define_gate, export_with_caller};
use crate::ledger::Ledger;
use crate::local::{IN_ALLOCATOR, Local, local};
use crate::next::{self, Next};
use crate::own_code::is_ours;
use crate::state::STATE;
use crate::{loader, newcomers, pause, python, resources, sampling, session, site};

export_with_caller! {
    malloc => wrap_malloc,
    calloc => wrap_calloc,
    realloc => wrap_realloc,
    reallocarray => wrap_reallocarray,
    memalign => wrap_memalign,
    aligned_alloc => wrap_aligned_alloc,
    posix_memalign => wrap_posix_memalign,
    valloc => wrap_valloc,
    pvalloc => wrap_pvalloc,
}
export_with_caller!(plainly free => wrap_free);

define_gate!(fn gate, before: before_gate, after: after_gate, nested_if: core::mem::offset_of!(Local, last_block) => IN_ALLOCATOR);

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = {
    extern "C" fn constructor() {
        start();
        // SAFETY: the handlers are functions of this library, which is never unloaded.
        unsafe {
            libc::pthread_atfork(Some(newcomers::before_fork), Some(newcomers::after_fork_in_parent), Some(start))
        };
    }
    constructor
};

#[inline(always)]
extern "C" fn start() {
    session::start(publish_entries);
}

/// Tells the supervisor where its stubs are to lead.
fn publish_entries(shared: &Shared) {
    shared.gate.set(gate as *const () as u64);
    shared.tracking_gate.set(resources::gate_address());
    shared.end_of_session.set(resources::end_of_session_address());
    shared.pause.set(pause::address());
    shared.python_entry.set(python::entry_address());
}

/// Defines wrappers that have nothing to do but count.
macro_rules! wrap {
    ($($name:ident: $wrapped:ident, $next:ident;)*) => {$(
        #[inline(never)]
        unsafe extern "C" fn $name(a: u64, b: u64, c: u64, caller: Caller) -> u64 {
            // SAFETY: the arguments are the program's own.
            unsafe { allocate(Wrapped::$wrapped.probe(), &next::$next, [a, b, c], caller) }
        }
    )*};
}

wrap! {
    counted_malloc: Malloc, MALLOC;
    wrap_calloc: Calloc, CALLOC;
    wrap_memalign: Memalign, MEMALIGN;
    wrap_aligned_alloc: AlignedAlloc, ALIGNED_ALLOC;
    wrap_posix_memalign: PosixMemalign, POSIX_MEMALIGN;
    wrap_valloc: Valloc, VALLOC;
    wrap_pvalloc: Pvalloc, PVALLOC;
}

/// A block that sampling passes over is left to the allocator by a jump, with no frame of ours around the call.
unsafe extern "C" fn wrap_malloc(size: u64, b: u64, c: u64, caller: Caller) -> u64 {
    let countdown = &local().countdown;
    // SAFETY: the arguments are the program's own.
    unsafe {
        match next::MALLOC.resolved() {
            Some(next) if countdown.get() > size && loader::may_jump(caller.return_address()) => {
                countdown.set(countdown.get() - size);
                next(size, b, c)
            }
            _ => counted_malloc(size, b, c, caller),
        }
    }
}

unsafe extern "C" fn wrap_realloc(block: u64, size: u64, _: u64, caller: Caller) -> u64 {
    // SAFETY: the arguments are the program's own.
    unsafe { resize(Wrapped::Realloc.probe(), block, size, caller) }
}

/// An overflowing product becomes a size that `realloc` refuses with `ENOMEM`, as `reallocarray` must.
unsafe extern "C" fn wrap_reallocarray(block: u64, count: u64, size: u64, caller: Caller) -> u64 {
    let as_realloc = Probe::new(Op::Realloc, Wrapped::Reallocarray.probe().function);
    // SAFETY: the arguments are the program's own.
    unsafe { resize(as_realloc, block, count.saturating_mul(size), caller) }
}

#[inline(always)]
unsafe fn resize(probe: Probe, block: u64, size: u64, caller: Caller) -> u64 {
    let early = next::early_bytes(block);
    let old = if early == 0 { block } else { 0 };
    // SAFETY: the arguments are the program's own, and the copy stays within the arena and the new block.
    unsafe {
        let result = allocate(probe, &next::REALLOC, [old, size, 0], caller);
        if early != 0 && result != 0 {
            core::ptr::copy(block as *const u8, result as *mut u8, early.min(size as usize));
        }
        result
    }
}

unsafe extern "C" fn wrap_free(block: u64, _: u64, _: u64, caller: Caller) {
    #[inline(never)]
    unsafe extern "C" fn counted_free(block: u64) {
        if next::early_bytes(block) == 0 {
            forget(block);
            // SAFETY: the argument is the program's own.
            unsafe { next::FREE.get()(block, 0, 0) };
        }
    }
    python::let_readers_finish();
    before_loaders_free(caller);
    // SAFETY: the argument is the program's own.
    unsafe {
        match next::FREE.resolved() {
            Some(next) if !STATE.filter.may_hold(block) && next::early_bytes(block) == 0 => _ = next(block, 0, 0),
            _ => counted_free(block),
        }
    }
}

#[inline(always)]
fn before_loaders_free(caller: Caller) {
    if loader::is_loader(caller.return_address()) {
        session::if_open(loader::follow);
    }
}

#[inline(never)]
fn forget(block: u64) {
    if STATE.filter.may_hold(block) {
        session::if_open(|ledger| ledger::free(ledger, block));
    }
}

#[inline(always)]
unsafe fn allocate(probe: Probe, next: &Next, arguments: [u64; 3], caller: Caller) -> u64 {
    let Effect::Allocate(allocation) = probe.effect() else { unreachable!("the wrappers are of allocators") };
    let request = begin(allocation, arguments);
    let [first, second, third] = arguments;
    // SAFETY: the caller passes the program's own arguments, and the result is that call's.
    let (result, block) = unsafe {
        let result = next.get()(first, second, third);
        (result, new_block(allocation, first, result))
    };
    finish(probe, &request, block, caller);
    result
}

extern "C" fn before_gate(call: &mut Gated) {
    let [first, second, third, _] = call.arguments;
    match call.probe.effect() {
        Effect::Free => {
            before_loaders_free(call.caller);
            forget(first);
        }
        // The wrapper that made this call counts it.
        Effect::Allocate(_) if is_ours(call.caller.return_address()) => {}
        Effect::Allocate(allocation) => {
            let request = call.request.write(begin(allocation, [first, second, third]));
            if request.is_sure_to_throw(allocation) {
                finish(call.probe, request, 0, call.caller);
            }
        }
        Effect::Python(PythonOp::UnmapArena) => {
            python::let_readers_finish();
            if is_arena_size(second) {
                forget(first);
            }
        }
        Effect::Python(PythonOp::MapArena) => {}
        // The supervisor sends no others through the gate.
        Effect::StartIteration
        | Effect::StartMpi
        | Effect::CloseWindow
        | Effect::EndSession
        | Effect::BeginExit
        | Effect::QuitThread
        | Effect::EndProcess
        | Effect::ChangeSignals
        | Effect::Restrict
        | Effect::ChangeLibraries
        | Effect::Track(_)
        | Effect::Python(PythonOp::FreeCode | PythonOp::Evaluate | PythonOp::Resume) => {}
    }
}

extern "C" fn after_gate(call: &mut Gated, result: u64) {
    let size = call.arguments[1];
    if call.probe.op == Op::MapArena && maps_an_arena(size, call.late_arguments[0]) {
        record(call.probe, &Request { size, ..Request::default() }, arena_of(result), false, call.caller);
    } else if let Effect::Allocate(allocation) = call.probe.effect()
        && !is_ours(call.caller.return_address())
    {
        // SAFETY: `before_gate` wrote the request under the same condition, and the result is this call's.
        let (request, block) =
            unsafe { (call.request.assume_init_ref(), new_block(allocation, call.arguments[0], result)) };
        if !request.is_sure_to_throw(allocation) {
            finish(call.probe, request, block, call.caller);
        }
    }
}

/// The address of the block that a call has handed out, or zero.
///
/// # Safety
/// The call must have just returned `result` for the first argument `first`.
#[inline(always)]
unsafe fn new_block(allocation: Allocation, first: u64, result: u64) -> u64 {
    if !allocation.answers_through_pointer {
        return result;
    }
    // SAFETY: the allocator has written there if it says that it succeeded.
    if result as u32 == 0 { unsafe { *(first as *const u64) } } else { 0 }
}

#[inline(always)]
fn begin(allocation: Allocation, arguments: [u64; 3]) -> Request {
    local().last_block.set(IN_ALLOCATOR);
    let mut request = Request::new(allocation, arguments);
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
    if passed_over && !counted && !loader::is_loader(caller.return_address()) {
        local.countdown.set(countdown - request.size);
    } else {
        record(probe, request, block, counted, caller);
    }
}

/// The walk and the counting are functions of their own, so that their frames share the caller's stack in turn.
#[inline(always)]
fn record(probe: Probe, request: &Request, block: u64, counted: bool, caller: Caller) {
    start();
    session::if_open(
        #[inline(always)]
        |ledger| {
            if loader::is_loader(caller.return_address()) {
                loader::follow(ledger);
            }
            let wanted =
                if block == 0 { request.size != 0 } else { !counted && sampling::picks(ledger.rate(), request.size) };
            count(ledger, request, block, if wanted { site::of_call(ledger, probe, caller) } else { 0 });
        },
    );
    pause::after_allocation(probe.op, block, caller);
}

#[inline(never)]
fn count(ledger: &Ledger, request: &Request, block: u64, site: u64) {
    /// The allocator itself touches much of a smaller block, so the tracer sees those come.
    const LARGE: u64 = 64 << 10;
    request.finish(ledger, block, site);
    if request.size >= LARGE {
        ledger.wait_for_memory(0);
    }
}
