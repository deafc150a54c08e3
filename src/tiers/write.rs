//! Putting one entry into stores: under its key's name, or beside the key's other entries and into their manifest.

use super::findings::Findings;
use super::listing_turn::ListingTurn;
use super::pending::PendingWrite;
use super::stack::Tiers;
use super::tier::Tier;
use crate::deadline::Deadline;
use crate::dependencies::Dependency;
use crate::error::{Error, Result};
use crate::key::Key;
use crate::log::log;
use crate::store::format::{self, Flaw, Header, Holds};
use crate::store::{Contents, Found, Head, Id, Manifest, Store, compression, leave_hint};
use crate::sys::process;

/// With `replace`, what the store has of the key makes way.
#[derive(Clone, Copy)]
pub enum Placement {
    /// Under the key's name.
    Alone { replace: bool },
    /// Under a name of its own, which the manifest lists.
    Listed { replace: bool },
}

/// An entry up to its payload.
pub fn begin_entry(tiers: &Tiers, key: Key<'_>, build_ns: u64, version: u64) -> Result<Vec<u8>> {
    let (release, host, pid) = (env!("CARGO_PKG_VERSION"), process::host_name(), std::process::id());
    let (name, compat, producer) =
        (&tiers.scope.name, &tiers.scope.compat, &format!("kilncache {release}, process {pid} on {host}"));
    format::begin(&Header { name, compat, producer, key, build_ns, created_ns: version })
        .map_err(|_| Error::out_of_memory(key.bytes.len()))
}

pub struct Writing<'a> {
    pub tiers: &'a Tiers,
    pub key: Key<'a>,
    pub id: Id,
    pub dependencies: &'a [Dependency],
    pub findings: &'a Findings,
    pub deadline: Deadline<'a>,
}

impl Writing<'_> {
    /// Where a new value goes in a store that has this under the key's name, or could not be asked. `None`: nowhere.
    pub fn placement(&self, tier: &Tier, found: Option<Found<Head>>, is_forced: bool) -> Option<Placement> {
        let is_of_no_use = |head: Head| {
            self.tiers.rejected.contains(self.id, head.version) || tier.store.has_unsigned(self.id, self.deadline)
        };
        match found {
            Some(Found::Flawed { flaw: Flaw::Newer, .. }) => None,
            None if !is_forced => None,
            _ if self.findings.make_a_variant(self.dependencies) => Some(Placement::Listed { replace: is_forced }),
            Some(Found::Nothing) => Some(Placement::Alone { replace: is_forced }),
            Some(Found::Entry(head)) if !is_forced && (head.is_manifest || !is_of_no_use(head)) => {
                self.findings.go_beside(head).then_some(Placement::Listed { replace: false })
            }
            _ => Some(Placement::Alone { replace: true }),
        }
    }

    /// Returns the stores that took the entry. If it is cancelled or rejected meanwhile, removes it from them again.
    pub fn to_each<'t>(
        &self,
        targets: &[(&'t Tier, Placement)],
        entry: &mut [u8],
        mut sealed_for: Option<&'t Store>,
        write: &PendingWrite,
    ) -> Vec<Store> {
        let (version, mut written, mut compressed) = (format::version(entry), Vec::new(), None);
        let is_unwanted = || write.is_cancelled() || self.tiers.rejected.contains(self.id, version);
        // A write that fails may have taken effect, or may yet.
        let mut tried = Vec::new();
        for &(tier, placement) in targets.iter().take_while(|_| !is_unwanted()) {
            let smaller =
                tier.store.compresses().then(|| compressed.get_or_insert_with(|| compression::compress(entry)));
            let (entry, sealed_for) = match smaller {
                Some(Some(smaller)) => (&mut smaller[..], None),
                _ => (&mut *entry, sealed_for.replace(&tier.store)),
            };
            tier.store.seal(entry, sealed_for);
            if self.to_one(tier, placement, entry, &mut |name| tried.push((tier, name))) {
                tier.counters.writes.bump();
                leave_hint(&tier.store, &self.tiers.scope.name, self.key, self.id, self.deadline);
                written.push(tier.store.clone());
            }
        }
        if !tried.is_empty() && is_unwanted() {
            // Whatever the caller's deadline: this undoes a wrong value.
            let is_gone = |(tier, name): &(&Tier, Id)| {
                tier.remove_version(*name, version, Deadline::NEVER) && written.contains(&tier.store)
            };
            if tried.iter().rev().filter(|&place| !is_gone(place)).count() > 0 {
                self.tiers.rejected.insert(self.id, version);
            }
            written.clear();
        }
        written
    }

    /// Says whether a reader of the store now finds the entry. `note` is told each name that it is written under.
    fn to_one(&self, tier: &Tier, placement: Placement, entry: &[u8], note: &mut dyn FnMut(Id)) -> bool {
        let version = format::version(entry);
        match placement {
            Placement::Alone { replace } => {
                note(self.id);
                let is_written = self.put(tier, self.id, entry, replace);
                // Another writer has taken the name since it was found vacant.
                let must_join = is_written == Some(false)
                    && self.head(tier).is_some_and(|head| head.version != version && self.findings.go_beside(head));
                is_written == Some(true)
                    || must_join && self.to_one(tier, Placement::Listed { replace: false }, entry, note)
            }
            Placement::Listed { replace } => {
                let name = self.id.of_variant(version);
                note(name);
                // The entry comes first, so that a reader of the manifest finds it.
                if self.put(tier, name, entry, true) != Some(true) {
                    return false;
                }
                let _turn = ListingTurn::wait(&tier.store, self.id, self.deadline);
                let mut attempts = (0..2).map_while(|_| self.list(tier, version, replace));
                let is_listed = attempts.any(|is_listed| is_listed);
                if !is_listed {
                    tier.remove_version(name, version, self.deadline);
                }
                is_listed
            }
        }
    }

    /// Of what lies under the key's name, if that can be read.
    fn head(&self, tier: &Tier) -> Option<Head> {
        match tier.tolerate("read", self.deadline, tier.store.head(self.id, self.deadline))? {
            Found::Entry(head) => Some(head),
            Found::Nothing | Found::Flawed { .. } => None,
        }
    }

    /// False if the name is taken, and `None` after a failure.
    fn put(&self, tier: &Tier, name: Id, entry: &[u8], replace: bool) -> Option<bool> {
        let is_written =
            tier.ask("write", self.deadline, |backend| backend.put(name, entry, replace, self.deadline))?;
        if is_written {
            tier.counters.bytes_written.add(entry.len() as u64);
            log!(Debug, "store {}: wrote entry {name}, {} bytes", tier.store, entry.len());
        }
        Some(is_written)
    }

    /// For an entry that goes to one store only.
    fn seal_and_put(&self, tier: &Tier, name: Id, entry: Vec<u8>, replace: bool) -> Option<bool> {
        let mut entry = tier.store.compresses().then(|| compression::compress(&entry)).flatten().unwrap_or(entry);
        tier.store.seal(&mut entry, None);
        self.put(tier, name, &entry, replace)
    }

    /// Puts a version at the top of the store's manifest, and removes the entries that drop out of it. False if the key's
    /// name was vacant and has just been taken, and `None` after a failure.
    ///
    /// Otherwise nothing makes the reading and the writing one step. Writers take turns, and if two do overlap, one of
    /// their entries goes unlisted and is built again.
    fn list(&self, tier: &Tier, version: u64, replace: bool) -> Option<bool> {
        let found = (!replace).then(|| tier.store.load(&self.tiers.scope, self.key, self.id, None, self.deadline));
        let found = tier.tolerate("read", self.deadline, found.transpose())?;
        let is_vacant = matches!(found, Some(Found::Nothing));
        let before = found.map_or(Some(Manifest::default()), |found| self.present(tier, found))?;
        let is_kept = |&(other, _): &(u64, _)| {
            let is_misleading = self.findings.misleading.iter().any(|(store, at)| *store == tier.store && *at == other);
            other != version && !is_misleading && !self.tiers.rejected.contains(self.id, other)
        };
        let newest = (version, self.dependencies.iter().collect());
        let after = Manifest::new([newest].into_iter().chain(before.variants().filter(is_kept)));

        let mut entry = begin_entry(self.tiers, self.key, 0, process::unix_time_ns()).ok()?;
        format::set_holds(&mut entry, Holds::Manifest);
        after.encode(&mut entry);
        let is_written = self.seal_and_put(tier, self.id, entry, !is_vacant)?;
        for dropped in before.versions().filter(|&listed| !after.lists(listed)) {
            tier.remove_version(self.id.of_variant(dropped), dropped, self.deadline);
        }
        Some(is_written)
    }

    /// The key's entries, given what was `found` under its name. One that lay alone there is copied to a name of its own.
    ///
    /// Whoever removes such an entry then removes the copy's name too, and the entry is looked for again after the copy
    /// is made. So either side sees the other, and an erased entry never comes back.
    fn present(&self, tier: &Tier, found: Found<(Head, Contents)>) -> Option<Manifest> {
        match found {
            Found::Entry((_, Contents::Manifest(manifest))) => Some(manifest),
            Found::Entry((head, Contents::Value(alone))) if !self.tiers.rejected.contains(self.id, alone.version) => {
                let copy = self.id.of_variant(alone.version);
                self.seal_and_put(tier, copy, alone.payload.buffer, true)?;
                match self.head(tier) {
                    Some(now) if now == head => return Some(Manifest::of_one(alone.version, &alone.dependencies)),
                    // Another writer may have listed the very same copy.
                    Some(now) if now.is_manifest => {}
                    _ => _ = tier.remove_version(copy, alone.version, Deadline::NEVER),
                }
                None
            }
            Found::Flawed { flaw: Flaw::Newer, .. } => None,
            Found::Nothing | Found::Entry(_) | Found::Flawed { .. } => Some(Manifest::default()),
        }
    }
}
