//! Attaching a program to places in a file, for one process, or to a tracepoint.

use std::ffi::{CStr, CString};
use std::io;
use std::num::NonZeroU32;
use std::os::fd::{AsFd as _, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt as _;
use std::path::Path;

use aya_obj::generated::{BPF_F_UPROBE_MULTI_RETURN, bpf_attach_type, bpf_cmd};

use super::{attributes, number, open};
use crate::capture::os::perf;

pub struct Probes<'a> {
    pub path: &'a Path,
    /// Zero would mean every process.
    pub pid: NonZeroU32,
    pub offsets: &'a [u64],
    pub cookies: &'a [u64],
    pub on_return: bool,
}

/// Attaches all of `probes` with one link (Linux 6.6).
pub fn link_multi(program: BorrowedFd<'_>, probes: &Probes<'_>) -> io::Result<OwnedFd> {
    let path = CString::new(probes.path.as_os_str().as_bytes())?;
    let mut attributes = attributes!(link_create, |link| {
        link.__bindgen_anon_1.prog_fd = number(program);
        link.attach_type = bpf_attach_type::BPF_TRACE_UPROBE_MULTI as u32;
        let place = &mut link.__bindgen_anon_3;
        place.uprobe_multi.path = path.as_ptr() as u64;
        place.uprobe_multi.offsets = probes.offsets.as_ptr() as u64;
        place.uprobe_multi.cookies = probes.cookies.as_ptr() as u64;
        place.uprobe_multi.cnt = probes.offsets.len().min(probes.cookies.len()) as u32;
        place.uprobe_multi.flags = if probes.on_return { BPF_F_UPROBE_MULTI_RETURN } else { 0 };
        place.uprobe_multi.pid = probes.pid.get();
    });
    // SAFETY: the path and both arrays are live, and the count is within both.
    unsafe { open(bpf_cmd::BPF_LINK_CREATE, &mut attributes) }
}

/// Attaches each of `probes` through a perf event of its own.
pub fn link_each(program: BorrowedFd<'_>, probes: &Probes<'_>) -> io::Result<Vec<OwnedFd>> {
    let path = CString::new(probes.path.as_os_str().as_bytes())?;
    let source = std::fs::read_to_string("/sys/bus/event_source/devices/uprobe/type")?;
    let source = source.trim().parse().map_err(io::Error::other)?;
    let link = |(&offset, &cookie): (&u64, &u64)| {
        let event = perf_event(source, &path, offset, probes)?;
        let mut attributes = attributes!(link_create, |link| {
            link.__bindgen_anon_1.prog_fd = number(program);
            link.__bindgen_anon_2.target_fd = number(event.as_fd());
            link.attach_type = bpf_attach_type::BPF_PERF_EVENT as u32;
            link.__bindgen_anon_3.perf_event.bpf_cookie = cookie;
        });
        // SAFETY: such a link takes no address.
        unsafe { open(bpf_cmd::BPF_LINK_CREATE, &mut attributes) }
    };
    probes.offsets.iter().zip(probes.cookies).map(link).collect()
}

/// Attaches a program to the tracepoint that it was loaded for.
pub fn link_tracepoint(program: BorrowedFd<'_>) -> io::Result<OwnedFd> {
    let mut attributes = attributes!(raw_tracepoint, |link| link.prog_fd = number(program));
    // SAFETY: with no name, the command takes no address.
    unsafe { open(bpf_cmd::BPF_RAW_TRACEPOINT_OPEN, &mut attributes) }
}

fn perf_event(source: u32, path: &CStr, offset: u64, probes: &Probes<'_>) -> io::Result<OwnedFd> {
    let mut event = perf::attributes(source);
    event.config = probes.on_return.into();
    event.__bindgen_anon_3.uprobe_path = path.as_ptr() as u64;
    event.__bindgen_anon_4.probe_offset = offset;
    perf::open(event, probes.pid.get())
}
