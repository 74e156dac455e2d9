//! The `bpf()` commands that aya 0.14 does not offer by themselves: maps of maps, uprobe-multi links, and batches.
//!
//! bindgen has numbered the nameless members of `union bpf_attr`, so each is given a name where it is filled in.

mod link;
mod map;
mod program;

use std::ffi::c_char;
use std::io;
use std::os::fd::{AsRawFd as _, BorrowedFd, FromRawFd as _, OwnedFd};

use aya_obj::generated::{bpf_attr, bpf_cmd};

pub use self::link::{Probes, link_each, link_multi, link_tracepoint};
pub use self::map::{Table, make_map};
pub use self::program::{Hook, Program, load_program, load_types};

/// Fills in one member of the union, and leaves the rest zero, as the kernel demands.
macro_rules! attributes {
    ($member:ident, |$fields:ident| $fill:expr) => {{
        // SAFETY: every member of the union is made of integers, for which zero is a value.
        let mut attributes: aya_obj::generated::bpf_attr = unsafe { std::mem::zeroed() };
        // SAFETY: as above.
        let $fields = unsafe { &mut attributes.$member };
        $fill;
        attributes
    }};
}
use attributes;

fn number(descriptor: BorrowedFd<'_>) -> u32 {
    descriptor.as_raw_fd() as u32
}

/// As much of a name as the kernel keeps.
fn label(name: &str) -> [c_char; 16] {
    let mut label = [0; 16];
    label[..15].iter_mut().zip(name.bytes()).for_each(|(slot, letter)| *slot = letter as c_char);
    label
}

/// # Safety
/// The addresses in `attributes` must be good for what `command` does with them.
unsafe fn bpf(command: bpf_cmd, attributes: &mut bpf_attr) -> io::Result<i32> {
    // SAFETY: passed on to the caller.
    match unsafe { libc::syscall(libc::SYS_bpf, command as u32, &raw mut *attributes, size_of::<bpf_attr>()) } {
        -1 => Err(io::Error::last_os_error()),
        result => Ok(result as i32),
    }
}

/// # Safety
/// As for [`bpf`], with a command that returns a new descriptor.
unsafe fn open(command: bpf_cmd, attributes: &mut bpf_attr) -> io::Result<OwnedFd> {
    // SAFETY: passed on to the caller.
    unsafe { bpf(command, attributes).map(|descriptor| OwnedFd::from_raw_fd(descriptor)) }
}
