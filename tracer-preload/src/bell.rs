//! Calling the supervisor, and waiting for it no longer than it shows that it is there.

use core::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use tracer_common::lobby::Lobby;
use tracer_common::word::Word;

use crate::sys;

/// The bell is rung again after this long.
const RING_EVERY: libc::timespec = libc::timespec { tv_sec: 0, tv_nsec: 25_000_000 };
/// After so many rings that nobody hears, the supervisor has died or been stopped. A scan is given up after half a second...
pub const FOR_A_SCAN: u32 = 20;
/// ...and the ledger after two, which a host that is merely overloaded should not take.
const FOR_THE_LEDGER: u32 = 80;

/// It outlives a fork, as its mapping does.
static LOBBY: AtomicPtr<Lobby> = AtomicPtr::new(core::ptr::null_mut());

#[inline(always)]
pub fn lobby() -> Option<&'static Lobby> {
    // SAFETY: `install` is given a lobby that is never unmapped.
    unsafe { LOBBY.load(Relaxed).as_ref() }
}

pub fn install(lobby: &'static Lobby) {
    LOBBY.store(core::ptr::from_ref(lobby).cast_mut(), Relaxed);
}

/// From now on nobody is called, or told of children and programs.
pub fn leave() {
    LOBBY.store(core::ptr::null_mut(), Relaxed);
}

/// Rings until the supervisor has changed `word` from `value`. Returns false if it has not heard `patience` rings in a row.
/// Those are counted, and not timed, since the whole job may have been suspended meanwhile.
#[inline(always)]
pub fn ring_while(word: &Word, value: u64, patience: u32) -> bool {
    let Some(lobby) = lobby() else { return false };
    let mut unheard = 0;
    while word.get() == value && unheard < patience {
        let ring = lobby.rings.add(1);
        // SAFETY: the word is live. A futex is its low half, which comes first.
        unsafe { sys::call(libc::SYS_futex, [&raw const lobby.rings as u64, libc::FUTEX_WAKE as u64, 1]) };
        if lobby.is_deserted.get() != 0 {
            break;
        }
        let has_waited = sys::wait_while(word, value as u32, &RING_EVERY);
        unheard = if lobby.heard.get() >= ring { 0 } else { unheard + u32::from(has_waited) };
    }
    word.get() != value
}

/// The same for what the process cannot be traced without.
#[inline(always)]
pub fn insist_while(word: &Word, value: u64) -> bool {
    let is_answered = ring_while(word, value, FOR_THE_LEDGER);
    if let Some(lobby) = lobby().filter(|_| !is_answered) {
        lobby.is_deserted.set(1);
    }
    is_answered
}
