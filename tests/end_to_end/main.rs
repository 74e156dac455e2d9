//! End-to-end tests: the real binary, real probes, real MPI libraries and a real browser.

#[macro_use]
mod support;

mod attach;
mod bad_input;
mod clusters;
mod cost;
mod death;
mod exactness;
mod gate;
mod harm;
mod holders;
mod kept;
mod languages;
mod launchers;
mod layout;
mod loops;
mod memory;
mod mpi;
mod names;
mod newer_files;
mod newest_glibc;
mod one_story;
mod outputs;
mod page;
mod preload;
mod privilege;
mod python;
mod recordings;
mod replays;
mod report;
mod room;
mod shipped;
mod stacks;
mod tracking;
mod unseen;
mod verdicts;
mod waking;
