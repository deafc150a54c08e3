//! Which entries stay in memory: admission, the budget and the order of eviction.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use lru::LruCache;

use super::entry::{Alias, Ref, Unlinked};
use super::groups::Groups;
use super::policy::{self, Budget, Policy};
use super::queue::Queue;
use super::reader::Reader;
use super::segments::Position;
use super::table::TableWriter;
use super::usage::UsageWriter;
use crate::key::{Hashed, Key, NumberHasher, Shape};

/// Up to half of the indices can be awaiting reuse, and two more for each thread.
const MOST_ENTRIES: u64 = Position::LIMIT as u64 / 2 - (1 << 20);

/// While unused entries replace one another, the order between threads may be off by one in so many of the entries.
const ORDER_TOLERANCE: usize = 32;

pub struct MemoryStats {
    pub hits: u64,
    pub saved_ns: u64,
    pub evictions: u64,
    pub entries: u64,
    pub bytes: u64,
}

/// Why an entry left.
#[derive(Clone, Copy)]
pub enum Departure {
    Evicted,
    Cleared,
    Rejected,
}

/// A key's hash and shape stand in for it: a mix-up only gives a miss the wrong reason.
type Departures = LruCache<(u32, Shape), Departure, NumberHasher>;
const REMEMBERED_DEPARTURES: NonZeroUsize = NonZeroUsize::new(16_384).unwrap();

/// No method drops a value: entries that leave are collected for [`Memory::take_unlinked`].
pub struct Memory<V: Send + Sync + 'static> {
    table: TableWriter<V>,
    aliases: TableWriter<Ref<V>>,
    usage: UsageWriter,
    queue: Queue,
    policy: Policy,
    groups: Groups,
    departures: Option<Box<Departures>>,
    budget: Budget,
    /// Wider than a weight, so that no sum of weights overflows.
    bytes: u128,
    evictions: u64,
}

impl<V: Send + Sync + 'static> Memory<V> {
    pub fn new(budget: Budget, policy: Policy) -> Self {
        Self {
            table: TableWriter::new(),
            aliases: TableWriter::new(),
            usage: UsageWriter::default(),
            queue: Queue::default(),
            policy,
            groups: Groups::default(),
            departures: None,
            budget,
            bytes: 0,
            evictions: 0,
        }
    }

    pub fn reader(&self) -> Reader<V> {
        let (table, aliases) = (Arc::clone(self.table.table()), Arc::clone(self.aliases.table()));
        Reader { table, aliases, usage: Arc::clone(self.usage.usage()) }
    }

    /// Finds the entry and counts the hit.
    pub fn hit(&mut self, key: Hashed<'_>) -> Option<Ref<V>> {
        self.peek(key).inspect(|entry| self.count_hit(entry))
    }

    /// Finds the entry and marks it as just used, without counting a hit.
    #[inline]
    pub fn get(&mut self, key: Hashed<'_>) -> Option<Ref<V>> {
        self.peek(key).inspect(|entry| {
            self.table.mark_used(entry);
            self.usage.touch(entry);
        })
    }

    /// Finds the entry, and leaves no trace.
    #[inline]
    pub fn peek(&self, key: Hashed<'_>) -> Option<Ref<V>> {
        Some(Ref::clone(&*self.table.get(self.table.index_of(key)?)?))
    }

    /// Counts a hit on an entry that the caller came by in another way, and that may not be here.
    pub fn count_hit(&mut self, entry: &Ref<V>) {
        self.table.mark_used(entry);
        self.usage.count_hit(entry);
    }

    /// Replaces whatever has the same key.
    pub fn insert(&mut self, entry: &Ref<V>, refetch_ns: u64) {
        self.remove(Ref::hashed_key(entry));
        self.insert_new(entry, refetch_ns);
    }

    /// No entry may have its key. One that could never fit is not kept, and evicts nothing.
    pub fn insert_new(&mut self, entry: &Ref<V>, refetch_ns: u64) {
        let (key, weight) = (Ref::hashed_key(entry), Ref::weight(entry));
        if self.budget.entries == 0 || weight > self.budget.bytes {
            return self.note(key, Departure::Evicted);
        }
        if key.key.owner != 0 && !self.make_room_in_groups(key.key) {
            return;
        }
        self.evict_for(1, weight);
        let index = self.queue.take_index(self.usage.lanes(), |index| self.usage.is_awaited(index));
        let last_use = self.usage.insert(index, self.table.len() / ORDER_TOLERANCE);
        self.table.link(index, entry);
        let credit = if self.policy == Policy::Cost { policy::credit(refetch_ns, weight, self.budget) } else { 0 };
        self.queue.push(index, last_use, credit);
        if key.key.owner != 0 {
            key.key.owners().for_each(|owner| self.groups.join(owner, index, last_use));
        }
        self.bytes += u128::from(weight);
    }

    /// Does nothing if its entry has left, or has an alias already. An alias leaves with its entry.
    pub fn add_alias(&mut self, alias: &Alias<V>) {
        let entry: &Ref<V> = alias;
        if let Some(index) = self.index_of(entry)
            && !entry.entry().has_alias.swap(true, Relaxed)
        {
            // Hits through the alias do not mark the entry.
            self.table.mark_used(entry);
            self.aliases.link(index, alias);
        }
    }

    /// False if one of the key's owners has gone.
    fn make_room_in_groups(&mut self, key: Key<'_>) -> bool {
        let are_open = key.owners().all(|owner| self.groups.is_open(owner));
        for owner in key.owners().filter(|_| are_open) {
            if let Some(index) = self.groups.victim(owner, |index, known| self.usage.last_use(index, known)) {
                self.remove_at(index, Departure::Evicted);
            }
        }
        are_open
    }

    #[inline]
    pub fn remove(&mut self, key: Hashed<'_>) -> bool {
        self.table.index_of(key).map(|index| self.remove_at(index, Departure::Cleared)).is_some()
    }

    /// Starts to keep entries for an owner, up to `cap` of them. False if the id is taken.
    pub fn add_owner(&mut self, owner: u32, cap: u64) -> bool {
        self.groups.open(owner, cap)
    }

    pub fn clear_owner(&mut self, owner: u32, for_good: bool) {
        self.groups
            .members(owner)
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|index| self.remove_at(index, Departure::Cleared));
        if for_good {
            self.groups.close(owner);
        }
    }

    pub fn remember_departures(&mut self, is_wanted: bool) {
        let new = || {
            let mut departures = Box::new(LruCache::unbounded_with_hasher(NumberHasher::default()));
            departures.resize(REMEMBERED_DEPARTURES);
            departures
        };
        self.departures = is_wanted.then(|| self.departures.take().unwrap_or_else(new));
    }

    pub fn note(&mut self, key: Hashed<'_>, why: Departure) {
        if let Some(departures) = &mut self.departures {
            departures.put((key.hash, key.key.shape()), why);
        }
    }

    pub fn departure(&self, key: Hashed<'_>) -> Option<Departure> {
        self.departures.as_ref()?.peek(&(key.hash, key.key.shape())).copied()
    }

    /// The index of this very entry, if it is in this memory.
    fn index_of(&self, entry: &Ref<V>) -> Option<u32> {
        Ref::index(entry).filter(|&index| self.table.get(index).is_some_and(|here| Ref::ptr_eq(&here, entry)))
    }

    /// Removes this very entry, and not another with its key.
    pub fn remove_entry(&mut self, entry: &Ref<V>, why: Departure) {
        self.index_of(entry).into_iter().for_each(|index| self.remove_at(index, why));
    }

    /// Takes up what writing an entry to a store has shown: the weight of a weightless one, and what it takes to get back.
    pub fn reassess(&mut self, entry: &Ref<V>, size: u64, refetch_ns: u64) {
        let Some(index) = self.index_of(entry) else { return };
        if Ref::weight(entry) == 0 {
            if size > self.budget.bytes {
                return self.remove_at(index, Departure::Evicted);
            }
            entry.entry().weight.store(size, Relaxed);
            self.bytes += u128::from(size);
        }
        if self.policy == Policy::Cost {
            self.queue.set_credit(index, policy::credit(refetch_ns, Ref::weight(entry), self.budget));
        }
        self.shrink();
    }

    fn remove_at(&mut self, index: u32, why: Departure) {
        self.unlink(index, why);
        if self.queue.len() > 2 * self.table.len() {
            self.queue.sweep(|index| self.table.get(index).is_some());
        }
    }

    fn unlink(&mut self, index: u32, why: Departure) {
        let Some(entry) = self.table.get(index) else { return };
        let key = Ref::hashed_key(&entry);
        key.key.owners().for_each(|owner| self.groups.leave(owner, index));
        if let Some(departures) = &mut self.departures {
            departures.put((key.hash, key.key.shape()), why);
        }
        self.bytes -= u128::from(Ref::weight(&entry));
        self.evictions += u64::from(matches!(why, Departure::Evicted));
        self.aliases.unlink(index);
        self.usage.vacate(index, self.table.unlink(index) != Some(false));
    }

    pub fn clear(&mut self) {
        std::mem::take(&mut self.queue).indices().for_each(|index| self.unlink(index, Departure::Cleared));
    }

    pub fn budget(&self) -> Budget {
        self.budget
    }

    pub fn set_budget(&mut self, budget: Budget) {
        self.budget = budget;
        self.shrink();
    }

    fn shrink(&mut self) {
        self.evict_for(0, 0);
        self.usage.announce();
    }

    /// Evicts until there is room for so many more entries and bytes.
    #[inline(always)]
    fn evict_for(&mut self, entries: u64, bytes: u64) {
        while (self.table.len() as u64 + entries > self.budget.entries.min(MOST_ENTRIES)
            || self.bytes + u128::from(bytes) > u128::from(self.budget.bytes))
            && let Some((index, priority)) = self.lowest()
        {
            self.queue.pop();
            self.usage.advance_to(priority);
            self.unlink(index, Departure::Evicted);
        }
    }

    /// The entry that would be evicted next.
    pub fn next_victim(&mut self) -> Option<Ref<V>> {
        self.lowest().and_then(|(index, _)| Some(self.table.get(index)?.clone()))
    }

    pub fn len(&self) -> u64 {
        self.table.len() as u64
    }

    fn lowest(&mut self) -> Option<(u32, u64)> {
        self.queue.lowest(|index, known| {
            self.table.is_used(index).map(|is_used| if is_used { self.usage.last_use(index, known) } else { known })
        })
    }

    /// The entries that have left since the last call. Drop them after the lock.
    pub fn take_unlinked(&mut self) -> (Unlinked<V>, Unlinked<Ref<V>>) {
        (self.table.take_unlinked(), self.aliases.take_unlinked())
    }

    /// Those of all entries or of one owner's, and some that are vacant. Without an owner, roughly the newest come first.
    fn indices(&self, owner: Option<u32>) -> impl Iterator<Item = u32> {
        let all = owner.is_none().then(|| self.queue.indices());
        owner.into_iter().flat_map(|owner| self.groups.members(owner)).chain(all.into_iter().flatten())
    }

    /// The entries, or those of one owner, with their hits.
    pub fn entries(&self, owner: Option<u32>) -> Vec<(Ref<V>, u64)> {
        self.indices(owner)
            .filter_map(|index| Some((self.table.get(index)?.clone(), self.usage.hits_of(index))))
            .collect()
    }

    /// Some entries, or some of one owner's, in a time that does not grow with the cache.
    pub fn recent(&self, owner: Option<u32>, most: usize) -> Vec<Ref<V>> {
        self.indices(owner).take(4 * most).filter_map(|index| Some(self.table.get(index)?.clone())).take(most).collect()
    }

    pub fn stats(&self) -> MemoryStats {
        let totals = self.usage.totals();
        MemoryStats {
            hits: totals.hits,
            saved_ns: totals.saved_ns as u64,
            evictions: self.evictions,
            entries: self.table.len() as u64,
            bytes: self.bytes.try_into().unwrap_or(u64::MAX),
        }
    }

    pub fn reset_stats(&mut self) {
        self.evictions = 0;
        self.usage.reset(self.queue.indices());
    }
}
