//! Runs: stretches of records that were added together. A branch may leave a run anywhere, so none is ever split.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::key::{Anchor, Interned, Key, Link, MAX_KEY_SIZE, records};

/// Names a prefix, and is never used for another. The root is 0.
pub type Node = u64;

pub struct Run {
    /// Where it branches off.
    pub parent: Place,
    /// The node that ends at an offset is this plus the offset.
    pub base: Node,
    pub records: Box<[u8]>,
    /// A host record has a run to itself.
    pub host_record: Option<Arc<dyn Anchor>>,
    /// How much of `records` is still in the trie. It only shrinks.
    pub live: AtomicUsize,
}

impl Run {
    /// `None` if the trie has been pruned to before `offset`.
    #[inline]
    pub fn live_records(&self, offset: usize) -> Option<&[u8]> {
        self.records.get(offset..self.live.load(Relaxed))
    }

    /// One of its records, with its object if it is the host's.
    pub fn linked<'a>(&'a self, record: Key<'a>) -> Key<'a> {
        Key { link: self.host_record.as_ref().map_or(Link::None, Link::Anchor), ..record }
    }
}

/// In a loop, since a chain may be a million runs long.
impl Drop for Run {
    fn drop(&mut self) {
        let mut next = self.parent.run.take();
        while let Some(mut run) = next.and_then(Arc::into_inner) {
            next = run.parent.run.take();
        }
    }
}

/// A prefix. It keeps its records alive, even after they have left the trie.
#[derive(Clone, Default)]
pub struct Place {
    /// `None` at the root.
    pub run: Option<Arc<Run>>,
    pub offset: usize,
}

impl Place {
    pub fn node(&self) -> Node {
        self.run.as_ref().map_or(0, |run| run.base + self.offset as Node)
    }

    /// Its runs from the last to the first, each with the part of it that is used.
    fn runs(&self) -> impl Iterator<Item = (&Run, &[u8])> {
        let places = std::iter::successors(Some(self), |place| place.run.as_ref().map(|run| &run.parent));
        places.filter_map(|place| place.run.as_deref().map(|run| (run, &run.records[..place.offset])))
    }

    pub fn sequence(&self) -> Sequence {
        let mut sequence = Sequence::default();
        for (run, records) in self.runs().collect::<Vec<_>>().into_iter().rev() {
            sequence.records.extend_from_slice(records);
            sequence.host_records.extend(run.host_record.clone());
        }
        sequence
    }
}

/// Records that are in no trie. Dropping them may run host code.
#[derive(Default)]
pub struct Sequence {
    pub records: Vec<u8>,
    /// What each host record among them stands for, in order.
    pub host_records: Vec<Arc<dyn Anchor>>,
}

impl Sequence {
    pub fn push(&mut self, record: Key<'_>, host_record: Option<Arc<Interned>>) {
        records::push(&mut self.records, record);
        self.host_records.extend(host_record.map(|interned| interned as _));
    }
}

/// A finished sequence, as the anchor of its key in the cache.
pub struct Finished {
    pub end: Place,
    is_storable: bool,
    length: usize,
    /// How many of its records were a known prefix when it was added.
    known: usize,
}

impl Finished {
    pub fn new(end: Place, sequence: &Sequence, known: usize) -> Self {
        let is_storable = sequence.host_records.is_empty() && sequence.records.len() <= MAX_KEY_SIZE;
        Self { end, is_storable, length: records::iter(&sequence.records).count(), known }
    }
}

impl Anchor for Finished {
    fn is_storable(&self) -> bool {
        self.is_storable
    }

    fn records(&self) -> Vec<u8> {
        self.end.sequence().records
    }

    fn novelty(&self) -> Option<String> {
        let (sequence, Self { known, length, .. }) = (self.end.sequence(), self);
        Some(match records::iter(&sequence.records).nth(*known) {
            Some(record) if sequence.host_records.is_empty() => {
                format!("record {known} is the first that differs: {}", record.brief())
            }
            Some(_) => format!("record {known} is the first that differs"),
            None => format!("record {length} is the first that differs: the sequence ends there"),
        })
    }
}
