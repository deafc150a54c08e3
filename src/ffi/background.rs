//! Lookups that never block, and waiting for what they leave in the background.

use std::ffi::{c_char, c_void};
use std::ptr;
use std::sync::Arc;

use super::boundary::{self, Growable, HostContext, call, growable};
use super::cache::{kiln_cache, on_cache};
use super::lookup::kiln_create_fn;
use super::refs::{NO_REF, kiln_ref};
use super::request::{Arguments, kiln_request, with_request};
use super::status::{KILN_MISS, KILN_OK, call_host, kiln_status, report};
use super::value::{HostType, HostValue};
use crate::{Job, Ref, Result};

/// What `kiln_cache_get_or_start` does in the background. It is copied, and every callback is optional.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct kiln_job {
    pub struct_size: usize,
    /// Passed to every callback.
    pub context: *mut c_void,
    /// As for `kiln_cache_get_or_create`. Without it, the job only loads.
    pub create: kiln_create_fn,
    /// Called once if the call returns `KILN_MISS`, perhaps before it has. `status` is `KILN_OK` with a borrowed `value`,
    /// `KILN_MISS` for a job that only loads, or a failure that `kiln_last_error` explains.
    pub done: Option<unsafe extern "C" fn(context: *mut c_void, status: kiln_status, value: *const kiln_ref)>,
    /// Called once, whatever the call returns, when the other callbacks are no longer needed.
    pub free_context: Option<unsafe extern "C" fn(context: *mut c_void)>,
}
growable!(kiln_job, least_size = 40, [context, create, done, free_context]);

fn job_of(given: kiln_job, context: HostContext, host_type: &Arc<HostType>) -> Job<HostValue> {
    let (mut job, context) = (Job::default(), Arc::new(context));
    if let Some(create) = given.create {
        let (context, host_type) = (Arc::clone(&context), Arc::clone(host_type));
        job = job.create(move || {
            let mut value = ptr::null_mut();
            // SAFETY: the host's callback, with the host's context.
            call_host("create", || unsafe { create(context.get(), &raw mut value) })?;
            host_type.own(value)
        });
    }
    let Some(done) = given.done else { return job };
    job.done(move |outcome: Result<Option<Ref<HostValue>>>| {
        let (status, value) = match outcome {
            Ok(found) => found.map_or((KILN_MISS, NO_REF), |value| (KILN_OK, value.into())),
            Err(error) => (report(&error), NO_REF),
        };
        // SAFETY: the host's callback, with the host's context. It only borrows the ref.
        unsafe {
            done(context.get(), status, &raw const value);
            drop(value.into_ref());
        }
    })
}

/// Returns `KILN_OK` with a ref in `*out`, which the caller owns, if the value is in memory. Otherwise returns `KILN_MISS`,
/// and runs `job` in the background, unless it can share the lookup of an earlier call. Takes the job's context.
///
/// With `job` and `out` both NULL this is a prefetch: it loads the key from the stores, counts as no lookup, and returns
/// `KILN_OK`. Does not block, and so does not use the request's `cancelled`. It refuses `load` and `guard`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_cache_get_or_start(
    cache: *mut kiln_cache,
    key: *const c_void,
    key_size: usize,
    request: *const kiln_request,
    job: *const kiln_job,
    out: *mut kiln_ref,
) -> kiln_status {
    // SAFETY: the header's contract.
    call(|| unsafe {
        let given = kiln_job::read_unchecked(job);
        let context = HostContext { pointer: given.context, free: given.free_context };
        let (arguments, is_prefetch) = (Arguments { key, key_size, request }, job.is_null() && out.is_null());
        let out = boundary::output(out, "out", NO_REF);
        let kiln_cache { cache, host_type } = boundary::borrow(cache, "cache")?;
        if is_prefetch {
            return arguments.with(|key, _| cache.prefetch(key)).map(|()| KILN_OK);
        }
        let (out, given) = (out?, kiln_job::read(job)?);
        let found =
            arguments.with(|key, request| cache.get_or_start(key, request, || job_of(given, context, host_type)))?;
        let Some(found) = found else { return Ok(KILN_MISS) };
        *out = found.into();
        Ok(KILN_OK)
    })
}

/// Prefetches the keys that were used by the last run that gave this `name`, which is UTF-8. `kiln_cache_flush` and
/// `kiln_cache_free` store those of this run. Call it once, after the stores are attached. Borrows both, and does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_cache_prefetch_last_run(cache: *mut kiln_cache, name: *const c_char) -> kiln_status {
    // SAFETY: the header's contract.
    unsafe { on_cache(cache, |cache| cache.prefetch_last_run(boundary::text(name, "name")?)) }
}

/// Blocks until no lookup and no upload is left in the background, or the request times out or is cancelled. Borrows both.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_cache_flush(cache: *mut kiln_cache, request: *const kiln_request) -> kiln_status {
    // SAFETY: the header's contract.
    unsafe { on_cache(cache, |cache| with_request(request, |request| cache.flush(request))) }
}
