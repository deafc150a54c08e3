//! Making a request: its timeout, and its tries.

use std::io;
use std::time::Duration;

use super::breaker::{Access, Breaker};
use super::dial::Probe;
use super::failure::Failure;
use super::timer::Timer;
use crate::deadline::Deadline;
use crate::error::{Error, Result};
use crate::store::address::Address;
use crate::sys::process;

/// How requests to one server are made.
pub struct Policy {
    pub timeout: Duration,
    pub lease: Duration,
    breaker: Breaker,
}

impl Policy {
    pub fn take_from(address: &mut Address) -> Result<Self> {
        let timeout = address.take_duration("timeout")?.unwrap_or(Duration::from_secs(5));
        let lease = address.take_duration("lease")?.unwrap_or(Duration::from_secs(15));
        if timeout.max(lease) > Duration::from_secs(86_400) {
            return Err(Error::invalid("location: timeout and lease are at most a day"));
        }
        Ok(Self { timeout, lease, breaker: Breaker::default() })
    }

    /// Makes a request, which must be safe to repeat. One timeout covers all of its tries.
    pub fn call<T>(
        &self,
        access: Access,
        deadline: Deadline<'_>,
        probe: impl FnOnce() -> Option<Probe>,
        mut request: impl FnMut(&Timer<'_>) -> Result<T, Failure>,
    ) -> io::Result<T> {
        const BUSY_TRIES: u32 = 4;
        const LONGEST_PROBE: Duration = Duration::from_secs(2);
        // A renewal that stalls must leave time for another.
        let timeout = if access == Access::Renewal { self.timeout.min(self.lease / 3) } else { self.timeout };
        deadline.check().map_err(io::Error::other)?;
        self.breaker.poll_probe(access, timeout.min(LONGEST_PROBE), probe);
        let permit = self.breaker.admit(access)?;
        let (timer, mut tries, mut has_reconnected) = (Timer::new(timeout, deadline), 0, false);
        let outcome = loop {
            tries += 1;
            let failure = match request(&timer) {
                Ok(answer) => break Ok(answer),
                Err(failure) => failure,
            };
            // At random, so that the ranks of a job do not all come back together.
            let jitter = process::random_fraction();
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
            match pause.filter(|&pause| timer.left().is_ok_and(|left| pause < left)) {
                Some(pause) if deadline.sleep(pause).is_ok() => {}
                _ => break Err(failure),
            }
        };
        match deadline.check() {
            // The caller gave up, which says nothing of the server.
            Err(reason) if outcome.is_err() => Err(io::Error::other(reason)),
            _ => self.breaker.record(permit, outcome),
        }
    }
}
