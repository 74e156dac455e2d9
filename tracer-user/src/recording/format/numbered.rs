//! A table of what a file has numbered.

use foldhash::HashMap;

/// A sound file counts from 0 with no gaps, so its values lie in an array. A damaged one may use any number, which
/// must not decide how much memory is taken.
pub struct Numbered<T> {
    in_order: Vec<T>,
    after_a_gap: HashMap<u32, T>,
}

impl<T> Default for Numbered<T> {
    fn default() -> Self {
        Self { in_order: Vec::new(), after_a_gap: HashMap::default() }
    }
}

impl<T> Numbered<T> {
    pub fn get(&self, number: u32) -> Option<&T> {
        self.in_order.get(number as usize).or_else(|| self.after_a_gap.get(&number))
    }

    /// In no order.
    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.in_order.iter_mut().chain(self.after_a_gap.values_mut())
    }

    /// Replaces any value of the same number.
    pub fn insert(&mut self, number: u32, value: T) {
        if number as usize == self.in_order.len() {
            self.in_order.push(value);
        } else if let Some(old) = self.in_order.get_mut(number as usize) {
            *old = value;
        } else {
            self.after_a_gap.insert(number, value);
        }
    }
}
