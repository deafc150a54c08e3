//! A value that comes without a ticket. It completes the build in flight, if there is one.

use std::sync::Arc;

use super::explain;
use super::miss::{self, Looked, Lookup};
use super::mode::Mode;
use super::options::Value;
use super::shared::State;
use crate::deadline::Deadline;
use crate::error::Result;
use crate::flight::{Flight, Refresh};
use crate::intent::Intent;
use crate::key::Hashed;
use crate::memory::{Departure, Ref, Room};
use crate::tiers::{Claims, Findings};

/// Returns whichever value is now cached.
pub fn put<V: Value>(lookup: Lookup<'_, V>, value: V) -> Result<Ref<V>> {
    let Lookup { shared, key, intent, fit, deadline } = lookup;
    let facts = shared.new_facts(key.key, 0, intent.memory_only);
    let entry = shared.new_entry(Room::new(key.key)?, key, value, facts, None);
    if shared.bypasses(key.key) {
        return Ok(entry);
    }
    if shared.mode == Mode::Verify
        && !intent.refresh
        && let Ok(Looked::Hit(cached)) = lookup.find()
    {
        explain::verify(shared, &cached, &entry);
        return Ok(entry);
    }

    let insert = |state: &mut State<V>, findings: &mut Findings| {
        if !intent.refresh
            && let Some(present) = state.memory.get(key)
        {
            return Err(present);
        }
        let refresh = intent.refresh.then(Refresh::begin).or_else(|| state.flights.last_refresh(key));
        // The flight is handed out so that the last hold on it, and so on a value, does not end under the lock.
        let flight = make_way(state, key, intent, refresh).inspect(|flight| flight.finish(&entry));
        state.memory.insert_new(&entry, 0);
        Ok((shared.begin_upload(&entry, std::mem::take(findings), refresh.is_some()), flight))
    };
    let mut findings = Findings::new(intent.has_load);
    let (upload, _flight) = loop {
        match shared.locked(|state| insert(state, &mut findings)) {
            Ok(inserted) => break inserted,
            Err(present) if fit.accepts(shared, &present, &mut findings, deadline)? => {
                fit.pass_on_dependencies(&present);
                return Ok(present);
            }
            Err(unfit) => shared.locked(|state| state.memory.remove_entry(&unfit, Departure::Evicted)),
        }
    };

    if let Some(upload) = upload {
        shared.journal.note(key.key);
        shared.record("stored", key.key).iter_mut().for_each(|span| span.set("built_ns", facts.version));
        // A refresh that gave up would leave the older value in the stores.
        let deadline = if upload.is_refresh { Deadline::NEVER } else { deadline };
        miss::store(shared, upload, &entry, true, Claims::default(), deadline);
    }
    Ok(entry)
}

/// Detaches what the new value outdates, and returns the flight that it completes.
fn make_way<V: Value>(
    state: &mut State<V>,
    key: Hashed<'_>,
    intent: Intent,
    refresh: Option<Refresh>,
) -> Option<Arc<Flight<Ref<V>>>> {
    // A value that stays in memory cannot stand in for one that is to replace what the stores have.
    if intent.memory_only && state.flights.get(key).is_some_and(|flight| flight.refresh().is_some()) {
        state.flights.set_aside(key);
    }
    let flight = state.flights.take_attached(key);
    if !intent.memory_only {
        state.flights.supersede(key, refresh);
    }
    if intent.refresh {
        state.memory.remove(key);
        state.jobs.detach(key);
    }
    flight
}
