//! What is kept of the phases of a process, and how the ranks come to name their loop alike.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::Member;
use super::bodies::Body;
use crate::analysis::Window;
use crate::analysis::judge::Steps;
use crate::analysis::pace::Phase;
use crate::model::TICKS_PER_SECOND;

/// A stretch of a process's run that was judged by itself.
#[derive(Clone, Debug, Default)]
pub struct JudgedPhase {
    pub steps: Steps,
    /// On the process's own clock.
    pub window: Window,
    /// The first and the last step that was judged. Ticks are the process's own.
    pub first_step: u64,
    pub last_step: u64,
    pub is_short: bool,
    /// For each step of the process's own clock.
    pub steps_per_tick: f64,
    /// How often its loop went round. Zero if none was found.
    pub repetitions: u64,
    /// The functions that its loop calls, the one that is said to pace it first.
    pub bodies: Vec<Body>,
}

impl JudgedPhase {
    pub(super) fn of(phase: &Phase, bodies: Vec<Body>) -> Self {
        let axis = &phase.axis;
        let is_loop = axis.steps == Steps::Repetitions;
        Self {
            steps: axis.steps,
            window: axis.window,
            first_step: if is_loop { axis.first_step() } else { axis.window.start },
            last_step: if is_loop { axis.last_step() } else { axis.window.end },
            is_short: axis.is_short(),
            steps_per_tick: axis.steps_per_tick(),
            repetitions: phase.repetitions,
            bodies,
        }
    }

    pub fn is_found_loop(&self) -> bool {
        self.steps == Steps::Repetitions
    }

    /// The function that paces its loop.
    pub fn pacer(&self) -> Option<&str> {
        self.bodies.first().filter(|_| self.is_found_loop()).map(|body| &*body.function)
    }

    /// Turns growth for each step of the process's own clock into growth for each iteration, named or found.
    pub fn per_iteration(&self, per_tick: f64) -> Option<f64> {
        (self.steps != Steps::Ticks).then(|| per_tick / self.steps_per_tick)
    }

    /// When it ended, if the clock is time.
    pub fn end_in_seconds(&self) -> f64 {
        self.window.end as f64 / TICKS_PER_SECOND as f64
    }
}

/// Makes the function that most processes have in their main loop the pacer of each that has it, and takes its count.
pub(super) fn agree_on_pacers(members: &mut [Member]) {
    let mut loops: Vec<&mut JudgedPhase> =
        members.iter_mut().filter_map(|member| member.phases.get_mut(member.main_phase)).collect();
    loops.retain(|phase| phase.is_found_loop());
    // By function: how many have it, and how far down their lists.
    let mut votes: BTreeMap<String, (usize, Reverse<usize>)> = BTreeMap::new();
    for phase in &loops {
        for (place, body) in phase.bodies.iter().enumerate().filter(|(_, body)| body.keeps_step(phase.repetitions)) {
            let (count, Reverse(places)) = votes.entry(body.function.clone()).or_default();
            *count += 1;
            *places += place;
        }
    }
    for phase in loops {
        let in_step = phase.bodies.iter().enumerate().filter(|(_, body)| body.keeps_step(phase.repetitions));
        if let Some((place, body)) = in_step.max_by_key(|(_, body)| (votes.get(&body.function), &body.function)) {
            phase.repetitions = body.calls;
            phase.bodies[..=place].rotate_right(1);
        }
    }
}
