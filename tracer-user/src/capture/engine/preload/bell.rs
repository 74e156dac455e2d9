//! Hears the processes that wait for the supervisor, and lets them go on.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::thread::JoinHandle;

use rustix::thread::futex;
use tracer_common::lobby::Lobby;
use tracer_common::word::Word;

use super::shared::SharedFile;
use crate::capture::os::Bell;

/// No descriptor can wait for a futex, so a thread does. It ends when this is dropped.
pub struct Listener {
    lobby: Arc<SharedFile<Lobby>>,
    is_dismissed: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

fn as_futex(word: &Word) -> &AtomicU32 {
    // SAFETY: the word is live and aligned, and its low half comes first. Only the kernel reads it through this view.
    unsafe { AtomicU32::from_ptr((word as *const Word).cast_mut().cast()) }
}

pub fn wake(word: &Word) {
    _ = futex::wake(as_futex(word), futex::Flags::empty(), i32::MAX as u32);
}

/// Changes a word, and wakes whoever waits for that.
pub fn announce(word: &Word, value: u64) {
    word.set(value);
    wake(word);
}

impl Listener {
    /// Each ring makes `rung` readable.
    pub fn start(lobby: Arc<SharedFile<Lobby>>, rung: Arc<Bell>) -> io::Result<Self> {
        let mut listener = Self { lobby: lobby.clone(), is_dismissed: Arc::default(), thread: None };
        let is_dismissed = listener.is_dismissed.clone();
        listener.thread = Some(std::thread::Builder::new().name("bell".into()).spawn(move || {
            loop {
                let rings = lobby.rings.get();
                if is_dismissed.load(Ordering::SeqCst) {
                    return;
                }
                lobby.heard.set(rings);
                lobby.is_deserted.set(0);
                rung.ring();
                _ = futex::wait(as_futex(&lobby.rings), futex::Flags::empty(), rings as u32, None);
            }
        })?);
        Ok(listener)
    }
}

impl Drop for Listener {
    /// A process may outlive the tracer, and must not wait for it.
    fn drop(&mut self) {
        self.is_dismissed.store(true, Ordering::SeqCst);
        self.lobby.rings.add(1);
        wake(&self.lobby.rings);
        _ = self.thread.take().map(JoinHandle::join);
        self.lobby.is_deserted.set(1);
    }
}
