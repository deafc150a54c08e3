//! Stores, and text for a cache's compat.

use std::ffi::{OsStr, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use super::boundary::{self, Growable, call, check_flags, growable, shield};
use super::bytes::{call_for_text, kiln_bytes};
use super::cache::{kiln_cache, on_cache, or_default};
use super::refs::{borrow_ref, kiln_ref};
use super::status::{KILN_OK, kiln_status};
use crate::{Result, Store, StoreOptions, compat};

/// A place where entries outlive the process, and where processes agree on who builds. Whoever can write to it can run
/// code in its readers.
pub struct kiln_store(pub(super) Store);

/// The store is never written, claimed or waited on.
pub const KILN_STORE_READ_ONLY: u32 = 1u32;
/// New directories and files are open to the group, whatever the umask. Without this they are private to the user,
/// unless the group can write the store's directory, or the one in which the store is made.
pub const KILN_STORE_SHARED: u32 = 2u32;
/// New entries are compressed, where that pays. This is the default for all but a directory.
pub const KILN_STORE_COMPRESS: u32 = 4u32;
/// No new entry is compressed. This overrides `KILN_STORE_COMPRESS`.
pub const KILN_STORE_NO_COMPRESS: u32 = 8u32;

/// The settings of a store.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct kiln_store_options {
    pub struct_size: usize,
    /// `KILN_STORE_` flags.
    pub flags: u64,
    /// A directory's budget in bytes. 0: 10 GiB, or more if the directory was last given more.
    pub max_bytes: u64,
    /// A directory's budget in entries. 0: 200,000, or more in the same way.
    pub max_entries: u64,
    /// How long to wait for a live builder elsewhere before building here. 0: 10 minutes.
    pub peer_wait_ms: u64,
    /// Entries are signed with it, and those that are not are rejected. NULL: `$KILN_SECRET`, if that is set. An empty
    /// one is an error.
    pub secret: *const c_char,
}
growable!(kiln_store_options, least_size = 40, [flags, max_bytes, max_entries, peer_wait_ms, secret]);

pub(super) unsafe fn read_options(options: *const kiln_store_options) -> Result<StoreOptions> {
    // SAFETY: passed on from the caller.
    let given = unsafe { kiln_store_options::read(options) }?;
    let known = KILN_STORE_READ_ONLY | KILN_STORE_SHARED | KILN_STORE_COMPRESS | KILN_STORE_NO_COMPRESS;
    check_flags(given.flags, known.into(), "kiln_store_options.flags")?;
    let has = |flag| given.flags & u64::from(flag) != 0;
    let defaults = StoreOptions::default();
    Ok(StoreOptions {
        read_only: has(KILN_STORE_READ_ONLY),
        shared: has(KILN_STORE_SHARED),
        compress: has(KILN_STORE_COMPRESS | KILN_STORE_NO_COMPRESS).then(|| !has(KILN_STORE_NO_COMPRESS)),
        max_bytes: Some(given.max_bytes).filter(|&bytes| bytes != 0),
        max_entries: Some(given.max_entries).filter(|&entries| entries != 0),
        peer_wait: Duration::from_millis(or_default(given.peer_wait_ms, defaults.peer_wait.as_millis() as u64)),
        // SAFETY: passed on from the caller.
        secret: (!given.secret.is_null()).then(|| unsafe { boundary::c_string(given.secret) }.to_bytes().into()),
        ..defaults
    })
}

/// Opens a store, which the caller owns. `location` is a path, or a URL such as `redis://cache` or
/// `s3://bucket/prefix`; NULL is `$KILN_STORE`, or else `kilncache` in the user's cache directory.
///
/// Fails only for a malformed location or secret: a store that is unreachable or unwritable opens, warns once and is skipped.
/// Blocks on the file system, but not on a server.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_store_open(
    location: *const c_char,
    options: *const kiln_store_options,
    out: *mut *mut kiln_store,
) -> kiln_status {
    // SAFETY: the header's contract.
    unsafe {
        let location = (!location.is_null()).then(|| OsStr::from_bytes(boundary::c_string(location).to_bytes()));
        boundary::call_for_handle(out, || Store::open(location, read_options(options)?).map(kiln_store))
    }
}

/// Frees the handle. Caches that it is attached to go on using the store. Does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_store_free(store: *mut kiln_store) {
    // SAFETY: the header's contract.
    shield(|| drop(unsafe { boundary::take(store) }));
}

/// Adds a store to a cache that has a compat and can serialize its values. Stores are read in the order attached, and a
/// hit is copied to the writable ones before it. Borrows both. Blocks while it brings the store within its budget.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_cache_attach(cache: *mut kiln_cache, store: *mut kiln_store) -> kiln_status {
    // SAFETY: the header's contract.
    unsafe { on_cache(cache, |cache| cache.attach(&boundary::borrow(store, "store")?.0)) }
}

/// Attaches `$KILN_STORE`, or else the user's cache directory, with the budget `$KILN_MAX_SIZE`, and behind it each location
/// in `$KILN_REMOTE`. If a variable is malformed, the error names it and nothing is attached. Borrows the cache, and blocks
/// as `kiln_cache_attach` does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_cache_attach_from_environment(cache: *mut kiln_cache) -> kiln_status {
    // SAFETY: the header's contract.
    unsafe { on_cache(cache, |cache| cache.attach_from_environment()) }
}

/// Says that the value of `ref`, which came from this cache, does not work. It leaves memory and the writable stores, and
/// this cache never loads it again; a newer value of its key stays. Borrows both. Blocks only on stores.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_cache_reject(cache: *mut kiln_cache, r#ref: *const kiln_ref) -> kiln_status {
    // SAFETY: the header's contract.
    call(|| unsafe {
        let (handle, held) = (boundary::borrow(cache, "cache")?, borrow_ref(r#ref)?);
        held.check_type(&handle.host_type)?;
        handle.cache.reject(&held);
        Ok(KILN_OK)
    })
}

/// For a compat: the CPU's architecture and instruction sets, as text that the caller owns. Does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_compat_cpu(out: *mut *mut kiln_bytes) -> kiln_status {
    // SAFETY: the header's contract.
    unsafe { call_for_text(out, || Ok(compat::cpu())) }
}

/// For a compat: the build id of the loaded library that holds `address`, as text that the caller owns. For a library
/// without one, it blocks to take a digest of its file instead.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_compat_library(address: *const c_void, out: *mut *mut kiln_bytes) -> kiln_status {
    // SAFETY: the header's contract.
    unsafe { call_for_text(out, || compat::library(address)) }
}
