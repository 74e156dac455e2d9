//! Live mappings as ranges, which `munmap` can shorten or split.

use std::collections::BTreeMap;

use tracer_common::event::{Event, Kind};
use tracer_common::tally::Context as _;

use super::Accounts;
use crate::capture::procfs::Mapping;

const PAGE: u64 = 4096;

pub struct Call<'a> {
    pub name: &'a str,
    pub arguments: [u64; 3],
    pub result: u64,
    /// Zero if what it maps is not to be counted.
    pub site: u64,
}

/// The end and the site, by the start. The end is the one asked for, not yet rounded up to a page.
#[derive(Default)]
pub struct Mappings(BTreeMap<u64, (u64, u64)>);

impl Mappings {
    pub fn apply(&mut self, accounts: &mut Accounts, call: &Call<'_>, maps: impl Fn() -> String) {
        let [first, second, third] = call.arguments;
        let failed = call.result as i64 == -1;
        let size = match call.name {
            "mmap" => second,
            "mremap" => third,
            // The call does not say how large the segment is. If it has been detached already, it counts for a page.
            "shmat" => maps()
                .lines()
                .filter_map(Mapping::parse)
                .find(|found| found.start == call.result)
                .map_or(PAGE, |found| found.end - found.start),
            "munmap" if !failed => return self.cut(accounts, first, second),
            "shmdt" if !failed => {
                return self.cut(accounts, first, self.0.get(&first).map_or(0, |(end, _)| end - first));
            }
            _ => return,
        };
        if failed {
            accounts.send(&Event::new(Kind::Failed, 0, call.site, [size, 0, 0, 0]));
            return;
        }
        if call.name == "mremap" {
            self.cut(accounts, first, second);
        }
        self.cut(accounts, call.result, size);
        if call.site != 0 {
            self.0.insert(call.result, (call.result.saturating_add(size), call.site));
            accounts.add(call.site, size, 1);
        }
    }

    fn cut(&mut self, accounts: &mut Accounts, start: u64, size: u64) {
        let Some(end) = size.checked_next_multiple_of(PAGE).and_then(|size| start.checked_add(size)) else { return };
        if size == 0 || !start.is_multiple_of(PAGE) {
            return;
        }
        let touched: Vec<_> = self
            .0
            .range(..end)
            .rev()
            .take_while(|(_, (to, _))| *to > start)
            .map(|(&from, &rest)| (from, rest))
            .collect();
        for (from, (to, site)) in touched {
            self.0.remove(&from);
            let pieces = [(from, start), (end, to)].into_iter().filter(|(from, to)| from < to);
            let left = pieces.map(|(from, to)| self.0.insert(from, (to, site))).count();
            accounts.remove(site, to.min(end) - from.max(start), u64::from(left == 0));
            if left == 2 {
                accounts.add(site, 0, 1);
            }
        }
    }
}
