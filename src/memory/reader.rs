//! The hit, which takes no lock.

use std::sync::Arc;

use super::entry::Ref;
use super::table::{Attempt, Table};
use super::usage::Usage;
use crate::key::Hashed;

pub struct Reader<V> {
    pub(super) table: Arc<Table<V>>,
    pub(super) aliases: Arc<Table<Ref<V>>>,
    pub(super) usage: Arc<Usage>,
}

impl<V> Reader<V> {
    pub fn share(&self) -> Self {
        Self { table: Arc::clone(&self.table), aliases: Arc::clone(&self.aliases), usage: Arc::clone(&self.usage) }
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

    /// Finds the entry and counts the hit. `None` is no proof of absence: ask `Memory::hit` next, which also readies
    /// the calling thread for this path.
    #[inline(always)]
    pub fn hit(&self, key: Hashed<'_>) -> Option<Ref<V>> {
        self.quick_hit(|| key).ok().or_else(|| self.hit_where(key.hash, |entry| Ref::has_key(entry, key.key)))
    }

    /// As [`Self::quick_hit`], for the entry that has this key as its alias.
    #[inline(always)]
    pub fn quick_hit_alias<'k>(&self, key: impl FnOnce() -> Hashed<'k>) -> Attempt<V> {
        let (lane, thread) = self.usage.quick_lane().ok_or(None)?;
        let entry = Ref::behind(self.aliases.quick_find(thread, key())?);
        lane.count_hit(&entry);
        Ok(entry)
    }

    /// As [`Self::hit`], for the entry that has this key as its alias.
    #[inline(always)]
    pub fn hit_alias(&self, key: Hashed<'_>) -> Option<Ref<V>> {
        self.quick_hit_alias(|| key).ok().or_else(|| self.search_aliases(key))
    }

    #[inline(never)]
    fn search_aliases(&self, Hashed { key, hash }: Hashed<'_>) -> Option<Ref<V>> {
        let (lane, thread) = self.usage.lane()?;
        let alias = self.aliases.find(thread, hash, |alias| Ref::has_key(alias, key));
        alias.map(Ref::behind).inspect(|entry| lane.count_hit(entry))
    }

    /// As [`Self::hit`], for the entry with this hash that `wanted` accepts.
    #[inline(never)]
    pub fn hit_where(&self, hash: u32, wanted: impl FnMut(&Ref<V>) -> bool) -> Option<Ref<V>> {
        let (lane, thread) = self.usage.lane()?;
        self.table.find(thread, hash, wanted).inspect(|entry| lane.count_hit(entry))
    }
}
