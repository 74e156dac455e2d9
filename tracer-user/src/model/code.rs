//! Executables and libraries, and the names of their code.

use std::collections::{BTreeMap, BTreeSet};

/// An executable or library.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Module {
    pub path: String,
    /// The GNU build id.
    pub build_id: Option<Vec<u8>>,
    /// The same for every copy of one build. Version 1 has none, which is zero.
    pub build_hash: u64,
    /// `None` for a source file, and where the tracer did not look.
    pub facts: Option<ModuleFacts>,
}

/// What a module's file says of whose it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ModuleFacts {
    /// As in `libstore.so.1`: it is made to be installed, and used by many programs.
    pub has_versioned_soname: bool,
    /// It defines `PMPI_Init`.
    pub has_mpi: bool,
    /// It lies in a conda environment.
    pub is_in_environment: bool,
}

/// A module, and what one process's frames in it have in common.
#[derive(Debug)]
pub struct ModuleCode {
    pub module: Module,
    /// Of its functions, those inlined from headers aside.
    pub source_directories: BTreeSet<String>,
    /// The offsets of the frames that have no source line, and whether each has a name.
    pub without_line: BTreeMap<u32, bool>,
}

/// An instruction, wherever and whenever its module was loaded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Address {
    /// The tracer's number for the module, or zero for none.
    pub module: u32,
    /// As the module's own headers count addresses.
    pub offset: u32,
}

/// A function and a line.
#[derive(Clone, Debug)]
pub struct Symbol {
    /// As the linker spells it.
    pub name: String,
    /// The source file's path. Empty if unknown.
    pub file: String,
    /// Zero if unknown.
    pub line: u32,
}

/// The functions at instructions, by the hash of their build and by their offset.
pub type AddedNames = BTreeMap<u64, BTreeMap<u32, Vec<Symbol>>>;

/// The file's name in a path.
pub fn last_part(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
