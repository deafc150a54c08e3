//! The time that one request has. It grows with the bytes that move, and runs out however slowly a server drips.

use std::cell::Cell;
use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use crate::deadline::{CANCEL_POLL, Deadline};

/// In bytes a second. A transfer at least this fast never runs out of time.
const SLOWEST_TRANSFER: f64 = 256.0 * 1024.0;
/// In bytes a second. A server may pause for this much longer, to digest what it was sent.
const SLOWEST_SERVER: f64 = 64.0 * 1024.0 * 1024.0;

pub struct Timer<'a> {
    ends: Cell<Instant>,
    longest_pause: Cell<Duration>,
    deadline: Deadline<'a>,
    /// A quick request never runs the host's `cancelled`.
    next_poll: Cell<Instant>,
}

fn timed_out() -> io::Error {
    io::Error::new(ErrorKind::TimedOut, "the server did not answer in time")
}

impl<'a> Timer<'a> {
    pub fn new(timeout: Duration, deadline: Deadline<'a>) -> Self {
        let now = Instant::now();
        Self {
            ends: (now + timeout).into(),
            longest_pause: timeout.into(),
            deadline,
            next_poll: (now + CANCEL_POLL).into(),
        }
    }

    /// A timer that runs out no later than this one, or than `timeout` from now.
    #[cfg(feature = "s3")]
    pub fn within(&self, timeout: Duration) -> io::Result<Self> {
        Ok(Self::new(self.left()?.min(timeout), self.deadline))
    }

    /// Runs `work` with `times` this timer's timeout. If it succeeds, this timer has stood still meanwhile.
    #[cfg(feature = "s3")]
    pub fn aside<T>(&self, times: u32, work: impl FnOnce(&Self) -> io::Result<T>) -> io::Result<T> {
        let (started, done) = (Instant::now(), work(&Self::new(self.longest_pause.get() * times, self.deadline))?);
        self.ends.set(self.ends.get() + started.elapsed());
        Ok(done)
    }

    /// Fails if the time would run out first.
    #[cfg(feature = "s3")]
    pub fn sleep(&self, pause: Duration) -> io::Result<()> {
        if self.left()? <= pause { Err(timed_out()) } else { self.deadline.sleep(pause).map_err(io::Error::other) }
    }

    /// Fails once the time has run out, or the caller has given up.
    pub fn left(&self) -> io::Result<Duration> {
        let now = Instant::now();
        if now >= self.next_poll.get() {
            self.next_poll.set(now + CANCEL_POLL);
            _ = self.deadline.next_sleep();
        }
        self.deadline.check().map_err(io::Error::other)?;
        let left = self.ends.get().checked_duration_since(now).filter(|left| !left.is_zero()).ok_or_else(timed_out)?;
        Ok(self.deadline.time_left().map_or(left, |callers| callers.min(left)))
    }

    /// Calls `wait` with slices of time until it succeeds, for one `share`th of the time that is left.
    pub fn wait(&self, share: u32, mut wait: impl FnMut(Duration) -> io::Result<bool>) -> io::Result<()> {
        let until = Instant::now() + self.left()? / share;
        while let Some(rest) = until.checked_duration_since(Instant::now()) {
            if wait(if self.deadline.calls_host() { rest.min(CANCEL_POLL) } else { rest })? {
                return Ok(());
            }
            self.left()?;
        }
        Err(timed_out())
    }

    /// Adds time for bytes that were sent or received.
    pub fn credit(&self, bytes: usize) {
        let time_at = |rate: f64| Duration::from_secs_f64(bytes as f64 / rate);
        self.longest_pause.set(self.longest_pause.get() + time_at(SLOWEST_SERVER));
        self.ends.set((self.ends.get() + time_at(SLOWEST_TRANSFER)).min(Instant::now() + self.longest_pause.get()));
    }
}
