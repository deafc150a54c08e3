//! The entries in memory: found without a lock, kept within a budget.
//!
//! A [`Reader`] serves hits on any thread. The one [`Memory`] that it belongs to does everything else, under a lock
//! that its user provides. `pins` says how entries stay alive, `table` how they are found, and `usage` how use is
//! recorded.

mod entry;
mod groups;
mod pins;
mod policy;
mod queue;
mod residents;
mod segments;
mod table;
mod usage;

use std::sync::Arc;

pub use entry::{Facts, Ref, Room};
pub use pins::Thread;
#[cfg(not(loom))] // For `ffi`.
pub use pins::{Pin, Slot};
pub use policy::Policy;
pub use residents::{Budget, Departure, Memory};
pub use table::Attempt;
use table::Table;
use usage::Usage;

use crate::key::Hashed;

pub struct Reader<V> {
    table: Arc<Table<V>>,
    usage: Arc<Usage>,
}

impl<V> Reader<V> {
    pub fn share(&self) -> Self {
        Self { table: Arc::clone(&self.table), usage: Arc::clone(&self.usage) }
    }

    /// As [`Self::hit`], but gives up at anything unusual, which keeps it short. It cannot panic. The key is hashed
    /// after the lane is found, so that the two need no registers at once.
    #[inline(always)]
    pub fn quick_hit<'k>(&self, key: impl FnOnce() -> Hashed<'k>) -> Attempt<V> {
        let (lane, thread) = self.usage.quick_lane().ok_or(None)?;
        let entry = self.table.quick_find(thread, key())?;
        lane.count_hit(&entry);
        Ok(entry)
    }

    /// Finds the entry and counts the hit. `None` is no proof of absence: ask [`Memory::hit`] next, which also readies
    /// the calling thread for this path.
    #[inline(always)]
    pub fn hit(&self, key: Hashed<'_>) -> Option<Ref<V>> {
        self.quick_hit(|| key).ok().or_else(|| self.hit_where(key.hash, |entry| Ref::has_key(entry, key.key)))
    }

    /// As [`Self::hit`], for the entry with this hash that `wanted` accepts.
    #[inline(never)]
    pub fn hit_where(&self, hash: u32, wanted: impl FnMut(&Ref<V>) -> bool) -> Option<Ref<V>> {
        let (lane, thread) = self.usage.lane()?;
        self.table.find(thread, hash, wanted).inspect(|entry| lane.count_hit(entry))
    }
}
