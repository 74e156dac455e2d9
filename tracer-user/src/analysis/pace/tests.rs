//! Which loop is found in small runs of known structure.

use crate::analysis::fixtures::{Timed, job, named, stack, timed_rank};
use crate::analysis::views::hints::iteration_functions;
use crate::analysis::{Job, Verdict};
use crate::model::{Ending, Moment, Reading};

fn serial(ticks: u64, sites: Vec<Timed>) -> Job {
    job([timed_rank(0, ticks, sites)])
}

fn repetitions(job: &Job) -> Vec<u64> {
    job.processes[0].phases.iter().filter(|phase| phase.is_found_loop()).map(|phase| phase.repetitions).collect()
}

fn rate(job: &Job, name: &str) -> Option<f64> {
    let entry = named(job, name).worst();
    job.phase(entry).per_iteration(entry.detail().byte_rate).map(f64::round)
}

#[test]
fn a_leak_is_steady_however_its_loop_slows() {
    let steps = (0..90).map(|step: u64| step + step * step / 10);
    let job = serial(900, vec![Timed::scratch("step", steps.clone()), Timed::keeps("leak", steps)]);
    assert_eq!((repetitions(&job), named(&job, "leak").verdict), (vec![90], Verdict::Leak));
    assert_eq!(rate(&job, "leak"), Some(10_000.0));
}

#[test]
fn a_loop_whose_host_becomes_busy_near_its_end_is_no_cache_and_a_large_cache_still_is() {
    let steps = (0..10_000).map(|step: u64| step / 50 + step.saturating_sub(8000) * 2 / 5);
    assert_eq!(repetitions(&serial(1000, vec![Timed::scratch("step", steps)])), [10_000]);
    let misses = (0..10_000).map(|miss| (-300.0 * (1.0 - 0.96 * f64::from(miss) / 1e4).ln()) as u64);
    assert_eq!(repetitions(&serial(1000, vec![Timed::scratch("compute", misses)])), [0; 0]);
}

#[test]
fn one_site_that_begins_a_little_early_does_not_pace_a_loop_of_many() {
    let parser = Timed::scratch("parse", (0..480).map(|line| 100 + line * 15 / 48));
    let body = (0..20).map(|site| Timed::scratch(&format!("part{site}"), (0..60).map(|round| 118 + round * 133 / 60)));
    assert_eq!(repetitions(&serial(260, [parser].into_iter().chain(body).collect())), [60]);
}

#[test]
fn a_site_that_only_gains_is_not_its_own_witness() {
    let misses = (0..200).map(|miss| (-150.0 * (1.0 - f64::from(miss) / 200.5).ln()) as u64);
    let job = serial(1000, vec![Timed::keeps("cache", misses.clone())]);
    assert_eq!((repetitions(&job), job.sites[0].verdict), (vec![], Verdict::Pool));
    // Nor is the scratch memory of its misses.
    let job = serial(1000, vec![Timed::scratch("compute", misses.clone()), Timed::keeps("cache", misses)]);
    assert_eq!((repetitions(&job), named(&job, "cache").verdict), (vec![], Verdict::Pool));
}

/// A site that holds these bytes from these ticks on.
fn holds(name: &str, changes: &[(u64, u64)]) -> Timed {
    let mut site = Timed::keeps(name, [0]);
    let reading = |&(tick, bytes)| Reading { at: Moment::Tick(tick), bytes, blocks: bytes.min(1), floor: 0 };
    site.history.readings = changes.iter().map(reading).collect();
    site.history.totals.live = reading(&changes[changes.len() - 1]);
    site
}

#[test]
fn a_loop_is_no_teardown_because_its_first_reading_fell_in_mid_step() {
    let steps = Timed::scratch("step", (0..100).map(|step| 100 + 9 * step));
    let job = serial(1000, vec![Timed::scratch("warm_up", 0..90), steps, holds("work", &[(99, 1 << 20), (103, 0)])]);
    assert_eq!(job.processes[0].phase().repetitions, 100);
}

#[test]
fn a_long_loop_that_uses_up_its_input_is_still_judged() {
    let input = holds("input", &[(1, 90 << 20), (400, 50 << 20), (800, 0)]);
    let sites =
        vec![Timed::scratch("read", 0..90), Timed::scratch("step", 100..990), Timed::keeps("leak", 100..990), input];
    assert_eq!(named(&serial(1000, sites), "leak").verdict, Verdict::Leak);
}

/// A second of leaking steps, and then nothing until it is killed.
fn stalls_until(end: u64, is_idle: bool) -> Job {
    let mut file = timed_rank(0, end, vec![Timed::scratch("step", 10..110), Timed::keeps("leak", 10..110)]);
    file.rhythm.idle.extend(is_idle.then_some(112..end));
    file.ending = Some(Ending::Killed(9));
    file.progress.finalized = false;
    job([file])
}

#[test]
fn a_stall_after_the_loop_is_no_part_of_it() {
    for job in [stalls_until(1000, false), stalls_until(1_000_000, true)] {
        assert_eq!((named(&job, "leak").verdict, rate(&job, "leak")), (Verdict::Leak, Some(10_000.0)));
    }
}

/// It may as well have read its input and then computed.
#[test]
fn a_job_that_spins_far_longer_than_it_looped_is_in_doubt() {
    let job = stalls_until(1_000_000, false);
    assert!(job.ended_growth(named(&job, "leak").worst()).is_some());
    assert!(job.processes[0].growth_when_killed.is_some());
}

#[test]
fn rounds_enclose_their_steps_but_output_at_every_tenth_step_does_not() {
    let steps = || (0..5).map(|site| Timed::scratch(&format!("step{site}"), 0..300));
    let rounds = Timed::scratch("round", (0..300).step_by(10));
    assert_eq!(repetitions(&serial(300, [rounds].into_iter().chain(steps()).collect())), [30]);
    let output = Timed::scratch("write", (9..300).step_by(10));
    assert_eq!(repetitions(&serial(300, steps().chain([output]).collect())), [300]);
}

#[test]
fn each_phase_is_judged_and_the_last_gives_the_verdict() {
    let minimise = [Timed::scratch("search", 0..100), Timed::keeps("trials", 0..100)];
    let produce = [Timed::scratch("step", 100..300), Timed::keeps("leak", 100..300)];
    let job = serial(300, minimise.into_iter().chain(produce).collect());
    assert_eq!(repetitions(&job), [100, 200]);
    assert_eq!(["trials", "leak"].map(|name| named(&job, name).verdict), [Verdict::Pool, Verdict::Leak]);
    assert!(job.ended_growth(named(&job, "trials").worst()).is_some());
}

#[test]
fn a_rank_takes_the_pacer_that_another_has() {
    let step = || Timed::scratch("step", (0..300).step_by(3));
    let halos = (0..5).map(|site| Timed::scratch(&format!("halo{site}"), 0..300));
    let job = job([timed_rank(0, 300, vec![step()]), timed_rank(1, 300, halos.chain([step()]).collect())]);
    let loops: Vec<_> = job.processes.iter().map(|rank| (rank.phase().repetitions, rank.phase().pacer())).collect();
    assert_eq!(loops, [(100, Some("step")); 2]);
}

#[test]
fn a_function_of_the_workers_is_suggested_only_if_the_master_has_no_loop() {
    let suggested = |master: Vec<Timed>| {
        let in_step = |frames: [&str; 3]| {
            let mut site = Timed::scratch(frames[0], 10..110);
            site.history.stack = stack(&frames);
            site
        };
        let worker = [["fit", "train", "main"], ["score", "validate", "main"]].map(in_step);
        let job = job([timed_rank(0, 120, master), timed_rank(1, 120, worker.into())]);
        iteration_functions(&job).iter().map(|body| body.function.clone()).collect::<Vec<_>>()
    };
    assert_eq!(suggested(Vec::new()), ["fit", "score"]);
    assert!(suggested(vec![Timed::scratch("deal", 10..110)]).is_empty());
}
