//! Stores that the host keeps.

use std::ffi::{c_char, c_void};
use std::io;
use std::time::Duration;

use super::boundary::{self, Growable, HostContext, call, growable, is_null};
use super::cache::or_default;
use super::status::{KILN_MISS, KILN_OK, c_text, call_host, kiln_status};
use super::store::{kiln_store, kiln_store_options, read_options};
use super::value::kiln_sink;
use crate::{HostStore, Store};

/// One call to a host's store. It and all that it points to are valid during that call.
#[repr(C)]
pub struct kiln_store_call {
    pub struct_size: usize,
    /// The entry's name: 49 characters, hexadecimal digits and a hyphen.
    pub name: *const c_char,
    /// A callback that waits should poll this on its own thread, and fail once it is true.
    pub cancelled: unsafe extern "C" fn(context: *mut c_void) -> bool,
    /// For `cancelled`.
    pub context: *mut c_void,
}

/// A store that the host keeps. It sees names and bytes; the library checks, signs, compresses and counts. A callback's
/// failure is counted and warned of, with the message that it set, and fails no lookup.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct kiln_store_type {
    pub struct_size: usize,
    /// Passed to every callback.
    pub context: *mut c_void,
    /// UTF-8. Tells the store from others in messages and reports.
    pub name: *const c_char,
    /// Writes the entry with `kiln_sink_write`, or returns `KILN_MISS`.
    pub get: Option<
        unsafe extern "C" fn(context: *mut c_void, call: *const kiln_store_call, sink: *mut kiln_sink) -> kiln_status,
    >,
    /// Adds the whole entry or nothing. Without `replace`, a store that can tell keeps what it has, and returns `KILN_MISS`.
    pub put: Option<
        unsafe extern "C" fn(
            context: *mut c_void,
            call: *const kiln_store_call,
            data: *const c_void,
            size: usize,
            replace: bool,
        ) -> kiln_status,
    >,
    /// `KILN_MISS` if there was no such entry.
    pub remove: Option<unsafe extern "C" fn(context: *mut c_void, call: *const kiln_store_call) -> kiln_status>,
    /// Optional: without it, nobody waits for another process. In one step: unless another holder has the name and its
    /// term has not passed, gives it to `*holder` for `term_ms` from now. Then sets `*holder` to whoever has it. A term of 0
    /// thus releases a claim. A thread of the library renews claims.
    pub claim: Option<
        unsafe extern "C" fn(
            context: *mut c_void,
            call: *const kiln_store_call,
            term_ms: u64,
            holder: *mut u64,
        ) -> kiln_status,
    >,
    /// How long the claim of a dead process lasts, at most a day. 0: 15 seconds.
    pub lease_ms: u64,
    /// Optional. Called once, when no cache uses the store any more.
    pub free_context: Option<unsafe extern "C" fn(context: *mut c_void)>,
}
growable!(kiln_store_type, least_size = 72, [context, name, get, put, remove, claim, lease_ms, free_context]);

struct Callbacks(kiln_store_type, HostContext);

// SAFETY: the header requires callbacks, and so their context, to work on any thread. `name` is not used.
unsafe impl Send for Callbacks {}
// SAFETY: as above.
unsafe impl Sync for Callbacks {}

impl Callbacks {
    /// False for `KILN_MISS`.
    fn call<F>(
        &self,
        (callback, what): (Option<F>, &str),
        name: &str,
        mut cancelled: &dyn Fn() -> bool,
        with_rest: impl FnOnce(F, *mut c_void, *const kiln_store_call) -> kiln_status,
    ) -> io::Result<bool> {
        unsafe extern "C" fn poll(context: *mut c_void) -> bool {
            // SAFETY: the context is the one below, during the call.
            unsafe { (*context.cast::<&dyn Fn() -> bool>())() }
        }
        let (callback, name, mut is_miss) = (callback.ok_or(io::ErrorKind::Unsupported)?, c_text(name), false);
        let (struct_size, context) = (size_of::<kiln_store_call>(), (&raw mut cancelled).cast());
        let call = kiln_store_call { struct_size, name: name.as_ptr(), cancelled: poll, context };
        let called = call_host(what, || {
            let status = with_rest(callback, self.1.get(), &raw const call);
            is_miss = status == KILN_MISS;
            if is_miss { KILN_OK } else { status }
        });
        called.map(|()| !is_miss).map_err(io::Error::other)
    }
}

impl HostStore for Callbacks {
    fn get(&self, name: &str, cancelled: &dyn Fn() -> bool) -> io::Result<Option<Vec<u8>>> {
        let mut sink = kiln_sink::new(Vec::new());
        // SAFETY: the host's callback, with the host's context and arguments that outlive the call.
        let get = |get: unsafe extern "C" fn(_, _, _) -> _, context, call| unsafe { get(context, call, &raw mut sink) };
        let is_there = self.call((self.0.get, "get"), name, cancelled, get)?;
        is_there.then(|| sink.finish()).transpose().map_err(io::Error::other)
    }

    fn put(&self, name: &str, entry: &[u8], replace: bool, cancelled: &dyn Fn() -> bool) -> io::Result<bool> {
        // SAFETY: as above.
        self.call((self.0.put, "put"), name, cancelled, |put, context, call| unsafe {
            put(context, call, entry.as_ptr().cast(), entry.len(), replace)
        })
    }

    fn remove(&self, name: &str, cancelled: &dyn Fn() -> bool) -> io::Result<bool> {
        // SAFETY: as above.
        self.call((self.0.remove, "remove"), name, cancelled, |remove, context, call| unsafe { remove(context, call) })
    }

    fn lease(&self) -> Option<Duration> {
        self.0.claim.map(|_| Duration::from_millis(or_default(self.0.lease_ms, 15_000).min(86_400_000)))
    }

    fn claim(&self, name: &str, mut holder: u64, term: Duration, cancelled: &dyn Fn() -> bool) -> io::Result<u64> {
        // SAFETY: as above.
        self.call((self.0.claim, "claim"), name, cancelled, |claim, context, call| unsafe {
            claim(context, call, term.as_millis() as u64, &raw mut holder)
        })?;
        Ok(holder)
    }
}

/// Makes a store of the host's callbacks, which the caller owns. Copies `store_type` and takes its context: on failure
/// `*out` is NULL and `free_context` has been called. The options' budgets do not apply. Does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_store_new(
    store_type: *const kiln_store_type,
    options: *const kiln_store_options,
    out: *mut *mut kiln_store,
) -> kiln_status {
    // SAFETY: the header's contract.
    call(|| unsafe {
        let given = kiln_store_type::read_unchecked(store_type);
        let context = HostContext { pointer: given.context, free: given.free_context };
        let (out, given) = (boundary::output(out, "out", std::ptr::null_mut())?, kiln_store_type::read(store_type)?);
        if given.get.is_none() || given.put.is_none() || given.remove.is_none() {
            return Err(is_null("one of kiln_store_type.get, put and remove"));
        }
        let name = boundary::text(given.name, "kiln_store_type.name")?;
        let store = Store::from_host(name, Callbacks(given, context), read_options(options)?)?;
        *out = Box::into_raw(Box::new(kiln_store(store)));
        Ok(KILN_OK)
    })
}
