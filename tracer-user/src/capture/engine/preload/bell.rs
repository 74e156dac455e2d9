//! Hears a thread of the job that has paused for a scan, and lets it go on.

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use nix::sys::eventfd::EventFd;
use rustix::thread::futex;
use tracer_common::word::Word;

use super::ledger::Ledger;

/// No descriptor can wait for a futex, so each process has a thread that does. It ends when this is dropped.
pub struct Listener {
    ledger: Arc<Ledger>,
    is_dismissed: Arc<AtomicBool>,
}

fn as_futex(word: &Word) -> &AtomicU32 {
    // SAFETY: the word is live and aligned, and its low half comes first. Only the kernel reads it through this view.
    unsafe { AtomicU32::from_ptr((word as *const Word).cast_mut().cast()) }
}

/// Changes a word, and wakes whoever waits for that.
pub fn announce(word: &Word, value: u64) {
    word.set(value);
    _ = futex::wake(as_futex(word), futex::Flags::empty(), 1);
}

impl Listener {
    /// `file` is the ledger's. Each ring makes `rung` readable.
    pub fn start(file: &File, rung: Arc<EventFd>) -> io::Result<Self> {
        const STACK_BYTES: usize = 64 << 10;
        let listener = Self { ledger: Arc::new(Ledger::without_sites(file)?), is_dismissed: Arc::default() };
        let (ledger, is_dismissed) = (listener.ledger.clone(), listener.is_dismissed.clone());
        std::thread::Builder::new().name("bell".into()).stack_size(STACK_BYTES).spawn(move || {
            let bell = &ledger.shared().bell;
            while !is_dismissed.load(Ordering::SeqCst) {
                _ = futex::wait(as_futex(bell), futex::Flags::empty(), 0, None);
                bell.set(0);
                _ = rung.write(1);
            }
        })?;
        Ok(listener)
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        // The process may outlive the tracer.
        let pauses = &self.ledger.pauses;
        [&pauses.at_call, &pauses.at_end, &pauses.reached].into_iter().for_each(|word| announce(word, 0));
        self.is_dismissed.store(true, Ordering::SeqCst);
        announce(&self.ledger.shared().bell, 1);
    }
}
