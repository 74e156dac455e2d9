//! Finds the job's site for each stack of a process. Ranks have nearly all of theirs in common.

use std::hash::BuildHasher as _;

use foldhash::HashSet;
use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::origin::Origins;
use super::{Job, Site};
use crate::model::{Process, Stack};

#[derive(Default)]
pub struct SiteIndex {
    /// Indexes into the job's sites, by the ids of their stacks.
    by_id: HashTable<u32>,
    hasher: RandomState,
    /// The sites whose stacks come from a damaged file, and may have holes.
    doubtful: HashSet<u32>,
}

impl SiteIndex {
    /// Returns the index of each of the process's sites among the job's, and adds those that are new. The process's stacks
    /// are replaced with the job's, so that all ranks are judged by the same names.
    pub fn add(&mut self, job: &mut Job, file: &mut Process) -> Vec<u32> {
        let (stacks, sites) = (&mut file.sites.stacks, &mut job.sites);
        let hash = |stack: &Stack| self.hasher.hash_one(stack.id);
        let mut origins = Origins::new(&job.owners);
        self.by_id.reserve(stacks.len().saturating_sub(sites.len()), |&index| hash(&sites[index as usize].stack));
        let (mut indexes, first_new) = (Vec::with_capacity(stacks.len()), sites.len());
        for stack in stacks.iter() {
            let known = self.by_id.find(hash(stack), |&index| sites[index as usize].stack.id == stack.id).copied();
            let index = known.unwrap_or(sites.len() as u32);
            if known.is_none() {
                sites.push(Site::new(stack.clone(), origins.of(stack)));
                self.by_id.insert_unique(hash(stack), index, |&index| hash(&sites[index as usize].stack));
                self.doubtful.extend(file.is_damaged.then_some(index));
            } else if !file.is_damaged && self.doubtful.remove(&index) {
                let site = &mut sites[index as usize];
                (site.stack, site.origin) = (stack.clone(), origins.of(stack));
            }
            indexes.push(index);
        }
        // Else each of thousands of ranks would keep its whole tree in memory, for the few stacks that only it has.
        if sites.len() - first_new < stacks.len() / 2 {
            Stack::replant(sites[first_new..].iter_mut().map(|site| &mut site.stack).collect());
        }
        for (stack, &index) in stacks.iter_mut().zip(&indexes) {
            stack.clone_from(&sites[index as usize].stack);
        }
        indexes
    }
}
