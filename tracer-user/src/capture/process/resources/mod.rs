//! Mappings, threads and MPI handles: which are live, and at which sites.

mod accounts;
mod handles;
mod mappings;
mod threads;

use tracer_common::events::ResourceEvent;

use self::accounts::Accounts;
use self::threads::Change;
use super::coverage::Coverage;
use super::sites::SiteTable;
use crate::capture::options::Options;
use crate::capture::os::Proc;
use crate::model::Kind;

#[derive(Default)]
pub struct Resources {
    accounts: Accounts,
    mappings: mappings::Mappings,
    threads: threads::Threads,
    handles: handles::Handles,
    /// Libraries try for huge pages, or for an address, and do without. So a mapping that fails is no news unless asked for.
    lists_failures: bool,
}

impl Resources {
    pub fn new(options: &Options) -> Self {
        let accounts = Accounts::new(options.calls_per_iteration());
        Self { accounts, lists_failures: options.asks_for(Kind::Mmap), ..Self::default() }
    }

    pub fn receive(&mut self, event: ResourceEvent, proc: &Proc, coverage: &Coverage, sites: &mut SiteTable) {
        let accounts = &mut self.accounts;
        accounts.set_clock(event.now());
        match event {
            ResourceEvent::MappingCall(mut call) => {
                // What an allocator maps is the heap, which is counted already.
                let is_allocators = |object| {
                    coverage.is_allocator_library(object)
                        || (mappings::reserves_a_heap(&call) && coverage.may_map_for_libc(object))
                };
                let is_heap = sites.calling_object(call.site).is_some_and(is_allocators);
                if is_heap || (call.result == mappings::FAILED && !self.lists_failures) {
                    call.site = 0;
                }
                self.mappings.apply(accounts, &call, proc);
            }
            ResourceEvent::ThreadStarting(_) => self.threads.starting(),
            ResourceEvent::ThreadStarted(started) => self.threads.started(accounts, &started),
            ResourceEvent::ThreadExiting(exit) => {
                self.threads.changed(accounts, Change::Exiting { in_thread: exit.in_thread });
            }
            ResourceEvent::ThreadJoined(joined) => self.threads.changed(accounts, Change::Joined(joined.thread)),
            ResourceEvent::ThreadDetached(detached) => {
                self.threads.changed(accounts, Change::Detached(detached.thread))
            }
            ResourceEvent::HandleMade(made) => self.handles.made(accounts, &made, coverage),
            ResourceEvent::HandleFreed(freed) => self.handles.freed(accounts, &freed),
            ResourceEvent::HandlesPassed(passed) => self.handles.passed(accounts, &passed, coverage),
        }
        accounts.take_events().into_iter().for_each(|event| sites.receive(event));
    }

    pub fn update(&self, sites: &mut SiteTable) {
        for (&site, tally) in &self.accounts.tallies {
            sites.update_resource(site, tally, self.threads.ended_at(site));
        }
    }
}
