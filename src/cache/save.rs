//! Writing a new value to the stores.

use std::sync::Arc;
use std::time::Instant;

use super::stats::Count;
use super::stores::Stores;
use super::ticket::nanoseconds;
use super::writes::{Underway, Write};
use super::{Shared, State, Value};
use crate::error::Error;
use crate::log::log;
use crate::memory::Ref;
use crate::store::format::{self, Flaw, Header};
use crate::store::{Found, Id, Store, Trouble};
use crate::sys::process;

/// A store to write to, and whether to replace what it has.
pub type Target<'a> = (&'a Store, bool);

/// A value that is in memory, and still has to reach the stores.
pub struct Save<V> {
    stores: Stores,
    entry: Ref<V>,
    write: Arc<Write<V>>,
    /// What the stores have of this key may be about to be taken back.
    overtakes: bool,
}

impl<V: Value> State<V> {
    /// Keeps a new value. If it has a version, the caller then owes it a `save`, outside the lock.
    #[inline(always)]
    pub(super) fn admit(&mut self, entry: &Ref<V>) -> Option<Save<V>> {
        self.memory.insert(entry, Ref::facts(entry).cost_ns);
        self.begin_save(entry)
    }

    #[inline(always)]
    pub(super) fn begin_save(&mut self, entry: &Ref<V>) -> Option<Save<V>> {
        let key = Ref::hashed_key(entry);
        self.writes.cancel(key);
        let stores = self.stores.as_ref().filter(|_| Ref::facts(entry).version != 0)?.clone();
        Some(Save { stores, entry: entry.clone(), overtakes: self.writes.taints(key), write: self.writes.begin(entry) })
    }
}

impl<V: Value> Shared<V> {
    /// Returns the stores that took the value. With `is_refresh`, this cache never loads the older one of the others.
    pub(super) fn save(&self, save: Save<V>, is_refresh: bool, is_worth_it: bool) -> Vec<Store> {
        let Save { stores, entry, write, overtakes } = save;
        let underway = Underway(self, write);
        let (id, started) = (self.scope.id_of(Ref::key(&entry)), Instant::now());
        // Beside read-only stores alone, a refresh changes only memory, as every other call does.
        let is_refresh = is_refresh && stores.iter().any(Store::is_writable);
        let wants_it = |store: &Store| is_worth_it && store.is_writable();

        let (mut seen, mut targets) = (Vec::new(), Vec::new());
        for store in stores.iter().filter(|store| is_refresh || wants_it(store)) {
            let found = self.tolerate(store, "read", store.version(id));
            if wants_it(store)
                && let Some(replace) = self.must_replace(store, id, found.as_ref(), is_refresh || overtakes)
            {
                targets.push((store, replace));
            }
            seen.push((store, found));
        }

        let (mut size, mut written) = (None, Vec::new());
        if let Some(mut bytes) = targets.first().and_then(|(store, _)| self.serialize(&entry, store)) {
            size = Some(bytes.len() as u64 - format::payload_start(&bytes));
            written = self.write_out(&underway.1, id, &mut bytes, None, &targets);
        }
        for (store, found) in seen.iter().filter(|(store, _)| is_refresh && !written.contains(store)) {
            self.supersede(store, id, found.as_ref(), &underway.1);
        }
        if let Some(size) = size {
            // How long it took to store stands in for how long it will take to load.
            let refetch_ns =
                if written.is_empty() { Ref::facts(&entry).cost_ns } else { nanoseconds(started.elapsed()) };
            self.locked(|state| state.memory.reassess(&entry, size, refetch_ns));
        }
        written
    }

    /// `None` if the store is not to be written at all. `found` is `None` if it could not be read.
    fn must_replace(&self, store: &Store, id: Id, found: Option<&Found<u64>>, is_forced: bool) -> Option<bool> {
        match found {
            Some(Found::Nothing) => Some(is_forced),
            Some(Found::Flawed { flaw, .. }) => (*flaw != Flaw::Newer).then_some(true),
            Some(Found::Entry(version)) => {
                (is_forced || self.rejected.contains(id, *version) || store.has_unsigned(id)).then_some(true)
            }
            None => is_forced.then_some(true),
        }
    }

    /// Does away with the entry that a refresh found in a store and did not replace, and spares any newer one.
    fn supersede(&self, store: &Store, id: Id, found: Option<&Found<u64>>, write: &Write<V>) {
        let remove = |removal| self.tolerate(store, "remove an entry", removal).is_some();
        match found {
            Some(&Found::Entry(version)) => {
                let is_gone = store.is_writable() && remove(store.remove_version(id, version));
                if !is_gone {
                    self.rejected.insert(id, version);
                }
            }
            None if store.is_writable() && !write.is_cancelled() => _ = remove(store.remove(id).map(drop)),
            _ => {}
        }
    }

    fn serialize(&self, entry: &Ref<V>, store: &Store) -> Option<Vec<u8>> {
        let facts = Ref::facts(entry);
        let (version, host, pid) = (env!("CARGO_PKG_VERSION"), process::host_name(), std::process::id());
        let begun = format::begin(&Header {
            name: &self.scope.name,
            compat: &self.scope.compat,
            producer: &format!("kilncache {version}, process {pid} on {host}"),
            key: Ref::key(entry),
            build_ns: facts.cost_ns,
            created_ns: facts.version,
        });
        let begun = begun.map_err(|_| Error::out_of_memory(Ref::key(entry).bytes.len()));
        let warn = |error| {
            self.counters.bump(Count::StoreErrors);
            store.warn(Trouble::Unserializable, format_args!("a value is not stored, as serialize failed: {error}"));
        };
        begun.and_then(|mut bytes| self.value_type.serialize(entry, &mut bytes).map(|()| bytes)).map_err(warn).ok()
    }

    /// Returns the stores that took the entry.
    pub(super) fn write_out<'a>(
        &self,
        write: &Write<V>,
        id: Id,
        entry: &mut [u8],
        mut sealed_for: Option<&'a Store>,
        targets: &[Target<'a>],
    ) -> Vec<Store> {
        let mut written = Vec::new();
        for &(store, replace) in targets.iter().take_while(|_| !write.is_cancelled()) {
            store.seal(entry, sealed_for.replace(store));
            if self.tolerate(store, "write", store.write(id, entry, replace)) == Some(true) {
                self.counters.bump(Count::StoreWrites);
                log!(Debug, "store {store}: wrote entry {id}, {} bytes", entry.len());
                written.push(store.clone());
            }
        }
        if write.is_cancelled() {
            for store in written.drain(..) {
                self.tolerate(&store, "remove an entry", store.remove_version(id, format::version(entry)));
            }
        }
        written
    }
}
