//! Statistics that any thread may add to.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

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

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    pub fn take(&self) -> u64 {
        self.0.swap(0, Relaxed)
    }
}
