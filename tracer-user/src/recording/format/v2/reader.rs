//! Reads version 2, and passes over what a newer leakrank has added to it.

use std::rc::Rc;

use foldhash::HashSet;
use prost::Message as _;

use super::site_id::SiteId;
use super::ticks::convert_to_hundredths;
use super::tree::Tree;
use super::wire::{self, record::Body};
use crate::recording::format::assembler::Assembler;
use crate::recording::format::blocks::Blocks;
use crate::recording::format::stacks::{CodeTable, SharedStacks};
use crate::recording::{Address, Header, Kind, Module, ProcessFile, Stack, StackEnd, Topic, Unread, Update};

/// No header can allow deeper stacks. With no limit, a small file could make each of its sites as deep as its tree.
const DEEPEST_STACK: u32 = 4096;

/// A site whose stack is built once the whole file has been read, since later records may rename its frames.
struct PendingSite {
    number: u32,
    node: u32,
    /// Zero if the frames give it.
    id: u64,
    allocator: Rc<str>,
    kind: Kind,
    end: StackEnd,
}

struct Reader {
    assembler: Assembler,
    header: Header,
    code: CodeTable,
    tree: Tree,
    sites: Vec<PendingSite>,
    allocators: HashSet<Rc<str>>,
    unread: Unread,
    /// The numbers of the sites whose kind this release does not know.
    foreign_sites: HashSet<u32>,
    /// Events that were lost to causes that this release does not know.
    otherwise_lost: u64,
}

pub fn read(name: &str, blocks: &Blocks<'_>, stacks: &SharedStacks) -> ProcessFile {
    let mut reader = Reader {
        assembler: Assembler::new(name),
        header: Header::of_version_1(name),
        code: CodeTable::default(),
        tree: Tree::default(),
        sites: Vec::new(),
        allocators: HashSet::default(),
        unread: Unread::default(),
        foreign_sites: HashSet::default(),
        otherwise_lost: 0,
    };
    let damaged = blocks.unpack(|block| reader.block(block));
    reader.assembler.damaged += damaged;
    reader.build_stacks(stacks);
    reader.note_what_is_unknown();

    let mut process = reader.assembler.finish();
    convert_to_hundredths(&mut process, reader.header.clock);
    ProcessFile { header: reader.header, process, modules: reader.code.into_modules(), unread: reader.unread }
}

/// Splits off the first record, which comes after its length.
fn split_record(mut bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let length = prost::decode_length_delimiter(&mut bytes).ok()?;
    bytes.split_at_checked(length)
}

impl Reader {
    fn block(&mut self, mut rest: &[u8]) {
        while !rest.is_empty() && !self.unread.stopped {
            let Some((record, after)) = split_record(rest) else {
                self.assembler.damaged += rest.len();
                return;
            };
            match wire::Record::decode(record) {
                Ok(wire::Record { body: Some(body), .. }) => self.record(body, record.len()),
                Ok(wire::Record { body: None, required: true }) => self.unread.stopped = true,
                Ok(wire::Record { body: None, required: false }) => self.unread.records += 1,
                Err(_) => self.assembler.damaged += record.len(),
            }
            rest = after;
        }
    }

    fn record(&mut self, body: Body, bytes: usize) {
        match body {
            Body::Header(header) => match header.into_model() {
                Some(header) => self.header = header,
                None => self.assembler.damaged += bytes,
            },
            Body::Identity(identity) => {
                if wire::Engine::try_from(identity.engine).is_err() {
                    let text = "the engine is one that this leakrank does not know, and is shown as ebpf";
                    self.assembler.note(Topic::Advice, text.to_owned());
                }
                self.assembler.process.identity = identity.into_model();
            }
            Body::Module(wire::Module { number, path, build_id, build_hash }) => {
                let build_id = (!build_id.is_empty()).then_some(build_id);
                self.code.add_module(number, Module { path, build_id, build_hash });
            }
            Body::Frame(wire::Frame { number, module, offset, symbols }) => {
                let symbols = symbols.into_iter().map(wire::Symbol::into_model).collect();
                self.code.add_frame(number, Address { module, offset }, symbols);
            }
            Body::Nodes(nodes) => self.tree.add(&nodes),
            Body::Sites(sites) => self.add_sites(&sites),
            Body::Readings(table) => self.apply_rows(table.updates()),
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
            Body::Memory(sample) => self.apply(Update::Memory(Box::new(sample.into_model())), bytes),
            Body::SharedMappings(shared) => {
                let mappings = shared.mappings.into_iter().map(wire::SharedMapping::into_model).collect();
                self.apply(Update::SharedMappings(mappings), bytes);
            }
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

    fn add_sites(&mut self, sites: &wire::Sites) {
        for row in sites.rows() {
            let Some(kind) = row.kind else {
                self.foreign_sites.insert(row.number);
                continue;
            };
            self.assembler.site(row.number).born = row.born;
            let allocator = self.allocators.get(row.allocator).cloned().unwrap_or_else(|| {
                let name: Rc<str> = row.allocator.into();
                self.allocators.insert(name.clone());
                name
            });
            let id = row.id.unwrap_or(0);
            self.sites.push(PendingSite { number: row.number, node: row.node, id, allocator, kind, end: row.end });
        }
    }

    fn build_stacks(&mut self, stacks: &SharedStacks) {
        let sites = std::mem::take(&mut self.sites);
        let depth = self.header.max_depth.min(DEEPEST_STACK) as usize;
        // The ids need no lock, so other files are read meanwhile.
        let mut scratch = SiteId::default();
        let ids: Vec<u64> = sites.iter().map(|site| self.id_of(site, depth, &mut scratch)).collect();
        let is_sound = self.assembler.damaged == 0;
        let mut known = stacks.lock();
        for (site, id) in sites.iter().zip(ids) {
            self.assembler.site(site.number).stack = known.stack(id, is_sound, |known| {
                let mut numbers: Vec<Option<u32>> = self.tree.frames(site.node).take(depth + 1).collect();
                let end = match numbers.last() {
                    _ if numbers.len() > depth => StackEnd::TooDeep,
                    Some(None) => StackEnd::Broken,
                    _ => site.end,
                };
                numbers.truncate(depth);
                let frames = self.code.expand(numbers.into_iter(), known);
                Stack { id, kind: site.kind, allocator: site.allocator.to_string(), frames, end }
            });
        }
    }

    fn id_of(&self, site: &PendingSite, depth: usize, id: &mut SiteId) -> u64 {
        if site.id != 0 {
            return site.id;
        }
        id.start(site.kind);
        for frame in self.tree.frames(site.node).take(depth) {
            let Some((build_hash, offset)) = frame.and_then(|frame| self.code.build_and_offset(frame)) else {
                // Damage has taken part of the stack. What is left of it must not be mistaken for another site.
                id.add_name(&format!("site {} of {}", site.number, self.assembler.process.file));
                break;
            };
            id.add_frame(build_hash, offset);
        }
        id.hash()
    }

    /// What may hide a leak is a gap, so that no check passes on it.
    fn note_what_is_unknown(&mut self) {
        let remedy = match &self.header.writer {
            Some(version) => format!("Read it with leakrank {version} or later"),
            None => "Read it with a newer leakrank".to_owned(),
        };
        let mut gap = |what: &str| self.assembler.note(Topic::Gap, format!("{what}. {remedy}"));
        if self.unread.stopped {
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
