//! The version, and the names and messages of errors.

use std::ffi::c_char;

use super::boundary::{lossy_text, shield};
use super::status::{kiln_status, last_error, set_last_error, status_name};

/// The library's version, such as "1.2.3". The string is static. Does not block.
#[unsafe(no_mangle)]
pub extern "C" fn kiln_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// The name of a status, such as "KILN_TIMEOUT". The string is static, and never NULL. Does not block.
#[unsafe(no_mangle)]
pub extern "C" fn kiln_status_name(status: kiln_status) -> *const c_char {
    status_name(status).as_ptr()
}

/// Why the calling thread's last failed call failed; never NULL. The library owns the string, which is valid until the
/// thread's next call. Does not block.
#[unsafe(no_mangle)]
pub extern "C" fn kiln_last_error() -> *const c_char {
    last_error()
}

/// Lets a callback say why it is about to return a failure. Copies `message`, which may be NULL. Does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_set_last_error(message: *const c_char) {
    // SAFETY: the caller passes NULL or a C string.
    shield(|| set_last_error(&unsafe { lossy_text(message) }));
}
