//! Reading one key from the stores: its entry, or its manifest and then each entry that may fit.

use std::io;
use std::time::{Duration, Instant};

use super::findings::{Findings, Obstacle};
use super::stack::{Stores, Tiers};
use super::tier::Tier;
use super::write::{Placement, Writing};
use crate::deadline::Deadline;
use crate::dependencies::{Dependency, Surroundings};
use crate::key::{Hashed, OwnedKey};
use crate::log::log;
use crate::store::format::Flaw;
use crate::store::{Contents, Found, Head, Id, Manifest, Store, Stored, Trouble};

/// What is known of one store.
#[derive(Default)]
struct Probe {
    /// What lies under the key's name, and has been read. It stays there, since others may have a use for it.
    head: Option<Head>,
    manifest: Manifest,
    /// The entries in that manifest which fit and are still to be fetched, oldest first.
    untried: Vec<u64>,
    /// It cannot be read, or could not take an entry, so a claim there is pointless.
    is_useless: bool,
    /// It has answered, but not with the entry that was used.
    has_missed: bool,
}

impl Probe {
    /// Whether the manifest lists this version with the entry's very dependencies.
    fn has_listed(&self, stored: &Stored) -> bool {
        let own = || stored.dependencies.iter().map(Dependency::meaning);
        let listed = self.manifest.variants().find(|&(version, _)| version == stored.version);
        listed.is_some_and(|(_, needs)| needs.into_iter().map(Dependency::meaning).eq(own()))
    }
}

pub struct Reading<'a> {
    pub(super) tiers: &'a Tiers,
    pub(super) stores: Stores,
    pub(super) key: Hashed<'a>,
    pub(super) id: Id,
    pub(super) deadline: Deadline<'a>,
    surroundings: Surroundings<'a>,
    /// By the stores' positions.
    probes: Vec<Probe>,
    /// The position of the store that was read last, and how long that took.
    last: (usize, Duration),
    /// The name under which the last entry was found.
    found_at: Id,
    pub findings: Findings,
}

impl<'a> Reading<'a> {
    pub fn new(
        tiers: &'a Tiers,
        stores: Stores,
        key: Hashed<'a>,
        surroundings: Surroundings<'a>,
        findings: Findings,
        deadline: Deadline<'a>,
    ) -> Self {
        let (id, probes) = (tiers.scope.id_of(key.key), stores.iter().map(|_| Probe::default()).collect());
        Self {
            tiers,
            stores,
            key,
            id,
            deadline,
            surroundings,
            probes,
            last: Default::default(),
            found_at: id,
            findings,
        }
    }

    /// What was last read under the key's name.
    pub(super) fn head(&self, position: usize) -> Option<Head> {
        self.probes[position].head
    }

    pub(super) fn is_useless(&self, position: usize) -> bool {
        self.probes[position].is_useless
    }

    /// After the store was read under its claim.
    pub(super) fn note_if_vacant(&mut self, position: usize) {
        let store = &self.stores[position].store;
        let is_vacant = store.is_remote() && self.probes[position].head.is_none() && self.findings.obstacle.is_none();
        self.findings.vacant.extend(is_vacant.then(|| store.clone()));
    }

    /// The store's next entry whose dependencies hold.
    pub(super) fn next(&mut self, position: usize) -> Option<Stored> {
        let started = Instant::now();
        let found = self.next_listed(position).or_else(|| {
            let is_news = !self.is_unchanged(position);
            is_news.then(|| self.fetch(position, None).or_else(|| self.next_listed(position)))?
        });
        self.last = (position, started.elapsed());
        found
    }

    /// A waiter polls, and the head tells that there is nothing new.
    fn is_unchanged(&self, position: usize) -> bool {
        let read_again = || self.stores[position].store.head(self.id, self.deadline);
        self.probes[position].head.is_some_and(|known| matches!(read_again(), Ok(Found::Entry(head)) if head == known))
    }

    fn next_listed(&mut self, position: usize) -> Option<Stored> {
        while let Some(version) = self.probes[position].untried.pop() {
            if self.is_wanted(version)
                && let found @ Some(_) = self.fetch(position, Some(version))
            {
                return found;
            }
        }
        None
    }

    fn is_wanted(&mut self, version: u64) -> bool {
        let is_rejected = self.tiers.rejected.contains(self.id, version);
        if is_rejected {
            self.meet(Obstacle::Rejected);
        }
        !is_rejected && !self.findings.declined.contains(&version)
    }

    fn meet(&mut self, obstacle: Obstacle) {
        self.findings.obstacle.get_or_insert(obstacle);
    }

    /// If a refresh has left the store's entries [outdated](Tier::outdated), also rejects them.
    fn load(&self, tier: &Tier, listed: Option<u64>) -> io::Result<Found<(Head, Contents)>> {
        let refresh = tier.outdated.lock().get(&self.id).copied().filter(|_| listed.is_none());
        let found = tier.store.load(&self.tiers.scope, self.key.key, self.id, listed, self.deadline)?;
        if let Some(refresh) = refresh {
            let reject = |version| _ = self.tiers.rejected.insert(self.id, version);
            match &found {
                Found::Entry((_, Contents::Manifest(manifest))) => manifest.versions().for_each(reject),
                Found::Entry((head, _)) => reject(head.version),
                Found::Nothing | Found::Flawed { .. } => {}
            }
            let mut outdated = tier.outdated.lock();
            if outdated.get(&self.id) == Some(&refresh) {
                outdated.remove(&self.id);
            }
        }
        Ok(found)
    }

    /// Reads what lies under the key's name, or the `listed` version of it.
    fn fetch(&mut self, position: usize, listed: Option<u64>) -> Option<Stored> {
        let (tier, deadline) = (self.stores[position].clone(), self.deadline);
        let (store, name) = (&tier.store, listed.map_or(self.id, |version| self.id.of_variant(version)));
        let found = tier.tolerate("read", deadline, self.load(&tier, listed));
        let probe = &mut self.probes[position];
        probe.has_missed |= found.is_some();
        if listed.is_none() {
            probe.head = match &found {
                Some(Found::Entry((head, _))) => Some(*head),
                &Some(Found::Flawed { flaw: Flaw::Unsigned, head }) => Some(head),
                _ => None,
            };
        }
        if let Some(Found::Entry((head, _))) = &found {
            tier.counters.bytes_read.add(head.size);
        }
        let (is_usable, obstacle) = match found {
            Some(Found::Nothing) => (true, listed.map(|_| Obstacle::Gone)),
            Some(Found::Entry((_, Contents::Manifest(manifest)))) => {
                let fitting = manifest.fitting(self.surroundings, deadline);
                probe.untried = fitting.iter().flatten().rev().copied().collect();
                probe.manifest = manifest;
                (true, fitting.err().map(Obstacle::Unfit))
            }
            Some(Found::Entry((_, Contents::Value(stored)))) => {
                if !self.is_wanted(stored.version) {
                    return None;
                }
                let is_checked = listed.is_some() && self.probes[position].has_listed(&stored);
                let unchecked = if is_checked { &[][..] } else { &stored.dependencies };
                let Some(change) = self.surroundings.change(unchecked, deadline) else {
                    log!(Debug, "store {store}: loaded entry {name}");
                    self.found_at = name;
                    return Some(stored);
                };
                (true, Some(Obstacle::Unfit(change)))
            }
            Some(Found::Flawed { flaw: Flaw::Damaged(why), head }) => {
                tier.counters.rejections.bump();
                store.warn(Trouble::Damaged, format_args!("entry {name} is damaged, and is built again: {why}"));
                (!store.is_writable() || tier.remove_version(name, head.version, deadline), Some(Obstacle::Damaged))
            }
            Some(Found::Flawed { flaw: Flaw::Unsigned, .. }) => {
                tier.counters.rejections.bump();
                let message = format_args!("entry {name} is built again: it is not signed with this store's secret");
                store.warn(Trouble::Unsigned, message);
                (true, Some(Obstacle::Damaged))
            }
            Some(Found::Flawed { flaw: Flaw::Newer, .. }) => (listed.is_some(), Some(Obstacle::NewerFormat)),
            None => (false, Some(Obstacle::Unavailable)),
        };
        let is_listed_in_vain = matches!(obstacle, Some(Obstacle::Gone | Obstacle::Damaged | Obstacle::Unfit(_)));
        self.findings.misleading.extend(listed.filter(|_| is_listed_in_vain).map(|version| (store.clone(), version)));
        obstacle.into_iter().for_each(|obstacle| self.meet(obstacle));
        if !is_usable {
            self.probes[position].is_useless = true;
            self.probes[position].untried.clear();
        }
        None
    }

    /// Copies what was just found to the writable stores before the one that had it, if the key `is_current`: not erased
    /// or replaced since the lookup began.
    pub(super) fn fill_earlier_stores(&self, stored: &mut Stored, is_current: impl FnOnce() -> bool) {
        let (position, _) = self.last;
        let source = &self.stores[position].store;
        let is_variant = self.findings.make_a_variant(&stored.dependencies);
        let target = |at: usize| {
            let (tier, Probe { head, is_useless, .. }) = (&*self.stores[at], &self.probes[at]);
            // A signature vouches for an entry, so one from a store without a secret does not go into a store with one.
            let takes_it = tier.store.is_writable() && (source.has_secret() || !tier.store.has_secret());
            let placement = match head {
                _ if is_variant || head.is_some_and(|head| head.is_manifest) => Placement::Listed { replace: false },
                _ => Placement::Alone { replace: head.is_some_and(|head| head.version <= stored.version) },
            };
            (takes_it && !is_useless).then_some((tier, placement))
        };
        let targets: Vec<_> = (0..position).filter_map(target).collect();
        if !targets.is_empty()
            && let Ok(write) = OwnedKey::new(self.key).map(|key| self.tiers.pending.begin(key, false))
            && is_current()
        {
            let Self { tiers, key, id, deadline, ref findings, .. } = *self;
            let writing = Writing { tiers, key: key.key, id, dependencies: &stored.dependencies, findings, deadline };
            writing.to_each(&targets, &mut stored.payload.buffer, (!stored.was_compressed).then_some(source), &write);
        }
    }

    /// The store and the name of what was just found.
    pub fn source(&self) -> (&Store, Id) {
        (&self.stores[self.last.0].store, self.found_at)
    }

    /// Counts what was just found as its store's hit. Returns how long it took to read.
    pub fn accept(&mut self) -> Duration {
        let (position, read_time) = self.last;
        self.probes[position].has_missed = false;
        self.stores[position].counters.hits.bump();
        read_time
    }

    /// Says that what was just found is broken. It stays in its store until a new value replaces it.
    pub(super) fn pass_over(&mut self, version: u64, why: &str) {
        self.tiers.pass_over(&self.stores[self.last.0], self.id, version, why);
        self.findings.obstacle = Some(Obstacle::Rejected);
    }

    /// Whether the host has rejected this version since it was read.
    pub fn is_rejected(&self, version: u64) -> bool {
        self.tiers.rejected.contains(self.id, version)
    }
}

impl Drop for Reading<'_> {
    fn drop(&mut self) {
        let missed = self.stores.iter().zip(&self.probes).filter(|(_, probe)| probe.has_missed);
        missed.for_each(|(tier, _)| tier.counters.misses.bump());
    }
}
