//! What the kernel says of a process, through `/proc`, pidfds and control groups, and what the tracer asks of it for itself.

mod bell;
pub mod bus_errors;
pub mod cgroup;
pub mod descriptors;
pub mod exits;
pub mod mapped_files;
pub mod maps;
pub mod pagemap;
pub mod perf;
pub mod procfs;
pub mod scheduling;
pub mod smaps;

pub use bell::Bell;
pub use procfs::Proc;
