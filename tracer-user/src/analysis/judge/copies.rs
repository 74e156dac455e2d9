//! A buffer that is enlarged by copying is live twice for a moment. A reading then would show a rise and a fall.

use std::iter::Peekable;

use crate::model::{Reading, SiteLog};

/// A site's readings, with the old buffer taken out of those that fell in mid-copy.
pub fn without_copies(site: SiteLog<'_>) -> impl Iterator<Item = Reading> {
    let has_freed = site.totals.allocations > site.totals.live.blocks;
    WithoutCopies { readings: site.readings().peekable(), before: Reading::default(), has_freed }
}

struct WithoutCopies<I: Iterator> {
    readings: Peekable<I>,
    before: Reading,
    has_freed: bool,
}

impl<I: Iterator<Item = Reading>> Iterator for WithoutCopies<I> {
    type Item = Reading;

    fn next(&mut self) -> Option<Reading> {
        let (before, mut reading) = (self.before, self.readings.next()?);
        if before.blocks != 0 && reading.blocks == before.blocks.saturating_add(1) {
            let copied = match self.readings.peek() {
                Some(after) => (after.blocks == before.blocks).then_some(after.bytes),
                // The copy is just when a job runs out of memory, and then no reading follows.
                None => (before.blocks == 1 && self.has_freed).then(|| reading.bytes.saturating_sub(before.bytes)),
            };
            if let Some(bytes) = copied.filter(|&bytes| before.bytes < bytes && bytes < reading.bytes) {
                reading = Reading { bytes, blocks: before.blocks, floor: reading.floor.min(bytes), ..reading };
            }
        }
        self.before = reading;
        Some(reading)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bytes(held: &[(u64, u64)]) -> Vec<u64> {
        let all: Vec<Reading> =
            held.iter().map(|&(bytes, blocks)| Reading { bytes, blocks, ..Reading::default() }).collect();
        let readings =
            WithoutCopies { readings: all.into_iter().peekable(), before: Reading::default(), has_freed: true };
        readings.map(|reading| reading.bytes).collect()
    }

    #[test]
    fn the_old_buffer_is_left_out_even_if_the_job_dies_in_mid_copy() {
        assert_eq!(bytes(&[(4, 1), (12, 2), (8, 1), (24, 2)]), [4, 8, 8, 16]);
    }

    #[test]
    fn scratch_beside_a_buffer_and_a_second_buffer_are_no_copies() {
        assert_eq!(bytes(&[(4, 1), (12, 2), (4, 1), (8, 2)]), [4, 12, 4, 8]);
    }
}
