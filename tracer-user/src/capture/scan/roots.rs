//! Finds the roots of a stopped process, and has its memory swept.

use std::ops::Range;

use foldhash::HashMap;
use tracer_common::arch::{PAGE, SavedRegisters};
use tracer_common::ledger::Slot;
use zerocopy::FromZeros as _;

use super::memory::{Memory, Span, WORD, Words};
use super::names::Snapshot;
use super::regions::{Place, Precedence, Regions};
use super::stacks::{Layouts, Walker};
use super::stop::{Paused, Stopped};
use super::{Deadline, sweep};
use crate::capture::arch::registers::Registers;
use crate::capture::arch::thread_locals::{CONTROL_BLOCK_BYTES, ThreadLocals};
use crate::capture::objects::{LoadedModule, Modules};
use crate::capture::os::Proc;
use crate::capture::os::maps::Mapping;
use crate::capture::os::smaps::ARENA_ALIGNMENT;
use crate::recording::{PYTHON_OBJECTS, Skipped};

/// What an engine knows of a stopped process's heap.
#[derive(Default)]
pub struct Ledger {
    /// In any order. A site is its number in the file.
    pub blocks: Vec<Slot>,
    /// The engine's tables in the process, which are no roots.
    pub tables: Vec<Range<u64>>,
    /// An address in the engine's library, whose variables are none either.
    pub own_code: Option<u64>,
}

/// What the tracer knows of the rest of it.
pub struct Subject<'a> {
    pub modules: &'a Modules,
    pub executable: &'a str,
    /// The number of the object that is the C library.
    pub libc: Option<u32>,
    /// Those of the objects that are allocators and nothing else.
    pub allocator_libraries: &'a [u32],
    /// It has an allocator other than the C library's, whose free memory cannot be told from the program's mappings.
    pub has_other_allocator: bool,
    /// It has blocks from before it was traced, which lie among the free ones.
    pub has_unknown_blocks: bool,
    /// The sites whose blocks are Python's arenas, in order.
    pub arena_sites: &'a [u32],
}

/// Keeps what it has learnt of objects from one scan to the next.
#[derive(Default)]
pub struct Sweeper {
    layouts: Layouts,
    /// By the object's number.
    thread_locals: HashMap<u32, Option<ThreadLocals>>,
}

impl Sweeper {
    pub fn sweep(
        &mut self,
        subject: &Subject<'_>,
        (stopped, paused): (&Stopped, Option<Paused>),
        memory: &Memory,
        mut ledger: Ledger,
        deadline: Deadline,
    ) -> Result<Snapshot, Skipped> {
        let threads = as_the_program_left_them(stopped, paused, memory)?;
        let process = Proc::of(stopped.any);
        let maps = process.text("maps");
        let all: Vec<Mapping<'_>> = maps.lines().filter_map(Mapping::parse).collect();
        let (mappings, spans): (Vec<&Mapping<'_>>, Vec<Span>) =
            all.iter().filter_map(|mapping| Some((mapping, Span::of(mapping, &process)?))).unzip();
        let (mut regions, mut words) = (Regions::new(subject.libc), Words::new(memory, &spans));

        for mapping in mappings {
            add_mapping(subject, mapping, &mut words, &mut regions);
        }
        make_roots_of_arenas(subject, &mut ledger.blocks, &mut regions);
        let is_own = |module: &LoadedModule| ledger.own_code.is_some_and(|address| module.contains(address));
        for module in subject.modules.iter() {
            let place = Place::Globals { object: module.object.number, bias: module.bias };
            let region = (!is_own(module)).then(|| add_variables(subject, module, place, &mut regions));
            regions.assign(module.in_process(module.object.whole_range()), region);
        }
        let mut code: Vec<_> =
            subject.modules.iter().map(|module| (module.in_process(module.object.code_range()), module)).collect();
        code.sort_by_key(|(code, _)| code.start);
        for thread in &threads {
            let mut walker = Walker { modules: &code, layouts: &mut self.layouts, words: &mut words };
            walker.add_roots(thread, own_stack(thread, &all), &mut regions);
            let unnamed = regions.add(Place::ThreadLocals { object: 0, start: 0 }, Precedence::LIBRARY);
            let control_block = thread.thread_pointer..thread.thread_pointer.saturating_add(CONTROL_BLOCK_BYTES);
            regions.assign(control_block, Some(unnamed));
            for module in subject.modules.iter() {
                let Some(range) = self.thread_locals(subject, module, thread, &mut words) else { continue };
                let place = Place::ThreadLocals { object: module.object.number, start: range.start };
                let region = (!is_own(module)).then(|| add_variables(subject, module, place, &mut regions));
                regions.assign(range, region);
            }
            deadline.check()?;
        }
        ledger.tables.iter().for_each(|table| regions.assign(table.clone(), None));

        let spans = worth_reading(&spans, ledger.tables);
        let graph = sweep::sweep(ledger.blocks, &regions, memory, &spans, deadline)?;
        if stopped.has_held() { Ok(Snapshot { graph, regions: regions.all }) } else { Err(Skipped::Busy) }
    }

    fn thread_locals(
        &mut self,
        subject: &Subject<'_>,
        module: &LoadedModule,
        thread: &Registers,
        words: &mut Words<'_>,
    ) -> Option<Range<u64>> {
        let object = &module.object;
        let known = self.thread_locals.entry(object.number);
        let way = (*known.or_insert_with(|| ThreadLocals::of(object, object.path == subject.executable)))?;
        let in_slot = way.slot().map_or(Some(0), |slot| words.relocated(slot.wrapping_add(module.bias)))?;
        let start = way.start(in_slot, thread.thread_pointer, |address| words.at(address))?;
        Some(start..start.checked_add(object.thread_local_bytes()?)?)
    }
}

/// The threads, without what a hook has put on the stack of the one that waits in it.
fn as_the_program_left_them(
    stopped: &Stopped,
    paused: Option<Paused>,
    memory: &Memory,
) -> Result<Vec<Registers>, Skipped> {
    let mut threads = stopped.threads.clone();
    if let Some(Paused::InHook(address)) = paused {
        // None is there if a child that shares the memory has paused, or if a signal's handler is running.
        let is_there = |thread: &&mut Registers| address.wrapping_sub(thread.cursor.sp) < PAGE / 4;
        let thread = threads.iter_mut().find(is_there).ok_or(Skipped::Busy)?;
        let mut saved = [SavedRegisters::new_zeroed()];
        memory.read(address, &mut saved)?;
        *thread = thread.before_hook(&saved[0], address);
    }
    Ok(threads)
}

/// Makes a root of a mapping, but for the C library's heaps in it: their free chunks keep their pointers.
fn add_mapping(subject: &Subject<'_>, mapping: &Mapping<'_>, words: &mut Words<'_>, regions: &mut Regions) {
    let range = mapping.start..mapping.end;
    let is_anonymous = mapping.inode == 0;
    let region = if is_anonymous && subject.has_other_allocator {
        regions.add(Place::Stale, Precedence::STALE)
    } else {
        let name = if is_anonymous { "" } else { mapping.path.trim_end_matches(" (deleted)") };
        regions.add(Place::Mapping(name.to_owned()), Precedence::MAPPING)
    };
    regions.assign(range.clone(), Some(region));

    let aligned = (range.start.next_multiple_of(ARENA_ALIGNMENT)..range.end).step_by(ARENA_ALIGNMENT as usize);
    let heaps: Vec<Range<u64>> = match mapping.path {
        "[heap]" => vec![range],
        _ if is_anonymous => aligned.filter_map(|start| arena_at(start, words)).collect(),
        _ => Vec::new(),
    };
    for heap in heaps {
        let region = subject.has_unknown_blocks.then(|| regions.add(Place::Stale, Precedence::STALE));
        regions.assign(heap, region);
    }
}

/// Which objects in an arena are alive, and who holds those, cannot be told. So all of it is a root, and no block.
fn make_roots_of_arenas(subject: &Subject<'_>, blocks: &mut Vec<Slot>, regions: &mut Regions) {
    if subject.arena_sites.is_empty() {
        return;
    }
    let objects = regions.add(Place::Mapping(PYTHON_OBJECTS.to_owned()), Precedence::PROGRAM);
    let is_arena = |slot: &mut Slot| subject.arena_sites.binary_search(&(slot.block().site as u32)).is_ok();
    for arena in blocks.extract_if(.., is_arena) {
        regions.assign(arena.address()..arena.address() + arena.block().size, Some(objects));
    }
}

/// One of glibc's heaps for threads starts with the address of its arena, which lies just inside the first of them,
/// the address of the heap before, the size in use and the size that is writable.
fn arena_at(start: u64, words: &mut Words<'_>) -> Option<Range<u64>> {
    let [arena, before, used, writable] = [0, 1, 2, 3].map(|index| words.at(start + index * WORD));
    let is_heap = (1..PAGE).contains(&(arena % ARENA_ALIGNMENT))
        && arena > ARENA_ALIGNMENT
        && before.is_multiple_of(ARENA_ALIGNMENT)
        && (PAGE..=writable).contains(&used)
        && writable <= ARENA_ALIGNMENT
        && (used | writable).is_multiple_of(PAGE);
    is_heap.then(|| start..start + writable)
}

fn add_variables(subject: &Subject<'_>, module: &LoadedModule, place: Place, regions: &mut Regions) -> u32 {
    let object = &module.object;
    if subject.allocator_libraries.contains(&object.number) {
        return regions.add(Place::Stale, Precedence::STALE);
    }
    let is_program = object.path == subject.executable;
    regions.add(place, if is_program { Precedence::PROGRAM } else { Precedence::LIBRARY })
}

/// The stack that a thread was started on, if it is on that: the first thread's, or one between a guard page and the
/// thread's control block.
fn own_stack(thread: &Registers, mappings: &[Mapping<'_>]) -> Option<Range<u64>> {
    let (sp, top) = (thread.cursor.sp, thread.thread_pointer);
    let index = mappings.partition_point(|mapping| mapping.end <= sp);
    let mapping = mappings.get(index).filter(|mapping| mapping.start <= sp)?;
    if mapping.path == "[stack]" {
        return Some(mapping.start..mapping.end);
    }
    let is_guarded = mappings[..index].last().is_some_and(|below| below.is_guard_of(mapping));
    (is_guarded && (sp..mapping.end).contains(&top)).then_some(mapping.start..top)
}

/// `spans` without `tables`, and joined where they touch.
fn worth_reading(spans: &[Span], mut tables: Vec<Range<u64>>) -> Vec<Span> {
    tables.sort_by_key(|table| table.start);
    let mut joined: Vec<Span> = Vec::new();
    let mut add = |range: Range<u64>, is_shared: bool| match joined.last_mut() {
        _ if range.is_empty() => {}
        Some(last) if (last.range.end, last.is_shared) == (range.start, is_shared) => last.range.end = range.end,
        _ => joined.push(Span { range, is_shared }),
    };
    for &Span { range: Range { mut start, end }, is_shared } in spans {
        let later = &tables[tables.partition_point(|table| table.end <= start)..];
        for table in later.iter().take_while(|table| table.start < end) {
            add(start..table.start & !(PAGE - 1), is_shared);
            start = start.max(table.end.next_multiple_of(PAGE));
        }
        add(start..end, is_shared);
    }
    joined
}
