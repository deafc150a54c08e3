//! The time by which waits end and waiters pace themselves. In a simulation it is the schedule's.

use std::time::{Duration, Instant};

pub fn now() -> Instant {
    #[cfg(test)]
    if let Some(simulated) = super::schedule::SIMULATED.get() {
        return simulated;
    }
    Instant::now()
}

pub fn since(earlier: Instant) -> Duration {
    now().saturating_duration_since(earlier)
}

pub fn sleep(duration: Duration) {
    #[cfg(test)]
    if let Some(schedule) = super::schedule::Schedule::current() {
        return schedule.wait(None, Some(duration));
    }
    std::thread::sleep(duration);
}
