//! The hit and its release, inlined into their exports. Whatever is not a plain hit jumps to `lookup.rs`.
//!
//! Each lookup has a copy of `quick_hit` for a digest without a request, one for a short key, one for a packed key and
//! one for any other. The first two make no call on a hit. If the one that fits fails, the whole lookup follows, errors
//! included. All have one signature, so that one can jump to another.
//!
//! The crate's `inline(always)` are on the functions that these, a trie's step, a tensor's key and an evicting insertion pass through. Left
//! to the compiler, a hit takes 1.4 times as long, a step 1.5 times and an insertion 1.1 times.

use std::ffi::c_void;
use std::ptr;

use super::boundary::{self, Growable, shield};
use super::cache::kiln_cache;
use super::cursor::{kiln_cursor, with_record};
use super::lookup::{acquire, get, get_or_create, kiln_create_fn};
use super::refs::{NO_REF, kiln_ref};
use super::request::{
    Arguments, KILN_KEY_BUILT, KILN_KEY_PACKED, KILN_KEY_STATE, KILN_REQUEST_PROBE, MISS_FLAGS, kiln_request,
};
use super::status::{KILN_OK, kiln_status};
use super::ticket::kiln_ticket;
use crate::key::{Key, KeyKind, MAX_KEY_SIZE, MOST_COMPARED_INLINE, SHORT_KEYS};
use crate::memory::{HazardPointer, Pin};
use crate::sys::cold;

/// That of the 128-bit hashes by which XLA and TorchXLA name a program.
const DIGEST_SIZE: usize = 16;

#[inline(always)]
unsafe fn is_packed(request: *const kiln_request) -> bool {
    // SAFETY: passed on from the caller. The request's size is checked before the rest of it is read.
    unsafe {
        !request.is_null()
            && (*request).struct_size >= kiln_request::LEAST_SIZE
            && (*request).key_kind == KILN_KEY_PACKED
    }
}

/// The key, if it is plain to see that the arguments are valid and that a hit needs nothing more from them.
#[inline(always)]
unsafe fn plain_key<'a, const PACKED: bool>(
    Arguments { key, key_size, request }: Arguments,
    harmless_flags: u32,
) -> Option<Key<'a>> {
    // SAFETY: passed on from the caller. The request's size is checked before the rest of it is read.
    unsafe {
        let (mut kind, mut owner) = (KeyKind::RAW, 0);
        if !request.is_null() {
            // The first release's struct ends before `load`.
            let size = (*request).struct_size;
            if size != kiln_request::LEAST_SIZE && (size != size_of::<kiln_request>() || (*request).load.is_some()) {
                return None;
            }
            let (flags, key_kind, num_owners) = ((*request).flags, (*request).key_kind, (*request).num_owners);
            if flags & !harmless_flags != 0 || !PACKED && key_kind > KILN_KEY_STATE || num_owners > 1 {
                return None;
            }
            kind = KeyKind(key_kind);
            if num_owners == 1 {
                owner = (*request).owners.as_ref()?.as_ref()?.0.id().number;
            }
        }
        (!key.is_null() && key_size <= MAX_KEY_SIZE)
            .then(|| Key { owner, ..Key::new(kind, std::slice::from_raw_parts(key.cast::<u8>(), key_size)) })
    }
}

/// Fills `*out` if the key can be found without a lock. Nothing in it can panic.
#[inline(always)]
unsafe fn quick_hit<const PACKED: bool>(
    cache: *const kiln_cache,
    arguments: Arguments,
    harmless_flags: u32,
    out: *mut kiln_ref,
) -> Result<(), Option<Pin>> {
    // SAFETY: passed on from the caller.
    unsafe {
        if !out.is_null()
            && let Some(handle) = cache.as_ref()
            && let Some(key) = plain_key::<PACKED>(arguments, harmless_flags)
        {
            let found = if PACKED { handle.cache.quick_hit_packed(key) } else { handle.cache.quick_hit(key) };
            return found.map(|hit| out.write(hit.into()));
        }
    }
    Err(None)
}

/// The body of a lookup: returns `KILN_OK` if `$hit` succeeds, and otherwise what `$whole` returns for the parameters.
/// `$hit` may use the constant `PACKED`, and is tried only if the other arguments are `$valid`.
macro_rules! by_key_size {
    ($key_size:ident, $request:ident, $out:ident, $valid:expr, $hit:expr, $whole:ident($($name:ident: $type:ty),+)) => {{
        #[cold]
        #[inline(never)]
        unsafe extern "C" fn release_first($($name: $type),+) -> kiln_status {
            // SAFETY: `attempt` has put the pin there. The rest is passed on from the caller.
            unsafe {
                let pin = $out.cast::<Pin>().read();
                $out.write(NO_REF);
                shield(|| drop(pin));
                $whole($($name),+)
            }
        }
        #[inline(always)]
        unsafe fn attempt<const PACKED: bool>($($name: $type),+) -> kiln_status {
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
        unsafe extern "C" fn packed_key($($name: $type),+) -> kiln_status {
            // SAFETY: passed on from the caller.
            unsafe { attempt::<true>($($name),+) }
        }
        #[inline(never)]
        unsafe extern "C" fn any_key($($name: $type),+) -> kiln_status {
            // SAFETY: passed on from the caller.
            unsafe { attempt::<false>($($name),+) }
        }
        #[inline(never)]
        unsafe extern "C" fn short_key($($name: $type),+) -> kiln_status {
            // SAFETY: passed on from the caller.
            unsafe {
                if is_packed($request) {
                    packed_key($($name),+)
                } else if SHORT_KEYS.contains(&$key_size) {
                    attempt::<false>($($name),+)
                } else {
                    any_key($($name),+)
                }
            }
        }
        // SAFETY: the header's contract.
        unsafe { if $key_size == DIGEST_SIZE && $request.is_null() { attempt::<false>($($name),+) } else { short_key($($name),+) } }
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
    by_key_size!(
        key_size,
        request,
        out,
        true,
        quick_hit::<PACKED>(cache, Arguments { key, key_size, request }, MISS_FLAGS | KILN_REQUEST_PROBE, out),
        get(cache: *mut kiln_cache, key: *const c_void, key_size: usize, request: *const kiln_request, out: *mut kiln_ref)
    )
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
    by_key_size!(
        key_size,
        request,
        out,
        boundary::optional_output(ticket, ptr::null_mut()).is_some(),
        quick_hit::<PACKED>(cache, Arguments { key, key_size, request }, MISS_FLAGS, out),
        acquire(
            cache: *mut kiln_cache, key: *const c_void, key_size: usize, request: *const kiln_request,
            out: *mut kiln_ref, ticket: *mut *mut kiln_ticket
        )
    )
}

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
    by_key_size!(
        key_size,
        request,
        out,
        create.is_some(),
        quick_hit::<PACKED>(cache, Arguments { key, key_size, request }, MISS_FLAGS, out),
        get_or_create(
            cache: *mut kiln_cache, key: *const c_void, key_size: usize, request: *const kiln_request,
            create: kiln_create_fn, context: *mut c_void, out: *mut kiln_ref
        )
    )
}

/// Gives up the ref and zeroes it, so that a second release does nothing. Destroys the value if it has left its cache
/// and this was its last ref. Does not block.
/// cbindgen:prefix=KILN_HOT
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_ref_release(r#ref: *mut kiln_ref) {
    // Apart, so that releasing a pin needs no stack frame.
    #[cold]
    #[inline(never)]
    extern "C" fn finish_release(slot: &HazardPointer) {
        shield(|| slot.finish_release());
    }
    #[inline(never)]
    unsafe extern "C" fn drop_count(entry: usize) {
        // SAFETY: the caller gives up a ref without a slot.
        shield(|| drop(unsafe { kiln_ref { opaque: [entry, 0], ..NO_REF }.into_ref() }));
    }
    if r#ref.is_null() {
        return;
    }
    // SAFETY: the header's contract. The ref is zeroed before any host code can see it again.
    unsafe {
        let held = r#ref.replace(NO_REF);
        match held.slot() {
            Some(slot) if slot.vacate() => finish_release(slot),
            Some(_) => {}
            None => drop_count(held.opaque[0]),
        }
    }
}

/// Takes a copy of the next record, whose `kind` is `KILN_KEY_RAW`, `KILN_KEY_BUILT` or `KILN_KEY_HOST`. Returns `KILN_OK`
/// if the prefix so far is known, and `KILN_MISS` if it is new. After an error the cursor has not moved. Does not block.
/// cbindgen:prefix=KILN_HOT
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_cursor_step(
    cursor: *mut kiln_cursor,
    record: *const c_void,
    size: usize,
    kind: u32,
) -> kiln_status {
    // SAFETY: the header's contract.
    unsafe {
        if !record.is_null()
            && size <= MOST_COMPARED_INLINE
            && kind <= KILN_KEY_BUILT
            && let Some(handle) = cursor.as_mut()
            && handle.cursor.quick_step(Key::new(KeyKind(kind), std::slice::from_raw_parts(record.cast(), size)))
        {
            return KILN_OK;
        }
        cold();
        with_record(cursor, record, size, kind, |cursor, record| cursor.step(record))
    }
}
