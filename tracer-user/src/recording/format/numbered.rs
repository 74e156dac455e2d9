//! A table of what a file has numbered.

use foldhash::HashMap;

/// A sound file counts from 0 with no gaps, so a value's number is its index. A damaged one may use any number, which
/// must not decide how much memory is taken.
pub struct Numbered<T> {
    values: Vec<T>,
    /// So many came before any gap.
    in_order: u32,
    after_a_gap: HashMap<u32, u32>,
}

impl<T> Default for Numbered<T> {
    fn default() -> Self {
        Self { values: Vec::new(), in_order: 0, after_a_gap: HashMap::default() }
    }
}

impl<T> Numbered<T> {
    /// Values are indexed in the order in which their numbers first came.
    pub fn index_of(&self, number: u32) -> Option<u32> {
        if number < self.in_order { Some(number) } else { self.after_a_gap.get(&number).copied() }
    }

    pub fn get(&self, number: u32) -> Option<&T> {
        self.values.get(self.index_of(number)? as usize)
    }

    pub fn values(&self) -> &[T] {
        &self.values
    }

    /// Takes the values out. Their numbers still give their indexes.
    pub fn take_values(&mut self) -> Vec<T> {
        std::mem::take(&mut self.values)
    }

    /// Replaces any value of the same number.
    pub fn insert(&mut self, number: u32, value: T) {
        if let Some(index) = self.index_of(number) {
            self.values[index as usize] = value;
            return;
        }
        if number == self.in_order && self.after_a_gap.is_empty() {
            self.in_order += 1;
        } else {
            self.after_a_gap.insert(number, self.values.len() as u32);
        }
        self.values.push(value);
    }
}
