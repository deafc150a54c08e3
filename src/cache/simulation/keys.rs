//! The keys of a run, and what a store has under each.

use std::sync::Arc;

use crate::deadline::Deadline;
use crate::store::simulated::{Flawless, Place};
use crate::store::{Contents, Found, Id, Scope, Store, StoreOptions};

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
