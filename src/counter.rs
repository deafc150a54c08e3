//! Statistics that any thread may add to.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

#[derive(Default)]
pub struct Counter(AtomicU64);

/// [`Counter::get`] or [`Counter::take`], so that one list of counters serves to read them and to reset them.
pub type Reading = fn(&Counter) -> u64;

impl Counter {
    pub fn bump(&self) {
        self.0.fetch_add(1, Relaxed);
    }

    pub fn add(&self, amount: u64) {
        _ = self.0.fetch_update(Relaxed, Relaxed, |sum| Some(sum.saturating_add(amount)));
    }

    /// Adds the nanoseconds that `body` takes.
    pub fn time<R>(&self, body: impl FnOnce() -> R) -> R {
        let (started, result) = (Instant::now(), body());
        self.add(started.elapsed().as_nanos() as u64);
        result
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    pub fn take(&self) -> u64 {
        self.0.swap(0, Relaxed)
    }
}
