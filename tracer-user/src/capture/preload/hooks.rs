//! Prepares hooks for the functions that the library cannot stand in for by name: the iteration function, MPI's start
//! and end, and allocators other than the C library's.

use tracer_common::preload::{HOOKS, Hook, hook_state};
use tracer_common::probe::op;
use tracer_common::word::Word;

use super::ledger::Ledger;
use crate::capture::arch::Code;
use crate::capture::arch::stub::{self, Action};
use crate::capture::modules::Loaded;
use crate::capture::plan::{Plan, Target};
use crate::capture::procfs::Mapping;
use crate::capture::traced::Traced;
use crate::recording::{Topic, demangle};

const PAGE: u64 = 4096;
/// The kernel maps nothing below this.
const LOWEST_ADDRESS: u64 = 64 << 10;

/// The hooks that one process has been given and has yet to report on.
#[derive(Default)]
pub struct Hooks {
    pending: Vec<Target>,
    /// The pages that they will take.
    pages: Vec<u64>,
}

impl Hooks {
    /// Notes which of the last hooks could not be placed. With `is_waiting`, the process has dealt with them all.
    pub fn review(&mut self, ledger: &Ledger, traced: &mut Traced, is_waiting: bool) {
        for (target, hook) in self.pending.iter().zip(&ledger.shared().hooks) {
            if hook.state.get() == hook_state::FAILED {
                refuse(traced, target, "its code could not be changed");
            }
        }
        if is_waiting {
            *self = Self::default();
            ledger.shared().hook_count.set(0);
        }
    }

    /// Writes the hooks for `targets` of a new object.
    pub fn add(&mut self, ledger: &Ledger, traced: &mut Traced, (loaded, plan): (&Loaded, &Plan), targets: &[&Target]) {
        let (shared, maps) = (ledger.shared(), traced.process.living().text("maps"));
        let remote =
            |word: &Word| shared.address.get().wrapping_add(word as *const Word as u64 - shared as *const _ as u64);
        let is_executable = loaded.object.path == traced.executable;
        for &target in targets {
            let code = Code {
                address: target.address.wrapping_add(loaded.bias),
                ..Code::of(&loaded.object, target.address, target.size)
            };
            let action = match target.probe.op() {
                op::MARK => Ok(Action::Count(remote(&ledger.calls))),
                op::MPI_INIT => Ok(Action::Count(remote(&ledger.inits))),
                op::MPI_FINALIZE => Ok(Action::Count(remote(&ledger.closed))),
                operation if operation > op::FREE || plan.is_libc => continue,
                _ if is_executable && stub::is_leaf(code) => {
                    Err("its callers may rely on the registers that it leaves alone")
                }
                _ => Ok(Action::Gate(shared.gate.get(), target.probe)),
            };
            let built = action.and_then(|action| {
                let page = self
                    .free_page(&maps, code.address)
                    .filter(|_| self.pending.len() < HOOKS)
                    .ok_or("there is no free page near it")?;
                Ok((stub::build(code, &action, page)?, page))
            });
            match built {
                Ok((stub, page)) => {
                    let hook = Hook {
                        state: Word::default(),
                        target: stub.target,
                        stub_address: page,
                        original: stub.original,
                        patch: stub.patch,
                        stub: stub.code,
                    };
                    shared.is_gated.add((target.probe.op() <= op::FREE).into());
                    ledger.set_hook(self.pending.len(), hook);
                    self.pending.push(target.clone());
                    self.pages.push(page);
                    shared.hook_count.set(self.pending.len() as u64);
                }
                Err(reason) => refuse(traced, target, reason),
            }
        }
    }

    /// The nearest free page below `address`. Above it, a page could stand in the way of the heap.
    fn free_page(&self, maps: &str, address: u64) -> Option<u64> {
        let mut page = address & !(PAGE - 1);
        let taken: Vec<_> = maps.lines().filter_map(Mapping::parse).map(|mapping| mapping.start..mapping.end).collect();
        while let Some(start) = taken
            .iter()
            .find(|range| range.contains(&page))
            .map(|range| range.start)
            .or(self.pages.contains(&page).then_some(page))
        {
            page = start.checked_sub(PAGE)?;
        }
        (page >= LOWEST_ADDRESS).then_some(page)
    }
}

fn refuse(traced: &mut Traced, target: &Target, reason: &str) {
    let start = format!("`{}` cannot be hooked safely: {reason}", demangle(&target.name, false));
    match target.probe.op() {
        op::MARK => traced.note(
            Topic::Iteration,
            format!("the iteration function {start}. The clock is time. Name another, or use --engine ebpf"),
        ),
        _ => traced.note(Topic::Gap, format!("{start}. Use --engine ebpf")),
    }
}
