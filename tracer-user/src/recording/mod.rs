//! The recording: a directory with one append-only file for each process. `docs/recording.md` describes the format.
//!
//! A recording needs nothing else to be read: no privilege, and none of the job's binaries.
//!
//! ```no_run
//! let recording = leakrank::recording::Recording::open("rec".as_ref())?;
//! recording.read(|process| println!("pid {} has {} sites", process.identity.pid, process.sites.len()));
//! # Ok::<(), leakrank::recording::Error>(())
//! ```

mod block;
mod directory;
mod names;
mod process;
mod reader;
mod record;

pub use block::Encoder;
pub(crate) use directory::Claim;
pub use directory::{Error, Recording};
pub(crate) use names::{demangle, without_templates};
pub use process::{Frame, History, Process, Stack};
pub use record::*;
