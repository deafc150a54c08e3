//! The time by which waiters pace themselves. A simulation moves it on for its own thread.

use std::time::Instant;

#[cfg(test)]
thread_local!(pub static SIMULATED: std::cell::Cell<Option<Instant>> = const { std::cell::Cell::new(None) });

pub fn now() -> Instant {
    #[cfg(test)]
    if let Some(simulated) = SIMULATED.get() {
        return simulated;
    }
    Instant::now()
}

#[cfg(feature = "s3")]
pub fn since(earlier: Instant) -> std::time::Duration {
    now().saturating_duration_since(earlier)
}
