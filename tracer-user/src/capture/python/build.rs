//! What an interpreter's file says of it: its version, its variables, and the instructions that are to be traced.

use std::ops::Range;
use std::os::unix::fs::MetadataExt as _;

use foldhash::HashMap;
use tracer_common::calls::Op;
use tracer_common::interpreter::{Interpreter, Offsets};
use tracer_common::python::hash_of_name;

use super::versions::{Layout, NEWEST, OLDEST};
use crate::capture::arch::evaluator::Evaluator;
use crate::capture::arch::imports::{self, Pointers};
use crate::capture::objects::{LoadedModule, Object};
use crate::capture::os::Proc;

/// An object that defines this function has some version of CPython in it.
pub const SIGN: &str = "Py_GetVersion";

/// Where a type has the size of its instances, and the function that frees one.
const INSTANCE_BYTES: u64 = 32;
const DESTRUCTOR: u64 = 48;

/// All addresses are the object's own.
pub struct Build {
    pub layout: Layout,
    /// The object is nothing but the interpreter, so that none of its frames is the program's own.
    pub is_hidden: bool,
    pub evaluator: Vec<Range<u64>>,
    /// What to trace, each with its code. An empty range stands for the function that starts there.
    pub points: Vec<(Op, Range<u64>)>,
    runtime: u64,
    code_type: u64,
    this_thread: u64,
    is_finalizing: u64,
    wanted_name: u64,
}

/// The addresses of an object's symbols that are Python's.
struct Symbols<'a>(HashMap<&'a str, u64>);

impl Symbols<'_> {
    fn get(&self, name: &str) -> Result<u64, String> {
        self.0.get(name).copied().ok_or_else(|| format!("it has no symbol {name}"))
    }

    /// The N of 3.N. Before 3.11 it shows only in the functions that each version has added.
    fn minor_version(&self, object: &Object) -> Result<u8, String> {
        match self.get("Py_Version").map(|address| object.bytes_at(address)) {
            Ok(&[_, _, minor, 3, ..]) => Ok(minor),
            Err(_) if self.0.contains_key("PyGC_Enable") => Ok(10),
            Err(_) if self.0.contains_key("PyFrame_GetCode") => Ok(9),
            _ => Err(format!("it is none of Python 3.{OLDEST} to 3.{NEWEST}")),
        }
    }
}

impl Build {
    /// `function` is the iteration function, if one is named. An error completes "Python frames are missing, because".
    pub fn of(object: &Object, function: Option<&str>) -> Result<Self, String> {
        let mut symbols = Symbols(HashMap::default());
        object.definitions(|symbol| {
            if symbol.name.trim_start_matches('_').starts_with("Py") {
                symbols.0.insert(symbol.name, symbol.address);
            }
        });
        let minor = symbols.minor_version(object)?;
        let (runtime, code_type) = (symbols.get("_PyRuntime")?, symbols.get("PyCode_Type")?);
        let mut layout = Layout::of(minor, object.bytes_at(runtime))?;
        let pointers = Pointers::of(object);
        let destructor = pointers.at(code_type + DESTRUCTOR);
        if pointers.at(code_type + INSTANCE_BYTES) != layout.code_bytes || !object.code_range().contains(&destructor) {
            return Err(format!("its objects are not laid out as those of a usual Python 3.{minor}"));
        }
        let evaluator = Evaluator::at(object, symbols.get("_PyEval_EvalFrameDefault")?);

        let mut points = vec![(Op::FreeCode, destructor..destructor)];
        points.extend(arena_points(object).unwrap_or_default());
        let name = function.and_then(|function| python_name(function, &mut layout));
        if name.is_some() {
            points.extend(entry_points(&evaluator, &pointers, &layout));
        }
        Ok(Self {
            layout,
            is_hidden: object.path.rsplit('/').next().is_some_and(|file| file.contains("python")),
            evaluator: evaluator.parts,
            points,
            runtime,
            code_type,
            this_thread: symbols.get("PyGILState_GetThisThreadState")?,
            is_finalizing: symbols.get("Py_IsFinalizing").or_else(|_| symbols.get("_Py_IsFinalizing"))?,
            wanted_name: name.map_or(0, |name| hash_of_name(&as_stored(&name))),
        })
    }

    pub fn traces(&self, op: Op) -> bool {
        self.points.iter().any(|(traced, _)| *traced == op)
    }

    /// Tells a process's engine of it.
    pub fn publish(&self, loaded: &LoadedModule, process: &Proc, shared: &Interpreter) {
        let (number, at) = (u64::from(loaded.object.number), |address: u64| address.wrapping_add(loaded.bias));
        let namespace = std::fs::metadata(process.path("ns/pid")).map(|found| (found.dev(), found.ino()));
        let (device, inode) = namespace.unwrap_or_default();
        shared.set_offsets(self.layout.offsets);
        shared.object.set(number);
        shared.hidden_object.set(if self.is_hidden { number } else { 0 });
        shared.code_type.set(at(self.code_type));
        shared.wanted_name.set(self.wanted_name);
        shared.this_thread.set(at(self.this_thread));
        shared.this_thread_code.set(loaded.object.word_at(self.this_thread));
        shared.is_finalizing.set(at(self.is_finalizing));
        // From 3.15 on a thread's state is in a thread-local variable, which only an executable reaches by itself.
        shared.asks_loader.set((self.layout.minor >= 15 && loaded.object.is_static()).into());
        shared.namespace_device.set(device);
        shared.namespace_inode.set(inode);
        shared.main.set(at(self.runtime).wrapping_add(self.layout.main_interpreter));
    }
}

/// The interpreter's own calls of `mmap` and `munmap`. Its functions for arenas will not do: an optimised build has
/// copies of them in their callers. `None` unless all are found, since an arena whose end is missed would be a leak.
fn arena_points(object: &Object) -> Option<Vec<(Op, Range<u64>)>> {
    let maps = imports::calls(object, &["mmap", "mmap64"])?.into_iter().map(|call| (Op::MapArena, call));
    let unmaps = imports::transfers(object, &["munmap"])?.into_iter().map(|call| (Op::UnmapArena, call));
    Some(maps.chain(unmaps).collect())
}

/// The code through which every function starts. Empty if it cannot be found.
fn entry_points(evaluator: &Evaluator<'_>, pointers: &Pointers<'_>, layout: &Layout) -> Vec<(Op, Range<u64>)> {
    match layout.resume_opcodes() {
        [] => vec![(Op::Evaluate, evaluator.start..evaluator.start)],
        opcodes => evaluator.handlers(pointers, opcodes).into_iter().map(|code| (Op::Resume, code)).collect(),
    }
}

/// What `function` is called in a code object, if it can be Python's. Points `layout` at the name to compare.
fn python_name(function: &str, layout: &mut Layout) -> Option<String> {
    let dotted = function.replace("::", ".");
    let is_name = dotted.chars().all(|letter| letter.is_alphanumeric() || "_.".contains(letter));
    if !is_name || function.starts_with("MPI_") {
        return None;
    }
    match (dotted.rsplit_once('.'), layout.qualified_name) {
        (Some(_), Some(compared_name)) => layout.offsets = Offsets { compared_name, ..layout.offsets },
        (Some((_, last)), None) => return Some(last.to_owned()),
        (None, _) => {}
    }
    Some(dotted)
}

/// A string takes for each character as many bytes as its widest needs.
fn as_stored(text: &str) -> Vec<u8> {
    let width = match text.chars().max().map_or(0, u32::from) {
        ..0x100 => 1,
        0x100..0x1_0000 => 2,
        _ => 4,
    };
    text.chars().flat_map(|letter| u32::from(letter).to_le_bytes().into_iter().take(width)).collect()
}
