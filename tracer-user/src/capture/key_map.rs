//! A number for each of a million sites, by the engine's key.

use foldhash::HashMap;

/// A key is kept in halves, which spares each entry four bytes of padding.
#[derive(Default)]
pub struct KeyMap(HashMap<[u32; 2], u32>);

fn halves(key: u64) -> [u32; 2] {
    zerocopy::transmute!(key)
}

impl KeyMap {
    pub fn get(&self, key: u64) -> Option<u32> {
        self.0.get(&halves(key)).copied()
    }

    pub fn insert(&mut self, key: u64, number: u32) {
        self.0.insert(halves(key), number);
    }
}
