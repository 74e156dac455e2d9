//! Perf events, and a short profile of one thread.

use std::io;
use std::marker::PhantomData;
use std::os::fd::{FromRawFd as _, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use aya_obj::generated::{
    PERF_FLAG_FD_CLOEXEC, perf_event_attr, perf_event_mmap_page, perf_event_sample_format, perf_event_type,
    perf_sw_ids, perf_type_id,
};
use memmap2::{MmapOptions, MmapRaw};
use zerocopy::FromBytes;

/// The thread is sampled each time it has run for this long.
pub const PERIOD: Duration = Duration::from_micros(250);

/// An event of this type with all else zero.
pub fn attributes(kind: u32) -> perf_event_attr {
    // SAFETY: the structure is integers, for which zero is a value.
    perf_event_attr { type_: kind, size: size_of::<perf_event_attr>() as u32, ..unsafe { std::mem::zeroed() } }
}

/// Opens `event` for one thread.
pub fn open(mut event: perf_event_attr, thread: u32) -> io::Result<OwnedFd> {
    const ANY_CPU: i32 = -1;
    const NO_GROUP: i32 = -1;
    let flags = libc::c_ulong::from(PERF_FLAG_FD_CLOEXEC);
    // SAFETY: the kernel only reads what the structure points to, and checks the addresses. The descriptor is new.
    unsafe {
        match libc::syscall(libc::SYS_perf_event_open, &raw mut event, thread, ANY_CPU, NO_GROUP, flags) {
            -1 => Err(io::Error::last_os_error()),
            descriptor => Ok(OwnedFd::from_raw_fd(descriptor as i32)),
        }
    }
}

#[repr(C)]
#[derive(FromBytes)]
struct RecordHeader {
    kind: u32,
    misc: u16,
    size: u16,
}

/// Some of a thread's registers, as a sample has them.
pub trait Sampled: FromBytes {
    /// Asks `perf_event_open` for those.
    const MASK: u64;
}

#[derive(Clone, Copy)]
pub struct Sample<R> {
    pub is_in_kernel: bool,
    pub registers: R,
}

/// Samples a thread until it is dropped, or its buffer is full. The thread gets no signal, and notices nothing.
pub struct Profile<R>(MmapRaw, PhantomData<R>);

impl<R: Sampled> Profile<R> {
    /// Time in the kernel takes privilege to sample. `buffer_bytes` is a power of two.
    pub fn start(thread: u32, with_kernel: bool, buffer_bytes: usize) -> io::Result<Self> {
        let mut event = attributes(perf_type_id::PERF_TYPE_SOFTWARE as u32);
        event.config = perf_sw_ids::PERF_COUNT_SW_CPU_CLOCK as u64;
        event.__bindgen_anon_1.sample_period = PERIOD.as_nanos() as u64;
        event.sample_type = perf_event_sample_format::PERF_SAMPLE_REGS_USER as u64;
        event.sample_regs_user = R::MASK;
        event.set_exclude_kernel((!with_kernel).into());
        // As the mapping is writable, the kernel overwrites no sample that it has not been told was read.
        let memory =
            MmapOptions::new().len(rustix::param::page_size() + buffer_bytes).map_raw(&open(event, thread)?)?;
        Ok(Self(memory, PhantomData))
    }

    /// All so far.
    pub fn samples(&self) -> Vec<Sample<R>> {
        const MODE: u16 = 7;
        const KERNEL: u16 = 1;
        // SAFETY: the mapping starts with this structure, and the kernel has finished with all before the head.
        let mut records = unsafe {
            let head = &raw mut (*self.0.as_mut_ptr().cast::<perf_event_mmap_page>()).data_head;
            let written = (AtomicU64::from_ptr(head).load(Ordering::Acquire) as usize)
                .min(self.0.len() - rustix::param::page_size());
            std::slice::from_raw_parts(self.0.as_ptr().add(rustix::param::page_size()), written)
        };
        let mut samples = Vec::new();
        while let Ok((header, _)) = RecordHeader::read_from_prefix(records)
            && let Some((record, rest)) = records.split_at_checked(usize::from(header.size).max(size_of_val(&header)))
        {
            // The registers come after the header and a word that says of which architecture they are.
            let registers = record.get(size_of_val(&header) + size_of::<u64>()..).map(R::read_from_bytes);
            if let Some(Ok(registers)) = registers.filter(|_| header.kind == perf_event_type::PERF_RECORD_SAMPLE as u32)
            {
                samples.push(Sample { is_in_kernel: header.misc & MODE == KERNEL, registers });
            }
            records = rest;
        }
        samples
    }
}
