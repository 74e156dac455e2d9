//! Greeting the supervisor, over a socket that is open only for as long as that takes.

use core::ffi::CStr;
use core::mem::zeroed;
use core::sync::atomic::{AtomicU8, Ordering::Relaxed};

use libc::c_int;
use tracer_common::lobby::{Hello, SOCKET_VARIABLE, decimal, seccomp_filters, status_field};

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

pub struct Answer {
    pub lobby: Descriptor,
    /// `None` if the process is not to be traced.
    pub ledger: Option<Descriptor>,
}

/// The supervisor is looked at whenever it has taken this long...
const LOOK_EVERY: libc::timeval = libc::timeval { tv_sec: 0, tv_usec: 100_000 };
/// ...and given up once it has been found stopped so many times in a row, or after a minute.
const STOPPED_LOOKS: u32 = 5;
const MOST_LOOKS: u32 = 600;

/// Takes the socket's name from the environment. Returns false if there is none, or if the job has put a seccomp filter
/// on this program, which might kill it for making a socket. It makes only calls that the loader has just made.
pub fn find() -> bool {
    // SAFETY: the variable's name ends in a NUL.
    let value = unsafe { libc::getenv(SOCKET_VARIABLE.as_ptr()) };
    if value.is_null() {
        return false;
    }
    // SAFETY: the value ends in a NUL, and is copied at once.
    let name = unsafe { CStr::from_ptr(value) };
    NAME.iter().zip(name.to_bytes()).for_each(|(slot, &byte)| slot.store(byte, Relaxed));
    let supervisors = name.to_bytes().rsplit(|&byte| byte == b'-').next().map_or(0, decimal);
    with_status(c"/proc/self/status".to_bytes_with_nul(), seccomp_filters) <= supervisors
}

/// Gives `read` the text of a process's `status`, or nothing. `path` ends in a NUL.
fn with_status<T>(path: &[u8], read: impl FnOnce(&[u8]) -> T) -> T {
    let mut text = [0u8; 4096];
    let flags = (libc::O_RDONLY | libc::O_CLOEXEC) as u64;
    // SAFETY: the path ends in a NUL, and the buffer is as long as stated.
    let length = unsafe {
        let file = u64::try_from(sys::call(libc::SYS_openat, [libc::AT_FDCWD as u64, path.as_ptr() as u64, flags]));
        file.map(Descriptor)
            .map_or(0, |file| sys::call(libc::SYS_read, [file.0, text.as_mut_ptr() as u64, text.len() as u64]))
    };
    read(text.get(..length as usize).unwrap_or_default())
}

fn is_stopped(pid: u32) -> bool {
    // Slashes fill what the digits leave.
    let (mut path, mut rest) = (*b"/proc///////////status\0", pid);
    for slot in path[b"/proc/".len()..b"/proc//////////".len()].iter_mut().rev() {
        if rest != 0 {
            (*slot, rest) = (b'0' + (rest % 10) as u8, rest / 10);
        }
    }
    with_status(&path, |text| matches!(status_field(text, b"State:"), Some([b'T' | b't', ..])))
}

/// Says hello and waits for the answer. Signals must be blocked.
pub fn greet(hello: Hello) -> Option<Answer> {
    let kind = libc::SOCK_STREAM | libc::SOCK_CLOEXEC;
    // SAFETY: the call takes no pointers.
    let socket = unsafe { sys::call(libc::SYS_socket, [libc::AF_UNIX as u64, kind as u64, 0]) };
    let (socket, timeout) = (Descriptor(u64::try_from(socket).ok()?), LOOK_EVERY);
    for option in [libc::SO_RCVTIMEO, libc::SO_SNDTIMEO] {
        let (level, size) = (libc::SOL_SOCKET as u64, size_of_val(&timeout) as u64);
        // SAFETY: the timeout is live, and of that size.
        unsafe { sys::call(libc::SYS_setsockopt, [socket.0, level, option as u64, &raw const timeout as u64, size]) };
    }
    let supervisor = connect(&socket).then(|| trusted_peer(&socket))??;
    send(&socket, hello).then_some(())?;
    let mut stopped_looks = 0;
    for _ in 0..MOST_LOOKS {
        match receive(&socket) {
            Err(libc::EAGAIN | libc::EINTR) if stopped_looks < STOPPED_LOOKS => {
                stopped_looks = if is_stopped(supervisor) { stopped_looks + 1 } else { 0 };
            }
            outcome => return outcome.ok(),
        }
    }
    None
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
    unsafe { sys::call(libc::SYS_connect, [socket.0, &raw const address as u64, length as u64]) == 0 }
}

/// The supervisor's pid. Anyone can take the name once it has died, and the answer is code to run.
fn trusted_peer(socket: &Descriptor) -> Option<u32> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut size = size_of::<libc::ucred>() as libc::socklen_t;
    let (level, option) = (libc::SOL_SOCKET as u64, libc::SO_PEERCRED as u64);
    // SAFETY: both values are live, and the size is the first one's.
    let is_trusted = unsafe {
        sys::call(libc::SYS_getsockopt, [socket.0, level, option, &raw mut peer as u64, &raw mut size as u64]) == 0
            && (peer.uid == 0 || i64::from(peer.uid) == sys::call(libc::SYS_geteuid, []))
    };
    is_trusted.then_some(peer.pid as u32)
}

fn send(socket: &Descriptor, hello: Hello) -> bool {
    let arguments = [socket.0, &raw const hello as u64, size_of::<Hello>() as u64, libc::MSG_NOSIGNAL as u64];
    // SAFETY: the greeting is live, and of that size.
    unsafe { sys::call(libc::SYS_sendto, arguments) == size_of::<Hello>() as i64 }
}

/// A failure is an error number.
fn receive(socket: &Descriptor) -> Result<Answer, c_int> {
    /// A control message that holds up to two descriptors.
    #[repr(C)]
    struct Rights {
        header: libc::cmsghdr,
        descriptors: [c_int; 2],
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
    let received = unsafe { sys::call(libc::SYS_recvmsg, arguments) };
    if received != 1 {
        return Err(-received as c_int);
    }
    let count = rights.header.cmsg_len.saturating_sub(size_of::<libc::cmsghdr>()) / size_of::<c_int>();
    let mut descriptors = rights.descriptors.into_iter().take(count).map(|number| Descriptor(number as u64));
    Ok(Answer { lobby: descriptors.next().ok_or(libc::EMFILE)?, ledger: descriptors.next() })
}
