//! The shape of a trie: growing a branch, and pruning one. All of it runs under the trie's lock.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::run::{Node, Place, Run, Sequence};
use crate::cache::{UNLIMITED, Value};
use crate::key::{Hashed, Key, KeyHasher, KeyKind, records};
use crate::memory::{Budget, Memory, Policy, Ref};

/// A run ends once it is this long. That bounds the pruned records that it holds on to while a branch still needs it.
const RUN_SIZE: usize = 4096;

pub fn unbounded<V: Value>() -> Memory<V> {
    Memory::new(Budget { entries: UNLIMITED, bytes: UNLIMITED }, Policy::Lru)
}

/// The key of the run that leaves `node` with `record`.
pub fn edge<'a>(hasher: &KeyHasher, node: Node, record: Key<'_>, scratch: &'a mut Vec<u8>) -> Hashed<'a> {
    scratch.clear();
    scratch.extend_from_slice(&node.to_ne_bytes());
    scratch.extend_from_slice(record.bytes);
    hasher.hash(Key::new(record.kind, scratch))
}

pub struct Tree {
    hasher: KeyHasher,
    /// By `edge`. Its entries hold every run that is in the trie, so nothing here drops one.
    pub runs: Memory<Arc<Run>>,
    /// How many runs and fusions hang on each node that has any.
    forks: BTreeMap<Node, usize>,
    last_node: Node,
    pub records: u64,
    scratch: Vec<u8>,
}

impl Tree {
    pub fn new(hasher: KeyHasher) -> Self {
        Self { hasher, runs: unbounded(), forks: BTreeMap::new(), last_node: 0, records: 0, scratch: Vec::new() }
    }

    /// The longest known prefix of a sequence, with its length in records and in bytes.
    pub fn follow(&mut self, sequence: &[u8]) -> (Place, usize, usize) {
        let (mut place, mut count, mut size) = (Place::default(), 0, 0);
        for record in records::iter(sequence) {
            let ahead = place.run.as_ref().and_then(|run| run.live_records(place.offset));
            if ahead.and_then(|ahead| records::size_at_start(ahead, record)).is_none() {
                let key = edge(&self.hasher, place.node(), record, &mut self.scratch);
                let Some(run) = self.runs.peek(key) else { break };
                place = Place { run: Some(Arc::clone(&run)), offset: 0 };
            }
            place.offset += records::size_of(record);
            (count, size) = (count + 1, size + records::size_of(record));
        }
        (place, count, size)
    }

    /// Adds what `follow` did not find, and holds the whole sequence until `release` is called with the result.
    pub fn grow(&mut self, mut place: Place, sequence: &Sequence, known_size: usize) -> Place {
        let (known, mut rest) = sequence.records.split_at(known_size);
        let is_host = |record: &Key<'_>| record.kind == KeyKind::HOST;
        let mut host_records = sequence.host_records.iter().skip(records::iter(known).filter(is_host).count());
        while let Some(first) = records::iter(rest).next() {
            let mut size = records::size_of(first);
            self.records += 1;
            for record in records::iter(&rest[size..]) {
                if is_host(&first) || is_host(&record) || size + records::size_of(record) > RUN_SIZE {
                    break;
                }
                size += records::size_of(record);
                self.records += 1;
            }
            self.hold(&place);
            let key = edge(&self.hasher, place.node(), first, &mut self.scratch);
            let run = Arc::new(Run {
                parent: place,
                base: self.last_node,
                records: rest[..size].into(),
                host_record: is_host(&first).then(|| host_records.next().cloned()).flatten(),
                live: AtomicUsize::new(size),
            });
            self.runs.insert(&Ref::internal(key, Arc::clone(&run)), 0);
            self.last_node += size as Node;
            (place, rest) = (Place { run: Some(run), offset: size }, &rest[size..]);
        }
        self.hold(&place);
        place
    }

    fn hold(&mut self, place: &Place) {
        *self.forks.entry(place.node()).or_default() += 1;
    }

    /// Prunes the records that only this sequence needed.
    pub fn release(&mut self, mut place: &Place) {
        loop {
            if let Some(count @ 2..) = self.forks.remove(&place.node()) {
                self.forks.insert(place.node(), count - 1);
            }
            let Some(run) = &place.run else { return };
            let last_fork = self.forks.range(run.base + 1..=run.base + run.records.len() as Node).next_back();
            let live = last_fork.map_or(0, |(node, _)| (node - run.base) as usize);
            self.records -= records::iter(run.live_records(live).unwrap_or_default()).count() as u64;
            run.live.store(live, Relaxed);
            let Some(first) = records::iter(&run.records).next().filter(|_| live == 0) else { return };
            self.runs.remove(edge(&self.hasher, run.parent.node(), first, &mut self.scratch));
            place = &run.parent;
        }
    }
}
