//! What held the heap at its highest.

use std::cmp::Reverse;

use foldhash::HashMap;

use crate::analysis::{Entry, Job, Member, Role, Site};
use crate::model::Frame;

/// What held a process's heap at its highest.
pub struct Peak<'a> {
    pub process: u32,
    pub member: &'a Member,
    /// The largest first.
    pub holders: Vec<(&'a Site, &'a Entry)>,
}

/// The holders that one line of the user's allocated, from whichever callers.
pub struct Line<'a> {
    pub bytes: u64,
    /// The largest first.
    pub holders: Vec<(&'a Site, &'a Entry)>,
}

/// The peak of the process whose heap went highest.
pub fn of(job: &Job) -> Option<Peak<'_>> {
    let members = (0..).zip(&job.processes).filter(|(_, member)| member.progress.peak_heap != 0);
    let (process, member) = members
        .max_by_key(|(index, member)| (member.role != Role::Other, member.progress.peak_heap, Reverse(*index)))?;
    let entries = job.sites.iter().filter_map(|site| Some((site, site.entry_in(process)?)));
    let mut holders: Vec<_> = entries.filter(|(_, entry)| entry.totals().at_heap_peak != 0).collect();
    holders.sort_by_cached_key(|(_, entry)| Reverse(entry.totals().at_heap_peak));
    Some(Peak { process, member, holders })
}

impl<'a> Peak<'a> {
    /// The largest first.
    pub fn lines(&self) -> Vec<Line<'a>> {
        let (mut lines, mut places) = (Vec::<Line<'a>>::new(), HashMap::default());
        for &(site, entry) in &self.holders {
            let index = *places.entry(site.place().map(Frame::source_line)).or_insert(lines.len());
            if index == lines.len() {
                lines.push(Line { bytes: 0, holders: Vec::new() });
            }
            lines[index].bytes = lines[index].bytes.saturating_add(entry.totals().at_heap_peak);
            lines[index].holders.push((site, entry));
        }
        lines.sort_by_key(|line| Reverse(line.bytes));
        lines
    }
}

#[cfg(test)]
mod tests {
    use crate::analysis::fixtures::{job, rank, site};

    #[test]
    fn many_callers_of_one_line_outweigh_the_largest_site() {
        let held = |frames: &[&str], bytes| {
            let mut history = site(frames, move |_| bytes);
            history.totals.at_heap_peak = bytes;
            history
        };
        let grids = ["a", "b", "c"].map(|caller| held(&["grid", caller], 40));
        let mut process = rank(0, 1, grids.into_iter().chain([held(&["table"], 100)]));
        process.progress.peak_heap = 220;
        let job = job([process]);
        let lines = super::of(&job).unwrap().lines();
        assert_eq!(lines.iter().map(|line| (line.bytes, line.holders.len())).collect::<Vec<_>>(), [(120, 3), (100, 1)]);
    }
}
