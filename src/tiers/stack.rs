//! The list of a cache's stores, and what is done to all of them.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::pending::PendingWrites;
use super::rejected::Rejected;
use super::tier::{StoreStats, Tier};
use crate::counter::Reading;
use crate::deadline::Deadline;
use crate::error::Result;
use crate::key::Key;
use crate::store::{Contents, Found, Head, Id, Scope, Store, Trouble};
use crate::sys::sync::Mutex;

/// In the order attached, and never empty.
pub type Stores = Arc<[Arc<Tier>]>;

pub fn writable(stores: &[Arc<Tier>]) -> impl DoubleEndedIterator<Item = &Arc<Tier>> {
    stores.iter().filter(|tier| tier.store.is_writable())
}

pub struct Tiers {
    pub scope: Scope,
    pub pending: PendingWrites,
    pub rejected: Rejected,
    stores: Mutex<Option<Stores>>,
    /// Spares a cache without stores every lock here.
    has_stores: AtomicBool,
}

impl Tiers {
    pub fn new(scope: Scope) -> Self {
        let (pending, rejected, stores, has_stores) = Default::default();
        Self { scope, pending, rejected, stores, has_stores }
    }

    /// With `trims`, also brings the store within its budget.
    pub fn attach(&self, store: &Store, trims: bool) {
        let tier = Arc::new(Tier::new(store));
        self.has_stores.store(true, Relaxed);
        let mut stores = self.stores.lock();
        *stores = Some(stores.iter().flat_map(|stores| stores.iter()).chain([&tier]).cloned().collect());
        drop(stores);
        if trims && store.is_writable() {
            tier.ask("keep its budget", Deadline::NEVER, |backend| backend.trim(Deadline::NEVER));
        }
    }

    #[inline]
    pub fn has_stores(&self) -> bool {
        self.has_stores.load(Relaxed)
    }

    #[inline]
    pub fn stores(&self) -> Option<Stores> {
        self.has_stores().then(|| self.stores.lock().clone()).flatten()
    }

    /// The stores that a call with this key may use.
    pub fn stores_for(&self, key: Key<'_>, memory_only: bool) -> Option<Stores> {
        (!memory_only && key.is_storable()).then(|| self.stores()).flatten()
    }

    pub fn stats(&self, read: Reading) -> Vec<StoreStats> {
        self.stores().iter().flat_map(|stores| stores.iter()).map(|tier| tier.stats(read)).collect()
    }

    /// From here on this cache does not load that version, and a new value of its key replaces it.
    pub(super) fn pass_over(&self, tier: &Tier, id: Id, version: u64, why: &str) {
        if self.rejected.insert(id, version) {
            tier.counters.rejections.bump();
            tier.store.warn(Trouble::Rejected, format_args!("entry {id} is built again, because {why}"));
        }
    }

    /// The name and version of each entry that a store may have of a key, given what was `found` under the key's name.
    /// That comes first, since a writer of a variant may be copying it to the name that follows.
    pub(super) fn held(
        &self,
        tier: &Tier,
        key: Key<'_>,
        id: Id,
        found: &Found<Head>,
        deadline: Deadline<'_>,
    ) -> io::Result<Vec<(Id, u64)>> {
        let Found::Entry(head) = found else { return Ok(Vec::new()) };
        let mut held = vec![(id, head.version)];
        if !head.is_manifest {
            held.push((id.of_variant(head.version), head.version));
        } else if let Found::Entry((_, Contents::Manifest(manifest))) =
            tier.store.load(&self.scope, key, id, None, deadline)?
        {
            held.extend(manifest.versions().map(|version| (id.of_variant(version), version)));
        }
        Ok(held)
    }

    /// The first time that it is called for a key, passes over whatever the stores have. What is stored later, here or by
    /// a peer, is loaded as usual.
    pub fn distrust_once(&self, stores: &Stores, key: Key<'_>, deadline: Deadline<'_>) {
        // No entry has this version.
        const SEEN: u64 = 0;
        let id = self.scope.id_of(key);
        if self.rejected.contains(id, SEEN) {
            return;
        }
        for tier in stores.iter() {
            let held = tier.store.head(id, deadline).and_then(|found| self.held(tier, key, id, &found, deadline));
            for (_, version) in tier.tolerate("read", deadline, held).unwrap_or_default() {
                self.rejected.insert(id, version);
            }
        }
        if deadline.check().is_ok() {
            self.rejected.insert(id, SEEN);
        }
    }

    /// Passes over the version of a value in memory, which is 0 if no store has it.
    pub fn distrust(&self, key: Key<'_>, version: u64, why: &str) {
        if let Some(stores) = self.stores().filter(|_| version != 0) {
            self.pass_over(&stores[0], self.scope.id_of(key), version, why);
        }
    }

    /// Whether this cache passes over the version of a value in memory.
    pub fn is_rejected(&self, key: Key<'_>, version: u64) -> bool {
        version != 0 && self.rejected.contains(self.scope.id_of(key), version)
    }

    /// Removes the version of a value in memory from the writable stores.
    pub fn remove_version(&self, key: Key<'_>, version: u64) {
        let Some(stores) = self.stores().filter(|_| version != 0) else { return };
        let id = self.scope.id_of(key);
        for tier in writable(&stores).rev() {
            [id, id.of_variant(version)].into_iter().all(|name| tier.remove_version(name, version, Deadline::NEVER));
        }
    }

    /// Says whether any writable store had the key.
    pub fn erase(&self, stores: &Stores, key: Key<'_>, deadline: Deadline<'_>) -> Result<bool> {
        let id = self.scope.id_of(key);
        change_each(stores, "erase an entry", deadline, |tier| {
            // If this fails, the variants stay behind, and a writer that has read their manifest may list them again.
            let held = tier.store.head(id, deadline).and_then(|found| self.held(tier, key, id, &found, deadline));
            let backend = tier.store.backend()?;
            let was_there = backend.remove(id, deadline)?;
            for (name, _) in held?.into_iter().filter(|&(name, _)| name != id) {
                backend.remove(name, deadline)?;
            }
            Ok(was_there)
        })
    }

    pub fn clear(&self, stores: &Stores, deadline: Deadline<'_>) -> Result<()> {
        // The second pass finds the copy that a writer of a variant has made of an entry during the first.
        let clear = |tier: &Tier| (0..2).try_for_each(|_| tier.store.clear(&self.scope, deadline)).map(|()| false);
        change_each(stores, "clear", deadline, clear).map(drop)
    }
}

/// Changes every writable store, even after one has failed. Says whether any change returned true.
///
/// The last comes first, or a peer could fill an earlier one from it again.
fn change_each(
    stores: &Stores,
    action: &str,
    deadline: Deadline<'_>,
    change: impl Fn(&Tier) -> io::Result<bool>,
) -> Result<bool> {
    let change = |tier: &Arc<Tier>| {
        change(tier).or_else(|error| {
            deadline.check()?;
            tier.counters.errors.bump();
            Err(tier.store.error(action, &error))
        })
    };
    let outcomes: Vec<_> = writable(stores).rev().map(change).collect();
    outcomes.into_iter().try_fold(false, |any, outcome| Ok(outcome? || any))
}
