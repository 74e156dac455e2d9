//! Threads. One is live from its creation until it has both ended and been joined or detached.

use std::collections::BTreeMap;

use tracer_common::probe::{Probe, op};

use super::Accounts;

/// glibc keeps a thread's descriptor, whose address is its `pthread_t`, above its stack and its thread-local data.
/// An ending thread is known by the nearest descriptor above its stack pointer, if there is one within this.
const DESCRIPTOR_DISTANCE: u64 = 4 << 20;

struct Thread {
    site: u64,
    ended: bool,
    detached: bool,
}

#[derive(Default)]
pub struct Threads {
    live: BTreeMap<u64, Thread>,
    /// Calls of `pthread_create` that have yet to return.
    starting: u32,
    /// A thread can end or detach itself before its creator learns its name, so such news waits until then.
    waiting: Vec<(u32, u64)>,
}

impl Threads {
    pub fn apply(&mut self, accounts: &mut Accounts, probe: Probe, site: u64, [value, detached, returned]: [u64; 3]) {
        match probe.op() {
            op::SPAWN if returned == 0 => self.starting += 1,
            op::SPAWN => {
                self.starting = self.starting.saturating_sub(1);
                if self.live.contains_key(&value) {
                    // The name is in use again, so its last owner is gone, and the news of that comes first.
                    self.waiting.retain(|&(operation, at)| operation != op::JOIN || at != value);
                    self.release(accounts, value);
                }
                if value != 0 && site != 0 {
                    self.live.insert(value, Thread { site, ended: false, detached: detached != 0 });
                    accounts.add(site, 0, 1);
                }
            }
            operation => self.waiting.push((operation, value)),
        }
        for (operation, value) in std::mem::take(&mut self.waiting) {
            let reach = if operation == op::THREAD_END { DESCRIPTOR_DISTANCE } else { 1 };
            let found = self.live.range_mut(value..value.saturating_add(reach)).next();
            match found.filter(|(_, thread)| !(operation == op::THREAD_END && thread.ended)) {
                Some((&name, thread)) => {
                    thread.ended |= operation != op::NOTICE;
                    thread.detached |= operation != op::THREAD_END;
                    if thread.ended && thread.detached {
                        self.release(accounts, name);
                    }
                }
                None if self.starting != 0 => self.waiting.push((operation, value)),
                None => {}
            }
        }
    }

    fn release(&mut self, accounts: &Accounts, name: u64) {
        if let Some(thread) = self.live.remove(&name) {
            accounts.remove(thread.site, 0, 1);
        }
    }

    /// How many of a site's threads have ended and wait to be joined.
    pub fn ended_at(&self, site: u64) -> u64 {
        self.live.values().filter(|thread| thread.site == site && thread.ended).count() as u64
    }
}
