//! The one error type of the crate.

use std::borrow::Cow;
use std::fmt;

use crate::text::printable;

/// The result of a call that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What kind of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The request's time ran out while someone else was building.
    Timeout,
    /// The request was cancelled.
    Cancelled,
    /// The wait could never end, because the build waits for the calling thread.
    Cycle,
    /// The build failed.
    BuildFailed,
    /// An argument is malformed.
    InvalidArgument,
    /// Something is too large, or there are too many of it.
    LimitExceeded,
    /// A file or a server failed. Lookups never report this.
    Io,
    /// A bug in this library.
    Internal,
    /// No store has the key, and `KILN_NO_COMPILE` forbids building it.
    WouldCompile,
}

/// A kind, and a message that names the thing at fault.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    message: Cow<'static, str>,
}

impl Error {
    /// Makes an error.
    pub fn new(kind: ErrorKind, message: impl Into<Cow<'static, str>>) -> Self {
        Self { kind, message: message.into() }
    }

    #[cold]
    pub(crate) fn invalid(message: impl Into<Cow<'static, str>>) -> Self {
        Self::new(ErrorKind::InvalidArgument, printable(&message.into()))
    }

    /// For a copy of something that may be as large as a key.
    #[cold]
    pub(crate) fn out_of_memory(size: usize) -> Self {
        Self::limit(format!("out of memory for {size} bytes"))
    }

    #[cold]
    pub(crate) fn limit(message: impl Into<Cow<'static, str>>) -> Self {
        Self::new(ErrorKind::LimitExceeded, message)
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
