//! What a trie's handle and its cursors share.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::run::{Finished, Node, Run, Sequence};
use super::tree::Tree;
use crate::cache::{Cache, Owner, Value};
use crate::error::{Error, Result};
use crate::key::{Anchor, Interner, Key, KeyHasher, KeyKind, Link};
use crate::memory::{Departure, Memory, Reader, Ref, Thread};
use crate::sys::sync::Mutex;

/// A trie's counters and sizes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TrieStats {
    /// Finished sequences in the trie.
    pub fusions: u64,
    /// The limit on those.
    pub max_fusions: u64,
    /// Their records, with shared prefixes counted once.
    pub records: u64,
    /// Times that a cursor finished.
    pub lookups: u64,
    /// Times that its sequence was in the trie already.
    pub hits: u64,
}

pub struct Shared<V: Value> {
    pub cache: Cache<V>,
    pub hasher: KeyHasher,
    pub runs: Reader<Arc<Run>>,
    pub fusions: Reader<Fusion>,
    pub host_records: Interner,
    pub is_strict: bool,
    pub state: Mutex<State>,
}

pub struct Fusion {
    pub id: [u8; 8],
    pub owner: Owner,
    pub finished: Arc<Finished>,
    /// `finished` again, in the form that a key links to.
    pub anchor: Arc<dyn Anchor>,
}

impl Fusion {
    pub fn id(&self) -> u64 {
        u64::from_ne_bytes(self.id)
    }

    pub fn key(&self) -> Key<'_> {
        Key { kind: KeyKind::FUSION, owner: self.owner.id().number, bytes: &self.id, link: Link::Anchor(&self.anchor) }
    }
}

pub struct State {
    pub tree: Tree,
    /// By the node at which they end.
    pub fusions: Memory<Fusion>,
    pub by_id: BTreeMap<u64, Ref<Fusion>>,
    pub next_id: u64,
    pub max_fusions: u64,
    pub misses: u64,
}

impl State {
    pub fn remove(&mut self, fusion: &Ref<Fusion>, why: Departure) {
        self.fusions.remove_entry(fusion, why);
        self.by_id.remove(&fusion.id());
        self.tree.release(&fusion.finished.end);
    }

    pub fn stats(&self) -> TrieStats {
        let (hits, fusions) = (self.fusions.stats().hits, self.fusions.len());
        TrieStats {
            fusions,
            max_fusions: self.max_fusions,
            records: self.tree.records,
            lookups: hits + self.misses,
            hits,
        }
    }

    /// The id, the hits and the last node of each fusion, by id.
    pub fn rows(&self) -> Vec<(u64, u64, Node)> {
        let fusions = self.fusions.entries(None).into_iter();
        let mut rows: Vec<_> = fusions.map(|(fusion, hits)| (fusion.id(), hits, fusion.finished.end.node())).collect();
        rows.sort_unstable();
        rows
    }

    /// Passes over fusions that are being built, as long as there are others.
    pub fn evict_down_to<V: Value>(&mut self, count: u64, cache: &Cache<V>) {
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
    pub fn locked<R>(&self, change: impl FnOnce(&mut State) -> R) -> R {
        Thread::register();
        let mut state = self.state.lock();
        let result = change(&mut state);
        let unlinked = (state.fusions.take_unlinked(), state.tree.runs.take_unlinked());
        drop(state);
        drop(unlinked);
        result
    }

    /// Without a lock. `None` is no proof of absence.
    pub fn fusion_at(&self, node: Node) -> Option<Ref<Fusion>> {
        self.fusions.hit(self.hasher.hash(Key::from(&node.to_ne_bytes())))
    }

    pub fn find_or_add(&self, sequence: &Sequence) -> Result<Ref<Fusion>> {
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
