//! Gives the command the signal handling that it would have had without leakrank.

use std::sync::atomic::{AtomicBool, Ordering};

use nix::sys::signal::{SigHandler, Signal, signal};

/// Signals whose handling leakrank changes for itself, and whether each was ignored when it started.
static INHERITED: [(Signal, AtomicBool); 2] =
    [(Signal::SIGPIPE, AtomicBool::new(false)), (Signal::SIGCHLD, AtomicBool::new(false))];

/// Must run before `main`, where Rust starts to ignore `SIGPIPE`.
pub extern "C" fn note_inherited_signals() {
    for (number, ignored) in &INHERITED {
        // SAFETY: no handler of ours is installed, and the default is safe for both.
        ignored.store(unsafe { signal(*number, SigHandler::SigDfl) } == Ok(SigHandler::SigIgn), Ordering::Relaxed);
    }
}

pub(super) fn restore() -> nix::Result<()> {
    for (number, ignored) in &INHERITED {
        let handler = if ignored.load(Ordering::Relaxed) { SigHandler::SigIgn } else { SigHandler::SigDfl };
        // SAFETY: neither choice runs any code.
        unsafe { signal(*number, handler) }?;
    }
    Ok(())
}
