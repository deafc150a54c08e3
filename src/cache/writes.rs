//! Writes to stores that have begun and not ended.
//!
//! A write takes long and runs under no lock, so an erase, a clear or a newer value can overtake it. That cancels it. Its
//! thread then takes back what it wrote, and until it has, lookups of that key leave the stores alone.
//! A removal counts as a write that is cancelled from the start, or a lookup could copy back what it has just removed.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use super::{Shared, Value};
use crate::key::{Hashed, Key, OwnedKey};
use crate::memory::Ref;
use crate::sys::fork;

pub struct Write<V> {
    /// Of a write without a value. `None` there is the removal of every key.
    key: Option<OwnedKey>,
    generation: u32,
    /// `None` for a copy from one store to another.
    value: Option<Ref<V>>,
    cancelled: AtomicBool,
}

impl<V> Write<V> {
    fn key(&self) -> Option<Hashed<'_>> {
        self.value.as_ref().map(Ref::hashed_key).or(self.key.as_ref().map(OwnedKey::borrow))
    }

    pub fn is_cancelled(&self) -> bool {
        self.cancelled.load(SeqCst)
    }
}

/// No more than there are threads. Its thread holds each, so no method drops a value.
pub struct Writes<V>(Vec<Arc<Write<V>>>);

impl<V> Writes<V> {
    pub fn new() -> Self {
        Self(Vec::new())
    }

    fn of(&self, key: Hashed<'_>) -> impl Iterator<Item = &Arc<Write<V>>> {
        self.0
            .iter()
            .filter(move |write| write.key().is_none_or(|own| own == key) && write.generation == fork::generation())
    }

    pub fn begin(&mut self, value: &Ref<V>) -> Arc<Write<V>> {
        self.add(None, Some(value), false)
    }

    pub fn begin_copy(&mut self, key: OwnedKey) -> Arc<Write<V>> {
        self.add(Some(key), None, false)
    }

    pub fn begin_removal(&mut self, key: Option<OwnedKey>) -> Arc<Write<V>> {
        self.add(key, None, true)
    }

    fn add(&mut self, key: Option<OwnedKey>, value: Option<&Ref<V>>, is_cancelled: bool) -> Arc<Write<V>> {
        let write = Arc::new(Write {
            key,
            generation: fork::generation(),
            value: value.cloned(),
            cancelled: AtomicBool::new(is_cancelled),
        });
        self.0.push(Arc::clone(&write));
        write
    }

    /// The value that is on its way to the stores, which may hold an older one meanwhile.
    pub fn value(&self, key: Hashed<'_>) -> Option<&Ref<V>> {
        self.of(key).filter(|write| !write.is_cancelled()).find_map(|write| write.value.as_ref())
    }

    /// Whether the stores may hold a value of this key that is about to be taken back.
    pub fn taints(&self, key: Hashed<'_>) -> bool {
        self.of(key).any(|write| write.is_cancelled())
    }

    /// Says whether there was a write to cancel.
    pub fn cancel(&self, key: Hashed<'_>) -> bool {
        self.of(key).filter(|write| !write.cancelled.swap(true, SeqCst)).count() > 0
    }

    pub fn cancel_if(&self, unwanted: impl Fn(Key<'_>) -> bool) {
        self.0
            .iter()
            .filter(|write| write.key().is_some_and(|key| unwanted(key.key)))
            .for_each(|write| write.cancelled.store(true, SeqCst));
    }
}

/// Ends a write when it is dropped, however its thread leaves.
pub struct Underway<'a, V: Value>(pub(super) &'a Shared<V>, pub Arc<Write<V>>);

impl<V: Value> Drop for Underway<'_, V> {
    fn drop(&mut self) {
        self.0.locked(|state| state.writes.0.retain(|other| !Arc::ptr_eq(other, &self.1)));
    }
}
