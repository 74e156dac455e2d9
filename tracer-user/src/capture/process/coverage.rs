//! What is traced in each of a process's modules, and what was looked for in vain.

use std::fs::File;
use std::ops::Range;

use crate::capture::objects::{Added, LoadedModule, Modules};
use crate::capture::os::Proc;
use crate::capture::plan::{Abi, Plan, Target, iteration};
use crate::capture::scan::Subject;
use crate::model::{Note, Topic};

/// A module that a process has just loaded.
pub struct NewModule {
    /// In the process's table of modules.
    pub index: usize,
    pub loaded: LoadedModule,
    /// The very file that the process has mapped.
    pub file: File,
    /// The functions to trace in it.
    pub targets: Vec<Target>,
    pub is_executable: bool,
    /// It is the C library, and the process has no second one.
    pub is_only_libc: bool,
    pub is_mpi: bool,
    /// It is the interpreter whose frames are read.
    pub is_python: bool,
}

pub struct LibraryChanges {
    /// The indexes of the modules that have gone.
    pub removed: Vec<usize>,
    /// The executable comes first.
    pub added: Vec<NewModule>,
    /// One more than the highest index that has been used.
    pub table_length: usize,
}

#[derive(Default)]
pub struct Coverage {
    pub modules: Modules,
    /// The number of the object whose copy of the iteration function is traced.
    marked: Option<u32>,
    has_allocator: bool,
    /// The numbers of the objects that are allocators and nothing else.
    allocator_libraries: Vec<u32>,
    /// The number of the C library.
    libc: Option<u32>,
    has_other_allocator: bool,
    /// That of its MPI library.
    pub abi: Option<Abi>,
    /// The code of the functions that allocate and free.
    pub heap_functions: Vec<Range<u64>>,
}

impl Coverage {
    /// Decides what to trace in a new module. A named iteration function is taken from the first object that has it,
    /// since a later one of the same name is another function or a wrapper's target.
    pub fn admit(
        &mut self,
        Added { index, loaded, file }: Added,
        plan: &Plan,
        executable: &str,
        is_named: bool,
    ) -> NewModule {
        let number = loaded.object.number;
        let is_executable = loaded.object.path == executable;
        self.has_allocator |= plan.is_allocator;
        self.has_other_allocator |= plan.is_allocator && !plan.is_libc;
        self.abi = plan.mpi.or(self.abi);
        self.libc = self.libc.or(plan.is_libc.then_some(number));
        if plan.is_allocator && !plan.is_libc && !is_executable {
            self.allocator_libraries.push(number);
        }
        let is_marked_elsewhere =
            self.marked != Some(number) && self.modules.iter().any(|other| Some(other.object.number) == self.marked);
        let mut targets = plan.targets.clone();
        if !(plan.marks.is_empty() || is_named && is_marked_elsewhere) {
            self.marked = Some(number);
            targets.extend_from_slice(&plan.marks);
        }
        let heap_functions = targets.iter().filter(|target| target.probe.effect().is_heap());
        let code = heap_functions.map(|target| loaded.in_process(target.address..target.address + target.size));
        for code in code {
            if !self.heap_functions.contains(&code) {
                self.heap_functions.push(code);
            }
        }
        let is_a_libc = |other: &&LoadedModule| other.object.number == number || Some(other.object.number) == self.libc;
        NewModule {
            index,
            loaded,
            file,
            targets,
            is_executable,
            is_only_libc: plan.is_libc && self.modules.iter().filter(is_a_libc).count() == 1,
            is_mpi: plan.mpi.is_some(),
            is_python: false,
        }
    }

    pub fn is_allocator_library(&self, object: u32) -> bool {
        self.allocator_libraries.contains(&object)
    }

    /// An MPI library's hooks, in whichever of its objects, come between the C library and the kernel.
    pub fn may_map_for_libc(&self, object: u32) -> bool {
        self.libc == Some(object) || self.abi.is_some()
    }

    pub fn subject(&self, proc: &Proc, executable: &str, has_unknown_blocks: bool, arena_sites: &[u64]) -> Subject {
        let mut arena_sites = arena_sites.to_vec();
        arena_sites.sort_unstable();
        Subject {
            proc: proc.clone(),
            modules: self.modules.iter().cloned().collect(),
            executable: executable.to_owned(),
            libc: self.libc,
            allocator_libraries: self.allocator_libraries.clone(),
            has_other_allocator: self.has_other_allocator,
            has_unknown_blocks,
            arena_sites,
        }
    }

    /// `is_idle` says that the iteration function was never entered, and that no note says why.
    pub fn what_is_missing(&self, executable: &str, iteration_function: Option<&str>, is_idle: bool) -> Vec<Note> {
        let mut objects: Vec<_> = self.modules.iter().map(|loaded| &*loaded.object).collect();
        objects.sort_by_key(|object| object.path != executable);
        let mut notes = Vec::new();
        if !self.has_allocator && objects.iter().any(|object| object.path == executable && object.is_static()) {
            let text = format!(
                "no malloc was found in {executable}. If it is static and stripped, trace a copy that has its symbols"
            );
            notes.push(Note { topic: Topic::Gap, text });
        }
        let Some(name) = iteration_function else { return notes };
        if self.marked.is_none() {
            notes.push(Note { topic: Topic::Iteration, text: iteration::not_found(name, &objects) });
        } else if is_idle {
            let text = format!(
                "the iteration function `{name}` was never entered, so the clock is time. \
                 If the loop does call it, it was inlined there: mark it noinline"
            );
            notes.push(Note { topic: Topic::Iteration, text });
        }
        notes
    }
}
