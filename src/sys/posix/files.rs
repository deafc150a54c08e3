//! Renames and flags.

use std::ffi::{CStr, c_int};
use std::io;

pub const KEEP_ACCESS_TIME: c_int = 0;

/// The caller then makes a hard link.
pub fn rename_exclusive(_: &CStr, _: &CStr) -> io::Result<()> {
    Err(io::Error::from_raw_os_error(libc::ENOSYS))
}
