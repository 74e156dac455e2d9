//! What the two engines share with each other and with user space: the ledger's logic, the stack walk, and the
//! layout of everything that crosses from the traced process or the kernel.
//!
//! This crate is compiled three times: into the probes, into the preload library and into `leakrank`. Code that
//! the probes use is inlined, since a BPF function takes five arguments at most and returns one word.

#![no_std]
#![cfg_attr(target_arch = "bpf", feature(core_intrinsics), allow(internal_features))]

#[cfg(not(all(target_arch = "x86_64", target_os = "linux")))]
#[cfg(not(target_arch = "bpf"))]
compile_error!("leakrank runs on x86-64 Linux only: other architectures need folders of their own under each `arch`");

pub mod arch;
pub mod brief;
pub mod calls;
pub mod clock;
pub mod events;
pub mod hash;
pub mod interpreter;
pub mod kernel;
pub mod ledger;
#[cfg(not(target_arch = "bpf"))]
pub mod lobby;
pub mod pause;
#[cfg(not(target_arch = "bpf"))]
pub mod preload;
pub mod probe;
pub mod python;
pub mod resources;
#[cfg(not(target_arch = "bpf"))]
pub mod site;
pub mod stack;
pub mod tally;
pub mod unwind;
pub mod waiting;
pub mod watch;
pub mod word;
