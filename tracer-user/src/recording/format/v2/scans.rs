//! Pointer scans as messages, and back.

use std::collections::BTreeMap;
use std::hash::{BuildHasher as _, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use foldhash::HashMap;

use super::tables::cell;
use super::wire::{self, record::Body};
use crate::model::{Amount, FreshScan, Holder, Root, Scan, SiteScan};

/// Rows in one record, which keeps a record far smaller than a block may be.
const TABLE_ROWS: usize = 4096;

/// Writes each root once, and of each scan only the sites that have changed.
#[derive(Default)]
pub struct ScanWriter {
    /// Their numbers, from 1.
    roots: HashMap<Arc<Root>, u32>,
    /// A hash of what was last written of each site, by its number. The findings themselves take ten times the room.
    written: BTreeMap<u32, u64>,
}

impl ScanWriter {
    /// `sites` has each site that has a live block.
    pub fn write(&mut self, scan: Scan, sites: impl Iterator<Item = (u32, FreshScan)>, mut put: impl FnMut(Body)) {
        let (mut before, mut changed) = (std::mem::take(&mut self.written), Vec::new());
        let mut flush = |writer: &mut Self, rows: &[(u32, FreshScan)]| {
            let table = writer.table(rows, &mut put);
            put(Body::ScannedSites(table));
        };
        for (site, found) in sites {
            let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(&found);
            self.written.insert(site, hash);
            changed.extend((before.remove(&site) != Some(hash)).then_some((site, found)));
            if changed.len() == TABLE_ROWS {
                flush(self, &std::mem::take(&mut changed));
            }
        }
        changed.extend(before.into_keys().map(|site| (site, SiteScan::NOTHING)));
        changed.sort_unstable_by_key(|(site, _)| *site);
        changed.chunks(TABLE_ROWS).for_each(|rows| flush(self, rows));
        put(Body::Scan(wire::Scan::of(scan)));
    }

    /// Gives `put` the roots that are new.
    fn table(&mut self, rows: &[(u32, FreshScan)], put: &mut impl FnMut(Body)) -> wire::ScannedSites {
        let (mut table, mut last) = (wire::ScannedSites::default(), 0);
        for (site, SiteScan { held, lost, holder, lost_with }) in rows {
            table.site_step.push(i64::from(*site) - i64::from(std::mem::replace(&mut last, *site)));
            table.held_blocks.push(held.blocks);
            table.held_bytes.push(held.bytes);
            table.lost_blocks.push(lost.blocks);
            table.lost_bytes.push(lost.bytes);
            table.lost_with_distance.push(lost_with.map_or(0, |other| i64::from(other) - i64::from(*site)));
            table.root.push(holder.as_ref().map_or(0, |holder| self.number(&holder.root, put)));
            let through = holder.as_ref().map_or(&[][..], |holder| &holder.through);
            table.through_count.push(through.len() as u32);
            table.through.extend(through);
        }
        table
    }

    fn number(&mut self, root: &Arc<Root>, put: &mut impl FnMut(Body)) -> u32 {
        let number = self.roots.len() as u32 + 1;
        *self.roots.entry(root.clone()).or_insert_with(|| {
            let Root { kind, name, module, file, line } = Root::clone(root);
            let kind = wire::RootKind::from(kind).into();
            put(Body::Root(wire::Root { number, kind, name, module, file, line }));
            number
        })
    }
}

/// Keeps the roots that a file has numbered.
#[derive(Default)]
pub struct ScanReader {
    roots: HashMap<u32, Arc<Root>>,
}

impl ScanReader {
    /// What a root of a kind that this release does not know holds is read as held, by nothing that it can name.
    pub fn add_root(&mut self, wire::Root { number, kind, name, module, file, line }: wire::Root) {
        if let Ok(kind) = wire::RootKind::try_from(kind) {
            self.roots.insert(number, Arc::new(Root { kind: kind.into(), name, module, file, line }));
        }
    }

    pub fn sites(&self, table: &wire::ScannedSites) -> impl Iterator<Item = (u32, FreshScan)> {
        let (mut site, mut through) = (0u32, table.through.iter().copied());
        table.site_step.iter().enumerate().map(move |(row, &step)| {
            site = site.wrapping_add(step as u32);
            let through = through.by_ref().take(cell(&table.through_count, row) as usize).collect();
            let distance = cell(&table.lost_with_distance, row) as u32;
            let found = SiteScan {
                held: Amount { blocks: cell(&table.held_blocks, row), bytes: cell(&table.held_bytes, row) },
                lost: Amount { blocks: cell(&table.lost_blocks, row), bytes: cell(&table.lost_bytes, row) },
                holder: self.roots.get(&cell(&table.root, row)).map(|root| Holder { root: root.clone(), through }),
                lost_with: (distance != 0).then(|| site.wrapping_add(distance)),
            };
            (site, found)
        })
    }
}
