//! Writes to stores that have begun and not ended.
//!
//! A write takes long and runs under no lock, so an erase, a clear or a newer value can come first. That cancels it. Its
//! thread then removes what it wrote, and until it has, lookups of that key leave the stores alone.
//! They do so during a removal or a refresh too, or a lookup could copy back what has just been removed.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use crate::deadline::Deadline;
use crate::key::{Hashed, OwnedKey};
use crate::sys::fork;
use crate::sys::sync::{Event, Mutex};

/// What a write is of: a new value, which holds its key, or only a key.
pub trait Keyed: Any + Send + Sync {
    fn key(&self) -> Hashed<'_>;
}

impl Keyed for OwnedKey {
    fn key(&self) -> Hashed<'_> {
        self.borrow()
    }
}

struct Write {
    /// `None` for the removal of every key.
    subject: Option<Box<dyn Keyed>>,
    /// Later writes have higher ones.
    number: u64,
    generation: u32,
    is_refresh: bool,
    /// A removal is cancelled from the start.
    is_cancelled: AtomicBool,
}

impl Write {
    fn key(&self) -> Option<Hashed<'_>> {
        self.subject.as_ref().map(|subject| subject.key())
    }

    fn removes(&self) -> bool {
        self.is_refresh || self.is_cancelled.load(SeqCst)
    }

    fn value<T: Keyed>(&self) -> Option<&T> {
        (self.subject.as_deref()? as &dyn Any).downcast_ref()
    }
}

/// The hash of a write's key, and the write's number.
type Place = (Option<u32>, u64);

fn place_of(write: &Write) -> Place {
    (write.key().map(|key| key.hash), write.number)
}

#[derive(Default)]
struct Table {
    writes: Mutex<BTreeMap<Place, Arc<Write>>>,
    one_has_ended: Event,
}

/// A [`PendingWrite`] holds each, so no method drops a value.
#[derive(Default)]
pub struct PendingWrites(Arc<Table>);

impl PendingWrites {
    pub fn begin(&self, subject: impl Keyed, is_refresh: bool) -> PendingWrite {
        self.add(Some(Box::new(subject)), is_refresh, false)
    }

    /// Of one key, or of all.
    pub fn begin_removal(&self, key: Option<OwnedKey>) -> PendingWrite {
        self.add(key.map(|key| Box::new(key) as _), false, true)
    }

    fn add(&self, subject: Option<Box<dyn Keyed>>, is_refresh: bool, is_cancelled: bool) -> PendingWrite {
        static BEGUN: AtomicU64 = AtomicU64::new(0);
        let (number, generation) = (BEGUN.fetch_add(1, SeqCst), fork::generation());
        let write = Arc::new(Write { subject, number, generation, is_refresh, is_cancelled: is_cancelled.into() });
        self.0.writes.lock().insert(place_of(&write), Arc::clone(&write));
        PendingWrite { write, table: Self(Arc::clone(&self.0)) }
    }

    fn with_writes_of<R>(&self, key: Hashed<'_>, read: impl FnOnce(&mut dyn Iterator<Item = &Write>) -> R) -> R {
        let table = self.0.writes.lock();
        let near = [None, Some(key.hash)].into_iter().flat_map(|hash| table.range((hash, 0)..=(hash, u64::MAX)));
        let is_of_key =
            |write: &&Write| write.key().is_none_or(|own| own == key) && write.generation == fork::generation();
        read(&mut near.map(|(_, write)| &**write).filter(is_of_key))
    }

    /// The first that `read`, which runs under a lock, makes of a value on its way to the stores. They may hold an older
    /// one meanwhile.
    pub fn find_value<T: Keyed, R>(&self, key: Hashed<'_>, read: impl Fn(&T) -> Option<R>) -> Option<R> {
        self.with_writes_of(key, |writes| {
            writes.filter(|write| !write.is_cancelled.load(SeqCst)).find_map(|write| read(write.value()?))
        })
    }

    /// Whether the stores may hold a value of this key that is about to be removed.
    pub fn has_removal(&self, key: Hashed<'_>) -> bool {
        self.with_writes_of(key, |writes| writes.filter(|write| write.removes()).count() > 0)
    }

    /// Says whether there was a write to cancel.
    pub fn cancel(&self, key: Hashed<'_>) -> bool {
        self.with_writes_of(key, |writes| writes.filter(|write| !write.is_cancelled.swap(true, SeqCst)).count() > 0)
    }

    /// Cancels the writes of the values for which `is_unwanted`, which runs under a lock, holds.
    pub fn cancel_value<T: Keyed>(&self, key: Hashed<'_>, is_unwanted: impl Fn(&T) -> bool) {
        self.with_writes_of(key, |writes| {
            let unwanted = writes.filter(|write| write.value().is_some_and(&is_unwanted));
            unwanted.for_each(|write| write.is_cancelled.store(true, SeqCst));
        });
    }

    pub fn cancel_all(&self) {
        self.0.writes.lock().values().for_each(|write| write.is_cancelled.store(true, SeqCst));
    }
}

/// The write ends when this is dropped, which may run host code.
pub struct PendingWrite {
    write: Arc<Write>,
    table: PendingWrites,
}

impl PendingWrite {
    pub fn is_cancelled(&self) -> bool {
        self.write.is_cancelled.load(SeqCst)
    }

    /// One that ends after this write could take the new value with it. That costs only a build, so the wait is short.
    /// False if it has given up.
    pub fn wait_for_earlier_removals(&self, deadline: Deadline<'_>) -> bool {
        const PATIENCE: Duration = Duration::from_secs(5);
        let (deadline, one_has_ended) = (deadline.within(Some(PATIENCE)), &self.table.0.one_has_ended);
        let is_earlier = |other: &&Write| other.number < self.write.number && other.removes();
        let is_behind = |key| self.table.with_writes_of(key, |writes| writes.filter(is_earlier).count() > 0);
        while let seen = one_has_ended.count()
            && self.write.key().is_some_and(is_behind)
        {
            let Ok(timeout) = deadline.next_sleep() else { return false };
            one_has_ended.wait(seen, timeout);
        }
        true
    }
}

impl Drop for PendingWrite {
    fn drop(&mut self) {
        self.table.0.writes.lock().remove(&place_of(&self.write));
        self.table.0.one_has_ended.notify_all();
    }
}
