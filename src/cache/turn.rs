//! A caller's part in a flight. However the caller leaves, even by a panic, nobody goes on waiting for it.

use std::sync::Arc;

use super::options::Value;
use super::shared::{Shared, State};
use crate::deadline::Deadline;
use crate::error::Result;
use crate::flight::{Flight, Outcome, Standing, Waiter};
use crate::intent::Intent;
use crate::key::Key;
use crate::memory::Ref;
use crate::tiers::{Claims, Ending};

/// The lead of a flight, with its claims among peers. Dropping it lets one waiter take over.
pub struct Turn<V: Value> {
    pub shared: Arc<Shared<V>>,
    pub flight: Arc<Flight<Ref<V>>>,
    pub claims: Claims,
    has_ended: bool,
}

impl<V: Value> Turn<V> {
    pub fn new(shared: &Arc<Shared<V>>, flight: Arc<Flight<Ref<V>>>) -> Self {
        Self { shared: Arc::clone(shared), flight, claims: Claims::default(), has_ended: false }
    }

    /// Runs `keep`, and serves the waiters. Fails with the value of a `put` that came first.
    pub fn finish<R>(&mut self, entry: &Ref<V>, keep: impl FnOnce(&mut State<V>, Standing) -> R) -> Result<R, Ref<V>> {
        self.has_ended = true;
        self.shared.locked(|state| {
            self.flight.value().map_or(Ok(()), Err)?;
            let standing = state.flights.remove(&self.flight);
            let kept = keep(state, standing);
            self.flight.finish(entry);
            Ok(kept)
        })
    }

    pub fn give_up(&mut self, failure: Option<&str>) {
        self.has_ended = true;
        self.shared.counters.build_failures.add(failure.is_some().into());
        // The claims go before the next leader wakes and seeks them.
        std::mem::take(&mut self.claims).end(if failure.is_some() { Ending::Failed } else { Ending::NoBuild });
        pass_on(&self.shared, &self.flight, failure);
    }
}

impl<V: Value> Drop for Turn<V> {
    fn drop(&mut self) {
        if !self.has_ended {
            self.give_up(std::thread::panicking().then_some("the build panicked"));
        }
    }
}

/// A place in a flight's queue.
pub struct Queued<'a, V: Value>(pub &'a Shared<V>, pub Waiter<Ref<V>>);

impl<V: Value> Queued<'_, V> {
    pub fn wait(self, key: Key<'_>, intent: Intent, patience: Deadline<'_>) -> Result<Outcome<Ref<V>>> {
        self.0.counters.waits.bump();
        let _span = self.0.record("waited", key);
        self.0.counters.thread_wait_ns.time(|| self.1.wait(intent, patience))
    }
}

impl<V: Value> Drop for Queued<'_, V> {
    fn drop(&mut self) {
        self.1.leave().inspect(|flight| pass_on(self.0, flight, None));
    }
}

/// Ends the leader's turn without a value.
fn pass_on<V: Value>(shared: &Shared<V>, flight: &Arc<Flight<Ref<V>>>, failure: Option<&str>) {
    shared.locked(|state| {
        if !flight.give_up(failure) {
            state.flights.remove(flight);
        }
    });
}
