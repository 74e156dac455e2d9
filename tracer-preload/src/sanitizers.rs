//! Lets a program that was built with a sanitizer start.

use core::ffi::c_char;

/// AddressSanitizer refuses to run unless it is the first library, for fear that another's `malloc` hides its own. Ours
/// passes each call on. The supervisor sets this in `ASAN_OPTIONS` too, since a program can define the function itself, as
/// a script can set the variable.
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> *const c_char {
    c"verify_asan_link_order=0".as_ptr()
}
