//! The memory controller of a process's control group, in either version of cgroups.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::procfs::field;
use crate::model::Cgroup;

/// Version 1 spells "no limit" as a number near 2^63.
const NO_LIMIT: u64 = 1 << 60;

/// Where a version keeps its figures.
struct Layout {
    root: &'static str,
    usage: &'static str,
    limit: &'static str,
    events: &'static str,
    /// The lines of `memory.stat` that count what the kernel takes back before it kills.
    cache: &'static [&'static str],
}

const VERSION_1: Layout = Layout {
    root: "/sys/fs/cgroup/memory",
    usage: "memory.usage_in_bytes",
    limit: "memory.limit_in_bytes",
    events: "memory.oom_control",
    cache: &["total_inactive_file ", "total_active_file "],
};
const VERSION_2: Layout = Layout {
    root: "/sys/fs/cgroup",
    usage: "memory.current",
    limit: "memory.max",
    events: "memory.events",
    cache: &["inactive_file ", "active_file ", "slab_reclaimable "],
};

fn text(group: &Path, name: &str) -> Option<String> {
    std::fs::read_to_string(group.join(name)).ok()
}

fn number(group: &Path, name: &str) -> Option<u64> {
    text(group, name)?.trim().parse().ok()
}

/// A process's own group and those around it, from the inside out. `membership` is the text of its `cgroup` file.
fn groups_of(membership: &str) -> Option<(&'static Layout, Vec<PathBuf>)> {
    let (layout, path) = match membership.lines().find_map(|line| line.split_once(":memory:")) {
        Some((_, path)) => (&VERSION_1, path),
        None => (&VERSION_2, field(membership, "0::")?),
    };
    // In a container the group's own directory may be mounted as the root.
    let own = PathBuf::from(format!("{}{path}", layout.root));
    Some((layout, own.ancestors().take_while(|group| group.starts_with(layout.root)).map(Path::to_owned).collect()))
}

/// The groups that some processes are charged to.
#[derive(Default)]
pub struct Limits(HashMap<PathBuf, &'static Layout>);

impl Limits {
    pub fn add(&mut self, membership: &str) {
        if let Some((layout, groups)) = groups_of(membership) {
            self.0.extend(groups.into_iter().map(|group| (group, layout)));
        }
    }

    /// How much more can be charged to any of them before the kernel kills, if the host has `available` bytes.
    pub fn free_bytes(&mut self, available: u64) -> u64 {
        let mut least = available;
        self.0.retain(|group, layout| {
            let Some(limit) = text(group, layout.limit) else { return false };
            if let Ok(limit @ ..NO_LIMIT) = limit.trim().parse::<u64>() {
                let stat = text(group, "memory.stat").unwrap_or_default();
                let cache: u64 = layout.cache.iter().filter_map(|key| field(&stat, key)?.parse::<u64>().ok()).sum();
                least = least.min((limit + cache).saturating_sub(number(group, layout.usage).unwrap_or(0)));
            }
            true
        });
        least
    }
}

#[derive(Default)]
pub struct Cgroups {
    /// Each group's count of OOM kills when it was first read.
    first_kills: HashMap<PathBuf, u64>,
}

impl Cgroups {
    /// `membership` is the text of a process's `cgroup` file.
    pub fn read(&mut self, membership: &str) -> Option<Cgroup> {
        let (layout, groups) = groups_of(membership)?;
        self.read_groups(layout, groups.iter().map(PathBuf::as_path))
    }

    /// `groups` are a process's own and those around it, from the inside out.
    fn read_groups<'a>(&mut self, layout: &Layout, groups: impl Iterator<Item = &'a Path> + Clone) -> Option<Cgroup> {
        let own = groups.clone().find(|group| group.join(layout.usage).exists())?;
        // Slurm gives each task a group of its own, and sets the limit around them all. Of equal limits, the outer is met first.
        let limits = groups.filter_map(|group| Some((group, number(group, layout.limit)?)));
        let tightest = limits.filter(|&(_, limit)| limit < NO_LIMIT).max_by_key(|&(_, limit)| Reverse(limit));
        let (group, limit) = tightest.map_or((own, None), |(group, limit)| (group, Some(limit)));
        let usage = number(group, layout.usage)?;
        // Version 1 counts a kill only in the victim's own group.
        let kills_in = |group| field(&text(group, layout.events)?, "oom_kill ")?.parse().ok();
        let kills: u64 = kills_in(own).max(kills_in(group)).unwrap_or(0);
        let first_kills = *self.first_kills.entry(own.to_owned()).or_insert(kills);
        Some(Cgroup { usage, limit, oom_kills: kills.saturating_sub(first_kills) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn usage_is_that_of_the_group_that_holds_the_limit() {
        let root = tempfile::tempdir().unwrap();
        let read = |limits: [&str; 3]| {
            let groups = ["job/step/task", "job/step", "job"].map(|group| root.path().join(group));
            for ((group, limit), usage) in groups.iter().zip(limits).zip(["10", "70", "80"]) {
                std::fs::create_dir_all(group).unwrap();
                std::fs::write(group.join(VERSION_2.limit), limit).unwrap();
                std::fs::write(group.join(VERSION_2.usage), usage).unwrap();
            }
            let found = Cgroups::default().read_groups(&VERSION_2, groups.iter().map(PathBuf::as_path)).unwrap();
            (found.usage, found.limit)
        };
        assert_eq!(read(["max", "100", "100"]), (80, Some(100)));
        assert_eq!(read(["max", "90", "100"]), (70, Some(90)));
        assert_eq!(read(["max", "max", "max"]), (10, None));
    }
}
