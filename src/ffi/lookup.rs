//! The calls that take a key, with every argument checked.

use std::ffi::c_void;
use std::ptr;

use super::boundary::{self, call, is_null};
use super::cache::kiln_cache;
use super::refs::{NO_REF, kiln_ref};
use super::request::{Arguments, kiln_request};
use super::status::{KILN_MISS, KILN_OK, call_host, kiln_status};
use super::ticket::{hand_out, kiln_ticket};
use crate::{Error, ErrorKind};

#[inline(never)]
pub(super) unsafe extern "C" fn get(
    cache: *mut kiln_cache,
    key: *const c_void,
    key_size: usize,
    request: *const kiln_request,
    out: *mut kiln_ref,
) -> kiln_status {
    // SAFETY: passed on from the caller.
    call(|| unsafe {
        let out = boundary::output(out, "out", NO_REF);
        let (cache, out) = (&boundary::borrow(cache, "cache")?.cache, out?);
        let found = Arguments { key, key_size, request }.with_probe(|key, request, is_probe| {
            if is_probe { cache.probe(key, request) } else { cache.get(key, request) }
        })?;
        let Some(found) = found else { return Ok(KILN_MISS) };
        *out = found.into();
        Ok(KILN_OK)
    })
}

#[inline(never)]
pub(super) unsafe extern "C" fn acquire(
    cache: *mut kiln_cache,
    key: *const c_void,
    key_size: usize,
    request: *const kiln_request,
    out: *mut kiln_ref,
    ticket: *mut *mut kiln_ticket,
) -> kiln_status {
    // SAFETY: passed on from the caller.
    call(|| unsafe {
        let (out, ticket) = (boundary::output(out, "out", NO_REF), boundary::output(ticket, "ticket", ptr::null_mut()));
        let (handle, out, ticket) = (boundary::borrow(cache, "cache")?, out?, ticket?);
        let acquired = Arguments { key, key_size, request }.with(|key, request| handle.cache.acquire(key, request))?;
        Ok(hand_out(acquired, &handle.host_type, out, ticket))
    })
}

/// Builds a value. On `KILN_OK` the cache takes `*value`; otherwise the callback keeps whatever it made.
pub type kiln_create_fn = Option<unsafe extern "C" fn(context: *mut c_void, value: *mut *mut c_void) -> kiln_status>;

#[inline(never)]
pub(super) unsafe extern "C" fn get_or_create(
    cache: *mut kiln_cache,
    key: *const c_void,
    key_size: usize,
    request: *const kiln_request,
    create: kiln_create_fn,
    context: *mut c_void,
    out: *mut kiln_ref,
) -> kiln_status {
    // SAFETY: passed on from the caller.
    call(|| unsafe {
        let out = boundary::output(out, "out", NO_REF);
        let (handle, out, create) = (boundary::borrow(cache, "cache")?, out?, create.ok_or_else(|| is_null("create"))?);
        let create = || {
            let mut value = ptr::null_mut();
            call_host("create", || create(context, &raw mut value)).and_then(|()| handle.host_type.own(value))
        };
        let is_verdict = |error: &Error| error.kind() != ErrorKind::Cancelled;
        *out = Arguments { key, key_size, request }
            .with(|key, request| handle.cache.get_or_try(key, request, create, is_verdict))?
            .into();
        Ok(KILN_OK)
    })
}

/// Takes `value`, and adds it unless the key is in memory already. `*out`, unless NULL, becomes a ref to whichever value
/// is now cached, and the caller owns it. A build in flight is completed with that value. Blocks only on stores.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_cache_put(
    cache: *mut kiln_cache,
    key: *const c_void,
    key_size: usize,
    request: *const kiln_request,
    value: *mut c_void,
    out: *mut kiln_ref,
) -> kiln_status {
    // SAFETY: the header's contract.
    call(|| unsafe {
        let out = boundary::optional_output(out, NO_REF);
        let handle = boundary::borrow(cache, "cache")?;
        let value = handle.host_type.own(value)?;
        let cached = Arguments { key, key_size, request }.with(|key, request| handle.cache.put(key, request, value))?;
        if let Some(out) = out {
            *out = cached.into();
        }
        Ok(KILN_OK)
    })
}

/// Removes the key from memory and from the writable stores; `KILN_MISS` if it was in neither. A build in flight still
/// serves its waiters, but is neither kept nor stored. Borrows its arguments. Blocks only on stores.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_cache_erase(
    cache: *mut kiln_cache,
    key: *const c_void,
    key_size: usize,
    request: *const kiln_request,
) -> kiln_status {
    // SAFETY: the header's contract.
    call(|| unsafe {
        let cache = &boundary::borrow(cache, "cache")?.cache;
        let removed = Arguments { key, key_size, request }.with(|key, request| cache.erase(key, request))?;
        Ok(if removed { KILN_OK } else { KILN_MISS })
    })
}
