//! One function of a stack.

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};

use super::fortran::is_fortran;
use super::{demangle, last_part};

/// The module of code that is in none, or whose record is lost.
pub const UNKNOWN_MODULE: &str = "[unknown]";

/// What a frame's function was written in, as far as that changes how it is named.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Language {
    /// Any compiled language that is not known to be Fortran.
    #[default]
    Native,
    /// Its plain symbols end in an added underscore.
    Fortran,
    /// Its module is its source file.
    Python,
}

impl Language {
    /// That of a function of `module` whose source is `file`.
    pub(crate) fn of(file: &str, module: &str) -> Self {
        if !file.is_empty() && file == module {
            Self::Python
        } else if is_fortran(file) {
            Self::Fortran
        } else {
            Self::Native
        }
    }
}

/// A function's names. Most ranks have only stacks that an earlier one had, so demangling waits until the name is asked for.
#[derive(Debug)]
pub struct Function {
    symbol: Arc<str>,
    name: OnceLock<Box<str>>,
}

impl Function {
    pub fn new(symbol: Arc<str>) -> Arc<Self> {
        Arc::new(Self { symbol, name: OnceLock::new() })
    }
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        self.symbol == other.symbol
    }
}

impl Eq for Function {}

/// One function of a stack.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Frame {
    /// Only frames of one language may share it.
    pub(crate) names: Option<Arc<Function>>,
    /// What it was written in.
    pub language: Language,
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

impl Frame {
    /// Demangled, without parameters.
    pub fn function(&self) -> Option<&str> {
        let Function { symbol, name } = self.names.as_deref()?;
        Some(match self.language {
            Language::Python => symbol,
            language => name.get_or_init(|| demangle(symbol, language == Language::Fortran).into()),
        })
    }

    /// The function as the linker spells it.
    pub(crate) fn symbol(&self) -> Option<&str> {
        self.names.as_ref().map(|names| &*names.symbol)
    }

    /// The function's name, or `module+0xoffset` in stripped code.
    pub fn name(&self) -> Cow<'_, str> {
        self.function().map_or_else(|| format!("{}+{:#x}", self.module(), self.offset).into(), Into::into)
    }

    /// The module's file name.
    pub fn module(&self) -> &str {
        last_part(&self.module_path)
    }

    /// The source file's name.
    pub(crate) fn file(&self) -> Option<&str> {
        self.path.as_deref().map(last_part)
    }

    pub(crate) fn is_in_unknown_module(&self) -> bool {
        &*self.module_path == UNKNOWN_MODULE
    }

    pub(crate) fn is_python(&self) -> bool {
        self.language == Language::Python
    }

    /// What is the same for all instructions of one line, or for one instruction of code that has no lines. A comprehension
    /// is a function of its own to Python, on the line of the call that takes its items, so there the function is left out.
    pub(crate) fn source_line(&self) -> (&str, Option<&str>, u32) {
        (&self.module_path, self.function().filter(|_| !self.is_python()), self.line.unwrap_or(self.offset))
    }
}
