//! Runs the loops over Python's threads and frames.

use aya_ebpf::bindings::bpf_pidns_info;
use aya_ebpf::helpers::bpf_get_current_pid_tgid;
use aya_ebpf::helpers::generated::{bpf_get_ns_current_pid_tgid, bpf_probe_read_user};
use tracer_common::arch::THREAD_ID_IN_PTHREAD;
use tracer_common::python::{Chunk, CodeCache, Host, innermost_frame};
use tracer_common::stack::MAX_DEPTH;
use tracer_common::tally::Process;

use crate::maps;
use crate::memory::{read, read_as};
use crate::repeat::{CONTINUE, STOP, repeat};
use crate::store::Tables;
use crate::thread::PythonScratch;

/// A list of thread states that is longer than this is taken for one that has been torn.
const MAX_THREADS: u32 = 1 << 14;
/// Enough for a deep stack of large code objects that have all to be read.
const MAX_STEPS: u32 = 1 << 22;

impl Host for Tables {
    #[inline(always)]
    fn word(&self, address: u64) -> u64 {
        read(address)
    }

    #[inline(always)]
    fn copy(&self, address: u64, bytes: u64, chunk: &mut Chunk) -> bool {
        let bytes = core::hint::black_box(bytes).min(size_of::<Chunk>() as u64);
        // SAFETY: the helper checks the source, and the chunk has room.
        unsafe { bpf_probe_read_user(chunk.as_mut_ptr().cast(), bytes as u32, address as *const _) == 0 }
    }

    #[inline(always)]
    fn codes(&self) -> Option<&CodeCache> {
        maps::PYTHON_CODES.get(0)
    }
}

struct Loop<'a> {
    tables: &'a Tables,
    scratch: &'a mut PythonScratch,
}

#[inline(always)]
fn thread_id(process: &Process) -> u64 {
    let mut ids = bpf_pidns_info { pid: 0, tgid: 0 };
    let (device, inode) = (process.python.namespace_device.get(), process.python.namespace_inode.get());
    // SAFETY: the helper is given the size of what it fills.
    let failure = unsafe { bpf_get_ns_current_pid_tgid(device, inode, &raw mut ids, size_of_val(&ids) as u32) };
    // A kernel that is built without namespaces has one id for each thread.
    u64::from(if failure == 0 { ids.pid } else { bpf_get_current_pid_tgid() as u32 })
}

/// Sets `frame`. A probe cannot reach the thread's own variables, so its state is looked for among all.
#[inline(never)]
pub fn find_frame(process: &Process, scratch: &mut PythonScratch) {
    extern "C" fn step(_: u64, Loop { tables, scratch }: &mut Loop) -> u64 {
        let (state, offsets) = (scratch.state, &scratch.offsets);
        if state == 0 {
            return STOP;
        }
        // A thread's state has its creator's `pthread_t` until it runs, but no frame.
        if read_as::<u32>(tables.field(state, offsets.pthread).wrapping_add(THREAD_ID_IN_PTHREAD)) == scratch.id {
            scratch.frame = innermost_frame(*tables, offsets, state);
        }
        scratch.state = tables.field(state, offsets.next_thread);
        if scratch.frame == 0 { CONTINUE } else { STOP }
    }
    let tables = Tables::of(process);
    scratch.frame = 0;
    scratch.offsets = process.python.offsets();
    scratch.id = thread_id(process);
    scratch.state = tables.field(read(process.python.main.get()), scratch.offsets.threads);
    repeat(MAX_THREADS, step, &mut Loop { tables, scratch });
}

/// Walks from the frame that has been found. The frames are sent as those of `site`, unless that is zero.
#[inline(never)]
pub fn walk(process: &Process, scratch: &mut PythonScratch, site: u64) {
    extern "C" fn step(_: u64, Loop { tables, scratch }: &mut Loop) -> u64 {
        if scratch.walk.step(*tables, &scratch.offsets) { CONTINUE } else { STOP }
    }
    let tables = Tables::of(process);
    scratch.walk.start(tables, scratch.frame, site);
    repeat(MAX_STEPS, step, &mut Loop { tables, scratch });
}

/// Whether the start of `frame` is that of an iteration.
#[inline(never)]
pub fn starts_iteration(process: &Process, scratch: &mut PythonScratch) -> bool {
    extern "C" fn step(_: u64, Loop { tables, scratch }: &mut Loop) -> u64 {
        if scratch.entry.step(*tables, &scratch.offsets) { CONTINUE } else { STOP }
    }
    let tables = Tables::of(process);
    scratch.offsets = process.python.offsets();
    scratch.entry.start(tables, &scratch.offsets, scratch.frame);
    if scratch.entry.counts != 0 {
        repeat(MAX_DEPTH as u32, step, &mut Loop { tables, scratch });
    }
    scratch.entry.counts != 0
}
