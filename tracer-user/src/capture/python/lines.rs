//! From an instruction to its line, by the three kinds of table that code objects have had.

use tracer_common::python::MOST_BYTES;

/// The line of the instruction at `offset` bytes, in Python 3.`minor`. `None` if it has none, or the table ends first.
pub fn line(minor: u8, table: &[u8], first_line: u32, offset: u64) -> Option<u32> {
    let distance = match minor {
        ..=9 => by_starts(table, offset),
        10 => by_ranges(table, offset),
        _ => by_locations(table, offset),
    };
    u32::try_from(i64::from(first_line) + distance?).ok()
}

/// Each pair is the distance in bytes to where a line starts, and in lines.
fn by_starts(table: &[u8], offset: u64) -> Option<i64> {
    let (mut start, mut distance) = (0, 0);
    for &[bytes, lines] in table.as_chunks().0 {
        start += u64::from(bytes);
        if start > offset {
            return Some(distance);
        }
        distance += i64::from(lines as i8);
    }
    // The last line runs to the end, unless that is only the end of what was read.
    ((table.len() as u64) < MOST_BYTES).then_some(distance)
}

/// Each pair is the length of a range in bytes, and the distance to its line.
fn by_ranges(table: &[u8], offset: u64) -> Option<i64> {
    const NO_LINE: i8 = -128;
    let (mut end, mut distance) = (0, 0);
    for &[bytes, lines] in table.as_chunks().0 {
        let lines = Some(lines as i8).filter(|&lines| lines != NO_LINE);
        end += u64::from(bytes);
        distance += i64::from(lines.unwrap_or(0));
        if end > offset {
            return lines.map(|_| distance);
        }
    }
    None
}

/// Each entry starts with the only byte whose top bit is set. That has its form, and its length in instructions less one.
fn by_locations(table: &[u8], offset: u64) -> Option<i64> {
    const NO_LINE: u8 = 15;
    let (mut end, mut distance) = (0, 0);
    for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
        let form = entry[0] >> 3 & 15;
        end += 2 * (u64::from(entry[0] & 7) + 1);
        distance += match form {
            10..=12 => i64::from(form - 10),
            13 | 14 => signed_number(&entry[1..])?,
            _ => 0,
        };
        if end > offset {
            return (form != NO_LINE).then_some(distance);
        }
    }
    None
}

/// Six bits at a time, the lowest first, with a seventh that says that more follow. The lowest of all is the sign.
fn signed_number(bytes: &[u8]) -> Option<i64> {
    const LONGEST: usize = 6;
    let last = bytes.iter().take(LONGEST).position(|byte| byte & 0x40 == 0)?;
    let number = bytes[..=last].iter().rev().fold(0, |number, byte| number << 6 | i64::from(byte & 0x3f));
    Some(if number & 1 == 0 { number >> 1 } else { -(number >> 1) })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines<const N: usize>(minor: u8, table: &[u8], offsets: [u64; N]) -> [Option<u32>; N] {
        offsets.map(|offset| line(minor, table, 100, offset))
    }

    #[test]
    fn lines_start_where_the_oldest_table_says_and_can_go_back() {
        assert_eq!(lines(9, &[0, 1, 4, 127, 0, 3, 6, 0xfe], [2, 4, 8, 99]), [101, 231, 231, 229].map(Some));
    }

    #[test]
    fn a_range_may_have_no_line() {
        let table = [4, 1, 2, 0x80, 0, 127, 2, 3];
        assert_eq!(lines(10, &table, [2, 4, 6, 8]), [Some(101), None, Some(231), None]);
    }

    #[test]
    fn each_form_of_location_moves_the_line_in_its_own_way() {
        let entry = |form: u8, instructions: u8| 0x80 | form << 3 | (instructions - 1);
        let far = [entry(14, 1), 0x48, 3, 0, 1, 2];
        let table = [&[entry(3, 2), 5][..], &[entry(12, 1), 4, 9], &[entry(15, 1)], &far, &[entry(13, 1), 7]].concat();
        assert_eq!(lines(11, &table, [2, 4, 6, 8, 10, 12]), [Some(100), Some(102), None, Some(202), Some(199), None]);
    }
}
