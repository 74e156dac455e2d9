//! What a site takes, and from whom.

use serde::{Deserialize, Serialize};

/// What a site takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
#[allow(missing_docs, reason = "the names are those of the report")]
pub enum Kind {
    #[default]
    Heap,
    Mmap,
    Thread,
    MpiRequest,
    MpiComm,
    MpiGroup,
    MpiDatatype,
    MpiWin,
    MpiFile,
    MpiInfo,
    MpiOp,
}

impl Kind {
    /// Whether it is measured in bytes, and not only counted.
    pub(crate) fn has_size(self) -> bool {
        matches!(self, Self::Heap | Self::Mmap)
    }

    /// Its name in JSON and in baselines, and what several of it are called.
    pub(crate) fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Heap => ("heap", "blocks"),
            Self::Mmap => ("mmap", "mappings"),
            Self::Thread => ("thread", "threads"),
            Self::MpiRequest => ("mpi-request", "requests"),
            Self::MpiComm => ("mpi-comm", "communicators"),
            Self::MpiGroup => ("mpi-group", "groups"),
            Self::MpiDatatype => ("mpi-datatype", "datatypes"),
            Self::MpiWin => ("mpi-win", "windows"),
            Self::MpiFile => ("mpi-file", "files"),
            Self::MpiInfo => ("mpi-info", "infos"),
            Self::MpiOp => ("mpi-op", "ops"),
        }
    }

    /// Whether it is one of MPI's handles.
    pub(crate) fn is_mpis(self) -> bool {
        Track::MpiHandles.covers(self)
    }
}

/// The name of [`Allocator::PythonArena`], in recordings and reports.
pub const ARENA: &str = "Python arena";

/// What a site calls.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Allocator {
    /// As the linker spells it.
    Function(String),
    /// The interpreter maps an arena, from which it takes small objects for this line and others.
    PythonArena,
}

impl Allocator {
    pub fn named(name: String) -> Self {
        if name == ARENA { Self::PythonArena } else { Self::Function(name) }
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Function(name) => name,
            Self::PythonArena => ARENA,
        }
    }

    /// Whether it is a function of MPI's, which makes a handle.
    pub fn is_mpis(&self) -> bool {
        self.name().starts_with("PMPI")
    }
}

/// What can be tracked beside the heap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Track {
    MpiHandles,
    /// Those of MPI's handles that are seldom made, and that hold much.
    MpiObjects,
    Threads,
    Mmap,
}

impl Track {
    /// Those of `names` that this release knows.
    pub fn all_named(names: &[String]) -> Vec<Self> {
        let all = [Self::MpiHandles, Self::MpiObjects, Self::Threads, Self::Mmap];
        all.into_iter().filter(|track| names.iter().any(|name| name == track.name())).collect()
    }

    /// Its name for `--track`, and in recordings.
    pub fn name(self) -> &'static str {
        match self {
            Self::MpiHandles => "mpi-handles",
            Self::MpiObjects => "mpi-objects",
            Self::Threads => "threads",
            Self::Mmap => "mmap",
        }
    }

    /// Whether it shows the sites of `kind`.
    pub fn covers(self, kind: Kind) -> bool {
        match kind {
            Kind::Heap => false,
            Kind::Mmap => self == Self::Mmap,
            Kind::Thread => self == Self::Threads,
            Kind::MpiComm | Kind::MpiGroup | Kind::MpiDatatype | Kind::MpiWin | Kind::MpiFile => {
                matches!(self, Self::MpiHandles | Self::MpiObjects)
            }
            Kind::MpiRequest | Kind::MpiInfo | Kind::MpiOp => self == Self::MpiHandles,
        }
    }
}
