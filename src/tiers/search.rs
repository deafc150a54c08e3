//! Before a build: reading the stores, and claiming the key among other processes.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::pace;
use super::stack::{Stores, Tiers, writable};
use super::upload::{Claims, Target, write_each};
use crate::deadline::Deadline;
use crate::error::Result;
use crate::key::{Hashed, OwnedKey};
use crate::log::log;
use crate::store::format::Flaw;
use crate::store::{Attempt, Claim, Found, Id, Stored, Trouble, Waiters};
use crate::sys::clock;

/// What a cancelled call spends on releasing its claims. After that they lapse.
const HASTY_RELEASE: Duration = Duration::from_millis(40);

/// How often a waiter looks whether a release has been announced, which takes no request.
const LISTENING_INTERVAL: Duration = Duration::from_millis(10);

pub enum Step {
    /// If it turns out to be of no use, pass over it and go on.
    Found(Stored),
    /// Another process is building the key. Go on after this long.
    Wait(Duration),
    Missing,
}

/// Why a store that may have the key did not give it.
#[derive(Clone, Copy)]
pub enum Obstacle {
    Damaged,
    Rejected,
    NewerFormat,
    Unavailable,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// No claim is taken.
    Read,
    Build,
    /// The caller is ready to wait for another process.
    BuildOrWait,
}

enum Progress {
    Start,
    /// At the store in this position.
    Claiming(usize),
    Waiting(usize, Waiter),
}

/// Seeks one store's claim.
struct Waiter {
    claim: Claim,
    /// Since when it has waited, and when its next poll is due.
    times: Option<(Instant, Instant)>,
    /// A poll of a server is one request: for the entry and for the claim by turns.
    reads_next: bool,
}

/// One look for one key. It never sleeps: its caller does that between steps.
pub struct Search<'a> {
    tiers: &'a Tiers,
    stores: Stores,
    key: Hashed<'a>,
    id: Id,
    deadline: Deadline<'a>,
    purpose: Purpose,
    /// For another process.
    pub may_wait: bool,
    /// How many wait at a server, if not as many as the launcher says.
    pub(super) waiters: Option<u32>,
    progress: Progress,
    claims: Claims,
    /// The positions of stores that cannot be read or could not take the entry, so that a claim there is pointless.
    useless: Vec<usize>,
    /// The position and version of each intact entry that this process cannot use. They stay, since others may.
    unusable: Vec<(usize, u64)>,
    /// The positions of stores that have answered, but not with the entry that was used.
    missed: BTreeSet<usize>,
    /// The position of the store that was read last, and how long that took.
    last_read: (usize, Duration),
    obstacle: Option<Obstacle>,
    has_waited: bool,
    has_warned_of_wait: bool,
}

impl<'a> Search<'a> {
    pub fn new(
        tiers: &'a Tiers,
        stores: Stores,
        key: Hashed<'a>,
        purpose: Purpose,
        may_wait: bool,
        deadline: Deadline<'a>,
    ) -> Self {
        let (claims, useless, unusable, missed, last_read, obstacle, has_waited, has_warned_of_wait) =
            Default::default();
        let (id, progress) = (tiers.scope.id_of(key.key), Progress::Start);
        Self {
            tiers,
            stores,
            key,
            id,
            deadline,
            purpose,
            may_wait,
            waiters: None,
            progress,
            claims,
            useless,
            unusable,
            missed,
            last_read,
            obstacle,
            has_waited,
            has_warned_of_wait,
        }
    }

    /// Reads the stores in order, and then takes the claim of each writable one.
    pub fn step(&mut self) -> Result<Step> {
        let stores = self.stores.clone();
        loop {
            let step = match std::mem::replace(&mut self.progress, Progress::Start) {
                Progress::Start => {
                    self.progress = Progress::Claiming(if self.purpose == Purpose::Read { stores.len() } else { 0 });
                    (0..stores.len()).find_map(|position| (!self.is_deferred(position)).then(|| self.read(position))?)
                }
                Progress::Claiming(position) if position == stores.len() => return Ok(Step::Missing),
                Progress::Claiming(position) => {
                    let claim = Claim::new(&stores[position].store, self.id);
                    (self.is_deferred(position).then(|| self.read(position)).flatten())
                        .or_else(|| self.claim(position, Waiter { claim, times: None, reads_next: true }))
                }
                Progress::Waiting(position, waiter) => self.poll(position, waiter),
            };
            self.deadline.check()?;
            if let Some(step) = step {
                return Ok(step);
            }
        }
    }

    /// A server behind a writable directory is read under that directory's claim: by one process a machine.
    fn is_deferred(&self, position: usize) -> bool {
        self.purpose == Purpose::BuildOrWait
            && self.stores[position].store.is_remote()
            && writable(&self.stores[..position]).any(|tier| !tier.store.is_remote())
    }

    fn read(&mut self, position: usize) -> Option<Step> {
        let (tier, id, deadline) = (&self.stores[position], self.id, self.deadline);
        let store = &tier.store;
        // A waiter polls, and the head tells that the entry is still the same.
        if self.unusable.iter().any(|&(at, _)| at == position)
            && matches!(store.version(id, deadline), Ok(Found::Entry(version)) if self.unusable.contains(&(position, version)))
        {
            return None;
        }
        let started = Instant::now();
        let found = tier.tolerate("read", deadline, store.load(&self.tiers.scope, self.key.key, id, deadline));
        self.last_read = (position, started.elapsed());
        self.missed.extend(found.is_some().then_some(position));
        if let Some(Found::Entry(stored)) = &found {
            tier.counters.bytes_read.add(stored.size);
        }
        let (is_vacant, obstacle) = match found {
            Some(Found::Nothing) => (true, None),
            Some(Found::Entry(stored)) if self.tiers.rejected.contains(id, stored.version) => {
                self.unusable.push((position, stored.version));
                (true, Some(Obstacle::Rejected))
            }
            Some(Found::Entry(stored)) => {
                log!(Debug, "store {store}: loaded entry {id}");
                self.progress = Progress::Start;
                return Some(Step::Found(stored));
            }
            Some(Found::Flawed { flaw: Flaw::Damaged(why), version }) => {
                tier.counters.rejections.bump();
                store.warn(Trouble::Damaged, format_args!("entry {id} is damaged, and is built again: {why}"));
                (!store.is_writable() || tier.remove_version(id, version, deadline), Some(Obstacle::Damaged))
            }
            Some(Found::Flawed { flaw: Flaw::Unsigned, version }) => {
                tier.counters.rejections.bump();
                let message = format_args!("entry {id} is built again: it is not signed with this store's secret");
                store.warn(Trouble::Unsigned, message);
                self.unusable.push((position, version));
                (true, Some(Obstacle::Damaged))
            }
            Some(Found::Flawed { flaw: Flaw::Newer, .. }) => (false, Some(Obstacle::NewerFormat)),
            None => (false, Some(Obstacle::Unavailable)),
        };
        self.obstacle = self.obstacle.or(obstacle);
        self.useless.extend((!is_vacant).then_some(position));
        None
    }

    /// One attempt at a store's claim. The search moves on to the next store, unless it has to wait.
    fn claim(&mut self, position: usize, mut waiter: Waiter) -> Option<Step> {
        self.progress = Progress::Claiming(position + 1);
        let tier = Some(&self.stores[position])
            .filter(|tier| tier.store.is_writable() && !self.useless.contains(&position))?;
        match tier.tolerate("claim an entry", self.deadline, waiter.claim.try_acquire(self.deadline))? {
            Attempt::Acquired => {
                self.claims.add(waiter.claim, waiter.times.is_some());
                // The last holder may have stored the entry since it was looked for.
                let found = self.read(position);
                if found.is_none() && self.obstacle.is_none() {
                    self.claims.note_vacant(&self.stores[position].store);
                }
                found
            }
            Attempt::Released => self.read(position).or_else(|| self.claim(position, waiter)),
            Attempt::HeldElsewhere if self.may_wait => Some(self.wait(position, waiter)),
            Attempt::HeldElsewhere | Attempt::BuildAnyway => None,
        }
    }

    fn poll(&mut self, position: usize, mut waiter: Waiter) -> Option<Step> {
        let lease = waiter.claim.lease()?;
        let (is_on_server, was_released) = (lease.is_on_server(), lease.was_released(self.deadline));
        let rest = waiter.times.and_then(|(_, due)| due.checked_duration_since(clock::now()));
        if let (Some(false), Some(rest), true) = (was_released, rest, self.may_wait) {
            self.progress = Progress::Waiting(position, waiter);
            return Some(Step::Wait(rest.min(LISTENING_INTERVAL)));
        }
        let does_both = !is_on_server || was_released == Some(true) || !self.may_wait;
        let reads = waiter.reads_next;
        waiter.reads_next = !reads;
        if (does_both || reads)
            && let found @ Some(_) = self.read(position)
        {
            found
        } else if does_both || !reads || self.useless.contains(&position) {
            self.claim(position, waiter)
        } else {
            Some(self.wait(position, waiter))
        }
    }

    fn wait(&mut self, position: usize, mut waiter: Waiter) -> Step {
        let (now, is_first, deadline) = (clock::now(), waiter.times.is_none(), self.deadline);
        let since = waiter.times.map_or(now, |(since, _)| since);
        let left = self.patience_left(&waiter.claim, now - since);
        let (pause, listens) = waiter.claim.lease().map_or((Duration::ZERO, false), |lease| {
            let (interval, building_for) = (lease.poll_interval(), lease.held_for().max(now - since));
            if !lease.is_on_server() {
                return (pace::alone(interval, building_for), false);
            }
            let waiters = self.waiters.unwrap_or_else(|| pace::waiters(self.is_deferred(position)));
            (pace::in_crowd(interval, building_for, waiters, is_first), lease.was_released(deadline).is_some())
        });
        let pause = pause.min(left);
        waiter.times = Some((since, now + pause));
        self.progress = Progress::Waiting(position, waiter);
        Step::Wait(if listens { pause.min(LISTENING_INTERVAL) } else { pause })
    }

    /// Warns of a long wait, and ends one that is too long.
    fn patience_left(&mut self, claim: &Claim, waited: Duration) -> Duration {
        let (store, id, limit) = (claim.store(), self.id, claim.store().peer_wait());
        if !std::mem::replace(&mut self.has_waited, true) {
            log!(Debug, "store {store}: waiting for another process to build entry {id}");
        }
        let Some(left) = limit.checked_sub(waited) else {
            store.warn(Trouble::SlowPeer, format_args!("entry {id} is built here too, after {limit:?} of waiting"));
            self.may_wait = false;
            return Duration::ZERO;
        };
        if waited > (limit / 60).max(Duration::from_secs(1)) && !std::mem::replace(&mut self.has_warned_of_wait, true) {
            let (name, key, seconds) = (&self.tiers.scope.name, self.key.key.brief(), left.as_secs());
            store.warn(
                Trouble::LongWait,
                format_args!("cache \"{name}\" waits up to {seconds}s more for another process to build {key}"),
            );
        }
        left
    }

    /// Copies what was just found to the writable stores before the one that had it, and releases the claims. The copy is
    /// made only if the key `is_current`: not erased or replaced since the search began.
    pub fn fill_earlier_stores(&mut self, stored: &mut Stored, is_current: impl FnOnce() -> bool) {
        let (position, _) = self.last_read;
        let source = &self.stores[position].store;
        let is_outdated = |at| self.unusable.iter().any(|&(other, version)| other == at && version <= stored.version);
        let target = |at: usize| {
            let tier = &*self.stores[at];
            // A signature vouches for an entry, so one from a store without a secret does not go into a store with one.
            let takes_it = tier.store.is_writable() && (source.has_secret() || !tier.store.has_secret());
            (takes_it && !self.useless.contains(&at)).then(|| Target { tier, replace: is_outdated(at) })
        };
        let targets: Vec<_> = (0..position).filter_map(target).collect();
        if !targets.is_empty()
            && let Ok(write) = OwnedKey::new(self.key).map(|key| self.tiers.pending.begin(key))
            && is_current()
        {
            let sealed_for = (!stored.was_compressed).then_some(source);
            write_each(&targets, self.id, &mut stored.payload.buffer, sealed_for, &write, self.deadline);
        }
        self.release_claims();
    }

    /// Counts what was just found as its store's hit. Returns how long it took to read.
    pub fn accept(&mut self) -> Duration {
        let (position, read_time) = self.last_read;
        self.missed.remove(&position);
        self.stores[position].counters.hits.bump();
        read_time
    }

    /// Says that what was just found cannot be used here. It stays in its store until a new value replaces it.
    pub fn pass_over(&mut self, version: u64, why: &str) {
        let (position, _) = self.last_read;
        self.tiers.pass_over(&self.stores[position], self.id, version, why);
        self.unusable.push((position, version));
        self.obstacle = Some(Obstacle::Rejected);
        // What the next peer builds would be no better.
        self.may_wait &= !self.has_waited;
    }

    /// Whether the host has rejected this version since it was read.
    pub fn is_rejected(&self, version: u64) -> bool {
        self.tiers.rejected.contains(self.id, version)
    }

    /// After `Step::Missing`.
    pub fn finish(mut self) -> (Claims, Option<Obstacle>) {
        (std::mem::take(&mut self.claims), self.obstacle)
    }

    fn release_claims(&mut self) {
        let deadline = Deadline::NEVER.within(self.deadline.check().is_err().then_some(HASTY_RELEASE));
        std::mem::take(&mut self.claims).release(|_| Waiters::TakeTurns, deadline);
    }
}

impl Drop for Search<'_> {
    fn drop(&mut self) {
        self.missed.iter().for_each(|&position| self.stores[position].counters.misses.bump());
        self.release_claims();
    }
}
