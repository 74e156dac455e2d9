//! Reads version 1, which tracers no longer write. Each record is a tag and then its fields, in postcard's encoding.
//!
//! Fields are known by their position alone, so the order in which they are read here is the format.

use serde::de::DeserializeOwned;

use super::assembler::Assembler;
use super::blocks::Blocks;
use super::code::CodeTable;
use crate::model::{
    AddedNames, Address, Allocator, Cgroup, Ending, Engine, Identity, Kind, Leaf, MemorySample, Module, Moment, Note,
    Process, Progress, RankClaim, Reading, Regions, SharedMapping, Stack, StackEnd, Symbol, Topic, Totals, Track,
    TreeBuilder,
};
use crate::recording::Update;

const KINDS: [Kind; 11] = [
    Kind::Heap,
    Kind::Mmap,
    Kind::Thread,
    Kind::MpiRequest,
    Kind::MpiComm,
    Kind::MpiGroup,
    Kind::MpiDatatype,
    Kind::MpiWin,
    Kind::MpiFile,
    Kind::MpiInfo,
    Kind::MpiOp,
];

/// A site that gets its stack once the tree is whole.
struct PendingSite {
    index: u32,
    id: u64,
    kind: Kind,
    end: StackEnd,
    leaf: Leaf,
}

struct Reader<'a> {
    assembler: Assembler,
    code: CodeTable<'a>,
    builder: TreeBuilder,
    sites: Vec<PendingSite>,
}

pub fn read(name: &str, blocks: &Blocks<'_>) -> Process {
    // Names are added by a module's build, which this version does not give.
    let no_names = AddedNames::new();
    let (assembler, code) = (Assembler::new(name), CodeTable::new(&no_names));
    let mut reader = Reader { assembler, code, builder: TreeBuilder::default(), sites: Vec::new() };
    let damaged = blocks.unpack(|block| reader.block(block));

    let Reader { mut assembler, code, mut builder, sites } = reader;
    assembler.damaged += damaged;
    assembler.file.modules = code.modules();
    builder.tree.frames = code.frames;
    let tree = builder.finish();
    for PendingSite { index, id, kind, end, leaf } in sites {
        assembler.sites.set_stack(index, Stack::new(id, kind, end, &tree, leaf));
    }
    assembler.finish()
}

impl Reader<'_> {
    fn block(&mut self, block: &[u8]) {
        let mut fields = Fields(block);
        while let left @ 1.. = fields.0.len() {
            // Records have no lengths, so nothing after a bad one can be found.
            if self.record(&mut fields).is_none() {
                self.assembler.damaged += left;
                return;
            }
        }
    }

    fn record(&mut self, fields: &mut Fields<'_>) -> Option<()> {
        let left = fields.0.len();
        match fields.take::<u32>()? {
            0 => self.assembler.file.identity = fields.identity()?,
            1 => {
                let (number, path) = fields.take()?;
                self.code.add_module(number, Module { path, build_id: None, build_hash: 0, facts: None });
            }
            2 => {
                let (number, module, offset) = fields.take()?;
                let symbols: Vec<(String, String, u32)> = fields.take()?;
                let symbols = symbols.into_iter().map(|(name, file, line)| Symbol { name, file, line }).collect();
                self.code.add_frame(number, Address { module, offset }, symbols);
            }
            3 => self.site(fields)?,
            tag => self.assembler.apply(fields.update(tag)?, left - fields.0.len()),
        }
        Some(())
    }

    fn site(&mut self, fields: &mut Fields<'_>) -> Option<()> {
        let (number, id) = fields.take()?;
        let kind = fields.one_of(&KINDS)?;
        let (allocator, frames): (String, Vec<u32>) = fields.take()?;
        let end = fields.one_of(&[StackEnd::Complete, StackEnd::TooDeep, StackEnd::Broken])?;
        let index = self.assembler.add_site(number, fields.moment()?);
        let calls: Vec<u32> = frames.into_iter().map(|frame| self.code.index_of(frame)).collect();
        let leaf = self.builder.add_stack(&calls, Allocator::named(allocator));
        self.sites.push(PendingSite { index, id, kind, end, leaf });
        Some(())
    }
}

/// The rest of a block. Each method gives `None` if what comes next is not what it reads.
struct Fields<'a>(&'a [u8]);

impl Fields<'_> {
    fn take<T: DeserializeOwned>(&mut self) -> Option<T> {
        let (value, rest) = postcard::take_from_bytes(self.0).ok()?;
        self.0 = rest;
        Some(value)
    }

    fn one_of<T: Copy>(&mut self, variants: &[T]) -> Option<T> {
        variants.get(self.take::<u32>()? as usize).copied()
    }

    fn optional<T>(&mut self, read: fn(&mut Self) -> Option<T>) -> Option<Option<T>> {
        if self.take::<bool>()? { read(self).map(Some) } else { Some(None) }
    }

    fn update(&mut self, tag: u32) -> Option<Update> {
        Some(match tag {
            4 => Update::Reading { site: self.take()?, reading: self.reading()? },
            5 => Update::Totals { site: self.take()?, totals: self.totals()? },
            6 => Update::LargerRequest { site: self.take()?, size: self.take()? },
            7 => Update::FailedRequests { site: self.take()?, size: self.take()?, count: self.take()? },
            8 => Update::Progress(self.progress()?),
            9 => Update::Memory(Box::new(self.memory()?)),
            10 => {
                let mappings: Vec<(String, u64, u64)> = self.take()?;
                let mapping = |(name, rss, pss)| SharedMapping { name, rss, pss };
                Update::SharedMappings(mappings.into_iter().map(mapping).collect())
            }
            11 => {
                let topic = self.one_of(&[Topic::Advice, Topic::Iteration, Topic::Gap])?;
                Update::Note(Note { topic, text: self.take()? })
            }
            12 => Update::End(self.ending()?),
            _ => return None,
        })
    }

    fn identity(&mut self) -> Option<Identity> {
        Some(Identity {
            job: self.take()?,
            host: self.take()?,
            pid: self.take()?,
            started: self.take()?,
            executable: self.take()?,
            rank: self.optional(Self::rank)?,
            is_launcher: self.take()?,
            attached: self.take()?,
            engine: self.one_of(&[Engine::Ebpf, Engine::Preload])?,
            iteration_function: self.take()?,
            sample: self.take()?,
            probe_nanos: self.take()?,
            tracked: Track::all_named(&self.take::<Vec<String>>()?),
            host_memory: self.take()?,
        })
    }

    fn rank(&mut self) -> Option<RankClaim> {
        Some(RankClaim { launcher: self.take()?, rank: self.take()?, size: self.take()?, world: self.take()? })
    }

    fn moment(&mut self) -> Option<Moment> {
        match self.take::<(u32, u64)>()? {
            (0, tick) => Some(Moment::Tick(tick)),
            (1, iteration) => Some(Moment::Iteration(iteration)),
            _ => None,
        }
    }

    fn reading(&mut self) -> Option<Reading> {
        Some(Reading { at: self.moment()?, bytes: self.take()?, blocks: self.take()?, floor: self.take()? })
    }

    fn totals(&mut self) -> Option<Totals> {
        Some(Totals {
            live: self.reading()?,
            peak_bytes: self.take()?,
            at_heap_peak: self.take()?,
            allocations: self.take()?,
            allocated_bytes: self.take()?,
            smallest: self.take()?,
            ended: self.take()?,
            last_allocation: 0,
        })
    }

    fn progress(&mut self) -> Option<Progress> {
        Some(Progress {
            ticks: self.take()?,
            iterations: self.take()?,
            first_iteration_tick: self.take()?,
            peak_heap: self.take()?,
            peak_rss: self.take()?,
            lost: self.take::<[u64; 4]>()?,
            in_mpi: self.take()?,
            finalized: self.take()?,
        })
    }

    fn memory(&mut self) -> Option<MemorySample> {
        Some(MemorySample {
            uptime: self.take()?,
            at: self.moment()?,
            heap: self.take()?,
            rss: self.take()?,
            pss: self.take()?,
            uss: self.take()?,
            swap: self.take()?,
            huge: self.take()?,
            regions: self.optional(Self::regions)?,
            cgroup: self.optional(Self::cgroup)?,
            cpu: None,
        })
    }

    fn regions(&mut self) -> Option<Regions> {
        let [arenas, anonymous, shared, files, stacks, large_blocks] = self.take::<[u64; 6]>()?;
        Some(Regions { arenas, anonymous, shared, files, stacks, large_blocks })
    }

    fn cgroup(&mut self) -> Option<Cgroup> {
        Some(Cgroup { usage: self.take()?, limit: self.take()?, oom_kills: self.take()? })
    }

    fn ending(&mut self) -> Option<Ending> {
        match self.take::<u32>()? {
            0 => self.take().map(Ending::Exited),
            1 => self.take().map(Ending::Killed),
            2 => Some(Ending::Gone),
            3 => Some(Ending::Left),
            _ => None,
        }
    }
}
