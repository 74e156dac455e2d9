//! One cause, one finding: leaking sites that belong together.

use std::collections::BTreeMap;

use super::advice::{is_backlog, is_kept_by_other_handles, is_senders_side};
use super::causes::{Cause, Family, families, grows_in_number, share_a_container};
use super::python_lines::{self, is_at_a_python_line};
use super::recycling::{Maker, maker};
use super::shares::Gain;
use crate::analysis::{Entry, Job, Owner, Pattern, Site, Verdict};
use crate::model::{Frame, Kind, without_templates};

/// Curves that differ by less than this share of their rise are in step.
const IN_STEP: f64 = 0.04;
/// A common caller further than this from the allocations says nothing about their cause.
const NEAR: usize = 3;
/// So many findings are compared with each other. Those beyond are joined only if they have the same line.
const COMPARED: usize = 200;

/// Sites with one cause. The first leads: it made the outermost objects or, where no scan says so, it is the worst.
#[derive(Clone)]
pub struct Finding<'a> {
    pub sites: Vec<&'a Site>,
    /// Where the objects are made, which a library's reuse of blocks can hide.
    pub maker: Maker<'a>,
    /// For a leak: its share of the job's growth, and the resident memory that it takes in each process.
    pub share: f64,
    pub resident: BTreeMap<u32, Gain>,
    cause: Cause<'a>,
}

impl Job {
    /// The sites that have `verdict` and are not suppressed, in groups, in the order of their worst sites.
    pub(super) fn grouped(&self, verdict: Verdict) -> Vec<Finding<'_>> {
        let is_shown = |site: &&Site| site.verdict == verdict && site.suppressed_by.is_none();
        let mut findings: Vec<Finding<'_>> = Vec::new();
        let mut by_line = foldhash::HashMap::<_, Vec<usize>>::default();
        for Family { lead, cause, sites } in families(&self.sites.iter().filter(is_shown).collect::<Vec<_>>()) {
            let is_examined = verdict == Verdict::Leak && findings.len() < COMPARED;
            let maker = if is_examined { maker(self, lead, &sites) } else { Maker::Lead };
            let line = maker.first().unwrap_or(lead).place().map(Frame::source_line);
            // A leaking handle is the cause of its memory. What does not leak has no cause, and bytes do not add to counts.
            let kind = (verdict != Verdict::Leak).then_some(lead.stack.kind);
            let at_line = by_line.entry((line, kind)).or_default();
            // One line of Python makes many blocks, and the shortest ways to them need not start at one root.
            let agrees = |finding: &Finding<'_>| finding.cause.agrees_with(cause) || is_at_a_python_line(lead);
            let is_related = |finding: &Finding<'_>| {
                // Each line that loses an object of its own needs a fix of its own.
                let are_lost = (finding.cause, cause) == (Cause::Lost, Cause::Lost);
                let is_its_memory = || finding.lead().stack.kind.is_mpis() && is_kept_by_other_handles(self, lead);
                verdict == Verdict::Leak
                    && (is_its_memory() || (agrees(finding) && !are_lost && self.are_one_cause(finding.lead(), lead)))
            };
            let index = at_line.iter().copied().find(|&index| agrees(&findings[index])).unwrap_or_else(|| {
                let index = findings.iter().take(COMPARED).position(is_related).unwrap_or_else(|| {
                    findings.push(Finding { sites: Vec::new(), maker, share: 0.0, resident: BTreeMap::new(), cause });
                    findings.len() - 1
                });
                at_line.push(index);
                index
            });
            let parts = sites.into_iter().filter(|site| site.stack.id != lead.stack.id);
            findings[index].sites.extend([lead].into_iter().chain(parts));
        }
        for finding in findings.iter_mut().take(COMPARED).filter(|finding| finding.lead().stack.takes_arenas()) {
            python_lines::put_keeper_first(self, &mut finding.sites);
        }
        findings
            .iter_mut()
            .filter(|finding| finding.lead().stack.kind.is_mpis())
            .for_each(Finding::put_owner_of_handles_first);
        // A queue of messages takes memory at both its ends.
        if let Some(queue) = findings.iter().take(COMPARED).position(|finding| is_backlog(self, finding.lead())) {
            let queue = findings[queue].lead().stack.id;
            let senders: Vec<_> = findings.extract_if(.., |finding| is_senders_side(self, finding.lead())).collect();
            if let Some(finding) = findings.iter_mut().find(|finding| finding.lead().stack.id == queue) {
                finding.sites.extend(senders.into_iter().flat_map(|sender| sender.sites));
            }
        }
        findings
    }

    /// Whether two sites at different lines are likely to be.
    fn are_one_cause(&self, a: &Site, b: &Site) -> bool {
        let leaking = |site: &Site| {
            site.entries
                .iter()
                .filter(|entry| entry.verdict() == Verdict::Leak)
                .map(|entry| entry.process)
                .collect::<Vec<_>>()
        };
        let other = b.entries.iter().find(|entry| entry.process == a.worst().process);
        let loop_function = self.member(a.worst()).identity.iteration_function.as_deref();
        let in_step = other.is_some_and(|other| are_in_step(a.worst(), other));
        if is_at_a_python_line(a) || is_at_a_python_line(b) {
            return python_lines::are_one_cause(a, b, in_step)
                && leaking(b).iter().all(|process| leaking(a).contains(process));
        }
        in_step && leaking(a) == leaking(b) && (share_a_container(a, b) || have_near_caller(a, b, loop_function))
    }
}

fn are_in_step(a: &Entry, b: &Entry) -> bool {
    let shape = |entry: &Entry| {
        let curve = &entry.detail().curve;
        curve.iter().map(|value| (value - curve[0]) / (curve[curve.len() - 1] - curve[0])).collect::<Vec<_>>()
    };
    let (a, b) = (shape(a), shape(b));
    a.len() == b.len() && a.iter().zip(&b).all(|(a, b)| (a - b).abs() < IN_STEP)
}

/// Whether two stacks part in a function near their ends. Everything is under the loop's function, so that counts
/// only if it makes both allocations itself.
fn have_near_caller(a: &Site, b: &Site, loop_function: Option<&str>) -> bool {
    fn own(site: &Site) -> Vec<&Frame> {
        site.stack
            .outermost_first()
            .filter(|frame| site.origin.owners.is_users(frame) || site.user_frame() == Some(frame))
            .collect()
    }
    let (a, b) = (own(a), own(b));
    let same_calls = a.iter().zip(&b).take_while(|(a, b)| (a.function(), a.offset) == (b.function(), b.offset)).count();
    let shared = a.iter().zip(&b).take_while(|(a, b)| a.function() == b.function() && a.names.is_some()).count();
    let Some(common) = shared.checked_sub(1).map(|last| a[last]).filter(|_| shared >= same_calls) else { return false };
    let distance = a.len().max(b.len()) - shared;
    let name = format!("::{}", without_templates(&common.name()));
    let is_loop = [loop_function, Some("main"), Some("MAIN__")]
        .iter()
        .flatten()
        .any(|outer| name.ends_with(&format!("::{}", without_templates(outer))));
    distance <= if is_loop { 0 } else { NEAR }
}

impl<'a> Finding<'a> {
    pub fn lead(&self) -> &'a Site {
        self.sites[0]
    }

    /// Handles that hold less than the rest of their finding are parts of an object that leaks, such as a solver.
    fn put_owner_of_handles_first(&mut self) {
        let is_outside_mpi =
            |site: &Site| site.stack.kind == Kind::Heap && site.origin.owner != Owner::Mpi && site.mpi_call().is_none();
        let bytes = |outside: bool| -> f64 {
            let sites = self.sites.iter().filter(|site| is_outside_mpi(site) == outside);
            sites.map(|site| site.worst().detail().byte_rate).sum()
        };
        // A binding's small object for each handle is not that.
        const LEAST_BYTES_FOR_EACH: f64 = 1024.0;
        let for_each = bytes(true) / self.in_worst_process(|_, entry| entry.detail().block_rate);
        if let Some(owner) = self.sites.iter().position(|site| is_outside_mpi(site))
            && bytes(true) > bytes(false)
            && for_each >= LEAST_BYTES_FOR_EACH
        {
            self.sites[..=owner].rotate_right(1);
        }
    }

    /// The site by which it is named.
    pub fn title(&self) -> &'a Site {
        self.maker.first().unwrap_or(self.lead())
    }

    /// Whether part of it is Python's arenas.
    pub fn is_estimate(&self) -> bool {
        self.sites.iter().any(|site| site.stack.takes_arenas())
    }

    /// The site that grows fastest, of those of the lead's kind.
    pub fn fastest(&self) -> &'a Site {
        let rate = |site: &Site| site.rate(site.worst());
        let alike = self.sites.iter().filter(|site| site.stack.kind == self.lead().stack.kind);
        alike.fold(self.lead(), |fastest, &site| if rate(site) > rate(fastest) { site } else { fastest })
    }

    /// The entries that have the finding's verdict, of the sites of its first kind.
    pub fn entries(&self) -> impl Iterator<Item = (&'a Site, &'a Entry)> + '_ {
        let all = self
            .sites
            .iter()
            .filter(|site| site.stack.kind == self.lead().stack.kind)
            .flat_map(|&site| site.entries.iter().map(move |entry| (site, entry)));
        all.filter(|(site, entry)| entry.verdict() == site.verdict)
    }

    /// What its entries have [kept](Site::kept), in all processes.
    pub fn kept(&self) -> u64 {
        self.entries().map(|(site, entry)| site.kept(entry)).fold(0, u64::saturating_add)
    }

    /// A figure summed over the sites, in the process of the worst entry.
    pub fn in_worst_process(&self, figure: impl Fn(&Site, &Entry) -> f64) -> f64 {
        self.entries()
            .filter(|(_, entry)| entry.process == self.lead().worst().process)
            .fold(0.0, |sum, (site, entry)| sum + figure(site, entry))
    }

    /// The sites that grow in the process of the worst entry, whatever their kind, each with its entry there.
    pub fn growing_in_worst_process(&self) -> impl Iterator<Item = (&'a Site, &'a Entry)> + '_ {
        let entries = self.sites.iter().filter_map(|&site| Some((site, site.entry_in(self.lead().worst().process)?)));
        entries.filter(|(site, entry)| {
            entry.verdict() == site.verdict && (site.rate(entry) > 0.0 || entry.detail().block_rate > 0.0)
        })
    }

    /// Its growth in resident bytes in the process of the worst entry, for each step of that one's clock.
    pub fn resident_rate(&self) -> f64 {
        self.resident.get(&self.lead().worst().process).map_or(0.0, |gain| gain.rate)
    }

    /// The sum of its sites' curves in the process of the worst entry. Empty if those that have none hold much of it.
    pub fn curve(&self) -> Vec<f64> {
        /// A sum that takes sites with so small a share of it for flat is not visibly wrong.
        const GUESSED: f64 = 0.05;
        let (mut sum, mut flat, mut guessed) = (Vec::new(), 0.0, 0.0);
        for (site, entry) in self.entries().filter(|(_, entry)| entry.process == self.lead().worst().process) {
            let curve = &entry.detail().curve;
            sum.resize(sum.len().max(curve.len()), 0.0);
            sum.iter_mut().zip(curve).for_each(|(sum, value)| *sum += value);
            if curve.is_empty() {
                flat += site.kept(entry) as f64;
                let is_flat = matches!(entry.pattern(), Pattern::Flat { .. } | Pattern::Once { is_held: true });
                guessed += if is_flat { 0.0 } else { site.kept(entry) as f64 };
            }
        }
        sum.resize(sum.len().max(2), 0.0);
        sum.iter_mut().for_each(|value| *value += flat);
        if guessed < GUESSED * sum.iter().copied().fold(0.0, f64::max) { sum } else { Vec::new() }
    }

    pub fn processes(&self) -> impl Iterator<Item = u32> + '_ {
        self.entries().map(|(_, entry)| entry.process)
    }

    /// Whether its blocks pile up, and do not just get larger.
    pub fn grows_in_number(&self) -> bool {
        /// Buffers that are replaced by larger ones gain less than this share of their number by chance.
        const BY_CHANCE: f64 = 0.1;
        let detail = self.fastest().worst().detail();
        let gained = detail.block_rate * detail.span.length();
        grows_in_number(self.fastest()) && gained > BY_CHANCE * self.fastest().worst().kept().blocks as f64
    }

    /// The size of the blocks that pile up fastest.
    pub fn usual_block(&self) -> Option<u64> {
        let (entry, detail) = (self.fastest().worst(), self.fastest().worst().detail());
        let size = if detail.block_rate > 0.0 {
            (detail.byte_rate / detail.block_rate).round() as u64
        } else {
            entry.totals().live.bytes.checked_div(entry.totals().live.blocks)?
        };
        self.lead().stack.kind.has_size().then_some(size)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::fixtures::{Seen, job, rank, scanned, site, stack};

    /// The first function of each site of each finding.
    fn grouped(job: &Job) -> Vec<Vec<String>> {
        let names =
            |finding: &Finding<'_>| finding.sites.iter().map(|site| site.stack.to_vec()[0].name().into()).collect();
        job.findings(Verdict::Leak).iter().map(names).collect()
    }

    #[test]
    fn paths_to_one_line_are_one_finding_whose_rate_is_their_sum() {
        let job = job([rank(0, 1, [site(&["copy", "a"], |at| 30 * at), site(&["copy", "b"], |at| 100 * (at / 10))])]);
        assert_eq!(grouped(&job), [["copy", "copy"]]);
        assert_eq!(job.findings(Verdict::Leak)[0].in_worst_process(Site::rate), 40.0);
    }

    #[test]
    fn the_finding_that_grows_most_comes_first_though_another_has_the_fastest_site() {
        let steady = |frames: &[&str], size: u64| site(frames, move |at| size * at);
        let sites = [steady(&["lone", "c"], 101), steady(&["copy", "a"], 100), steady(&["copy", "b"], 20)];
        assert_eq!(grouped(&job([rank(0, 1, sites)])), [vec!["copy", "copy"], vec!["lone"]]);
    }

    #[test]
    fn handles_lead_their_line_unless_they_are_parts_of_a_larger_object() {
        let lead = |object_bytes: u64| {
            let mut handles = site(&[], |at| at);
            handles.readings.iter_mut().for_each(|reading| reading.blocks = reading.bytes);
            handles.stack = stack(&["solve"]);
            (handles.stack.id, handles.stack.kind) = (1, Kind::MpiComm);
            let job = job([rank(0, 1, [handles, site(&["solve"], |at| object_bytes * at)])]);
            let [finding] = &job.findings(Verdict::Leak)[..] else { panic!() };
            (finding.lead().stack.kind, finding.shortage(&job).map(|shortage| shortage.kind))
        };
        assert_eq!([lead(40), lead(50_000)], [Kind::MpiComm, Kind::Heap].map(|kind| (kind, Some(Kind::MpiComm))));
    }

    #[test]
    fn leaks_in_step_under_a_near_caller_are_one_finding() {
        let under = |name, caller, size: u64| site(&[name, caller, "step", "main"], move |at| size * at);
        let sites = [under("node", "insert", 90), under("key", "insert", 20), under("line", "log", 50)];
        assert_eq!(grouped(&job([rank(0, 1, sites)])), [vec!["node", "key"], vec!["line"]]);
    }

    #[test]
    fn leaks_stay_apart_if_they_are_out_of_step_or_on_other_ranks() {
        let node = || site(&["node", "insert", "main"], |at| 90 * at);
        let late_key = site(&["key", "insert", "main"], |at| 20 * at.saturating_sub(50));
        assert_eq!(grouped(&job([rank(0, 1, [node(), late_key])])), [["node"], ["key"]]);
        let key = site(&["key", "insert", "main"], |at| 20 * at);
        assert_eq!(grouped(&job([rank(0, 2, [node(), key]), rank(1, 2, [node()])])), [["node"], ["key"]]);
    }

    /// Each site has its stack, and gains `blocks` in each iteration.
    fn grouped_by_scans(sites: &[(&[&str], u64)], seen: impl Fn(u32, u64) -> Seen) -> Vec<Vec<String>> {
        let history = |&(frames, blocks): &(&[&str], u64)| {
            let mut history = site(frames, |at| 10 * blocks * at);
            for reading in history.readings.iter_mut().filter(|_| frames[0] != "buffer") {
                reading.blocks = reading.bytes / 10;
            }
            history
        };
        let file =
            scanned(sites.iter().map(history).collect(), &[2, 50], |site, at| seen(site, at * sites[site as usize].1));
        grouped(&job([file]))
    }

    #[test]
    fn what_a_lost_object_holds_is_its_finding_and_other_lost_lines_stay_apart() {
        let sites = [(&["object", "make"][..], 1), (&["part", "far", "away"], 9), (&["other", "make"], 2)];
        let seen = |site, lost| Seen { lost, lost_with: (site == 1).then_some(0), ..Seen::default() };
        assert_eq!(grouped_by_scans(&sites, seen), [vec!["object", "part"], vec!["other"]]);
    }

    #[test]
    fn a_containers_items_lead_and_one_line_with_two_holders_is_two_findings() {
        let sites = [(&["buffer"][..], 1), (&["item", "a"], 3), (&["part"], 9), (&["item", "b"], 2)];
        let seen = |site, held| {
            let (global, through) = if site == 3 { ("log", Vec::new()) } else { ("history", (0..site).collect()) };
            Seen { held, global, through, ..Seen::default() }
        };
        assert_eq!(grouped_by_scans(&sites, seen), [vec!["item", "part", "buffer"], vec!["item"]]);
    }

    #[test]
    fn a_twin_that_does_not_grow_goes_with_the_one_that_does() {
        const KEY: [&str; 1] = ["key@/work/app:8"];
        let mut first_key = site(&[], |_| 10);
        first_key.stack = stack(&KEY);
        first_key.stack.id = 1;
        let sites = vec![site(&["table@/work/app:6"], |at| 90 * at), site(&KEY, |at| 10 * at), first_key];
        let seen = |site, held| match site {
            1 => Seen { held, through: vec![0], ..Seen::default() },
            _ => Seen { held: 1, ..Seen::default() },
        };
        assert_eq!(grouped(&job([scanned(sites, &[2, 50], seen)])), [["table", "key", "key"]]);
    }

    #[test]
    fn items_that_grow_in_step_in_one_table_are_one_finding() {
        let sites = [(&["table"][..], 0), (&["other_table"], 0), (&["name"], 3), (&["value"], 2), (&["entry"], 1)];
        let through = |site| if site < 2 { Vec::new() } else { vec![u32::from(site == 4)] };
        let seen = |site, held| Seen { held, through: through(site), ..Seen::default() };
        assert_eq!(grouped_by_scans(&sites, seen), [vec!["name", "value"], vec!["entry"]]);
    }
}
