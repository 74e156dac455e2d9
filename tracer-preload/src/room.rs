//! Memory for the tables that grow with the sites.

pub trait Room {
    /// Maps zeroes for the life of the process. A forked child does not get them.
    fn map(&self, bytes: u64) -> Option<u64>;
    /// So many bytes of those have come into use.
    fn count_resident(&self, bytes: u64);
}
