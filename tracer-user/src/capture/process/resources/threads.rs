//! Threads. One is live from its creation until it has both ended and been joined or detached.

use std::collections::BTreeMap;

use tracer_common::events::ThreadStarted;

use super::accounts::{Accounts, ONE};

/// glibc keeps a thread's descriptor, whose address is its `pthread_t`, above its stack and its thread-local data.
/// An ending thread is known by the nearest descriptor above its stack pointer, if there is one within this.
const DESCRIPTOR_DISTANCE: u64 = 4 << 20;

struct Thread {
    site: u64,
    ended: bool,
    detached: bool,
}

/// What can happen to a thread, which is named by its `pthread_t`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Change {
    Exiting { in_thread: u64 },
    Joined(u64),
    Detached(u64),
}

#[derive(Default)]
pub struct Threads {
    live: BTreeMap<u64, Thread>,
    /// Calls of `pthread_create` that have yet to return.
    starting: u32,
    /// A thread can end or detach itself before its creator learns its name, so such news waits until then.
    waiting: Vec<Change>,
}

impl Threads {
    pub fn starting(&mut self) {
        self.starting += 1;
    }

    pub fn started(&mut self, accounts: &mut Accounts, event: &ThreadStarted) {
        let ThreadStarted { site, thread: name, is_detached, .. } = *event;
        self.starting = self.starting.saturating_sub(1);
        if self.live.contains_key(&name) {
            // The name is in use again, so its last owner is gone, and the news of that comes first.
            self.waiting.retain(|&change| change != Change::Joined(name));
            self.release(accounts, name);
        }
        if name != 0 && site != 0 {
            self.live.insert(name, Thread { site, ended: false, detached: is_detached != 0 });
            accounts.add(site, ONE);
        }
        self.apply_waiting(accounts);
    }

    pub fn changed(&mut self, accounts: &Accounts, change: Change) {
        self.waiting.push(change);
        self.apply_waiting(accounts);
    }

    fn apply_waiting(&mut self, accounts: &Accounts) {
        for change in std::mem::take(&mut self.waiting) {
            let Some((name, thread)) = self.subject(change) else {
                if self.starting != 0 {
                    self.waiting.push(change);
                }
                continue;
            };
            thread.ended |= matches!(change, Change::Exiting { .. } | Change::Joined(_));
            thread.detached |= matches!(change, Change::Detached(_) | Change::Joined(_));
            if thread.ended && thread.detached {
                self.release(accounts, name);
            }
        }
    }

    fn subject(&mut self, change: Change) -> Option<(u64, &mut Thread)> {
        match change {
            Change::Joined(name) | Change::Detached(name) => Some((name, self.live.get_mut(&name)?)),
            Change::Exiting { in_thread } => {
                let near = in_thread..in_thread.saturating_add(DESCRIPTOR_DISTANCE);
                let (&name, thread) = self.live.range_mut(near).next()?;
                (!thread.ended).then_some((name, thread))
            }
        }
    }

    fn release(&mut self, accounts: &Accounts, name: u64) {
        if let Some(thread) = self.live.remove(&name) {
            accounts.remove(thread.site, ONE);
        }
    }

    /// How many of a site's threads have ended and wait to be joined.
    pub fn ended_at(&self, site: u64) -> u64 {
        self.live.values().filter(|thread| thread.site == site && thread.ended).count() as u64
    }
}
