//! Renames and flags.

use std::ffi::{CStr, c_int};
use std::io;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

pub const KEEP_ACCESS_TIME: c_int = 0;

/// The caller then makes a hard link.
pub fn rename_exclusive(_: &CStr, _: &CStr) -> io::Result<()> {
    Err(io::Error::from_raw_os_error(libc::ENOSYS))
}

/// In nanoseconds since 1970. No later change to a file gets an earlier time, if a tick lasts at most 10 ms.
pub fn clock_ns() -> u64 {
    (SystemTime::now() - Duration::from_millis(20))
        .duration_since(UNIX_EPOCH)
        .map_or(0, |since| since.as_nanos() as u64)
}
