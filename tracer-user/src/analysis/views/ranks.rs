//! The master beside the workers, and which ranks behave alike.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use super::account::Account;
use crate::analysis::{Entry, Job, Role, Site, Verdict};

/// Amounts are alike unless one is this many times the other.
const LARGER: f64 = 1.25;
/// Ranks' heaps are alike unless they are this far apart, with none between: as a share...
const GAP_SHARE: f64 = 0.15;
/// ...and in bytes, since small heaps differ by a large share by chance.
const GAP_BYTES: u64 = 512 << 10;
/// A group of workers that is at most this share of the largest is an outlier.
const OUTLIER: f64 = 0.25;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Difference {
    MasterOnly,
    WorkersOnly,
    LargerOnMaster,
    LargerOnWorkers,
    /// The master is like most workers, but some workers are not.
    Uneven,
}

impl Difference {
    fn between(master: u64, workers: Spread) -> Option<Self> {
        let exceeds = |a: u64, b: u64| a as f64 > LARGER * b as f64;
        if master != 0 && workers.max == 0 {
            Some(Self::MasterOnly)
        } else if master == 0 && workers.max != 0 {
            Some(Self::WorkersOnly)
        } else if exceeds(master, workers.max) {
            Some(Self::LargerOnMaster)
        } else if exceeds(workers.median, master) {
            Some(Self::LargerOnWorkers)
        } else {
            exceeds(workers.max, workers.min).then_some(Self::Uneven)
        }
    }
}

/// Live bytes over the workers, those that lack the site counting as zero.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Spread {
    pub min: u64,
    pub median: u64,
    pub max: u64,
}

impl Spread {
    pub fn of(values: &mut [u64]) -> Self {
        let (Some(&min), Some(&max)) = (values.iter().min(), values.iter().max()) else { return Self::default() };
        Self { min, median: *values.select_nth_unstable(values.len() / 2).1, max }
    }
}

/// A site that differs between the master and the workers. Amounts are what it has [kept](Site::kept).
pub struct Row<'a> {
    pub site: &'a Site,
    pub difference: Difference,
    pub master: u64,
    pub workers: Spread,
    /// It is a pool that is larger on the master, as when one rank talks to many.
    pub levels_off: bool,
}

/// Processes that run one program, have the same leaks, and hold about as much.
pub struct Group<'a> {
    pub processes: Vec<u32>,
    pub role: Role,
    pub program: &'a str,
    pub live_heap: Spread,
    pub peak_rss: Spread,
    /// Its median process by resident growth, and that growth for each step of that one's clock.
    pub median: u32,
    pub growth: f64,
    pub leaks: usize,
    pub is_outlier: bool,
}

pub fn worker_count(job: &Job) -> usize {
    job.processes.iter().filter(|member| member.role == Role::Worker).count()
}

fn with_role<'a>(job: &Job, site: &'a Site, role: Role) -> impl Iterator<Item = &'a Entry> {
    site.entries.iter().filter(move |entry| job.member(entry).role == role)
}

/// The master's amount of a site, and that of the job's `workers` workers.
pub fn amounts(job: &Job, site: &Site, workers: usize, amount: impl Fn(&Entry) -> u64) -> (u64, Spread) {
    let mut values: Vec<u64> = with_role(job, site, Role::Worker).map(&amount).collect();
    values.resize(workers, 0);
    (with_role(job, site, Role::Master).map(&amount).max().unwrap_or(0), Spread::of(&mut values))
}

/// Leaks first, and then the largest differences.
pub fn compare(job: &Job) -> Vec<Row<'_>> {
    let workers = worker_count(job);
    let rows = job.sites.iter().filter(|site| workers != 0 && site.suppressed_by.is_none()).filter_map(|site| {
        let (master, workers) = amounts(job, site, workers, |entry| site.kept(entry));
        let difference = Difference::between(master, workers)?;
        let on_master = matches!(difference, Difference::MasterOnly | Difference::LargerOnMaster);
        Some(Row {
            site,
            difference,
            master,
            workers,
            levels_off: on_master && with_role(job, site, Role::Master).all(|entry| entry.verdict() == Verdict::Pool),
        })
    });
    let mut rows: Vec<Row<'_>> = rows.collect();
    rows.sort_by_key(|row| {
        Reverse((
            row.site.verdict == Verdict::Leak,
            row.master.abs_diff(row.workers.median).max(row.workers.max - row.workers.median),
        ))
    });
    rows
}

/// The master first, then outliers, then the rest by size.
pub fn groups<'a>(job: &'a Job, account: &Account<'_>) -> Vec<Group<'a>> {
    let mut leaks = vec![Vec::new(); job.processes.len()];
    for (number, finding) in account.findings.iter().enumerate() {
        finding.resident.keys().for_each(|&process| leaks[process as usize].push(number));
    }
    let growth = |process: u32| account.balances[process as usize].ongoing.rate;
    let mut alike: BTreeMap<(Role, &str, &[usize]), Vec<u32>> = BTreeMap::new();
    for (index, member) in job.processes.iter().enumerate().filter(|(_, member)| member.role != Role::Other) {
        alike.entry((member.role, member.program(), &leaks[index])).or_default().push(index as u32);
    }
    let heap = |process: &u32| job.processes[*process as usize].live_heap;
    let mut groups = Vec::new();
    for ((role, program, numbers), mut processes) in alike {
        processes.sort_by_key(heap);
        for processes in
            processes.chunk_by(|a, b| heap(b) - heap(a) <= GAP_BYTES.max((heap(a) as f64 * GAP_SHARE) as u64))
        {
            let mut by_growth = processes.to_vec();
            by_growth.sort_by(|&a, &b| growth(a).total_cmp(&growth(b)));
            let mut resident: Vec<u64> =
                processes.iter().map(|&process| job.processes[process as usize].footprint.most.rss).collect();
            let (live_heap, peak_rss) =
                (Spread::of(&mut processes.iter().map(heap).collect::<Vec<_>>()), Spread::of(&mut resident));
            let (median, leaks) = (by_growth[by_growth.len() / 2], numbers.len());
            groups.push(Group {
                processes: processes.to_vec(),
                role,
                program,
                live_heap,
                peak_rss,
                median,
                growth: growth(median),
                leaks,
                is_outlier: false,
            });
        }
    }
    let mut largest: BTreeMap<&str, usize> = BTreeMap::new();
    for group in &groups {
        largest
            .entry(group.program)
            .and_modify(|most| *most = group.processes.len().max(*most))
            .or_insert(group.processes.len());
    }
    for group in groups.iter_mut().filter(|group| group.role == Role::Worker) {
        let most = largest[group.program];
        group.is_outlier =
            group.processes.len() as f64 <= OUTLIER * most as f64 || (group.processes.len() == 1 && most > 1);
    }
    groups.sort_by_key(|group| (group.role, Reverse((group.leaks != 0, group.is_outlier, group.processes.len()))));
    groups
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::fixtures::{job, rank, site};

    #[test]
    fn each_site_that_differs_says_how() {
        let pools = [
            ("alike", [100, 100, 110, 120]),
            ("master only", [9000, 0, 0, 0]),
            ("workers only", [0, 800, 800, 0]),
            ("larger on master", [700, 100, 100, 100]),
            ("larger on workers", [100, 600, 600, 600]),
            ("uneven", [100, 100, 100, 400]),
        ];
        let job = job((0..4).map(|number| {
            let held = pools.iter().filter(|(_, sizes)| sizes[number] != 0);
            rank(number as u32, 4, held.map(|(name, sizes)| site(&[name], |_| sizes[number])))
        }));
        let rows: Vec<_> = compare(&job).iter().map(|row| (row.difference, row.levels_off)).collect();
        let expected = [
            (Difference::MasterOnly, true),
            (Difference::WorkersOnly, false),
            (Difference::LargerOnMaster, true),
            (Difference::LargerOnWorkers, false),
            (Difference::Uneven, false),
        ];
        assert_eq!(rows, expected);
    }

    #[test]
    fn a_worker_that_leaks_or_holds_far_more_is_an_outlier() {
        let job = job((0..8).map(|number| {
            let pool = site(&["pool"], |_| if number == 6 { 9 << 20 } else { (1 << 20) + u64::from(number) });
            rank(number, 8, [pool].into_iter().chain((number == 3).then(|| site(&["leak"], |at| 48 * at))))
        }));
        let groups: Vec<_> = groups(&job, &Account::of(&job))
            .into_iter()
            .map(|group| (group.processes, group.is_outlier, group.growth))
            .collect();
        let expected =
            [(vec![0], false, 0.0), (vec![3], true, 48.0), (vec![6], true, 0.0), (vec![1, 2, 4, 5, 7], false, 0.0)];
        assert_eq!(groups, expected);
    }

    #[test]
    fn a_serial_job_has_nothing_to_compare() {
        assert!(compare(&job([rank(0, 1, [site(&["pool"], |_| 8)])])).is_empty());
    }
}
