//! How a request to a server can fail.

use std::io::{self, ErrorKind};
use std::time::Duration;

use crate::text::{Escaped, shorten};

pub enum Failure {
    /// No whole answer came.
    Transport(io::Error),
    /// The answer was to try again.
    Busy(io::Error),
    /// The server takes requests in turn. This one may get its own after `pause`, and is worth that many `tries`.
    Throttled {
        error: io::Error,
        pause: Duration,
        tries: u32,
    },
    Refused(io::Error),
    /// Another client's write was first, which is no fault of the server's.
    Outrun(io::Error),
}

impl Failure {
    pub fn error(&self) -> &io::Error {
        let (Self::Transport(error)
        | Self::Busy(error)
        | Self::Throttled { error, .. }
        | Self::Refused(error)
        | Self::Outrun(error)) = self;
        error
    }

    pub fn into_error(self) -> io::Error {
        let (Self::Transport(error)
        | Self::Busy(error)
        | Self::Throttled { error, .. }
        | Self::Refused(error)
        | Self::Outrun(error)) = self;
        error
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Transport(error)
    }
}

/// A failure's message, with what the server said made safe to log.
pub fn answered(kind: ErrorKind, answer: &str) -> io::Error {
    let answer = shorten(Escaped(answer.as_bytes()).to_string(), 200);
    io::Error::new(kind, format!("the server answered {answer}"))
}

/// Whether the server closed the connection in the middle of a request.
pub fn is_hang_up(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset | ErrorKind::UnexpectedEof)
}
