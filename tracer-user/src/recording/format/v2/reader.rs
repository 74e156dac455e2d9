//! Reads version 2, and passes over what a newer leakrank has added to it.

use foldhash::HashSet;
use prost::Message as _;

use super::scans::ScanReader;
use super::site_id::SiteId;
use super::ticks::convert_to_hundredths;
use super::tree::Tree;
use super::wire::{self, record::Body};
use crate::recording::format::assembler::Assembler;
use crate::recording::format::blocks::Blocks;
use crate::recording::format::stacks::{CodeTable, SharedStacks};
use crate::recording::{Address, Kind, ProcessFile, Stack, StackEnd, Topic, Update};

/// No header can allow deeper stacks. With no limit, a small file could make each of its sites as deep as its tree.
const DEEPEST_STACK: u32 = 4096;

/// A site whose stack is built once the whole file has been read, since later records may rename its frames.
struct PendingSite {
    number: u32,
    node: u32,
    /// Zero if the frames give it.
    id: u64,
    /// An index into [`Reader::allocators`].
    allocator: u32,
    kind: Kind,
    end: StackEnd,
}

struct Reader {
    assembler: Assembler,
    code: CodeTable,
    tree: Tree,
    scans: ScanReader,
    sites: Vec<PendingSite>,
    allocators: Vec<String>,
    /// The numbers of the sites whose kind this release does not know.
    foreign_sites: HashSet<u32>,
    /// Events that were lost to causes that this release does not know.
    otherwise_lost: u64,
    /// The number of the block before this one, and the highest of all that have been read.
    last_block: u64,
    highest_block: u64,
}

pub fn read(name: &str, blocks: &Blocks<'_>, stacks: &SharedStacks) -> ProcessFile {
    let mut reader = Reader {
        assembler: Assembler::new(name),
        code: CodeTable::default(),
        tree: Tree::default(),
        scans: ScanReader::default(),
        sites: Vec::new(),
        allocators: Vec::new(),
        foreign_sites: HashSet::default(),
        otherwise_lost: 0,
        last_block: blocks.earlier as u64,
        highest_block: 0,
    };
    let damaged = blocks.unpack(|block| reader.block(block));
    reader.assembler.damaged += damaged;
    reader.code.rename(&stacks.added);
    reader.build_stacks(stacks);
    reader.note_what_is_unknown();

    let mut file = ProcessFile { modules: reader.code.into_modules(), ..reader.assembler.finish() };
    convert_to_hundredths(&mut file);
    file
}

/// Splits off the first record, which comes after its length.
pub(super) fn split_record(mut bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let length = prost::decode_length_delimiter(&mut bytes).ok()?;
    bytes.split_at_checked(length)
}

impl Reader {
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
            Body::Nodes(nodes) => self.tree.add(&nodes),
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
            Body::ScannedSites(table) => self.scans.add_sites(&table),
            Body::Scan(scan) => {
                let update = self.scans.finish(scan);
                self.apply(update, bytes);
            }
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

    fn add_sites(&mut self, sites: wire::Sites) {
        let first_name = self.allocators.len() as u32;
        for row in sites.rows() {
            let Some(kind) = row.kind else {
                self.foreign_sites.insert(row.number);
                continue;
            };
            self.assembler.site(row.number).born = row.born;
            let allocator = first_name.saturating_add(row.allocator);
            let id = row.id.unwrap_or(0);
            self.sites.push(PendingSite { number: row.number, node: row.node, id, allocator, kind, end: row.end });
        }
        self.allocators.extend(sites.allocator_names);
    }

    fn build_stacks(&mut self, stacks: &SharedStacks) {
        let mut sites = std::mem::take(&mut self.sites);
        let tree = std::mem::take(&mut self.tree);
        let depth = self.assembler.file.header.max_depth.min(DEEPEST_STACK) as usize;
        // The ids need no lock, so other files are read meanwhile.
        let mut scratch = SiteId::default();
        for site in sites.iter_mut().filter(|site| site.id == 0) {
            site.id = self.id_of(site, tree.frames(site.node).take(depth), &mut scratch);
        }
        let is_sound = self.assembler.is_sound();
        let mut known = stacks.lock();
        for site in sites {
            self.assembler.site(site.number).stack = known.stack(site.id, is_sound, |known| {
                let mut numbers: Vec<Option<u32>> = tree.frames(site.node).take(depth + 1).collect();
                let end = match numbers.last() {
                    _ if numbers.len() > depth => StackEnd::TooDeep,
                    Some(None) => StackEnd::Broken,
                    _ => site.end,
                };
                numbers.truncate(depth);
                let frames = self.code.expand(numbers.into_iter(), known);
                Stack {
                    id: site.id,
                    kind: site.kind,
                    allocator: self.allocators.get(site.allocator as usize).cloned().unwrap_or_default(),
                    frames,
                    end,
                }
            });
        }
    }

    fn id_of(&self, site: &PendingSite, frames: impl Iterator<Item = Option<u32>>, id: &mut SiteId) -> u64 {
        id.start(site.kind);
        for frame in frames {
            let Some((build_hash, offset)) = frame.and_then(|frame| self.code.build_and_offset(frame)) else {
                // Damage has taken part of the stack. What is left of it must not be mistaken for another site.
                id.add_name(&format!("site {} of {}", site.number, self.assembler.file.name));
                break;
            };
            id.add_frame(build_hash, offset);
        }
        id.hash()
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
