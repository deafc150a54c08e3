//! When a wait gives up. Every wait, and every request to a store, takes a [`Deadline`] as an argument.

use std::cell::Cell;
use std::time::{Duration, Instant};

use crate::error::{Error, ErrorKind, Result};
use crate::sys::clock;

/// Well within the 100 ms in which a cancelled call is promised to return.
pub const CANCEL_POLL: Duration = Duration::from_millis(20);

/// The host's way to end a call. It need say so only once.
pub struct Cancellation<'a> {
    poll: Option<&'a dyn Fn() -> bool>,
    is_set: Cell<bool>,
}

impl<'a> Cancellation<'a> {
    pub fn new(poll: Option<&'a dyn Fn() -> bool>) -> Self {
        Self { poll, is_set: Cell::new(false) }
    }

    /// A deadline without a time.
    pub fn deadline(&self) -> Deadline<'_> {
        Deadline { at: None, cancellation: self.poll.map(|poll| (poll, &self.is_set)) }
    }
}

/// A time, a cancellation, both or neither.
#[derive(Clone, Copy)]
pub struct Deadline<'a> {
    at: Option<Instant>,
    cancellation: Option<(&'a dyn Fn() -> bool, &'a Cell<bool>)>,
}

impl Deadline<'_> {
    /// A request to a server is still bounded, by its store's timeout.
    pub const NEVER: Self = Self { at: None, cancellation: None };

    /// This deadline, or `timeout` from now if that is sooner.
    pub fn within(self, timeout: Option<Duration>) -> Self {
        let at = timeout.and_then(|timeout| clock::now().checked_add(timeout));
        Self { at: at.into_iter().chain(self.at).min(), ..self }
    }

    pub fn time_left(self) -> Option<Duration> {
        self.at.map(|at| at.saturating_duration_since(clock::now()))
    }

    /// Whether [`Self::next_sleep`] runs host code.
    pub fn calls_host(self) -> bool {
        self.cancellation.is_some()
    }

    /// Fails if the time has passed, or a wait has seen the cancellation. Runs no host code.
    pub fn check(self) -> Result<()> {
        if self.cancellation.is_some_and(|(_, is_set)| is_set.get()) {
            Err(Error::new(ErrorKind::Cancelled, "the request was cancelled while it waited"))
        } else if self.time_left() == Some(Duration::ZERO) {
            Err(Error::new(ErrorKind::Timeout, "the request's timeout passed while it waited"))
        } else {
            Ok(())
        }
    }

    /// Asks the host. Returns how long to sleep before asking again (`None`: until woken), or why to give up.
    pub fn next_sleep(self) -> Result<Option<Duration>> {
        if let Some((poll, is_set)) = self.cancellation {
            is_set.set(is_set.get() || poll());
        }
        self.check()?;
        Ok(self.time_left().into_iter().chain(self.cancellation.map(|_| CANCEL_POLL)).min())
    }

    pub fn sleep(self, duration: Duration) -> Result<()> {
        let started = clock::now();
        while let Some(rest) = duration.checked_sub(clock::since(started)) {
            clock::sleep(self.next_sleep()?.map_or(rest, |sleep| sleep.min(rest)));
        }
        Ok(())
    }
}

pub fn nanoseconds(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}
