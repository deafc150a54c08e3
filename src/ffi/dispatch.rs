//! Making a key from tensors and looking it up, in one call.

use std::ffi::c_char;
use std::ptr;

use super::boundary::{self, call, is_null};
use super::cache::kiln_cache;
use super::key::kiln_key;
use super::refs::{NO_REF, kiln_ref};
use super::request::{kiln_request, with_request};
use super::status::{KILN_OK, kiln_status};
use super::tensor::kiln_tensor;
use super::ticket::{hand_out, kiln_ticket};

/// A whole dispatch in one call: `kiln_cache_acquire` for the key that has the fields of `key`, and under `name` the list
/// that `kiln_key_add_tensor_signatures` would add. `key` keeps its fields, and does not get the list, so it serves for the
/// next dispatch as it is. The request has no `key_kind`. Blocks as `kiln_cache_acquire` does.
/// cbindgen:prefix=KILN_HOT
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_cache_acquire_with_tensors(
    cache: *mut kiln_cache,
    key: *mut kiln_key,
    name: *const c_char,
    tensors: *const kiln_tensor,
    count: usize,
    request: *const kiln_request,
    out: *mut kiln_ref,
    ticket: *mut *mut kiln_ticket,
) -> kiln_status {
    // SAFETY: the header's contract.
    call(|| unsafe {
        let (out, ticket) = (boundary::output(out, "out", NO_REF), boundary::output(ticket, "ticket", ptr::null_mut()));
        let (handle, out, ticket) = (boundary::borrow(cache, "cache")?, out?, ticket?);
        let builder = &mut key.as_mut().ok_or_else(|| is_null("key"))?.0;
        let name = (!name.is_null()).then(|| boundary::c_string(name)).ok_or_else(|| is_null("name"))?;
        let tensors = boundary::slice(tensors, count, "tensors")?.iter();
        let mut flawed = None;
        let tensors = tensors.map_while(|tensor| tensor.borrow().ok_or_else(|| flawed = Some(tensor)).ok());
        let key = builder.finish_with_signatures(name.to_bytes(), tensors)?;
        flawed.map_or(Ok(()), |tensor| Err(tensor.flaw()))?;
        if request.is_null()
            && let Ok(hit) = handle.cache.quick_hit_packed(key)
        {
            *out = hit.into();
            return Ok(KILN_OK);
        }
        let acquired = with_request(request, |request| handle.cache.acquire(key, request))?;
        Ok(hand_out(acquired, &handle.host_type, out, ticket))
    })
}
