//! Brings the scans of one process to bear on each of its sites.

use std::sync::Arc;

use super::fate::{Fate, Scanned};
use crate::analysis::Verdict;
use crate::analysis::judge::{Axis, Judged, Sightings};
use crate::recording::{Scans, SiteLog, Sites, Stack};

pub struct Witness<'a> {
    scans: &'a Scans,
    /// By the site's index. Empty if there was no scan.
    stacks: Vec<Arc<Stack>>,
}

impl<'a> Witness<'a> {
    pub fn new(scans: &'a Scans, sites: &Sites) -> Self {
        let stacks = sites.iter().take_while(|_| !scans.all.is_empty()).map(|site| site.stack.clone()).collect();
        Self { scans, stacks }
    }

    fn stack(&self, index: u32) -> Arc<Stack> {
        self.stacks[index as usize].clone()
    }

    /// The leak that the scans make of a site, where its curve does not.
    pub fn rising_loss(&self, index: usize, site: SiteLog<'_>, axis: &Axis, by_curve: &Judged) -> Option<Judged> {
        if by_curve.trend.is_leak() {
            return None;
        }
        Sightings::new(&self.scans.of_site(index as u32), axis).rising_loss(site, by_curve)
    }

    /// What to keep with a site's entry. `None` if it neither grows nor has lost anything.
    pub fn of_entry(&self, index: usize, axis: &Axis, judged: &Judged) -> Option<Box<Scanned>> {
        let scans = self.scans.of_site(index as u32);
        let (_, last) = scans.last()?;
        let is_growing = judged.trend.verdict() >= Verdict::Undecided;
        let growth = is_growing.then(|| Sightings::new(&scans, axis).reach_of_growth(judged)).flatten();
        let fate =
            growth.and_then(|(reach, found)| Fate::new(reach, found, &self.stacks[index], |index| self.stack(index)));
        (growth.is_some() || last.lost.blocks != 0).then(|| {
            let is_only_stale = growth.is_some() && fate.is_none();
            let lost_with = last.lost_with.map(|index| self.stack(index));
            Box::new(Scanned { fate, is_only_stale, lost: last.lost, lost_with })
        })
    }

    /// Makes this process's pool the one that speaks for its site, if it is the largest so far. A job can have millions
    /// of entries, and their holders are much the same.
    pub fn offer_pool(&self, index: usize, axis: &Axis, largest: &mut Option<Box<Fate>>) {
        let scans = self.scans.of_site(index as u32);
        let sightings = Sightings::new(&scans, axis);
        if let Some((reach, found)) = sightings.reach_of_pool()
            && largest.as_ref().is_none_or(|fate| fate.bytes < found.held.bytes + found.lost.bytes)
            && let Some(fate) = Fate::new(reach, found, &self.stacks[index], |index| self.stack(index))
        {
            *largest = Some(Box::new(Fate { direct_root: sightings.direct_root().cloned(), ..fate }));
        }
    }
}
