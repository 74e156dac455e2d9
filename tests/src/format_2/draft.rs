//! Puts a synthetic file together, row by row.

use std::collections::HashMap;

use leakrank::model::{Moment, Reading, Totals};

use super::Block;
use super::wire::{self, record::Body};

/// A file that is being made.
#[derive(Default)]
pub struct Draft {
    blocks: Vec<Block>,
    open: OpenBlock,
    /// By a frame and its caller's node, the frame's own node.
    tree: HashMap<(u32, u32), u32>,
}

/// Its `_step` columns hold whole values until it is closed.
#[derive(Default)]
struct OpenBlock {
    block: Block,
    nodes: wire::Nodes,
    sites: wire::Sites,
    readings: wire::Readings,
    totals: wire::Totals,
}

impl Draft {
    /// Starts the file of a process.
    pub fn of(identity: wire::Identity) -> Self {
        let mut draft = Self::default();
        draft.push(Body::Header(wire::Header {
            writer: "0.1.0".to_owned(),
            architecture: "x86_64".to_owned(),
            tick_micros: 10_000,
            exact_steps: 1024,
            max_depth: 256,
            ..wire::Header::default()
        }));
        draft.push(Body::Identity(identity));
        draft
    }

    /// Adds a record that is no table of sites.
    pub fn push(&mut self, body: Body) {
        self.open.block.push(body);
    }

    /// Adds a site that calls `malloc`. Its frames are innermost first.
    pub fn add_site(&mut self, number: u32, id: u64, frames: &[u32], born: Moment) {
        let node = frames.iter().rev().fold(0, |caller, &frame| self.node(frame, caller));
        let (sites, (tick, iteration)) = (&mut self.open.sites, columns_of(born));
        sites.site_step.push(number.into());
        sites.node_step.push(node.into());
        sites.end.push(wire::StackEnd::Complete.into());
        sites.tick.push(tick);
        sites.iteration.push(iteration);
        sites.id.push(id);
        sites.allocator_names = vec!["malloc".to_owned()];
    }

    fn node(&mut self, frame: u32, caller: u32) -> u32 {
        let (next, nodes) = (self.tree.len() as u32 + 1, &mut self.open.nodes);
        *self.tree.entry((frame, caller)).or_insert_with(|| {
            nodes.first = next - nodes.frame.len() as u32;
            nodes.frame.push(frame);
            nodes.caller_distance.push(if caller == 0 { 0 } else { next - caller });
            next
        })
    }

    /// Adds what a site held at a boundary.
    pub fn add_reading(&mut self, site: u32, reading: Reading) {
        add_row(&mut self.open.readings, site, reading);
    }

    /// Adds a site's counters.
    pub fn add_totals(&mut self, site: u32, totals: Totals) {
        let table = &mut self.open.totals;
        add_row(table.live.get_or_insert_default(), site, totals.live);
        table.peak_bytes.push(totals.peak_bytes);
        table.at_heap_peak.push(totals.at_heap_peak);
        table.allocations.push(totals.allocations);
        table.allocated_bytes.push(totals.allocated_bytes);
        table.smallest.push(totals.smallest);
    }

    /// Closes the block, as a tracer does once a second.
    pub fn flush(&mut self) {
        let OpenBlock { mut block, nodes, mut sites, mut readings, mut totals } = std::mem::take(&mut self.open);
        let live = totals.live.get_or_insert_default();
        for column in [&mut sites.site_step, &mut sites.node_step, &mut readings.site_step, &mut live.site_step] {
            (1..column.len()).rev().for_each(|row| column[row] -= column[row - 1]);
        }
        for table in [Body::Nodes(nodes), Body::Sites(sites), Body::Readings(readings), Body::Totals(totals)] {
            block.push(table);
        }
        self.blocks.push(block);
    }

    /// The bytes of the file, once the process has ended in this way.
    pub fn finish(mut self, how: wire::end::How) -> Vec<u8> {
        self.flush();
        let last = self.blocks.len() - 1;
        self.blocks[last].push(Body::End(wire::End { how: Some(how) }));
        super::pack(&self.blocks)
    }
}

/// The tick and the iteration.
pub fn columns_of(moment: Moment) -> (u64, u64) {
    match moment {
        Moment::Tick(tick) => (tick, 0),
        Moment::Iteration(iteration) => (0, iteration),
    }
}

fn add_row(table: &mut wire::Readings, site: u32, reading: Reading) {
    let (tick, iteration) = columns_of(reading.at);
    table.site_step.push(site.into());
    table.tick.push(tick);
    table.iteration.push(iteration);
    table.bytes.push(reading.bytes);
    table.blocks.push(reading.blocks);
    table.floor.push(reading.floor);
}
