//! Prepares hooks for the functions that the library cannot stand in for by name: the iteration function, MPI's start
//! and end, `_exit`, allocators other than the C library's, parts of Python's interpreter, and what is tracked beside the heap.

use std::ops::Range;

use tracer_common::arch::PAGE;
use tracer_common::calls::{Effect, PythonOp, Resource};
use tracer_common::pause::Point;
use tracer_common::preload::{HOOKS, HookState, STUB_BYTES, Shared};
use tracer_common::word::Word;

use crate::capture::arch::Code;
use crate::capture::arch::stub::{self, Action};
use crate::capture::os::{Proc, maps};
use crate::capture::plan::Target;
use crate::capture::plan::functions::KNOWN_FUNCTIONS;
use crate::capture::process::NewModule;
use crate::model::{Kind, Note, Topic, demangle};

/// The kernel maps nothing below this.
const LOWEST_ADDRESS: u64 = 64 << 10;

/// The hooks that one process has been given and has yet to report on.
#[derive(Default)]
pub struct Hooks {
    pending: Vec<Target>,
    /// The pages that they will take.
    pages: Vec<u64>,
    /// Where the next stub of the same module goes, if the last page has room for it.
    next_stub: Option<u64>,
}

impl Hooks {
    /// A note for each of the last hooks that could not be placed.
    pub fn failures(&self, shared: &Shared) -> Vec<Note> {
        // Whoever has overwritten a function that maps memory calls `syscall`, which is hooked too.
        let is_covered = |target: &Target| matches!(target.probe.effect(), Effect::Track(Resource::Mapping(_)));
        let hooks = self.pending.iter().zip(&shared.hooks);
        let failed = hooks.filter(|(target, hook)| hook.is(HookState::Failed) && !is_covered(target));
        // If others are in place, what this one gives back now looks like a leak.
        let is_alone = shared.hooks[..self.pending.len()].iter().all(|hook| hook.is(HookState::Failed));
        let note = |(target, _): (&Target, _)| {
            refusal(
                &Target { is_optional: target.is_optional && is_alone, ..target.clone() },
                "its code could not be changed",
            )
        };
        failed.filter_map(note).collect()
    }

    /// Makes room for the next hooks. The process must be waiting for an answer, and so have dealt with the last.
    pub fn clear(&mut self, shared: &Shared) {
        *self = Self::default();
        shared.hook_count.set(0);
    }

    /// Writes the hooks for a new module, while the process waits. Returns a note for each that would not be safe.
    pub fn add(&mut self, shared: &Shared, process: &Proc, module: &NewModule) -> Vec<Note> {
        let taken = maps::ranges(process);
        let (mut notes, mut unseen) = (Vec::new(), Vec::new());
        self.next_stub = None;
        // What is given back unseen would look like a leak. So those calls come first, and decide on the others.
        let (takers, others): (Vec<&Target>, Vec<_>) =
            module.targets.iter().partition(|it| it.probe.op.meaning().has_site);
        for target in others.into_iter().chain(takers) {
            let kind = KNOWN_FUNCTIONS.of(target.probe).map(|known| known.kind).filter(|&kind| kind != Kind::Heap);
            if kind.is_some_and(|kind| unseen.contains(&kind)) {
                continue;
            }
            if let Err(reason) = self.add_one(shared, &taken, module, target) {
                unseen.extend(kind.filter(|_| !target.probe.op.meaning().has_site));
                notes.extend(refusal(target, reason));
            }
        }
        notes
    }

    fn add_one(
        &mut self,
        shared: &Shared,
        taken: &[Range<u64>],
        module: &NewModule,
        target: &Target,
    ) -> Result<(), &'static str> {
        let in_file = Code::of(&module.loaded.object, target.address, target.size);
        let code = Code { address: target.address.wrapping_add(module.loaded.bias), ..in_file };
        let address = |word: &Word| {
            let offset = word as *const Word as u64 - shared as *const Shared as u64;
            shared.address.get().wrapping_add(offset)
        };
        let process = &shared.process;
        let count_and_pause = |counter: &Word, point: Point| Action::CountAndPause {
            counter: address(counter),
            due: address(process.pauses.due(point)),
            pause: shared.pause.get(),
        };
        let action = match target.probe.effect() {
            Effect::StartIteration => count_and_pause(&process.calls, Point::Boundary),
            Effect::StartMpi => Action::Count(address(&process.inits)),
            Effect::CloseWindow => count_and_pause(&process.closed, Point::End),
            Effect::EndSession => Action::Call(shared.end_of_session.get()),
            Effect::BeginExit => count_and_pause(&process.exits, Point::Exit),
            Effect::ChangeSignals => Action::Count(address(&shared.signal_changes)),
            Effect::EndProcess => count_and_pause(&process.exits, Point::End),
            // The library notices the loader by its allocations, and does not need the main thread.
            Effect::ChangeLibraries | Effect::QuitThread => return Ok(()),
            Effect::Track(_) | Effect::Restrict => Action::Gate(shared.tracking_gate.get(), target.probe),
            // The library stands in for these by name, though not in a namespace of `dlmopen`'s.
            Effect::Allocate(_) | Effect::Free if module.is_only_libc => return Ok(()),
            Effect::Allocate(_) | Effect::Free if module.is_executable && stub::is_leaf(code) => {
                return Err("its callers may rely on the registers that it leaves alone");
            }
            Effect::Allocate(_) | Effect::Free | Effect::Python(PythonOp::MapArena | PythonOp::UnmapArena) => {
                Action::Gate(shared.gate.get(), target.probe)
            }
            Effect::Python(PythonOp::FreeCode) => Action::Count(address(&process.python.freed_codes)),
            Effect::Python(PythonOp::Evaluate) => Action::Evaluate(shared.python_entry.get()),
            Effect::Python(PythonOp::Resume) => Action::Resume { code: shared.python_entry.get(), from: code.address },
        };
        let place = self.next_stub.or_else(|| self.free_page(taken, code.address));
        let Some(place) = place.filter(|_| self.pending.len() < HOOKS) else {
            return Err("there is no free page near it");
        };
        let hook = &shared.hooks[self.pending.len()];
        let make = if target.probe.effect().is_arena() { stub::redirect } else { stub::build };
        hook.patch.set(make(code, &action, place)?);
        hook.mark(HookState::Wanted);
        if target.probe.effect().is_heap() {
            shared.is_gated.set(1);
        }
        if target.probe.effect() == Effect::ChangeSignals {
            shared.signal_changes.add(1);
        }
        self.pending.push(target.clone());
        self.pages.extend(Some(place).filter(|place| place.is_multiple_of(PAGE)));
        self.next_stub = Some(place + STUB_BYTES as u64).filter(|next| next % PAGE + STUB_BYTES as u64 <= PAGE);
        shared.hook_count.set(self.pending.len() as u64);
        Ok(())
    }

    /// The nearest free page below `address`. Above it, a page could stand in the way of the heap.
    fn free_page(&self, taken: &[Range<u64>], address: u64) -> Option<u64> {
        let mut page = address & !(PAGE - 1);
        loop {
            if let Some(mapping) = taken.iter().find(|range| range.contains(&page)) {
                page = mapping.start.checked_sub(PAGE)?;
            } else if self.pages.contains(&page) {
                page = page.checked_sub(PAGE)?;
            } else {
                return (page >= LOWEST_ADDRESS).then_some(page);
            }
        }
    }
}

fn refusal(target: &Target, reason: &str) -> Option<Note> {
    let start = format!("`{}` cannot be hooked safely: {reason}", demangle(&target.name, false));
    match target.probe.effect() {
        effect if effect.enters_python() => {
            let text = format!("Python's functions cannot be counted, because {start}. Use --engine ebpf");
            Some(Note { topic: Topic::Iteration, text })
        }
        Effect::StartIteration => {
            let text = format!("the iteration function {start}. The clock is time. Name another, or use --engine ebpf");
            Some(Note { topic: Topic::Iteration, text })
        }
        _ if target.is_optional => {
            let text = format!("{start}, so what it makes or frees is not tracked. Its heap blocks are");
            Some(Note { topic: Topic::Advice, text })
        }
        // The ledger is whole without it, and the report says that the last scan is missing.
        Effect::BeginExit | Effect::EndProcess => None,
        // Where no code can be changed, the library asks the kernel about signals each time.
        Effect::ChangeSignals | Effect::Restrict => None,
        _ => Some(Note { topic: Topic::Gap, text: format!("{start}. Use --engine ebpf") }),
    }
}
