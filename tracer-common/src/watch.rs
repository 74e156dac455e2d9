//! Which sites tell when they allocate.
//!
//! To find a program's loop, analysis needs to know when some of the loop's sites ran. All of them would be too many, so
//! a site sends its [beats](crate::events::Beat) only while it has one of a few seats. A site that recurs takes a free
//! seat, and the tracer frees the seats of those that have fallen silent.

use crate::word::Word;

/// A site's key picks its row. A row is one cache line.
const ROWS: usize = 8;
/// The pause before a site's allocation picks its lane, so that inner loops cannot crowd out those around them.
/// These are the longest pauses, in ticks, of all lanes but the last.
const PAUSES: [u64; 3] = [1, 7, 63];
const SEATS_IN_LANE: usize = 2;
const SEATS_IN_ROW: usize = (PAUSES.len() + 1) * SEATS_IN_LANE;

/// How many sites of a process can be watched at once.
pub const SEATS: usize = ROWS * SEATS_IN_ROW;

/// The key of the site in each seat, or zero.
#[repr(C)]
#[derive(zerocopy::FromBytes)]
pub struct Seats([Word; SEATS]);

impl Default for Seats {
    fn default() -> Self {
        zerocopy::FromZeros::new_zeroed()
    }
}

impl Seats {
    /// The seat that `site` has, or can take now. `pause` is the ticks since it last allocated.
    #[inline(always)]
    pub fn find_or_take(&self, site: u64, pause: u64) -> Option<usize> {
        let row = site as usize % ROWS * SEATS_IN_ROW;
        if let Some(seat) = self.find::<SEATS_IN_ROW>(row, site) {
            return Some(seat);
        }
        let lane = row + PAUSES.iter().filter(|&&longest| pause > longest).count() * SEATS_IN_LANE;
        let seat = self.find::<SEATS_IN_LANE>(lane, 0)?;
        // The compiler knows this to be in range, and would drop the mask that an older verifier needs.
        self.seat(core::hint::black_box(seat)).set(site);
        Some(seat)
    }

    /// Which of `COUNT` seats holds `key`. The loop starts at zero, since Linux 6.1's verifier cannot bound one that
    /// runs from `first`.
    #[inline(always)]
    fn find<const COUNT: usize>(&self, first: usize, key: u64) -> Option<usize> {
        (0..COUNT).find(|offset| self.seat(first + offset).get() == key).map(|offset| first + offset)
    }

    /// Gives `site` the last seat of its row, whoever has it, and returns that.
    pub fn give(&self, site: u64) -> usize {
        let seat = (site as usize % ROWS + 1) * SEATS_IN_ROW - 1;
        self.seat(seat).set(site);
        seat
    }

    /// Lets another site take a seat.
    pub fn free(&self, seat: usize) {
        self.seat(seat).set(0);
    }

    #[inline(always)]
    fn seat(&self, seat: usize) -> &Word {
        &self.0[seat % SEATS]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_lane_leaves_room_for_slower_sites_and_a_freed_seat_is_taken_again() {
        let seats = Seats::default();
        assert_eq!([8, 16, 24].map(|site| seats.find_or_take(site, 1)), [Some(0), Some(1), None]);
        assert_eq!(seats.find_or_take(32, 20), Some(4));
        assert_eq!(seats.find_or_take(16, 500), Some(1));
        seats.free(0);
        assert_eq!(seats.find_or_take(24, 1), Some(0));
    }
}
