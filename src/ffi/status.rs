//! Status codes and the last error.

use std::cell::{Cell, RefCell};
use std::ffi::{CStr, CString, c_char};

use crate::{Error, ErrorKind};

/// The outcome of a call: one of the `KILN_` codes from `KILN_OK` to `KILN_WOULD_COMPILE`.
pub type kiln_status = i32;

/// Success.
pub const KILN_OK: kiln_status = 0;
/// The key is not there. This is no error, and sets no message.
pub const KILN_MISS: kiln_status = 1;
/// The request's time ran out while someone else was building.
pub const KILN_TIMEOUT: kiln_status = 2;
/// The request was cancelled.
pub const KILN_CANCELLED: kiln_status = 3;
/// The wait could never end, because the build waits for the calling thread.
pub const KILN_CYCLE: kiln_status = 4;
/// The build failed.
pub const KILN_BUILD_FAILED: kiln_status = 5;
/// An argument is malformed.
pub const KILN_INVALID_ARGUMENT: kiln_status = 6;
/// Something is too large, or there are too many of it.
pub const KILN_LIMIT_EXCEEDED: kiln_status = 7;
/// A file or a server failed. A lookup or a publish never reports this.
pub const KILN_IO_ERROR: kiln_status = 8;
/// A bug in the library was caught.
pub const KILN_INTERNAL: kiln_status = 9;
/// No store has the key, and the variable `KILN_NO_COMPILE` forbids building it.
pub const KILN_WOULD_COMPILE: kiln_status = 10;

thread_local! {
    static LAST_ERROR: RefCell<Option<CString>> = const { RefCell::new(None) };
    static MESSAGES_SET: Cell<u64> = const { Cell::new(0) };
}

/// A message as a C string.
pub fn c_text(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}

pub fn set_last_error(message: &str) {
    MESSAGES_SET.set(MESSAGES_SET.get().wrapping_add(1));
    // A thread that is past its destructors keeps no message.
    _ = LAST_ERROR.try_with(|last| last.replace(Some(c_text(message))));
}

/// Makes `error` the thread's last error, and returns its status.
#[cold]
pub fn report(error: &Error) -> kiln_status {
    set_last_error(&error.to_string());
    KINDS.iter().find(|known| known.0 == error.kind()).map_or(KILN_INTERNAL, |known| known.1)
}

const KINDS: [(ErrorKind, kiln_status); 9] = [
    (ErrorKind::Timeout, KILN_TIMEOUT),
    (ErrorKind::Cancelled, KILN_CANCELLED),
    (ErrorKind::Cycle, KILN_CYCLE),
    (ErrorKind::BuildFailed, KILN_BUILD_FAILED),
    (ErrorKind::InvalidArgument, KILN_INVALID_ARGUMENT),
    (ErrorKind::LimitExceeded, KILN_LIMIT_EXCEEDED),
    (ErrorKind::Io, KILN_IO_ERROR),
    (ErrorKind::Internal, KILN_INTERNAL),
    (ErrorKind::WouldCompile, KILN_WOULD_COMPILE),
];

/// Runs the host's callback `name` as part of a build, which a failure then fails or cancels.
pub fn call_host(name: &str, callback: impl FnOnce() -> kiln_status) -> crate::Result<()> {
    call_host_unchanged(name, callback).map_err(|error| match error.kind() {
        ErrorKind::Cancelled | ErrorKind::WouldCompile => error,
        _ => Error::new(ErrorKind::BuildFailed, error.to_string()),
    })
}

/// Runs the host's callback `name`. A failure carries its status and the message that it set, never an older one.
#[inline]
pub fn call_host_unchanged(name: &str, callback: impl FnOnce() -> kiln_status) -> crate::Result<()> {
    let before = MESSAGES_SET.get();
    match callback() {
        KILN_OK => Ok(()),
        status => Err(failure_of(name, status, MESSAGES_SET.get() != before)),
    }
}

#[cold]
fn failure_of(name: &str, status: kiln_status, has_message: bool) -> Error {
    let message = LAST_ERROR.try_with(|last| last.borrow().clone()).ok().flatten();
    let message = message.filter(|message| has_message && !message.is_empty());
    let kind = KINDS.iter().find(|known| known.1 == status).map_or(ErrorKind::BuildFailed, |known| known.0);
    match message {
        Some(message) => Error::new(kind, message.to_string_lossy().into_owned()),
        None => Error::new(kind, format!("{name} returned {}", status_name(status).to_string_lossy())),
    }
}

pub fn status_name(status: kiln_status) -> &'static CStr {
    match status {
        KILN_OK => c"KILN_OK",
        KILN_MISS => c"KILN_MISS",
        KILN_TIMEOUT => c"KILN_TIMEOUT",
        KILN_CANCELLED => c"KILN_CANCELLED",
        KILN_CYCLE => c"KILN_CYCLE",
        KILN_BUILD_FAILED => c"KILN_BUILD_FAILED",
        KILN_INVALID_ARGUMENT => c"KILN_INVALID_ARGUMENT",
        KILN_LIMIT_EXCEEDED => c"KILN_LIMIT_EXCEEDED",
        KILN_IO_ERROR => c"KILN_IO_ERROR",
        KILN_INTERNAL => c"KILN_INTERNAL",
        KILN_WOULD_COMPILE => c"KILN_WOULD_COMPILE",
        _ => c"an unknown status",
    }
}

/// Valid until the thread sets another.
pub fn last_error() -> *const c_char {
    let message = LAST_ERROR.try_with(|last| last.borrow().as_deref().map(CStr::as_ptr));
    message.ok().flatten().unwrap_or(c"".as_ptr())
}
