//! The log.

use std::ffi::{c_char, c_void};
use std::sync::Arc;

use super::boundary::{HostContext, lossy_text, shield};
use super::status::c_text;
use crate::log;

/// Trouble that costs time. These are logged unless `KILN_LOG` is `off`.
pub const KILN_LOG_WARNING: u32 = 1u32;
/// Why a lookup missed. These are logged if `KILN_LOG` is `explain` or `debug`.
pub const KILN_LOG_EXPLAIN: u32 = 2u32;
/// What happens to each key. These are logged if `KILN_LOG` is `debug`.
pub const KILN_LOG_DEBUG: u32 = 3u32;

/// Receives a borrowed message, without a line break, and its `KILN_LOG_` level.
pub type kiln_log_fn = Option<unsafe extern "C" fn(context: *mut c_void, level: u32, message: *const c_char)>;

/// Sends the whole process's messages to `handler`, or with NULL to standard error. Takes `context`: `free_context`, unless
/// NULL, is called once the handler has been replaced and its last call has returned. Does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_set_log_handler(
    handler: kiln_log_fn,
    context: *mut c_void,
    free_context: Option<unsafe extern "C" fn(context: *mut c_void)>,
) {
    shield(|| {
        let context = HostContext { pointer: context, free: free_context };
        log::set_handler(handler.map(|handler| -> log::Handler {
            // SAFETY: the host's callback, with the host's context and a string that outlives the call.
            Arc::new(move |level, message| unsafe { handler(context.get(), level as u32, c_text(message).as_ptr()) })
        }));
    });
}

/// Logs a warning of the host's beside the library's own, so that `KILN_LOG` and the handler apply to it. Borrows `message`.
/// Blocks for as long as the handler does, or a write to standard error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_warn(message: *const c_char) {
    // SAFETY: the caller passes NULL or a C string.
    shield(|| log::log!(Warning, "{}", unsafe { lossy_text(message) }));
}

const _: () = assert!(
    KILN_LOG_WARNING == log::Level::Warning as u32
        && KILN_LOG_EXPLAIN == log::Level::Explain as u32
        && KILN_LOG_DEBUG == log::Level::Debug as u32
);
