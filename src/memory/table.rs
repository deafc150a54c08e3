//! A hash table of entries with one writer at a time and any number of readers, who take no lock.
//!
//! A bucket is 0, or an entry's address with a *tag*: some bits of its hash, and whether it is *used*. Collisions probe
//! linearly. An entry is *linked* while a bucket holds it, and the writer empties every such bucket before it gives the
//! entry up. A reader may see buckets stale or half moved. So it can miss an entry that is there, and must then ask again
//! under the writer's lock, but what it finds is always right.
//!
//! An entry starts unused, and its first hit marks it before pinning it. The writer takes a word out of a bucket only by
//! exchange, so it misses no mark. No thread has a pin or a record of an unused entry, and none is disturbed when it goes.
//!
//! A linked entry also has a small *index* that never changes, by which the rest of `memory` refers to it.

use std::marker::PhantomData;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use super::entry::{Borrowed, Counted, Entry, Ref, Unlinked};
use super::pins::{HazardPointer, Pin, Thread};
use super::segments::{Position, Segments};
use crate::key::{Hashed, Key};
use crate::sys::sync::{AtomicPtr, AtomicUsize};
use crate::sys::{cold, pages};

type Bucket = AtomicUsize;

/// Brings an address's bits from 48 up to the bottom. Linux leaves those zero unless it is asked for more address space.
const ROTATION: u32 = 16;
/// An entry behind another with its tag is found only by the slow path. ARM's memory tags take the top byte of an address.
const TAG_BITS: u32 = if cfg!(target_arch = "x86_64") { 16 } else { 8 };
const TAG_MASK: usize = (1 << TAG_BITS) - 1;
const USED: usize = 1;

/// That of a used entry, and so never 0.
#[inline]
fn tag(hash: u32) -> usize {
    (hash >> (u32::BITS - TAG_BITS)) as usize | USED
}

fn unused_word<V>(entry: &Ref<V>) -> usize {
    let untagged = entry.address().expose_provenance().rotate_left(ROTATION);
    assert_eq!(untagged & TAG_MASK, 0, "an entry was allocated above 256 TiB, or with a tag in its address");
    untagged | tag(entry.entry().hash) & !USED
}

fn is_used(word: usize) -> bool {
    word & USED != 0
}

#[inline]
fn entry_in<V>(word: usize) -> *mut Entry<V> {
    ptr::with_exposed_provenance_mut((word & !TAG_MASK).rotate_right(ROTATION))
}

/// The buckets in use, whose number is a power of two.
#[derive(Clone, Copy)]
struct Buckets<'a>(&'a [Bucket]);

impl<'a> Buckets<'a> {
    #[inline]
    fn at(self, position: usize) -> &'a Bucket {
        // SAFETY: the slice is never empty, and the mask is below its length.
        unsafe { self.0.get_unchecked(position & (self.0.len() - 1)) }
    }

    /// The positions and contents of the buckets from the one for `hash` up to the next empty one.
    fn run(self, hash: u32) -> impl Iterator<Item = (usize, usize)> {
        let positions = (0..self.0.len()).map(move |step| (hash as usize).wrapping_add(step));
        positions.map(move |position| (position, self.at(position).load(Acquire))).take_while(|(_, word)| *word != 0)
    }

    /// Those of the run that may hold an entry with this hash.
    fn candidates(self, hash: u32) -> impl Iterator<Item = (usize, usize)> {
        self.run(hash).filter(move |&(_, word)| word & TAG_MASK | USED == tag(hash))
    }

    /// The position and contents of the bucket that holds this very entry.
    #[inline]
    fn holding<V>(self, entry: &Ref<V>) -> Option<(usize, usize)> {
        self.run(entry.entry().hash).find(|&(_, word)| entry_in(word) == entry.address())
    }

    fn add(self, hash: u32, word: usize) {
        self.at((hash as usize).wrapping_add(self.run(hash).count())).store(word, Release);
    }
}

/// A quick lookup that fails may leave a pin to its caller. Releasing it may make a call, for which every hit would have
/// to save registers.
pub type Attempt<V> = Result<Ref<V>, Option<Pin>>;

/// The readers' side.
pub struct Table<V> {
    /// The segment in use. Its length is stored after its start and only grows, so any pair that is read is in bounds.
    start: AtomicPtr<Bucket>,
    mask: AtomicUsize,
    /// Outgrown segments stay mapped for late readers, but are emptied and lose their pages.
    segments: Segments<Bucket>,
    shares: PhantomData<Ref<V>>,
}

impl<V> Table<V> {
    #[inline]
    fn buckets(&self) -> Buckets<'_> {
        let mask = self.mask.load(Acquire);
        // SAFETY: see `start`. Segments live as long as `self`.
        Buckets(unsafe { std::slice::from_raw_parts(self.start.load(Acquire), mask + 1) })
    }

    /// Tries only the first used entry with the key's tag, and does not wrap around the table's end.
    #[inline(always)]
    pub fn quick_find(&self, thread: &'static Thread, Hashed { key, hash }: Hashed<'_>) -> Attempt<V> {
        let mask = self.mask.load(Acquire);
        let mut next = self.start.load(Acquire).wrapping_add(hash as usize & mask);
        loop {
            // SAFETY: see `start`. The walk ends at a zero, and the segment is terminated by one.
            let bucket = unsafe { &*next };
            let word = bucket.load(Relaxed);
            if word & TAG_MASK == tag(hash) {
                let slot = thread.spare_slot().ok_or(None)?;
                return Self::pin(slot, bucket, word, Some(key)).map_err(Some);
            }
            cold();
            // loom's segments are not terminated.
            if word == 0 || cfg!(loom) {
                return Err(None);
            }
            next = next.wrapping_add(1);
        }
    }

    /// The first entry with this hash that `wanted` accepts. `wanted` runs under no lock.
    pub fn find(&self, thread: &'static Thread, hash: u32, mut wanted: impl FnMut(&Ref<V>) -> bool) -> Option<Ref<V>> {
        let buckets = self.buckets();
        let hold = |(position, word)| {
            let (bucket, used) = (buckets.at(position), word | USED);
            if word != used {
                // If this fails, `pin` finds out whether another thread did it.
                _ = bucket.compare_exchange(word, used, Relaxed, Relaxed);
            }
            let pin = |slot| Self::pin(slot, bucket, used, None).ok();
            match thread.spare_slot() {
                Some(slot) => pin(slot),
                None => pin(thread.last_slot()?).as_ref().cloned(),
            }
        };
        buckets.candidates(hash).filter_map(hold).find(|entry| entry.entry().hash == hash && wanted(entry))
    }

    /// The entry in `word`, if the bucket still holds that, and if it has the key that may be given.
    #[inline(always)]
    fn pin(slot: &'static HazardPointer, bucket: &Bucket, word: usize, key: Option<Key<'_>>) -> Result<Ref<V>, Pin> {
        let entry = entry_in::<V>(word);
        // The end of the header and the key arrive while the pin waits for earlier stores.
        pages::prefetch(entry.wrapping_add(1).wrapping_byte_sub(32));
        pages::prefetch(entry.wrapping_add(1));
        let pin = slot.pin(entry.cast());
        // SAFETY: the word is not 0. Its entry is read only if it was still linked, and used, after the slot pinned it.
        unsafe {
            let entry = NonNull::new_unchecked(entry);
            if bucket.load(SeqCst) != word {
                cold();
                return Err(pin);
            }
            if let Some(key) = key
                && !Ref::has_key(&Borrowed::new(entry), key)
            {
                cold();
                return Err(pin);
            }
            Ok(Ref::from_parts(entry, Some(pin.into_slot())))
        }
    }
}

/// The writer's side.
pub struct TableWriter<V: Send + Sync + 'static> {
    table: Arc<Table<V>>,
    segment: usize,
    /// By index: a count of each linked entry.
    entries: Vec<Option<Counted<V>>>,
    len: usize,
    unlinked: Unlinked<V>,
}

impl<V: Send + Sync + 'static> TableWriter<V> {
    pub fn new() -> Self {
        let segments = Segments::<Bucket>::default();
        let mask = AtomicUsize::new(segments.make_segment(0).len() - 1);
        let start = AtomicPtr::new(segments.terminated_start(0));
        let table = Arc::new(Table { start, mask, segments, shares: PhantomData });
        Self { table, segment: 0, entries: Vec::new(), len: 0, unlinked: Unlinked::default() }
    }

    pub fn table(&self) -> &Arc<Table<V>> {
        &self.table
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// The entry at `index`, if there is one.
    pub fn get(&self, index: u32) -> Option<Borrowed<'_, V>> {
        self.entries.get(index as usize)?.as_ref().map(Counted::borrow)
    }

    /// The entry in a bucket that this writer has just read.
    fn linked(&self, word: usize) -> Borrowed<'_, V> {
        // SAFETY: `entries` has a count of every linked entry, and keeps it while `self` is borrowed.
        unsafe { Borrowed::new(NonNull::new_unchecked(entry_in(word))) }
    }

    /// Unlike a reader, this never misses an entry that is there.
    #[inline]
    pub fn index_of(&self, key: Hashed<'_>) -> Option<u32> {
        // Most new keys end here.
        if self.table.buckets().at(key.hash as usize).load(Relaxed) == 0 { None } else { self.search(key) }
    }

    fn search(&self, Hashed { key, hash }: Hashed<'_>) -> Option<u32> {
        let mut candidates = self.table.buckets().candidates(hash).map(|(_, word)| self.linked(word));
        Ref::index(&*candidates.find(|entry| entry.entry().hash == hash && Ref::key(entry) == key)?)
    }

    pub fn iter(&self) -> impl Iterator<Item = (u32, Borrowed<'_, V>)> {
        (0..self.entries.len() as u32).filter_map(|index| Some((index, self.get(index)?)))
    }

    /// Links `entry` at `index`, which must be vacant. An entry is linked once in its life.
    pub fn link(&mut self, index: u32, entry: &Ref<V>) {
        self.make_room();
        if self.entries.len() <= index as usize {
            self.entries.resize_with(index as usize + 1, || None);
        }
        assert!(self.get(index).is_none(), "index {index} is taken");
        let word = unused_word(entry);
        self.entries[index as usize] = Some(Counted::new(entry));
        entry.entry().position.set(Position::new(index));
        self.table.buckets().add(entry.entry().hash, word);
        self.len += 1;
    }

    /// Does nothing to an entry that is not linked here.
    pub fn mark_used(&self, entry: &Ref<V>) {
        let buckets = self.table.buckets();
        if let Some((position, word)) = buckets.holding(entry).filter(|&(_, word)| !is_used(word)) {
            buckets.at(position).store(word | USED, Release);
        }
    }

    /// `None` if there is no entry at `index`.
    #[inline]
    pub fn is_used(&self, index: u32) -> Option<bool> {
        self.table.buckets().holding(&*self.get(index)?).map(|(_, word)| is_used(word))
    }

    /// Every probe past the first is a mispredicted branch, so small tables, where memory is no concern, stay sparser.
    fn make_room(&mut self) {
        let old = self.table.buckets().0;
        let spread = if cfg!(loom) || old.len() >= 1 << 17 { 2 } else { 8 };
        if (self.len + 1) * spread > old.len() {
            self.segment += 1;
            let new = self.table.segments.make_segment(self.segment);
            pages::prefer_huge(new);
            // All as used, since readers may be marking the old buckets.
            self.iter().for_each(|(_, entry)| Buckets(new).add(entry.entry().hash, unused_word(&entry) | USED));
            self.table.start.store(self.table.segments.terminated_start(self.segment), Release);
            self.table.mask.store(new.len() - 1, Release);
            old.iter().filter(|bucket| bucket.load(Relaxed) != 0).for_each(|bucket| _ = bucket.swap(0, Release));
            pages::discard(old);
        }
    }

    /// Moves the entry at `index`, if there is one, to those that `take_unlinked` returns. Says whether it was used.
    pub fn unlink(&mut self, index: u32) -> Option<bool> {
        let entry = self.entries.get_mut(index as usize)?.take()?;
        let was_used = is_used(self.take_word_of(&entry.borrow()));
        entry.borrow().entry().position.set(Position::NOWHERE);
        self.unlinked.push(entry, was_used);
        self.len -= 1;
        Some(was_used)
    }

    /// Closes the gap by moving later buckets of the run back, so that there are no tombstones.
    fn take_word_of(&self, entry: &Ref<V>) -> usize {
        let buckets = self.table.buckets();
        let mask = buckets.0.len() - 1;
        let mut rest = buckets.run(entry.entry().hash);
        let (mut gap, _) = rest.find(|&(_, word)| entry_in(word) == entry.address()).expect("it is linked");
        let taken = buckets.at(gap).swap(0, Relaxed);
        for (position, word) in rest {
            let home = self.linked(word).entry().hash as usize;
            if position.wrapping_sub(home) & mask >= position.wrapping_sub(gap) & mask {
                buckets.at(gap).store(buckets.at(position).swap(0, Relaxed), Release);
                gap = position;
            }
        }
        taken
    }

    pub fn take_unlinked(&mut self) -> Unlinked<V> {
        std::mem::take(&mut self.unlinked)
    }
}

impl<V: Send + Sync + 'static> Drop for TableWriter<V> {
    fn drop(&mut self) {
        (0..self.entries.len() as u32).for_each(|index| _ = self.unlink(index));
    }
}
