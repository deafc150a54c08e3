//! What the leader of a flight does before it builds: read the stores, and claim the key among other processes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::explain::Reason;
use super::stats::Count;
use super::stores::writable;
use super::writes::Underway;
use super::{Shared, Value};
use crate::error::{ErrorKind, Result};
use crate::flight::{Flight, Patience, Stage};
use crate::key::OwnedKey;
use crate::log::log;
use crate::memory::{Facts, Ref, Room};
use crate::store::format::Flaw;
use crate::store::{Attempt, Claim, Found, Id, Store, Stored, Trouble};

/// The claims that go with a ticket.
#[derive(Default)]
pub struct Claims {
    pub held: Vec<Claim>,
    /// Another process had one of them first, and stored nothing.
    pub were_taken_over: bool,
}

pub enum Fetched<V> {
    /// With the time that reading and deserializing it took.
    Loaded(Ref<V>, Id, Duration),
    /// With the reason, if it is other than that no store has the key.
    Missing(Claims, Option<Reason>),
}

/// An entry, and the position of the store that had it.
type Hit = (usize, Stored);

pub struct Fetch<'a, V: Value> {
    shared: &'a Shared<V>,
    flight: &'a Arc<Flight<Ref<V>>>,
    stores: &'a [Store],
    id: Id,
    /// `None` for a caller that will not build.
    patience: Option<&'a Patience<'a>>,
    /// The positions of stores that cannot be read or could not take the entry, so that a claim there is pointless.
    useless: Vec<usize>,
    /// The position and version of each intact entry that this process cannot use. They stay, since others may.
    unusable: Vec<(usize, u64)>,
    claims: Claims,
    reason: Option<Reason>,
    last_read_time: Duration,
    /// For another process.
    may_wait: bool,
    has_waited: bool,
    has_told: bool,
}

impl<'a, V: Value> Fetch<'a, V> {
    pub(super) fn new(
        shared: &'a Shared<V>,
        flight: &'a Arc<Flight<Ref<V>>>,
        stores: &'a [Store],
        patience: Option<&'a Patience<'a>>,
        may_wait: bool,
    ) -> Self {
        let id = shared.scope.id_of(flight.key().key);
        let (useless, unusable, claims) = Default::default();
        Self {
            shared,
            flight,
            stores,
            id,
            patience,
            useless,
            unusable,
            claims,
            reason: None,
            last_read_time: Duration::ZERO,
            may_wait,
            has_waited: false,
            has_told: false,
        }
    }

    pub fn run(mut self) -> Result<Fetched<V>> {
        while let Some((position, mut stored)) = self.search()? {
            self.flight.set_stage(Stage::Loading);
            log!(Debug, "store {}: loaded entry {}", self.stores[position], self.id);
            self.fill(position, &mut stored);
            self.claims = Claims::default();
            let Stored { payload, build_ns, version } = stored;
            let facts = Facts { weight: payload.len() as u64, cost_ns: build_ns, version };
            let (started, room) = (Instant::now(), Room::new(self.flight.key().key)?);
            match self.shared.value_type.deserialize(payload) {
                Ok(value) => {
                    let entry = self.shared.new_entry(room, self.flight.key(), value, facts);
                    return Ok(Fetched::Loaded(entry, self.id, self.last_read_time + started.elapsed()));
                }
                // That says nothing of the entry.
                Err(error) if error.kind() == ErrorKind::Cancelled => return Err(error),
                Err(error) => {
                    let why = format!("it did not load: {error}");
                    self.shared.pass_over(&self.stores[position], self.id, version, &why);
                    self.unusable.push((position, version));
                }
            }
            self.reason = Some(Reason::EntryRejected);
            // What the next peer builds would be no better.
            self.may_wait &= !self.has_waited;
        }
        Ok(Fetched::Missing(self.claims, self.reason))
    }

    fn search(&mut self) -> Result<Option<Hit>> {
        let positions = 0..self.stores.len();
        // A server behind a writable directory is read under that directory's claim: by one process a machine.
        let will_wait = self.may_wait && self.patience.is_some_and(|patience| patience.waits_for_builds);
        let stores = self.stores;
        let is_put_off = |position: usize| {
            will_wait && stores[position].is_remote() && writable(&stores[..position]).any(|store| !store.is_remote())
        };
        let mut hit = positions.clone().filter(|&position| !is_put_off(position)).find_map(|at| self.read(at));
        let Some(patience) = self.patience else { return Ok(hit) };
        for position in positions {
            if hit.is_none() && is_put_off(position) {
                hit = self.read(position);
            }
            if hit.is_none() && stores[position].is_writable() {
                hit = self.claim(position, patience)?;
            }
        }
        Ok(hit)
    }

    fn read(&mut self, position: usize) -> Option<Hit> {
        let (shared, store, id) = (self.shared, &self.stores[position], self.id);
        let remove = |version| {
            !store.is_writable()
                || shared.tolerate(store, "remove an entry", store.remove_version(id, version)).is_some()
        };
        // A waiter polls, and the head tells that the entry is still the same.
        if self.unusable.iter().any(|&(at, _)| at == position)
            && matches!(store.version(id), Ok(Found::Entry(version)) if self.unusable.contains(&(position, version)))
        {
            return None;
        }
        let started = Instant::now();
        let found = shared.tolerate(store, "read", store.load(&shared.scope, self.flight.key().key, id));
        self.last_read_time = started.elapsed();
        let (is_vacant, reason) = match found {
            Some(Found::Nothing) => (true, None),
            Some(Found::Entry(stored)) if shared.rejected.contains(id, stored.version) => {
                self.unusable.push((position, stored.version));
                (true, Some(Reason::EntryRejected))
            }
            Some(Found::Entry(stored)) => return Some((position, stored)),
            Some(Found::Flawed { flaw: Flaw::Damaged(why), version }) => {
                shared.counters.bump(Count::StoreRejections);
                store.warn(Trouble::Damaged, format_args!("entry {id} is damaged, and is built again: {why}"));
                (remove(version), Some(Reason::EntryDamaged))
            }
            Some(Found::Flawed { flaw: Flaw::Unsigned, version }) => {
                shared.counters.bump(Count::StoreRejections);
                let message = format_args!("entry {id} is built again: it is not signed with this store's secret");
                store.warn(Trouble::Unsigned, message);
                self.unusable.push((position, version));
                (true, Some(Reason::EntryDamaged))
            }
            Some(Found::Flawed { flaw: Flaw::Newer, .. }) => (false, Some(Reason::CompatDiffers)),
            None => (false, Some(Reason::StoreUnavailable)),
        };
        self.reason = self.reason.or(reason);
        self.useless.extend((!is_vacant).then_some(position));
        None
    }

    /// Waits until the entry appears, or this process has the claim, or there is no point in waiting.
    fn claim(&mut self, position: usize, patience: &Patience<'_>) -> Result<Option<Hit>> {
        let store = &self.stores[position];
        let mut claim = Claim::new(store, self.id);
        let mut waiting_since = None;
        while !self.useless.contains(&position) {
            match self.shared.tolerate(store, "claim an entry", claim.attempt()) {
                Some(Attempt::Won) => {
                    self.claims.held.push(claim);
                    self.claims.were_taken_over |= waiting_since.is_some();
                    return Ok(self.read(position));
                }
                Some(Attempt::Taken) if self.may_wait => {
                    self.pause(store, waiting_since.get_or_insert_with(Instant::now).elapsed(), patience)?;
                }
                Some(Attempt::Taken | Attempt::Futile) | None => break,
            }
            if let Some(hit) = self.read(position) {
                return Ok(Some(hit));
            }
        }
        Ok(None)
    }

    /// Sleeps for a part of the time `waited` so far: a short build is noticed soon, and a long one is seldom asked about.
    fn pause(&mut self, store: &Store, waited: Duration, patience: &Patience<'_>) -> Result<()> {
        patience.allows(Stage::AwaitingPeer)?;
        if !std::mem::replace(&mut self.has_waited, true) {
            self.shared.counters.bump(Count::PeerWaits);
            log!(Debug, "store {store}: waiting for another process to build entry {}", self.id);
        }
        self.flight.set_stage(Stage::AwaitingPeer);
        let Some(left) = store.peer_wait().checked_sub(waited) else {
            let (id, limit) = (self.id, store.peer_wait());
            store.warn(Trouble::SlowPeer, format_args!("entry {id} is built here too, after {limit:?} of waiting"));
            self.may_wait = false;
            return Ok(());
        };
        if waited > (store.peer_wait() / 60).max(Duration::from_secs(1)) && !std::mem::replace(&mut self.has_told, true)
        {
            let (name, key) = (&self.shared.scope.name, self.flight.key().key.brief());
            let message =
                format!("cache \"{name}\" waits up to {}s more for another process to build {key}", left.as_secs());
            store.warn(Trouble::LongWait, format_args!("{message}"));
        }
        let longest = store.poll_interval();
        let (started, duration) = (Instant::now(), (waited / 8).clamp(longest / 16, longest).min(left));
        while self.may_wait
            && let Some(rest) = duration.checked_sub(started.elapsed())
        {
            let sleep = patience.next_sleep()?.map_or(rest, |sleep| sleep.min(rest)).min(Duration::from_millis(50));
            self.may_wait = !self.flight.pause(sleep);
        }
        Ok(())
    }

    /// Copies a hit to the writable stores before the one that had it. A signature vouches for an entry, so one that came
    /// from a store without a secret does not go into a store that has one.
    fn fill(&self, position: usize, stored: &mut Stored) {
        let takes_it =
            |store: &Store| store.is_writable() && (self.stores[position].has_secret() || !store.has_secret());
        let earlier = (0..position).filter(|at| !self.useless.contains(at) && takes_it(&self.stores[*at]));
        let is_outdated = |at| self.unusable.iter().any(|&(other, version)| other == at && version <= stored.version);
        let targets: Vec<_> = earlier.map(|at| (&self.stores[at], is_outdated(at))).collect();
        if targets.is_empty() {
            return;
        }
        let mut key = OwnedKey::new(self.flight.key()).ok();
        let write = self.shared.locked(|state| {
            key.take_if(|_| state.flights.contains(self.flight)).map(|key| state.writes.begin_copy(key))
        });
        if let Some(underway) = write.map(|write| Underway(self.shared, write)) {
            self.shared.write_out(
                &underway.1,
                self.id,
                &mut stored.payload.buffer,
                Some(&self.stores[position]),
                &targets,
            );
        }
    }
}
