//! The host's own threads.

use std::ffi::c_void;

use super::boundary::{self, Growable, HostContext, growable, is_null, shield};
use super::status::{KILN_OK, kiln_status};
use crate::{Executor, Result, Task};

/// The host's own threads, in place of those that a cache would start. It is copied by `kiln_cache_new`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct kiln_executor {
    pub struct_size: usize,
    /// Passed to every callback.
    pub context: *mut c_void,
    /// Arranges for `run(task)` to be called once on another thread, and returns `KILN_OK`; or refuses, with a failure.
    /// `run` loads, builds and waits for others, so it may take long. It may be called after the cache was freed.
    pub spawn: Option<
        unsafe extern "C" fn(
            context: *mut c_void,
            run: unsafe extern "C" fn(task: *mut c_void),
            task: *mut c_void,
        ) -> kiln_status,
    >,
    /// Optional. Called once, when the executor is no longer needed.
    pub free_context: Option<unsafe extern "C" fn(context: *mut c_void)>,
}
growable!(kiln_executor, least_size = 32, [context, spawn, free_context]);

unsafe extern "C" fn run(task: *mut c_void) {
    // SAFETY: the host gives back the task that it was given.
    shield(|| unsafe { boundary::take(task.cast::<Task>()) }.map(|task| task.run()));
}

/// Takes over the context, also if it fails.
pub(super) unsafe fn adopt(executor: *const kiln_executor) -> Result<Option<Executor>> {
    if executor.is_null() {
        return Ok(None);
    }
    // SAFETY: passed on from the caller.
    let (given, checked) = unsafe { (kiln_executor::read_unchecked(executor), kiln_executor::read(executor)) };
    let context = HostContext { pointer: given.context, free: given.free_context };
    let spawn = checked?.spawn.ok_or_else(|| is_null("kiln_executor.spawn"))?;
    Ok(Some(Executor::new(move |task| {
        let task = Box::into_raw(Box::new(task));
        // SAFETY: the host's callback, with the host's context. A task that it refuses is still ours.
        unsafe {
            if spawn(context.get(), run, task.cast()) != KILN_OK {
                drop(boundary::take(task));
            }
        }
    })))
}
