//! Stores on servers, and what they share: deadlines, retries, a breaker and leases.

mod address;
mod breaker;
mod dial;
mod lease;
mod net;
mod pool;
#[cfg(feature = "redis")]
mod redis;
#[cfg(feature = "s3")]
mod s3;

use std::io::{self, ErrorKind};
use std::time::Duration;

use address::Address;
use breaker::{Access, Breaker};
use dial::Probe;

use super::backend::Backend;
use crate::error::{Error, Result};
use crate::sys::process;

/// A backend, or why there can be none; and its name, which holds no secret.
pub type Opened = (io::Result<Box<dyn Backend>>, String);

/// Connects to nothing yet.
pub fn open(scheme: &str, rest: &[u8], #[allow(unused)] is_writable: bool) -> Result<Opened> {
    let address = Address::parse(rest)?;
    match scheme {
        #[cfg(feature = "redis")]
        "redis" | "valkey" => redis::open(address, false, is_writable),
        #[cfg(feature = "redis")]
        "rediss" | "valkeys" => redis::open(address, true, is_writable),
        #[cfg(feature = "s3")]
        "s3" => s3::open(address),
        _ => Err(super::location::left_out(scheme)),
    }
}

enum Failure {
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
    fn error(&self) -> &io::Error {
        let (Self::Transport(error)
        | Self::Busy(error)
        | Self::Throttled { error, .. }
        | Self::Refused(error)
        | Self::Outrun(error)) = self;
        error
    }

    fn into_error(self) -> io::Error {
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
fn answered(kind: ErrorKind, answer: &str) -> io::Error {
    let answer = crate::key::shorten(crate::key::Escaped(answer.as_bytes()).to_string(), 200);
    io::Error::new(kind, format!("the server answered {answer}"))
}

/// A sample only explains a miss, which is not worth a walk through all that others keep on the server.
fn most_pages(most_entries: usize) -> usize {
    if most_entries == usize::MAX { usize::MAX } else { 16 }
}

/// How requests to one server are made.
struct Policy {
    timeout: Duration,
    lease: Duration,
    breaker: Breaker,
}

impl Policy {
    fn take_from(address: &mut Address) -> Result<Self> {
        let timeout = address.take_duration("timeout")?.unwrap_or(Duration::from_secs(5));
        let lease = address.take_duration("lease")?.unwrap_or(Duration::from_secs(15));
        if timeout.max(lease) > Duration::from_secs(86_400) {
            return Err(Error::invalid("location: timeout and lease are at most a day"));
        }
        Ok(Self { timeout, lease, breaker: Breaker::default() })
    }

    /// Makes a request, which must be safe to repeat. One deadline covers all of its tries.
    fn call<T>(
        &self,
        access: Access,
        probe: impl FnOnce() -> Option<Probe>,
        mut request: impl FnMut() -> Result<T, Failure>,
    ) -> io::Result<T> {
        const BUSY_TRIES: u32 = 4;
        const LONGEST_PROBE: Duration = Duration::from_secs(2);
        // A renewal that stalls must leave time for another.
        let timeout = if access == Access::Renewal { self.timeout.min(self.lease / 3) } else { self.timeout };
        self.breaker.glance(access, timeout.min(LONGEST_PROBE), probe);
        let permit = self.breaker.admit(access)?;
        let (mut tries, mut has_reconnected) = (0, false);
        let outcome = net::within(timeout, || {
            loop {
                tries += 1;
                let failure = match request() {
                    Ok(answer) => return Ok(answer),
                    Err(failure) => failure,
                };
                // At random, so that the ranks of a job do not all come back together.
                let jitter = (process::random() % 1000) as f64 / 1000.0;
                let pause = match &failure {
                    Failure::Refused(_) | Failure::Outrun(_) => None,
                    // It may have met a connection that was closed or dropped while idle.
                    Failure::Transport(_) => (!std::mem::replace(&mut has_reconnected, true)).then_some(Duration::ZERO),
                    Failure::Busy(_) => {
                        (tries < BUSY_TRIES).then(|| Duration::from_millis(10 << tries).mul_f64(1.0 + 2.0 * jitter))
                    }
                    Failure::Throttled { pause, tries: most, .. } => {
                        (tries < *most).then(|| pause.mul_f64(1.0 + jitter / 4.0))
                    }
                };
                match pause.filter(|&pause| net::time_left().is_ok_and(|left| pause < left)) {
                    Some(pause) => std::thread::sleep(pause),
                    None => return Err(failure),
                }
            }
        });
        self.breaker.record(permit, outcome)
    }
}
