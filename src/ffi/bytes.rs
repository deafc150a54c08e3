//! Byte strings: the built-in value type, and the form in which calls return text.

use std::ffi::c_void;
use std::ptr;

use super::boundary::{self, call, shield};
use super::status::{KILN_OK, kiln_status};
use crate::sys::pages;
use crate::{Error, Payload, Result};

/// A byte string: the value of a cache that was made without a `value_type`. Calls also return text in one; that is
/// UTF-8, with a NUL after its last byte.
pub struct kiln_bytes(pub(super) Payload);

impl kiln_bytes {
    pub(super) fn new(content: Payload) -> *mut Self {
        Box::into_raw(Box::new(Self(content)))
    }
}

pub(super) fn append(buffer: &mut Vec<u8>, data: &[u8]) -> Result<()> {
    pages::reserve(buffer, data.len()).map_err(|_| Error::out_of_memory(data.len()))?;
    buffer.extend_from_slice(data);
    Ok(())
}

/// Runs the body of a call that returns text.
pub(super) unsafe fn call_for_text(out: *mut *mut kiln_bytes, body: impl FnOnce() -> Result<String>) -> kiln_status {
    let terminated = |text: String| kiln_bytes(Payload { range: 0..text.len(), buffer: (text + "\0").into() });
    // SAFETY: passed on from the caller.
    unsafe { boundary::call_for_handle(out, || body().map(terminated)) }
}

/// Copies `data` into a byte string, which the caller owns until it hands it to a cache. Returns NULL, and sets the last
/// error, on failure. Does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_bytes_new(data: *const c_void, size: usize) -> *mut kiln_bytes {
    let mut bytes = ptr::null_mut();
    call(|| {
        let mut buffer = Vec::new();
        // SAFETY: the header's contract.
        append(&mut buffer, unsafe { boundary::bytes(data, size, "data") }?)?;
        bytes = kiln_bytes::new(Payload { buffer, range: 0..size });
        Ok(KILN_OK)
    });
    bytes
}

/// The content, which `bytes` owns; NULL for NULL. Does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_bytes_data(bytes: *const kiln_bytes) -> *const c_void {
    // SAFETY: the header's contract.
    unsafe { bytes.as_ref() }.map_or(ptr::null(), |bytes| bytes.0.buffer[bytes.0.range.start..].as_ptr().cast())
}

/// The length of the content; 0 for NULL. Borrows `bytes`, and does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_bytes_size(bytes: *const kiln_bytes) -> usize {
    // SAFETY: the header's contract.
    unsafe { bytes.as_ref() }.map_or(0, |bytes| bytes.0.range.len())
}

/// Frees a byte string that was never handed to a cache. Does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_bytes_free(bytes: *mut kiln_bytes) {
    // SAFETY: the header's contract.
    shield(|| drop(unsafe { boundary::take(bytes) }));
}
