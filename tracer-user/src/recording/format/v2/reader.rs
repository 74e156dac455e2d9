//! Reads version 2, and passes over what a newer leakrank has added to it.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use prost::Message as _;

use super::scans::ScanReader;
use super::site_id::SiteId;
use super::ticks::convert_to_hundredths;
use super::tree::{LOST, Tree};
use super::wire::{self, record::Body};
use crate::model::{AddedNames, Address, Allocator, Kind, Leaf, Process, Stack, StackEnd, StackTree, Topic};
use crate::recording::Update;
use crate::recording::format::assembler::Assembler;
use crate::recording::format::blocks::Blocks;
use crate::recording::format::code::CodeTable;

/// No header can allow deeper stacks. With no limit, a small file could make each of its sites as deep as its tree.
const DEEPEST_STACK: u32 = 4096;

/// A site that gets its stack once the tree is whole.
struct PendingSite {
    index: u32,
    /// The file's number for it.
    node: u32,
    /// Zero if the frames give it.
    id: u64,
    allocator: u16,
    kind: Kind,
    end: StackEnd,
}

struct Reader<'a> {
    assembler: Assembler,
    code: CodeTable<'a>,
    nodes: Tree,
    /// Until the end it has only the allocators.
    tree: StackTree,
    allocators: HashMap<Allocator, u16>,
    scans: ScanReader,
    sites: Vec<PendingSite>,
    /// The numbers of the sites whose kind this release does not know.
    foreign_sites: HashSet<u32>,
    /// Events that were lost to causes that this release does not know.
    otherwise_lost: u64,
    /// The number of the block before this one, and the highest of all that have been read.
    last_block: u64,
    highest_block: u64,
}

pub fn read(name: &str, blocks: &Blocks<'_>, added: &AddedNames) -> Process {
    let mut reader = Reader {
        assembler: Assembler::new(name),
        code: CodeTable::new(added),
        nodes: Tree::default(),
        tree: StackTree::default(),
        scans: ScanReader::default(),
        sites: Vec::new(),
        allocators: HashMap::default(),
        foreign_sites: HashSet::default(),
        otherwise_lost: 0,
        last_block: blocks.earlier as u64,
        highest_block: 0,
    };
    let damaged = blocks.unpack(|block| reader.block(block));
    reader.assembler.damaged += damaged;
    reader.note_what_is_unknown();
    let mut file = reader.with_stacks().finish();
    convert_to_hundredths(&mut file);
    file
}

/// Splits off the first record, which comes after its length.
pub(super) fn split_record(mut bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let length = prost::decode_length_delimiter(&mut bytes).ok()?;
    bytes.split_at_checked(length)
}

impl Reader<'_> {
    fn block(&mut self, mut rest: &[u8]) {
        while !rest.is_empty() && !self.assembler.file.unread.stopped {
            let Some((record, after)) = split_record(rest) else {
                self.assembler.damaged += rest.len();
                return;
            };
            match wire::Record::decode(record) {
                Ok(wire::Record { block, .. }) if !self.takes_block(block) => return,
                Ok(wire::Record { body: Some(body), .. }) => self.record(body, record.len()),
                Ok(wire::Record { body: None, required: true, .. }) => self.assembler.file.unread.stopped = true,
                Ok(wire::Record { body: None, required: false, .. }) => self.assembler.file.unread.records += 1,
                Err(_) => self.assembler.damaged += record.len(),
            }
            rest = after;
        }
    }

    /// Returns false for a block that comes too late, since what it says would count twice or undo later news.
    fn takes_block(&mut self, number: u64) -> bool {
        if number == 0 {
            return true;
        }
        self.assembler.is_out_of_order |= number - 1 != self.last_block;
        let is_new = self.highest_block < number;
        (self.last_block, self.highest_block) = (number, self.highest_block.max(number));
        is_new
    }

    fn record(&mut self, body: Body, bytes: usize) {
        match body {
            Body::Header(header) => match header.into_model() {
                Some(header) => self.assembler.file.header = header,
                None => self.assembler.damaged += bytes,
            },
            Body::Identity(identity) => {
                if wire::Engine::try_from(identity.engine).is_err() {
                    let text = "the engine is one that this leakrank does not know, and is shown as ebpf";
                    self.assembler.note(Topic::Advice, text.to_owned());
                }
                self.assembler.file.identity = identity.into_model();
            }
            Body::Module(module) => self.code.add_module(module.number, module.into_model()),
            Body::Frame(wire::Frame { number, module, offset, symbols }) => {
                let symbols = symbols.into_iter().map(wire::Symbol::into_model).collect();
                self.code.add_frame(number, Address { module, offset }, symbols);
            }
            Body::OutsideLoops(found) => {
                let calls = found.frames.into_iter().filter_map(|frame| self.code.call(frame));
                self.assembler.file.rhythm.outside_loops.extend(calls);
            }
            Body::Nodes(nodes) => self.nodes.add(&nodes),
            Body::Sites(sites) => self.add_sites(sites),
            Body::Readings(table) => self.apply_rows(table.updates()),
            Body::TimedReadings(table) => self.apply_rows(table.timed_updates()),
            Body::Beats(table) => self.apply_rows(table.updates()),
            Body::Idle(idle) => self.apply(Update::Idle(idle.from_tick..idle.to_tick), bytes),
            Body::Totals(table) => self.apply_rows(table.updates()),
            Body::LargerRequests(table) => self.apply_rows(table.updates()),
            Body::FailedRequests(wire::FailedRequests { site, size, count }) => {
                self.apply(Update::FailedRequests { site, size, count }, bytes);
            }
            Body::Progress(progress) => {
                let (progress, otherwise_lost) = progress.into_model();
                self.otherwise_lost = otherwise_lost;
                self.apply(Update::Progress(progress), bytes);
            }
            Body::Memory(sample) => self.apply(sample.into_update(), bytes),
            Body::SharedMappings(shared) => {
                let mappings = shared.mappings.into_iter().map(wire::SharedMapping::into_model).collect();
                self.apply(Update::SharedMappings(mappings), bytes);
            }
            Body::Root(root) => self.scans.add_root(root),
            Body::ScannedSites(table) => {
                self.scans.sites(&table).for_each(|(site, found)| self.assembler.add_scanned(site, found))
            }
            Body::Scan(scan) => self.assembler.add_scan(scan.into_model(), bytes),
            Body::SkippedScan(skipped) => match wire::Skipped::try_from(skipped.reason) {
                Ok(reason) => self.apply(Update::SkippedScan(reason.into()), bytes),
                Err(_) => self.assembler.file.unread.records += 1,
            },
            Body::Children(children) => self.apply(Update::Children(children.pids), bytes),
            Body::Slowdown(wire::Slowdown { percent }) => self.apply(Update::Slowdown { percent }, bytes),
            Body::TracerMemory(memory) => self.apply(Update::TracerMemory(memory.bytes), bytes),
            Body::Note(note) => self.apply(Update::Note(note.into_model()), bytes),
            Body::End(end) => self.apply(Update::End(end.into_model()), bytes),
        }
    }

    fn apply(&mut self, update: Update, bytes: usize) {
        if update.site().is_none_or(|site| !self.foreign_sites.contains(&site)) {
            self.assembler.apply(update, bytes);
        }
    }

    /// A row has no bytes of its own, so one that makes no sense counts for a single byte of damage.
    fn apply_rows(&mut self, rows: impl Iterator<Item = Update>) {
        rows.for_each(|update| self.apply(update, 1));
    }

    fn add_sites(&mut self, mut sites: wire::Sites) {
        let names = std::mem::take(&mut sites.allocator_names).into_iter().map(Allocator::named);
        let allocators: Vec<u16> = names.map(|name| self.tree.index_of(name, &mut self.allocators)).collect();
        for row in sites.rows() {
            let Some(kind) = row.kind else {
                self.foreign_sites.insert(row.number);
                continue;
            };
            self.sites.push(PendingSite {
                index: self.assembler.add_site(row.number, row.born),
                node: row.node,
                id: row.id.unwrap_or(0),
                allocator: allocators.get(row.allocator as usize).copied().unwrap_or(u16::MAX),
                kind,
                end: row.end,
            });
        }
    }

    fn with_stacks(self) -> Assembler {
        let Self { mut assembler, code, mut nodes, tree, sites, .. } = self;
        assembler.file.modules = code.modules();
        let (places, most_calls) =
            (code.builds_and_offsets(), assembler.file.header.max_depth.min(DEEPEST_STACK) as usize);
        let tree = Arc::new(StackTree { nodes: nodes.take_nodes(&code), frames: code.frames, most_calls, ..tree });
        let mut id = SiteId::default();
        for site in sites {
            let leaf = Leaf { node: nodes.index_of(site.node), allocator: site.allocator };
            let (mut path, mut end, mut has_hole) = (tree.path(leaf.node), site.end, false);
            id.start(site.kind);
            for node in path.by_ref().take(most_calls) {
                match places[node.frame as usize] {
                    Some((build_hash, offset)) => id.add_frame(build_hash, offset),
                    None if std::ptr::eq(node, &tree.nodes[LOST as usize]) => {
                        (end, has_hole) = (StackEnd::Broken, true)
                    }
                    None => has_hole = true,
                }
            }
            if path.next().is_some() {
                end = StackEnd::TooDeep;
            }
            // What damage has left of a stack must not be mistaken for another site.
            if has_hole {
                id.add_name(&format!("site {} of {}", site.index, assembler.file.name));
            }
            let id = if site.id == 0 { id.hash() } else { site.id };
            assembler.sites.set_stack(site.index, Stack::new(id, site.kind, end, &tree, leaf));
        }
        assembler
    }

    /// What may hide a leak is a gap, so that no check passes on it.
    fn note_what_is_unknown(&mut self) {
        let remedy = match &self.assembler.file.header.writer {
            Some(version) => format!("Read it with leakrank {version} or later"),
            None => "Read it with a newer leakrank".to_owned(),
        };
        let has_stopped = self.assembler.file.unread.stopped;
        let mut gap = |what: &str| self.assembler.note(Topic::Gap, format!("{what}. {remedy}"));
        if has_stopped {
            gap("reading stopped at a record that this leakrank does not know, and may not skip");
        }
        if !self.foreign_sites.is_empty() {
            let sites = crate::units::counted(self.foreign_sites.len() as u64, "sites");
            gap(&format!("the report leaves out {sites} of a kind that this leakrank does not know"));
        }
        if self.otherwise_lost != 0 {
            let events = crate::units::counted(self.otherwise_lost, "events");
            gap(&format!("{events} lost, for a reason that this leakrank does not know"));
        }
    }
}
