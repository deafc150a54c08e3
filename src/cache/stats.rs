//! What a cache counts.

use crate::counter::{Counter, Reading};
use crate::tiers::Tiers;

/// A cache's counters and sizes.
///
/// Each lookup counts as exactly one of `hits`, `store_hits` and `misses`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Lookups served from memory, or by a build that they waited for.
    pub hits: u64,
    /// Lookups served from a store.
    pub store_hits: u64,
    /// Lookups that ended in a ticket, in nothing or in an error.
    pub misses: u64,
    /// Calls that waited for another thread.
    pub waits: u64,
    /// Calls that waited for another process.
    pub peer_waits: u64,
    /// Tickets that were published.
    pub builds: u64,
    /// Tickets that were failed.
    pub build_failures: u64,
    /// Entries that made way for others, or for a smaller budget.
    pub evictions: u64,
    /// Entries in memory.
    pub entries: u64,
    /// Their total weight.
    pub bytes: u64,
    /// The budget in entries.
    pub max_entries: u64,
    /// The budget in weight.
    pub max_bytes: u64,
    /// Entries written to a store.
    pub store_writes: u64,
    /// Store operations that failed.
    pub store_errors: u64,
    /// Stored entries that were damaged, or that the host rejected.
    pub store_rejections: u64,
    /// Comparisons made in verify mode.
    pub verified: u64,
    /// Those that found a difference.
    pub verify_mismatches: u64,
    /// The time that builds took.
    pub build_ns: u64,
    /// The build time of every value that a lookup was served.
    pub saved_ns: u64,
    /// The time spent reading and deserializing the entries that were loaded.
    pub load_ns: u64,
    /// The time that calls waited for other threads and processes.
    pub wait_ns: u64,
}

/// What is counted off the hit path. Hits are counted by `memory`, and what stores do by `tiers`.
#[derive(Default)]
pub struct Counters {
    pub store_hits: Counter,
    pub misses: Counter,
    pub waits: Counter,
    pub peer_waits: Counter,
    pub builds: Counter,
    pub build_failures: Counter,
    pub verified: Counter,
    pub verify_mismatches: Counter,
    pub build_ns: Counter,
    pub saved_ns: Counter,
    pub load_ns: Counter,
    pub thread_wait_ns: Counter,
    pub peer_wait_ns: Counter,
}

impl Counters {
    pub fn read(&self, tiers: &Tiers, read: Reading) -> Stats {
        let stores = tiers.stats(read);
        Stats {
            store_hits: read(&self.store_hits),
            misses: read(&self.misses),
            waits: read(&self.waits),
            peer_waits: read(&self.peer_waits),
            builds: read(&self.builds),
            build_failures: read(&self.build_failures),
            verified: read(&self.verified),
            verify_mismatches: read(&self.verify_mismatches),
            build_ns: read(&self.build_ns),
            saved_ns: read(&self.saved_ns),
            load_ns: read(&self.load_ns),
            wait_ns: read(&self.thread_wait_ns).saturating_add(read(&self.peer_wait_ns)),
            store_writes: stores.iter().map(|store| store.writes).sum(),
            store_errors: stores.iter().map(|store| store.errors).sum(),
            store_rejections: stores.iter().map(|store| store.rejections).sum(),
            ..Stats::default()
        }
    }
}
