//! What the kernel says of a process: `/proc`, pidfds and control groups.

pub mod cgroup;
pub mod exits;
pub mod maps;
pub mod procfs;
pub mod ptrace;
pub mod smaps;

pub use procfs::Proc;
