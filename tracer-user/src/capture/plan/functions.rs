//! The functions that can be traced, by name. A probe carries its function's place in this list.

use std::sync::LazyLock;

use foldhash::HashMap;
use tracer_common::calls::Op;
use tracer_common::preload::Wrapped;
use tracer_common::probe::Probe;

use super::mpi::{MAKERS, RELEASERS};
use crate::model::{ARENA, Kind};

/// What an object must be, or the user must ask for, for a function to be traced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Group {
    /// The object is an allocator.
    Heap,
    /// The object is an allocator with a `new` of its own. The C++ library's calls `malloc`, and needs no probe.
    New,
    /// It marks the window, or tells of new libraries.
    Always,
    /// The object is the C library, or a part of it.
    Libc,
    /// The last scan is made there.
    Scans,
    /// It closes the window, unless the user has said otherwise.
    Sessions,
    /// Its kind is tracked.
    Resources,
    /// It is not found by its name, but in the code of a Python interpreter.
    Python,
}

pub struct KnownFunction {
    pub name: String,
    pub probe: Probe,
    pub group: Group,
    pub kind: Kind,
}

/// Allocators built to stand beside the C library's put one of these before each name.
pub const PREFIXES: [&str; 6] = ["", "je_", "_rjem_", "mi_", "tc_", "scalable_"];

const HEAP: [(Op, &str); 7] = [
    (Op::Malloc, "malloc valloc pvalloc mallocx zalloc malloc_aligned zalloc_aligned malloc_small"),
    (Op::Calloc, "calloc calloc_aligned mallocn"),
    (Op::Realloc, "realloc rallocx realloc_aligned"),
    (Op::Reallocarray, "reallocarray reallocn"),
    (Op::Memalign, "memalign aligned_alloc"),
    (Op::PosixMemalign, "posix_memalign"),
    (Op::Free, "free cfree dallocx sdallocx free_sized free_aligned_sized free_size free_aligned free_size_aligned"),
];

/// The kind of one that has no site means nothing.
const OTHERS: [(&str, Op, Group, Kind); 23] = [
    ("PMPI_Init PMPI_Init_thread PMPI_Session_init", Op::MpiInit, Group::Always, Kind::Heap),
    ("PMPI_Finalize", Op::MpiFinalize, Group::Always, Kind::Heap),
    ("PMPI_Session_finalize", Op::SessionFinalize, Group::Sessions, Kind::Heap),
    ("exit", Op::BeginExit, Group::Scans, Kind::Heap),
    ("_exit", Op::Exit, Group::Libc, Kind::Heap),
    ("pthread_exit", Op::QuitThread, Group::Libc, Kind::Heap),
    ("__sigaction", Op::SignalAction, Group::Libc, Kind::Heap),
    ("mprotect", Op::Protect, Group::Libc, Kind::Heap),
    ("pkey_mprotect", Op::ProtectWithKey, Group::Libc, Kind::Heap),
    ("madvise", Op::Advise, Group::Libc, Kind::Heap),
    ("prctl", Op::ProcessControl, Group::Libc, Kind::Heap),
    ("_dl_debug_state", Op::LoaderNotice, Group::Always, Kind::Heap),
    ("mmap", Op::Mmap, Group::Resources, Kind::Mmap),
    ("mremap", Op::Mremap, Group::Resources, Kind::Mmap),
    ("shmat", Op::Shmat, Group::Resources, Kind::Mmap),
    ("syscall", Op::Syscall, Group::Libc, Kind::Mmap),
    ("munmap", Op::Munmap, Group::Resources, Kind::Mmap),
    ("shmdt", Op::Shmdt, Group::Resources, Kind::Mmap),
    ("pthread_create", Op::ThreadCreate, Group::Resources, Kind::Thread),
    // It is in the loader, and is given the `pthread_t`.
    ("_dl_allocate_tls_init", Op::ThreadPrepare, Group::Resources, Kind::Thread),
    ("pthread_detach", Op::ThreadDetach, Group::Resources, Kind::Thread),
    (
        "pthread_join pthread_tryjoin_np pthread_timedjoin_np pthread_clockjoin_np thrd_join",
        Op::ThreadJoin,
        Group::Resources,
        Kind::Thread,
    ),
    // glibc calls it as each thread ends, however it ends.
    ("__call_tls_dtors", Op::ThreadExit, Group::Resources, Kind::Thread),
];

#[derive(Default)]
pub struct KnownFunctions {
    all: Vec<KnownFunction>,
    by_name: HashMap<String, usize>,
}

pub static KNOWN_FUNCTIONS: LazyLock<KnownFunctions> = LazyLock::new(|| {
    let mut known = KnownFunctions::default();
    known.add_allocators();
    known.add_new_and_delete();
    for (names, op, group, kind) in OTHERS {
        names.split(' ').for_each(|name| known.add(name, op, 0, group, kind));
    }
    known.add_handles();
    known.add(ARENA, Op::MapArena, 0, Group::Python, Kind::Heap);
    known
});

impl KnownFunctions {
    fn add_allocators(&mut self) {
        for (wrapped, name) in Wrapped::ALL {
            self.add(name, wrapped.probe().op, 0, Group::Heap, Kind::Heap);
        }
        for prefix in PREFIXES {
            for (op, names) in HEAP {
                for name in names.split_whitespace() {
                    self.add(&format!("{prefix}{name}"), op, 0, Group::Heap, Kind::Heap);
                }
            }
        }
    }

    fn add_new_and_delete(&mut self) {
        const NOTHROW: &str = "RKSt9nothrow_t";
        for alignment in ["", "St11align_val_t"] {
            for (new, delete) in [("_Znwm", "_ZdlPv"), ("_Znam", "_ZdaPv")] {
                for (name, op) in [
                    (format!("{new}{alignment}"), Op::New),
                    (format!("{new}{alignment}{NOTHROW}"), Op::Malloc),
                    (format!("{delete}{alignment}"), Op::Free),
                    (format!("{delete}m{alignment}"), Op::Free),
                    (format!("{delete}{alignment}{NOTHROW}"), Op::Free),
                ] {
                    self.add(&name, op, 0, Group::New, Kind::Heap);
                }
            }
        }
    }

    /// Every binding of every language ends in the profiling name, so it alone is traced.
    fn add_handles(&mut self) {
        for (kind, op, functions) in MAKERS.into_iter().chain(RELEASERS) {
            for (name, rest) in functions.split_whitespace().filter_map(|function| function.split_once(':')) {
                let argument = rest.trim_end_matches('+').parse().expect("the lists have numbers");
                for suffix in if rest.ends_with('+') { &["", "_c"][..] } else { &[""] } {
                    self.add(&format!("PMPI_{name}{suffix}"), op, argument, Group::Resources, kind);
                }
                // Open MPI 4 has the persistent collectives as an extension.
                if name.ends_with("_init") {
                    self.add(&format!("PMPIX_{name}"), op, argument, Group::Resources, kind);
                }
            }
        }
    }

    fn add(&mut self, name: &str, op: Op, argument: u8, group: Group, kind: Kind) {
        if !self.by_name.contains_key(name) {
            let probe = Probe::new(op, self.all.len() as u16).with_argument(argument);
            self.by_name.insert(name.to_owned(), self.all.len());
            self.all.push(KnownFunction { name: name.to_owned(), probe, group, kind });
        }
    }

    pub fn named(&self, name: &str) -> Option<&KnownFunction> {
        self.by_name.get(name).map(|&number| &self.all[number])
    }

    /// The function that `probe` is on.
    pub fn of(&self, probe: Probe) -> Option<&KnownFunction> {
        self.all.get(usize::from(probe.function))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_preload_librarys_probes_name_its_own_functions() {
        for (wrapped, name) in Wrapped::ALL {
            let function = KNOWN_FUNCTIONS.of(wrapped.probe()).unwrap();
            assert_eq!((&*function.name, function.probe), (name, wrapped.probe()));
            assert_eq!(KNOWN_FUNCTIONS.named(&format!("je_{name}")).unwrap().probe.op, wrapped.probe().op);
        }
    }
}
