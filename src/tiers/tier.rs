//! A store as one cache uses it: a failure is counted, and goes no further.

use std::collections::BTreeMap;
use std::io;

use crate::counter::{Counter, Reading};
use crate::deadline::Deadline;
use crate::store::{Backend, Id, Store};
use crate::sys::sync::Mutex;

pub struct Tier {
    pub store: Store,
    pub counters: Counters,
    /// The keys whose entries a refresh could neither see nor remove, each with the version of the last such refresh.
    /// The next read rejects whatever it finds.
    pub(super) outdated: Mutex<BTreeMap<Id, u64>>,
}

#[derive(Default)]
pub struct Counters {
    pub hits: Counter,
    pub misses: Counter,
    pub writes: Counter,
    pub errors: Counter,
    pub rejections: Counter,
    pub bytes_read: Counter,
    pub bytes_written: Counter,
}

/// What one cache has done with one of its stores.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StoreStats {
    /// Its location, without any password.
    pub location: String,
    /// Entries that were loaded from it, for a lookup or a prefetch.
    pub hits: u64,
    /// Lookups and prefetches that it answered, without an entry that could be used.
    pub misses: u64,
    /// Entries written to it.
    pub writes: u64,
    /// Operations that failed.
    pub errors: u64,
    /// Entries that were damaged, or that the host rejected.
    pub rejections: u64,
    /// The size, as stored, of the sound entries that were read.
    pub bytes_read: u64,
    /// That of the entries that were written.
    pub bytes_written: u64,
}

impl Tier {
    pub fn new(store: &Store) -> Self {
        Self { store: store.clone(), counters: Counters::default(), outdated: Mutex::default() }
    }

    pub fn stats(&self, read: Reading) -> StoreStats {
        StoreStats {
            location: self.store.to_string(),
            hits: read(&self.counters.hits),
            misses: read(&self.counters.misses),
            writes: read(&self.counters.writes),
            errors: read(&self.counters.errors),
            rejections: read(&self.counters.rejections),
            bytes_read: read(&self.counters.bytes_read),
            bytes_written: read(&self.counters.bytes_written),
        }
    }

    /// `None` after a failure, which is counted and warned of unless the caller had given up.
    pub fn tolerate<T>(&self, action: &str, deadline: Deadline<'_>, result: io::Result<T>) -> Option<T> {
        if let Err(error) = &result
            && deadline.check().is_ok()
        {
            self.counters.errors.bump();
            self.store.warn_of_failure(action, error);
        }
        result.ok()
    }

    /// Tolerates the failure of a request to the backend.
    pub fn ask<T>(
        &self,
        action: &str,
        deadline: Deadline<'_>,
        request: impl FnOnce(&dyn Backend) -> io::Result<T>,
    ) -> Option<T> {
        self.tolerate(action, deadline, self.store.backend().and_then(request))
    }

    /// Spares an entry that has taken that version's place. False after a failure.
    pub fn remove_version(&self, id: Id, version: u64, deadline: Deadline<'_>) -> bool {
        self.ask("remove an entry", deadline, |backend| backend.remove_version(id, version, deadline)).is_some()
    }
}
