//! What a frame is, as far as that decides whose a stack is. No name that a program is free to use decides that.

use super::owners::{Owner, Owners, by_name_and_place, is_in_runtime};
use crate::model::{Frame, IMPORT_SYSTEM};

/// What Python calls the code of a file that is outside any function.
pub const TOP_LEVEL: &str = "<module>";

/// Functions of the C library that hand their caller a block to free.
const WRAPPERS: [&str; 13] = [
    "strdup",
    "strndup",
    "wcsdup",
    "asprintf",
    "vasprintf",
    "asprintf_chk",
    "vasprintf_chk",
    "getline",
    "getdelim",
    "realpath",
    "getcwd",
    "reallocarray",
    "libc_reallocarray",
];
/// The starts of the names of languages' own allocating code, wherever it is linked or inlined. All are reserved.
const GENERIC: [&str; 7] =
    ["operator new", "std::", "__gnu_cxx::", "__rust", "__rdl_", "_gfortran_internal_pack", "_gfortran_string_trim"];
/// The same for Rust. In any other language these are names like all others.
const GENERIC_IN_RUST: [&str; 7] =
    ["alloc::", "<alloc::", "core::", "<core::", "<std::", "<T as alloc::", "hashbrown::"];

/// The starts of the routines by which Fortran allocates: Intel's, flang's, NVIDIA's and Cray's.
const FORTRAN: [&str; 14] = [
    "for_alloc",
    "for_realloc",
    "for__get_vm",
    "_FortranA",
    "Fortran::runtime::",
    "CFI_allocate",
    "pgf90_alloc",
    "pgf90_ptr_",
    "pgf90_auto_",
    "f90_alloc",
    "f90_ptr_",
    "f90_auto_",
    "__ALLOCATE",
    "_F90_ALLOCATE",
];

/// Rust's symbols start with `_R`, or end in `17h`, a hash of 16 digits and `E`.
fn is_rust(frame: &Frame) -> bool {
    let has_hash = |symbol: &str| symbol.rsplit_once("17h").is_some_and(|(_, hash)| hash.find('E') == Some(16));
    frame.path.as_deref().is_some_and(|path| path.ends_with(".rs"))
        || frame.symbol().is_some_and(|symbol| symbol.starts_with("_R") || has_hash(symbol))
}

/// A static program has its run-time libraries in it, without lines.
fn may_be_in_runtime(frame: &Frame) -> bool {
    frame.line.is_none() || is_in_runtime(frame)
}

fn is_fortrans_allocation(frame: &Frame) -> bool {
    may_be_in_runtime(frame) && frame.function().is_some_and(|name| FORTRAN.iter().any(|start| name.starts_with(start)))
}

pub(super) fn is_wrapper(frame: &Frame) -> bool {
    let is = |name: &str| {
        let starts_as = |starts: &[&str]| starts.iter().any(|start| name.starts_with(start));
        (WRAPPERS.contains(&name.trim_start_matches('_')) && may_be_in_runtime(frame))
            || is_fortrans_allocation(frame)
            || starts_as(&GENERIC)
            || (starts_as(&GENERIC_IN_RUST) && is_rust(frame))
    };
    frame.function().is_some_and(|name| is(name) && !frame.is_python())
        || frame.path.as_deref().is_some_and(|path| path.contains("/include/c++/") || path.starts_with("/rustc/"))
}

impl Owners {
    /// Whether the frame is code that the user wrote.
    pub fn is_users(&self, frame: &Frame) -> bool {
        self.of(frame) == Owner::Application && !is_wrapper(frame) && !is_program_entry(frame)
    }
}

/// Whether the frame is the first that the kernel runs, which is linked into every executable.
pub(super) fn is_program_entry(frame: &Frame) -> bool {
    frame.function() == Some("_start") && !frame.is_python()
}

/// All that the search for a stack's origin asks of a frame. A frame is in thousands of stacks, so it is found out once.
#[derive(Clone, Copy)]
pub struct Traits {
    pub owner: Owner,
    /// For a frame of Python's, its owner by the place of its file, whatever the user has said.
    pub python_source: Option<Owner>,
    pub is_users: bool,
    pub is_named: bool,
    pub has_line: bool,
    pub is_wrapper: bool,
    pub may_be_in_runtime: bool,
    pub is_fortrans_allocation: bool,
    pub is_only_a_shell: bool,
    pub is_mpi_call: bool,
    pub is_mpi_init: bool,
    /// These three are of Python's frames.
    pub is_import: bool,
    pub is_top_level: bool,
    /// Its program was given with `-c` or on standard input.
    pub is_typed: bool,
}

impl Traits {
    pub fn of(frame: &Frame, owners: &Owners) -> Self {
        let (owner, name, is_wrapper) = (owners.of(frame), frame.function().unwrap_or_default(), is_wrapper(frame));
        let is_mpi_call = owner == Owner::Mpi && (name.starts_with("MPI_") || name.starts_with("mpi_"));
        let is_called = |other: &str| name.trim_end_matches('_').eq_ignore_ascii_case(other);
        Self {
            owner,
            python_source: frame.is_python().then(|| by_name_and_place(frame)),
            is_users: owners.is_users(frame),
            is_named: frame.names.is_some(),
            has_line: frame.line.is_some(),
            is_wrapper,
            may_be_in_runtime: may_be_in_runtime(frame),
            is_fortrans_allocation: is_fortrans_allocation(frame),
            is_only_a_shell: owners.is_only_a_shell(frame),
            is_mpi_call,
            is_mpi_init: is_mpi_call && (is_called("mpi_init") || is_called("mpi_init_thread")),
            is_import: frame.is_python() && &*frame.module_path == IMPORT_SYSTEM,
            is_top_level: frame.is_python() && name == TOP_LEVEL,
            is_typed: frame.is_python() && ["<string>", "<stdin>"].contains(&&*frame.module_path),
        }
    }

    pub fn is_python(&self) -> bool {
        self.python_source.is_some()
    }
}
