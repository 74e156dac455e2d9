//! Judges Python's arenas. Each is charged to the line that happened to need it, and may be freed long after that line's
//! objects are. So only their sum says whether small objects pile up, and the sites say no more than where.

use foldhash::HashMap;

use super::{MovingSite, SiteJudge, Trend, Verdict};
use crate::model::Sites;

/// A line that gained less than this share of what the largest did may have been charged by chance.
const BY_CHANCE: f64 = 0.25;

/// Gives the sites that take arenas the verdict of their sum, and to those that are behind its growth their share of it.
pub fn judge_arenas(judge: &SiteJudge<'_>, sites: &Sites, all: &mut [MovingSite]) {
    let log = |site: &MovingSite| sites.get(site.index as usize);
    let mut arenas: Vec<&mut MovingSite> = all.iter_mut().filter(|site| log(site).stack.takes_arenas()).collect();
    if arenas.is_empty() {
        return;
    }
    let sum = judge.trend_of_sum(arenas.iter().map(|site| (log(site), &site.judged.series)));
    let Trend { from, to, .. } = sum;
    let rise = |site: &MovingSite| site.judged.series.rise(from, to).max(0.0);
    let line = |site: &MovingSite| {
        let frame = log(site).stack.frames().find(|frame| frame.is_python());
        frame.map(|frame| (&frame.module_path, frame.line))
    };
    let mut by_line = HashMap::<_, f64>::default();
    arenas.iter().for_each(|site| *by_line.entry(line(site)).or_default() += rise(site));
    let (whole, largest): (f64, f64) = (by_line.values().sum(), by_line.values().copied().fold(0.0, f64::max));

    for site in &mut arenas {
        let (gained, own) = (rise(site), site.judged.trend.verdict());
        let is_behind_it = gained > 0.0 && by_line[&line(site)] >= BY_CHANCE * largest;
        let takes_sum = match sum.verdict() {
            Verdict::Leak | Verdict::Undecided => is_behind_it || own > sum.verdict(),
            Verdict::Pool | Verdict::Transient => own >= Verdict::Undecided,
        };
        if takes_sum {
            let (arena_bytes, found) = (log(site).totals.smallest.max(1) as f64, &mut site.judged);
            found.trend = sum;
            found.has_twins = true;
            found.is_counted = false;
            found.byte_rate = if gained > 0.0 { sum.rate * gained / whole } else { 0.0 };
            found.block_rate = found.byte_rate / arena_bytes;
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::analysis::fixtures::{arena_site, job, named, rank};
    use crate::analysis::{Site, Verdict};

    const ARENA: u64 = 1 << 20;

    #[test]
    fn lines_that_share_a_leak_have_their_part_of_it_and_one_that_is_charged_once_has_none() {
        // An arena in each fourth step, which goes to one of three lines by a rule that is nobody's own.
        let owner = |arena: u64| {
            if arena == 9 { 2 } else { u64::from(xxhash_rust::xxh3::xxh3_64(&[arena as u8]).is_multiple_of(3)) }
        };
        let taken =
            |line: u64| move |at: u64| (1..=at / 4).filter(|&arena| owner(arena) == line).count() as u64 * ARENA;
        let job = job([rank(
            0,
            1,
            [("most", 0), ("some", 1), ("once", 2)].map(|(name, line)| arena_site(name, taken(line))),
        )]);
        let sites = ["most", "some", "once"].map(|name| named(&job, name));
        assert_eq!(sites.map(|site| site.verdict == Verdict::Leak), [true, true, false]);
        let rate: f64 = sites.map(|site| Site::rate(site, site.worst())).iter().sum();
        assert!((0.9..=1.0).contains(&(rate / (ARENA / 4) as f64)), "{rate}");
    }

    #[test]
    fn arenas_that_pass_from_line_to_line_are_no_leak() {
        let wobble = |at: u64| at % 7 * 3;
        let sites =
            [arena_site("new", |at| at / 5 * ARENA), arena_site("old", |at| (40 - at / 5 + wobble(at)) * ARENA)];
        assert!(named(&job([rank(0, 1, sites)]), "new").verdict <= Verdict::Pool);
    }
}
