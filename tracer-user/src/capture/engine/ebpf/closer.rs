//! Detaches probes without making anyone wait.

use std::collections::VecDeque;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;

/// Each close waits for the kernel's readers, and the waits of so many threads overlap.
const MOST_THREADS: usize = 64;
const STACK_BYTES: usize = 64 << 10;

#[derive(Default)]
struct Queue {
    links: VecDeque<OwnedFd>,
    /// The threads that will look for another link before they end.
    workers: usize,
}

#[derive(Default)]
pub struct Closer {
    queue: Arc<Mutex<Queue>>,
    threads: Vec<JoinHandle<()>>,
}

fn lock(queue: &Mutex<Queue>) -> MutexGuard<'_, Queue> {
    queue.lock().unwrap_or_else(PoisonError::into_inner)
}

fn work(queue: &Mutex<Queue>) {
    loop {
        let mut locked = lock(queue);
        let Some(link) = locked.links.pop_front() else { return locked.workers -= 1 };
        drop(locked);
        drop(link);
    }
}

impl Closer {
    pub fn close(&mut self, links: impl IntoIterator<Item = OwnedFd>) {
        self.threads.retain(|thread| !thread.is_finished());
        for link in links {
            let mut locked = lock(&self.queue);
            locked.links.push_back(link);
            if locked.workers < MOST_THREADS {
                locked.workers += 1;
                drop(locked);
                let queue = self.queue.clone();
                match std::thread::Builder::new().stack_size(STACK_BYTES).spawn(move || work(&queue)) {
                    Ok(thread) => self.threads.push(thread),
                    Err(_) => work(&self.queue),
                }
            }
        }
    }
}

impl Drop for Closer {
    fn drop(&mut self) {
        self.threads.drain(..).for_each(|thread| _ = thread.join());
    }
}
