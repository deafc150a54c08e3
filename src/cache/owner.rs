//! Owners: lifetimes that entries can be tied to.

use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use crate::error::{Error, Result};
use crate::key::MORE_OWNERS;

/// Names an [`Owner`] in a request. Once the owner is gone, nothing is kept under it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OwnerId {
    pub(crate) number: u32,
    cache: usize,
}

/// A lifetime that entries can be tied to. They live in memory only, and go as soon as any of their owners does.
pub struct Owner {
    id: OwnerId,
    cache: Weak<dyn Keeper>,
}

/// A cache, whatever its values.
pub trait Keeper: Send + Sync {
    /// False if the number is taken.
    fn add_owner(&self, number: u32, max_entries: u64) -> bool;

    fn clear_owner(&self, number: u32, for_good: bool);
}

/// A cache, and the number of one of its owners.
type Ending = (Weak<dyn Keeper>, u32);

/// A value may hold an owner, whose values hold owners in turn. Past this depth, the outermost call ends them, so that
/// a chain of any length fits the stack.
const MOST_NESTED: u32 = 32;

fn end_owner(ending: Ending) {
    thread_local! {
        static DEPTH: Cell<u32> = const { Cell::new(0) };
        /// Without a destructor, so that it serves other thread-locals' destructors too.
        static PUT_OFF: RefCell<ManuallyDrop<Vec<Ending>>> = const { RefCell::new(ManuallyDrop::new(Vec::new())) };
    }
    struct Level(u32);
    impl Drop for Level {
        fn drop(&mut self) {
            DEPTH.set(self.0);
        }
    }
    let level = Level(DEPTH.replace(DEPTH.get() + 1));
    if level.0 >= MOST_NESTED {
        return PUT_OFF.with_borrow_mut(|put_off| put_off.push(ending));
    }
    let clear = |(cache, number): Ending| _ = cache.upgrade().map(|cache| cache.clear_owner(number, true));
    clear(ending);
    while level.0 == 0
        && let put_off = PUT_OFF.with_borrow_mut(|put_off| std::mem::take(&mut **put_off))
        && !put_off.is_empty()
    {
        put_off.into_iter().for_each(clear);
    }
}

/// Of all caches, so that a hit need not check that an owner is its cache's: another's would find nothing.
static LAST_NUMBER: AtomicU32 = AtomicU32::new(0);

impl OwnerId {
    /// `cache` is the address of the cache that it is used with.
    pub(super) fn number_in(self, cache: usize) -> Result<u32> {
        (self.cache == cache).then_some(self.number).ok_or_else(|| Error::invalid("an owner belongs to another cache"))
    }
}

impl Owner {
    pub(super) fn new(cache: &Arc<dyn Keeper>, max_entries: u64) -> Self {
        loop {
            let number = LAST_NUMBER.fetch_add(1, Relaxed) & !MORE_OWNERS;
            if number != 0 && cache.add_owner(number, max_entries) {
                return Self { id: OwnerId { number, cache: Arc::as_ptr(cache).addr() }, cache: Arc::downgrade(cache) };
            }
        }
    }

    /// For [`Request::owners`](crate::Request::owners).
    #[inline]
    pub fn id(&self) -> OwnerId {
        self.id
    }

    /// Drops its entries. A build in flight serves its waiters, but is not kept.
    pub fn clear(&self) {
        self.cache.upgrade().inspect(|cache| cache.clear_owner(self.id.number, false));
    }

    /// Clears it for good, as dropping it does.
    pub(crate) fn close(&self) {
        end_owner((self.cache.clone(), self.id.number));
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.close();
    }
}
