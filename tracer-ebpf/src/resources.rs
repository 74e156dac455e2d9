//! Mappings, threads and MPI handles. Each step is a function of its own, so that their frames do not add up.

use tracer_common::events::HandlesPassed;
use tracer_common::probe::Probe;
use tracer_common::resources::{self, Memory};
use tracer_common::tally::{Context as _, Process};

use crate::arch::Registers;
use crate::memory::{read, read_as};
use crate::repeat::{CONTINUE, STOP, repeat};
use crate::store::Tables;
use crate::thread::Call;

impl Memory for Tables {
    #[inline(always)]
    fn word(&self, address: u64) -> u64 {
        read(address)
    }

    #[inline(always)]
    fn half_word(&self, address: u64) -> u64 {
        read_as::<u32>(address)
    }
}

#[inline(never)]
pub fn notice(process: &Process, registers: &Registers, probe: Probe) {
    resources::notice(Tables::of(process), probe, registers.first_arguments(), registers.sp());
}

#[inline(always)]
pub fn enter(process: &Process, registers: &Registers, call: &mut Call) {
    take_arguments(process, registers, call);
    send_handles(process, call, false, 0);
}

#[inline(never)]
fn take_arguments(process: &Process, registers: &Registers, call: &mut Call) {
    call.given.take(Tables::of(process), call.probe, |index| registers.argument(index));
}

#[inline(always)]
pub fn leave(process: &Process, call: &Call, result: u64, site: u64) {
    send_result(process, call, result, site);
    send_handles(process, call, true, site);
}

#[inline(never)]
fn send_result(process: &Process, call: &Call, result: u64, site: u64) {
    call.given.finish(Tables::of(process), call.probe, result, site);
}

/// Sends the array of handles that `call` was given, as it is now.
#[inline(never)]
fn send_handles(process: &Process, call: &Call, has_returned: bool, site: u64) {
    struct Sending<'a> {
        process: &'a Process,
        call: &'a Call,
        total: u64,
        part: HandlesPassed,
    }
    extern "C" fn step(index: u64, sending: &mut Sending) -> u64 {
        const CAPACITY: u32 = HandlesPassed::CAPACITY as u32;
        let (index, probe, tables) = (index as u32, sending.call.probe, Tables::of(sending.process));
        let position = core::hint::black_box(index % CAPACITY);
        let Some(slot) = sending.part.handles.get_mut(position as usize) else { return STOP };
        *slot = tables.handle(probe, sending.call.given.subject + u64::from(index) * probe.handle_bytes());
        sending.part.first = index - position;
        sending.part.count = position + 1;
        if position + 1 == CAPACITY || u64::from(index) + 1 == sending.total {
            tables.send(sending.part);
        }
        CONTINUE
    }
    let total = call.given.handles_to_send(Tables::of(process), call.probe);
    if total != 0 {
        let part = HandlesPassed {
            now: process.now(),
            site,
            array: call.given.subject,
            probe: call.probe.to_bits(),
            has_returned: has_returned.into(),
            ..HandlesPassed::default()
        };
        repeat(total, step, &mut Sending { process, call, total: total.into(), part });
    }
}
