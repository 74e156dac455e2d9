//! Which frames of a stack say whose it is. No name that a program is free to use decides that.

use super::owners::{Owner, Owners, is_in_runtime};
use super::scripts;
use crate::recording::{Frame, Stack};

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
        || frame.symbol.as_deref().is_some_and(|symbol| symbol.starts_with("_R") || has_hash(symbol))
}

/// A static program has its run-time libraries in it, without lines.
fn may_be_in_runtime(frame: &Frame) -> bool {
    frame.line.is_none() || is_in_runtime(frame)
}

fn is_fortrans_allocation(frame: &Frame) -> bool {
    may_be_in_runtime(frame)
        && frame.function.as_deref().is_some_and(|name| FORTRAN.iter().any(|start| name.starts_with(start)))
}

/// How many of the innermost frames are a Fortran `allocate` at work. Its helpers may have any name, and be linked in.
fn depth_of_fortrans_allocation(stack: &Stack) -> usize {
    let inner = stack.frames.iter().take_while(|frame| may_be_in_runtime(frame) || is_wrapper(frame));
    inner.enumerate().filter(|(_, frame)| is_fortrans_allocation(frame)).last().map_or(0, |(last, _)| last + 1)
}

pub(super) fn is_wrapper(frame: &Frame) -> bool {
    let is = |name: &str| {
        let starts_as = |starts: &[&str]| starts.iter().any(|start| name.starts_with(start));
        (WRAPPERS.contains(&name.trim_start_matches('_')) && may_be_in_runtime(frame))
            || is_fortrans_allocation(frame)
            || starts_as(&GENERIC)
            || (starts_as(&GENERIC_IN_RUST) && is_rust(frame))
    };
    frame.function.as_deref().is_some_and(|name| is(name) && !frame.is_python())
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
    frame.function.as_deref() == Some("_start") && !frame.is_python()
}

/// The frames that say most about a stack, as indexes into it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Origin {
    /// Whose code called the allocator.
    pub owner: Owner,
    /// The frame that did, wrappers aside.
    pub caller: usize,
    /// The outermost MPI function below the user's code.
    pub mpi_call: Option<usize>,
    /// The user's nearest frame.
    pub user: Option<usize>,
}

impl Origin {
    /// The frame of `stack`, its own, that names it: the user's nearest, or else the caller.
    pub(crate) fn place<'a>(&self, stack: &'a Stack) -> Option<&'a Frame> {
        stack.frames.get(self.user.unwrap_or(self.caller)).map(|frame| &**frame)
    }

    pub(crate) fn of(stack: &Stack, owners: &Owners) -> Self {
        let (frames, inside) = (&stack.frames, depth_of_fortrans_allocation(stack));
        // A wrapper's own helpers come before it, so the run-time's frames are skipped up to the last wrapper.
        let is_generic = |frame: &Frame| is_wrapper(frame) || owners.of(frame) == Owner::Runtime;
        let generic = inside + frames[inside..].iter().take_while(|frame| is_generic(frame)).count();
        let mut caller = frames[..generic].iter().rposition(|frame| is_wrapper(frame)).map_or(0, |last| last + 1);
        if stack.kind != crate::recording::Kind::Heap && generic < frames.len() {
            caller = generic;
        }
        let caller = if caller < frames.len() { caller } else { 0 };
        let own = match scripts::users_line(stack, owners) {
            // The libraries of a Python environment can be anywhere, so an extension is the user's only if it has lines.
            Some(line) => {
                frames[..line].iter().position(|frame| owners.is_users(frame) && frame.line.is_some()).or(Some(line))
            }
            None => (inside..frames.len()).find(|&index| owners.is_users(&frames[index])),
        };
        let library = || {
            frames
                .iter()
                .position(|frame| frame.function.is_some() && owners.of(frame) == Owner::Library && !is_wrapper(frame))
        };
        let is_mpi_call = |frame: &Frame| {
            frame.function.as_deref().is_some_and(|name| name.starts_with("MPI_") || name.starts_with("mpi_"))
        };
        let inner = &frames[..own.unwrap_or(frames.len())];
        let mpi_call = inner.iter().rposition(|frame| is_mpi_call(frame) && owners.of(frame) == Owner::Mpi);
        let after_mpi = mpi_call.map(|call| call + 1).filter(|&next| next < frames.len());
        let user = own
            .filter(|&index| !owners.is_only_a_shell(&frames[index]))
            .or(after_mpi)
            .or_else(|| own.and_then(|_| library()))
            .or(own);
        // A handle is made by whoever called the language's binding.
        let caller = if stack.allocator.starts_with("PMPI") { after_mpi.unwrap_or(caller) } else { caller };
        Self { owner: frames.get(caller).map_or(Owner::Library, |frame| owners.of(frame)), caller, mpi_call, user }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::fixtures::stack;

    fn origin(frames: &[&str]) -> (Owner, usize, Option<usize>, Option<usize>) {
        let Origin { owner, caller, mpi_call, user } = Origin::of(&stack(frames), &Owners::default());
        (owner, caller, mpi_call, user)
    }

    #[test]
    fn a_module_is_known_by_its_name_and_then_by_its_place() {
        for (path, owner) in [
            ("/opt/site/lib/libmpi.so.40", Owner::Mpi),
            ("/usr/lib/openmpi/mca_btl_vader.so", Owner::Mpi),
            ("/usr/lib/libc.so.6", Owner::Runtime),
            ("/usr/bin/python3.11", Owner::Runtime),
            ("/usr/lib/libcrypto.so.3", Owner::Library),
            ("/home/a/venv/site-packages/fast.so", Owner::Library),
            ("/home/a/libmpiwrapper.so", Owner::Application),
            ("/usr/bin/lmp", Owner::Application),
        ] {
            assert_eq!(origin(&[&format!("f@{path}")]).0, owner, "{path}");
        }
    }

    #[test]
    fn wrappers_hand_the_block_to_their_caller() {
        let through_new = ["operator new@/usr/lib/libstdc++.so.6", "std::vector<int>::reserve", "fill", "main"];
        assert_eq!(origin(&through_new), (Owner::Application, 2, None, Some(2)));
        let through_asprintf = ["helper@/usr/lib/libc.so.6", "__asprintf@/usr/lib/libc.so.6", "name"];
        assert_eq!(origin(&through_asprintf), (Owner::Application, 2, None, Some(2)));
        assert_eq!(origin(&["fopen@/usr/lib/libc.so.6", "main"]), (Owner::Runtime, 0, None, Some(1)));
    }

    #[test]
    fn fortrans_allocate_hands_the_block_to_its_caller_wherever_it_is_linked() {
        for routine in
            ["for_alloc_allocatable_handle", "_FortranAPointerAllocate", "pgf90_alloc04_chka_i8", "__ALLOCATE"]
        {
            let frames = ["helper", routine, "ice::melt@/work/app:7", "main"];
            assert_eq!(origin(&frames), (Owner::Application, 2, None, Some(2)), "{routine}");
        }
        assert_eq!(origin(&["for_allocation@/work/app:3", "main"]), (Owner::Application, 0, None, Some(0)));
    }

    #[test]
    fn the_mpi_call_is_the_outermost_below_the_users_code() {
        let frames = ["grow@/lib/libopen-pal.so", "MPI_Isend@/lib/libmpi.so", "mpi_isend_@/lib/libmpifort.so", "swap"];
        assert_eq!(origin(&frames), (Owner::Mpi, 0, Some(2), Some(3)));
        assert_eq!(origin(&["MPI_Mine", "main"]), (Owner::Application, 0, None, Some(0)));
    }

    #[test]
    fn an_empty_stack_has_no_place() {
        assert_eq!(origin(&[]), (Owner::Library, 0, None, None));
    }
}
