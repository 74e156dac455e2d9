//! The books of mappings, threads and MPI handles, kept in user space with the same tallies as the heap's.

mod handles;
mod mappings;
mod threads;

use std::cell::RefCell;

use foldhash::HashMap;
use tracer_common::arch::MAPPING_CALLS;
use tracer_common::clock;
use tracer_common::event::{self, Event};
use tracer_common::probe::{Probe, op};
use tracer_common::tally::{Amount, Context, Process, Tally};

use super::books::Books;
use super::catalogue::CATALOGUE;
use super::modules::Modules;
use crate::recording::Kind;

/// The tallies of all sites that are not the heap's.
#[derive(Default)]
struct Accounts {
    /// Stands in for the process: its clock is set from each event.
    clock: Process,
    sent: RefCell<Vec<Event>>,
    tallies: HashMap<u64, Tally>,
}

impl Context for Accounts {
    fn process(&self) -> &Process {
        &self.clock
    }

    fn send(&self, event: &Event) -> bool {
        self.sent.borrow_mut().push(*event);
        true
    }
}

impl Accounts {
    fn add(&mut self, site: u64, bytes: u64, blocks: u64) {
        self.tallies.entry(site).or_default();
        self.tallies[&site].add(self, site, bytes, Amount { bytes, blocks });
    }

    fn remove(&self, site: u64, bytes: u64, blocks: u64) {
        if let Some(tally) = self.tallies.get(&site) {
            tally.remove(self, site, Amount { bytes, blocks });
        }
    }
}

#[derive(Default)]
pub struct Resources {
    accounts: Accounts,
    mappings: mappings::Mappings,
    threads: threads::Threads,
    handles: handles::Handles,
    /// The numbers of libraries that are allocators. What they map is the heap, which is counted already.
    pub allocators: Vec<u32>,
}

impl Resources {
    pub fn new(every: u64) -> Self {
        let resources = Self::default();
        resources.accounts.clock.every.set(every);
        resources
    }

    pub fn event(
        &mut self,
        kind: event::Kind,
        event: &Event,
        modules: &Modules,
        maps: impl Fn() -> String,
        books: &mut Books,
    ) {
        let [now, a, b, c, d, e, ..] = event.words;
        match now.checked_sub(clock::CALLS) {
            Some(calls) => self.accounts.clock.calls.set(calls.max(self.accounts.clock.calls.get())),
            None => self.accounts.clock.tick.set(now),
        }
        let probe = Probe(if kind == event::Kind::Call { event.detail } else { a as u32 });
        let Some(function) = CATALOGUE.of(probe) else { return };
        let (accounts, site) = (&mut self.accounts, event.site);
        match function.kind {
            Kind::Mmap => {
                let raw = MAPPING_CALLS.iter().find(|call| probe.op() == op::SYSCALL && call.0 == e).map(|call| call.1);
                let is_heap = books
                    .caller(site)
                    .is_some_and(|frame| self.allocators.contains(&tracer_common::arch::frame_parts(frame).0));
                let (result, arguments) = if probe.op() == op::NOTICE { (0, [a, b, 0]) } else { (a, [b, c, d]) };
                let call = mappings::Call {
                    name: raw.unwrap_or(&function.name),
                    arguments,
                    result,
                    site: if is_heap { 0 } else { site },
                };
                self.mappings.apply(accounts, &call, maps);
            }
            Kind::Thread => self.threads.apply(accounts, probe, site, [a, b, c]),
            _ if kind == event::Kind::Call => self.handles.made(accounts, function.kind, probe, a, site, modules),
            _ => self.handles.passed(accounts, function.kind, kind == event::Kind::HandlesAfter, event),
        }
        for sent in self.accounts.sent.take() {
            match event::Kind::from_code(sent.kind) {
                Some(event::Kind::Grew) | None => {}
                Some(kind) => books.event(kind, &sent),
            }
        }
    }

    pub fn update(&self, books: &mut Books) {
        for (&site, tally) in &self.accounts.tallies {
            books.update(site, tally, 0, self.threads.ended_at(site));
        }
    }
}
