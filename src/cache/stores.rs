//! A cache's stores: attaching them, and taking things out of them.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use lru::LruCache;

use super::resolve::Scratch;
use super::stats::Count;
use super::writes::Underway;
use super::{Cache, Mode, Request, Shared, State, Value};
use crate::error::{Error, Result};
use crate::key::{Hashed, OwnedKey};
use crate::memory::{Departure, Ref};
use crate::store::{Id, Store, Trouble};
use crate::sys::sync::Mutex;

/// In the order attached, and never empty.
pub type Stores = Arc<[Store]>;

pub fn writable(stores: &[Store]) -> impl Iterator<Item = &Store> {
    stores.iter().filter(|store| store.is_writable())
}

/// The stored versions that this cache does not load. It keeps those that it met last.
#[derive(Default)]
pub struct Rejected(Mutex<Option<LruCache<(Id, u64), ()>>>);

impl Rejected {
    const MOST: usize = 1 << 16;

    pub fn contains(&self, id: Id, version: u64) -> bool {
        self.0.lock().as_mut().is_some_and(|versions| versions.get(&(id, version)).is_some())
    }

    /// Says whether it is new.
    pub fn insert(&self, id: Id, version: u64) -> bool {
        let mut versions = self.0.lock();
        let versions = versions.get_or_insert_with(LruCache::unbounded);
        let is_new = versions.put((id, version), ()).is_none();
        if versions.len() > Self::MOST {
            versions.pop_lru();
        }
        is_new
    }
}

impl<V: Value> State<V> {
    /// The stores that this call may use.
    pub(super) fn stores_for(&self, key: Hashed<'_>, memory_only: bool) -> Option<Stores> {
        self.stores.as_ref().filter(|_| !memory_only && key.key.is_storable()).cloned()
    }
}

impl<V: Value> Cache<V> {
    /// Adds a store, after those that are attached already, and brings it within its budget.
    ///
    /// Stores are read in order, and a hit is copied to the writable ones before it.
    pub fn attach(&self, store: &Store) -> Result<()> {
        let shared = &self.shared;
        if shared.scope.compat.is_empty() {
            return Err(Error::invalid(
                "a cache needs a compat to attach a store: name the compiler's build, its flags and the target",
            ));
        }
        if !shared.value_type.is_serializable() {
            return Err(Error::invalid("a cache needs serialize and deserialize to attach a store"));
        }
        shared.has_stores.store(true, Relaxed);
        shared.locked(|state| {
            state.stores = Some(state.stores.iter().flat_map(|stores| stores.iter()).chain([store]).cloned().collect());
        });
        if store.is_writable() && shared.mode != Mode::Off {
            shared.tolerate(store, "keep its budget", store.trim());
        }
        Ok(())
    }

    /// Says that a value does not work. It leaves memory and the writable stores, and this cache never loads it again.
    /// A newer value of its key stays.
    pub fn reject(&self, value: &Ref<V>) {
        let (shared, key, version) = (&self.shared, Ref::hashed_key(value), Ref::facts(value).version);
        let stores = shared.locked(|state| state.stores.clone()).filter(|_| version != 0);
        if let Some(stores) = stores {
            let id = shared.scope.id_of(key.key);
            shared.pass_over(&stores[0], id, version, "the host rejected it");
            for store in writable(&stores) {
                shared.tolerate(store, "remove a rejected entry", store.remove_version(id, version));
            }
        }
        shared.locked(|state| {
            // It may have been evicted, and loaded again.
            let is_same =
                |other: &Ref<V>| Ref::ptr_eq(other, value) || version != 0 && Ref::facts(other).version == version;
            if let Some(resident) = state.memory.peek(key).filter(is_same) {
                state.memory.remove_entry(&resident, Departure::Rejected);
            }
            if state.writes.value(key).is_some_and(is_same) {
                state.writes.cancel(key);
            }
        });
    }

    /// Removes this cache's name and compat from its writable stores. Builds in flight are neither kept nor stored.
    pub fn clear_stores(&self) -> Result<()> {
        let shared = &self.shared;
        let begun = shared.locked(|state| {
            let stores = state.stores.clone()?;
            state.detach_if(|key| key.is_storable());
            Some((stores, Underway(shared, state.writes.begin_removal(None))))
        });
        let Some((stores, _removal)) = begun else { return Ok(()) };
        shared.in_each(&stores, "clear", |store| store.clear(&shared.scope).map(|()| false)).map(drop)
    }

    /// Removes the entry from memory and from the writable stores, and says whether it was in any. A build in flight
    /// serves its waiters, but is neither kept nor stored.
    pub fn erase<'k>(&self, key: impl Into<crate::Key<'k>>, request: &Request<'_>) -> Result<bool> {
        let mut scratch = Scratch::default();
        let (shared, key) = (&self.shared, self.resolve(key.into(), request, false, &mut scratch)?);
        let mut owned = Some(OwnedKey::new(key)?);
        let (in_memory, begun) = shared.locked(|state| {
            let (in_memory, stores) =
                (state.detach(key) | state.memory.remove(key), state.stores_for(key, request.memory_only));
            (in_memory, stores.map(|stores| (stores, Underway(shared, state.writes.begin_removal(owned.take())))))
        });
        let Some((stores, _removal)) = begun else { return Ok(in_memory) };
        let id = shared.scope.id_of(key.key);
        let in_stores = shared.in_each(&stores, "erase an entry", |store| store.remove(id));
        if in_stores == Ok(true) {
            shared.locked(|state| state.memory.note(key, Departure::Cleared));
        }
        Ok(in_stores? || in_memory)
    }
}

impl<V: Value> Shared<V> {
    /// Counts and warns of a failure, which then goes no further.
    pub(super) fn tolerate<T>(&self, store: &Store, action: &str, result: io::Result<T>) -> Option<T> {
        let count = |error| {
            self.counters.bump(Count::StoreErrors);
            store.warn_of_failure(action, &error);
        };
        result.map_err(count).ok()
    }

    /// Changes every writable store, even after one has failed. Says whether any change returned true.
    fn in_each(&self, stores: &[Store], action: &str, change: impl Fn(&Store) -> io::Result<bool>) -> Result<bool> {
        let change = |store: &Store| {
            change(store).map_err(|error| {
                self.counters.bump(Count::StoreErrors);
                store.error(action, &error)
            })
        };
        let outcomes: Vec<_> = writable(stores).map(change).collect();
        outcomes.into_iter().try_fold(false, |any, outcome| Ok(outcome? || any))
    }

    /// From here on this cache does not load that version, and a new value of its key replaces it.
    pub(super) fn pass_over(&self, store: &Store, id: Id, version: u64, why: &str) {
        if self.rejected.insert(id, version) {
            self.counters.bump(Count::StoreRejections);
            store.warn(Trouble::Rejected, format_args!("entry {id} is built again, because {why}"));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rejected_versions_that_were_met_last_are_remembered() {
        let (rejected, id) = (Rejected::default(), Id { key: 1, scope: 2 });
        for version in 0..=Rejected::MOST as u64 {
            assert!(rejected.insert(id, version) && rejected.contains(id, 0));
        }
        assert!(!rejected.contains(id, 1) && rejected.contains(id, 2));
    }
}
