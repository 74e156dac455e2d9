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
mod directory;
mod files;
mod format;
mod names;
mod runs;
mod update;

pub(crate) use claim::{Claim, Claimant, Fallback};
pub use directory::{Error, Recording};
pub(crate) use files::is_part_of_a_recording;
#[cfg(feature = "fuzzing")]
pub(crate) use format::blocks;
pub(crate) use format::v2::{CodeSource, Writer};
pub(crate) use update::{NewSite, OwnFrames, Update};
