//! The maps. User space finds them by these names.

use aya_ebpf::bindings::{BPF_F_MMAPABLE, BPF_F_NO_PREALLOC};
use aya_ebpf::btf_maps::{Array, ArrayOfMaps, HashMap, LruHashMap, RingBuf};
use aya_ebpf::macros::btf_map;
use tracer_common::brief::BriefBlocks;
use tracer_common::events::Event;
use tracer_common::kernel::{BlockKey, Control, FIRST_BLOCKS, FIRST_SITES, PAGE_ROWS, PAGES, Row, SLOTS, TIERS};
use tracer_common::ledger::Block;
use tracer_common::python::CodeCache;
use tracer_common::tally::{Process, Tally};
use tracer_common::unwind::{self, Module};

use crate::thread::Thread;

const SHARED: usize = BPF_F_MMAPABLE as usize;
const ON_DEMAND: usize = BPF_F_NO_PREALLOC as usize;

pub type Cache = unwind::Cache<{ 1 << 14 }, 4>;
type Zeroes = [u64; 280];
pub type Blocks = HashMap<BlockKey, Block, FIRST_BLOCKS, ON_DEMAND>;
pub type Sites = HashMap<u64, Tally, FIRST_SITES, ON_DEMAND>;

#[btf_map]
pub static PROCESSES: Array<Process, SLOTS, SHARED> = Array::new();
#[btf_map]
pub static CONTROL: Array<Control, 1, SHARED> = Array::new();
/// User space sets its size.
#[btf_map]
pub static EVENTS: RingBuf<Event, 4096> = RingBuf::new();

#[btf_map]
pub static BRIEF_BLOCKS: Array<BriefBlocks, 1, SHARED> = Array::new();
#[btf_map]
pub static BLOCKS: Blocks = HashMap::new();
#[btf_map]
pub static MORE_BLOCKS: ArrayOfMaps<Blocks, TIERS> = ArrayOfMaps::new();
#[btf_map]
pub static SITES: Sites = HashMap::new();
#[btf_map]
pub static MORE_SITES: ArrayOfMaps<Sites, TIERS> = ArrayOfMaps::new();

/// By thread id. Entries of threads that have ended are pushed out. User space sets its size.
#[btf_map]
pub static THREADS: LruHashMap<u32, Thread, 1024> = LruHashMap::new();
/// Never written: the value that a new thread or site starts from, too large for the BPF stack.
#[btf_map]
pub static ZEROES: Array<Zeroes, 1> = Array::new();

/// By [`module_key`](tracer_common::kernel::module_key).
#[btf_map]
pub static MODULES: HashMap<u64, Module, { 1 << 17 }, ON_DEMAND> = HashMap::new();
#[btf_map]
pub static ROWS: HashMap<u32, [Row; PAGE_ROWS], PAGES, ON_DEMAND> = HashMap::new();
#[btf_map]
pub static CACHE: Array<Cache, 1> = Array::new();
#[btf_map]
pub static PYTHON_CODES: Array<CodeCache, 1> = Array::new();

/// A `T` of all zeroes.
#[inline(always)]
pub fn zeroed<T>() -> Option<*const T> {
    const { assert!(size_of::<T>() <= size_of::<Zeroes>()) };
    ZEROES.get_ptr(0).map(<*const _>::cast)
}
