//! Turns what was read from a process into what its file gets: counts for each site, and roots by name.

use std::sync::Arc;

use foldhash::HashMap;

use super::blocks::{NO_SITE, site_of, with_site};
use super::graph::{Graph, Seed};
use super::reach::{self, Reached, Start};
use super::regions::{Place, Region};
use super::roots::Knowledge;
use crate::capture::objects::{Declaration, Storage, Symbols};
use crate::model::{Address, FreshScan, Holder, Root, RootKind, SiteScan};
use crate::recording::CodeSource as _;

/// All that is kept of a process's memory.
pub struct Snapshot {
    pub(super) graph: Graph,
    pub(super) regions: Vec<Region>,
    /// As in [`Regions::clues`](super::regions::Regions::clues).
    pub(super) clues: Vec<Seed>,
    /// For each of the scan's numbers for a site, the file's.
    pub(super) site_numbers: Vec<u32>,
    pub(super) _knowledge: Knowledge,
}

/// What counts as one root: all the words of an array, and a thread-local in all threads.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum RootKey<'a> {
    /// Without its start, it stands for all that have no symbol.
    Variable {
        kind: RootKind,
        object: u32,
        start: Option<Storage>,
    },
    Frame(Address),
    Mapping(&'a str),
    Stale,
}

impl Snapshot {
    /// Hands `take` what became of the blocks of each site that has any, once the pointers have been followed.
    pub fn search(mut self, symbols: &mut Symbols, take: impl FnOnce(&mut dyn Iterator<Item = (u32, FreshScan)>)) {
        for block in &mut self.graph.blocks {
            *block = with_site(*block, self.site_numbers.get(site_of(*block) as usize).copied().unwrap_or(NO_SITE));
        }
        let precedence = |seed: &Seed| self.regions[seed.region as usize].precedence;
        self.graph.pointers.seeds.sort_by_key(precedence);
        let (mut keys, mut numbers) = (Vec::new(), HashMap::default());
        let mut start = |seed: &Seed| {
            let key = key(&self.regions[seed.region as usize].place, seed.address, symbols);
            let root = *numbers.entry(key).or_insert_with(|| {
                keys.push(key);
                keys.len() as u32 - 1
            });
            Start { block: seed.block, root }
        };
        let waves = self.graph.pointers.seeds.chunk_by(|a, b| precedence(a).wave == precedence(b).wave);
        let waves: Vec<Vec<Start>> = waves.map(|seeds| seeds.iter().map(&mut start).collect()).collect();
        let clues: Vec<Start> = self.clues.iter().map(&mut start).collect();

        let mut roots: HashMap<u32, Option<Arc<Root>>> = HashMap::default();
        let found = |(site, Reached { held, lost, way, lost_with })| {
            let holder = way.and_then(|(number, through)| {
                let root =
                    roots.entry(number).or_insert_with(|| describe(keys[number as usize], symbols).map(Arc::new));
                Some(Holder { root: root.clone()?, through })
            });
            (site, SiteScan { held, lost, holder, lost_with })
        };
        take(&mut reach::search(self.graph, &waves, &clues).filter(|(site, _)| *site != NO_SITE).map(found));
    }
}

fn key<'a>(place: &'a Place, address: u64, symbols: &mut Symbols) -> RootKey<'a> {
    let mut variable = |kind, object, at| {
        let start = symbols.variables(object).and_then(|(_, variables)| variables.start_of(at));
        RootKey::Variable { kind, object, start }
    };
    match *place {
        Place::Globals { object, bias } => {
            variable(RootKind::Global, object, Storage::Global(address.wrapping_sub(bias)))
        }
        Place::ThreadLocals { object, start } => {
            variable(RootKind::ThreadLocal, object, Storage::ThreadLocal(address - start))
        }
        Place::Frame(instruction) => RootKey::Frame(instruction),
        Place::Mapping(ref name) => RootKey::Mapping(name),
        Place::Stale => RootKey::Stale,
    }
}

fn describe(key: RootKey<'_>, symbols: &mut Symbols) -> Option<Root> {
    symbols.release_pages();
    let unnamed = |kind: RootKind, object: u32, symbols: &Symbols| Root {
        kind,
        name: String::new(),
        module: symbols.object(object).map(|object| object.path.clone()).unwrap_or_default(),
        file: String::new(),
        line: 0,
    };
    Some(match key {
        RootKey::Variable { kind, object, start } => {
            let root = unnamed(kind, object, symbols);
            let Some((start, (object, variables))) = start.zip(symbols.variables(object)) else { return Some(root) };
            let Declaration { file, line } = variables.declaration(object, start).cloned().unwrap_or_default();
            Root { name: variables.name(object, start).unwrap_or_default().to_owned(), file, line, ..root }
        }
        RootKey::Frame(instruction) => {
            let root = unnamed(RootKind::Stack, instruction.module, symbols);
            symbols.prepare(std::iter::once(instruction));
            // What is inlined into a function shares its frame.
            let Some(function) = symbols.symbols(instruction).last() else { return Some(root) };
            Root { name: function.name.to_string(), file: function.file.to_string(), ..root }
        }
        RootKey::Mapping(name) => Root { name: name.to_owned(), ..unnamed(RootKind::Mapping, 0, symbols) },
        RootKey::Stale => return None,
    })
}
