//! What the kernel says of a process: `/proc`, pidfds and control groups.

pub mod bus_errors;
pub mod cgroup;
pub mod descriptors;
pub mod exits;
pub mod maps;
pub mod perf;
pub mod procfs;
pub mod ptrace;
pub mod smaps;

pub use procfs::Proc;
