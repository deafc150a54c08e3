//! Cursors in a trie.

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use super::boundary::{self, call, is_null, shield};
use super::refs::{NO_REF, kiln_ref};
use super::request::{kiln_request, with_key, with_request};
use super::status::{KILN_MISS, KILN_OK, kiln_status};
use super::ticket::{hand_out, kiln_ticket};
use super::trie::kiln_trie;
use super::value::{HostType, HostValue};
use crate::{Cursor, Key, Result};

/// Takes one sequence at a time, record by record. One thread uses it at a time, and callbacks must not use it at all.
/// The trie changes only when a sequence is finished.
pub struct kiln_cursor {
    pub(super) cursor: Cursor<HostValue>,
    host_type: Arc<HostType>,
}

/// Makes a cursor at the root, which the caller owns. Borrows the trie, and does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_cursor_new(trie: *mut kiln_trie, out: *mut *mut kiln_cursor) -> kiln_status {
    // SAFETY: the header's contract.
    unsafe {
        boundary::call_for_handle(out, || {
            let handle = boundary::borrow(trie, "trie")?;
            Ok(kiln_cursor { cursor: handle.trie.cursor(), host_type: Arc::clone(&handle.host_type) })
        })
    }
}

/// Frees a cursor, finished or not. Does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_cursor_free(cursor: *mut kiln_cursor) {
    // SAFETY: the header's contract.
    shield(|| drop(unsafe { boundary::take(cursor) }));
}

/// Takes the cursor back to the root, for another sequence. Does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_cursor_reset(cursor: *mut kiln_cursor) {
    // SAFETY: the header's contract.
    shield(|| unsafe { cursor.as_mut() }.map(|handle| handle.cursor.reset()));
}

/// It cannot unwind, so that `kiln_cursor_step` can jump to it.
#[inline(never)]
#[allow(improper_ctypes_definitions)]
pub(super) unsafe extern "C" fn with_record(
    cursor: *mut kiln_cursor,
    record: *const c_void,
    size: usize,
    kind: u32,
    is_known: fn(&mut Cursor<HostValue>, Key<'_>) -> Result<bool>,
) -> kiln_status {
    // SAFETY: passed on from the caller.
    call(|| unsafe {
        let handle = cursor.as_mut().ok_or_else(|| is_null("cursor"))?;
        if record.is_null() {
            return Err(is_null("record"));
        }
        Ok(if with_key(record, size, kind, |record| is_known(&mut handle.cursor, record))? {
            KILN_OK
        } else {
            KILN_MISS
        })
    })
}

/// Returns what `kiln_cursor_step` would, without moving. Borrows the record, and does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_cursor_peek(
    cursor: *mut kiln_cursor,
    record: *const c_void,
    size: usize,
    kind: u32,
) -> kiln_status {
    // SAFETY: the header's contract.
    unsafe { with_record(cursor, record, size, kind, |cursor, record| cursor.peek(record)) }
}

/// Finishes the sequence, and is `kiln_cache_acquire` for it: the caller owns the ref or the ticket. With either, `*id`,
/// unless NULL, is the fusion's. It may be called again, but a step may not. Blocks as `kiln_cache_acquire` does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_cursor_acquire(
    cursor: *mut kiln_cursor,
    request: *const kiln_request,
    out: *mut kiln_ref,
    ticket: *mut *mut kiln_ticket,
    id: *mut u64,
) -> kiln_status {
    // SAFETY: the header's contract.
    call(|| unsafe {
        let (out, ticket) = (boundary::output(out, "out", NO_REF), boundary::output(ticket, "ticket", ptr::null_mut()));
        let (handle, out, ticket) = (cursor.as_mut().ok_or_else(|| is_null("cursor"))?, out?, ticket?);
        let (found, acquired) = with_request(request, |request| handle.cursor.acquire(request))?;
        boundary::optional_output(id, found);
        Ok(hand_out(acquired, &handle.host_type, out, ticket))
    })
}
