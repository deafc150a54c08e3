//! A store as one cache uses it: a failure is counted, and goes no further.

use std::io;

use crate::counter::Counter;
use crate::deadline::Deadline;
use crate::store::{Backend, Id, Store};

pub struct Tier {
    pub store: Store,
    pub counters: Counters,
}

#[derive(Default)]
pub struct Counters {
    pub writes: Counter,
    pub errors: Counter,
    pub rejections: Counter,
}

impl Tier {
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
