//! Judges all the sites of one process, over all its phases.

use super::Course;
use crate::analysis::Verdict;
use crate::analysis::judge::{Judged, MovingSite, SiteJudge, Steps, judge_arenas, judge_together, judge_twins, twins};
use crate::analysis::pace::{Hint, Phases};
use crate::model::{SiteLog, Sites};

/// Growth in a phase after the main one is a leak if the phase lasts as long as a run must. A shorter one is writing output.
const LATER_TICKS: u64 = 50;
/// A later loop that takes one part in this many of the main one's time is output too, and does not show that growth has ended.
const OUTPUT_PARTS: u64 = 10;

pub struct Verdicts<'a> {
    /// One for each phase.
    judges: Vec<SiteJudge<'a>>,
    main: usize,
    /// Those whose verdict in the main phase depends on other sites, in order. Only theirs are held at once.
    moving: Vec<MovingSite>,
}

impl<'a> Verdicts<'a> {
    /// `caller` tells by a site's index which of its frames called the allocator.
    pub fn new(phases: &'a Phases, sites: &Sites, sample: u64, caller: impl Fn(usize) -> usize) -> Self {
        let judges: Vec<SiteJudge<'a>> = phases.all.iter().map(|phase| SiteJudge::new(&phase.axis, sample)).collect();
        let judge = &judges[phases.main];
        let alone = |index: usize| MovingSite {
            index: index as u32,
            caller: caller(index) as u32,
            judged: judge.judge(sites.get(index)),
        };
        let may_move = (0..sites.len()).filter(|&index| judge.may_move(sites.get(index)));
        let mut moving: Vec<MovingSite> =
            may_move.map(alone).filter(|site| !site.judged.series.is_constant()).collect();

        let twins = twins(sites, &moving);
        let position = |moving: &[MovingSite], index: u32| moving.binary_search_by_key(&index, |site| site.index);
        let still = twins.iter().flatten().filter(|&&index| position(&moving, index).is_err());
        let still: Vec<MovingSite> = still.map(|&index| alone(index as usize)).collect();
        moving.extend(still);
        moving.sort_by_key(|site| site.index);
        for set in twins {
            let places: Vec<usize> = set.iter().filter_map(|&index| position(&moving, index).ok()).collect();
            judge_twins(judge, sites, &mut moving, &places);
        }
        judge_together(judge, sites, &mut moving);
        judge_arenas(judge, sites, &mut moving);
        Self { judges, main: phases.main, moving }
    }

    /// A site's verdict in the main phase. Sites must be asked for from the last to the first.
    pub fn in_main_phase(&mut self, index: usize, site: SiteLog<'_>) -> Judged {
        match self.moving.pop_if(|last| last.index as usize == index) {
            Some(moving) => moving.judged,
            None => self.judges[self.main].judge(site),
        }
    }

    /// The leak that a site would be, had the main phase ended with its growth.
    pub fn while_growing(&self, site: SiteLog<'_>, in_main: &Judged) -> Option<(Judged, Course)> {
        let judge = &self.judges[self.main];
        let judged = judge.judge_while_growing(site, &in_main.series).filter(|_| !in_main.trend.is_leak())?;
        let course = Course { ended_with_sender: true, ..Course::new(&judged, self.main, judge.axis) };
        Some((judged, course))
    }

    /// Takes the other phases into account. Returns the verdict that counts, and which phase gave it.
    pub fn over_all_phases(&self, site: SiteLog<'_>, hint: Hint, in_main: Judged) -> (Judged, Course) {
        let excused = |judge: &SiteJudge<'_>, judged: Judged| {
            hint.in_import.then(|| judge.excuse_import(site, &judged)).flatten().unwrap_or(judged)
        };
        let in_main = excused(&self.judges[self.main], in_main);
        let course = |judged: &Judged, phase: usize| Course::new(judged, phase, self.judges[phase].axis);
        let others =
            self.judges.iter().enumerate().rev().filter(|&(phase, judge)| phase != self.main && judge.may_move(site));
        let mut leaks = others
            .map(|(phase, judge)| (phase, excused(judge, judge.judge(site))))
            .filter(|(_, judged)| judged.trend.is_leak());
        let mut found = course(&in_main, self.main);
        if in_main.trend.is_leak() {
            let ticks = |judge: &SiteJudge<'_>| judge.axis.window.end - judge.axis.window.start;
            let is_work = |next: &&SiteJudge<'_>| {
                next.axis.steps == Steps::Repetitions && ticks(next) * OUTPUT_PARTS > ticks(&self.judges[self.main])
            };
            let next_loop = self.judges[self.main + 1..].iter().find(is_work);
            found.has_ended = next_loop.is_some_and(|next| {
                let (first, last) = (next.axis.first_step(), next.axis.last_step());
                next.judge(site).series.rise(first.midpoint(last), last) <= 0.0
            });
        } else if let Some((phase, judged)) = leaks.next() {
            let window = self.judges[phase].axis.window;
            let mut there = course(&judged, phase);
            if phase > self.main && window.end - window.start >= LATER_TICKS {
                return (judged, there);
            }
            if phase < self.main && in_main.trend.verdict() <= Verdict::Pool {
                there.has_ended = true;
                found.earlier = Some(Box::new(there));
            }
        }
        (in_main, found)
    }
}
