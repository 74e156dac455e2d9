//! What the pointer scans add to a judged job: whether a site's memory is lost or held, and by what.

use std::sync::Arc;
use std::time::Duration;

use super::{Entry, Job, Site};
use crate::analysis::Verdict;
use crate::analysis::judge::Reach;
use crate::model::{Amount, Holder, Kind, Occasion, Root, Scans, Skipped, Stack, Way};

/// What has become of a site's growth or, if it has none, of its blocks.
#[derive(Clone, Debug)]
pub struct Fate {
    pub reach: Reach,
    /// `None` for what is lost.
    pub holder: Option<Holder<Way<Stack>>>,
    /// The site of the outermost lost blocks, of which this site's are parts.
    pub lost_with: Option<Box<Stack>>,
    /// For a pool: the root that pointed straight at it in some scan, as the head of a free list does now and then.
    pub direct_root: Option<Arc<Root>>,
    /// The bytes that it is about.
    pub(super) bytes: u64,
}

/// What is kept of the scans for an entry that grows, or that has lost blocks.
#[derive(Debug, Default)]
pub(super) struct Scanned {
    /// Of its growth.
    pub fate: Option<Fate>,
    /// A scan saw its growth, but reached it only from memory that may be free.
    pub is_only_stale: bool,
    /// At the last scan.
    pub lost: Amount,
    pub lost_with: Option<Stack>,
}

/// The scans of one process.
#[derive(Clone, Copy, Debug, Default)]
pub struct ScanSummary {
    pub count: usize,
    /// One was made where its window ended.
    pub has_last: bool,
    /// Why the last that was due was not made.
    pub skipped: Option<Skipped>,
    /// For how long they stopped it.
    pub stopped: Duration,
    /// The longest that one took, with the search that followed.
    pub longest: Duration,
}

impl ScanSummary {
    pub(super) fn of(scans: &Scans) -> Self {
        let stopped = scans.all.iter().map(|scan| scan.stopped_micros).fold(0, u64::saturating_add);
        let longest = scans.all.iter().map(|scan| scan.stopped_micros + scan.search_micros).max();
        Self {
            count: scans.all.len(),
            has_last: scans.all.last().is_some_and(|scan| scan.occasion == Occasion::End),
            skipped: scans.skipped,
            stopped: Duration::from_micros(stopped),
            longest: Duration::from_micros(longest.unwrap_or(0)),
        }
    }
}

/// Why it is not known whether growth is lost or held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unknown {
    Skipped(Skipped),
    /// No scan inside the loop saw enough of it.
    NotSeen,
    OnlyStale,
}

impl Entry {
    fn fate(&self) -> Option<&Fate> {
        self.scanned()?.fate.as_ref()
    }

    /// The site of the outermost blocks with which its own were lost at the last scan.
    pub(crate) fn lost_with(&self) -> Option<&Stack> {
        self.scanned()?.lost_with.as_ref()
    }
}

impl Site {
    /// For a site that grows, it is that of its worst process or else of another in which it does.
    pub(crate) fn fate(&self) -> Option<&Fate> {
        if self.verdict < Verdict::Undecided {
            return self.pool_fate.as_deref();
        }
        let mut alike = self.entries.iter().filter(|entry| entry.verdict() == self.verdict);
        self.worst().fate().or_else(|| alike.find_map(Entry::fate))
    }

    pub(crate) fn holder(&self) -> Option<&Holder<Way<Stack>>> {
        self.fate()?.holder.as_ref()
    }

    /// Whether its blocks are Python's objects or hang from those, as far as is known.
    pub(crate) fn is_in_python_objects(&self) -> bool {
        self.stack.is_interpreters() || self.holder().is_some_and(|holder| holder.root.is_python_objects())
    }
}

/// Python's arenas are roots, and no blocks.
fn is_scanned(stack: &Stack) -> bool {
    stack.kind == Kind::Heap && !stack.takes_arenas()
}

impl Job {
    /// What an entry had lost at its process's last scan. `None` if there was none.
    pub(crate) fn lost(&self, site: &Site, entry: &Entry) -> Option<Amount> {
        let is_known = is_scanned(&site.stack) && self.member(entry).scans.count != 0;
        is_known.then(|| entry.scanned().map_or(Amount::default(), |scanned| scanned.lost))
    }

    /// `None` if a growing site has a fate, is not of the scans' blocks, or was recorded before there were scans.
    pub(crate) fn why_no_fate(&self, site: &Site) -> Option<Unknown> {
        let (entry, scans) = (site.worst(), self.member(site.worst()).scans);
        match scans.skipped {
            _ if site.fate().is_some() || !is_scanned(&site.stack) => None,
            _ if entry.scanned().is_some_and(|scanned| scanned.is_only_stale) => Some(Unknown::OnlyStale),
            Some(reason) => Some(Unknown::Skipped(reason)),
            None => (scans.count != 0).then_some(Unknown::NotSeen),
        }
    }
}
