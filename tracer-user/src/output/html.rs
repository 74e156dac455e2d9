//! The HTML report: one file, with its data, its script and its chart library inside.

use std::collections::HashMap;
use std::io::{self, Write};

use serde_json::{Value, json};

use super::wording::names::{self, Names};
use crate::analysis::job::footprint::{Part, Point};
use crate::analysis::views::findings::Finding;
use crate::analysis::views::metric::Metric;
use crate::analysis::views::ranks;
use crate::analysis::{Entry, Job, Member, Role, Site, Verdict};
use crate::output::wording::advice;
use crate::output::wording::{self, summary};
use crate::recording::{Kind, StackEnd};
use crate::units::{self, printable};

/// The limits that keep the file small enough to mail. What is beyond them is summed, and the page says so.
const SITES: usize = 2500;
const FINDINGS: usize = 150;
const HEAT_SITES: usize = 24;
const SINGLE_RANKS: usize = 16;
const CHART_POINTS: usize = 80;

const PAGE: &str = include_str!("../../web/report.html");
const STYLES: [&str; 2] = [include_str!("../../web/vendor/uPlot.min.css"), include_str!("../../web/report.css")];
const SCRIPTS: [&str; 6] = [
    include_str!("../../web/vendor/uPlot.iife.min.js"),
    include_str!("../../web/dom.js"),
    include_str!("../../web/charts.js"),
    include_str!("../../web/findings.js"),
    include_str!("../../web/flame.js"),
    include_str!("../../web/report.js"),
];

pub fn write(out: &mut dyn Write, job: &Job, names: Names) -> io::Result<()> {
    let mut data = Vec::new();
    super::json::write(&mut data, &Data { job, names, frames: Vec::new(), numbers: HashMap::new() }.build())?;
    // With no `<` in it, the data cannot end its element or start a comment.
    let data = String::from_utf8_lossy(&data).replace('<', "\\u003c");
    let licence = include_str!("../../web/vendor/uPlot.LICENSE");
    let (head, tail) = PAGE.split_once("<!-- content -->").unwrap_or((PAGE, ""));
    writeln!(
        out,
        "{head}<style>{}</style>\n<script id=\"data\" type=\"application/json\">{data}</script>\n<!-- uPlot:\n{licence}-->",
        STYLES.concat()
    )?;
    SCRIPTS.iter().try_for_each(|script| writeln!(out, "<script>{script}</script>"))?;
    out.write_all(tail.as_bytes())
}

struct Data<'a> {
    job: &'a Job,
    names: Names,
    /// Name, source, and whether it is the user's.
    frames: Vec<Value>,
    numbers: HashMap<(String, String), usize>,
}

impl Data<'_> {
    fn stack(&mut self, site: &Site) -> Vec<usize> {
        let number = |frame: &std::sync::Arc<crate::recording::Frame>| {
            let key =
                (printable(&self.names.function(frame)).into_owned(), printable(&names::source(frame)).into_owned());
            *self.numbers.entry(key.clone()).or_insert_with(|| {
                self.frames.push(json!([key.0, key.1, site.owners.is_users(frame), frame.is_python()]));
                self.frames.len() - 1
            })
        };
        site.stack.frames.iter().map(number).collect()
    }

    fn finding(&mut self, finding: &Finding<'_>) -> Value {
        let (job, site, entry) = (self.job, finding.lead(), finding.lead().worst());
        let (member, is_growing) = (job.member(entry), site.rate(entry) > 0.0);
        let phase = job.phase(entry);
        let span = [phase.first_step, phase.last_step]
            .map(|at| if phase.is_found_loop() { at as f64 } else { position(member, at) });
        let notes = [
            wording::holders::of_finding(job, finding, self.names).map(|fate| printable(&fate).into_owned()),
            finding.forecast(job).filter(|_| site.verdict == Verdict::Leak).as_ref().map(wording::memory::forecast),
            advice(job, site),
        ];
        let total =
            |figure: fn(&Entry) -> u64| finding.entries().map(|(_, entry)| figure(entry)).fold(0, u64::saturating_add);
        let level = if site.stack.kind.has_size() { entry.live_bytes } else { entry.live_blocks } as f64;
        let flat = if entry.shape == crate::analysis::Shape::Flat { vec![level; 2] } else { Vec::new() };
        json!({
            "verdict": site.verdict, "name": printable(&self.names.site(finding.title())), "owner": site.origin.owner, "where": printable(&job.describe(finding.processes())),
            "rate": finding.in_worst_process(Site::rate), "rateText": if is_growing { names::finding_rate(job, finding) } else { String::new() },
            "live": total(|entry| entry.live_bytes), "blocks": total(|entry| entry.live_blocks), "peak": total(|entry| entry.peak_bytes),
            "evidence": printable(&wording::reason(job, site)), "notes": notes.into_iter().flatten().collect::<Vec<_>>(),
            "curve": if entry.detail().curve.is_empty() { &flat } else { &entry.detail().curve }, "inBytes": site.stack.kind.has_size(),
            "span": span, "axis": if phase.is_found_loop() { "repetition" } else { axis(member) },
            "stack": self.stack(finding.title()), "whole": finding.title().stack.end == StackEnd::Complete, "sites": finding.sites.len(),
            "others": finding.sites.iter().skip(1).take(8).map(|other| printable(&self.names.site(other)).into_owned()).collect::<Vec<_>>(),
        })
    }

    /// For each choice of ranks, each metric of the largest sites, and the sum of the rest.
    fn flame(&mut self) -> Value {
        let job = self.job;
        let mut views = vec![("all processes".to_owned(), job.processes_where(|_| true))];
        views.extend(
            [("master", Role::Master), ("workers", Role::Worker)]
                .map(|(name, role)| (name.to_owned(), job.processes_where(|member| member.role == role))),
        );
        // In a large job, one rank stands for each group that behaves alike.
        let is_small = job.main_processes().count() <= SINGLE_RANKS;
        let singles = ranks::groups(job)
            .into_iter()
            .flat_map(|group| group.processes.into_iter().take(if is_small { SINGLE_RANKS } else { 1 }));
        let mut singles: Vec<u32> = singles.take(SINGLE_RANKS).collect();
        singles.sort_unstable();
        views.extend(
            singles
                .into_iter()
                .map(|index| (printable(&job.processes[index as usize].label()).into_owned(), vec![index])),
        );
        views.retain(|(_, processes)| !processes.is_empty());
        let mut views_of = vec![Vec::new(); job.processes.len()];
        (0..views.len())
            .for_each(|view| views[view].1.iter().for_each(|&process| views_of[process as usize].push(view)));

        let figures = |site: &Site| {
            let mut figures = vec![[0u64; 5]; views.len()];
            for entry in &site.entries {
                for &view in &views_of[entry.process as usize] {
                    Metric::ALL.iter().for_each(|&metric| {
                        figures[view][metric as usize] = figures[view][metric as usize].saturating_add(metric.of(entry))
                    });
                    figures[view][4] = figures[view][4].max(entry.verdict() as u64);
                }
            }
            figures
        };
        let mut sites: Vec<(&Site, Vec<[u64; 5]>)> =
            job.sites.iter().filter(|site| site.stack.kind == Kind::Heap).map(|site| (site, figures(site))).collect();
        let totals: [f64; 4] = std::array::from_fn(|metric| {
            sites.iter().map(|(_, figures)| figures[0][metric] as f64).sum::<f64>().max(1.0)
        });
        let share =
            |figures: &[[u64; 5]]| (0..4).map(|metric| figures[0][metric] as f64 / totals[metric]).fold(0.0, f64::max);
        sites.sort_by_cached_key(|(site, figures)| {
            std::cmp::Reverse((site.verdict == Verdict::Leak, share(figures).to_bits()))
        });
        let rest = sites.split_off(sites.len().min(SITES));
        let sum = |view: usize, metric: usize| {
            rest.iter().map(|(_, figures)| figures[view][metric]).fold(0, u64::saturating_add)
        };
        json!({
            "views": views.iter().map(|(name, _)| name).collect::<Vec<_>>(),
            "sites": sites.iter().map(|(site, figures)| json!({"stack": self.stack(site), "figures": figures})).collect::<Vec<_>>(),
            "rest": (0..views.len()).map(|view| [0, 1, 2, 3].map(|metric| sum(view, metric))).collect::<Vec<_>>(), "restSites": rest.len(),
        })
    }

    fn heat(&self) -> Value {
        let job = self.job;
        let columns = job.main_processes().count();
        let mut sites: Vec<&Site> = ranks::compare(job).iter().map(|row| row.site).take(HEAT_SITES * 2 / 3).collect();
        let largest = job.sites.iter().filter(|site| {
            site.verdict != Verdict::Transient && !sites.iter().any(|other| other.stack.id == site.stack.id)
        });
        sites.extend(largest.take(HEAT_SITES - sites.len()).collect::<Vec<_>>());
        let row = |site: &&Site| {
            let mut values = vec![0; job.processes.len()];
            site.entries.iter().for_each(|entry| {
                values[entry.process as usize] =
                    if site.stack.kind.has_size() { entry.live_bytes } else { entry.live_blocks }
            });
            let values: Vec<u64> = values
                .into_iter()
                .zip(&job.processes)
                .filter(|(_, member)| member.role != Role::Other)
                .map(|(value, _)| value)
                .collect();
            json!({"name": printable(&self.names.site(site)), "verdict": site.verdict, "inBytes": site.stack.kind.has_size(), "values": values})
        };
        json!({"columns": job.main_processes().map(|member| printable(&member.label()).into_owned()).collect::<Vec<_>>(), "rows": sites.iter().filter(|_| columns != 0).map(row).collect::<Vec<_>>()})
    }

    fn build(mut self) -> Value {
        let job = self.job;
        let all =
            [Verdict::Leak, Verdict::Undecided, Verdict::Pool, Verdict::Transient].map(|verdict| job.findings(verdict));
        let findings: Vec<Value> = all
            .iter()
            .flat_map(|findings| findings.iter().take(FINDINGS))
            .map(|finding| self.finding(finding))
            .collect();
        let live = |verdict| {
            job.sites
                .iter()
                .filter(|site| site.verdict == verdict && site.stack.kind == Kind::Heap)
                .map(|site| site.total(|entry| entry.live_bytes))
                .fold(0, u64::saturating_add)
        };
        let group = |group: &ranks::Group<'_>| {
            let member = &job.processes[group.processes[0] as usize];
            let role = if group.is_outlier { json!("outlier") } else { json!(group.role) };
            let parts = member.footprint.parts.map(|parts| Part::ALL.map(|part| parts.bytes(part)));
            json!({"name": printable(&job.describe(group.processes.iter().copied())), "role": role, "heap": group.live_heap.median, "rss": group.peak_rss.max, "leaks": group.leaks, "parts": parts})
        };
        let climb = |member: &Member| {
            let climb = member.footprint.climb.as_ref()?;
            let kind = if climb.is_fragmentation() { "Fragmentation" } else { "Growth outside the heap's sites" };
            Some(format!(
                "{kind} on {}: RSS climbs by {} while the live heap is flat. The part that grows: {}.",
                printable(&member.label()),
                units::size(climb.rss_growth),
                wording::memory::part(climb.part)
            ))
        };
        let failure = |failure: &crate::analysis::Failure| {
            let place = failure.origin.place(&failure.stack).map(|frame| self.names.place(frame)).unwrap_or_default();
            printable(&format!(
                "A request for {} bytes failed on {}, in {place}.",
                units::count(failure.size),
                job.processes[failure.process as usize].label()
            ))
            .into_owned()
        };
        let alerts: Vec<String> =
            job.main_processes().filter_map(climb).take(3).chain(job.failures.iter().take(3).map(failure)).collect();
        let subject =
            summary::judged_on(job).into_iter().fold(summary::subject(job), |line, more| format!("{line}. {more}"));
        json!({
            "headline": summary::headline(job), "subject": printable(&subject), "complete": job.complete, "alerts": alerts,
            "warnings": wording::warnings(job).iter().map(|warning| printable(warning)).collect::<Vec<_>>(),
            "totals": {"leak": live(Verdict::Leak), "undecided": live(Verdict::Undecided), "pool": live(Verdict::Pool), "transient": live(Verdict::Transient)},
            "findings": findings, "findingsLeftOut": all.iter().map(|findings| findings.len().saturating_sub(FINDINGS)).sum::<usize>(),
            "charts": charts(job), "heat": self.heat(), "flame": self.flame(), "memory": super::json::job_memory(job),
            "groups": ranks::groups(job).iter().take(SINGLE_RANKS).map(group).collect::<Vec<_>>(), "frames": self.frames,
        })
    }
}

fn axis(member: &Member) -> &'static str {
    if member.window.is_time { "seconds" } else { "iteration" }
}

/// A point on a process's clock, in the unit of its axis.
fn position(member: &Member, at: u64) -> f64 {
    if member.window.is_time { at as f64 / member.pace() } else { at as f64 }
}

/// Heap, RSS and PSS: the master's line, and the workers' least, median and most.
fn charts(job: &Job) -> Value {
    let Some(first) = job.main_processes().next() else { return Value::Null };
    let members = || job.main_processes().filter(|member| member.window.is_time == first.window.is_time);
    let end = members().map(|member| member.window.end).max().unwrap_or(0);
    let mut grid: Vec<u64> =
        (0..=CHART_POINTS as u64).map(|index| 1 + end.saturating_sub(1) * index / CHART_POINTS as u64).collect();
    grid.dedup();
    let chart = |figure: fn(&Point) -> u64, is_heap: bool| {
        let value = |member: &Member, at: u64| {
            let sampled = || {
                member
                    .footprint
                    .points
                    .iter()
                    .rfind(|point| point.at <= at)
                    .or(member.footprint.points.first())
                    .map(figure)
            };
            let exact = &member.heap_curve;
            if is_heap && (member.window.start..=member.window.end).contains(&at) {
                Some(exact.at(at) as u64)
            } else {
                sampled()
            }
        };
        let of = |role, at| {
            members().filter(|member| member.role == role).filter_map(|member| value(member, at)).collect::<Vec<u64>>()
        };
        let workers: Vec<_> = grid
            .iter()
            .map(|&at| {
                Some(of(Role::Worker, at)).filter(|all| !all.is_empty()).map(|mut all| ranks::Spread::of(&mut all))
            })
            .collect();
        let line = |pick: fn(ranks::Spread) -> u64| workers.iter().map(|spread| spread.map(pick)).collect::<Vec<_>>();
        let master: Vec<Option<u64>> = grid.iter().map(|&at| of(Role::Master, at).first().copied()).collect();
        json!([master, line(|spread| spread.median), line(|spread| spread.max), line(|spread| spread.min)])
    };
    json!({
        "axis": axis(first), "x": grid.iter().map(|&at| position(first, at)).collect::<Vec<_>>(),
        "heap": chart(|point| point.heap, true), "rss": chart(|point| point.rss, false), "pss": chart(|point| point.pss, false),
    })
}
