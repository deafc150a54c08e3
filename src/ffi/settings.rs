//! Sizes and durations, for hosts that take them as text.

use std::ffi::c_char;

use super::boundary::{self, call};
use super::status::{KILN_OK, kiln_status};
use crate::{Result, settings};

unsafe fn parse(text: *const c_char, out: *mut u64, parser: fn(&str) -> Result<u64>) -> kiln_status {
    // SAFETY: passed on from the caller.
    call(|| unsafe {
        let out = boundary::output(out, "out", 0)?;
        *out = parser(boundary::text(text, "text")?)?;
        Ok(KILN_OK)
    })
}

/// Reads a number of bytes as locations and the command spell it, such as "10G" or "512 MiB". Borrows `text`, and does
/// not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_parse_size(text: *const c_char, out: *mut u64) -> kiln_status {
    // SAFETY: the header's contract.
    unsafe { parse(text, out, settings::parse_size) }
}

/// Reads a duration, such as "500ms" or "7d", in nanoseconds. One of over 584 years is `UINT64_MAX`. Borrows `text`, and
/// does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_parse_duration(text: *const c_char, out: *mut u64) -> kiln_status {
    let in_nanoseconds = |text: &str| Ok(settings::parse_duration(text)?.as_nanos().try_into().unwrap_or(u64::MAX));
    // SAFETY: the header's contract.
    unsafe { parse(text, out, in_nanoseconds) }
}
