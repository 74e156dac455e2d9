//! The second witness: what the pointer scans say of one site. `docs/holders.md` explains the rules.

use std::sync::Arc;

use super::{Axis, Judged, Pattern, Steps, Trend};
use crate::model::{Amount, Occasion, Root, Scan, SiteLog, SiteScan};

/// Growth is lost, or held, if this share of it is.
const NEARLY_ALL: f64 = 0.9;
/// Where all that points to the rest may be free memory, as an allocator's own records are, this share is enough.
const MOSTLY: f64 = 0.6;
/// So many of the newest blocks may still be in a register or a variable, though they are as good as lost.
const NEWEST_BLOCKS: f64 = 2.0;
/// Scans that reach this far into the loop speak for all of it.
const SEEN_SHARE: f64 = 0.2;
/// A count of lost blocks must rise by this much. Fewer can be pointers that were out of sight for a moment.
const LEAST_RISE: u64 = 3;
/// The scans that show a rise span at least this many steps, as those of five iterations do.
const LEAST_STEPS: u64 = 3;
/// Losses have not died away while they come at this share of their earlier rate.
const STILL_LOSING: f64 = 0.25;

/// Whether the program can still reach some memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Reach {
    Lost,
    Held,
    Mixed,
}

impl Reach {
    fn by_share(lost: f64, all: f64) -> Self {
        match lost / all {
            NEARLY_ALL.. => Self::Lost,
            share if share <= 1.0 - NEARLY_ALL => Self::Held,
            _ => Self::Mixed,
        }
    }
}

/// What one scan found, and in which step.
#[derive(Clone, Copy)]
struct Sighting<'a> {
    step: u64,
    found: &'a SiteScan,
}

/// Blocks of no size count too.
fn weight(amount: Amount) -> f64 {
    (amount.bytes + amount.blocks) as f64
}

fn live(found: &SiteScan) -> f64 {
    weight(found.held) + weight(found.lost)
}

/// The scans of one site, set against one phase.
pub struct Sightings<'a> {
    axis: &'a Axis,
    in_loop: Vec<Sighting<'a>>,
    /// The last scan, if it came after the loop. Teardown drops pointers, so it can clear a site but not accuse it.
    afterwards: Option<&'a SiteScan>,
}

impl<'a> Sightings<'a> {
    pub fn new(scans: &[(&Scan, &'a SiteScan)], axis: &'a Axis) -> Self {
        let window = axis.window;
        let position = |scan: &Scan| window.position(scan.moment(window.is_time));
        // The last step runs on into teardown.
        let is_afterwards = |scan: &Scan| match scan.occasion {
            Occasion::Time => position(scan) >= window.end,
            Occasion::Boundary => position(scan) > window.end,
            Occasion::End => true,
        };
        let in_loop = scans.iter().filter(|(scan, _)| position(scan) >= window.start && !is_afterwards(scan));
        Self {
            axis,
            in_loop: in_loop.map(|&(scan, found)| Sighting { step: axis.step_at(position(scan)), found }).collect(),
            afterwards: scans.last().filter(|(scan, _)| is_afterwards(scan)).map(|&(_, found)| found),
        }
    }

    /// The leak that a site is if its lost blocks grow in number from scan to scan, whatever its curve says.
    pub fn rising_loss(&self, site: SiteLog<'_>, by_curve: &Judged) -> Option<Judged> {
        let mut scans = self.in_loop.clone();
        // A scan that came right after another, or before the next loss was due, says nothing against it.
        scans.dedup_by(|later, earlier| later.step == earlier.step);
        let lost = |sighting: &Sighting<'_>| sighting.found.lost;
        let rises = scans.array_windows().filter(|[before, after]| lost(before).blocks < lost(after).blocks).count();
        let (first, last) = (scans.first()?, scans.last()?);
        let (blocks, steps) = (lost(last).blocks.checked_sub(lost(first).blocks)?, last.step.checked_sub(first.step)?);
        let is_rising = rises >= 2 && blocks >= LEAST_RISE && scans.is_sorted_by_key(|scan| lost(scan).blocks);
        let is_long_enough = steps >= LEAST_STEPS && !(self.axis.steps == Steps::Ticks && self.axis.is_short());
        let rate = blocks as f64 / steps as f64;
        if !(is_rising && is_long_enough && self.goes_on(site, &scans, rate)) {
            return None;
        }
        let pattern = Pattern::Lost { first: lost(first).blocks as f64, last: lost(last).blocks as f64 };
        let since = scans.iter().rfind(|scan| lost(scan) == lost(first)).map_or(first.step, |scan| scan.step);
        Some(Judged {
            trend: Trend {
                from: first.step,
                to: last.step,
                since,
                rate,
                steps: scans.len() as u32,
                ..Trend::of(pattern)
            },
            is_counted: true,
            has_twins: false,
            byte_rate: lost(last).bytes.saturating_sub(lost(first).bytes) as f64 / steps as f64,
            block_rate: rate,
            series: by_curve.series.clone(),
        })
    }

    /// Whether losses at `rate` lasted to the end. Those of a warm-up did not.
    fn goes_on(&self, site: SiteLog<'_>, scans: &[Sighting<'_>], rate: f64) -> bool {
        let (start, end, last) = (self.axis.first_step(), self.axis.last_step(), scans[scans.len() - 1]);
        let keeps_up = |from: Sighting<'_>, to: Sighting<'_>| {
            let expected = STILL_LOSING * rate * to.step.saturating_sub(from.step) as f64;
            to.found.lost.blocks.saturating_sub(from.found.lost.blocks) as f64 >= expected.floor()
        };
        let is_seen_late = match self.afterwards {
            Some(found) => keeps_up(last, Sighting { step: end, found }),
            None => last.step >= start.midpoint(end),
        };
        // With nothing freed to hide them, each loss shows in the count of live blocks.
        let blocks = self.axis.blocks(site);
        let late = blocks.part_way(0.75);
        // Scans long after a warm-up would water its rate down to one at which no further loss is due yet.
        let reached_last = scans.iter().find(|scan| scan.found.lost.blocks == last.found.lost.blocks).unwrap_or(&last);
        let rate_while_losing =
            rate * (last.step - scans[0].step) as f64 / reached_last.step.saturating_sub(scans[0].step).max(1) as f64;
        let has_stopped = blocks.extremes(late, end).least == blocks.extremes(late, end).most
            && rate_while_losing * (end - late) as f64 > NEWEST_BLOCKS;
        is_seen_late && keeps_up(scans[scans.len() - 2], last) && !has_stopped
    }

    /// Where a site's growth is, and the scan that shows it best.
    pub fn reach_of_growth(&self, judged: &Judged) -> Option<(Reach, &'a SiteScan)> {
        if let Pattern::Lost { .. } = judged.trend.pattern {
            return Some((Reach::Lost, self.in_loop.last()?.found));
        }
        let has_most = |found: &&SiteScan| live(found) >= judged.series.at(judged.series.end).max(1.0) / 2.0;
        let at_the_end =
            self.afterwards.filter(has_most).map(|found| (Reach::by_share(weight(found.lost), live(found)), found));
        let is_seen_late = self.in_loop.last().is_some_and(|last| last.step >= judged.series.part_way(SEEN_SHARE));
        let was_losing =
            |end: &SiteScan| self.in_loop.iter().any(|scan| (1..end.lost.blocks).contains(&scan.found.lost.blocks));
        match (self.reach_in_loop(judged), at_the_end) {
            // What the first few iterations kept may have been dropped in later ones, or in teardown.
            (Some((Reach::Held, _)), Some((Reach::Lost | Reach::Mixed, _))) if !is_seen_late => None,
            // Teardown has dropped nothing, and the last scan has seen more of the growth.
            (Some((Reach::Mixed, found)), Some((Reach::Lost, end))) if end.held.blocks >= found.held.blocks => {
                at_the_end
            }
            (Some(in_loop), _) => Some(in_loop),
            // What is held even at the end was held before.
            (None, Some((Reach::Held, _))) => at_the_end,
            (None, Some((Reach::Lost, found))) if was_losing(found) => at_the_end,
            (None, _) => None,
        }
    }

    fn reach_in_loop(&self, judged: &Judged) -> Option<(Reach, &'a SiteScan)> {
        static NOTHING: SiteScan = SiteScan::NOTHING;
        let most = |figure: fn(&SiteScan) -> f64| {
            self.in_loop.iter().max_by(|a, b| figure(a.found).total_cmp(&figure(b.found))).copied()
        };
        // Scratch blocks can make any scan the fullest, but nothing that is lost comes back.
        let last =
            most(live).filter(|_| most(|found| weight(found.lost)).is_some_and(|scan| scan.found.lost.blocks == 0));
        let last = last.or(self.in_loop.last().copied())?;
        let earlier =
            || self.in_loop.iter().filter(|scan| scan.step < last.step && live(scan.found) < live(last.found));
        // A pool that filled before the growth began is no part of it.
        let first = earlier().find(|scan| scan.step >= judged.trend.from).or(earlier().next_back());
        let before = first.map_or(&NOTHING, |first| first.found);
        let gained = |figure: fn(&SiteScan) -> f64| figure(last.found) - figure(before);
        let (all, lost) = (gained(live), gained(|found| weight(found.lost)).max(0.0));
        let (held_blocks, lost_blocks) =
            (gained(|found| found.held.blocks as f64), gained(|found| found.lost.blocks as f64));
        let by_curve = first.map_or(0.0, |first| judged.byte_rate * (last.step - first.step) as f64);
        let reach = match Reach::by_share(lost, all) {
            _ if all <= 0.0 => return None,
            // With one scan, what the site had from before the loop cannot be told from its growth.
            _ if first.is_none() && judged.series.at(judged.series.start) > (1.0 - NEARLY_ALL) * all && lost > 0.0 => {
                return None;
            }
            // A few blocks of many may only be the newest.
            Reach::Held
                if held_blocks <= NEWEST_BLOCKS
                    && judged.block_rate * self.axis.length() as f64 > 2.0 * NEWEST_BLOCKS =>
            {
                return None;
            }
            Reach::Held => Reach::Held,
            // One buffer whose pointer is hidden grows in this way too.
            _ if lost_blocks < 2.0 => return None,
            _ if held_blocks <= NEWEST_BLOCKS.min(lost_blocks) || (by_curve > 0.0 && lost >= NEARLY_ALL * by_curve) => {
                Reach::Lost
            }
            _ if last.found.holder.is_none() && lost >= MOSTLY * all => Reach::Lost,
            reach => reach,
        };
        Some((reach, if reach == Reach::Lost { last.found } else { self.with_usual_root(last) }))
    }

    /// A scan in mid-step can catch a buffer while a callee copies it. So of the few scans up to `last`, the latest that
    /// has their commonest root names the holder.
    fn with_usual_root(&self, last: Sighting<'a>) -> &'a SiteScan {
        const VOTERS: usize = 4;
        let root = |found: &'a SiteScan| found.holder.as_ref().map(|holder| &holder.root);
        let up_to_last = self.in_loop.iter().rev().filter(|scan| scan.step <= last.step).map(|scan| scan.found);
        let voters: Vec<&SiteScan> = up_to_last.filter(|found| found.held.blocks != 0).take(VOTERS).collect();
        let votes = |found: &&'a SiteScan| voters.iter().filter(|&&other| root(other) == root(found)).count();
        voters.iter().copied().rev().max_by_key(votes).unwrap_or(last.found)
    }

    /// The latest root that led to the site's blocks through no other site's.
    pub fn direct_root(&self) -> Option<&'a Arc<Root>> {
        let mut ways = self.in_loop.iter().rev().filter_map(|scan| scan.found.holder.as_ref());
        ways.find(|way| way.through.is_empty()).map(|way| &way.root)
    }

    /// Where the blocks of a site that does not grow are.
    pub fn reach_of_pool(&self) -> Option<(Reach, &'a SiteScan)> {
        let reach = |found: &'a SiteScan| {
            (live(found) > 0.0).then(|| (Reach::by_share(weight(found.lost), live(found)), found))
        };
        let in_loop = self.in_loop.iter().rev().find_map(|scan| reach(scan.found));
        in_loop.or_else(|| self.afterwards.and_then(reach).filter(|(reach, _)| *reach == Reach::Held))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::fixtures::History;
    use crate::analysis::fixtures::{Seen, job, scanned, site};
    use crate::analysis::{Job, Verdict};

    /// Has ten bytes in each of `blocks`, of which `lost` are.
    fn judged(blocks: impl Fn(u64) -> u64, lost: impl Fn(u64) -> u64, scans: &[u64]) -> Job {
        let mut history: History = site(&["work"], |at| 10 * blocks(at));
        history.readings.iter_mut().for_each(|reading| reading.blocks = reading.bytes / 10);
        let seen = |at| Seen { held: blocks(at) - lost(at), lost: lost(at), ..Seen::default() };
        job([scanned(vec![history], scans, |_, at| seen(at))])
    }

    fn reach(job: &Job) -> Option<Reach> {
        job.sites[0].fate().map(|fate| fate.reach)
    }

    /// The last is the end.
    const SCANS: [u64; 8] = [2, 3, 5, 9, 17, 33, 65, 101];

    fn churn(at: u64) -> u64 {
        1000 + xxhash_rust::xxh3::xxh3_64(&at.to_le_bytes()) % 5000
    }

    #[test]
    fn growth_is_lost_held_or_mixed_by_where_nine_tenths_of_it_are() {
        let with = |lost: fn(u64) -> u64| reach(&judged(|at| 100 * at, lost, &SCANS));
        assert_eq!(with(|at| 100 * at - 1), Some(Reach::Lost));
        assert_eq!(with(|at| 50 * at), Some(Reach::Mixed));
        assert_eq!(with(|at| 100 + 5 * at), Some(Reach::Held));
        // Stale pointers hold a few of the first blocks for good.
        assert_eq!(reach(&judged(|at| at, |at| at.saturating_sub(6), &[2, 17, 101])), Some(Reach::Lost));
    }

    #[test]
    fn pointers_that_teardown_drops_were_held_and_the_last_scan_alone_accuses_nobody() {
        let dropped = |scans: &[u64]| reach(&judged(|at| 100 * at, |at| if at > 100 { 100 * at } else { 0 }, scans));
        assert_eq!([dropped(&SCANS), dropped(&[101])], [Some(Reach::Held), None]);
        assert_eq!(reach(&judged(|at| 100 * at, |_| 0, &[101])), Some(Reach::Held));
    }

    #[test]
    fn an_early_scan_alone_does_not_make_the_newest_blocks_a_holder() {
        let all_but =
            |newest: u64, scans: &[u64]| reach(&judged(|at| at - 1, |at| (at - 1).saturating_sub(newest), scans));
        assert_eq!([all_but(1, &[2]), all_but(1, &[2, 101]), all_but(8, &[5, 9, 101])], [None; 3]);
        assert_eq!([all_but(1, &[3, 101]), all_but(1, &[9])], [Some(Reach::Lost); 2]);
    }

    #[test]
    fn the_holder_is_the_one_that_most_of_the_last_scans_agree_on() {
        let seen = |_, at| Seen { held: at, global: if at == 65 { "passing" } else { "lasting" }, ..Seen::default() };
        let job = job([scanned(vec![site(&["work"], |at| 10 * at)], &SCANS, seen)]);
        assert_eq!(job.sites[0].holder().unwrap().root.name, "lasting");
    }

    #[test]
    fn blocks_lost_beneath_churn_are_a_leak_at_their_own_rate() {
        let job = judged(|at| churn(at) + at, |at| at, &SCANS);
        assert_eq!((job.sites[0].verdict, reach(&job)), (Verdict::Leak, Some(Reach::Lost)));
        assert_eq!(job.sites[0].rate(job.sites[0].worst()), 10.0);
        assert_ne!(judged(|at| churn(at) + at, |_| 0, &SCANS).sites[0].verdict, Verdict::Leak);
    }

    #[test]
    fn losses_that_came_once_or_ended_or_came_back_are_no_leak() {
        let verdict =
            |lost: fn(u64) -> u64, scans: &[u64]| judged(|at| churn(at) + lost(at), lost, scans).sites[0].verdict;
        assert_ne!(verdict(|_| 50, &SCANS), Verdict::Leak);
        assert_ne!(verdict(|at| at.min(20), &SCANS), Verdict::Leak);
        assert_ne!(verdict(|at| at.min(20), &SCANS[..5]), Verdict::Leak);
        assert_ne!(verdict(|at| if at == 33 { 0 } else { at }, &SCANS), Verdict::Leak);
        let in_warm_up = |at: u64| at.min(5);
        assert_ne!(judged(in_warm_up, in_warm_up, &[2, 3, 5, 9, 101]).sites[0].verdict, Verdict::Leak);
        assert_ne!(judged(in_warm_up, in_warm_up, &SCANS).sites[0].verdict, Verdict::Leak);
    }
}
