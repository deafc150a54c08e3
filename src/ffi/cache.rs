//! Making, resizing, clearing and freeing a cache.

use std::ffi::c_char;
use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use super::boundary::{self, Growable, call, check_flags, growable, shield};
use super::executor::{self, kiln_executor};
use super::status::{KILN_OK, kiln_status};
use super::value::{HostType, HostValue, kiln_value_type};
use crate::{Cache, Error, Executor, Mode, Options, Policy, Result};

/// A cache of the host's values.
pub struct kiln_cache {
    pub(super) cache: Cache<HostValue>,
    pub(super) host_type: Arc<HostType>,
}

/// Evict the least recently used entry. The order is exact for a single calling thread.
pub const KILN_POLICY_LRU: u32 = 0u32;
/// Keep what is dearest to get back for the room it takes: by its build time, or its load time if a store has it.
pub const KILN_POLICY_COST: u32 = 1u32;

/// Cache as usual, unless the environment's `KILN_MODE` is `off`, `verify` or `refresh`.
pub const KILN_MODE_ON: u32 = 0u32;
/// Every lookup misses. Nothing is kept, shared or waited for.
pub const KILN_MODE_OFF: u32 = 1u32;
/// Every hit is built again and compared with the cached value. The caller gets the fresh one.
pub const KILN_MODE_VERIFY: u32 = 2u32;
/// What the stores have of a key when it is first asked for is built again, and replaced. Otherwise as `KILN_MODE_ON`.
pub const KILN_MODE_REFRESH: u32 = 3u32;

/// The settings of a cache.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct kiln_options {
    pub struct_size: usize,
    /// UTF-8. Shown in reports, and part of a stored entry's identity.
    pub name: *const c_char,
    /// UTF-8. Whatever a stored value depends on besides its key: the compiler's build, its flags, the target.
    pub compat: *const c_char,
    /// NULL: the values are `kiln_bytes`.
    pub value_type: *const kiln_value_type,
    /// The most entries in memory. 0: 2048.
    pub max_entries: u64,
    /// The most weight in memory. 0: no limit.
    pub max_bytes: u64,
    /// A `KILN_POLICY_` value.
    pub policy: u32,
    /// A `KILN_MODE_` value.
    pub mode: u32,
    /// A value that was built in less time is not stored. One that is put always is.
    pub min_store_ns: u64,
    /// If not 0, a publish or a put leaves its upload to the background, while at most so many bytes wait there. Call
    /// `kiln_cache_flush` or `kiln_cache_free` before the process exits, or those writes are lost.
    pub write_behind_bytes: u64,
    /// The most lookups that run in the background at once, and the most uploads. 0: 8.
    pub max_threads: u64,
    /// NULL: the cache starts threads of its own, once it has work for them.
    pub executor: *const kiln_executor,
}
growable!(
    kiln_options,
    least_size = 56,
    [
        name,
        compat,
        value_type,
        max_entries,
        max_bytes,
        policy,
        mode,
        min_store_ns,
        write_behind_bytes,
        max_threads,
        executor
    ]
);

pub(super) fn or_default(value: u64, default: u64) -> u64 {
    if value == 0 { default } else { value }
}

unsafe fn read_options(options: *const kiln_options, executor: Result<Option<Executor>>) -> Result<Options> {
    // SAFETY: passed on from the caller.
    let given = unsafe { kiln_options::read(options) }?;
    // SAFETY: as above.
    let (name, compat) = unsafe {
        kiln_value_type::read(given.value_type)?;
        (boundary::text(given.name, "kiln_options.name")?, boundary::text(given.compat, "kiln_options.compat")?)
    };
    let policy = match given.policy {
        KILN_POLICY_LRU => Policy::Lru,
        KILN_POLICY_COST => Policy::Cost,
        unknown => return Err(Error::invalid(format!("kiln_options.policy {unknown} is unknown"))),
    };
    let mode = match given.mode {
        KILN_MODE_ON => Mode::On,
        KILN_MODE_OFF => Mode::Off,
        KILN_MODE_VERIFY => Mode::Verify,
        KILN_MODE_REFRESH => Mode::Refresh,
        unknown => return Err(Error::invalid(format!("kiln_options.mode {unknown} is unknown"))),
    };
    let defaults = Options::default();
    Ok(Options {
        name: name.into(),
        compat: compat.into(),
        policy,
        mode,
        min_store_time: Duration::from_nanos(given.min_store_ns),
        max_entries: or_default(given.max_entries, defaults.max_entries),
        max_bytes: or_default(given.max_bytes, defaults.max_bytes),
        write_behind_bytes: given.write_behind_bytes,
        max_threads: or_default(given.max_threads, defaults.max_threads as u64) as usize,
        executor: executor?,
    })
}

/// Makes a cache, which the caller owns. Copies the options and takes the contexts of the value type and the
/// executor: on failure `*out` is NULL and each `free_context` has been called. Does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_cache_new(options: *const kiln_options, out: *mut *mut kiln_cache) -> kiln_status {
    call(|| {
        // SAFETY: the header's contract. The contexts are adopted first, so that every failure frees them.
        let (host_type, out, options) = unsafe {
            let host_type = HostType::adopt(kiln_options::read_unchecked(options).value_type);
            // An uninitialized struct_size must not lead to a pointer that the host never set.
            let executor = kiln_options::read(options).and_then(|given| executor::adopt(given.executor));
            (host_type, boundary::output(out, "out", ptr::null_mut())?, read_options(options, executor)?)
        };
        let cache = Cache::with_value_type(options, Arc::clone(&host_type));
        *out = Box::into_raw(Box::new(kiln_cache { cache, host_type }));
        Ok(KILN_OK)
    })
}

/// Frees the cache, and destroys the values that no ref holds. Refs and tickets stay valid. Blocks only on work
/// in the background: it cancels the lookups that have not begun to build, and waits for the others and for the uploads.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_cache_free(cache: *mut kiln_cache) {
    // SAFETY: the header's contract. The handle stays whole while destructors run, since they may use it.
    shield(|| unsafe {
        cache.as_ref().inspect(|handle| handle.cache.close());
        drop(boundary::take(cache));
    });
}

/// Runs the body of a call whose only pointer is the cache.
pub(super) unsafe fn on_cache(
    cache: *const kiln_cache,
    body: impl FnOnce(&Cache<HostValue>) -> Result<()>,
) -> kiln_status {
    // SAFETY: passed on from the caller.
    call(|| body(&unsafe { boundary::borrow(cache, "cache") }?.cache).map(|()| KILN_OK))
}

/// Changes the budget in entries, and evicts at once to meet it. Here 0 keeps nothing, and `KILN_UNLIMITED` lifts the
/// limit. Borrows the cache, and does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_cache_set_max_entries(cache: *mut kiln_cache, max_entries: u64) -> kiln_status {
    // SAFETY: the header's contract.
    unsafe {
        on_cache(cache, |cache| {
            cache.set_max_entries(max_entries);
            Ok(())
        })
    }
}

/// Changes the budget in weight, and evicts at once to meet it. Here 0 keeps only weightless values, and
/// `KILN_UNLIMITED` lifts the limit. Borrows the cache, and does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_cache_set_max_bytes(cache: *mut kiln_cache, max_bytes: u64) -> kiln_status {
    // SAFETY: the header's contract.
    unsafe {
        on_cache(cache, |cache| {
            cache.set_max_bytes(max_bytes);
            Ok(())
        })
    }
}

/// Clear the entries in memory. A build in flight serves its waiters and is stored, but is not kept.
pub const KILN_CLEAR_MEMORY: u32 = 1u32;
/// Clear the entries with this cache's name and compat from its writable stores. A build in flight serves its waiters, but
/// is neither kept nor stored.
pub const KILN_CLEAR_STORES: u32 = 2u32;
/// Set the counters to zero.
pub const KILN_CLEAR_STATS: u32 = 4u32;

/// Clears what the `KILN_CLEAR_` flags in `what` name; 0 is an error. Borrows the cache. Blocks only on stores.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_cache_clear(cache: *mut kiln_cache, what: u32) -> kiln_status {
    let clear = |cache: &Cache<HostValue>| {
        check_flags(what.into(), (KILN_CLEAR_MEMORY | KILN_CLEAR_STORES | KILN_CLEAR_STATS).into(), "what")?;
        if what == 0 {
            return Err(Error::invalid("what is 0: pass at least one KILN_CLEAR_ flag"));
        }
        cache.clear(what & KILN_CLEAR_STORES != 0, what & KILN_CLEAR_MEMORY != 0, what & KILN_CLEAR_STATS != 0)
    };
    // SAFETY: the header's contract.
    unsafe { on_cache(cache, clear) }
}
