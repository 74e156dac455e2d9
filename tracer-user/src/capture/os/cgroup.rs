//! The memory controller of a process's control group, in either version of cgroups.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::procfs::field;
use crate::recording::Cgroup;

/// Version 1 spells "no limit" as a number near 2^63.
const NO_LIMIT: u64 = 1 << 60;

/// Where a version keeps its figures.
struct Layout {
    root: &'static str,
    usage: &'static str,
    limit: &'static str,
    events: &'static str,
}

const VERSION_1: Layout = Layout {
    root: "/sys/fs/cgroup/memory",
    usage: "memory.usage_in_bytes",
    limit: "memory.limit_in_bytes",
    events: "memory.oom_control",
};
const VERSION_2: Layout =
    Layout { root: "/sys/fs/cgroup", usage: "memory.current", limit: "memory.max", events: "memory.events" };

#[derive(Default)]
pub struct Cgroups {
    /// Each group's count of OOM kills when it was first read.
    first_kills: HashMap<PathBuf, u64>,
}

impl Cgroups {
    /// `membership` is the text of a process's `cgroup` file.
    pub fn read(&mut self, membership: &str) -> Option<Cgroup> {
        let (layout, path) = match membership.lines().find_map(|line| line.split_once(":memory:")) {
            Some((_, path)) => (VERSION_1, path),
            None => (VERSION_2, field(membership, "0::")?),
        };
        let text = |group: &Path, name| std::fs::read_to_string(group.join(name)).ok();
        let number = |group: &Path, name| text(group, name)?.trim().parse::<u64>().ok();
        // In a container the group's own directory may be mounted as the root.
        let own = PathBuf::from(format!("{}{path}", layout.root));
        let groups = || own.ancestors().take_while(|group| group.starts_with(layout.root));
        let (group, usage) = groups().find_map(|group| Some((group, number(group, layout.usage)?)))?;
        let limit = groups().filter_map(|group| number(group, layout.limit)).filter(|&limit| limit < NO_LIMIT).min();
        let kills =
            text(group, layout.events).and_then(|events| field(&events, "oom_kill ")?.parse().ok()).unwrap_or(0);
        let first_kills = *self.first_kills.entry(group.to_owned()).or_insert(kills);
        Some(Cgroup { usage, limit, oom_kills: kills.saturating_sub(first_kills) })
    }
}
