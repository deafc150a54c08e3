//! After a build: writing the new value to the stores, and releasing the claims.

use std::sync::Arc;

use super::claims::{Claims, Ending};
use super::findings::Findings;
use super::pending::{Keyed, PendingWrite};
use super::stack::{Stores, Tiers, writable};
use super::tier::Tier;
use super::write::{Writing, begin_entry};
use crate::deadline::Deadline;
use crate::dependencies::Dependency;
use crate::error::Result;
use crate::key::Key;
use crate::store::{Found, Trouble, format};

/// What the stores are told of a new value.
pub struct Built<'a> {
    pub key: Key<'a>,
    pub build_ns: u64,
    pub version: u64,
    pub dependencies: &'a [Dependency],
    /// False for a value that is quicker to build than to keep, or whose dependencies are in doubt.
    pub is_worth_storing: bool,
}

pub struct Uploaded {
    /// Of the serialized value.
    pub size: u64,
    pub is_stored: bool,
}

/// An entry that is not yet sealed.
struct Entry {
    bytes: Vec<u8>,
    value_size: u64,
}

/// A value that is in memory, and still has to reach the stores.
pub struct Upload {
    stores: Stores,
    write: PendingWrite,
    findings: Findings,
    /// This cache must never load the older value, even from a store that does not take the new one.
    pub is_refresh: bool,
    /// What the stores have of this key is about to be removed, so it must not keep the new value out.
    must_replace: bool,
    /// What [`Self::prepare`] has made.
    prepared: Option<Option<Entry>>,
}

impl Upload {
    /// Call this under the cache's lock, so that of two values of one key the later one wins here too.
    pub fn begin(tiers: &Tiers, stores: Stores, value: impl Keyed, findings: Findings, is_refresh: bool) -> Self {
        let must_replace = tiers.pending.has_removal(value.key());
        Self {
            stores,
            is_refresh,
            must_replace,
            write: tiers.pending.begin(value, is_refresh),
            findings,
            prepared: None,
        }
    }

    /// Serializes ahead of [`Self::run`], and returns the entry's size.
    pub fn prepare(
        &mut self,
        tiers: &Tiers,
        built: &Built<'_>,
        serialize: impl FnOnce(&mut Vec<u8>) -> Result<()>,
    ) -> u64 {
        let first = writable(&self.stores).next().filter(|_| built.is_worth_storing);
        let entry = self.prepared.insert(first.and_then(|first| make_entry(tiers, first, built, serialize)));
        entry.as_ref().map_or(0, |entry| entry.bytes.len() as u64)
    }

    /// `None` if no store wanted the value, or `serialize` failed.
    pub fn run(
        self,
        tiers: &Tiers,
        built: &Built<'_>,
        serialize: impl FnOnce(&mut Vec<u8>) -> Result<()>,
        claims: Claims,
        deadline: Deadline<'_>,
    ) -> Option<Uploaded> {
        let id = tiers.scope.id_of(built.key);
        // Beside read-only stores alone, a refresh changes only memory, as every other call does.
        let is_refresh = self.is_refresh && writable(&self.stores).next().is_some();
        let wants_it = |tier: &Tier| built.is_worth_storing && tier.store.is_writable();

        // Once the way is clear, a variant joins those that were stored in the meantime.
        let is_behind = self.must_replace && !self.write.wait_for_earlier_removals(deadline);
        let is_forced = is_refresh || is_behind || self.must_replace && self.findings.serve_all(built.dependencies);

        let findings = &self.findings;
        let writing = Writing { tiers, key: built.key, id, dependencies: built.dependencies, findings, deadline };
        let (mut outdated, mut targets) = (Vec::new(), Vec::new());
        for tier in self.stores.iter().map(Arc::as_ref).filter(|tier| is_refresh || wants_it(tier)) {
            let found = if !is_forced && self.findings.vacant.contains(&tier.store) {
                Some(Found::Nothing)
            } else {
                tier.tolerate("read", deadline, tier.store.head(id, deadline))
            };
            if is_refresh {
                let held = found.as_ref().and_then(|found| tiers.held(tier, built.key, id, found, deadline).ok());
                outdated.push((tier, held));
            }
            let placement = || writing.placement(tier, found, is_forced);
            targets.extend(wants_it(tier).then(placement).flatten().map(|placement| (tier, placement)));
        }

        let make = || targets.first().and_then(|(first, _)| make_entry(tiers, first, built, serialize));
        let mut entry = self.prepared.unwrap_or_else(make);
        let written = entry.as_mut().map(|entry| writing.to_each(&targets, &mut entry.bytes, None, &self.write));
        let written = written.unwrap_or_default();

        // What a refresh found and did not replace must go. A newer entry is spared.
        for (tier, held) in outdated {
            let is_replaced = written.contains(&tier.store);
            for &(name, version) in held.iter().flatten().filter(|&&(name, _)| name != id || !is_replaced) {
                if !(tier.store.is_writable() && tier.remove_version(name, version, deadline)) {
                    tiers.rejected.insert(id, version);
                }
            }
            let remove = || tier.ask("remove an entry", deadline, |backend| backend.remove(id, deadline)).is_some();
            if held.is_none() && !is_replaced && !(tier.store.is_writable() && !self.write.is_cancelled() && remove()) {
                tier.outdated.lock().insert(id, built.version);
            }
        }
        drop(self.write);

        let is_stored = !written.is_empty();
        claims.end(Ending::Built(written));
        entry.map(|entry| Uploaded { size: entry.value_size, is_stored })
    }
}

/// A failure is counted against `tier`.
fn make_entry(
    tiers: &Tiers,
    tier: &Tier,
    built: &Built<'_>,
    serialize: impl FnOnce(&mut Vec<u8>) -> Result<()>,
) -> Option<Entry> {
    let complete = |mut bytes: Vec<u8>| {
        format::add_dependencies(&mut bytes, built.dependencies);
        let start = bytes.len();
        serialize(&mut bytes).map(|()| Entry { value_size: bytes.len().saturating_sub(start) as u64, bytes })
    };
    let warn = |error| {
        tier.counters.errors.bump();
        tier.store.warn(Trouble::Unserializable, format_args!("a value is not stored, as serialize failed: {error}"));
    };
    begin_entry(tiers, built.key, built.build_ns, built.version).and_then(complete).map_err(warn).ok()
}
