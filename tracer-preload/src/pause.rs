//! Waiting while the supervisor scans the process.

use core::sync::atomic::Ordering::Relaxed;

use tracer_common::arch::{SavedRegisters, SeenRegisters};
use tracer_common::calls::Op;
use tracer_common::pause::{Pauses, Point};
use tracer_common::word::Word;

use crate::arch::{Caller, define_pause};
use crate::local::local;
use crate::state::STATE;
use crate::{bell, mapping, sys};

define_pause!(fn pause, wait: for_stub);

/// Where the stubs call.
pub fn address() -> u64 {
    pause as *const () as u64
}

/// `due` is the address of the word that asked for the pause.
extern "C" fn for_stub(saved: &SavedRegisters, due: *const Word) {
    let Some(pauses) = mapping::current().map(|shared| &shared.process.pauses) else { return };
    if let Some(point) = Point::ALL.into_iter().find(|&point| due == pauses.due(point)) {
        in_hook(pauses, point, u64::MAX, saved);
    }
}

/// Pauses, if that is due for the call that is number `count` at `point`.
#[inline(always)]
pub fn in_hook(pauses: &Pauses, point: Point, count: u64, saved: &SavedRegisters) {
    if pauses.due(point).get() != 0 && is_own_process() && pauses.take(point, count) {
        saved.show(&local().registers);
        wait(pauses, point);
    }
}

/// Notes the block that the call from `caller` has been given, and pauses if the supervisor has asked for that.
#[inline(always)]
pub fn after_allocation(op: Op, block: u64, caller: Caller) {
    #[cold]
    #[inline(never)]
    fn pause(pauses: &Pauses, caller: Caller) {
        let seen = &local().registers;
        // If the allocator has called itself, the registers that were noted are that call's.
        if seen.sp.get() == caller.stack_pointer() && is_own_process() && pauses.take(Point::Allocation, 1) {
            seen.scratch.iter().for_each(|word| word.set(seen.block.get()));
            seen.pause_in_call(caller.return_address(), caller.stack_pointer());
            seen.is_paused.set(SeenRegisters::WITH_NEW_BLOCK);
            wait(pauses, Point::Allocation);
        }
    }
    local().registers.block.set(block);
    if let Some(pauses) = mapping::current().map(|shared| &shared.process.pauses)
        && pauses.due(Point::Allocation).get() != 0
        && op.may_pause_with(block)
        && !local().busy.get()
    {
        pause(pauses, caller);
    }
}

/// A child of `vfork` meets its parent's hooks, and its end is not the parent's.
#[inline(always)]
fn is_own_process() -> bool {
    sys::pid() == STATE.pid.load(Relaxed)
}

/// It takes the place of a thread that waits at a lesser point.
#[inline(always)]
fn wait(pauses: &Pauses, point: Point) {
    let before = pauses.reached.get();
    if before < point as u64
        && (pauses.reached.replace_if(before, point as u64) || pauses.reached.replace_if(0, point as u64))
    {
        bell::ring_while(&pauses.reached, point as u64, bell::FOR_A_SCAN);
        pauses.reached.replace_if(point as u64, 0);
    }
    local().registers.is_paused.set(0);
}
