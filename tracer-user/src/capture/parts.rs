//! Lists that arrive in parts, as the frames of a new site do.

use foldhash::HashMap;

/// Several threads may each be sending one, but mostly a list's parts follow each other.
pub struct Parts<T> {
    /// The key of the list that had the last part. Zero is none.
    latest_key: u64,
    latest: Vec<T>,
    others: HashMap<u64, Vec<T>>,
}

impl<T> Default for Parts<T> {
    fn default() -> Self {
        Self { latest_key: 0, latest: Vec::new(), others: HashMap::default() }
    }
}

impl<T: Copy + Default> Parts<T> {
    /// Writes `part` into the list of `key`, after so many items.
    pub fn add(&mut self, key: u64, first: usize, part: &[T]) {
        self.turn_to(key);
        write_at(&mut self.latest, first, part);
    }

    /// The list of `key`, which is then forgotten. Empty if no part of it has come.
    pub fn take(&mut self, key: u64) -> &[T] {
        self.turn_to(key);
        self.latest_key = 0;
        &self.latest
    }

    fn turn_to(&mut self, key: u64) {
        let before = std::mem::replace(&mut self.latest_key, key);
        if before == key && key != 0 {
            return;
        }
        if before != 0 {
            self.others.insert(before, self.latest.clone());
        }
        self.latest.clear();
        self.latest.extend(self.others.remove(&key).unwrap_or_default());
    }
}

pub fn write_at<T: Copy + Default>(all: &mut Vec<T>, first: usize, part: &[T]) {
    all.resize(all.len().max(first + part.len()), T::default());
    all[first..first + part.len()].copy_from_slice(part);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_that_arrive_in_turns_stay_apart_and_are_taken_once() {
        let mut parts = Parts::default();
        for (key, first, part) in [(1, 0, b"ab"), (2, 0, b"xy"), (1, 2, b"cd"), (1, 0, b"ab")] {
            parts.add(key, first, part);
        }
        assert_eq!([2, 1, 1, 3].map(|key| parts.take(key).to_vec()), [&b"xy"[..], b"abcd", b"", b""]);
    }
}
