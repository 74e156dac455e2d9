//! Frees the seats of the watched sites that have fallen silent, so that the sites of a later phase get some.

use foldhash::HashMap;
use tracer_common::clock::stride;
use tracer_common::events::Beat;
use tracer_common::watch::{SEATS, Seats};

/// A site has fallen silent once it has paused this many times as long as ever before.
const PATIENCE: u64 = 3;

struct Occupant {
    site: u64,
    last_tick: u64,
    longest_pause: u64,
}

#[derive(Default)]
pub struct Watched {
    by_seat: HashMap<usize, Occupant>,
}

impl Watched {
    pub fn hear(&mut self, beat: &Beat) {
        let seat = beat.seat as usize % SEATS;
        let before = self.by_seat.get(&seat).filter(|occupant| occupant.site == beat.site);
        let longest_pause = before.map_or(0, |occupant| occupant.longest_pause).max(beat.pause);
        self.by_seat.insert(seat, Occupant { site: beat.site, last_tick: beat.tick, longest_pause });
    }

    pub fn free_silent(&mut self, seats: &Seats, tick: u64) {
        let is_silent = |_: &usize, occupant: &mut Occupant| {
            tick.saturating_sub(occupant.last_tick) / PATIENCE > occupant.longest_pause.max(stride(tick))
        };
        self.by_seat.extract_if(is_silent).for_each(|(seat, _)| seats.free(seat));
    }
}
