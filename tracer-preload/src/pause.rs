//! Waiting at a hook while the supervisor scans the process.

use tracer_common::pause::Point;
use tracer_common::word::Word;

use crate::arch::define_pause;
use crate::state::STATE;
use crate::{bell, mapping};

define_pause!(fn pause, wait: wait);

/// Where the stubs call.
pub fn address() -> u64 {
    pause as *const () as u64
}

/// `due` is the address of the word that asked for the pause.
pub extern "C" fn wait(saved_registers: u64, due: *const Word) {
    let Some(shared) = mapping::current() else { return };
    let pauses = &shared.process.pauses;
    let point = if due == pauses.due(Point::End) { Point::End } else { Point::Boundary };
    // One thread's pause is enough: the supervisor stops the others wherever they are.
    STATE.pause.try_with(|()| {
        shared.saved_registers.set(saved_registers);
        pauses.arrive(point);
        bell::ring_while(&pauses.reached, point as u64, bell::FOR_A_SCAN);
        pauses.reached.set(0);
    });
}
