//! What a lookup learns about a key whose value it does not get.

use crate::dependencies::Dependency;
use crate::store::{Head, Store};

/// Why a store that may have the key did not give a value.
#[derive(Clone)]
pub enum Obstacle {
    Damaged,
    Rejected,
    NewerFormat,
    Unavailable,
    /// The manifest lists an entry that fits, and the store no longer has it.
    Gone,
    /// The key's entries are for others. This says why.
    Unfit(String),
}

/// What a lookup that ends in a build has learnt, and its upload needs to know.
#[derive(Default)]
pub struct Findings {
    /// The first that it met.
    pub obstacle: Option<Obstacle>,
    /// The request has a `load`, so an entry that it has not seen may be for others.
    has_load: bool,
    /// The versions that the request's `load` has left to others. The new value joins them.
    pub(super) declined: Vec<u64>,
    /// What a store's manifest lists in vain.
    pub(super) misleading: Vec<(Store, u64)>,
    /// The servers that had nothing once they were claimed, which spares the upload a request.
    pub(super) vacant: Vec<Store>,
}

impl Findings {
    pub fn new(has_load: bool) -> Self {
        Self { has_load, ..Self::default() }
    }

    /// Whether a new value goes beside what it meets under its key's name. Otherwise that will do in its place.
    pub(super) fn go_beside(&self, head: Head) -> bool {
        head.is_manifest || self.has_load
    }

    /// Whether a value with these dependencies is known to stand beside others of its key, and so needs a manifest.
    pub(super) fn make_a_variant(&self, dependencies: &[Dependency]) -> bool {
        !dependencies.is_empty() || !self.declined.is_empty()
    }

    /// Whether such a value serves whoever asks for its key. Only then may it take the place of those that are on their way.
    pub fn serve_all(&self, dependencies: &[Dependency]) -> bool {
        !self.has_load && !self.make_a_variant(dependencies)
    }

    /// `version` is 0 for a value that no store has.
    pub fn decline(&mut self, version: u64) {
        self.declined.push(version);
        self.obstacle.get_or_insert(Obstacle::Unfit("the request's load declined the key's entry".into()));
    }
}
