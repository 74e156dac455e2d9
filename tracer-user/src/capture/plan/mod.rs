//! Decides which functions of an object to trace.

pub mod functions;
pub mod iteration;

use std::collections::HashMap;
use std::rc::Rc;

use tracer_common::calls::Op;
use tracer_common::probe::Probe;

use self::functions::{Group, KNOWN_FUNCTIONS, KnownFunction, PREFIXES};
use self::iteration::MARKER;
use super::objects::{Function, Object};
use super::options::Options;
use super::python::{self, Build};
use crate::recording::{ARENA, Track};

/// A function to trace.
#[derive(Clone, Debug)]
pub struct Target {
    pub name: String,
    pub address: u64,
    /// Zero if the symbol does not say.
    pub size: u64,
    pub probe: Probe,
}

/// What there is to trace in one object.
#[derive(Default)]
pub struct Plan {
    pub targets: Vec<Target>,
    /// Its copies of the iteration function.
    pub marks: Vec<Target>,
    pub is_allocator: bool,
    /// It is the C library.
    pub is_libc: bool,
    pub is_mpi: bool,
    /// It has LeakSanitizer, which stops its own process with ptrace.
    pub needs_ptrace: bool,
    /// The Python interpreter that it has, or why that is not understood.
    pub python: Option<Result<Rc<Build>, String>>,
}

/// Plans by object number. Each is made once, however many processes load the object.
#[derive(Default)]
pub struct Plans(HashMap<u32, Rc<Plan>>);

impl Plans {
    pub fn of(&mut self, object: &Object, options: &Options) -> Rc<Plan> {
        self.0.entry(object.number).or_insert_with(|| Rc::new(plan(object, options))).clone()
    }

    pub fn forget(&mut self, object: u32) {
        self.0.remove(&object);
    }
}

fn plan(object: &Object, options: &Options) -> Plan {
    let mut found: Vec<(&KnownFunction, Function<'_>)> = Vec::new();
    let (mut is_libc, mut is_open_mpi, mut is_python) = (false, false, false);
    let mut needs_ptrace = false;
    object.functions(|function| {
        needs_ptrace |= function.name == "__lsan_do_leak_check";
        is_libc |= function.name == "__libc_start_main";
        is_open_mpi |= function.name == "ompi_mpi_init";
        is_python |= function.name == python::SIGN;
        found.extend(KNOWN_FUNCTIONS.named(function.name).map(|known| (known, function)));
    });
    let has = |name: &str| found.iter().any(|(known, _)| known.name == name);
    // Older loaders have a `malloc` of their own, for use until the C library is ready.
    let is_loader = has("_dl_debug_state") && !is_libc;
    let named = options.iteration.as_ref().map(|iteration| &*iteration.function);
    let python = is_python.then(|| Build::of(object, named).map(Rc::new));
    // Python has a copy of mimalloc from 3.13 on. Only a free-threaded build uses it, and that is not understood.
    let is_unused = |prefix: &str| prefix == "mi_" && matches!(python, Some(Ok(_)));
    let prefixes: Vec<&str> = PREFIXES
        .into_iter()
        .filter(|prefix| !is_unused(prefix))
        .filter(|prefix| !is_loader && has(&format!("{prefix}malloc")) && has(&format!("{prefix}free")))
        .collect();
    let has_own_new =
        prefixes.iter().any(|prefix| !prefix.is_empty()) || has("mallocx") || (!prefixes.is_empty() && !is_libc);
    let wanted = |known: &KnownFunction| match known.group {
        Group::Heap => {
            prefixes.contains(PREFIXES.iter().rfind(|prefix| known.name.starts_with(**prefix)).unwrap_or(&""))
        }
        Group::New => has_own_new,
        Group::Always => true,
        Group::Scans => is_libc && options.why_no_scans().is_none(),
        Group::Mappings => is_libc && options.tracks(Track::Mmap),
        Group::Threads => is_libc && options.tracks(Track::Threads),
        Group::Handles => options.tracks(Track::MpiHandles),
        Group::Python => false,
    };
    let target = |function: &Function<'_>, probe| Target {
        name: function.name.to_owned(),
        address: function.address,
        size: function.size,
        probe,
    };
    // Open MPI's handles are pointers. MPICH and its descendants use integers.
    let probe = |known: &KnownFunction| {
        if known.group == Group::Handles && !is_open_mpi { known.probe.narrowed() } else { known.probe }
    };
    let mut targets: Vec<Target> = found
        .iter()
        .filter(|(known, _)| wanted(known))
        .map(|(known, function)| target(function, probe(known)))
        .collect();
    // Of several names for one address, one that may throw decides how it is probed.
    targets.sort_by_key(|target| (target.address, !target.probe.effect().throws(), target.probe.function));
    targets.dedup_by_key(|target| target.address);

    let marker = named.unwrap_or(MARKER);
    let marks =
        iteration::find(object, marker).iter().map(|function| target(function, Probe::new(Op::Iteration, 0))).collect();
    Plan { targets, marks, is_allocator: !prefixes.is_empty(), is_libc, is_mpi: has("PMPI_Init"), needs_ptrace, python }
}

/// What there is to trace in an interpreter.
pub fn python_targets(build: &Build) -> impl Iterator<Item = Target> {
    build.points.iter().map(|(op, code)| {
        let name = match op {
            Op::MapArena | Op::UnmapArena => ARENA,
            Op::FreeCode => "code_dealloc",
            _ => "_PyEval_EvalFrameDefault",
        };
        let function = KNOWN_FUNCTIONS.named(name).map_or(0, |known| known.probe.function);
        Target {
            name: name.to_owned(),
            address: code.start,
            size: code.end - code.start,
            probe: Probe::new(*op, function),
        }
    })
}
