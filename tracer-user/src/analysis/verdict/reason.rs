//! The evidence for a verdict, as a sentence of numbers.

use super::{Judgement, Shape};
use crate::recording::TICKS_PER_SECOND;
use crate::units;

/// What the numbers of a judgement are numbers of.
#[derive(Clone, Copy)]
pub struct Wording {
    pub is_time: bool,
    /// What is counted, or `None` for bytes.
    pub counted: Option<&'static str>,
    /// The first and the last boundary that were judged.
    pub window: (u64, u64),
}

impl Wording {
    pub fn amount(self, value: f64) -> String {
        match self.counted {
            None => units::bytes(value),
            Some(plural) if value == 1.0 => units::counted(1, plural),
            Some(plural) => format!("{} {plural}", units::number(value)),
        }
    }

    /// `per_step` is for each iteration or tick.
    pub fn rate(self, per_step: f64) -> String {
        match self.is_time {
            true => format!("{} per second", self.amount(per_step * TICKS_PER_SECOND as f64)),
            false => format!("{} per iteration", self.amount(per_step)),
        }
    }

    pub fn length(self, steps: u64) -> String {
        if self.is_time {
            units::duration(steps as f64 / TICKS_PER_SECOND as f64)
        } else {
            units::counted(steps, "iterations")
        }
    }

    pub fn moment(self, at: u64) -> String {
        if self.is_time { self.length(at) } else { format!("iteration {}", units::count(at)) }
    }

    /// `live` and `peak` are the site's amounts at the end and at its highest.
    pub fn reason(self, found: &Judgement, live: f64, peak: f64) -> String {
        let Judgement { span: (from, to), figures: (a, b), .. } = *found;
        let (start, end) = self.window;
        let (whole, held, rate) =
            (self.length(end - start + u64::from(!self.is_time)), self.amount(live), self.rate(found.rate));
        let (since, steps) = (self.moment(found.since), units::counted(found.steps.into(), "steps"));
        let more = format!("a run of {} would settle it", self.length(found.needs));
        let (a, b, grown) = (self.amount(a), self.amount(b), self.amount(a + b));
        match found.shape {
            Shape::Empty if live > 0.0 => {
                format!("held nothing at any reading over {whole}; the {held} live at the end came after the last")
            }
            Shape::Empty => {
                format!("held nothing at any reading over {whole}, and {} at most between readings", self.amount(peak))
            }
            Shape::GivesBack => format!("rose as high as {b} over {whole}, and fell back to {a} in the second half"),
            Shape::Replaced => format!(
                "gained {a} over {whole} while other sites gave up {b}: blocks are being replaced, and the total is flat"
            ),
            Shape::Flat if self.is_time => format!(
                "held {} from start-up on, unchanged for {whole}",
                self.amount(live.max(peak.min(found.figures.0)))
            ),
            Shape::Flat => format!(
                "held {} from before {} on, unchanged for {whole}",
                self.amount(live.max(found.figures.0)),
                self.moment(start)
            ),
            Shape::Settled => format!(
                "grew by {grown} in {steps} until {}, and then not at all for {}",
                self.moment(to - 1),
                self.length(end.saturating_sub(to) + 1)
            ),
            Shape::Slowed => format!(
                "grew by {a} in the first half of the time since {since} and by {b} in the second: it is levelling off"
            ),
            Shape::Level => format!("stayed between {a} and {b} in the second half of {whole}, with no rising floor"),
            Shape::Short if end == start => {
                format!("holds {held}, but the run ended as soon as it had started up; {more}")
            }
            Shape::Short => format!("holds {held}, but {whole} cannot show a trend; {more}"),
            Shape::Afterwards => format!(
                "took its {held} after the last reading of {whole}, so nothing shows whether that would repeat; {more}"
            ),
            Shape::Sparse => {
                format!("grew in only {steps} since {since}, to {held}, too few and too recently to tell; {more}")
            }
            Shape::Unclear => format!(
                "grew by {a} in the first half of the time since {since} and by {b} in the second, which may or may not level off; {more}"
            ),
            Shape::Steady => format!("grew by {rate} from {since} to {}, with no sign of slowing", self.moment(to)),
            Shape::Stairs => {
                let gap = self.length((to - from).div_ceil(u64::from(found.steps.max(2)) - 1));
                format!("grew in {steps}, about one in {gap}, from {since} to the end: {rate}, with no sign of slowing")
            }
            Shape::Doubling => format!(
                "grew in {steps}, each higher and later than the last, from {since} on: {rate} on average, and the next is not yet due"
            ),
            Shape::RisingFloor => format!(
                "rises and falls, but its floor climbed from {a} at {} to {b} at {}: {rate}",
                self.moment(from),
                self.moment(to)
            ),
            Shape::Spread => format!(
                "is one of {} paths to one allocation, which together grew by {} from {since} on",
                found.steps,
                self.rate(found.figures.0)
            ),
        }
    }
}
