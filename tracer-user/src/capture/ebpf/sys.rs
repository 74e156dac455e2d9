//! The `bpf()` commands that aya 0.14 does not offer by themselves: maps of maps, uprobe-multi links, and batches.
//!
//! `union bpf_attr` is written here as an array of words, with two 32-bit fields in a word where it has them so.

use std::ffi::CString;
use std::io;
use std::os::fd::{AsFd as _, AsRawFd as _, BorrowedFd, FromRawFd as _, OwnedFd};
use std::os::unix::ffi::OsStrExt as _;
use std::path::Path;

use aya_obj::generated::{bpf_attach_type, bpf_cmd, bpf_prog_type};

const UPROBE_MULTI: u32 = bpf_attach_type::BPF_TRACE_UPROBE_MULTI as u32;

fn pair(low: u32, high: u32) -> u64 {
    u64::from(low) | u64::from(high) << 32
}

fn number(descriptor: BorrowedFd<'_>) -> u32 {
    descriptor.as_raw_fd() as u32
}

/// # Safety
/// The addresses in `attributes` must be good for what `command` does with them.
unsafe fn bpf(command: bpf_cmd, attributes: &mut [u64]) -> io::Result<i32> {
    // SAFETY: passed on to the caller.
    match unsafe { libc::syscall(libc::SYS_bpf, command as u32, attributes.as_mut_ptr(), size_of_val(attributes)) } {
        -1 => Err(io::Error::last_os_error()),
        result => Ok(result as i32),
    }
}

/// # Safety
/// As for [`bpf`], with a command that returns a new descriptor.
unsafe fn open(command: bpf_cmd, attributes: &mut [u64]) -> io::Result<OwnedFd> {
    // SAFETY: passed on to the caller.
    unsafe { bpf(command, attributes).map(|descriptor| OwnedFd::from_raw_fd(descriptor)) }
}

pub fn load_types(btf: &[u8]) -> io::Result<OwnedFd> {
    // SAFETY: the bytes are live, and only read.
    unsafe { open(bpf_cmd::BPF_BTF_LOAD, &mut [btf.as_ptr() as u64, 0, btf.len() as u64]) }
}

/// Makes a map as the probes declare it. A section of constants is filled and frozen, so that the verifier can read it.
pub fn make_map(name: &str, map: &aya_obj::Map) -> io::Result<OwnedFd> {
    // A map of maps is given a sample of them, whose size does not matter.
    let mut inner = map.inner();
    inner.iter_mut().for_each(|inner| inner.set_max_entries(1));
    let inner = inner.map(|inner| make_map("", &inner)).transpose()?;
    let mut label = [0; 16];
    label.iter_mut().zip(name.bytes().take(15)).for_each(|(slot, letter)| *slot = letter);
    let label = u128::from_le_bytes(label);
    let mut attributes = [
        pair(map.map_type(), map.key_size()),
        pair(map.value_size(), map.max_entries()),
        pair(map.map_flags(), inner.as_ref().map_or(0, |inner| number(inner.as_fd()))),
        pair(0, label as u32),
        (label >> 32) as u64,
        (label >> 96) as u64,
    ];
    // SAFETY: making a map takes no address. A section's map has 32-bit keys, and one value of the section's size.
    unsafe {
        let made = open(bpf_cmd::BPF_MAP_CREATE, &mut attributes)?;
        if !map.data().is_empty() {
            let (key, descriptor) = (0u32, number(made.as_fd()).into());
            bpf(bpf_cmd::BPF_MAP_UPDATE_ELEM, &mut [descriptor, &raw const key as u64, map.data().as_ptr() as u64, 0])?;
            bpf(bpf_cmd::BPF_MAP_FREEZE, &mut [descriptor])?;
        }
        Ok(made)
    }
}

/// A program's instructions, and the descriptions of its functions that callbacks need.
pub struct Program<'a> {
    pub instructions: &'a [aya_obj::generated::bpf_insn],
    pub types: BorrowedFd<'a>,
    pub functions: &'a [u8],
}

/// Loads a program for uprobe-multi links or else for perf events. The verifier writes to `log` unless it is empty.
pub fn load_program(program: &Program<'_>, multi: bool, log: &mut [u8]) -> io::Result<OwnedFd> {
    const FUNCTION_BYTES: usize = 8;
    let mut attributes = [
        pair(bpf_prog_type::BPF_PROG_TYPE_KPROBE as u32, program.instructions.len() as u32),
        program.instructions.as_ptr() as u64,
        c"Dual MIT/GPL".as_ptr() as u64,
        pair((!log.is_empty()).into(), log.len() as u32),
        if log.is_empty() { 0 } else { log.as_mut_ptr() as u64 },
        0,
        u64::from_le_bytes(*b"leakrank"),
        0,
        pair(0, if multi { UPROBE_MULTI } else { 0 }),
        pair(number(program.types), FUNCTION_BYTES as u32),
        program.functions.as_ptr() as u64,
        (program.functions.len() / FUNCTION_BYTES) as u64,
    ];
    // SAFETY: every address is of a live slice, whose length goes with it.
    unsafe { open(bpf_cmd::BPF_PROG_LOAD, &mut attributes) }
}

/// Probes in one file, for one process.
pub struct Probes<'a> {
    pub path: &'a Path,
    pub pid: std::num::NonZeroU32,
    pub offsets: &'a [u64],
    pub cookies: &'a [u64],
    pub on_return: bool,
}

/// Attaches all of `probes` with one link (Linux 6.6).
pub fn link_multi(program: BorrowedFd<'_>, probes: &Probes<'_>) -> io::Result<OwnedFd> {
    let path = CString::new(probes.path.as_os_str().as_bytes())?;
    let mut attributes = [
        number(program).into(),
        UPROBE_MULTI.into(),
        path.as_ptr() as u64,
        probes.offsets.as_ptr() as u64,
        0,
        probes.cookies.as_ptr() as u64,
        pair(probes.offsets.len().min(probes.cookies.len()) as u32, probes.on_return.into()),
        probes.pid.get().into(),
    ];
    // SAFETY: the path and both arrays are live, and the count is within both.
    unsafe { open(bpf_cmd::BPF_LINK_CREATE, &mut attributes) }
}

/// Attaches each of `probes` through a perf event of its own.
pub fn link_each(program: BorrowedFd<'_>, probes: &Probes<'_>) -> io::Result<Vec<OwnedFd>> {
    const CLOSE_ON_EXEC: u64 = 8;
    let path = CString::new(probes.path.as_os_str().as_bytes())?;
    let kind = std::fs::read_to_string("/sys/bus/event_source/devices/uprobe/type")?
        .trim()
        .parse()
        .map_err(io::Error::other)?;
    let link = |(&offset, &cookie): (&u64, &u64)| {
        // The first nine words of `perf_event_attr`: type and size, config, ..., config1, config2.
        let event = [pair(kind, 72), probes.on_return.into(), 0, 0, 0, 0, 0, path.as_ptr() as u64, offset];
        // SAFETY: the structure has the size that it states, the path is live, and both descriptors are new.
        unsafe {
            let event =
                match libc::syscall(libc::SYS_perf_event_open, event.as_ptr(), probes.pid.get(), -1, -1, CLOSE_ON_EXEC)
                {
                    -1 => return Err(io::Error::last_os_error()),
                    descriptor => OwnedFd::from_raw_fd(descriptor as i32),
                };
            let target = pair(number(program), event.as_raw_fd() as u32);
            open(bpf_cmd::BPF_LINK_CREATE, &mut [target, bpf_attach_type::BPF_PERF_EVENT as u64, cookie])
        }
    };
    probes.offsets.iter().zip(probes.cookies).map(link).collect()
}

/// A hash map whose keys are `K` and whose values are `V`, both made of integers alone.
pub struct Table<K, V>(OwnedFd, std::marker::PhantomData<(K, V)>);

impl<K: Default, V: Default> Table<K, V> {
    /// # Safety
    /// The map's keys and values must have the sizes of `K` and `V`, and any bytes must be valid for both.
    pub unsafe fn new(descriptor: OwnedFd) -> Self {
        Self(descriptor, std::marker::PhantomData)
    }

    /// Makes a map for `capacity` entries, and puts it in slot `index` of the array of maps `outer`.
    ///
    /// # Safety
    /// Any bytes must be valid for `K` and `V`.
    pub unsafe fn add_to(outer: BorrowedFd<'_>, index: u32, capacity: u32) -> io::Result<Self> {
        const HASH: u32 = 1;
        const NO_PREALLOC: u64 = 1;
        let mut shape = [pair(HASH, size_of::<K>() as u32), pair(size_of::<V>() as u32, capacity), NO_PREALLOC];
        // SAFETY: the map is made with the sizes of `K` and `V`. An array of maps has 32-bit keys and values.
        unsafe {
            let table = Self::new(open(bpf_cmd::BPF_MAP_CREATE, &mut shape)?);
            let inner = table.0.as_raw_fd();
            bpf(
                bpf_cmd::BPF_MAP_UPDATE_ELEM,
                &mut [number(outer).into(), &raw const index as u64, &raw const inner as u64, 0],
            )?;
            Ok(table)
        }
    }

    fn element(&self, command: bpf_cmd, key: &K, value: *const V) -> io::Result<i32> {
        // SAFETY: the key and the value, where there is one, are live and have the map's sizes.
        unsafe { bpf(command, &mut [self.0.as_raw_fd() as u64, key as *const K as u64, value as u64, 0]) }
    }

    pub fn get(&self, key: &K) -> Option<V> {
        let mut value = V::default();
        self.element(bpf_cmd::BPF_MAP_LOOKUP_ELEM, key, &raw mut value).ok().map(|_| value)
    }

    pub fn set(&self, key: &K, value: &V) -> io::Result<()> {
        // The kernel hands out entries from a small cache, which it refills a moment after it runs dry.
        let attempt = || self.element(bpf_cmd::BPF_MAP_UPDATE_ELEM, key, value).map(drop);
        (0..8).fold(attempt(), |outcome, _| outcome.or_else(|_| attempt()))
    }

    pub fn remove(&self, key: &K) {
        _ = self.element(bpf_cmd::BPF_MAP_DELETE_ELEM, key, std::ptr::null());
    }

    /// Visits every entry.
    pub fn for_each(&self, mut visit: impl FnMut(&K, &V)) {
        const BATCH: usize = 2048;
        let mut keys: Vec<K> = std::iter::repeat_with(K::default).take(BATCH).collect();
        let mut values: Vec<V> = std::iter::repeat_with(V::default).take(BATCH).collect();
        let mut position = 0u64;
        let (position, mut from) = (&raw mut position as u64, 0);
        loop {
            let mut attributes = [
                from,
                position,
                keys.as_mut_ptr() as u64,
                values.as_mut_ptr() as u64,
                pair(BATCH as u32, self.0.as_raw_fd() as u32),
            ];
            // SAFETY: both arrays have room for the count, and the position is a live word.
            let outcome = unsafe { bpf(bpf_cmd::BPF_MAP_LOOKUP_BATCH, &mut attributes) };
            // The last batch comes with "not found".
            if outcome.as_ref().err().is_none_or(|error| error.kind() == io::ErrorKind::NotFound) {
                keys.iter().zip(&values).take(attributes[4] as u32 as usize).for_each(|(key, value)| visit(key, value));
            }
            if outcome.is_err() {
                return;
            }
            from = position;
        }
    }
}
