//! The calls that take a key.
//!
//! Each lookup has a copy of `quick_hit` for a digest without a request, one for a short key and one for any key. The first
//! two make no call on a hit. If the one that fits fails, the whole lookup follows, errors included. All have one
//! signature, so that one can jump to another.

use std::ffi::c_void;
use std::ptr;

use super::boundary::{self, call, is_null, shield};
use super::cache::kiln_cache;
use super::refs::{NO_REF, kiln_ref};
use super::request::{Arguments, KILN_REQUEST_PROBE, MISS_FLAGS, kiln_request};
use super::status::{KILN_MISS, KILN_OK, call_host, kiln_status};
use super::ticket::{hand_out, kiln_ticket};
use crate::key::SHORT_KEYS;
use crate::memory::Pin;
use crate::{Acquired, ErrorKind};

/// That of the 128-bit hashes by which XLA and TorchXLA name a program.
const DIGEST_SIZE: usize = 16;

/// Fills `*out` if the key can be found without a lock. Nothing in it can panic.
#[inline(always)]
unsafe fn quick_hit(
    cache: *const kiln_cache,
    arguments: Arguments,
    harmless_flags: u32,
    out: *mut kiln_ref,
) -> Result<(), Option<Pin>> {
    // SAFETY: passed on from the caller.
    unsafe {
        if !out.is_null()
            && let Some(handle) = cache.as_ref()
            && let Some(key) = arguments.plain_key(harmless_flags)
        {
            return handle.cache.quick_hit(key).map(|hit| out.write(hit.into()));
        }
    }
    Err(None)
}

/// The body of a lookup: returns `KILN_OK` if `$hit` succeeds, and otherwise what `$whole` returns for the parameters.
/// `$hit` is tried only if the other arguments are `$valid`.
macro_rules! in_tiers {
    ($key_size:ident, $request:ident, $out:ident, $valid:expr, $hit:expr, $whole:ident($($name:ident: $type:ty),+)) => {{
        #[cold]
        #[inline(never)]
        unsafe extern "C" fn release_first($($name: $type),+) -> kiln_status {
            // SAFETY: `tier` has put the pin there. The rest is passed on from the caller.
            unsafe {
                let pin = $out.cast::<Pin>().read();
                $out.write(NO_REF);
                shield(|| drop(pin));
                $whole($($name),+)
            }
        }
        #[inline(always)]
        unsafe fn tier($($name: $type),+) -> kiln_status {
            // SAFETY: passed on from the caller.
            unsafe {
                match if $valid { $hit } else { Err(None) } {
                    Ok(()) => KILN_OK,
                    Err(None) => $whole($($name),+),
                    Err(Some(pin)) => {
                        // Not as one more argument, which would take a stack frame.
                        $out.cast::<Pin>().write(pin);
                        release_first($($name),+)
                    }
                }
            }
        }
        #[inline(never)]
        unsafe extern "C" fn any_key($($name: $type),+) -> kiln_status {
            // SAFETY: passed on from the caller.
            unsafe { tier($($name),+) }
        }
        #[inline(never)]
        unsafe extern "C" fn short_key($($name: $type),+) -> kiln_status {
            // SAFETY: passed on from the caller.
            unsafe { if SHORT_KEYS.contains(&$key_size) { tier($($name),+) } else { any_key($($name),+) } }
        }
        // SAFETY: the header's contract.
        unsafe { if $key_size == DIGEST_SIZE && $request.is_null() { tier($($name),+) } else { short_key($($name),+) } }
    }};
}

/// Returns `KILN_OK` with a ref in `*out`, which the caller owns, or `KILN_MISS`. Looks in memory, then in the stores.
/// Blocks on stores, but never for a build.
/// cbindgen:prefix=KILN_HOT
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_cache_get(
    cache: *mut kiln_cache,
    key: *const c_void,
    key_size: usize,
    request: *const kiln_request,
    out: *mut kiln_ref,
) -> kiln_status {
    in_tiers!(
        key_size,
        request,
        out,
        true,
        quick_hit(cache, Arguments { key, key_size, request }, MISS_FLAGS | KILN_REQUEST_PROBE, out),
        get(cache: *mut kiln_cache, key: *const c_void, key_size: usize, request: *const kiln_request, out: *mut kiln_ref)
    )
}

#[inline(never)]
unsafe extern "C" fn get(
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

/// The primitive. Returns `KILN_OK` with a ref in `*out`, or `KILN_MISS` with a ticket in `*ticket`; the caller owns
/// either. With a ticket, the caller builds the value and then calls exactly one of `kiln_ticket_publish`,
/// `kiln_ticket_fail` and `kiln_ticket_abandon`. Blocks on stores, and while someone else builds the key.
/// cbindgen:prefix=KILN_HOT
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_cache_acquire(
    cache: *mut kiln_cache,
    key: *const c_void,
    key_size: usize,
    request: *const kiln_request,
    out: *mut kiln_ref,
    ticket: *mut *mut kiln_ticket,
) -> kiln_status {
    in_tiers!(
        key_size,
        request,
        out,
        boundary::optional_output(ticket, ptr::null_mut()).is_some(),
        quick_hit(cache, Arguments { key, key_size, request }, MISS_FLAGS, out),
        acquire(
            cache: *mut kiln_cache, key: *const c_void, key_size: usize, request: *const kiln_request,
            out: *mut kiln_ref, ticket: *mut *mut kiln_ticket
        )
    )
}

#[inline(never)]
unsafe extern "C" fn acquire(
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

/// Acquires the key and, on a miss, calls `create` and publishes its value. The caller owns the ref in `*out`.
///
/// If `create` returns `KILN_CANCELLED`, the build is abandoned and so does this call. Any other failure fails the
/// build, and is `KILN_BUILD_FAILED` with the message that `create` set. Blocks as `kiln_cache_acquire` does.
/// cbindgen:prefix=KILN_HOT
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_cache_get_or_create(
    cache: *mut kiln_cache,
    key: *const c_void,
    key_size: usize,
    request: *const kiln_request,
    create: kiln_create_fn,
    context: *mut c_void,
    out: *mut kiln_ref,
) -> kiln_status {
    in_tiers!(
        key_size,
        request,
        out,
        create.is_some(),
        quick_hit(cache, Arguments { key, key_size, request }, MISS_FLAGS, out),
        get_or_create(
            cache: *mut kiln_cache, key: *const c_void, key_size: usize, request: *const kiln_request,
            create: kiln_create_fn, context: *mut c_void, out: *mut kiln_ref
        )
    )
}

#[inline(never)]
unsafe extern "C" fn get_or_create(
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
        let ticket =
            match (Arguments { key, key_size, request }).with(|key, request| handle.cache.acquire(key, request))? {
                Acquired::Hit(hit) => {
                    *out = hit.into();
                    return Ok(KILN_OK);
                }
                Acquired::Miss(ticket) => ticket,
            };
        ticket.adopt();
        let mut value = ptr::null_mut();
        match call_host("create", || create(context, &raw mut value)).and_then(|()| handle.host_type.own(value)) {
            Ok(value) => *out = ticket.publish(value).into(),
            Err(error) if error.kind() == ErrorKind::Cancelled => return Err(error),
            Err(error) => {
                ticket.fail(&error.to_string());
                return Err(error);
            }
        }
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
