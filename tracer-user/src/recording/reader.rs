//! Reads one file, keeping whatever is sound.

use std::sync::{Arc, Mutex, PoisonError};

use foldhash::HashMap;

use super::names::{demangle, is_fortran};
use super::{Frame, History, Moment, Note, Process, Reading, Record, Stack, Symbol, Topic, block};

/// No counter of an honest file comes near this, so a larger one is damage, and sums of them cannot overflow.
const MAX_COUNT: u64 = 1 << 47;

/// The stacks and frames seen so far. Ranks have nearly all of theirs in common, so each is built once.
#[derive(Default)]
pub struct Catalogue {
    stacks: HashMap<u64, Arc<Stack>>,
    frames: HashMap<(Arc<str>, u32, String), Vec<Arc<Frame>>>,
}

/// A file's own numbering.
#[derive(Default)]
struct Tables<'a> {
    modules: HashMap<u32, Arc<str>>,
    frames: HashMap<u32, (u32, u32, Vec<Symbol<'a>>)>,
    sites: HashMap<u32, usize>,
}

impl Tables<'_> {
    fn site<'p>(&mut self, process: &'p mut Process, number: u32) -> &'p mut History {
        let index = *self.sites.entry(number).or_insert_with(|| {
            // Until its record is read, which damage may prevent, a site has an empty stack.
            static UNKNOWN: std::sync::LazyLock<Arc<Stack>> = std::sync::LazyLock::new(Arc::default);
            process.sites.push(History {
                stack: UNKNOWN.clone(),
                born: Moment::default(),
                totals: Default::default(),
                readings: Vec::new(),
                sizes: Vec::new(),
                failures: Vec::new(),
            });
            process.sites.len() - 1
        });
        &mut process.sites[index]
    }

    fn expand(&self, number: u32, catalogue: &mut Catalogue, into: &mut Vec<Arc<Frame>>) {
        let (module, offset, symbols) =
            self.frames.get(&number).map_or((u32::MAX, 0, &[][..]), |(a, b, c)| (*a, *b, c));
        let module_path = self.modules.get(&module).cloned().unwrap_or_else(|| "[unknown]".into());
        let key =
            (module_path.clone(), offset, symbols.first().map(|symbol| symbol.name.to_string()).unwrap_or_default());
        into.extend_from_slice(catalogue.frames.entry(key).or_insert_with(|| {
            let bare = Frame { module_path, offset, ..Frame::default() };
            let named = symbols.iter().enumerate().map(|(index, symbol)| Frame {
                function: (!symbol.name.is_empty()).then(|| demangle(&symbol.name, is_fortran(&symbol.file)).into()),
                symbol: (!symbol.name.is_empty()).then(|| symbol.name.as_ref().into()),
                path: (!symbol.file.is_empty()).then(|| symbol.file.as_ref().into()),
                line: (symbol.line != 0).then_some(symbol.line),
                inlined: index + 1 < symbols.len(),
                ..bare.clone()
            });
            if symbols.is_empty() { vec![Arc::new(bare)] } else { named.map(Arc::new).collect() }
        }));
    }
}

fn is_sane(reading: &Reading) -> bool {
    let (Moment::Tick(at) | Moment::Iteration(at)) = reading.at;
    at.max(reading.bytes).max(reading.blocks) < MAX_COUNT
}

fn is_plausible(record: &Record<'_>) -> bool {
    match record {
        Record::Reading { reading, .. } => is_sane(reading),
        Record::Totals { totals, .. } => {
            is_sane(&totals.live) && totals.peak_bytes.max(totals.at_heap_peak).max(totals.allocations) < MAX_COUNT
        }
        Record::Progress(progress) => {
            progress.lost.iter().chain([&progress.ticks, &progress.iterations]).all(|&count| count < MAX_COUNT)
        }
        Record::Failed { count, .. } => *count < MAX_COUNT,
        Record::Memory(sample) => {
            [sample.heap, sample.rss, sample.pss, sample.uptime].iter().all(|&bytes| bytes < MAX_COUNT)
        }
        Record::Shared(mappings) => mappings.iter().all(|mapping| mapping.rss.max(mapping.pss) < MAX_COUNT),
        _ => true,
    }
}

/// The process in `bytes`, the contents of the file called `name`.
pub fn parse(name: &str, bytes: &[u8], catalogue: &Mutex<Catalogue>) -> Process {
    let block::Blocks { blocks, mut damaged } = block::decode(bytes);
    let mut process = Process { file: name.to_owned(), ..Process::default() };
    let (mut tables, mut stacks) = (Tables::default(), Vec::new());
    for block in &blocks {
        let mut rest = block.as_slice();
        while !rest.is_empty() {
            let Ok((record, after)) = postcard::take_from_bytes::<Record<'_>>(rest) else {
                damaged += rest.len();
                break;
            };
            let used = std::mem::replace(&mut rest, after).len() - after.len();
            match record {
                _ if !is_plausible(&record) => damaged += used,
                Record::Identity(identity) => process.identity = *identity,
                Record::Module { number, path } => _ = tables.modules.insert(number, path.into()),
                Record::Frame { number, module, offset, symbols } => {
                    _ = tables.frames.insert(number, (module, offset, symbols))
                }
                Record::Site { number, id, kind, allocator, frames, end, born } => {
                    tables.site(&mut process, number).born = born;
                    stacks.push((number, id, kind, allocator, frames, end));
                }
                Record::Reading { site, reading } => tables.site(&mut process, site).readings.push(reading),
                Record::Totals { site, totals } => tables.site(&mut process, site).totals = totals,
                Record::Grew { site, size } => tables.site(&mut process, site).sizes.push(size),
                Record::Failed { site, size, count } => tables.site(&mut process, site).failures.push((size, count)),
                Record::Progress(progress) => process.progress = progress,
                Record::Memory(sample) => process.memory.push(*sample),
                Record::Shared(mappings) => process.shared = mappings,
                Record::Note(note) => process.notes.push(note),
                Record::End(ending) => process.ending = Some(ending),
            }
        }
    }

    let mut catalogue = catalogue.lock().unwrap_or_else(PoisonError::into_inner);
    for (number, id, kind, allocator, numbers, end) in stacks {
        let stack = catalogue.stacks.get(&id).cloned().unwrap_or_else(|| {
            let mut frames = Vec::with_capacity(numbers.len());
            numbers.iter().for_each(|&number| tables.expand(number, &mut catalogue, &mut frames));
            let stack = Arc::new(Stack { id, kind, allocator: allocator.into_owned(), frames, end });
            // A stack with holes must not stand in for the whole one that another rank has.
            if damaged == 0 {
                catalogue.stacks.insert(id, stack.clone());
            }
            stack
        });
        tables.site(&mut process, number).stack = stack;
    }
    drop(catalogue);

    process.sites.iter_mut().for_each(put_in_order);
    if damaged != 0 {
        let text =
            format!("{name} is damaged or cut short: {damaged} of its bytes were skipped. Copy it again if you can");
        process.notes.push(Note { topic: Topic::Gap, text });
    }
    process
}

/// Threads can send readings out of order or twice, and the totals hold the one that is still to be sent.
fn put_in_order(site: &mut History) {
    let live = site.totals.live;
    site.readings.sort_by_key(|reading| reading.at);
    if site.readings.last().is_none_or(|last| last.at < live.at) {
        site.readings.push(live);
    }
    site.readings.dedup_by(|later, earlier| {
        let same = later.at == earlier.at;
        if same {
            *earlier = *later;
        }
        same
    });
}
