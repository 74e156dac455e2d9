//! Finds where the kernel keeps a thread's blocked signals, by trying: not every kernel describes its types.

use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use tracer_common::kernel::{Control, HOLD_SIGNAL};
use tracer_common::tally::Process;

use crate::capture::arch;

/// The mask comes before the registers, which are most of a `task_struct`.
const LARGEST_OFFSET: u64 = 16 << 10;
/// A word that changes by itself follows so many changes of the mask once in a million times.
const CHANGES: u32 = 20;

/// Sets [`Control::mask_offset`] to the first offset at which the probes hold this thread exactly when it has not blocked
/// their signal. The trial's probe must be attached. The signals that this sends are ignored.
pub fn find(control: &Control, trial: &Process) -> nix::Result<()> {
    let signal = SigSet::from(Signal::try_from(HOLD_SIGNAL as i32)?);
    let before = SigSet::thread_get_mask()?;
    let is_seen = |is_blocked: bool| {
        _ = signal.thread_swap_mask(if is_blocked { SigmaskHow::SIG_BLOCK } else { SigmaskHow::SIG_UNBLOCK });
        let held = trial.held.get();
        trial.pauses.at_call.set(1);
        std::hint::black_box(arch::probe_me as extern "C" fn())();
        (trial.held.get() == held) == is_blocked
    };
    trial.holds.set(1);
    let found = (1..LARGEST_OFFSET / 8).map(|word| 8 * word).find(|&offset| {
        control.mask_offset.set(offset);
        (0..CHANGES).all(|change| is_seen(change % 2 == 0))
    });
    log::debug!("blocked signals are at {found:?} in a task");
    control.mask_offset.set(found.unwrap_or(0));
    trial.clear();
    signal.thread_unblock()?;
    before.thread_set_mask()
}
