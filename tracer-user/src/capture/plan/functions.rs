//! The functions that can be traced, by name. A probe carries its function's place in this list.

use std::sync::LazyLock;

use foldhash::HashMap;
use tracer_common::calls::Op;
use tracer_common::preload::Wrapped;
use tracer_common::probe::Probe;

use crate::recording::{ARENA, Kind};

/// What an object must be, or the user must ask for, for a function to be traced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Group {
    /// The object is an allocator.
    Heap,
    /// The object is an allocator with a `new` of its own. The C++ library's calls `malloc`, and needs no probe.
    New,
    /// It marks the window, or tells of new libraries.
    Always,
    /// The last scan is made there.
    Scans,
    Mappings,
    Threads,
    Handles,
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
const OTHERS: [(&str, Op, Group, Kind); 14] = [
    ("PMPI_Init PMPI_Init_thread PMPI_Session_init", Op::MpiInit, Group::Always, Kind::Heap),
    ("PMPI_Finalize", Op::MpiFinalize, Group::Always, Kind::Heap),
    ("_exit", Op::Exit, Group::Scans, Kind::Heap),
    ("_dl_debug_state", Op::LoaderNotice, Group::Always, Kind::Heap),
    ("mmap", Op::Mmap, Group::Mappings, Kind::Mmap),
    ("mremap", Op::Mremap, Group::Mappings, Kind::Mmap),
    ("shmat", Op::Shmat, Group::Mappings, Kind::Mmap),
    ("syscall", Op::Syscall, Group::Mappings, Kind::Mmap),
    ("munmap", Op::Munmap, Group::Mappings, Kind::Mmap),
    ("shmdt", Op::Shmdt, Group::Mappings, Kind::Mmap),
    ("pthread_create", Op::ThreadCreate, Group::Threads, Kind::Thread),
    ("pthread_detach", Op::ThreadDetach, Group::Threads, Kind::Thread),
    (
        "pthread_join pthread_tryjoin_np pthread_timedjoin_np pthread_clockjoin_np thrd_join",
        Op::ThreadJoin,
        Group::Threads,
        Kind::Thread,
    ),
    // glibc calls it as each thread ends, however it ends.
    ("__call_tls_dtors", Op::ThreadExit, Group::Threads, Kind::Thread),
];

/// MPI functions that make a handle: `name:argument`, the argument counted from 0. Those marked `+` have a twin
/// for large counts, whose name ends in `_c`.
const MAKERS: [(Kind, &str); 8] = [
    (
        Kind::MpiRequest,
        "Isend:6+ Ibsend:6+ Issend:6+ Irsend:6+ Irecv:6+ Imrecv:4+ Isendrecv:11+ Isendrecv_replace:8+ Send_init:6+ Bsend_init:6+ \
         Ssend_init:6+ Rsend_init:6+ Recv_init:6+ Psend_init:8 Precv_init:8 Ibarrier:1 Ibcast:5+ Igather:8+ Igatherv:9+ Iscatter:8+ \
         Iscatterv:9+ Iallgather:7+ Iallgatherv:8+ Ialltoall:7+ Ialltoallv:9+ Ialltoallw:9+ Ireduce:7+ Iallreduce:6+ \
         Ireduce_scatter:6+ Ireduce_scatter_block:6+ Iscan:6+ Iexscan:6+ Ineighbor_allgather:7+ Ineighbor_allgatherv:8+ \
         Ineighbor_alltoall:7+ Ineighbor_alltoallv:9+ Ineighbor_alltoallw:9+ Barrier_init:2 Bcast_init:6+ Allreduce_init:7+ \
         Reduce_init:8+ Allgather_init:8+ Alltoall_init:8+ Gather_init:9+ Scatter_init:9+ Rput:8+ Rget:8+ Raccumulate:9+ \
         Rget_accumulate:12+ Grequest_start:4 File_iread:4+ File_iwrite:4+ File_iread_at:5+ File_iwrite_at:5+ File_iread_all:4+ \
         File_iwrite_all:4+ File_iread_at_all:5+ File_iwrite_at_all:5+ File_iread_shared:4+ File_iwrite_shared:4+",
    ),
    (
        Kind::MpiComm,
        "Comm_dup:1 Comm_dup_with_info:2 Comm_idup:1 Comm_create:2 Comm_create_group:3 Comm_create_from_group:4 Comm_split:3 \
         Comm_split_type:4 Intercomm_create:5 Intercomm_merge:2 Cart_create:5 Cart_sub:2 Graph_create:5 Dist_graph_create:8 \
         Dist_graph_create_adjacent:9 Comm_spawn:6 Comm_spawn_multiple:7 Comm_accept:4 Comm_connect:4 Comm_join:1",
    ),
    (
        Kind::MpiGroup,
        "Comm_group:1 Comm_remote_group:1 Group_union:2 Group_intersection:2 Group_difference:2 Group_incl:3 Group_excl:3 \
         Group_range_incl:3 Group_range_excl:3 Win_get_group:1 File_get_group:1",
    ),
    (
        Kind::MpiDatatype,
        "Type_contiguous:2+ Type_vector:4+ Type_create_hvector:4+ Type_hvector:4 Type_indexed:4+ Type_create_hindexed:4+ \
         Type_hindexed:4 Type_create_indexed_block:4+ Type_create_hindexed_block:4+ Type_create_struct:4+ Type_struct:4 \
         Type_create_subarray:6+ Type_create_darray:9+ Type_create_resized:3+ Type_dup:1",
    ),
    (Kind::MpiWin, "Win_create:5+ Win_allocate:5+ Win_allocate_shared:5+ Win_create_dynamic:2"),
    (Kind::MpiFile, "File_open:4"),
    (Kind::MpiInfo, "Info_create:0 Info_dup:1 Comm_get_info:1 Win_get_info:1 File_get_info:1"),
    (Kind::MpiOp, "Op_create:2+"),
];

const RELEASERS: [(Kind, Op, &str); 9] = [
    (Kind::MpiRequest, Op::ReleaseHandle, "Wait Test Request_free"),
    (Kind::MpiRequest, Op::ReleaseHandles, "Waitall Waitany Waitsome Testall Testany Testsome"),
    (Kind::MpiComm, Op::ReleaseHandle, "Comm_free Comm_disconnect"),
    (Kind::MpiGroup, Op::ReleaseHandle, "Group_free"),
    (Kind::MpiDatatype, Op::ReleaseHandle, "Type_free"),
    (Kind::MpiWin, Op::ReleaseHandle, "Win_free"),
    (Kind::MpiFile, Op::ReleaseHandle, "File_close"),
    (Kind::MpiInfo, Op::ReleaseHandle, "Info_free"),
    (Kind::MpiOp, Op::ReleaseHandle, "Op_free"),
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
        for (kind, makers) in MAKERS {
            for (name, rest) in makers.split_whitespace().filter_map(|maker| maker.split_once(':')) {
                let argument = rest.trim_end_matches('+').parse().expect("the list above has numbers");
                for suffix in if rest.ends_with('+') { &["", "_c"][..] } else { &[""] } {
                    self.add(&format!("PMPI_{name}{suffix}"), Op::MakeHandle, argument, Group::Handles, kind);
                }
            }
        }
        for (kind, op, names) in RELEASERS {
            // An array of handles comes after their count.
            let argument = if op == Op::ReleaseHandles { 1 } else { 0 };
            names.split(' ').for_each(|name| self.add(&format!("PMPI_{name}"), op, argument, Group::Handles, kind));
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
