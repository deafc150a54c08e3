//! The key builder.

use std::ffi::{c_char, c_void};
use std::ptr;

use super::boundary::{self, call, is_null, shield};
use super::bytes::{call_for_text, kiln_bytes};
use super::request::{KILN_KEY_FUSION, with_key};
use super::status::{KILN_OK, kiln_status};
use crate::{Key, KeyBuilder, KeyKind, Result, Scalar};

/// Makes a key from named, typed fields, whose order does not matter. One thread uses it at a time.
///
/// The calls that add to it copy their arguments, and do not block. `name` is NULL for an item of a list, and only
/// there. After an error, each call returns that error until `kiln_key_reset`, so checking `kiln_key_finish` is enough.
pub struct kiln_key(pub(super) KeyBuilder);

/// Runs one step of a builder. A bad argument spoils the key as any other error does.
pub(super) unsafe fn step(
    key: *mut kiln_key,
    name: *const c_char,
    step: impl FnOnce(&mut KeyBuilder, Option<&[u8]>) -> Result<()>,
) -> kiln_status {
    // SAFETY: passed on from the caller.
    call(|| unsafe {
        let name = (!name.is_null()).then(|| boundary::c_string(name).to_bytes());
        key.as_mut().ok_or_else(|| is_null("key"))?.0.step(|builder| step(builder, name)).map(|()| KILN_OK)
    })
}

/// Makes an empty builder, which the caller owns. Does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_key_new(out: *mut *mut kiln_key) -> kiln_status {
    // SAFETY: the header's contract.
    unsafe { boundary::call_for_handle(out, || Ok(kiln_key(KeyBuilder::canonical()))) }
}

/// Frees a builder. Does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_key_free(key: *mut kiln_key) {
    // SAFETY: the header's contract.
    shield(|| drop(unsafe { boundary::take(key) }));
}

/// Empties a builder, which keeps its memory for the next key. Does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_key_reset(key: *mut kiln_key) {
    // SAFETY: the header's contract.
    shield(|| unsafe { key.as_mut() }.map(|key| key.0.reset()));
}

/// Adds a field without a value. Does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_key_add_none(key: *mut kiln_key, name: *const c_char) -> kiln_status {
    // SAFETY: the header's contract.
    unsafe { step(key, name, |key, name| key.add(name, Scalar::None)) }
}

/// Adds a boolean, which differs from every integer. Does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_key_add_bool(key: *mut kiln_key, name: *const c_char, value: bool) -> kiln_status {
    // SAFETY: the header's contract.
    unsafe { step(key, name, |key, name| key.add(name, Scalar::Bool(value))) }
}

/// Adds an integer. Does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_key_add_int(key: *mut kiln_key, name: *const c_char, value: i64) -> kiln_status {
    // SAFETY: the header's contract.
    unsafe { step(key, name, |key, name| key.add(name, Scalar::Int(value))) }
}

/// Adds an integer, which equals a signed one of the same value. Does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_key_add_uint(key: *mut kiln_key, name: *const c_char, value: u64) -> kiln_status {
    // SAFETY: the header's contract.
    unsafe { step(key, name, |key, name| key.add(name, Scalar::Uint(value))) }
}

/// Adds a float by its bits: 0.0 and -0.0 differ, and a NaN equals itself. Does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_key_add_float(key: *mut kiln_key, name: *const c_char, value: f64) -> kiln_status {
    // SAFETY: the header's contract.
    unsafe { step(key, name, |key, name| key.add(name, Scalar::Float(value))) }
}

/// Adds `size` bytes of text. Does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_key_add_string(
    key: *mut kiln_key,
    name: *const c_char,
    text: *const c_char,
    size: usize,
) -> kiln_status {
    // SAFETY: the header's contract.
    unsafe { step(key, name, |key, name| key.add(name, Scalar::String(boundary::bytes(text.cast(), size, "text")?))) }
}

/// Adds bytes, which differ from the same text. Does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_key_add_bytes(
    key: *mut kiln_key,
    name: *const c_char,
    data: *const c_void,
    size: usize,
) -> kiln_status {
    // SAFETY: the header's contract.
    unsafe { step(key, name, |key, name| key.add(name, Scalar::Bytes(boundary::bytes(data, size, "data")?))) }
}

/// Opens a list, whose order matters. Lists and maps nest up to 64 deep. Does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_key_begin_list(key: *mut kiln_key, name: *const c_char) -> kiln_status {
    // SAFETY: the header's contract.
    unsafe { step(key, name, |key, name| key.begin_list(name)) }
}

/// Opens a map of named fields, whose order does not matter. Does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_key_begin_map(key: *mut kiln_key, name: *const c_char) -> kiln_status {
    // SAFETY: the header's contract.
    unsafe { step(key, name, |key, name| key.begin_map(name)) }
}

/// Opens a field for large content, of which the key holds only a BLAKE3 digest. Does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_key_begin_digest(key: *mut kiln_key, name: *const c_char) -> kiln_status {
    // SAFETY: the header's contract.
    unsafe { step(key, name, |key, name| key.begin_digest(name)) }
}

/// Feeds the open digest. How the content is split makes no difference. Does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_key_update_digest(key: *mut kiln_key, data: *const c_void, size: usize) -> kiln_status {
    // SAFETY: the header's contract.
    unsafe { step(key, ptr::null(), |key, _| key.update_digest(boundary::bytes(data, size, "data")?)) }
}

/// Closes the innermost list, map or digest. A name that a map has twice is found here. Does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_key_end(key: *mut kiln_key) -> kiln_status {
    // SAFETY: the header's contract.
    unsafe { step(key, ptr::null(), |key, _| key.end()) }
}

/// Adds `size` bytes of fields that are encoded as docs/format.md says, as if by the calls that would have written them:
/// they may be in the packed form, and lists and maps may be left open. Does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_key_add_encoded(key: *mut kiln_key, data: *const c_void, size: usize) -> kiln_status {
    // SAFETY: the header's contract.
    unsafe { step(key, ptr::null(), |key, _| key.add_encoded(boundary::bytes(data, size, "data")?)) }
}

/// Gives the `key`, the `key_size` and the request's `key_kind` for a call. The builder owns the bytes, which are valid
/// until it changes. Those of a `KILN_KEY_BUILT` are the same on every machine and in every release. Does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_key_finish(
    key: *mut kiln_key,
    data: *mut *const c_void,
    size: *mut usize,
    kind: *mut u32,
) -> kiln_status {
    // SAFETY: the header's contract.
    call(|| unsafe {
        let data = boundary::output(data, "data", ptr::null());
        let (size, kind) = (boundary::output(size, "size", 0), boundary::output(kind, "kind", 0));
        let (builder, data, size, kind) = (key.as_mut().ok_or_else(|| is_null("key"))?, data?, size?, kind?);
        let key = builder.0.finish()?;
        (*data, *size, *kind) = (key.bytes.as_ptr().cast(), key.bytes.len(), key.kind.0);
        Ok(KILN_OK)
    })
}

/// A key of any kind as text that the caller owns, with control characters escaped. Borrows `key`, and does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_key_print(
    key: *const c_void,
    key_size: usize,
    key_kind: u32,
    out: *mut *mut kiln_bytes,
) -> kiln_status {
    // SAFETY: the header's contract.
    unsafe {
        call_for_text(out, || match key_kind {
            // No lookup takes this kind, but events and listings give it.
            KILN_KEY_FUSION => Ok(Key::new(KeyKind::FUSION, boundary::bytes(key, key_size, "key")?).to_string()),
            _ => with_key(key, key_size, key_kind, |key| Ok(key.unpacked()?.to_string())),
        })
    }
}
