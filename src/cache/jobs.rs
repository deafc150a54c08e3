//! The lookups that are queued or running in the background, so that all who ask for one key take up one thread.

use std::path::PathBuf;
use std::sync::Arc;

use hashbrown::HashTable;

use crate::error::Result;
use crate::intent::Intent;
use crate::key::{Hashed, Key, OwnedKey};
use crate::memory::Ref;
use crate::sys::fork;
use crate::sys::sync::Mutex;

type Create<V> = Box<dyn FnOnce() -> Result<V> + Send>;
pub type Done<V> = Box<dyn FnOnce(Result<Option<Ref<V>>>) + Send>;

/// What [`Cache::get_or_start`](crate::Cache::get_or_start) does in the background. By default it only loads.
#[must_use]
pub struct Job<V> {
    pub(super) create: Option<Create<V>>,
    pub(super) done: Option<Done<V>>,
}

impl<V> Default for Job<V> {
    fn default() -> Self {
        Self { create: None, done: None }
    }
}

impl<V> Job<V> {
    /// Builds the value, if nobody else has it or is building it. An error of the kind `Cancelled` abandons the build.
    pub fn create(self, create: impl FnOnce() -> Result<V> + Send + 'static) -> Self {
        Self { create: Some(Box::new(create)), ..self }
    }

    /// Gets the outcome, once. That is `None` only for a job without `create`.
    pub fn done(self, done: impl FnOnce(Result<Option<Ref<V>>>) + Send + 'static) -> Self {
        Self { done: Some(Box::new(done)), ..self }
    }

    pub(super) fn is_prefetch(&self) -> bool {
        self.create.is_none() && self.done.is_none()
    }
}

/// What calls must agree on to share a lookup.
#[derive(Clone, PartialEq)]
pub struct Terms {
    pub intent: Intent,
    pub roots: Vec<PathBuf>,
    pub check_on_load: bool,
}

pub struct Started<V> {
    pub key: OwnedKey,
    pub terms: Terms,
    /// The jobs of later calls that want to hear the outcome.
    pub followers: Mutex<Vec<Job<V>>>,
    generation: u32,
}

impl<V> Started<V> {
    pub fn new(key: Hashed<'_>, terms: Terms) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            key: OwnedKey::new(key)?,
            terms,
            followers: Mutex::default(),
            generation: fork::generation(),
        }))
    }

    fn hash(&self) -> u64 {
        self.key.borrow().wide_hash()
    }
}

/// Those that a new call may join. Its queued work holds each, so no method drops one.
pub struct Jobs<V>(HashTable<Arc<Started<V>>>);

impl<V> Jobs<V> {
    pub fn new() -> Self {
        Self(HashTable::new())
    }

    pub fn get(&self, key: Hashed<'_>, terms: &Terms) -> Option<&Arc<Started<V>>> {
        let fits = |job: &Arc<Started<V>>| job.terms == *terms && job.generation == fork::generation();
        self.0.find(key.wide_hash(), |job| job.key.borrow() == key && fits(job))
    }

    pub fn insert(&mut self, job: &Arc<Started<V>>) {
        self.0.insert_unique(job.hash(), Arc::clone(job), |job| job.hash());
    }

    pub fn remove(&mut self, job: &Arc<Started<V>>) {
        _ = self.0.find_entry(job.hash(), |other| Arc::ptr_eq(other, job)).map(|entry| entry.remove());
    }

    /// They may come back with a value that is out of date, so no later call joins them.
    pub fn detach(&mut self, key: Hashed<'_>) {
        while let Ok(entry) = self.0.find_entry(key.wide_hash(), |job| job.key.borrow() == key) {
            entry.remove();
        }
    }

    pub fn detach_if(&mut self, unwanted: impl Fn(Key<'_>) -> bool) {
        self.0.retain(|job| !unwanted(job.key.borrow().key));
    }
}
