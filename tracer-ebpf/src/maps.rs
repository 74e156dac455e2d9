//! The maps. User space finds them by these names.

use core::ptr::null;

use aya_ebpf::bindings::bpf_map_type::BPF_MAP_TYPE_TASK_STORAGE;
use aya_ebpf::bindings::{BPF_F_MMAPABLE, BPF_F_NO_PREALLOC};
use aya_ebpf::btf_maps::{Array, ArrayOfMaps, HashMap, RingBuf};
use aya_ebpf::macros::btf_map;
use tracer_common::brief::BriefBlocks;
use tracer_common::events::Event;
use tracer_common::kernel::{
    BlockKey, Control, FIRST_BLOCKS, FIRST_SITES, PAGE_ROWS, PAGES, Row, SLOTS, THREAD_BYTES, TIERS,
};
use tracer_common::ledger::Block;
use tracer_common::python::CodeCache;
use tracer_common::tally::{Process, Tally};
use tracer_common::unwind::{self, Module};
use tracer_common::waiting::{Request, Tickets};

const SHARED: usize = BPF_F_MMAPABLE as usize;
const ON_DEMAND: usize = BPF_F_NO_PREALLOC as usize;

pub type Cache = unwind::Cache<{ 1 << 14 }, 4>;
type Zeroes = [u64; THREAD_BYTES / size_of::<u64>()];
pub type Blocks = HashMap<BlockKey, Block, FIRST_BLOCKS, ON_DEMAND>;
pub type Sites = HashMap<u64, Tally, FIRST_SITES, ON_DEMAND>;

/// A map with an entry for each task, which aya has no type for. A loader reads only the types of these fields.
#[repr(C)]
pub struct TaskStorage {
    r#type: *const [i32; BPF_MAP_TYPE_TASK_STORAGE as usize],
    key: *const i32,
    value: *const u64,
    map_flags: *const [i32; ON_DEMAND],
}

// SAFETY: its pointers are null, and are never followed.
unsafe impl Sync for TaskStorage {}

#[btf_map]
pub static PROCESSES: Array<Process, SLOTS, SHARED> = Array::new();
#[btf_map]
pub static CONTROL: Array<Control, 1, SHARED> = Array::new();
/// User space sets its size.
#[btf_map]
pub static EVENTS: RingBuf<Event, 4096> = RingBuf::new();

/// From the threads that wait for the tracer. It has room for as many as can, and is apart from the events, which may be full.
#[btf_map]
pub static REQUESTS: RingBuf<Request, { 256 << 10 }> = RingBuf::new();
/// Each of the job's tasks has an entry, which the kernel frees with it. It is zero, or a ticket to wait for.
#[btf_map]
pub static JOB: TaskStorage = TaskStorage { r#type: null(), key: null(), value: null(), map_flags: null() };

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

#[inline(always)]
pub fn tickets() -> Option<&'static Tickets> {
    CONTROL.get(0).map(|control| &control.tickets)
}

/// A `T` of all zeroes.
#[inline(always)]
pub fn zeroed<T>() -> Option<*const T> {
    const { assert!(size_of::<T>() <= size_of::<Zeroes>()) };
    ZEROES.get_ptr(0).map(<*const _>::cast)
}
