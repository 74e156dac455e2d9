//! Says in version 2 what synthetic records of version 1 say, so that one generator serves both versions.

use std::collections::HashMap;

use leakrank::recording::{Ending, Identity, Moment, Reading, Record, Totals};

use super::Block;
use super::wire::{self, record::Body};

/// Each list of records becomes a block. Only the fields that the generators set are carried over.
pub fn translate(blocks: &[Vec<Record<'_>>]) -> Vec<Block> {
    let mut tree = HashMap::new();
    let mut translated = Vec::new();
    for records in blocks {
        let nodes = wire::Nodes { first: tree.len() as u32 + 1, ..wire::Nodes::default() };
        let mut block = Translation { nodes, ..Translation::default() };
        records.iter().for_each(|record| block.add(record, &mut tree));
        translated.push(block.finish());
    }
    translated
}

/// By a frame and its caller's node, the frame's own node.
type Tree = HashMap<(u32, u32), u32>;

/// One block. Its `_step` columns hold whole values until it is finished.
#[derive(Default)]
struct Translation {
    block: Block,
    nodes: wire::Nodes,
    sites: wire::Sites,
    readings: wire::Readings,
    totals: wire::Totals,
    larger: wire::LargerRequests,
    end: Option<wire::End>,
}

impl Translation {
    fn add(&mut self, record: &Record<'_>, tree: &mut Tree) {
        match record {
            Record::Identity(identity) => self.add_identity(identity),
            Record::Module { number, path } => {
                let module = wire::Module { number: *number, path: path.to_string(), ..wire::Module::default() };
                self.block.push(Body::Module(module));
            }
            &Record::Frame { number, module, offset, ref symbols } => {
                let symbols = symbols.iter().map(|each| wire::Symbol {
                    name: each.name.to_string(),
                    file: each.file.to_string(),
                    line: each.line,
                });
                self.block.push(Body::Frame(wire::Frame { number, module, offset, symbols: symbols.collect() }));
            }
            Record::Site { number, id, kind, allocator, frames, end, born } => {
                let node = frames.iter().rev().fold(0, |caller, &frame| self.node(frame, caller, tree));
                let (tick, iteration) = columns_of(*born);
                let sites = &mut self.sites;
                sites.site_step.push((*number).into());
                sites.node_step.push(node.into());
                sites.kind.push(*kind as i32);
                sites.end.push(*end as i32);
                sites.tick.push(tick);
                sites.iteration.push(iteration);
                sites.id.push(*id);
                if sites.allocator_names.last().is_none_or(|last| last != allocator) {
                    sites.allocator_names.push(allocator.to_string());
                }
                sites.allocator.push(sites.allocator_names.len() as u32 - 1);
            }
            Record::Reading { site, reading } => add_reading(&mut self.readings, *site, reading),
            Record::Totals { site, totals } => add_totals(&mut self.totals, *site, totals),
            Record::Grew { site, size } => {
                self.larger.site_step.push((*site).into());
                self.larger.size.push(*size);
            }
            &Record::Failed { site, size, count } => {
                self.block.push(Body::FailedRequests(wire::FailedRequests { site, size, count }));
            }
            Record::Progress(progress) => self.block.push(Body::Progress(wire::Progress {
                ticks: progress.ticks,
                iterations: progress.iterations,
                first_iteration_tick: progress.first_iteration_tick,
                peak_heap: progress.peak_heap,
                in_mpi: progress.in_mpi,
                finalized: progress.finalized,
                ..wire::Progress::default()
            })),
            Record::Memory(sample) => {
                let (tick, iteration) = columns_of(sample.at);
                self.block.push(Body::Memory(wire::Memory {
                    uptime: sample.uptime,
                    tick,
                    iteration,
                    heap: sample.heap,
                    rss: sample.rss,
                    pss: sample.pss,
                    regions: sample.regions.map(|_| wire::Regions::default()),
                    ..wire::Memory::default()
                }));
            }
            &Record::End(Ending::Exited(status)) => self.end(wire::end::How::ExitStatus(status)),
            &Record::End(Ending::Killed(signal)) => self.end(wire::end::How::Signal(signal)),
            Record::End(_) | Record::Shared(_) | Record::Note(_) => panic!("no generator makes {record:?}"),
        }
    }

    fn add_identity(&mut self, identity: &Identity) {
        self.block.push(Body::Header(wire::Header {
            writer: "0.1.0".to_owned(),
            architecture: "x86_64".to_owned(),
            tick_micros: 10_000,
            exact_steps: 1024,
            max_depth: 256,
            ..wire::Header::default()
        }));
        self.block.push(Body::Identity(wire::Identity {
            host: identity.host.clone(),
            pid: identity.pid,
            started: identity.started,
            executable: identity.executable.clone(),
            rank: identity.rank.clone().map(|claim| wire::RankClaim {
                launcher: claim.launcher,
                rank: claim.rank,
                size: claim.size,
                world: claim.world,
            }),
            sample_bytes: identity.sample,
            host_memory: identity.host_memory,
            ..wire::Identity::default()
        }));
    }

    fn node(&mut self, frame: u32, caller: u32, tree: &mut Tree) -> u32 {
        let next = tree.len() as u32 + 1;
        *tree.entry((frame, caller)).or_insert_with(|| {
            self.nodes.frame.push(frame);
            self.nodes.caller_distance.push(if caller == 0 { 0 } else { next - caller });
            next
        })
    }

    fn end(&mut self, how: wire::end::How) {
        self.end = Some(wire::End { how: Some(how) });
    }

    fn finish(mut self) -> Block {
        let live = self.totals.live.get_or_insert_default();
        let sites = &mut self.sites;
        for column in [
            &mut sites.site_step,
            &mut sites.node_step,
            &mut self.readings.site_step,
            &mut live.site_step,
            &mut self.larger.site_step,
        ] {
            (1..column.len()).rev().for_each(|row| column[row] -= column[row - 1]);
        }
        let tables = [
            Body::Nodes(self.nodes),
            Body::Sites(self.sites),
            Body::Readings(self.readings),
            Body::Totals(self.totals),
            Body::LargerRequests(self.larger),
        ];
        tables.into_iter().chain(self.end.map(Body::End)).for_each(|body| self.block.push(body));
        self.block
    }
}

/// The tick and the iteration.
fn columns_of(moment: Moment) -> (u64, u64) {
    match moment {
        Moment::Tick(tick) => (tick, 0),
        Moment::Iteration(iteration) => (0, iteration),
    }
}

fn add_reading(table: &mut wire::Readings, site: u32, reading: &Reading) {
    let (tick, iteration) = columns_of(reading.at);
    table.site_step.push(site.into());
    table.tick.push(tick);
    table.iteration.push(iteration);
    table.bytes.push(reading.bytes);
    table.blocks.push(reading.blocks);
    table.floor.push(reading.floor);
}

fn add_totals(table: &mut wire::Totals, site: u32, totals: &Totals) {
    add_reading(table.live.get_or_insert_default(), site, &totals.live);
    table.peak_bytes.push(totals.peak_bytes);
    table.at_heap_peak.push(totals.at_heap_peak);
    table.allocations.push(totals.allocations);
    table.allocated_bytes.push(totals.allocated_bytes);
    table.smallest.push(totals.smallest);
}
