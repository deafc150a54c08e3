//! How long an entry is spared after its last use.
//!
//! Eviction takes the entry with the lowest *priority*: the time of its last use plus its *credit*. The clock then jumps to
//! that priority. With a credit that grows with cost over size this is GreedyDual-Size, and with equal credits it is LRU.

#[derive(Clone, Copy)]
pub struct Budget {
    pub entries: u64,
    pub bytes: u64,
}

/// Which entry makes way for a new one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Policy {
    /// The least recently used. The order is exact for a single calling thread.
    #[default]
    Lru,
    /// The one that is cheapest to get back for the room it takes, with age counting against it.
    Cost,
}

/// That of a month's build, and well within the 48 bits by which times can be told apart.
const MOST_CREDIT: f64 = (1u64 << 44) as f64;

/// Grows with the time that it takes to get an entry back, for each entry's worth of the budget that it fills.
///
/// A second earns 10⁹ ticks, and eight seconds four times that. In plain proportion, dear entries outstay their use for so
/// long that a shifting working set compiles a third more than under LRU: see `benches/eviction.cpp`.
pub fn credit(refetch_ns: u64, weight: u64, budget: Budget) -> u64 {
    let share = (1.0 / budget.entries as f64).max(weight as f64 / budget.bytes as f64);
    // A budget of bytes alone is taken to be for some thousands of entries.
    let entries_worth = share * budget.entries.min(4096) as f64;
    let seconds = refetch_ns as f64 / 1e9 / entries_worth;
    ((seconds.cbrt().powi(2) * 1e9).min(MOST_CREDIT) as u64).max(1)
}
