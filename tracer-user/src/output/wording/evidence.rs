//! The evidence for a verdict, as a sentence of numbers.

use crate::analysis::job::evidence::{EndedGrowth, Evidence, Scale};
use crate::analysis::judge::{Extremes, Halves, Pattern, Steps, Trend};
use crate::analysis::{Job, Site};
use crate::model::{Kind, TICKS_PER_SECOND};
use crate::units;

impl Job {
    /// One sentence of evidence for a site's verdict.
    pub fn reason(&self, site: &Site) -> String {
        sentence(&self.evidence(site))
    }
}

pub(super) fn sentence(evidence: &Evidence) -> String {
    let subject = match &evidence.process {
        Some(process) => format!("On {process} it"),
        None => "It".to_owned(),
    };
    let estimate = match (evidence.takes_arenas, evidence.is_sampled) {
        (true, _) => " (an estimate, from Python's arenas)",
        (false, true) => " (estimated from samples)",
        (false, false) => "",
    };
    let twins = match (evidence.has_twins, evidence.takes_arenas) {
        (true, true) => " That is with the arenas of all other lines.",
        (true, false) => " That is with the other calls from the same lines.",
        (false, _) => "",
    };
    let ended = evidence.ended.as_ref().map(|ended| format!(" {}", ended_growth(ended, evidence.scale.counted)));
    format!("{subject} {}{estimate}.{twins}{}", what_it_did(evidence), ended.unwrap_or_default())
}

/// Says that a site grew only in a phase that is over.
pub fn ended_growth(EndedGrowth { rate, phase }: &EndedGrowth, counted: Option<Kind>) -> String {
    format!(
        "It grew by {} only in a phase that has ended: {}, until {}.",
        Scale { steps: phase.steps, counted }.rate(*rate),
        super::summary::pace(phase),
        units::duration(phase.end_in_seconds())
    )
}

impl Scale {
    pub fn amount(self, value: f64) -> String {
        match self.counted.map(|kind| kind.words().1) {
            None => units::bytes(value),
            Some(plural) if units::number(value) == "1" => units::counted(1, plural),
            Some(plural) => format!("{} {plural}", units::number(value)),
        }
    }

    /// `per_step` is for each iteration, repetition or tick.
    pub fn rate(self, per_step: f64) -> String {
        match self.steps {
            Steps::Ticks => format!("{} per second", self.amount(per_step * TICKS_PER_SECOND as f64)),
            Steps::Iterations | Steps::Repetitions => format!("{} per {}", self.amount(per_step), self.unit()),
        }
    }

    fn unit(self) -> &'static str {
        if self.steps == Steps::Repetitions { "repetition" } else { "iteration" }
    }

    fn length(self, steps: u64) -> String {
        match self.steps {
            Steps::Ticks => units::duration(steps as f64 / TICKS_PER_SECOND as f64),
            Steps::Iterations | Steps::Repetitions => units::counted(steps, &format!("{}s", self.unit())),
        }
    }

    fn moment(self, at: u64) -> String {
        if self.steps == Steps::Ticks { self.length(at) } else { format!("{} {}", self.unit(), units::count(at)) }
    }
}

fn what_it_did(evidence: &Evidence) -> String {
    let Evidence { scale, live, peak, first_step: start, last_step: end, .. } = *evidence;
    let Trend { pattern, from, to, .. } = evidence.trend;
    let amount = |value: f64| scale.amount(value);
    let whole = scale.length(end - start + u64::from(scale.steps != Steps::Ticks));
    let held = amount(live);
    let rate = scale.rate(evidence.trend.rate);
    let since = scale.moment(evidence.trend.since);
    let steps = units::counted(evidence.trend.steps.into(), "steps");
    let more = format!("a run of {} would settle it", scale.length(evidence.trend.needs));
    let by_halves = |Halves { first, second }| {
        format!(
            "grew by {} in the first half of the time since {since} and by {} in the second",
            amount(first),
            amount(second)
        )
    };
    match pattern {
        Pattern::Empty if live > 0.0 => {
            format!("held nothing at any reading over {whole}; the {held} live at the end came after the last")
        }
        Pattern::Empty => {
            format!("held nothing at any reading over {whole}, and {} at most between readings", amount(peak))
        }
        Pattern::GivesBack(Extremes { least, most }) => format!(
            "rose as high as {} over {whole}, and fell back to {} in the second half",
            amount(most),
            amount(least)
        ),
        Pattern::Replaced { gained, given_up } => format!(
            "gained {} over {whole} while other sites gave up {}: blocks are being replaced, and the total is flat",
            amount(gained),
            amount(given_up)
        ),
        Pattern::Flat { held } if scale.steps == Steps::Ticks => {
            format!("held {} from start-up on, unchanged for {whole}", amount(live.max(peak.min(held))))
        }
        Pattern::Flat { held } => {
            format!("held {} from before {} on, unchanged for {whole}", amount(live.max(held)), scale.moment(start))
        }
        Pattern::Settled(Halves { first, second }) => format!(
            "grew by {} in {steps} until {}, and then not at all for {}",
            amount(first + second),
            scale.moment(to - 1),
            scale.length(end.saturating_sub(to) + 1)
        ),
        Pattern::InHelper { gained } => {
            format!("grew by {}, but that process was a helper, which soon ended and gave it back", amount(gained))
        }
        Pattern::InImport { gained } => format!("grew by {} while a module was being imported", amount(gained)),
        Pattern::Slowed(halves) => format!("{}: it is levelling off", by_halves(halves)),
        Pattern::Level(Extremes { least, most }) => format!(
            "stayed between {} and {} in the second half of {whole}, with no rising floor",
            amount(least),
            amount(most)
        ),
        Pattern::Short if end == start => {
            format!("holds {held}, but the run ended as soon as it had started up; {more}")
        }
        Pattern::Short => format!("holds {held}, but {whole} cannot show a trend; {more}"),
        Pattern::Afterwards => format!(
            "took its {held} after the last reading of {whole}, so nothing shows whether that would repeat; {more}"
        ),
        Pattern::Once { is_held: true } => format!("ran once, late in {whole} or after, and holds {held}"),
        Pattern::Once { is_held: false } => {
            format!("ran once, late in {whole}, and gave back the {} that it took", amount(peak))
        }
        Pattern::Sparse(Halves { first, second }) if live == 0.0 => {
            format!(
                "grew by {} in only {steps} since {since}, too few and too recently to tell; {more}",
                amount(first + second)
            )
        }
        Pattern::Sparse(_) | Pattern::FewSamples { .. } => {
            format!("grew in only {steps} since {since}, to {held}, too few and too recently to tell; {more}")
        }
        Pattern::Unclear(halves) => format!("{}, which may or may not level off; {more}", by_halves(halves)),
        Pattern::Steady => format!("grew by {rate} from {since} to {}, with no sign of slowing", scale.moment(to)),
        Pattern::Stairs => {
            let gap = scale.length((to - from).div_ceil(u64::from(evidence.trend.steps.max(2)) - 1));
            format!("grew in {steps}, about one in {gap}, from {since} to the end: {rate}, with no sign of slowing")
        }
        Pattern::Doubling => format!(
            "grew in {steps}, each higher and later than the last, from {since} on: {rate} on average, and the next is not yet due"
        ),
        Pattern::RisingFloor(Extremes { least, most }) => format!(
            "rises and falls, but its floor climbed from {} at {} to {} at {}: {rate}",
            amount(least),
            scale.moment(from),
            amount(most),
            scale.moment(to)
        ),
        Pattern::Lost { first, last } => format!(
            "had lost {} at {} and {} at {}, and went on losing over {}: {rate}",
            amount(first),
            scale.moment(from),
            amount(last),
            scale.moment(to),
            units::counted(evidence.trend.steps.into(), "scans")
        ),
        Pattern::Spread { joint_rate } => format!(
            "is one of {} paths to one allocation, which together grew by {} from {since} on",
            evidence.trend.steps,
            scale.rate(joint_rate)
        ),
    }
}
