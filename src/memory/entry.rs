//! An entry, which is one allocation for a value and its key, and the two ways to hold one: a count or a pin.

use std::alloc::{self, Layout};
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use smallvec::SmallVec;

use super::pins::{self, HazardPointer};
use super::segments::AtomicPosition;
use crate::dependencies::Dependencies;
use crate::error::{Error, Result};
use crate::key::{Anchor, Hashed, Key, Shape, same_bytes};
use crate::sys::sync::{AtomicU32, AtomicU64};

/// An entry with this many counts is never freed, since more could wrap around.
const IMMORTAL: u32 = 1 << 31;

/// The key's bytes follow this header. What a hit reads comes last, next to them.
#[repr(C, align(16))]
pub struct Entry<V> {
    counts: AtomicU32,
    pub(super) hash: u32,
    /// Changed only under the cache's lock.
    pub(super) weight: AtomicU64,
    extras: Option<Box<Extras>>,
    value: V,
    /// Its index, while it is linked.
    pub(super) position: AtomicPosition,
    /// Set under the cache's lock, and never cleared.
    pub(super) has_alias: AtomicBool,
    pub(super) cost_ns: f64,
    shape: Shape,
}

/// What most entries do without.
struct Extras {
    version: u64,
    anchor: Option<Arc<dyn Anchor>>,
    dependencies: Option<Box<Dependencies>>,
}

impl<V> Entry<V> {
    fn layout(key_size: usize) -> Layout {
        Layout::from_size_align(size_of::<Self>() + key_size, align_of::<Self>()).expect("key sizes are limited")
    }
}

/// The memory for one entry. A key can be large, so this is asked for while the caller can still be refused.
pub struct Room<V>(NonNull<Entry<V>>, Layout);

// SAFETY: it holds no value.
unsafe impl<V> Send for Room<V> {}
// SAFETY: as above.
unsafe impl<V> Sync for Room<V> {}

impl<V> Room<V> {
    #[inline]
    pub fn new(key: Key<'_>) -> Result<Self> {
        let layout = Entry::<V>::layout(key.bytes.len());
        // SAFETY: the layout is not empty.
        let start = NonNull::new(unsafe { alloc::alloc(layout) }.cast());
        start.map(|start| Self(start, layout)).ok_or_else(|| Error::out_of_memory(layout.size()))
    }
}

impl<V> Drop for Room<V> {
    fn drop(&mut self) {
        // SAFETY: `new` allocated it with this layout.
        unsafe { alloc::dealloc(self.0.cast().as_ptr(), self.1) };
    }
}

/// What is known about a value when its entry is made.
#[derive(Clone, Copy, Default)]
pub struct Facts {
    pub weight: u64,
    pub cost_ns: u64,
    /// Tells its copies in stores from other values of its key. 0 if it is not for a store.
    pub version: u64,
}

/// Keeps a cached value alive, through eviction and past the end of its cache.
///
/// The value is dropped when it has left the cache and its last `Ref` is gone.
pub struct Ref<V> {
    entry: NonNull<Entry<V>>,
    /// The slot that pins the entry. Without one, this holds one of the entry's counts.
    slot: Option<&'static HazardPointer>,
    owns: PhantomData<V>,
}

/// A second key of an entry, which has the same index in a table of its own. Its value holds a count of that entry.
pub type Alias<V> = Ref<Ref<V>>;

// SAFETY: as for `Arc`: the value is shared, and dropped on whichever thread lets go last.
unsafe impl<V: Send + Sync> Send for Ref<V> {}
// SAFETY: as above.
unsafe impl<V: Send + Sync> Sync for Ref<V> {}

impl<V> Ref<V> {
    /// With `dependencies`, even empty ones, only a lookup under the lock finds the entry, and has to check it.
    #[inline]
    pub(crate) fn new(
        room: Room<V>,
        Hashed { key, hash }: Hashed<'_>,
        value: V,
        facts: Facts,
        dependencies: Option<Box<Dependencies>>,
    ) -> Self {
        let (shape, anchor, Facts { weight, cost_ns, version }) = (key.shape(), key.anchor().cloned(), facts);
        assert_eq!(room.1, Entry::<V>::layout(key.bytes.len()), "the room is for this key");
        assert_eq!(shape.size(), key.bytes.len(), "key sizes are limited");
        let shape = if dependencies.is_some() { shape.conditional() } else { shape };
        let has_extras = version != 0 || anchor.is_some() || dependencies.is_some();
        let header = Entry {
            counts: AtomicU32::new(1),
            position: AtomicPosition::nowhere(),
            has_alias: AtomicBool::new(false),
            weight: AtomicU64::new(weight),
            hash,
            extras: has_extras.then(|| Box::new(Extras { version, anchor, dependencies })),
            value,
            cost_ns: cost_ns as f64,
            shape,
        };
        let entry = ManuallyDrop::new(room).0;
        // SAFETY: there is room for the header and then the key.
        unsafe {
            entry.write(header);
            ptr::copy_nonoverlapping(key.bytes.as_ptr(), entry.add(1).cast().as_ptr(), key.bytes.len());
            Self::from_parts(entry, None)
        }
    }

    /// An entry of the library's own, for which running out of memory is as fatal as for any other allocation.
    pub(crate) fn internal(key: Hashed<'_>, value: V) -> Self {
        let out_of_memory = |_| alloc::handle_alloc_error(Entry::<V>::layout(key.key.bytes.len()));
        Self::new(Room::new(key.key).unwrap_or_else(out_of_memory), key, value, Facts::default(), None)
    }

    /// # Safety
    /// The caller gives up a count of `entry`, or else `slot` has pinned it since before it was unlinked.
    #[inline]
    pub(crate) unsafe fn from_parts(entry: NonNull<Entry<V>>, slot: Option<&'static HazardPointer>) -> Self {
        Self { entry, slot, owns: PhantomData }
    }

    #[inline]
    pub(crate) fn into_parts(self) -> (NonNull<Entry<V>>, Option<&'static HazardPointer>) {
        let this = ManuallyDrop::new(self);
        (this.entry, this.slot)
    }

    #[inline]
    pub(super) fn entry(&self) -> &Entry<V> {
        // SAFETY: the count or the pin keeps it alive.
        unsafe { self.entry.as_ref() }
    }

    pub(super) fn address(&self) -> *mut Entry<V> {
        self.entry.as_ptr()
    }

    // These take `this`, not `self`, so that they hide no method of the value.

    pub(crate) fn key(this: &Self) -> Key<'_> {
        let entry = this.entry();
        // SAFETY: `new` put that many bytes behind the header, and they never change.
        let bytes = unsafe { std::slice::from_raw_parts(this.entry.add(1).cast().as_ptr(), entry.shape.size()) };
        entry.shape.key(bytes, entry.extras.as_ref().and_then(|extras| extras.anchor.as_ref()))
    }

    /// The key's size must have been checked. False for an entry with dependencies.
    #[inline(always)]
    pub(crate) fn has_key(this: &Self, key: Key<'_>) -> bool {
        // SAFETY: equal shapes have equal sizes.
        let bytes = || unsafe { std::slice::from_raw_parts(this.entry.add(1).cast().as_ptr(), key.bytes.len()) };
        this.entry().shape == key.shape() && same_bytes(key.bytes, bytes())
    }

    /// Exact under the cache's lock.
    pub(super) fn index(this: &Self) -> Option<u32> {
        this.entry().position.get().index()
    }

    pub(crate) fn hashed_key(this: &Self) -> Hashed<'_> {
        Hashed { key: Self::key(this), hash: this.entry().hash }
    }

    pub(crate) fn weight(this: &Self) -> u64 {
        this.entry().weight.load(Relaxed)
    }

    pub(crate) fn facts(this: &Self) -> Facts {
        let version = this.entry().extras.as_ref().map_or(0, |extras| extras.version);
        Facts { weight: Self::weight(this), cost_ns: this.entry().cost_ns as u64, version }
    }

    pub(crate) fn dependencies(this: &Self) -> Option<&Dependencies> {
        this.entry().extras.as_ref()?.dependencies.as_deref()
    }

    pub(crate) fn has_alias(this: &Self) -> bool {
        this.entry().has_alias.load(Relaxed)
    }

    /// The entry that an alias stands for. A pin of the alias serves for it too, since the alias holds a count of it.
    #[inline(always)]
    pub(super) fn behind(alias: Alias<V>) -> Self {
        if alias.slot.is_none() {
            return Self::clone(&alias);
        }
        let entry = (*alias).entry;
        Self { entry, slot: alias.into_parts().1, owns: PhantomData }
    }

    /// Whether both hold the very same value.
    pub fn ptr_eq(this: &Self, other: &Self) -> bool {
        this.entry == other.entry
    }

    #[inline(never)]
    fn drop_count(entry: NonNull<Entry<V>>) {
        // SAFETY: the count that is given up keeps the entry alive until then. Whoever unlinks an entry leaves a count
        // for each of its pins, so the last count is the last use.
        unsafe {
            let counts = &entry.as_ref().counts;
            if counts.load(Acquire) == 1 || counts.fetch_sub(1, AcqRel) == 1 {
                let header = entry.read();
                alloc::dealloc(entry.cast().as_ptr(), Entry::<V>::layout(header.shape.size()));
            }
        }
    }
}

impl<V> Clone for Ref<V> {
    /// Always takes a count: a pin copied to another slot could slip past a scan.
    fn clone(&self) -> Self {
        if self.entry().counts.fetch_add(1, Relaxed) >= IMMORTAL {
            self.entry().counts.store(IMMORTAL + IMMORTAL / 2, Relaxed);
        }
        Self { entry: self.entry, slot: None, owns: PhantomData }
    }
}

impl<V> Drop for Ref<V> {
    #[inline]
    fn drop(&mut self) {
        match self.slot {
            Some(slot) => slot.release(),
            None => Self::drop_count(self.entry),
        }
    }
}

impl<V> Deref for Ref<V> {
    type Target = V;

    #[inline]
    fn deref(&self) -> &V {
        &self.entry().value
    }
}

impl<V: std::fmt::Debug> std::fmt::Debug for Ref<V> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        (**self).fmt(f)
    }
}

/// A `Ref` that is known to hold a count, and so takes one word.
pub struct Counted<V>(NonNull<Entry<V>>, PhantomData<Ref<V>>);

// SAFETY: as for `Ref`.
unsafe impl<V: Send + Sync> Send for Counted<V> {}

impl<V> Counted<V> {
    pub fn new(entry: &Ref<V>) -> Self {
        Self(entry.clone().into_parts().0, PhantomData)
    }

    pub fn borrow(&self) -> Borrowed<'_, V> {
        // SAFETY: `self` holds a count for that long.
        unsafe { Borrowed::new(self.0) }
    }
}

impl<V> Drop for Counted<V> {
    fn drop(&mut self) {
        Ref::drop_count(self.0);
    }
}

/// A `Ref` that relies on someone else's count or pin.
pub struct Borrowed<'a, V>(ManuallyDrop<Ref<V>>, PhantomData<&'a V>);

impl<V> Borrowed<'_, V> {
    /// # Safety
    /// A count or a pin of `entry` is held for the whole lifetime.
    pub unsafe fn new(entry: NonNull<Entry<V>>) -> Self {
        // SAFETY: the `Ref` is never dropped.
        Self(ManuallyDrop::new(unsafe { Ref::from_parts(entry, None) }), PhantomData)
    }
}

impl<V> Deref for Borrowed<'_, V> {
    type Target = Ref<V>;

    fn deref(&self) -> &Ref<V> {
        &self.0
    }
}

/// A table's counts of entries that it no longer links to. Dropping this may destroy them, so it is done outside locks.
pub struct Unlinked<V: Send + Sync + 'static> {
    entries: SmallVec<[Counted<V>; 2]>,
    may_be_pinned: bool,
}

impl<V: Send + Sync + 'static> Unlinked<V> {
    pub(super) fn push(&mut self, entry: Counted<V>, may_be_pinned: bool) {
        self.entries.push(entry);
        self.may_be_pinned |= may_be_pinned;
    }
}

impl<V: Send + Sync + 'static> Default for Unlinked<V> {
    fn default() -> Self {
        Self { entries: SmallVec::new(), may_be_pinned: false }
    }
}

impl<V: Send + Sync + 'static> Drop for Unlinked<V> {
    fn drop(&mut self) {
        if !self.may_be_pinned {
            return;
        }
        for (slot, pinned) in pins::pinned() {
            if let Some(entry) = self.entries.iter().find(|entry| entry.0.as_ptr().cast() == pinned) {
                slot.keep(pinned, Box::new(Counted::new(&entry.borrow())));
            }
        }
    }
}
