//! The duty to build one key, and the three ways to end it.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::fetch::Claims;
use super::stats::Count;
use super::{Request, Shared, State, Value};
use crate::error::Result;
use crate::flight::{Flight, Standing};
use crate::memory::{Ref, Room};
use crate::store::{Claim, Id};

const MEASURED: u64 = u64::MAX;

/// The duty to build one key. It may be ended on any thread.
///
/// Dropping a ticket abandons the build: one waiter takes over, and the rest keep waiting.
#[must_use = "others wait until the ticket is published, failed or dropped"]
pub struct Ticket<V: Value> {
    shared: Arc<Shared<V>>,
    flight: Arc<Flight<Ref<V>>>,
    /// When the caller got the ticket, and the memory for its entry.
    build: Option<(Instant, Room<V>)>,
    cost_ns: AtomicU64,
    claims: Claims,
    /// In verify mode, the cached value that this build is checked against.
    expected: Option<Ref<V>>,
    is_refresh: bool,
    memory_only: bool,
    ended: bool,
}

pub fn nanoseconds(duration: Duration) -> u64 {
    duration.as_nanos().min(u128::from(MEASURED - 1)) as u64
}

impl<V: Value> Ticket<V> {
    pub(super) fn new(shared: Arc<Shared<V>>, flight: Arc<Flight<Ref<V>>>, request: &Request<'_>) -> Self {
        Self {
            shared,
            flight,
            build: None,
            cost_ns: AtomicU64::new(MEASURED),
            claims: Claims::default(),
            expected: None,
            is_refresh: request.refresh,
            memory_only: request.memory_only,
            ended: false,
        }
    }

    pub(super) fn hold(&mut self, claims: Claims) {
        self.claims = claims;
    }

    pub(super) fn checking(mut self, expected: Option<Ref<V>>) -> Self {
        self.expected = expected;
        self
    }

    /// Readies the ticket to be handed to the caller.
    pub(super) fn begin_build(mut self, detached: bool) -> Result<Self> {
        self.build = Some((Instant::now(), Room::new(self.flight.key().key)?));
        if detached {
            self.flight.disown();
        }
        Ok(self)
    }

    /// Ends the flight with an entry from a store, so that there is nothing to build.
    pub(super) fn settle(mut self, entry: Ref<V>, id: Id, load_time: Duration) -> Ref<V> {
        self.shared.counters.bump(Count::StoreHits);
        self.shared.counters.add(Count::SavedNs, Ref::facts(&entry).cost_ns);
        let shared = Arc::clone(&self.shared);
        let keep = |state: &mut State<V>, standing| {
            if standing == Standing::Attached && !shared.rejected.contains(id, Ref::facts(&entry).version) {
                state.memory.insert(&entry, nanoseconds(load_time));
            }
        };
        self.finish(&entry, keep).err().unwrap_or(entry)
    }

    /// Serves the waiters, and runs `keep`. Fails with the value of a `put` that came first.
    fn finish<R>(&mut self, entry: &Ref<V>, keep: impl FnOnce(&mut State<V>, Standing) -> R) -> Result<R, Ref<V>> {
        self.ended = true;
        self.shared.locked(|state| {
            self.flight.value().map_or(Ok(()), Err)?;
            let standing = state.flights.remove(&self.flight);
            let kept = keep(state, standing);
            self.flight.finish(entry);
            Ok(kept)
        })
    }

    /// Makes the calling thread the builder, as far as cycle detection is concerned.
    pub fn adopt(&self) {
        self.flight.adopt();
    }

    /// Overrides the build time, which is otherwise the ticket's age when it is published.
    pub fn set_cost(&self, cost: Duration) {
        self.cost_ns.store(nanoseconds(cost), Relaxed);
    }

    /// Caches the value, wakes the waiters, and then writes the stores. If a `put` got there first, its value is returned instead.
    pub fn publish(mut self, value: V) -> Ref<V> {
        let (started, room) = self.build.take().expect("the caller has the ticket");
        let cost_ns = match self.cost_ns.load(Relaxed) {
            MEASURED => nanoseconds(started.elapsed()),
            given => given,
        };
        let entry = self.shared.built_entry(room, self.flight.key(), value, cost_ns, self.memory_only);
        self.shared.counters.bump(Count::Builds);
        self.shared.counters.add(Count::BuildNs, cost_ns);
        if let Some(cached) = &self.expected {
            self.shared.verify(cached, &entry);
        }
        let keep = |state: &mut State<V>, standing| match standing {
            Standing::Attached => {
                state.flights.detach(Ref::hashed_key(&entry));
                state.admit(&entry)
            }
            Standing::Cleared => state.begin_save(&entry),
            Standing::Detached => None,
        };
        let save = match self.finish(&entry, keep) {
            Ok(save) => save,
            Err(already_put) => return already_put,
        };
        let is_worth_it = cost_ns >= nanoseconds(self.shared.min_store_time);
        let written = save.map(|save| self.shared.save(save, self.is_refresh, is_worth_it)).unwrap_or_default();
        self.claims.held.drain(..).rev().filter(|claim| !written.contains(claim.store())).for_each(Claim::renounce);
        entry
    }

    /// Reports a failed build. One waiter tries again; if that fails too, the rest get its message.
    pub fn fail(mut self, message: &str) {
        self.give_up(Some(message));
    }

    fn give_up(&mut self, failure: Option<&str>) {
        self.ended = true;
        if failure.is_some() {
            self.shared.counters.bump(Count::BuildFailures);
        }
        // Before an heir wakes and seeks them. As among threads, a second failure ends the taking of turns.
        let is_hopeless = failure.is_some() && self.claims.were_taken_over;
        self.claims.held.drain(..).rev().filter(|_| is_hopeless).for_each(Claim::renounce);
        self.shared.pass_on(&self.flight, failure);
    }
}

impl<V: Value> Drop for Ticket<V> {
    fn drop(&mut self) {
        if !self.ended {
            self.give_up(std::thread::panicking().then_some("the build panicked"));
        }
    }
}
