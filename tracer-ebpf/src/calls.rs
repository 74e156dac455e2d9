//! Both ends of a call whose result matters.

use tracer_common::calls::{Effect, Exit, Op};
use tracer_common::interpreter::{arena_of, maps_an_arena};
use tracer_common::ledger::Request;
use tracer_common::probe::{Phase, Probe};
use tracer_common::tally::Process;

use crate::arch::Registers;
use crate::memory::read;
use crate::store::Tables;
use crate::thread::{Caller, Thread};
use crate::{resources, site};

/// Returns true if the thread has just been handed a block by its outermost call.
#[inline(always)]
pub fn enter_or_leave(process: &Process, registers: &Registers, probe: Probe, thread: &mut Thread) -> bool {
    // All ways lead to one `leave`, since the verifier follows each call of it apart, which takes long.
    let ended = match probe.phase() {
        _ if probe.exit() == Exit::NextInstruction => around_arena(process, registers, probe, thread),
        Phase::Enter if !enter(process, registers, probe, thread) => None,
        Phase::Returned => thread.pop(process, probe, registers.sp_before_return()),
        Phase::Enter | Phase::AtRet => thread.pop(process, probe, registers.sp()),
    };
    let Some(index) = ended else { return false };
    leave(process, registers, probe, thread, index)
}

/// Returns true if the call is sure to throw, and so must be counted now.
#[inline(never)]
fn enter(process: &Process, registers: &Registers, probe: Probe, thread: &mut Thread) -> bool {
    let Some(call) = thread.push(process, probe, registers.sp()) else { return false };
    if call.ignored != 0 {
        return false;
    }
    let Effect::Allocate(allocation) = probe.effect() else {
        resources::enter(process, registers, call);
        return false;
    };
    call.given.subject = registers.argument(0);
    call.request = Request::new(allocation, registers.first_arguments());
    call.request.begin(Tables::of(process));
    call.request.is_sure_to_throw(allocation)
}

/// `index` is that of the call that has ended.
#[inline(always)]
fn leave(process: &Process, registers: &Registers, probe: Probe, thread: &mut Thread, index: u64) -> bool {
    let call = thread.call(index);
    if call.ignored != 0 {
        return false;
    }
    let caller = Caller { probe: call.probe, sp: call.sp, return_address: call.return_address, bp: registers.bp() };
    let site = if caller.probe.op.meaning().has_site { site::site(process, thread, &caller) } else { 0 };
    if caller.probe.op == Op::ThreadCreate {
        thread.name_new_thread(index);
    }
    let call = thread.call(index);
    let block = match call.probe.effect() {
        Effect::Allocate(_) if probe.phase() == Phase::Enter => 0,
        Effect::Allocate(allocation) if !allocation.answers_through_pointer => registers.result(),
        Effect::Allocate(_) if registers.result() as u32 == 0 => read(call.given.subject),
        Effect::Allocate(_) => 0,
        Effect::Python(_) => arena_of(registers.result()),
        _ => {
            resources::leave(process, call, registers.result(), site);
            return false;
        }
    };
    finish(process, &call.request, block, site);
    registers.remember(block, &thread.head.registers);
    caller.probe.op.may_pause_with(block)
}

/// Before an instruction of Python's that calls `mmap`, and after it. Returns the index of the call, once that has ended.
#[inline(always)]
fn around_arena(process: &Process, registers: &Registers, probe: Probe, thread: &mut Thread) -> Option<u64> {
    if probe.phase() == Phase::Enter {
        let is_arena = maps_an_arena(registers.argument(1), registers.argument(4));
        thread.arena_bytes = if is_arena { registers.argument(1) } else { 0 };
        return None;
    }
    // Other paths may lead to the instruction after the call.
    let size = Some(core::mem::take(&mut thread.arena_bytes)).filter(|&size| size != 0)?;
    let (index, call) = thread.next_call(process)?;
    (call.probe, call.ignored) = (probe.at(Phase::Enter), 0);
    (call.sp, call.return_address) = (registers.sp_before_return(), registers.instruction());
    call.request = Request { size, ..Request::default() };
    Some(index)
}

#[inline(never)]
fn finish(process: &Process, request: &Request, block: u64, site: u64) {
    request.finish(Tables::of(process), block, site);
}
