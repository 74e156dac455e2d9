//! Heap, RSS and PSS over the run. Each line is one real process.

use serde_json::{Value, json};

use crate::analysis::job::footprint::Point;
use crate::analysis::{Job, Member, Role};

/// The points of the live heap inside the window, where it is known at every boundary.
const HEAP_POINTS: u64 = 80;

pub fn axis(member: &Member) -> &'static str {
    if member.window.is_time { "seconds" } else { "iteration" }
}

/// A point on a process's clock, in the unit of its axis.
pub fn position(member: &Member, at: u64) -> f64 {
    if member.window.is_time { at as f64 / member.pace() } else { at as f64 }
}

/// The master, and the largest, the middle and the smallest worker.
fn chosen<'a>(job: &'a Job, first: &Member) -> Vec<(&'a Member, &'static str)> {
    let with = |role| {
        job.main_processes().filter(move |member| (member.role, member.window.is_time) == (role, first.window.is_time))
    };
    let mut workers: Vec<&Member> = with(Role::Worker).collect();
    workers.sort_by_key(|member| std::cmp::Reverse(member.footprint.most.rss));
    let workers = match workers[..] {
        [] => Vec::new(),
        [only] => vec![(only, "worker")],
        [largest, smallest] => vec![(largest, "larger worker"), (smallest, "smaller worker")],
        [largest, .., smallest] => {
            vec![
                (largest, "largest worker"),
                (workers[workers.len() / 2], "median worker"),
                (smallest, "smallest worker"),
            ]
        }
    };
    with(Role::Master).take(1).map(|master| (master, "master")).chain(workers).collect()
}

/// Pairs of position and bytes. Of the readings at one position, the last is kept.
fn line(member: &Member, points: impl Iterator<Item = (u64, u64)>) -> Vec<(f64, u64)> {
    let points: std::collections::BTreeMap<u64, u64> = points.collect();
    points.into_iter().map(|(at, bytes)| (position(member, at), bytes)).collect()
}

pub fn all(job: &Job) -> Value {
    let Some(first) = job.main_processes().next() else { return Value::Null };
    let process = |(member, role): (&Member, &str)| {
        let window = member.window;
        let read =
            |figure: fn(&Point) -> u64| member.footprint.points.iter().map(move |point| (point.at, figure(point)));
        let exact = (0..=HEAP_POINTS).map(|index| member.heap_curve.part_way(index as f64 / HEAP_POINTS as f64));
        let before = read(|point| point.heap).filter(|&(at, _)| at < window.start);
        // It ends with the figure that the other tabs have. If the file ends early, later samples may be ahead of that.
        let last = if window.is_time { member.progress.ticks } else { member.progress.iterations }.saturating_add(1);
        let after = read(|point| point.heap).filter(|&(at, _)| member.ending.is_some() && window.end < at && at < last);
        // A found loop's first value comes a repetition after its start.
        let exact = exact.map(|at| (at, member.heap_curve.at(at) as u64)).skip_while(|&(_, bytes)| bytes == 0);
        let heap = before.chain(exact).chain(after).chain([(last, member.live_heap)]);
        json!({
            "name": member.label(), "role": role, "heap": line(member, heap),
            "rss": line(member, read(|point| point.rss)), "pss": line(member, read(|point| point.pss)),
        })
    };
    let looping = job.main_processes().find(|member| member.phase().is_found_loop() && first.window.is_time);
    let judged = looping.unwrap_or(first);
    json!({
        "axis": axis(first), "processes": chosen(job, first).into_iter().map(process).collect::<Vec<_>>(),
        "judged": [position(judged, judged.window.start), position(judged, judged.window.end)], "isFoundLoop": looping.is_some(),
    })
}
