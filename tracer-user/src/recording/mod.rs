//! The recording: a directory with one append-only file for each process. `docs/recording.md` describes the format.
//!
//! A recording needs nothing else to be read: no privilege, and none of the job's binaries.
//!
//! ```no_run
//! let recording = leakrank::recording::Recording::open("rec".as_ref())?;
//! recording.read(|process| println!("pid {} has {} sites", process.identity.pid, process.sites.len()));
//! # Ok::<(), leakrank::recording::Error>(())
//! ```

mod claim;
mod clock;
mod demangle;
mod directory;
mod files;
mod format;
mod fortran;
pub(crate) mod libraries;
mod model;
mod names;
mod process;
mod python;
mod rhythm;
mod runs;
mod scans;
mod sites;

pub(crate) use claim::{Claim, Claimant, Fallback};
pub(crate) use clock::{Boundaries, Clock, MILLIS_PER_TICK, TICKS_PER_SECOND};
pub(crate) use demangle::{demangle, without_templates};
pub use directory::{Error, Recording};
pub(crate) use files::is_part_of_a_recording;
#[cfg(fuzzing)]
pub(crate) use format::blocks;
pub use format::v1::Encoder;
pub use format::v1::records::{
    Cgroup, Ending, Engine, Identity, Kind, MemorySample, Moment, Note, Progress, RankClaim, Reading, Record, Regions,
    SharedMapping, StackEnd, Symbol, Topic, Totals,
};
pub(crate) use format::v2::{CodeSource, Writer};
pub(crate) use fortran::in_module;
pub(crate) use model::{
    AddedNames, Address, CpuTime, Header, Loss, Module, ModuleCode, ModuleFacts, NewSite, OwnFrames, ProcessFile,
    Tracer, Track, Unread, Update,
};
pub(crate) use process::last_part;
pub use process::{Frame, History, Process, Stack};
pub(crate) use python::{ARENA, IMPORT_SYSTEM, PYTHON_OBJECTS, installed_part, package_part};
pub(crate) use rhythm::{Beat, Call, Rhythm};
pub(crate) use scans::{Amount, Holder, Occasion, Root, RootKind, Scan, Scans, SiteScan, Skipped};
pub(crate) use sites::{FailedRequests, SiteLog, Sites};
