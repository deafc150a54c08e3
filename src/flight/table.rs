//! The flights of one cache, by key.

use std::sync::Arc;

use hashbrown::HashTable;

use super::queue::{Flight, Refresh};
use super::stage::Stage;
use crate::error::Result;
use crate::key::{Hashed, Key};

/// What becomes of a flight's value. In each case the flight serves the waiters that it has.
#[derive(Clone, Copy, PartialEq)]
pub enum Standing {
    /// New callers join it, and its value is kept and stored.
    Attached,
    /// Its key was dropped from memory under it, or it runs beside the attached one: its value is only stored.
    Aside,
    /// Its value is out of date.
    Detached,
}

/// A flight's leader holds it for as long as it is in here, so no method drops a value.
pub struct Flights<T> {
    attached: HashTable<Arc<Flight<T>>>,
    aside: Vec<Arc<Flight<T>>>,
}

impl<T: Clone> Flights<T> {
    pub fn new() -> Self {
        Self { attached: HashTable::new(), aside: Vec::new() }
    }

    /// The flight that a new caller joins.
    pub fn get(&self, key: Hashed<'_>) -> Option<&Arc<Flight<T>>> {
        self.attached.find(key.wide_hash(), |flight| flight.key() == key).filter(|flight| !flight.is_inherited())
    }

    /// Starts a flight that the calling thread leads, in place of any that is attached for the key.
    pub fn start(&mut self, key: Hashed<'_>, stage: Stage, refresh: Option<Refresh>) -> Result<Arc<Flight<T>>> {
        let flight = Flight::new(key, stage, refresh)?;
        self.take_attached(key);
        self.attached.insert_unique(key.wide_hash(), Arc::clone(&flight), |flight| flight.key().wide_hash());
        Ok(flight)
    }

    /// Starts a flight that nobody joins.
    pub fn start_aside(&mut self, key: Hashed<'_>, stage: Stage) -> Result<Arc<Flight<T>>> {
        Flight::new(key, stage, None).inspect(|flight| self.aside.push(Arc::clone(flight)))
    }

    /// Detaches the flight that new callers join, and leaves those that run beside it.
    pub fn take_attached(&mut self, key: Hashed<'_>) -> Option<Arc<Flight<T>>> {
        let entry = self.attached.find_entry(key.wide_hash(), |flight| flight.key() == key).ok()?;
        Some(entry.remove().0).filter(|flight| !flight.is_inherited())
    }

    /// Detaches every flight of the key, and says whether one was attached.
    pub fn detach(&mut self, key: Hashed<'_>) -> bool {
        self.aside.retain(|flight| flight.key() != key);
        self.take_attached(key).is_some()
    }

    /// Detaches the flights that a new value of the key outdates: all but the refreshes that began after its own.
    #[inline]
    pub fn supersede(&mut self, key: Hashed<'_>, refresh: Option<Refresh>) {
        if !self.aside.is_empty() {
            self.aside.retain(|flight| flight.key() != key || flight.refresh() > refresh);
        }
        if !self.attached.is_empty() && self.get(key).is_none_or(|flight| flight.refresh() <= refresh) {
            self.take_attached(key);
        }
    }

    pub fn detach_if(&mut self, unwanted: impl Fn(Key<'_>) -> bool) {
        self.attached.retain(|flight| !unwanted(flight.key().key));
        self.aside.retain(|flight| !unwanted(flight.key().key));
    }

    /// Says whether the key had a flight that new callers joined.
    pub fn set_aside(&mut self, key: Hashed<'_>) -> bool {
        self.take_attached(key).map(|flight| self.aside.push(flight)).is_some()
    }

    pub fn set_aside_if(&mut self, unwanted: impl Fn(Key<'_>) -> bool) {
        self.aside.extend(self.attached.extract_if(|flight| unwanted(flight.key().key)));
    }

    pub fn contains(&self, flight: &Arc<Flight<T>>) -> bool {
        self.get(flight.key()).is_some_and(|attached| Arc::ptr_eq(attached, flight))
    }

    /// Takes out this very flight, and says how it stood.
    pub fn remove(&mut self, flight: &Arc<Flight<T>>) -> Standing {
        let is_it = |other: &Arc<_>| Arc::ptr_eq(other, flight);
        let standing = match self.attached.find_entry(flight.key().wide_hash(), is_it).map(|entry| entry.remove()) {
            Ok(_) => Standing::Attached,
            Err(_) if self.aside.extract_if(.., |other| is_it(other)).count() > 0 => Standing::Aside,
            Err(_) => Standing::Detached,
        };
        if flight.is_inherited() { Standing::Detached } else { standing }
    }

    /// The last of the key's refreshes that are in flight. A newer value takes over its duty.
    #[inline]
    pub fn last_refresh(&self, key: Hashed<'_>) -> Option<Refresh> {
        let aside = self.aside.iter().filter(|flight| flight.key() == key);
        aside.chain(self.get(key)).filter_map(|flight| flight.refresh()).max()
    }

    pub fn keys_being_refreshed(&self) -> impl Iterator<Item = Hashed<'_>> {
        self.attached.iter().chain(&self.aside).filter(|flight| flight.refresh().is_some()).map(|flight| flight.key())
    }

    /// Those that are attached.
    pub fn iter(&self) -> impl Iterator<Item = &Arc<Flight<T>>> {
        self.attached.iter()
    }
}
