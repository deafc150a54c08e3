//! Before a build: the order in which the stores are read and claimed, and waiting for another process.

use std::time::{Duration, Instant};

use super::claims::{Claims, Ending};
use super::findings::Findings;
use super::pace;
use super::reading::Reading;
use super::stack::writable;
use crate::error::Result;
use crate::intent::Intent;
use crate::log::log;
use crate::store::{Attempt, Claim, Stored, Trouble};
use crate::sys::clock;

/// Another thread or process may be building another variant of the key, or a value that is not kept. After so many such
/// builds, a waiter builds its own side by side.
pub const MOST_BUILDS_AWAITED: u32 = 3;

/// How often a waiter looks whether a release has been announced, which takes no request.
const LISTENING_INTERVAL: Duration = Duration::from_millis(10);

pub enum Step {
    /// If it turns out to be of no use, pass over it and go on.
    Found(Stored),
    /// Another process is building the key. Go on after this long.
    Wait(Duration),
    Missing,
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

/// How the waiting for other processes stands.
#[derive(Default)]
struct Patience {
    has_ended: bool,
    has_begun: bool,
    has_warned: bool,
    /// The holders that have come and gone while it waited.
    builds_awaited: u32,
}

/// One look for one key. It never sleeps: its caller does that between steps.
pub struct Search<'a> {
    pub reading: Reading<'a>,
    intent: Intent,
    progress: Progress,
    claims: Claims,
    patience: Patience,
    /// How many wait at a server, if not as many as the launcher says.
    pub(super) waiters: Option<u32>,
}

impl<'a> Search<'a> {
    pub fn new(reading: Reading<'a>, intent: Intent) -> Self {
        let patience = Patience { has_ended: !intent.waits_for_peers(), ..Patience::default() };
        Self { reading, intent, progress: Progress::Start, claims: Claims::default(), patience, waiters: None }
    }

    /// Reads the stores in order, and then takes the claim of each writable one.
    pub fn step(&mut self) -> Result<Step> {
        let stores = self.reading.stores.clone();
        loop {
            let step = match std::mem::replace(&mut self.progress, Progress::Start) {
                Progress::Start => {
                    self.progress = Progress::Claiming(if self.intent.will_build() { 0 } else { stores.len() });
                    (0..stores.len()).find_map(|position| (!self.is_deferred(position)).then(|| self.read(position))?)
                }
                Progress::Claiming(position) if position == stores.len() => return Ok(Step::Missing),
                Progress::Claiming(position) => {
                    let claim = Claim::new(&stores[position].store, self.reading.id);
                    (self.is_deferred(position).then(|| self.read(position)).flatten())
                        .or_else(|| self.claim(position, Waiter { claim, times: None, reads_next: true }))
                }
                Progress::Waiting(position, waiter) => self.poll(position, waiter),
            };
            self.reading.deadline.check()?;
            if let Some(step) = step {
                return Ok(step);
            }
        }
    }

    /// A server behind a writable directory is read under that directory's claim: by one process a machine.
    fn is_deferred(&self, position: usize) -> bool {
        let stores = &self.reading.stores;
        self.intent.waits_for_builds()
            && self.intent.waits_for_peers()
            && stores[position].store.is_remote()
            && writable(&stores[..position]).any(|tier| !tier.store.is_remote())
    }

    fn read(&mut self, position: usize) -> Option<Step> {
        let known = self.reading.head(position);
        let stored = self.reading.next(position);
        if self.patience.has_begun && self.reading.head(position) != known {
            self.patience.builds_awaited += 1;
            self.patience.has_ended |= self.patience.builds_awaited >= MOST_BUILDS_AWAITED;
        }
        stored.map(Step::Found).inspect(|_| self.progress = Progress::Start)
    }

    /// One attempt at a store's claim. The search moves on to the next store, unless it has to wait.
    fn claim(&mut self, position: usize, mut waiter: Waiter) -> Option<Step> {
        self.progress = Progress::Claiming(position + 1);
        let (tier, deadline) = (&self.reading.stores[position], self.reading.deadline);
        if !tier.store.is_writable() || self.reading.is_useless(position) {
            return None;
        }
        match tier.tolerate("claim an entry", deadline, waiter.claim.try_acquire(deadline))? {
            Attempt::Acquired => {
                self.claims.add(waiter.claim, waiter.times.is_some());
                // The last holder may have stored the entry since it was looked for.
                let found = self.read(position);
                self.reading.note_if_vacant(position);
                found
            }
            Attempt::Released => self.read(position).or_else(|| self.claim(position, waiter)),
            Attempt::HeldElsewhere if !self.patience.has_ended => Some(self.wait(position, waiter)),
            Attempt::HeldElsewhere | Attempt::BuildAnyway => None,
        }
    }

    fn poll(&mut self, position: usize, mut waiter: Waiter) -> Option<Step> {
        let (lease, may_wait) = (waiter.claim.lease()?, !self.patience.has_ended);
        let (is_on_server, was_released) = (lease.is_on_server(), lease.was_released(self.reading.deadline));
        let rest = waiter.times.and_then(|(_, due)| due.checked_duration_since(clock::now()));
        if let (Some(false), Some(rest), true) = (was_released, rest, may_wait) {
            self.progress = Progress::Waiting(position, waiter);
            return Some(Step::Wait(rest.min(LISTENING_INTERVAL)));
        }
        let does_both = !is_on_server || was_released == Some(true) || !may_wait;
        let reads = waiter.reads_next;
        waiter.reads_next = !reads;
        if (does_both || reads)
            && let found @ Some(_) = self.read(position)
        {
            found
        } else if does_both || !reads || self.reading.is_useless(position) {
            self.claim(position, waiter)
        } else {
            Some(self.wait(position, waiter))
        }
    }

    fn wait(&mut self, position: usize, mut waiter: Waiter) -> Step {
        let (now, is_first, deadline) = (clock::now(), waiter.times.is_none(), self.reading.deadline);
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
        let (store, id, limit) = (claim.store(), self.reading.id, claim.store().peer_wait());
        if !std::mem::replace(&mut self.patience.has_begun, true) {
            log!(Debug, "store {store}: waiting for another process to build entry {id}");
        }
        let Some(left) = limit.checked_sub(waited) else {
            store.warn(Trouble::SlowPeer, format_args!("entry {id} is built here too, after {limit:?} of waiting"));
            self.stop_waiting();
            return Duration::ZERO;
        };
        let is_long = waited > (limit / 60).max(Duration::from_secs(1));
        if is_long && !std::mem::replace(&mut self.patience.has_warned, true) {
            let (name, key, seconds) = (&self.reading.tiers.scope.name, self.reading.key.key.brief(), left.as_secs());
            store.warn(
                Trouble::LongWait,
                format_args!("cache \"{name}\" waits up to {seconds}s more for another process to build {key}"),
            );
        }
        left
    }

    /// From here on, a claim that another process holds is passed by.
    pub fn stop_waiting(&mut self) {
        self.patience.has_ended = true;
    }

    /// Copies what was just found to the writable stores before the one that had it, and releases the claims. The copy is
    /// made only if the key `is_current`: not erased or replaced since the search began.
    pub fn fill_earlier_stores(&mut self, stored: &mut Stored, is_current: impl FnOnce() -> bool) {
        self.reading.fill_earlier_stores(stored, is_current);
        self.end_claims();
    }

    /// Says that what was just found is broken. It stays in its store until a new value replaces it.
    pub fn pass_over(&mut self, version: u64, why: &str) {
        self.reading.pass_over(version, why);
        // What the next peer builds would be no better.
        self.patience.has_ended |= self.patience.has_begun;
    }

    /// After `Step::Missing`.
    pub fn finish(mut self) -> (Claims, Findings) {
        (std::mem::take(&mut self.claims), std::mem::take(&mut self.reading.findings))
    }

    fn end_claims(&mut self) {
        let is_cancelled = self.reading.deadline.check().is_err();
        std::mem::take(&mut self.claims).end(if is_cancelled { Ending::Cancelled } else { Ending::NoBuild });
    }
}

impl Drop for Search<'_> {
    fn drop(&mut self) {
        self.end_claims();
    }
}
