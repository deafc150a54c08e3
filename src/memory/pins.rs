//! Hazard pointers: how a thread keeps an entry alive without writing to it.
//!
//! Each thread owns a few slots, each of which is one hazard pointer. To *pin* an entry is to put its address in one.
//! A slot is *free* (null), *pinned* (an entry's address), or pinned and *watched* (the
//! entry has left its table, and a count of it waits in `KEPT` for the slot to let go).
//!
//! - A reader announces the address in a slot, then checks that the table still holds it. A writer unlinks the entry,
//!   then scans every slot. Both order these with sequential consistency, so one of them sees the other.
//! - A writer that finds a pin leaves a count in `KEPT`, marks the slot watched, and looks at the slot again. A reader
//!   frees its slot, then looks whether it is watched. Again one sees the other, and that one drops the count.
//!
//! The second pair uses an asymmetric fence. So a hit costs one atomic exchange, its release costs none, and removing an
//! entry costs a scan of all slots, plus a system call in the rare case that the entry is in use at that moment.
//!
//! Only its thread pins in a slot, but any thread may free it. Slots are never deallocated, so a pin may outlive its
//! thread; the next thread to start inherits the slots as they are.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use super::segments::Position;
use crate::sys::cold;
use crate::sys::sync::{self, AtomicPtr, AtomicU32, AtomicUsize, Mutex, fence, global, thread_local};

const SLOTS: usize = if cfg!(loom) { 2 } else { 8 };

/// A count of the pinned entry waits in `KEPT`.
const WATCHED: u32 = 1;
/// The system has no heavy fence, so every release makes a fence of its own.
const SELF_FENCING: u32 = 2;

pub struct HazardPointer {
    pinned: AtomicPtr<()>,
    flags: AtomicU32,
}

impl HazardPointer {
    #[inline]
    fn is_free(&self) -> bool {
        self.pinned.load(Acquire).is_null()
    }

    #[inline]
    pub fn pin(&'static self, entry: *mut ()) -> Pin {
        self.pinned.store(entry, SeqCst);
        Pin(self)
    }

    /// May destroy the entry, so it is never called under a lock.
    #[inline]
    pub fn release(&self) {
        if self.vacate() {
            self.finish_release();
        }
    }

    /// The first half of a release. True if the second must follow.
    #[inline]
    #[must_use]
    pub fn vacate(&self) -> bool {
        self.pinned.store(ptr::null_mut(), Release);
        sync::light_fence();
        self.flags.load(Relaxed) != 0
    }

    /// The second half of a release.
    #[cold]
    #[inline(never)]
    pub fn finish_release(&self) {
        fence(SeqCst);
        if self.flags.load(Relaxed) & WATCHED != 0 {
            self.drop_unpinned();
        }
    }

    /// Holds `count`, a count of the unlinked entry at `entry`, for as long as this slot pins it.
    pub fn keep(&'static self, entry: *mut (), count: Box<dyn Send>) {
        {
            let mut kept = KEPT.lock();
            kept.push(Kept { slot: self, entry: entry.addr(), _count: count });
            self.flags.fetch_or(WATCHED, Relaxed);
        }
        sync::heavy_fence();
        self.drop_unpinned();
    }

    fn drop_unpinned(&self) {
        let mut kept = KEPT.lock();
        let pinned = self.pinned.load(Acquire).addr();
        let unpinned: Vec<Kept> =
            kept.extract_if(.., |kept| ptr::eq(kept.slot, self) && kept.entry != pinned).collect();
        if !kept.iter().any(|kept| ptr::eq(kept.slot, self)) {
            self.flags.fetch_and(!WATCHED, Relaxed);
        }
        drop(kept);
        drop(unpinned);
    }
}

/// Releases its slot when dropped, which may destroy an entry.
#[repr(transparent)]
pub struct Pin(&'static HazardPointer);

impl Pin {
    /// Leaves the release to the caller.
    #[inline]
    pub fn into_slot(self) -> &'static HazardPointer {
        ManuallyDrop::new(self).0
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        self.0.release();
    }
}

struct Kept {
    slot: &'static HazardPointer,
    entry: usize,
    _count: Box<dyn Send>,
}

global! { static KEPT: Mutex<Vec<Kept>> = Mutex::new(Vec::new()); }

/// Every slot that may hold an entry that was unlinked before this call, with what it holds.
pub fn pinned() -> impl Iterator<Item = (&'static HazardPointer, *mut ())> {
    fence(SeqCst);
    std::iter::successors(Thread::newest(), |thread| thread.older)
        // Without a branch for each slot, since nearly all are free.
        .filter(|thread| thread.slots.iter().fold(0, |any, slot| any | slot.pinned.load(Acquire).addr()) != 0)
        .flat_map(|thread| &thread.slots)
        .map(|slot| (slot, slot.pinned.load(Acquire)))
        .filter(|(_, entry)| !entry.is_null())
}

/// The slots of one thread at a time.
#[repr(C, align(128))]
pub struct Thread {
    /// The `thread_address` of the thread that has these slots, or 0.
    address: AtomicUsize,
    slots: [HazardPointer; SLOTS],
    /// Indexes each cache's per-thread state, so it is small and dense. Counts from 1.
    pub number: Position,
    older: Option<&'static Thread>,
}

global! { static NEWEST: AtomicPtr<Thread> = AtomicPtr::new(ptr::null_mut()); }
global! {
    /// Left by threads that ended. The lock also guards additions to `NEWEST`.
    static IDLE: Mutex<Vec<&'static Thread>> = Mutex::new(Vec::new());
}

thread_local! {
    // Two, because a thread-local without a destructor is cheaper to read.
    static CURRENT: Cell<Option<&'static Thread>> = const { Cell::new(None) };
    static AT_EXIT: AtExit = const { AtExit };
}

struct AtExit;

#[cfg(not(loom))] // loom drops its globals before its thread-locals.
impl Drop for AtExit {
    fn drop(&mut self) {
        IDLE.lock().extend(CURRENT.take().inspect(|thread| thread.address.store(0, Relaxed)));
    }
}

impl Thread {
    #[inline]
    pub fn current() -> Option<&'static Self> {
        CURRENT.with(Cell::get)
    }

    /// Gives the calling thread slots, unless it is already exiting. Takes the loader's lock the first time, so it is
    /// never called under one of ours.
    pub fn register() {
        if Self::current().is_none() && AT_EXIT.try_with(|_| ()).is_ok() {
            let mut idle = IDLE.lock();
            let thread = idle.pop().unwrap_or_else(Self::add);
            thread.address.store(sync::thread_address(), Relaxed);
            CURRENT.with(|current| current.set(Some(thread)));
        }
    }

    fn add() -> &'static Self {
        let older = Self::newest();
        let flags = if sync::has_heavy_fence() { 0 } else { SELF_FENCING };
        let thread: &Self = Box::leak(Box::new(Self {
            address: AtomicUsize::new(0),
            number: Position::new(older.and_then(|older| older.number.index()).unwrap_or(0) + 1),
            older,
            slots: std::array::from_fn(|_| HazardPointer {
                pinned: AtomicPtr::default(),
                flags: AtomicU32::new(flags),
            }),
        }));
        NEWEST.store(ptr::from_ref(thread).cast_mut(), SeqCst);
        thread
    }

    fn newest() -> Option<&'static Self> {
        // SAFETY: only leaked boxes are stored there.
        unsafe { NEWEST.load(Acquire).as_ref() }
    }

    #[inline]
    pub fn address(&self) -> usize {
        self.address.load(Relaxed)
    }

    /// A free slot that a `Ref` may keep.
    #[inline]
    pub fn spare_slot(&'static self) -> Option<&'static HazardPointer> {
        let (first, rest) = (&self.slots[0], &self.slots[1..SLOTS - 1]);
        if first.is_free() {
            return Some(first);
        }
        cold();
        rest.iter().find(|slot| slot.is_free())
    }

    /// The slot that is lent only for the length of a lookup.
    pub fn last_slot(&'static self) -> Option<&'static HazardPointer> {
        self.slots.last().filter(|slot| slot.is_free())
    }
}
