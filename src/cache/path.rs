//! The path of a lookup that the lock-free table did not serve: memory, flights, stores, and at last a ticket.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::explain::Reason;
use super::fetch::{Fetch, Fetched};
use super::stats::Count;
use super::stores::Stores;
use super::{Mode, Request, Shared, State, Ticket, Value};
use crate::error::{ErrorKind, Result};
use crate::flight::{Flight, Outcome, Patience, Stage, Waiter};
use crate::key::{Hashed, Key, KeyKind};
use crate::memory::{Ref, Thread};

pub enum Looked<V: Value> {
    Hit(Ref<V>),
    Miss {
        /// For a caller that will build.
        ticket: Option<Ticket<V>>,
        /// If the lookup itself found one.
        reason: Option<Reason>,
    },
}

#[derive(Clone, Copy, PartialEq)]
pub enum Intent {
    Read,
    Build,
}

/// A caller's part, decided under the lock.
enum Role<V> {
    Served(Ref<V>),
    Waits(Waiter<Ref<V>>),
    /// With the stores to look in first.
    Leads(Arc<Flight<Ref<V>>>, Option<Stores>),
    /// A reader with nowhere else to look.
    Leaves(Option<Reason>),
}

/// A place in a flight's queue. If the host's `cancelled` panics, the other waiters must not go on waiting for this one.
struct Queued<'a, V: Value>(&'a Shared<V>, Waiter<Ref<V>>);

impl<V: Value> Drop for Queued<'_, V> {
    fn drop(&mut self) {
        self.1.leave().inspect(|flight| self.0.pass_on(flight, None));
    }
}

impl<V: Value> State<V> {
    fn stores_to_read(&self, key: Hashed<'_>, request: &Request<'_>) -> Option<Stores> {
        self.stores_for(key, request.memory_only).filter(|_| !request.refresh && !self.writes.taints(key))
    }

    fn role(
        &mut self,
        key: Hashed<'_>,
        request: &Request<'_>,
        intent: Intent,
        patience: &Patience<'_>,
    ) -> Result<Role<V>> {
        let stores = self.stores_to_read(key, request);
        if request.refresh {
            self.detach(key);
        } else if let Some(value) = self.memory.hit(key) {
            return Ok(Role::Served(value));
        } else if let Some(value) = self.writes.value(key).filter(|_| !request.memory_only) {
            self.memory.count_hit(value);
            return Ok(Role::Served(value.clone()));
        } else if intent == Intent::Read && stores.is_none() {
            return Ok(Role::Leaves(self.flights.get(key).map(|_| Reason::InFlight)));
        } else if let Some(flight) = self.flights.get(key) {
            return flight.join(patience).map(Role::Waits);
        }
        let stage = if stores.is_some() { Stage::Loading } else { Stage::Building };
        Ok(Role::Leads(self.flights.start(key, stage, request.refresh)?, stores))
    }
}

impl<V: Value> Shared<V> {
    /// Ends the leader's turn without a value.
    pub(super) fn pass_on(&self, flight: &Arc<Flight<Ref<V>>>, failure: Option<&str>) {
        self.locked(|state| {
            if !flight.give_up(failure) {
                state.flights.remove(flight);
            }
        });
    }

    pub(super) fn bypasses(&self, key: Key<'_>) -> bool {
        self.mode == Mode::Off || key.kind == KeyKind::UNCACHEABLE
    }

    /// [`Self::look_up`] in the cache's mode, with a miss counted and explained.
    pub(super) fn find(self: &Arc<Self>, key: Hashed<'_>, request: &Request<'_>, intent: Intent) -> Result<Looked<V>> {
        let bypass = |cached| {
            let flight = (intent == Intent::Build).then(|| Flight::new(key, Stage::Building, false)).transpose()?;
            let ticket = flight.map(|flight| Ticket::new(Arc::clone(self), flight, request).checking(cached));
            Ok(Looked::Miss { ticket, reason: Some(Reason::Bypassed) })
        };
        let looked = if self.bypasses(key.key) || request.refresh && intent == Intent::Read {
            bypass(None)
        } else {
            match self.look_up(key, request, intent) {
                Ok(Looked::Hit(cached)) if self.mode == Mode::Verify => bypass(Some(cached)),
                Err(error) if intent == Intent::Read && error.kind() != ErrorKind::Cancelled => {
                    Ok(Looked::Miss { ticket: None, reason: Some(Reason::InFlight) })
                }
                looked => looked,
            }
        };
        let reason = match &looked {
            Ok(Looked::Hit(_)) => return looked,
            Ok(Looked::Miss { reason, .. }) => reason.or(request.refresh.then_some(Reason::Bypassed)),
            Err(_) => Some(Reason::InFlight),
        };
        self.counters.bump(Count::Misses);
        if self.is_explaining.load(Relaxed) {
            self.explain(key, reason, request.memory_only);
        }
        looked
    }

    pub(super) fn look_up(
        self: &Arc<Self>,
        key: Hashed<'_>,
        request: &Request<'_>,
        intent: Intent,
    ) -> Result<Looked<V>> {
        Thread::register();
        let waits_for_builds = intent == Intent::Build && !request.no_wait;
        let waits_for_peers = !(request.no_peer_wait || request.memory_only);
        let patience = Patience::new(request.timeout, request.cancelled, waits_for_builds, waits_for_peers);
        let (flight, stores, reason_to_leave) = loop {
            let waiter = match self.locked(|state| state.role(key, request, intent, &patience))? {
                Role::Served(value) => return Ok(Looked::Hit(value)),
                Role::Leads(flight, stores) => break (flight, stores, None),
                Role::Waits(waiter) => Queued(self, waiter),
                Role::Leaves(reason) => return Ok(Looked::Miss { ticket: None, reason }),
            };
            self.counters.bump(Count::Waits);
            match waiter.1.wait(&patience)? {
                Outcome::Served(value) => {
                    self.locked(|state| state.memory.count_hit(&value));
                    return Ok(Looked::Hit(value));
                }
                Outcome::Leads(flight, reason_to_leave) => {
                    break (flight, self.locked(|state| state.stores_to_read(key, request)), reason_to_leave);
                }
                Outcome::Orphaned => {}
            }
        };
        // From here on, dropping the ticket passes the flight on.
        let mut ticket = Ticket::new(Arc::clone(self), Arc::clone(&flight), request);
        reason_to_leave.map_or(Ok(()), Err)?;
        let mut reason = None;
        if let Some(stores) = stores {
            flight.set_stage(Stage::Loading);
            let patience = (intent == Intent::Build).then_some(&patience);
            match Fetch::new(self, &flight, &stores, patience, waits_for_peers).run()? {
                Fetched::Loaded(entry, id, load_time) => return Ok(Looked::Hit(ticket.settle(entry, id, load_time))),
                Fetched::Missing(claims, why) => {
                    ticket.hold(claims);
                    reason = why;
                }
            }
            if let Some(value) = flight.value() {
                self.locked(|state| state.memory.count_hit(&value));
                return Ok(Looked::Hit(value));
            }
        }
        let ticket = (intent == Intent::Build).then_some(ticket).inspect(|_| flight.set_stage(Stage::Building));
        Ok(Looked::Miss { ticket, reason })
    }
}
