//! Reading the traced process's memory, and the kernel's.

use core::mem::MaybeUninit;

use aya_ebpf::helpers::generated::{bpf_probe_read_kernel, bpf_probe_read_user};

/// A type for which any bytes are a value.
pub trait Integer: Into<u64> {}

impl Integer for u32 {}
impl Integer for u64 {}

/// The integer at `address` in the traced process, or zero if it cannot be read.
#[inline(always)]
pub fn read_as<T: Integer>(address: u64) -> u64 {
    let mut value = MaybeUninit::<T>::uninit();
    // SAFETY: the helper checks the source and fills the whole destination, with zeroes on failure.
    unsafe {
        bpf_probe_read_user(value.as_mut_ptr().cast(), size_of::<T>() as u32, address as *const _);
        value.assume_init().into()
    }
}

/// The word at `address`, or zero.
#[inline(always)]
pub fn read(address: u64) -> u64 {
    read_as::<u64>(address)
}

/// The integer at `address` in the kernel, or zero.
#[inline(always)]
pub fn read_in_kernel<T: Integer>(address: u64) -> u64 {
    let mut value = MaybeUninit::<T>::uninit();
    // SAFETY: the helper checks the source and fills the whole destination, with zeroes on failure.
    unsafe {
        bpf_probe_read_kernel(value.as_mut_ptr().cast(), size_of::<T>() as u32, address as *const _);
        value.assume_init().into()
    }
}
