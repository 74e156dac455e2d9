//! Writes version 2.

use std::collections::hash_map::Entry;

use foldhash::{HashMap, HashSet};
use prost::Message as _;

use super::reader::split_record;
use super::scans::ScanWriter;
use super::site_id::SiteId;
use super::tables::{Rows, SiteRow};
use super::tree::{ROOT, TreeWriter};
use super::wire::{self, record::Body};
use crate::model::{Address, FreshScan, Header, Identity, Module, Scan, Symbol};
use crate::recording::format::blocks::{BLOCK_BYTES, Framer, Version};
use crate::recording::{NewSite, Update};

/// A block is closed at this many rows. Its columns then lie near enough for DEFLATE to see that one repeats another.
const BLOCK_ROWS: usize = 4096;

/// What the tracer knows of the code in a stack.
pub trait CodeSource {
    fn module(&self, number: u32) -> Option<Module>;
    /// The functions at an instruction, from the innermost inlined one outwards.
    fn symbols(&self, address: Address) -> &[Symbol];
}

/// Turns the news of one process into the bytes of its file.
pub struct Writer {
    framer: Framer,
    /// How many blocks have been closed.
    blocks: u64,
    program: Program,
    /// The open block has these three parts: modules and frames, the tables, and then all other records.
    code: Vec<u8>,
    rows: Rows,
    others: Vec<u8>,
}

/// What has been written of the program that the process now runs.
#[derive(Default)]
struct Program {
    /// The build hash of each module, by its number.
    modules: HashMap<u32, u64>,
    frames: HashMap<Address, WrittenFrame>,
    /// By the frame's number.
    addresses: Vec<Address>,
    /// The node of each site that has not been looked at for loops, by its number.
    site_nodes: Vec<u32>,
    /// The numbers of the frames that have been looked at, and whether each is outside any loop.
    outside_loops: HashMap<u32, bool>,
    tree: TreeWriter,
    /// Outermost first.
    last_stack: Vec<Address>,
    /// Of as many of those as later sites may lean on.
    last_nodes: Vec<StackNode>,
    id: SiteId,
    ids: HashSet<u64>,
    scans: ScanWriter,
    /// Some of its bytes have been dropped, on which later scans would build.
    has_hole: bool,
}

#[derive(Clone, Copy)]
struct WrittenFrame {
    number: u32,
    build_hash: u64,
}

struct StackNode {
    build_hash: u64,
    node: u32,
}

pub(super) fn append(block: &mut Vec<u8>, body: Body) {
    let record = wire::Record { body: Some(body), ..wire::Record::default() };
    record.encode_length_delimited(block).expect("a vector has room for any record");
}

/// The block with its number in its first record. Two messages in a row are read as one that has the fields of both.
fn with_number(block: &[u8], number: u64) -> Option<Vec<u8>> {
    let (first, others) = split_record(block)?;
    let field = wire::Record { block: number, ..wire::Record::default() }.encode_to_vec();
    let mut length = Vec::new();
    prost::encode_length_delimiter(field.len() + first.len(), &mut length).ok()?;
    Some([&length, &field, first, others].concat())
}

impl Default for Writer {
    fn default() -> Self {
        let framer = Framer::new(Version::Two);
        Self {
            framer,
            blocks: 0,
            program: Program::default(),
            code: Vec::new(),
            rows: Rows::default(),
            others: Vec::new(),
        }
    }
}

impl Writer {
    /// Starts a program, in place of any before it. These two records have a block to themselves.
    pub fn begin(&mut self, header: Header, identity: Identity) {
        self.close_block();
        self.framer.next_program();
        self.program = Program::default();
        append(&mut self.others, Body::Header(wire::Header::of(header)));
        append(&mut self.others, Body::Identity(wire::Identity::of(identity)));
        self.close_block();
    }

    pub fn add_site(&mut self, site: &NewSite, source: &impl CodeSource) {
        let node = self.node_of(site, source);
        let Program { last_stack, last_nodes, id, ids, site_nodes, .. } = &mut self.program;
        id.start(site.kind);
        last_stack
            .iter()
            .zip(&*last_nodes)
            .rev()
            .for_each(|(address, node)| id.add_frame(node.build_hash, address.offset));
        // Without the interpreter's frames, one stack often calls several of the allocator's functions. Which of them
        // comes first must not matter.
        let mut is_plain = !site.has_python || site.allocator == "malloc";
        if !is_plain {
            id.add_name(site.allocator);
        }
        // One call through a pointer can reach two of the allocator's functions.
        while !ids.insert(id.hash()) {
            id.add_name(site.allocator);
            is_plain = false;
        }
        let id = (!is_plain).then(|| id.hash());
        let NewSite { number, kind, end, born, .. } = *site;
        site_nodes.resize(site_nodes.len().max(number as usize + 1), ROOT);
        site_nodes[number as usize] = node;
        let allocator = self.rows.allocator(site.allocator);
        self.rows.sites.push(SiteRow { number, node, kind: Some(kind), allocator, end, born, id });
        self.close_block_if_full();
    }

    /// Makes the site's stack the last, and returns its node.
    fn node_of(&mut self, site: &NewSite, source: &impl CodeSource) -> u32 {
        let Program { last_stack, last_nodes, .. } = &mut self.program;
        last_stack.truncate(site.shared_frames);
        last_stack.extend(site.own_frames.iter().rev());
        last_nodes.truncate(site.shared_frames);
        let mut node = last_nodes.last().map_or(ROOT, |caller| caller.node);
        for depth in last_nodes.len()..last_stack.len() {
            let WrittenFrame { number, build_hash } = self.frame(self.program.last_stack[depth], source);
            node = self.program.tree.node(node, number);
            self.program.last_nodes.push(StackNode { build_hash, node });
        }
        node
    }

    /// Whether it has been written, so that its names will not be asked for.
    pub fn has_frame(&self, address: Address) -> bool {
        self.program.frames.contains_key(&address)
    }

    /// Writes the frame, and its module, if they are new.
    fn frame(&mut self, address: Address, source: &impl CodeSource) -> WrittenFrame {
        let Program { modules, frames, addresses, .. } = &mut self.program;
        *frames.entry(address).or_insert_with(|| {
            let Address { mut module, offset } = address;
            if let Entry::Vacant(unwritten) = modules.entry(module) {
                if let Some(found) = source.module(module) {
                    unwritten.insert(found.build_hash);
                    append(&mut self.code, Body::Module(wire::Module::of(module, found)));
                } else {
                    module = 0;
                }
            }
            let number = addresses.len() as u32;
            addresses.push(address);
            let symbols = source.symbols(address).iter().map(wire::Symbol::of).collect();
            append(&mut self.code, Body::Frame(wire::Frame { number, module, offset, symbols }));
            WrittenFrame { number, build_hash: modules.get(&module).copied().unwrap_or(0) }
        })
    }

    /// Writes which of a site's calls are outside any loop, from the innermost up to the first that is not. `is_in_loop`
    /// is asked once for each frame.
    pub fn look_for_loops(&mut self, site: u32, is_in_loop: impl Fn(Address) -> bool) {
        let Program { addresses, site_nodes, outside_loops, tree, .. } = &mut self.program;
        let mut frames = Vec::new();
        for frame in tree.frames(site_nodes.get_mut(site as usize).map_or(ROOT, |node| std::mem::replace(node, ROOT))) {
            let is_outside = *outside_loops.entry(frame).or_insert_with(|| {
                let is_outside = !is_in_loop(addresses[frame as usize]);
                frames.extend(is_outside.then_some(frame));
                is_outside
            });
            if !is_outside {
                break;
            }
        }
        if !frames.is_empty() {
            append(&mut self.others, Body::OutsideLoops(wire::OutsideLoops { frames }));
        }
    }

    /// `sites` has each site that has a live block.
    pub fn add_scan(&mut self, scan: Scan, sites: impl Iterator<Item = (u32, FreshScan)>) {
        if !self.program.has_hole {
            let mut scans = std::mem::take(&mut self.program.scans);
            scans.write(scan, sites, |record| {
                append(&mut self.others, record);
                self.close_block_if_full();
            });
            self.program.scans = scans;
        }
    }

    pub fn update(&mut self, update: Update) {
        let mut other = |body| append(&mut self.others, body);
        match update {
            Update::Reading { site, reading } => self.rows.readings.push((site, reading)),
            Update::TimedReading { site, reading } => self.rows.timed_readings.push((site, reading)),
            Update::Totals { site, totals } => self.rows.totals.push((site, totals)),
            Update::Beat { site, beat } => self.rows.beats.push((site, beat)),
            Update::Idle(ticks) => other(Body::Idle(wire::Idle { from_tick: ticks.start, to_tick: ticks.end })),
            Update::LargerRequest { site, size } => self.rows.larger_requests.push((site, size)),
            Update::FailedRequests { site, size, count } => {
                other(Body::FailedRequests(wire::FailedRequests { site, size, count }));
            }
            Update::Progress(progress) => other(Body::Progress(wire::Progress::of(progress))),
            Update::Memory(sample) => other(Body::Memory(wire::Memory::of(*sample))),
            Update::SharedMappings(mappings) => {
                let mappings = mappings.into_iter().map(wire::SharedMapping::of).collect();
                other(Body::SharedMappings(wire::SharedMappings { mappings }));
            }
            Update::SkippedScan(reason) => {
                other(Body::SkippedScan(wire::SkippedScan { reason: wire::Skipped::from(reason).into() }));
            }
            Update::Children(pids) => other(Body::Children(wire::Children { pids })),
            Update::TracerMemory(bytes) => other(Body::TracerMemory(wire::TracerMemory { bytes })),
            Update::Slowdown { percent } => other(Body::Slowdown(wire::Slowdown { percent })),
            Update::Note(note) => other(Body::Note(wire::Note::of(note))),
            Update::End(ending) => other(Body::End(wire::End::of(ending))),
        }
        self.close_block_if_full();
    }

    /// The bytes that have yet to be written. The caller removes those that it writes.
    pub fn bytes(&mut self) -> &mut Vec<u8> {
        self.close_block();
        &mut self.framer.ready
    }

    /// Drops the bytes that have yet to be written. Later sites do not lean on the frames that were among them.
    pub fn discard(&mut self) {
        self.bytes().clear();
        self.program.modules.clear();
        self.program.frames.clear();
        self.program.tree.forget();
        self.program.last_nodes.clear();
        self.program.has_hole = true;
    }

    /// Gives back the memory that later sites and scans would need. None may follow.
    pub fn forget_sites(&mut self) {
        self.close_block();
        self.program = Program::default();
    }

    fn close_block_if_full(&mut self) {
        let rows = self.rows.count() + self.program.tree.unwritten_rows();
        if rows >= BLOCK_ROWS || self.code.len() + self.others.len() >= BLOCK_BYTES {
            self.close_block();
        }
    }

    fn close_block(&mut self) {
        let mut block = std::mem::take(&mut self.code);
        let nodes = self.program.tree.take_unwritten().map(Body::Nodes);
        for table in nodes.into_iter().chain(std::mem::take(&mut self.rows).into_records()) {
            append(&mut block, table);
        }
        block.append(&mut self.others);
        if let Some(block) = with_number(&block, self.blocks + 1) {
            self.blocks += 1;
            self.framer.push(&block);
        }
    }
}
