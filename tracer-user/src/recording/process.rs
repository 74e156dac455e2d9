//! A process as the library shows it. These types are released.

use std::sync::Arc;

use super::{ARENA, Ending, Identity, Kind, MemorySample, Note, Progress, Reading, SharedMapping, StackEnd, Totals};

pub(super) const UNKNOWN_MODULE: &str = "[unknown]";

/// One function of a stack.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Frame {
    /// Demangled, without parameters.
    pub function: Option<Arc<str>>,
    /// As the linker spells it.
    pub symbol: Option<Arc<str>>,
    /// The source file's path.
    pub path: Option<Arc<str>>,
    /// The line in it.
    pub line: Option<u32>,
    /// The path of the executable or library or, for a frame of Python's, of its source file.
    pub module_path: Arc<str>,
    /// The instruction's address within the module.
    pub offset: u32,
    /// The compiler put its code inside the next frame's function.
    pub inlined: bool,
}

pub(crate) fn last_part(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

impl Frame {
    /// The module's file name.
    pub fn module(&self) -> &str {
        last_part(&self.module_path)
    }

    /// Whether its code is in no module, or damage has taken the record that says in which.
    pub(crate) fn is_in_unknown_module(&self) -> bool {
        &*self.module_path == UNKNOWN_MODULE
    }

    /// Whether it is one of Python's, whose module is its source file.
    pub(crate) fn is_python(&self) -> bool {
        self.path.as_ref() == Some(&self.module_path)
    }

    /// What is the same for all instructions of one line, or for one instruction of code that has no lines. A comprehension
    /// is a function of its own to Python, on the line of the call that takes its items, so there the function is left out.
    pub(crate) fn source_line(&self) -> (&str, Option<&str>, u32) {
        (&self.module_path, self.function.as_deref().filter(|_| !self.is_python()), self.line.unwrap_or(self.offset))
    }

    /// The source file's name.
    pub fn file(&self) -> Option<&str> {
        self.path.as_deref().map(last_part)
    }

    /// The function's name, or `module+0xoffset` in stripped code.
    pub fn name(&self) -> std::borrow::Cow<'_, str> {
        self.function.as_deref().map_or_else(|| format!("{}+{:#x}", self.module(), self.offset).into(), Into::into)
    }
}

impl Identity {
    /// The executable's file name.
    pub fn program(&self) -> &str {
        last_part(&self.executable)
    }
}

/// A call stack, shared by all the processes that have it.
#[derive(Debug, Default)]
pub struct Stack {
    /// The same across ranks, hosts and runs of one build.
    pub id: u64,
    /// What it takes.
    pub kind: Kind,
    /// The function that it calls to take it, as the linker spells it.
    pub allocator: String,
    /// Innermost first, with inlined functions expanded.
    pub frames: Vec<Arc<Frame>>,
    /// How the walk ended.
    pub end: StackEnd,
}

impl Stack {
    pub(crate) fn has_python(&self) -> bool {
        self.frames.iter().any(|frame| frame.is_python())
    }

    /// Whether the interpreter itself allocated, for a line of Python.
    pub(crate) fn is_interpreters(&self) -> bool {
        self.frames.first().is_some_and(|frame| frame.is_python())
    }

    /// Whether it is charged with whole arenas, of which other sites may use a part.
    pub(crate) fn takes_arenas(&self) -> bool {
        self.allocator == ARENA
    }
}

/// What one site did in one process.
#[derive(Clone, Debug, Default)]
pub struct History {
    /// Its stack.
    pub stack: Arc<Stack>,
    /// When it was first seen.
    pub born: super::Moment,
    /// Its last counters.
    pub totals: Totals,
    /// In order, one for each boundary at which it had changed. The last may lie beyond the end of the run.
    pub readings: Vec<Reading>,
    /// Requests that were each much larger than all before.
    pub sizes: Vec<u64>,
    /// Failed requests, as size and count.
    pub failures: Vec<(u64, u64)>,
}

/// All that is known of one process.
#[derive(Clone, Debug, Default)]
pub struct Process {
    /// The name of its file.
    pub file: String,
    /// Who it is.
    pub identity: Identity,
    /// Its last counters.
    pub progress: Progress,
    /// `None` if the file ends early.
    pub ending: Option<Ending>,
    /// Its sites.
    pub sites: Vec<History>,
    /// The kernel's accounts, in order.
    pub memory: Vec<MemorySample>,
    /// The mappings that it shares most memory through.
    pub shared: Vec<SharedMapping>,
    /// What the tracer and the reader have to say about it.
    pub notes: Vec<Note>,
}
