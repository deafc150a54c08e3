//! Explanations of misses.

use std::ffi::{c_char, c_void};
use std::sync::Arc;

use super::boundary::HostContext;
use super::cache::{kiln_cache, on_cache};
use super::host_key::raw_parts;
use super::status::{c_text, kiln_status};
use super::value::HostValue;
use crate::{Cache, Event, EventHandler, Reason};

/// The key was not seen before, or too long ago.
pub const KILN_REASON_NEW: u32 = 0u32;
/// Its entry made way for others, or never fitted.
pub const KILN_REASON_EVICTED: u32 = 1u32;
/// Its entry was erased or cleared.
pub const KILN_REASON_CLEARED: u32 = 2u32;
/// A store has the key under another compat, or in a newer format.
pub const KILN_REASON_COMPAT_DIFFERS: u32 = 3u32;
/// Its stored entry is damaged.
pub const KILN_REASON_ENTRY_DAMAGED: u32 = 4u32;
/// The host rejected its entry.
pub const KILN_REASON_ENTRY_REJECTED: u32 = 5u32;
/// A store could not be read.
pub const KILN_REASON_STORE_UNAVAILABLE: u32 = 6u32;
/// Someone else is building it, and the call ended without that value.
pub const KILN_REASON_IN_FLIGHT: u32 = 7u32;
/// The mode or the request says not to use the cache.
pub const KILN_REASON_BYPASSED: u32 = 8u32;
/// No miss: in verify mode, the fresh value differs from the cached one.
pub const KILN_REASON_MISMATCH: u32 = 9u32;
/// The key has entries, but a dependency or a guard of each does not hold, or the request's `load` declined it.
pub const KILN_REASON_DEPENDENCY_CHANGED: u32 = 10u32;

fn number_of(reason: Reason) -> u32 {
    match reason {
        Reason::New => KILN_REASON_NEW,
        Reason::Evicted => KILN_REASON_EVICTED,
        Reason::Cleared => KILN_REASON_CLEARED,
        Reason::CompatDiffers => KILN_REASON_COMPAT_DIFFERS,
        Reason::EntryDamaged => KILN_REASON_ENTRY_DAMAGED,
        Reason::EntryRejected => KILN_REASON_ENTRY_REJECTED,
        Reason::StoreUnavailable => KILN_REASON_STORE_UNAVAILABLE,
        Reason::InFlight => KILN_REASON_IN_FLIGHT,
        Reason::Bypassed => KILN_REASON_BYPASSED,
        Reason::Mismatch => KILN_REASON_MISMATCH,
        Reason::DependencyChanged => KILN_REASON_DEPENDENCY_CHANGED,
    }
}

/// A miss or a mismatch. It and all that it points to are valid during the handler's call.
#[repr(C)]
pub struct kiln_event {
    pub struct_size: usize,
    /// A `KILN_REASON_` value. Later releases may add some.
    pub reason: u32,
    /// With `key` and `key_size`, the key as a call would give it.
    pub key_kind: u32,
    pub key: *const c_void,
    pub key_size: usize,
    /// What changed, such as `args[1].shape: [8,128] -> [8,256]` or `include/tile.h changed`; or "".
    pub detail: *const c_char,
    /// All of that, in one line.
    pub message: *const c_char,
}

/// Runs on the thread of the lookup, before that returns. Lookups that it makes itself are not reported.
pub type kiln_event_fn = Option<unsafe extern "C" fn(context: *mut c_void, event: *const kiln_event)>;

/// Has `handler` told of each miss, with its reason, and of each mismatch; NULL ends that. Takes `context`: `free_context`,
/// unless NULL, is called once the handler is no longer needed. Does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_cache_set_event_handler(
    cache: *mut kiln_cache,
    handler: kiln_event_fn,
    context: *mut c_void,
    free_context: Option<unsafe extern "C" fn(context: *mut c_void)>,
) -> kiln_status {
    // SAFETY: the header's contract.
    unsafe { listen(cache, handler, HostContext { pointer: context, free: free_context }, Cache::set_event_handler) }
}

/// As `kiln_cache_set_event_handler`, but no key is printed, compared or looked for, so a miss costs little more than it
/// would unheard. An event has no `detail`, and a key that a store has under another compat counts as new. Does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_cache_set_brief_event_handler(
    cache: *mut kiln_cache,
    handler: kiln_event_fn,
    context: *mut c_void,
    free_context: Option<unsafe extern "C" fn(context: *mut c_void)>,
) -> kiln_status {
    // SAFETY: the header's contract.
    unsafe {
        listen(cache, handler, HostContext { pointer: context, free: free_context }, Cache::set_brief_event_handler)
    }
}

unsafe fn listen(
    cache: *mut kiln_cache,
    handler: kiln_event_fn,
    context: HostContext,
    set: fn(&Cache<HostValue>, Option<EventHandler>),
) -> kiln_status {
    let wrap = |handler: unsafe extern "C" fn(*mut c_void, *const kiln_event)| -> EventHandler {
        Arc::new(move |event: &Event<'_>| {
            let (detail, message, (key, key_size)) =
                (c_text(event.detail), c_text(event.message), raw_parts(event.key));
            let event = kiln_event {
                struct_size: size_of::<kiln_event>(),
                reason: number_of(event.reason),
                key_kind: event.key.kind.0,
                key,
                key_size,
                detail: detail.as_ptr(),
                message: message.as_ptr(),
            };
            // SAFETY: the host's callback, with the host's context and an event that outlives the call.
            unsafe { handler(context.get(), &raw const event) }
        })
    };
    // SAFETY: the header's contract.
    unsafe {
        on_cache(cache, |cache| {
            set(cache, handler.map(wrap));
            Ok(())
        })
    }
}
