//! The kernel's accounts of a process.

use serde::Serialize;

use super::Moment;

/// The kernel's accounts of a process, in bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct MemorySample {
    /// Milliseconds since the host booted.
    pub uptime: u64,
    /// The process's clock.
    pub at: Moment,
    /// Live heap, by the ledger.
    pub heap: u64,
    /// Resident memory.
    pub rss: u64,
    /// Resident memory, with each shared page divided among its users.
    pub pss: u64,
    /// Resident memory that no other process shares.
    pub uss: u64,
    /// Swapped out.
    pub swap: u64,
    /// In huge pages of either kind.
    pub huge: u64,
    /// What the resident memory is. Read less often than the rest.
    pub regions: Option<Regions>,
    /// The process's control group.
    pub cgroup: Option<Cgroup>,
    /// Version 1 has none.
    pub cpu: Option<CpuTime>,
}

/// Resident bytes by kind of mapping.
#[derive(Clone, Copy, Debug, Default)]
pub struct Regions {
    /// The main heap and glibc's arenas.
    pub arenas: u64,
    /// Other private anonymous memory, which includes very large heap blocks.
    pub anonymous: u64,
    /// Shared mappings.
    pub shared: u64,
    /// Private mappings of files.
    pub files: u64,
    /// Stacks.
    pub stacks: u64,
    /// Live heap in blocks so large that the allocator probably maps each by itself.
    pub large_blocks: u64,
}

/// A memory control group.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Cgroup {
    /// Bytes charged to it.
    pub usage: u64,
    /// The lowest limit on it or above it.
    pub limit: Option<u64>,
    /// Processes that the OOM killer has ended in it since tracing began.
    pub oom_kills: u64,
}

/// What all of a process's threads have used so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CpuTime {
    pub user_millis: u64,
    pub system_millis: u64,
}

/// Mappings of one name whose pages other processes use too.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct SharedMapping {
    /// A path, or a description.
    pub name: String,
    /// Resident bytes.
    pub rss: u64,
    /// This process's share of them.
    pub pss: u64,
}
