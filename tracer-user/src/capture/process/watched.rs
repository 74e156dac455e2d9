//! Keeps the seats of the watched sites for those that tell most of the loop.
//!
//! Sites take free seats by themselves. The tracer frees those of sites that have fallen silent, for a later phase, and
//! at each survey gives one to the largest crowd of sites that have allocated equally often, which is most likely the step's.

use foldhash::HashMap;
use tracer_common::clock::stride;
use tracer_common::events::Beat;
use tracer_common::watch::{SEATS, Seats};

/// A site has fallen silent once it has paused this many times as long as ever before.
const PATIENCE: u64 = 3;

/// Sites that have allocated less often than this have not shown that they recur.
const FEWEST_ALLOCATIONS: u64 = 3;

/// Sites that have allocated equally often.
struct Crowd {
    sites: u32,
    /// The key of one of them.
    member: u64,
}

struct Occupant {
    site: u64,
    last_tick: u64,
    longest_pause: u64,
}

#[derive(Default)]
pub struct Watched {
    by_seat: HashMap<usize, Occupant>,
    /// The sites that have run since the last survey, by their count of allocations.
    crowds: HashMap<u64, Crowd>,
}

impl Watched {
    pub fn hear(&mut self, beat: &Beat) {
        let seat = beat.seat as usize % SEATS;
        let before = self.by_seat.get(&seat).filter(|occupant| occupant.site == beat.site);
        let longest_pause = before.map_or(0, |occupant| occupant.longest_pause).max(beat.pause);
        self.by_seat.insert(seat, Occupant { site: beat.site, last_tick: beat.tick, longest_pause });
    }

    /// Takes a site that has allocated since the last survey.
    pub fn count(&mut self, site: u64, allocations: u64) {
        if allocations >= FEWEST_ALLOCATIONS {
            self.crowds.entry(allocations).or_insert(Crowd { sites: 0, member: site }).sites += 1;
        }
    }

    /// Ends a survey. `allocations` gives a site's count in it.
    pub fn seat_largest_crowd(&mut self, seats: &Seats, tick: u64, allocations: impl Fn(u64) -> u64) {
        let Some((count, crowd)) = self.crowds.drain().max_by_key(|(_, crowd)| crowd.sites) else { return };
        if self.by_seat.values().all(|occupant| allocations(occupant.site).abs_diff(count) > 1) {
            // Its step may be as long as all the run so far.
            let occupant = Occupant { site: crowd.member, last_tick: tick, longest_pause: tick };
            self.by_seat.insert(seats.give(crowd.member), occupant);
        }
    }

    pub fn free_silent(&mut self, seats: &Seats, tick: u64) {
        let is_silent = |_: &usize, occupant: &mut Occupant| {
            tick.saturating_sub(occupant.last_tick) / PATIENCE > occupant.longest_pause.max(stride(tick))
        };
        self.by_seat.extract_if(is_silent).for_each(|(seat, _)| seats.free(seat));
    }
}
