//! A walk through a trie.

use std::sync::Arc;

use super::run::{Node, Place, Run, Sequence};
use super::shared::Shared;
use super::tree::edge;
use crate::cache::{Acquired, Request, Value};
use crate::error::{Error, Result};
use crate::key::{Interned, Key, KeyKind, Link, records};
use crate::log::log;
use crate::memory::Ref;

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Known,
    /// Past the known prefix.
    New,
    Finished,
}

/// Takes a sequence one record at a time. The trie changes only when it is finished, so dropping it leaves nothing behind.
pub struct Cursor<V: Value> {
    /// With `offset`, the known prefix. `None` at the root.
    run: Option<Ref<Arc<Run>>>,
    offset: usize,
    phase: Phase,
    /// The records after the known prefix.
    new: Sequence,
    scratch: Vec<u8>,
    trie: Arc<Shared<V>>,
}

impl<V: Value> Cursor<V> {
    pub(super) fn new(trie: Arc<Shared<V>>) -> Self {
        Self { run: None, offset: 0, phase: Phase::Known, new: Sequence::default(), scratch: Vec::new(), trie }
    }

    /// Goes back to the root, for another sequence.
    pub fn reset(&mut self) {
        (self.run, self.offset, self.phase) = (None, 0, Phase::Known);
        self.new.records.clear();
        self.new.host_records.clear();
    }

    fn node(&self) -> Node {
        self.run.as_ref().map_or(0, |run| run.base + self.offset as Node)
    }

    /// The size of the next record of the run, if it is this one.
    #[inline(always)]
    fn size_ahead(&self, record: Key<'_>) -> Option<usize> {
        records::size_at_start(
            self.run.as_ref().filter(|_| self.phase == Phase::Known)?.live_records(self.offset)?,
            record,
        )
    }

    /// The step along a run, which most are. It cannot panic.
    #[inline(always)]
    pub(crate) fn quick_step(&mut self, record: Key<'_>) -> bool {
        self.size_ahead(record).map(|size| self.offset += size).is_some()
    }

    /// Takes a record, which is raw, built or a host key, and says whether the prefix so far is known. After an error the
    /// cursor is where it was.
    pub fn step<'k>(&mut self, record: impl Into<Key<'k>>) -> Result<bool> {
        let given = record.into().unpacked()?;
        let (number, interned) = self.intern(given, true)?;
        let record = if interned.is_some() { Key::new(KeyKind::HOST, &number) } else { given };
        if self.quick_step(record) {
            return Ok(true);
        }
        if let Some(run) = self.branch(record) {
            (self.run, self.offset) = (Some(run), records::size_of(record));
            return Ok(true);
        }
        self.phase = Phase::New;
        self.new.push(record, interned);
        log!(Debug, "trie: new record {}", given.brief());
        Ok(false)
    }

    /// What [`Self::step`] would say. The cursor does not move.
    pub fn peek<'k>(&mut self, record: impl Into<Key<'k>>) -> Result<bool> {
        let given = record.into().unpacked()?;
        let (number, _interned) = self.intern(given, false)?;
        let record = if given.kind == KeyKind::HOST { Key::new(KeyKind::HOST, &number) } else { given };
        Ok(self.size_ahead(record).is_some() || self.branch(record).is_some())
    }

    /// Checks a record. That of the host gets a number, which is 0 if it is not in use and `may_add` is not set.
    fn intern(&self, record: Key<'_>, may_add: bool) -> Result<([u8; 8], Option<Arc<Interned>>)> {
        if self.phase == Phase::Finished {
            return Err(Error::invalid("the cursor has finished its sequence: reset it to start another"));
        }
        Key::check_size(record.bytes.len())?;
        let interned = match (record.link, record.kind) {
            (Link::Host(object), _) => self.trie.host_records.find(object, 0, may_add)?,
            (Link::None, KeyKind::RAW | KeyKind::BUILT) => None,
            _ => {
                return Err(Error::invalid(
                    "a record is raw bytes, a host key, or a built key without a tensor's state",
                ));
            }
        };
        Ok((interned.as_ref().map_or(0, |interned| interned.number).to_ne_bytes(), interned))
    }

    /// The run that leaves the known prefix with this record.
    fn branch(&mut self, record: Key<'_>) -> Option<Ref<Arc<Run>>> {
        if self.phase != Phase::Known {
            return None;
        }
        let key = edge(&self.trie.hasher, self.node(), record, &mut self.scratch);
        self.trie.runs.hit(key).or_else(|| self.trie.locked(|state| state.tree.runs.hit(key)))
    }

    /// Finishes the sequence, and returns its id and what [`Cache::acquire`](crate::Cache::acquire) does for it. This may
    /// be repeated, for instance after a timeout.
    pub fn acquire(&mut self, request: &Request<'_>) -> Result<(u64, Acquired<V>)> {
        let known = self.new.records.is_empty().then(|| self.trie.fusion_at(self.node())).flatten();
        let fusion = known.map_or_else(|| self.trie.find_or_add(&self.sequence()), Ok)?;
        self.phase = Phase::Finished;
        Ok((fusion.id(), self.trie.cache.acquire(fusion.key(), request)?))
    }

    /// From the root, since the known prefix may have been pruned since it was walked.
    fn sequence(&self) -> Sequence {
        let mut sequence = Place { run: self.run.as_deref().cloned(), offset: self.offset }.sequence();
        sequence.records.extend_from_slice(&self.new.records);
        sequence.host_records.extend_from_slice(&self.new.host_records);
        sequence
    }
}
