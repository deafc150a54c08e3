//! A trie that turns a sequence of records into a key of a cache.
//!
//! A cursor walks what is known without a lock or a shared write, and keeps the rest to itself until it finishes. A
//! finished sequence, a *fusion*, owns its entry in the cache, so the entry goes when the fusion does.

mod cursor;
mod report;
mod run;
mod tree;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use cursor::Cursor;
pub use report::TrieStats;
use run::{Finished, Node, Run, Sequence};
use tree::Tree;

use crate::cache::{Cache, Owner, Request, Value};
use crate::error::{Error, Result};
use crate::key::{Anchor, Interner, Key, KeyHasher, KeyKind, Link};
use crate::memory::{Departure, Memory, Reader, Ref, Thread};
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

struct Shared<V: Value> {
    cache: Cache<V>,
    hasher: KeyHasher,
    runs: Reader<Arc<Run>>,
    fusions: Reader<Fusion>,
    host_records: Interner,
    is_strict: bool,
    state: Mutex<State>,
}

struct Fusion {
    id: [u8; 8],
    owner: Owner,
    finished: Arc<Finished>,
    /// `finished` again, in the form that a key links to.
    anchor: Arc<dyn Anchor>,
}

impl Fusion {
    fn id(&self) -> u64 {
        u64::from_ne_bytes(self.id)
    }

    fn key(&self) -> Key<'_> {
        Key { kind: KeyKind::FUSION, owner: self.owner.id().number, bytes: &self.id, link: Link::Anchor(&self.anchor) }
    }
}

struct State {
    tree: Tree,
    /// By the node at which they end.
    fusions: Memory<Fusion>,
    by_id: BTreeMap<u64, Ref<Fusion>>,
    next_id: u64,
    max_fusions: u64,
    misses: u64,
}

impl State {
    fn remove(&mut self, fusion: &Ref<Fusion>, why: Departure) {
        self.fusions.remove_entry(fusion, why);
        self.by_id.remove(&fusion.id());
        self.tree.release(&fusion.finished.end);
    }

    /// Passes over fusions that are being built, as long as there are others.
    fn evict_down_to<V: Value>(&mut self, count: u64, cache: &Cache<V>) {
        let mut reprieves = self.fusions.len();
        while self.fusions.len() > count
            && let Some(victim) = self.fusions.next_victim()
        {
            if reprieves > 0 && cache.is_in_flight(victim.key()) {
                self.fusions.get(Ref::hashed_key(&victim));
                reprieves -= 1;
            } else {
                self.remove(&victim, Departure::Evicted);
            }
        }
    }
}

impl<V: Value> Shared<V> {
    /// The only way to the state. Runs and fusions that leave in `change` are dropped after the lock.
    fn locked<R>(&self, change: impl FnOnce(&mut State) -> R) -> R {
        Thread::register();
        let mut state = self.state.lock();
        let result = change(&mut state);
        let unlinked = (state.fusions.take_unlinked(), state.tree.runs.take_unlinked());
        drop(state);
        drop(unlinked);
        result
    }

    /// Without a lock. `None` is no proof of absence.
    fn fusion_at(&self, node: Node) -> Option<Ref<Fusion>> {
        self.fusions.hit(self.hasher.hash(Key::from(&node.to_ne_bytes())))
    }

    fn find_or_add(&self, sequence: &Sequence) -> Result<Ref<Fusion>> {
        self.locked(|state| {
            let (place, known, known_size) = state.tree.follow(&sequence.records);
            if known_size == sequence.records.len()
                && let Some(fusion) = state.fusions.hit(self.hasher.hash(Key::from(&place.node().to_ne_bytes())))
            {
                return Ok(fusion);
            }
            state.misses += 1;
            if self.is_strict && state.fusions.len() >= state.max_fusions {
                let limit = state.max_fusions;
                return Err(Error::limit(format!("the trie is full: raise max_fusions from {limit}, or reset it")));
            }
            // First, so that the eviction spares the prefix that is shared.
            let finished = Arc::new(Finished::new(state.tree.grow(place, sequence, known_size), sequence, known));
            state.evict_down_to(state.max_fusions - 1, &self.cache);
            let (id, node) = (state.next_id, finished.end.node().to_ne_bytes());
            let (owner, anchor) = (self.cache.new_owner(None), Arc::clone(&finished) as _);
            let fusion = Fusion { id: id.to_ne_bytes(), owner, finished, anchor };
            let fusion = Ref::internal(self.hasher.hash(Key::from(&node)), fusion);
            state.next_id += 1;
            state.fusions.insert(&fusion, 0);
            state.by_id.insert(id, fusion.clone());
            Ok(fusion)
        })
    }
}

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
}
