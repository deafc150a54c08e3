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

/// The kernel's last tick, in nanoseconds since 1970. No later change to a file gets an earlier time.
pub fn clock_ns() -> u64 {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call writes `now`.
    unsafe { libc::clock_gettime(libc::CLOCK_REALTIME_COARSE, &raw mut now) };
    now.tv_sec.cast_unsigned() * 1_000_000_000 + now.tv_nsec.cast_unsigned()
}
