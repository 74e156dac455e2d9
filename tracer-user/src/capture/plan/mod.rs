//! Decides which functions of an object to trace.

pub mod functions;
pub mod iteration;
mod mpi;

use std::collections::HashMap;
use std::rc::Rc;

use tracer_common::calls::Op;
use tracer_common::probe::Probe;

use self::functions::{Group, KNOWN_FUNCTIONS, KnownFunction, PREFIXES};
use self::iteration::MARKER;
pub use self::mpi::Abi;
use super::objects::{Function, Object};
use super::options::Options;
use super::python::{self, Build};
use crate::model::{ARENA, Kind};

/// A function to trace.
#[derive(Clone, Debug)]
pub struct Target {
    pub name: String,
    pub address: u64,
    /// Zero if the symbol does not say.
    pub size: u64,
    pub probe: Probe,
    /// Its kind is tracked only by default, so the recording is whole without it.
    pub is_optional: bool,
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
    /// Set if it is an MPI library.
    pub mpi: Option<Abi>,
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
    let (mut is_libc, mut is_python) = (false, false);
    object.functions(|function| {
        is_libc |= function.name == "__libc_start_main";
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
    // Before glibc 2.34, threads have a library of their own.
    let is_part_of_libc = is_libc || object.soname().is_some_and(|name| name.starts_with("libpthread.so"));
    let abi = found.iter().any(|(known, _)| known.name.starts_with("PMPI_")).then(|| Abi::of(object));
    let wanted = |known: &KnownFunction| match known.group {
        Group::Heap => {
            prefixes.contains(PREFIXES.iter().rfind(|prefix| known.name.starts_with(**prefix)).unwrap_or(&""))
        }
        Group::New => has_own_new,
        Group::Always => true,
        Group::Libc => is_part_of_libc,
        Group::Scans => is_libc && options.why_no_scans().is_none(),
        Group::Sessions => !options.ignore_sessions,
        Group::Resources => {
            options.tracks(known.kind)
                && if is_loader { known.probe.op == Op::ThreadPrepare } else { is_part_of_libc || known.kind.is_mpis() }
        }
        Group::Python => false,
    };
    let target = |function: &Function<'_>, probe| Target {
        name: function.name.to_owned(),
        address: function.address,
        size: function.size,
        probe,
        is_optional: false,
    };
    let probe = |known: &KnownFunction| {
        let mut probe = known.probe;
        if probe.op == Op::MakeObjectAndRequest && !options.tracks(Kind::MpiRequest) {
            probe.op = Op::MakeObject;
        }
        if probe.op == Op::Syscall && !options.tracks(Kind::Mmap) {
            probe.op = Op::UntrackedSyscall;
        }
        if known.kind.is_mpis() && known.kind != Kind::MpiFile && abi == Some(Abi::Mpich) {
            probe.narrowed()
        } else {
            probe
        }
    };
    let is_optional =
        |known: &KnownFunction| known.kind != Kind::Heap && options.tracks(known.kind) && !options.asks_for(known.kind);
    let mut targets: Vec<Target> = found
        .iter()
        .filter(|(known, _)| wanted(known))
        .map(|(known, function)| Target { is_optional: is_optional(known), ..target(function, probe(known)) })
        .collect();
    // Of several names for one address, one that may throw decides how it is probed.
    targets.sort_by_key(|target| (target.address, !target.probe.effect().throws(), target.probe.function));
    targets.dedup_by_key(|target| target.address);

    let marker = named.unwrap_or(MARKER);
    let marks =
        iteration::find(object, marker).iter().map(|function| target(function, Probe::new(Op::Iteration, 0))).collect();
    let mpi = abi.filter(|_| has("PMPI_Init"));
    Plan { targets, marks, is_allocator: !prefixes.is_empty(), is_libc, mpi, python }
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
            is_optional: false,
        }
    })
}
