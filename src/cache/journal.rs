//! Which keys this run uses, for the next one to prefetch.

use std::collections::HashSet;

use crate::key::Key;
use crate::sys::fork;
use crate::sys::sync::Mutex;
use crate::tiers::ListedKey;

/// Keys past this, each counted as at least 256 bytes, are left out.
const MOST_BYTES: usize = 16 << 20;

#[derive(Default)]
struct Run {
    name: String,
    /// The child of a `fork` leaves the list to its parent.
    generation: u32,
    /// The list as the stores have it.
    stored: Vec<ListedKey>,
    /// In the order of their first lookups.
    used: Vec<ListedKey>,
    is_used: HashSet<ListedKey>,
    bytes: usize,
}

impl Run {
    fn note(&mut self, key: Key<'_>) {
        let bytes = self.bytes + key.bytes.len().max(256);
        if bytes <= MOST_BYTES
            && let Some(key) = ListedKey::new(key)
            && self.is_used.insert(key.clone())
        {
            self.used.push(key);
            self.bytes = bytes;
        }
    }
}

/// It notes nothing until it is begun.
#[derive(Default)]
pub struct Journal(Mutex<Option<Run>>);

impl Journal {
    /// False if it was begun before.
    pub fn begin(&self, name: &str) -> bool {
        let mut run = self.0.lock();
        let is_first = run.as_ref().is_none_or(|run| run.generation != fork::generation());
        if is_first {
            *run = Some(Run { name: name.into(), generation: fork::generation(), ..Run::default() });
        }
        is_first
    }

    fn with_run<R>(&self, change: impl FnOnce(&mut Run) -> R) -> Option<R> {
        self.0.lock().as_mut().filter(|run| run.generation == fork::generation()).map(change)
    }

    pub fn is_begun(&self) -> bool {
        self.with_run(|_| ()).is_some()
    }

    pub fn set_stored(&self, keys: Vec<ListedKey>) {
        self.with_run(|run| run.stored = keys);
    }

    pub fn note(&self, key: Key<'_>) {
        self.with_run(|run| run.note(key));
    }

    /// The name and the keys of the list, if it has to be written. Keys that were on it keep their order.
    pub fn take_change(&self) -> Option<(String, Vec<ListedKey>)> {
        self.with_run(|run| {
            let was_listed: HashSet<_> = run.stored.iter().collect();
            let kept = run.stored.iter().filter(|key| run.is_used.contains(key));
            let keys: Vec<_> = kept.chain(run.used.iter().filter(|key| !was_listed.contains(key))).cloned().collect();
            (!keys.is_empty() && keys != run.stored).then(|| {
                run.stored.clone_from(&keys);
                (run.name.clone(), keys)
            })
        })?
    }
}
