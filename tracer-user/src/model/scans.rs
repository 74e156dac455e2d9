//! What the pointer scans of one process found. None of it is the contents of memory.

use std::sync::Arc;

use super::demangle::demangle;
use super::fortran::is_fortran;
use super::last_part;
use super::{Moment, Way, Ways};

/// Some blocks, and the bytes that were asked for them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Amount {
    pub blocks: u64,
    pub bytes: u64,
}

impl Amount {
    pub fn add(&mut self, other: Self) {
        self.blocks = self.blocks.saturating_add(other.blocks);
        self.bytes = self.bytes.saturating_add(other.bytes);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum RootKind {
    Global,
    ThreadLocal,
    Stack,
    Mapping,
}

/// Memory outside the heap, from which the program can follow pointers. What is not known is empty, or zero.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Root {
    pub kind: RootKind,
    /// The variable or, for a stack, the function, as the linker spells it. For a mapping it is the file.
    pub name: String,
    /// The path of the executable or library.
    pub module: String,
    /// The source file that declares the variable, or that has the function.
    pub file: String,
    /// The variable's line.
    pub line: u32,
}

impl Root {
    pub fn python_objects() -> Self {
        let name = super::PYTHON_OBJECTS.to_owned();
        Self { kind: RootKind::Mapping, name, module: String::new(), file: String::new(), line: 0 }
    }

    /// Whether it is Python's small objects, which the scan cannot tell from each other.
    pub fn is_python_objects(&self) -> bool {
        self.kind == RootKind::Mapping && self.name == super::PYTHON_OBJECTS
    }

    /// As its programmer spells it.
    pub fn display_name(&self) -> Option<String> {
        match self.kind {
            _ if self.name.is_empty() => None,
            RootKind::Mapping => Some(self.name.clone()),
            RootKind::Global | RootKind::ThreadLocal | RootKind::Stack => {
                Some(demangle(&self.name, is_fortran(&self.file)))
            }
        }
    }

    pub fn module_name(&self) -> &str {
        last_part(&self.module)
    }

    pub fn file_name(&self) -> &str {
        last_part(&self.file)
    }
}

/// How blocks are reached. `W` has the sites of the blocks on the way.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Holder<W = Way<u32>> {
    pub root: Arc<Root>,
    pub through: W,
}

/// What one scan found of one site's blocks.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SiteScan<W = Way<u32>> {
    pub held: Amount,
    pub lost: Amount,
    /// How most of `held` is reached. `None` if that is only from memory which may be free.
    pub holder: Option<Holder<W>>,
    /// The site of the outermost lost blocks that point to most of `lost`, if that is another.
    pub lost_with: Option<u32>,
}

/// The same as it is found and written, with its way as a list from the root on.
pub type FreshScan = SiteScan<Vec<u32>>;

impl<W> SiteScan<W> {
    pub const NOTHING: Self = Self {
        held: Amount { blocks: 0, bytes: 0 },
        lost: Amount { blocks: 0, bytes: 0 },
        holder: None,
        lost_with: None,
    };
}

/// What led to a scan.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Occasion {
    /// The time had come, wherever the process was.
    #[default]
    Time,
    /// An iteration began.
    Boundary,
    /// The observed window ended.
    End,
}

/// One scan, without what it found.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Scan {
    pub occasion: Occasion,
    pub tick: u64,
    /// Iterations begun.
    pub iteration: u64,
    /// For how long a thread of the process waited.
    pub stopped_micros: u64,
    /// How long the tracer then took to follow the pointers.
    pub search_micros: u64,
}

impl Scan {
    /// When it was, by time or else by the iterations.
    pub fn moment(&self, is_time: bool) -> Moment {
        if is_time || self.iteration == 0 { Moment::Tick(self.tick) } else { Moment::Iteration(self.iteration) }
    }
}

/// Why a scan was not made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Skipped {
    /// The user did not ask for it.
    Off,
    /// Most blocks are unknown to a sample.
    Sampled,
    /// The kernel would not let the tracer read its memory.
    NotAllowed,
    /// It would have taken more time than was left.
    TooSlow,
    /// It took more time than was left, and was dropped.
    CutShort,
    /// The process ended or started another program meanwhile.
    Busy,
    /// Blocks are missing from the ledger.
    LostEvents,
    /// The job was close to its memory limit.
    NoRoom,
}

/// A [`SiteScan`] that holds from one scan on, until the site's next.
#[derive(Debug)]
struct Change {
    site: u32,
    scan: u32,
    found: SiteScan,
}

/// All scans of a process. A site is named by its index among the process's sites.
#[derive(Debug, Default)]
pub struct Scans {
    /// In order.
    pub all: Vec<Scan>,
    /// Why the last one that was due was not made.
    pub skipped: Option<Skipped>,
    /// By site and then by scan, once sorted.
    changes: Vec<Change>,
    /// Empty once sorted.
    ways: Ways<u32>,
}

impl Scans {
    /// Adds what the next scan found of a site.
    pub fn add_site(&mut self, site: u32, SiteScan { held, lost, holder, lost_with }: FreshScan) {
        let holder =
            holder.map(|Holder { root, through }| Holder { root, through: self.ways.through(through, |site| site) });
        self.changes.push(Change {
            site,
            scan: self.all.len() as u32,
            found: SiteScan { held, lost, holder, lost_with },
        });
    }

    /// Completes the next scan.
    pub fn add(&mut self, scan: Scan) {
        self.all.push(scan);
        self.skipped = None;
    }

    /// Must come between the last addition and the first look at a site.
    pub fn sort(&mut self) {
        self.ways = Ways::default();
        self.changes.retain(|change| (change.scan as usize) < self.all.len());
        self.changes.sort_unstable_by_key(|change| (change.site, change.scan));
    }

    /// Gives back the memory of what was found of `site` and those after it.
    pub fn truncate(&mut self, site: u32) {
        self.changes.truncate(self.changes.partition_point(|change| change.site < site));
        self.changes.shrink_to_fit();
    }

    /// Each scan, with what it found of `site`. Empty if none found a block of it.
    pub fn of_site(&self, site: u32) -> Vec<(&Scan, &SiteScan)> {
        static NOTHING: SiteScan = SiteScan::NOTHING;
        let from_site = &self.changes[self.changes.partition_point(|change| change.site < site)..];
        let changes = &from_site[..from_site.iter().take_while(|change| change.site == site).count()];
        let found_by = |scan: usize| changes.iter().rfind(|change| change.scan as usize <= scan);
        let scans = self.all.iter().enumerate().filter(|_| !changes.is_empty());
        scans.map(|(index, scan)| (scan, found_by(index).map_or(&NOTHING, |change| &change.found))).collect()
    }
}
