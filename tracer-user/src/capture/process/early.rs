//! Readings of the first few iterations, in which the engine reads sites at each tick as well.
//!
//! Each goes into the file as a reading by time. Of those within one iteration, the last is also the reading at that
//! iteration's end, and is held back until it is known to be the last.

use foldhash::HashMap;

use crate::model::{Moment, Reading};

#[derive(Default)]
pub struct EarlyReadings {
    /// By the site's number.
    held_back: HashMap<u32, Reading>,
}

impl EarlyReadings {
    /// Returns the site's reading of an earlier iteration, which this one shows to be final.
    pub fn hold_back(&mut self, site: u32, mut reading: Reading) -> Option<Reading> {
        let earlier = self.release(site, reading.at);
        if let Some(same_iteration) = self.held_back.get(&site) {
            reading.floor = reading.floor.min(same_iteration.floor);
        }
        self.held_back.insert(site, reading);
        earlier
    }

    /// The reading that is held back, if it is of a boundary before `next`, by which the site has been touched again.
    pub fn release(&mut self, site: u32, next: Moment) -> Option<Reading> {
        if self.held_back.get(&site)?.at < next { self.held_back.remove(&site) } else { None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_reading_of_an_iteration_stands_for_it_with_the_lowest_floor() {
        let reading = |at, bytes, floor| Reading { at: Moment::Iteration(at), bytes, blocks: 1, floor };
        let mut early = EarlyReadings::default();
        assert_eq!(early.hold_back(7, reading(2, 100, 5)), None);
        assert_eq!(early.hold_back(7, reading(2, 60, 60)), None);
        assert_eq!(early.hold_back(7, reading(3, 80, 60)), Some(reading(2, 60, 5)));
        assert_eq!(early.release(7, Moment::Iteration(3)), None);
        assert_eq!(early.release(7, Moment::Iteration(40)), Some(reading(3, 80, 60)));
    }
}
