//! Asking the supervisor, over a socket that is open only for as long as that takes.

use core::ffi::CStr;
use core::mem::zeroed;
use core::sync::atomic::{AtomicU8, Ordering::Relaxed};

use libc::{c_int, c_long};
use tracer_common::preload::{Request, SOCKET_VARIABLE};

use crate::sys;

/// The socket's name, kept so that a forked child has it whatever has become of the environment.
static NAME: [AtomicU8; 64] = [const { AtomicU8::new(0) }; 64];

/// A descriptor that is closed when this is dropped.
pub struct Descriptor(u64);

impl Descriptor {
    pub fn number(&self) -> u64 {
        self.0
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: the descriptor is this value's own.
        unsafe { sys::call(libc::SYS_close, [self.0]) };
    }
}

pub enum Answer {
    Done,
    Ledger(Descriptor),
}

pub enum Failure {
    /// The process could not make a socket just now.
    NoSocket,
    /// The supervisor did not answer.
    Gone,
}

/// Takes the socket's name from the environment. Returns false if there is none.
pub fn find() -> bool {
    // SAFETY: the variable's name ends in a NUL.
    let value = unsafe { libc::getenv(SOCKET_VARIABLE.as_ptr()) };
    if value.is_null() {
        return false;
    }
    // SAFETY: the value ends in a NUL, and is copied at once.
    let name = unsafe { CStr::from_ptr(value) };
    NAME.iter().zip(name.to_bytes()).for_each(|(slot, &byte)| slot.store(byte, Relaxed));
    true
}

/// Sends a request and waits for the answer.
pub fn ask(request: Request) -> Result<Answer, Failure> {
    let kind = libc::SOCK_STREAM | libc::SOCK_CLOEXEC;
    // SAFETY: the call takes no pointers.
    let socket = unsafe { sys::call(libc::SYS_socket, [libc::AF_UNIX as u64, kind as u64, 0]) };
    let socket = Descriptor(u64::try_from(socket).map_err(|_| Failure::NoSocket)?);
    if connect(&socket) && is_trusted(&socket) && send(&socket, request) {
        receive(&socket)
    } else {
        Err(Failure::Gone)
    }
}

/// # Safety
/// As for [`sys::call`].
unsafe fn call_until_uninterrupted<const N: usize>(number: c_long, arguments: [u64; N]) -> i64 {
    loop {
        // SAFETY: passed on to the caller.
        let result = unsafe { sys::call(number, arguments) };
        if result != -i64::from(libc::EINTR) {
            return result;
        }
    }
}

fn connect(socket: &Descriptor) -> bool {
    let mut address = libc::sockaddr_un { sun_family: libc::AF_UNIX as u16, sun_path: [0; _] };
    // An abstract name starts with a NUL.
    let mut length = core::mem::offset_of!(libc::sockaddr_un, sun_path) + 1;
    let name = NAME.iter().map(|byte| byte.load(Relaxed)).take_while(|&byte| byte != 0);
    for (slot, byte) in address.sun_path[1..].iter_mut().zip(name) {
        *slot = byte as libc::c_char;
        length += 1;
    }
    // SAFETY: the address is live, and at least as long as stated.
    unsafe { call_until_uninterrupted(libc::SYS_connect, [socket.0, &raw const address as u64, length as u64]) == 0 }
}

/// Anyone can take the name once the supervisor has died, and the answer is code to run.
fn is_trusted(socket: &Descriptor) -> bool {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut size = size_of::<libc::ucred>() as libc::socklen_t;
    let (level, option) = (libc::SOL_SOCKET as u64, libc::SO_PEERCRED as u64);
    // SAFETY: both values are live, and the size is the first one's.
    unsafe {
        sys::call(libc::SYS_getsockopt, [socket.0, level, option, &raw mut peer as u64, &raw mut size as u64]) == 0
            && (peer.uid == 0 || i64::from(peer.uid) == sys::call(libc::SYS_geteuid, []))
    }
}

fn send(socket: &Descriptor, request: Request) -> bool {
    let arguments = [socket.0, &raw const request as u64, 1, libc::MSG_NOSIGNAL as u64];
    // SAFETY: a request is one live byte.
    unsafe { call_until_uninterrupted(libc::SYS_sendto, arguments) == 1 }
}

fn receive(socket: &Descriptor) -> Result<Answer, Failure> {
    /// A control message that holds one descriptor.
    #[repr(C)]
    struct Rights {
        header: libc::cmsghdr,
        descriptor: c_int,
    }
    let mut byte = 0u8;
    let mut data = libc::iovec { iov_base: (&raw mut byte).cast(), iov_len: 1 };
    // SAFETY: both are made of integers and pointers, for which zero is a value.
    let (mut rights, mut message) = unsafe { (zeroed::<Rights>(), zeroed::<libc::msghdr>()) };
    message.msg_iov = &raw mut data;
    message.msg_iovlen = 1;
    message.msg_control = (&raw mut rights).cast();
    message.msg_controllen = size_of::<Rights>();
    let arguments = [socket.0, &raw mut message as u64, libc::MSG_CMSG_CLOEXEC as u64];
    // SAFETY: the message names live memory of the sizes that it states.
    if unsafe { call_until_uninterrupted(libc::SYS_recvmsg, arguments) } != 1 {
        return Err(Failure::Gone);
    }
    Ok(if message.msg_controllen == 0 { Answer::Done } else { Answer::Ledger(Descriptor(rights.descriptor as u64)) })
}
