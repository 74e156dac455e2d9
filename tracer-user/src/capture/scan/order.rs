//! Sorts blocks by address. For millions, counting is three times as fast as comparing.

use foldhash::HashMap;
use tracer_common::ledger::Slot;

use super::large;

/// The blocks within this power of two of addresses fit a core's cache.
const WINDOW_BITS: u32 = 20;
/// A window with fewer blocks than this is not worth its counters.
const FEW: usize = 2048;
/// Within a window, blocks are counted by so many bits of their address at a time.
const DIGIT_BITS: u32 = WINDOW_BITS / 2;

pub fn by_address(blocks: Vec<Slot>, threads: usize) -> Vec<Slot> {
    let window = |block: &Slot| block.address() >> WINDOW_BITS;
    let mut next: HashMap<u64, usize> = HashMap::default();
    for same in blocks.chunk_by(|a, b| window(a) == window(b)) {
        *next.entry(window(&same[0])).or_default() += same.len();
    }
    let mut windows: Vec<(&u64, &mut usize)> = next.iter_mut().collect();
    windows.sort_unstable();
    counts_to_starts(windows.into_iter().map(|(_, count)| count));

    let mut sorted = large::filled(Slot::default(), blocks.len());
    for same in blocks.chunk_by(|a, b| window(a) == window(b)) {
        let next = next.entry(window(&same[0])).or_default();
        sorted[*next..][..same.len()].copy_from_slice(same);
        *next += same.len();
    }
    drop(blocks);
    large::in_parallel(sorted.chunk_by_mut(|a, b| window(a) == window(b)), threads, Vec::new, sort_window);
    sorted
}

fn counts_to_starts<'a>(counts: impl Iterator<Item = &'a mut usize>) {
    counts.fold(0, |start, count| start + std::mem::replace(count, start));
}

fn sort_window(spare: &mut Vec<Slot>, blocks: &mut [Slot]) {
    if blocks.len() < FEW {
        return blocks.sort_unstable_by_key(|block| block.address());
    }
    spare.resize(blocks.len(), Slot::default());
    copy_by_digit(blocks, spare, 0);
    copy_by_digit(spare, blocks, DIGIT_BITS);
}

/// Blocks with the same digit keep their order.
fn copy_by_digit(from: &[Slot], to: &mut [Slot], shift: u32) {
    let digit = |block: &Slot| (block.address() >> shift) as usize % (1 << DIGIT_BITS);
    let mut next = [0; 1 << DIGIT_BITS];
    from.iter().for_each(|block| next[digit(block)] += 1);
    counts_to_starts(next.iter_mut());
    for block in from {
        to[next[digit(block)]] = *block;
        next[digit(block)] += 1;
    }
}

#[cfg(test)]
mod tests {
    use tracer_common::ledger::Block;
    use xxhash_rust::xxh3::xxh3_64;

    use super::*;

    #[test]
    fn crowded_and_sparse_windows_come_out_as_from_a_plain_sort() {
        let address =
            |number: u64| xxh3_64(&number.to_le_bytes()) % if number.is_multiple_of(9) { 1 << 46 } else { 3 << 20 };
        let mut addresses: Vec<u64> = (0..30_000).map(address).collect();
        let blocks = addresses.iter().map(|&address| Slot::new(address, Block { size: address, site: 1 })).collect();
        addresses.sort_unstable();
        assert!(by_address(blocks, 2).iter().map(|block| block.block().size).eq(addresses));
    }
}
