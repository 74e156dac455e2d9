//! Finds the roots of a process, and which of its memory is worth reading.

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use foldhash::HashMap;
use tracer_common::ledger::Slot;

use super::blocks::Ledger;
use super::index::extent;
use super::memory::{Memory, Span, Words};
use super::regions::{Place, Precedence, Regions};
use super::stacks::{Layouts, Walker, own_stack};
use super::threads::Thread;
use super::{Deadline, heaps};
use crate::capture::arch::thread_locals::{CONTROL_BLOCK_BYTES, ThreadLocals};
use crate::capture::objects::LoadedModule;
use crate::capture::os::Proc;
use crate::capture::os::maps::Mapping;
use crate::model::{PYTHON_OBJECTS, Skipped};

/// What the tracer knows of a process.
pub struct Subject {
    pub proc: Proc,
    pub modules: Vec<LoadedModule>,
    pub executable: String,
    /// The number of the object that is the C library.
    pub libc: Option<u32>,
    /// Those of the objects that are allocators and nothing else.
    pub allocator_libraries: Vec<u32>,
    /// It has an allocator other than the C library's, whose free memory cannot be told from the program's mappings.
    pub has_other_allocator: bool,
    /// It has blocks from before it was traced, which lie among the free ones.
    pub has_unknown_blocks: bool,
    /// The keys of the sites whose blocks are Python's arenas, in order.
    pub arena_sites: Vec<u64>,
}

/// What all scans of a tracer have learnt of objects.
#[derive(Clone, Default)]
pub struct Knowledge(Arc<Mutex<Learnt>>);

impl Knowledge {
    /// Whether a scan has it, or a snapshot that has yet to be searched.
    pub fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }
}

#[derive(Default)]
struct Learnt {
    layouts: Layouts,
    /// By the object's number.
    thread_locals: HashMap<u32, Option<ThreadLocals>>,
}

/// What a sweep needs beside the blocks.
pub struct Roots {
    pub regions: Regions,
    /// The memory that may have pointers, in order.
    pub spans: Vec<Span>,
}

/// Finds the roots for one pass.
pub struct Finder<'a> {
    pub subject: &'a Subject,
    pub memory: &'a Memory,
    /// An address in the engine's library, whose variables are no roots.
    pub own_code: Option<u64>,
    pub deadline: &'a Deadline,
}

impl Finder<'_> {
    pub fn find(&self, ledger: &Ledger, threads: &[Thread], knowledge: &Knowledge) -> Result<Roots, Skipped> {
        let process = self.subject.proc.living();
        let maps = process.text("maps");
        let all: Vec<Mapping<'_>> = maps.lines().filter_map(Mapping::parse).collect();
        let (mappings, whole): (Vec<&Mapping<'_>>, Vec<Span>) =
            all.iter().filter_map(|mapping| Some((mapping, Span::of(mapping, &process)?))).unzip();
        let (mut regions, mut words) = (Regions::new(self.subject.libc), Words::new(self.memory, &whole));

        let mut spans: Vec<Span> = Vec::new();
        for (mapping, span) in mappings.into_iter().zip(&whole) {
            let touched = self.memory.touched(span, &process, self.deadline);
            self.add_mapping(mapping, &touched, &ledger.blocks, &mut words, &mut regions);
            touched.into_iter().for_each(|part| append(&mut spans, part));
            self.deadline.check()?;
        }
        if !ledger.arenas.is_empty() {
            let objects = regions.add(Place::Mapping(PYTHON_OBJECTS.to_owned()), Precedence::PROGRAM);
            ledger.arenas.iter().for_each(|&arena| regions.assign(extent(arena), Some(objects)));
        }
        for module in &self.subject.modules {
            let place = Place::Globals { object: module.object.number, bias: module.bias };
            let region = self.add_variables(module, place, &mut regions);
            regions.assign(module.in_process(module.object.whole_range()), region);
        }
        let mut learnt = knowledge.0.lock().unwrap_or_else(PoisonError::into_inner);
        self.add_threads(threads, &all, &mut learnt, &mut words, &mut regions)?;
        Ok(Roots { regions, spans })
    }

    /// Makes a root of a mapping, but for the C library's heaps in it.
    fn add_mapping(
        &self,
        mapping: &Mapping<'_>,
        touched: &[Span],
        blocks: &[Slot],
        words: &mut Words<'_>,
        regions: &mut Regions,
    ) {
        let range = mapping.start..mapping.end;
        let is_anonymous = mapping.inode == 0 || mapping.path.starts_with("/anon_hugepage");
        let region = if is_anonymous && self.subject.has_other_allocator {
            regions.add(Place::Stale, Precedence::STALE)
        } else {
            let name = if is_anonymous { "" } else { mapping.path.trim_end_matches(" (deleted)") };
            regions.add(Place::Mapping(name.to_owned()), Precedence::MAPPING)
        };
        regions.assign(range.clone(), Some(region));

        let mut found: Vec<Range<u64>> = match mapping.path {
            "[heap]" => vec![range.clone()],
            _ if is_anonymous => heaps::of_threads(touched, words),
            _ => Vec::new(),
        };
        if is_anonymous && !self.subject.has_other_allocator {
            let edges = [range.start]
                .into_iter()
                .chain(found.iter().flat_map(|heap| [heap.start, heap.end]))
                .chain([range.end]);
            for &[start, end] in edges.collect::<Vec<u64>>().as_chunks().0 {
                let index_of = |address: u64| blocks.partition_point(|block| block.address() < address);
                let inside = blocks.get(index_of(start)..index_of(end)).unwrap_or_default();
                found.extend(heaps::of_main_arena(start..end, inside, |address| words.at(address)));
            }
        }
        let free_chunks = (self.subject.has_unknown_blocks && !found.is_empty())
            .then(|| regions.add(Place::Stale, Precedence::STALE));
        found.into_iter().for_each(|heap| regions.assign(heap, free_chunks));
    }

    /// `None` for the engine's own.
    fn add_variables(&self, module: &LoadedModule, place: Place, regions: &mut Regions) -> Option<u32> {
        let object = &module.object;
        if self.own_code.is_some_and(|address| module.contains(address)) {
            return None;
        }
        if self.subject.allocator_libraries.contains(&object.number) {
            return Some(regions.add(Place::Stale, Precedence::STALE));
        }
        let is_program = object.path == self.subject.executable;
        Some(regions.add(place, if is_program { Precedence::PROGRAM } else { Precedence::LIBRARY }))
    }

    fn add_threads(
        &self,
        threads: &[Thread],
        mappings: &[Mapping<'_>],
        learnt: &mut Learnt,
        words: &mut Words<'_>,
        regions: &mut Regions,
    ) -> Result<(), Skipped> {
        let modules = self.subject.modules.iter();
        let mut code: Vec<_> =
            modules.clone().map(|module| (module.in_process(module.object.code_range()), module)).collect();
        code.sort_by_key(|(code, _)| code.start);
        let with_thread_locals: Vec<_> =
            modules.filter_map(|module| Some((module, self.way_to_thread_locals(module, learnt)?))).collect();
        for thread in threads {
            let stack = own_stack(thread, self.subject.proc.number(), mappings, words);
            Walker { modules: &code, layouts: &mut learnt.layouts, words }.add_roots(thread, stack, regions);
            let Some(pointer) = thread.name.pointer else { continue };
            let unnamed = regions.add(Place::ThreadLocals { object: 0, start: 0 }, Precedence::LIBRARY);
            regions.assign(pointer..pointer.saturating_add(CONTROL_BLOCK_BYTES), Some(unnamed));
            for &(module, (way, in_slot)) in &with_thread_locals {
                let Some(start) = way.start(in_slot, pointer, |address| words.at(address)) else { continue };
                let region =
                    self.add_variables(module, Place::ThreadLocals { object: module.object.number, start }, regions);
                regions.assign(start..start.saturating_add(module.object.thread_local_bytes().unwrap_or(0)), region);
            }
            self.deadline.check()?;
        }
        Ok(())
    }

    /// With what the loader has put in the module's slot for that.
    fn way_to_thread_locals(&self, module: &LoadedModule, learnt: &mut Learnt) -> Option<(ThreadLocals, u64)> {
        let object = &module.object;
        let learn = || {
            let way = ThreadLocals::of(object, object.path == self.subject.executable);
            object.release_pages();
            way
        };
        let way = (*learnt.thread_locals.entry(object.number).or_insert_with(learn))?;
        Some((way, way.slot().map_or(Some(0), |slot| self.memory.word(slot.wrapping_add(module.bias)))?))
    }
}

/// Joins a span to the last one, if the two touch.
pub fn append(spans: &mut Vec<Span>, span: Span) {
    match spans.last_mut() {
        Some(last) if last.range.end >= span.range.start && last.is_shared == span.is_shared => {
            last.range.end = last.range.end.max(span.range.end);
        }
        _ => spans.push(span),
    }
}
