//! The calls that take a key.

use std::fmt::Display;

use super::path::{Intent, Looked};
use super::resolve::Scratch;
use super::{Cache, Mode, Request, Ticket, Value};
use crate::error::{Error, Result};
use crate::key::Key;
use crate::memory::{Attempt, Ref, Room, Thread};

/// What [`Cache::acquire`] comes back with.
pub enum Acquired<V: Value> {
    /// The value was there, or another caller built it meanwhile.
    Hit(Ref<V>),
    /// The caller is the one to build it.
    Miss(Ticket<V>),
}

impl<V: Value> Cache<V> {
    /// The lock-free path. A failure only means that the full lookup is needed.
    #[inline(always)]
    pub(crate) fn quick_hit(&self, key: Key<'_>) -> Attempt<V> {
        self.reader.quick_hit(
            #[inline(always)]
            || self.hasher.hash(key),
        )
    }

    /// The value if it is in memory. Never blocks, and does not count a miss.
    pub fn probe<'k>(&self, key: impl Into<Key<'k>>, request: &Request<'_>) -> Result<Option<Ref<V>>> {
        let key = key.into();
        let hit = self.hit(key, request)?;
        if hit.is_some() || request.refresh || self.shared.mode != Mode::On {
            return Ok(hit);
        }
        Thread::register();
        let mut scratch = Scratch::default();
        let key = self.resolve(key, request, false, &mut scratch)?;
        Ok(self.shared.locked(|state| state.memory.hit(key)))
    }

    /// The value if it is in memory or in a store. Never waits for a build.
    pub fn get<'k>(&self, key: impl Into<Key<'k>>, request: &Request<'_>) -> Result<Option<Ref<V>>> {
        match self.find(key.into(), request, Intent::Read)? {
            Looked::Hit(value) => Ok(Some(value)),
            Looked::Miss { .. } => Ok(None),
        }
    }

    /// The value, after waiting for a build in flight if there is one; or else the ticket to build it.
    pub fn acquire<'k>(&self, key: impl Into<Key<'k>>, request: &Request<'_>) -> Result<Acquired<V>> {
        Ok(match self.find(key.into(), request, Intent::Build)? {
            Looked::Hit(value) => Acquired::Hit(value),
            Looked::Miss { ticket, .. } => {
                Acquired::Miss(ticket.expect("a builder gets a ticket").begin_build(request.detached)?)
            }
        })
    }

    /// One counted and explained lookup, in the cache's mode.
    #[inline]
    fn find(&self, key: Key<'_>, request: &Request<'_>, intent: Intent) -> Result<Looked<V>> {
        if let Some(hit) = self.hit(key, request)? {
            return Ok(Looked::Hit(hit));
        }
        let mut scratch = Scratch::default();
        self.shared.find(self.resolve(key, request, intent == Intent::Build, &mut scratch)?, request, intent)
    }

    /// Adds the value unless the key is in memory already, and returns whichever value is now cached.
    ///
    /// Never waits for a build: one in flight is completed with this value.
    pub fn put<'k>(&self, key: impl Into<Key<'k>>, request: &Request<'_>, value: V) -> Result<Ref<V>> {
        let mut scratch = Scratch::default();
        let (shared, key) = (&self.shared, self.resolve(key.into(), request, true, &mut scratch)?);
        let entry = shared.built_entry(Room::new(key.key)?, key, value, 0, request.memory_only);
        if shared.bypasses(key.key) {
            return Ok(entry);
        }
        if shared.mode == Mode::Verify
            && !request.refresh
            && let Ok(Looked::Hit(cached)) = shared.look_up(key, request, Intent::Read)
        {
            shared.verify(&cached, &entry);
            return Ok(entry);
        }
        let (present, save, flight) = shared.locked(|state| {
            if !request.refresh
                && let Some(present) = state.memory.get(key)
            {
                return (Some(present), None, None);
            }
            // The flight is handed out so that the last hold on it, and so on a value, does not end under the lock.
            let flight = state.flights.detach(key).inspect(|flight| flight.finish(&entry));
            (None, state.admit(&entry), flight)
        });
        if let Some(save) = save {
            shared.save(save, request.refresh || flight.is_some_and(|flight| flight.is_refresh), true);
        }
        Ok(present.unwrap_or(entry))
    }

    /// The value, built by `create` if nobody else has it or is building it. An error of `create` comes back as it is.
    pub fn get_or_create<'k, E: From<Error> + Display>(
        &self,
        key: impl Into<Key<'k>>,
        request: &Request<'_>,
        create: impl FnOnce() -> Result<V, E>,
    ) -> Result<Ref<V>, E> {
        let ticket = match self.acquire(key, request)? {
            Acquired::Hit(value) => return Ok(value),
            Acquired::Miss(ticket) => ticket,
        };
        ticket.adopt();
        match create() {
            Ok(value) => Ok(ticket.publish(value)),
            Err(error) => {
                ticket.fail(&error.to_string());
                Err(error)
            }
        }
    }
}
