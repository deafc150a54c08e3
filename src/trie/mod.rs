//! A trie that turns a sequence of records into a key of a cache.
//!
//! A cursor walks what is known without a lock or a shared write, and keeps the rest to itself until it finishes. A
//! finished sequence, a *fusion*, owns its entry in the cache, so the entry goes when the fusion does.

mod cursor;
mod report;
mod run;
mod shared;
mod tree;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use cursor::Cursor;
pub use shared::TrieStats;
use shared::{Shared, State};
use tree::Tree;

use crate::cache::{Cache, Format, Request, Value};
use crate::error::{Error, Result};
use crate::key::{Interner, KeyHasher};
use crate::memory::{Departure, Ref};
use crate::sys::sync::Mutex;

/// The settings of a trie. Start from `TrieOptions::default()`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TrieOptions {
    /// The most finished sequences; 16,384 by default, and at least 1. Their values count in the cache's budget too.
    pub max_fusions: u64,
    /// Refuse a new sequence when full, rather than evict the least recently used one.
    pub strict: bool,
}

impl Default for TrieOptions {
    fn default() -> Self {
        Self { max_fusions: 16_384, strict: false }
    }
}

/// Keys for a cache from sequences of records, which any number of [`Cursor`]s give one at a time.
pub struct Trie<V: Value>(Arc<Shared<V>>);

fn check_limit(max_fusions: u64) -> Result<u64> {
    Some(max_fusions)
        .filter(|&limit| limit > 0)
        .ok_or_else(|| Error::invalid("max_fusions is 0: it must be at least 1"))
}

impl<V: Value> Trie<V> {
    /// An empty trie, whose values live in `cache` and its stores.
    pub fn new(cache: &Cache<V>, options: TrieOptions) -> Result<Self> {
        let (hasher, max_fusions) = (KeyHasher::new(), check_limit(options.max_fusions)?);
        let (tree, fusions) = (Tree::new(hasher.clone()), tree::unbounded());
        Ok(Self(Arc::new(Shared {
            cache: cache.share(),
            hasher,
            runs: tree.runs.reader(),
            fusions: fusions.reader(),
            host_records: Interner::default(),
            is_strict: options.strict,
            state: Mutex::new(State { tree, fusions, by_id: BTreeMap::new(), next_id: 0, max_fusions, misses: 0 }),
        })))
    }

    /// A cursor at the root.
    pub fn cursor(&self) -> Cursor<V> {
        Cursor::new(Arc::clone(&self.0))
    }

    /// The value of a fusion, as [`Cache::get`] finds it. `None` also if there is no such fusion any more.
    pub fn get(&self, id: u64, request: &Request<'_>) -> Result<Option<Ref<V>>> {
        let fusion = self.0.locked(|state| state.fusions.get(Ref::hashed_key(state.by_id.get(&id)?)));
        fusion.map_or(Ok(None), |fusion| self.0.cache.get(fusion.key(), request))
    }

    /// Changes the limit, and evicts at once to meet it. A strict trie refuses a limit below its count instead.
    pub fn set_max_fusions(&self, max_fusions: u64) -> Result<()> {
        self.0.locked(|state| {
            let count = state.fusions.len();
            if check_limit(max_fusions)? < count && self.0.is_strict {
                return Err(Error::limit(format!(
                    "max_fusions {max_fusions} is below the {count} fusions of a strict trie"
                )));
            }
            state.max_fusions = max_fusions;
            state.evict_down_to(max_fusions, &self.0.cache);
            Ok(())
        })
    }

    /// Empties the trie and zeroes its counters. The limit stays, ids go on counting, and stores keep their entries.
    pub fn reset(&self) {
        self.0.locked(|state| {
            std::mem::take(&mut state.by_id).values().for_each(|fusion| state.remove(fusion, Departure::Cleared));
            state.fusions.reset_stats();
            state.misses = 0;
        });
    }

    /// The counters and sizes.
    pub fn stats(&self) -> TrieStats {
        self.0.locked(|state| state.stats())
    }

    /// The counters, and the hits of each fusion. Its first visit is no hit.
    pub fn report(&self, format: Format) -> String {
        report::counters(&self.0, format)
    }

    /// Each record on a line, after its position. Branches are indented under the record that they follow.
    pub fn dump(&self) -> String {
        report::records(&self.0)
    }
}
