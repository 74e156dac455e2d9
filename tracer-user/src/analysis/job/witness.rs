//! Brings the scans of one process to bear on one of its sites.

use super::fate::{Fate, Scanned};
use crate::analysis::Verdict;
use crate::analysis::judge::{Axis, Judged, Reach, Sightings};
use crate::model::{Holder, Root, Scan, SiteLog, SiteScan, Stack, Way, Ways};

pub struct Witness<'a> {
    /// Each scan, with what it found of the site. Empty if none found a block of it.
    scans: Vec<(&'a Scan, &'a SiteScan)>,
    own: &'a Stack,
    /// That of any of the process's sites, by its index.
    stack_of: &'a dyn Fn(u32) -> &'a Stack,
    ways: &'a mut Ways<Stack>,
}

impl<'a> Witness<'a> {
    pub fn new(
        scans: Vec<(&'a Scan, &'a SiteScan)>,
        own: &'a Stack,
        stack_of: &'a dyn Fn(u32) -> &'a Stack,
        ways: &'a mut Ways<Stack>,
    ) -> Self {
        Self { scans, own, stack_of, ways }
    }

    /// The leak that the scans make of the site, where its curve does not.
    pub fn rising_loss(&self, site: SiteLog<'_>, axis: &Axis, by_curve: &Judged) -> Option<Judged> {
        if by_curve.trend.is_leak() || self.scans.is_empty() {
            return None;
        }
        Sightings::new(&self.scans, axis).rising_loss(site, by_curve)
    }

    /// What to keep with the site's entry. `None` if it neither grows nor has lost anything.
    pub fn of_entry(&mut self, axis: &Axis, judged: &Judged) -> Option<Box<Scanned>> {
        let &(_, last) = self.scans.last()?;
        let is_growing = judged.trend.verdict() >= Verdict::Undecided;
        let growth = is_growing.then(|| Sightings::new(&self.scans, axis).reach_of_growth(judged)).flatten();
        let fate = growth.and_then(|(reach, found)| self.fate(reach, found));
        (growth.is_some() || last.lost.blocks != 0).then(|| {
            let is_only_stale = growth.is_some() && fate.is_none();
            let lost_with = last.lost_with.map(|index| (self.stack_of)(index).clone());
            Box::new(Scanned { fate, is_only_stale, lost: last.lost, lost_with })
        })
    }

    /// The fate of this process's pool, if that is larger than the one that speaks for its site so far. A job can have
    /// millions of entries, and their holders are much the same.
    pub fn larger_pool(&mut self, axis: &Axis, largest: Option<&Fate>) -> Option<Box<Fate>> {
        let sightings = Sightings::new(&self.scans, axis);
        let (reach, found) = sightings.reach_of_pool()?;
        if largest.is_some_and(|fate| fate.bytes >= found.held.bytes + found.lost.bytes) {
            return None;
        }
        Some(Box::new(Fate { direct_root: sightings.direct_root().cloned(), ..self.fate(reach, found)? }))
    }

    /// `None` if all that holds the blocks is memory that may be free.
    fn fate(&mut self, reach: Reach, found: &SiteScan) -> Option<Fate> {
        let holder = if reach == Reach::Lost { None } else { Some(self.holder(found.holder.as_ref()?)) };
        let lost_with =
            found.lost_with.filter(|_| reach != Reach::Held).map(|index| (self.stack_of)(index).clone().into());
        Some(Fate { reach, holder, lost_with, direct_root: None, bytes: found.held.bytes + found.lost.bytes })
    }

    /// The shortest way to one of Python's objects leads along the garbage collector's lists, the free lists and the frames,
    /// and names nothing that the user could clear. All that is kept of it is the last block that the interpreter made.
    fn holder(&mut self, Holder { root, through }: &Holder) -> Holder<Way<Stack>> {
        let (sites, stack_of) = (through.to_vec(), self.stack_of);
        let last_object = if self.own.is_interpreters() {
            Some(sites.len().saturating_sub(1))
        } else {
            sites.iter().rposition(|&&index| stack_of(index).is_interpreters())
        };
        let kept = sites.into_iter().copied().skip(last_object.unwrap_or(0));
        Holder {
            root: last_object.map_or_else(|| root.clone(), |_| Root::python_objects().into()),
            through: self.ways.through(kept, |index| stack_of(index).clone()),
        }
    }
}
