//! Waiting at a hook while the supervisor scans the process.

use tracer_common::pause::Point;
use tracer_common::preload::Shared;
use tracer_common::word::Word;

use crate::arch::define_pause;
use crate::state::STATE;
use crate::{mapping, sys};

/// The bell is rung this often...
const RING_EVERY: libc::timespec = libc::timespec { tv_sec: 0, tv_nsec: 25_000_000 };
/// ...and after so many rings that nobody hears, the supervisor has died or been stopped, and the job goes on.
const UNHEARD_RINGS: u32 = 20;

define_pause!(fn pause, wait: wait);

/// Where the stubs call.
pub fn address() -> u64 {
    pause as *const () as u64
}

/// `due` is the address of the word that asked for the pause.
pub extern "C" fn wait(saved_registers: u64, due: *const Word) {
    let Some(view) = mapping::current() else { return };
    let pauses = &view.shared.process.pauses;
    let point = if due == pauses.due(Point::End) { Point::End } else { Point::Boundary };
    // One thread's pause is enough: the supervisor stops the others wherever they are.
    STATE.pause.try_with(|()| {
        view.shared.saved_registers.set(saved_registers);
        pauses.arrive(point);
        ring_until_answered(view.shared, point);
        pauses.reached.set(0);
    });
}

fn ring_until_answered(shared: &Shared, point: Point) {
    let (bell, reached, timeout) = (&shared.bell, &shared.process.pauses.reached, RING_EVERY);
    let mut unheard = 0;
    while reached.get() != 0 && unheard < UNHEARD_RINGS {
        bell.set(1);
        // SAFETY: both words and the timeout are live. A futex is the low half of its word, which comes first.
        unsafe {
            sys::call(libc::SYS_futex, [bell as *const Word as u64, libc::FUTEX_WAKE as u64, 1]);
            let reached = reached as *const Word as u64;
            sys::call(libc::SYS_futex, [reached, libc::FUTEX_WAIT as u64, point as u64, &raw const timeout as u64]);
        }
        unheard = if bell.get() == 0 { 0 } else { unheard + 1 };
    }
}
