//! After a build: writing the new value to the stores, and releasing the claims.

use std::sync::Arc;

use super::pending::{Keyed, PendingWrite};
use super::stack::{Stores, Tiers, writable};
use super::tier::Tier;
use crate::deadline::Deadline;
use crate::error::{Error, Result};
use crate::key::Key;
use crate::log::log;
use crate::store::format::{self, Flaw, Header};
use crate::store::{Claim, Found, Id, Store, Trouble, Waiters, compression};
use crate::sys::process;

/// What the stores are told of a new value.
pub struct Built<'a> {
    pub key: Key<'a>,
    pub build_ns: u64,
    pub version: u64,
    /// This cache must never load the older value, even from a store that does not take the new one.
    pub is_refresh: bool,
    /// False for a value that is quicker to build than to keep.
    pub is_worth_storing: bool,
}

pub struct Uploaded {
    /// Of the serialized value.
    pub size: u64,
    pub is_stored: bool,
}

/// A value that is in memory, and still has to reach the stores.
pub struct Upload {
    stores: Stores,
    write: PendingWrite,
    /// What the stores have of this key is about to be removed, so it must not keep the new value out.
    must_replace: bool,
    /// What [`Self::prepare`] has made.
    prepared: Option<Option<Vec<u8>>>,
}

impl Upload {
    /// Call this under the cache's lock, so that of two values of one key the later one wins here too.
    pub fn begin(tiers: &Tiers, stores: Stores, value: impl Keyed) -> Self {
        let must_replace = tiers.pending.has_removal(value.key());
        Self { stores, must_replace, write: tiers.pending.begin(value), prepared: None }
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
        entry.as_ref().map_or(0, |entry| entry.len() as u64)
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
        let Self { stores, write, must_replace, prepared } = self;
        let id = tiers.scope.id_of(built.key);
        // Beside read-only stores alone, a refresh changes only memory, as every other call does.
        let is_refresh = built.is_refresh && writable(&stores).next().is_some();
        let wants_it = |tier: &Tier| built.is_worth_storing && tier.store.is_writable();

        let (mut seen, mut targets) = (Vec::new(), Vec::new());
        for tier in stores.iter().map(Arc::as_ref).filter(|tier| is_refresh || wants_it(tier)) {
            let is_forced = is_refresh || must_replace;
            let found = if !is_forced && claims.vacant.contains(&tier.store) {
                Some(Found::Nothing)
            } else {
                tier.tolerate("read", deadline, tier.store.version(id, deadline))
            };
            let replace = match found.as_ref() {
                _ if !wants_it(tier) => None,
                Some(Found::Nothing) => Some(is_forced),
                Some(Found::Flawed { flaw, .. }) => (*flaw != Flaw::Newer).then_some(true),
                Some(&Found::Entry(version)) => {
                    (is_forced || tiers.rejected.contains(id, version) || tier.store.has_unsigned(id, deadline))
                        .then_some(true)
                }
                None => is_forced.then_some(true),
            };
            targets.extend(replace.map(|replace| Target { tier, replace }));
            seen.push((tier, found));
        }

        let make = || targets.first().and_then(|first| make_entry(tiers, first.tier, built, serialize));
        let mut entry = prepared.unwrap_or_else(make);
        let written =
            entry.as_mut().map(|entry| write_each(&targets, id, entry, None, &write, deadline)).unwrap_or_default();

        // What a refresh found and did not replace must go. A newer entry is spared.
        for (tier, found) in seen.iter().filter(|(tier, _)| is_refresh && !written.contains(&&tier.store)) {
            match found {
                &Some(Found::Entry(version))
                    if !(tier.store.is_writable() && tier.remove_version(id, version, deadline)) =>
                {
                    tiers.rejected.insert(id, version);
                }
                None if tier.store.is_writable() && !write.is_cancelled() => {
                    tier.ask("remove an entry", deadline, |backend| backend.remove(id, deadline));
                }
                _ => {}
            }
        }
        drop(write);

        claims
            .release(|store| if written.contains(&store) { Waiters::Load } else { Waiters::AllBuild }, Deadline::NEVER);
        entry.map(|entry| Uploaded {
            size: entry.len() as u64 - format::payload_start(&entry),
            is_stored: !written.is_empty(),
        })
    }
}

/// A failure is counted against `tier`.
fn make_entry(
    tiers: &Tiers,
    tier: &Tier,
    built: &Built<'_>,
    serialize: impl FnOnce(&mut Vec<u8>) -> Result<()>,
) -> Option<Vec<u8>> {
    let (version, host, pid) = (env!("CARGO_PKG_VERSION"), process::host_name(), std::process::id());
    let begun = format::begin(&Header {
        name: &tiers.scope.name,
        compat: &tiers.scope.compat,
        producer: &format!("kilncache {version}, process {pid} on {host}"),
        key: built.key,
        build_ns: built.build_ns,
        created_ns: built.version,
    });
    let begun = begun.map_err(|_| Error::out_of_memory(built.key.bytes.len()));
    let warn = |error| {
        tier.counters.errors.bump();
        tier.store.warn(Trouble::Unserializable, format_args!("a value is not stored, as serialize failed: {error}"));
    };
    begun.and_then(|mut entry| serialize(&mut entry).map(|()| entry)).map_err(warn).ok()
}

pub struct Target<'a> {
    pub tier: &'a Tier,
    /// Whether to replace what it has.
    pub replace: bool,
}

/// Returns the stores that took the entry. If the write is cancelled meanwhile, removes it from them again.
pub fn write_each<'a>(
    targets: &[Target<'a>],
    id: Id,
    entry: &mut [u8],
    mut sealed_for: Option<&'a Store>,
    write: &PendingWrite,
    deadline: Deadline<'_>,
) -> Vec<&'a Store> {
    let (mut written, mut compressed) = (Vec::new(), None);
    for &Target { tier, replace } in targets.iter().take_while(|_| !write.is_cancelled()) {
        let smaller = tier.store.compresses().then(|| compressed.get_or_insert_with(|| compression::compress(entry)));
        let (entry, sealed_for) = match smaller {
            Some(Some(smaller)) => (&mut smaller[..], None),
            _ => (&mut *entry, sealed_for.replace(&tier.store)),
        };
        tier.store.seal(entry, sealed_for);
        if tier.ask("write", deadline, |backend| backend.put(id, entry, replace, deadline)) == Some(true) {
            tier.counters.writes.bump();
            tier.counters.bytes_written.add(entry.len() as u64);
            log!(Debug, "store {}: wrote entry {id}, {} bytes", tier.store, entry.len());
            written.push(tier);
        }
    }
    if write.is_cancelled() {
        // Whatever the caller's deadline: this undoes a wrong value.
        written.drain(..).for_each(|tier| _ = tier.remove_version(id, format::version(entry), Deadline::NEVER));
    }
    written.into_iter().map(|tier| &tier.store).collect()
}

/// The claims that go with a ticket. Dropping them lets one waiter in each store take over.
#[derive(Default)]
pub struct Claims {
    held: Vec<Claim>,
    /// The servers that had no entry once they were claimed, which spares the upload a request.
    vacant: Vec<Store>,
    /// Another process had one of them first, and stored nothing.
    pub were_taken_over: bool,
}

impl Claims {
    pub(super) fn add(&mut self, claim: Claim, is_taken_over: bool) {
        self.held.push(claim);
        self.were_taken_over |= is_taken_over;
    }

    pub(super) fn note_vacant(&mut self, store: &Store) {
        self.vacant.extend(store.is_remote().then(|| store.clone()));
    }

    /// In the reverse of the order in which they were taken.
    pub fn release(self, waiters_of: impl Fn(&Store) -> Waiters, deadline: Deadline<'_>) {
        for mut claim in self.held.into_iter().rev() {
            claim.release(waiters_of(claim.store()), deadline);
        }
    }
}
