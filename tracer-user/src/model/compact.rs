//! Rows of counts in little room. A job can have a million sites, and nearly all have small counts.

/// Marks the first field of a row that does not fit its place. The rest of that field and the next are then its index.
const WIDE: u16 = 1 << 15;

/// Rows of two or more numbers. Most take 2 bytes for each.
#[derive(Debug, Default)]
pub struct CompactTable<const FIELDS: usize> {
    narrow: Vec<[u16; FIELDS]>,
    wide: Vec<[u64; FIELDS]>,
}

fn wide_index<const FIELDS: usize>(row: &[u16; FIELDS]) -> Option<usize> {
    (row[0] >= WIDE).then(|| usize::from(row[0] - WIDE) << u16::BITS | usize::from(row[1]))
}

impl<const FIELDS: usize> CompactTable<FIELDS> {
    pub fn push(&mut self, row: [u64; FIELDS]) {
        self.narrow.push([0; FIELDS]);
        self.set(self.narrow.len() - 1, row);
    }

    /// Gives back the memory of the narrow rows from `count` on.
    pub fn truncate(&mut self, count: usize) {
        self.narrow.truncate(count);
        self.narrow.shrink_to_fit();
    }

    #[inline(always)]
    pub fn get(&self, index: usize) -> [u64; FIELDS] {
        let narrow = &self.narrow[index];
        match wide_index(narrow) {
            Some(index) => self.wide[index],
            None => narrow.map(u64::from),
        }
    }

    pub fn set(&mut self, index: usize, row: [u64; FIELDS]) {
        let narrow = &mut self.narrow[index];
        if let Some(index) = wide_index(narrow) {
            self.wide[index] = row;
        } else if row[0] < WIDE.into() && row.iter().all(|&field| field <= u16::MAX.into()) {
            *narrow = row.map(|field| field as u16);
        } else {
            narrow[0] = WIDE | (self.wide.len() >> u16::BITS) as u16;
            narrow[1] = self.wide.len() as u16;
            self.wide.push(row);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_of_any_size_come_back_whole() {
        let values = [0, 1, 32_767, 32_768, 65_535, 65_536, 1 << 32, u64::MAX];
        let rows = values.iter().flat_map(|&first| values.map(|second| [first, second])).cycle().take(200_000);
        let mut table = CompactTable::default();
        rows.clone().for_each(|row| table.push(row));
        assert!(rows.clone().enumerate().all(|(index, row)| table.get(index) == row));
        rows.clone().skip(9).enumerate().for_each(|(index, row)| table.set(index, row));
        assert!(rows.skip(9).enumerate().all(|(index, row)| table.get(index) == row));
    }
}
