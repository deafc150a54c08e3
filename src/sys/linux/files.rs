//! Renames and flags.

use std::ffi::{CStr, c_int};
use std::io;

use crate::sys::call::checked;

/// Opens a file without changing its access time. Only its owner may ask for that.
pub const KEEP_ACCESS_TIME: c_int = libc::O_NOATIME;

pub fn rename_exclusive(from: &CStr, to: &CStr) -> io::Result<()> {
    let here = libc::AT_FDCWD;
    // SAFETY: both are C strings.
    checked(|| unsafe { libc::renameat2(here, from.as_ptr(), here, to.as_ptr(), libc::RENAME_NOREPLACE) }).map(drop)
}
