//! Brings the scans of one process to bear on one of its sites.

use super::fate::{Fate, Scanned};
use crate::analysis::Verdict;
use crate::analysis::judge::{Axis, Judged, Sightings};
use crate::model::{Process, Scan, SiteLog, SiteScan, Stack};

pub struct Witness<'a> {
    /// Each scan, with what it found of the site. Empty if none found a block of it.
    scans: Vec<(&'a Scan, &'a SiteScan)>,
    own: &'a Stack,
    /// Those of all the process's sites, by their index.
    stacks: &'a [Stack],
}

impl<'a> Witness<'a> {
    pub fn new(file: &'a Process, site: usize) -> Self {
        let stacks = &file.sites.stacks;
        Self { scans: file.scans.of_site(site as u32), own: &stacks[site], stacks }
    }

    /// The leak that the scans make of the site, where its curve does not.
    pub fn rising_loss(&self, site: SiteLog<'_>, axis: &Axis, by_curve: &Judged) -> Option<Judged> {
        if by_curve.trend.is_leak() || self.scans.is_empty() {
            return None;
        }
        Sightings::new(&self.scans, axis).rising_loss(site, by_curve)
    }

    /// What to keep with the site's entry. `None` if it neither grows nor has lost anything.
    pub fn of_entry(&self, axis: &Axis, judged: &Judged) -> Option<Box<Scanned>> {
        let (_, last) = self.scans.last()?;
        let is_growing = judged.trend.verdict() >= Verdict::Undecided;
        let growth = is_growing.then(|| Sightings::new(&self.scans, axis).reach_of_growth(judged)).flatten();
        let fate = growth.and_then(|(reach, found)| Fate::new(reach, found, self.own, self.stacks));
        (growth.is_some() || last.lost.blocks != 0).then(|| {
            let is_only_stale = growth.is_some() && fate.is_none();
            let lost_with = last.lost_with.map(|index| self.stacks[index as usize].clone());
            Box::new(Scanned { fate, is_only_stale, lost: last.lost, lost_with })
        })
    }

    /// Makes this process's pool the one that speaks for its site, if it is the largest so far. A job can have millions
    /// of entries, and their holders are much the same.
    pub fn offer_pool(&self, axis: &Axis, largest: &mut Option<Box<Fate>>) {
        let sightings = Sightings::new(&self.scans, axis);
        if let Some((reach, found)) = sightings.reach_of_pool()
            && largest.as_ref().is_none_or(|fate| fate.bytes < found.held.bytes + found.lost.bytes)
            && let Some(fate) = Fate::new(reach, found, self.own, self.stacks)
        {
            *largest = Some(Box::new(Fate { direct_root: sightings.direct_root().cloned(), ..fate }));
        }
    }
}
