//! One cause, one finding: leaking sites that belong together, and when they will have used all memory.

use std::collections::BTreeMap;

use super::origin::is_users;
use super::{Entry, Job, Site, Verdict};
use crate::recording::{Frame, without_templates};

/// Curves that differ by less than this share of their rise are in step.
const IN_STEP: f64 = 0.04;
/// A common caller further than this from the allocations says nothing about their cause.
const NEAR: usize = 3;
/// So many findings are compared with each other. Those beyond are joined only if they have the same line.
const COMPARED: usize = 200;

/// Sites with one cause. The first is the worst.
pub struct Finding<'a> {
    pub sites: Vec<&'a Site>,
}

/// When a leak will have used all that its host allows.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Forecast {
    pub host: String,
    pub limit_bytes: u64,
    /// `option`, `cgroup` or `host`.
    pub limit_from: &'static str,
    pub seconds: f64,
    pub iterations: Option<f64>,
}

impl Job {
    /// The sites that have `verdict` and are not suppressed, in groups, the worst first.
    pub(crate) fn findings(&self, verdict: Verdict) -> Vec<Finding<'_>> {
        let mut findings: Vec<Finding<'_>> = Vec::new();
        let mut by_line = foldhash::HashMap::default();
        for site in self.sites.iter().filter(|site| site.verdict == verdict && site.suppressed_by.is_none()) {
            let line =
                site.place().map(|frame| (&frame.module_path, &frame.function, frame.line.unwrap_or(frame.offset)));
            let index = *by_line.entry(line).or_insert_with(|| {
                let related = findings
                    .iter()
                    .take(COMPARED)
                    .position(|finding| verdict == Verdict::Leak && self.are_one_cause(finding.sites[0], site));
                related.unwrap_or_else(|| {
                    findings.push(Finding { sites: Vec::new() });
                    findings.len() - 1
                })
            });
            findings[index].sites.push(site);
        }
        findings
    }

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
        other.is_some_and(|other| are_in_step(a.worst(), other))
            && leaking(a) == leaking(b)
            && have_near_caller(a, b, loop_function)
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
            .frames
            .iter()
            .rev()
            .map(|frame| &**frame)
            .filter(|frame| is_users(frame) || site.user_frame() == Some(frame))
            .collect()
    }
    let (a, b) = (own(a), own(b));
    let same_calls = a.iter().zip(&b).take_while(|(a, b)| (&a.function, a.offset) == (&b.function, b.offset)).count();
    let shared = a.iter().zip(&b).take_while(|(a, b)| a.function == b.function && a.function.is_some()).count();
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

    /// The entries that have the finding's verdict, of the sites of its first kind.
    pub fn entries(&self) -> impl Iterator<Item = (&'a Site, &'a Entry)> + '_ {
        let all = self
            .sites
            .iter()
            .filter(|site| site.stack.kind == self.lead().stack.kind)
            .flat_map(|&site| site.entries.iter().map(move |entry| (site, entry)));
        all.filter(|(site, entry)| entry.verdict() == site.verdict)
    }

    /// A figure summed over the sites, in the process of the worst entry.
    pub fn in_worst_process(&self, figure: impl Fn(&Site, &Entry) -> f64) -> f64 {
        self.entries()
            .filter(|(_, entry)| entry.process == self.lead().worst().process)
            .fold(0.0, |sum, (site, entry)| sum + figure(site, entry))
    }

    pub fn processes(&self) -> impl Iterator<Item = u32> + '_ {
        self.entries().map(|(_, entry)| entry.process)
    }

    /// The size of the blocks that pile up at the first site.
    pub fn usual_block(&self) -> Option<u64> {
        let (entry, detail) = (self.lead().worst(), self.lead().worst().detail());
        let size = if detail.block_rate > 0.0 {
            (detail.byte_rate / detail.block_rate).round() as u64
        } else {
            entry.live_bytes.checked_div(entry.live_blocks)?
        };
        self.lead().stack.kind.has_size().then_some(size)
    }

    /// For the host that will run out first.
    pub fn forecast(&self, job: &Job) -> Option<Forecast> {
        let mut hosts: BTreeMap<&str, (f64, &Entry)> = BTreeMap::new();
        for (_, entry) in self.entries() {
            let member = job.member(entry);
            hosts.entry(&member.identity.host).or_insert((0.0, entry)).0 += entry.detail().byte_rate * member.pace();
        }
        let mut used: BTreeMap<&str, u64> = BTreeMap::new();
        job.processes
            .iter()
            .for_each(|member| *used.entry(&member.identity.host).or_default() += member.footprint.last_pss);
        let forecasts =
            hosts.into_iter().filter(|(_, (rate, _))| *rate > 0.0).filter_map(|(host, (per_second, entry))| {
                let member = job.member(entry);
                let memory = Some(member.identity.host_memory).filter(|&bytes| bytes != 0);
                let cgroup = member
                    .footprint
                    .cgroup
                    .and_then(|cgroup| cgroup.limit)
                    .filter(|&limit| memory.is_none_or(|memory| limit < memory));
                let limits = [(job.settings.memory_limit, "option"), (cgroup, "cgroup"), (memory, "host")];
                let (limit_bytes, limit_from) =
                    limits.into_iter().find_map(|(limit, source)| Some((limit?, source)))?;
                let seconds = limit_bytes.saturating_sub(used[host]) as f64 / per_second;
                let iterations = (!member.window.is_time).then(|| (seconds * member.pace()).round());
                Some(Forecast { host: host.to_owned(), limit_bytes, limit_from, seconds, iterations })
            });
        forecasts.min_by(|a, b| a.seconds.total_cmp(&b.seconds))
    }
}
