//! leakrank tells the leaks of a native or MPI job from its pools.
//!
//! Most people want the `leakrank` command. This library reads what it records:
//! [`recording`] opens a recording, [`model`] has what is in it, and [`analysis`] judges it.
//!
//! ```no_run
//! use leakrank::analysis::{Job, Settings, Verdict};
//! use leakrank::recording::Recording;
//!
//! let job = Job::of(&Recording::open("rec".as_ref())?, &Settings::default(), |_| {});
//! for site in job.sites.iter().filter(|site| site.verdict == Verdict::Leak) {
//!     println!("{:016x}: {}", site.stack.id, job.reason(site));
//! }
//! # Ok::<(), leakrank::recording::Error>(())
//! ```

pub mod analysis;
mod capture;
#[doc(hidden)]
pub mod cli;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzzing;
pub mod model;
mod output;
pub mod recording;
mod units;

use std::hash::BuildHasher as _;
use std::io::Write as _;

/// Tells the user something on stderr, in one write so that the lines of many ranks do not mix.
fn say(message: std::fmt::Arguments<'_>) {
    let lines: String =
        message.to_string().lines().map(|line| format!("leakrank: {}\n", units::printable(line))).collect();
    _ = std::io::stderr().write_all(lines.as_bytes());
}

/// A number that no other call, process or host is likely to get.
fn random() -> u64 {
    std::hash::RandomState::new().hash_one(std::time::SystemTime::now())
}
