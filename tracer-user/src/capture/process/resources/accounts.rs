//! The tallies of the sites that are not the heap's. They are the engines' own, kept in user space.

use std::cell::RefCell;

use foldhash::HashMap;
use tracer_common::clock;
use tracer_common::events::{Event, FailedRequest, Message, SiteEvent};
use tracer_common::tally::{Amount, Context, Process, Tally};

/// One thread or one handle, which has no size.
pub const ONE: Amount = Amount { bytes: 0, blocks: 1 };

#[derive(Default)]
pub struct Accounts {
    /// Stands in for the process: its clock is set from each event.
    clock: Process,
    sent: RefCell<Vec<SiteEvent>>,
    pub tallies: HashMap<u64, Tally>,
}

impl Context for Accounts {
    fn process(&self) -> &Process {
        &self.clock
    }

    fn send_event(&self, event: &Event) -> bool {
        // Requests that grow matter only for the heap's buffers.
        if let Some(Message::Site(event @ (SiteEvent::Reading(_) | SiteEvent::FailedRequest(_)))) = event.message() {
            self.sent.borrow_mut().push(event);
        }
        true
    }
}

impl Accounts {
    pub fn new(calls_per_iteration: u64) -> Self {
        let accounts = Self::default();
        accounts.clock.every.set(calls_per_iteration);
        accounts
    }

    /// Events of several threads can come out of order, and the count of calls must not go back.
    pub fn set_clock(&self, now: u64) {
        let every = self.clock.every.get();
        let calls = now.checked_sub(clock::CALLS).unwrap_or(clock::iteration_of(now, every) * every);
        self.clock.calls.set(calls.max(self.clock.calls.get()));
        if let Some(tick) = clock::tick_of(now) {
            self.clock.tick.set(tick);
        }
    }

    pub fn add(&mut self, site: u64, amount: Amount) {
        self.tallies.entry(site).or_default();
        self.tallies[&site].add(self, site, amount.bytes, amount);
    }

    pub fn remove(&self, site: u64, amount: Amount) {
        if let Some(tally) = self.tallies.get(&site) {
            tally.remove(self, site, amount, 0);
        }
    }

    pub fn fail(&self, site: u64, size: u64) {
        self.send(FailedRequest { site, size });
    }

    /// What the tallies have had to say since the last call.
    pub fn take_events(&self) -> Vec<SiteEvent> {
        self.sent.take()
    }
}
