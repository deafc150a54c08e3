//! The keys that a run used, kept in the stores for the next run to prefetch.
//!
//! The list is an entry like any other, under a cache name of its own. Its payload is a JSON array of strings: each is a
//! key's kind, a colon and its bytes, percent-encoded.

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, percent_encode};

use super::claims::Claims;
use super::findings::Findings;
use super::reading::Reading;
use super::search::{Search, Step};
use super::stack::Tiers;
use super::upload::{Built, Upload};
use crate::deadline::Deadline;
use crate::dependencies::Surroundings;
use crate::error::Error;
use crate::intent::Intent;
use crate::key::{Hashed, Key, KeyKind, OwnedKey};
use crate::store::Scope;
use crate::sys::process;

/// A key that is nothing but bytes.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct ListedKey(KeyKind, Box<[u8]>);

impl ListedKey {
    pub fn new(key: Key<'_>) -> Option<Self> {
        (key.is_storable() && key.anchor().is_none()).then(|| Self(key.kind, key.bytes.into()))
    }

    pub fn borrow(&self) -> Key<'_> {
        Key::new(self.0, &self.1)
    }

    fn print(&self) -> String {
        format!("{}:{}", self.0.0, percent_encode(&self.1, NON_ALPHANUMERIC))
    }

    fn parse(text: &str) -> Option<Self> {
        let (kind, bytes) = text.split_once(':')?;
        Some(Self(KeyKind::stored_as(kind.parse().ok()?)?, percent_decode_str(bytes).collect()))
    }
}

pub struct KeyList<'a> {
    tiers: Tiers,
    key: Hashed<'a>,
}

impl<'a> KeyList<'a> {
    /// The list with this name, in the stores of a cache.
    pub fn new(of: &Tiers, name: &'a str) -> Self {
        let tiers = Tiers::new(Scope::new(&format!("{} (keys to prefetch)", of.scope.name), &of.scope.compat));
        of.stores().iter().flat_map(|stores| stores.iter()).for_each(|tier| tiers.attach(&tier.store, false));
        Self { tiers, key: Hashed { key: name.into(), hash: 0 } }
    }

    pub fn read(&self, deadline: Deadline<'_>) -> Option<Vec<ListedKey>> {
        let reading = Reading::new(
            &self.tiers,
            self.tiers.stores()?,
            self.key,
            Surroundings::default(),
            Findings::default(),
            deadline,
        );
        let Ok(Step::Found(stored)) = Search::new(reading, Intent::default()).step() else { return None };
        let keys: Vec<&str> = serde_json::from_slice(&stored.payload).ok()?;
        keys.into_iter().map(ListedKey::parse).collect()
    }

    pub fn write(&self, keys: &[ListedKey]) {
        let (Some(stores), Ok(key)) = (self.tiers.stores(), OwnedKey::new(self.key)) else { return };
        let version = process::unix_time_ns();
        let built = Built { key: self.key.key, build_ns: 0, version, dependencies: &[], is_worth_storing: true };
        let keys: Vec<_> = keys.iter().map(ListedKey::print).collect();
        let serialize =
            |out: &mut Vec<u8>| serde_json::to_writer(out, &keys).map_err(|error| Error::limit(error.to_string()));
        Upload::begin(&self.tiers, stores, key, Findings::default(), true).run(
            &self.tiers,
            &built,
            serialize,
            Claims::default(),
            Deadline::NEVER,
        );
    }
}
