//! The keys and values of a run. A value is a number from the ledger, which counts its copies.

use std::sync::Arc;

use super::world::{Bug, World};
use crate::cache::ValueType;
use crate::deadline::Deadline;
use crate::error::Result;
use crate::store::simulated::{Flawless, Place};
use crate::store::{Contents, Found, Id, Payload, Scope, Store, StoreOptions};

/// The keys that have a variant for each device: by a guard, and by the request's `load`. Lower ones have one value.
pub const GUARDED: u8 = 2;
pub const JUDGED: u8 = 3;

pub fn scope() -> Scope {
    Scope::new("simulation", "1")
}

pub fn id_of(key: u8) -> Id {
    scope().id_of([key][..].into())
}

/// Those of a key that a reader would find there at this moment.
pub fn stored_values(place: &Arc<Place>, key: u8) -> Vec<usize> {
    let store = Store::new(place.open(usize::MAX, Arc::new(Flawless)), StoreOptions::default(), Vec::new());
    let load = |listed| match store.load(&scope(), [key][..].into(), id_of(key), listed, Deadline::NEVER).unwrap() {
        Found::Entry((_, contents)) => Some(contents),
        Found::Nothing | Found::Flawed { .. } => None,
    };
    let entries = match load(None) {
        Some(Contents::Manifest(manifest)) => manifest.versions().filter_map(|version| load(Some(version))).collect(),
        alone => Vec::from_iter(alone),
    };
    let number = |entry| if let Contents::Value(stored) = entry { Some(stored.payload[0].into()) } else { None };
    entries.into_iter().filter_map(number).collect()
}

pub struct Kernel {
    pub number: usize,
    pub copy: usize,
    world: Arc<World>,
}

impl Kernel {
    pub fn new(world: &Arc<World>, number: usize) -> Self {
        Self { number, copy: world.ledger.open().new_copy(), world: Arc::clone(world) }
    }
}

impl Drop for Kernel {
    fn drop(&mut self) {
        self.world.ledger.open().destroy(self.copy);
    }
}

pub struct Kernels(pub Arc<World>);

impl ValueType<Kernel> for Kernels {
    fn is_serializable(&self) -> bool {
        true
    }

    /// The mark tells a value from a list of keys, for those who watch the requests.
    fn serialize(&self, value: &Kernel, out: &mut Vec<u8>) -> Result<()> {
        self.0.schedule.dawdle();
        out.extend([u8::try_from(value.number).unwrap(), b'!']);
        Ok(())
    }

    fn deserialize(&self, payload: Payload) -> Result<Kernel> {
        self.0.schedule.dawdle();
        Ok(Kernel::new(&self.0, if self.0.has(Bug::LoadsAnotherValue) { 0 } else { payload[0].into() }))
    }
}
