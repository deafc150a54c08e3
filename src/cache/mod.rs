//! The cache: its calls are here, and `miss.rs` tells what happens when memory lacks a key.

mod background;
mod event;
mod explain;
mod fit;
mod jobs;
mod journal;
mod miss;
mod mode;
mod options;
mod owner;
mod packed;
mod prometheus;
mod put;
mod record;
mod report;
mod resolve;
mod shared;
#[cfg(all(test, feature = "s3"))]
mod simulation;
mod stats;
#[cfg(test)]
mod tests;
mod turn;

use std::fmt::Display;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

pub use event::{Event, EventHandler, Reason};
use fit::Fit;
pub use jobs::Job;
pub use miss::Ticket;
use miss::{Looked, Lookup};
pub use mode::Mode;
use options::Opaque;
pub use options::{Load, Options, Request, UNLIMITED, Value, ValueType, Verdict};
pub use owner::{Owner, OwnerId};
pub use report::{Format, Resident, hit_rate};
use resolve::{Resolver, Scratch};
use shared::Shared;
pub use stats::Stats;

use crate::counter::Counter;
use crate::deadline::{Cancellation, Deadline};
use crate::error::{Error, Result};
use crate::intent::Aim;
use crate::key::{Key, KeyKind, OwnedKey};
use crate::log::{self, Level};
use crate::memory::{Attempt, Budget, Departure, Memory, Reader, Ref, Thread};
use crate::store::{Store, stores_from_environment};
use crate::tiers::{Findings, StoreStats};

/// A bounded map from keys to values, in which each missing value is built once however many threads ask for it.
pub struct Cache<V: Value> {
    keys: Resolver,
    reader: Reader<V>,
    shared: Arc<Shared<V>>,
    /// False for the hold that a trie has on its cache.
    closes_on_drop: bool,
}

/// What [`Cache::acquire`] comes back with.
#[allow(clippy::large_enum_variant, reason = "a box would cost each miss an allocation")]
pub enum Acquired<V: Value> {
    /// The value was there, or another caller built it meanwhile.
    Hit(Ref<V>),
    /// The caller is the one to build it.
    Miss(Ticket<V>),
}

impl<V: Value> Cache<V> {
    /// A cache whose values weigh nothing.
    pub fn new(options: Options) -> Self {
        Self::with_value_type(options, Opaque)
    }

    /// A cache that learns about its values from `value_type`.
    pub fn with_value_type(options: Options, value_type: impl ValueType<V> + 'static) -> Self {
        let shared = Arc::new(Shared::new(&options, Box::new(value_type)));
        // In the other modes the hit path looks in an empty table, which spares it a check.
        let reader = shared.locked(|state| match shared.mode {
            mode if mode.serves_hits() => state.memory.reader(),
            _ => Memory::new(state.memory.budget(), options.policy).reader(),
        });
        let cache = Self { keys: Resolver::new(Arc::as_ptr(&shared).addr()), reader, shared, closes_on_drop: true };
        cache.set_event_handler(None);
        cache
    }

    /// Adds a store, after those that are attached already, and brings it within its budget.
    ///
    /// Stores are read in order, and a hit is copied to the writable ones before it.
    pub fn attach(&self, store: &Store) -> Result<()> {
        let shared = &self.shared;
        if shared.tiers.scope.compat.is_empty() {
            return Err(Error::invalid(
                "a cache needs a compat to attach a store: name the compiler's build, its flags and the target",
            ));
        }
        if !shared.value_type.is_serializable() {
            return Err(Error::invalid("a cache needs serialize and deserialize to attach a store"));
        }
        shared.tiers.attach(store, shared.mode != Mode::Off);
        Ok(())
    }

    /// Attaches `$KILN_STORE`, or else the user's cache directory, with the budget `$KILN_MAX_SIZE`, and behind it each
    /// location in `$KILN_REMOTE`. If a variable is malformed, the error names it and nothing is attached.
    pub fn attach_from_environment(&self) -> Result<()> {
        stores_from_environment()?.iter().try_for_each(|store| self.attach(store))
    }

    // ---- Lookups ----

    /// The lock-free path. A failure only means that the full lookup is needed.
    #[inline(always)]
    pub(crate) fn quick_hit(&self, key: Key<'_>) -> Attempt<V> {
        self.reader.quick_hit(
            #[inline(always)]
            || self.keys.hasher.hash(key),
        )
    }

    /// The same for a packed key.
    #[inline(always)]
    pub(crate) fn quick_hit_packed(&self, key: Key<'_>) -> Attempt<V> {
        self.reader.quick_hit_alias(|| self.keys.hasher.hash(key))
    }

    #[inline]
    fn hit(&self, key: Key<'_>, request: &Request<'_>) -> Result<Option<Ref<V>>> {
        match key.kind {
            KeyKind::PACKED => packed::hit(&self.shared, &self.keys, &self.reader, key, request),
            _ => self.keys.hit(&self.reader, key, request),
        }
    }

    /// The value if it is in memory. Waits for no build and no store, and does not count a miss.
    pub fn probe<'k>(&self, key: impl Into<Key<'k>>, request: &Request<'_>) -> Result<Option<Ref<V>>> {
        let key = key.into();
        let hit = self.hit(key, request)?;
        if hit.is_some() || request.refresh || !self.shared.mode.serves_hits() {
            return Ok(hit);
        }
        Thread::register();
        let mut scratch = Scratch::default();
        let key = self.keys.resolve(key, request, false, &mut scratch)?;
        let (shared, fit) = (&self.shared, Fit::of(request));
        let Some(value) = shared.locked(|state| state.memory.peek(key)) else { return Ok(None) };
        if !fit.accepts(shared, &value, &mut Findings::default(), Deadline::NEVER)? {
            return Ok(None);
        }
        shared.locked(|state| state.memory.count_hit(&value));
        fit.pass_on_dependencies(&value);
        Ok(Some(value))
    }

    /// The value if it is in memory or in a store. Never waits for a build.
    pub fn get<'k>(&self, key: impl Into<Key<'k>>, request: &Request<'_>) -> Result<Option<Ref<V>>> {
        match self.look_up(key.into(), request, Aim::Read)? {
            Looked::Hit(value) => Ok(Some(value)),
            Looked::Miss { .. } => Ok(None),
        }
    }

    /// The value, after waiting for a build in flight if there is one; or else the ticket to build it.
    pub fn acquire<'k>(&self, key: impl Into<Key<'k>>, request: &Request<'_>) -> Result<Acquired<V>> {
        Ok(match self.look_up(key.into(), request, Aim::Build)? {
            Looked::Hit(value) => Acquired::Hit(value),
            Looked::Miss { ticket, .. } => Acquired::Miss(ticket.expect("a builder gets a ticket")),
        })
    }

    #[inline]
    fn look_up(&self, key: Key<'_>, request: &Request<'_>, aim: Aim) -> Result<Looked<V>> {
        if let Some(hit) = self.hit(key, request)? {
            return Ok(Looked::Hit(hit));
        }
        let (mut scratch, cancellation) = (Scratch::default(), Cancellation::new(request.cancelled));
        let resolved = self.keys.resolve(key, request, aim == Aim::Build, &mut scratch)?;
        let (intent, fit) = (request.intent(aim), Fit::of(request));
        let looked =
            Lookup { shared: &self.shared, key: resolved, intent, fit, deadline: cancellation.deadline() }.run()?;
        if let Looked::Hit(entry) = &looked {
            packed::add_alias(&self.shared, &self.keys, key, request, entry);
        }
        Ok(looked)
    }

    /// The value, built by `create` if nobody else has it or is building it. An error of `create` comes back as it is.
    pub fn get_or_create<'k, E: From<Error> + Display>(
        &self,
        key: impl Into<Key<'k>>,
        request: &Request<'_>,
        create: impl FnOnce() -> Result<V, E>,
    ) -> Result<Ref<V>, E> {
        self.get_or_try(key.into(), request, create, |_| true)
    }

    /// As [`Self::get_or_create`], but an error that is no verdict on the key only abandons the build.
    pub(crate) fn get_or_try<E: From<Error> + Display>(
        &self,
        key: Key<'_>,
        request: &Request<'_>,
        create: impl FnOnce() -> Result<V, E>,
        is_verdict: impl FnOnce(&E) -> bool,
    ) -> Result<Ref<V>, E> {
        match self.acquire(key, request)? {
            Acquired::Hit(value) => Ok(value),
            Acquired::Miss(ticket) => ticket.build(create, is_verdict, |_| {}),
        }
    }

    // ---- In the background ----

    /// The value if it is in memory. Otherwise `None`, and `job()` runs in the background, unless it can share the lookup
    /// of an earlier call. Never blocks, and so does not use the request's `cancelled`. It refuses `load` and `guard`.
    pub fn get_or_start<'k>(
        &self,
        key: impl Into<Key<'k>>,
        request: &Request<'_>,
        job: impl FnOnce() -> Job<V>,
    ) -> Result<Option<Ref<V>>> {
        if request.load.is_some() || request.guard.is_some() {
            return Err(Error::invalid("a request's load and guard cannot run in the background: use get_or_create"));
        }
        let (key, mut scratch) = (key.into(), Scratch::default());
        let hit = self.probe(key, request)?;
        if hit.is_none() {
            background::start(&self.shared, self.keys.resolve(key, request, true, &mut scratch)?, request, job())?;
        }
        Ok(hit)
    }

    /// Starts to load a key from the stores into memory. Never blocks, and counts as no lookup.
    pub fn prefetch<'k>(&self, key: impl Into<Key<'k>>) -> Result<()> {
        let mut scratch = Scratch::default();
        background::prefetch(&self.shared, self.keys.resolve(key.into(), &Request::default(), false, &mut scratch)?)
    }

    /// Prefetches the keys that were used by the last run that gave this name. [`Self::flush`], and dropping the cache,
    /// store those of this run. Never blocks.
    pub fn prefetch_last_run(&self, name: &str) -> Result<()> {
        background::prefetch_last_run(&self.shared, &self.keys, name)
    }

    /// Waits until no lookup and no upload is left in the background, within the request's `timeout` and `cancelled`.
    /// Dropping the cache waits too, without a limit, but first cancels the lookups that have not begun to build.
    pub fn flush(&self, request: &Request<'_>) -> Result<()> {
        let timeout = request.no_wait.then_some(std::time::Duration::ZERO).or(request.timeout);
        background::flush(&self.shared, Cancellation::new(request.cancelled).deadline().within(timeout))
    }

    // ---- Changes ----

    /// Adds the value unless the key is in memory already, and returns whichever value is now cached.
    ///
    /// Never waits for a build: one in flight is completed with this value.
    pub fn put<'k>(&self, key: impl Into<Key<'k>>, request: &Request<'_>, value: V) -> Result<Ref<V>> {
        let (mut scratch, cancellation) = (Scratch::default(), Cancellation::new(request.cancelled));
        let key = self.keys.resolve(key.into(), request, true, &mut scratch)?;
        let (intent, fit, deadline) = (request.intent(Aim::Read), Fit::of(request), cancellation.deadline());
        put::put(Lookup { shared: &self.shared, key, intent, fit, deadline }, value)
    }

    /// Removes the entry from memory and from the writable stores, and says whether it was in any. A build in flight
    /// serves its waiters, but is neither kept nor stored. With `memory_only`, builds and uploads still reach the stores.
    pub fn erase<'k>(&self, key: impl Into<Key<'k>>, request: &Request<'_>) -> Result<bool> {
        let mut scratch = Scratch::default();
        let (shared, key) = (&self.shared, self.keys.resolve(key.into(), request, false, &mut scratch)?);
        let stores = shared.tiers.stores_for(key.key, request.memory_only);
        let owned = stores.as_ref().map(|_| OwnedKey::new(key)).transpose()?;
        let (in_memory, _removal) = shared.locked(|state| {
            let in_memory = shared.detach(state, key, request.memory_only) | state.memory.remove(key);
            (in_memory, owned.map(|key| shared.tiers.pending.begin_removal(Some(key))))
        });
        let Some(stores) = stores else { return Ok(in_memory) };
        let in_stores = shared.tiers.erase(&stores, key.key, Cancellation::new(request.cancelled).deadline())?;
        if in_stores {
            shared.locked(|state| state.memory.note(key, Departure::Cleared));
        }
        Ok(in_stores || in_memory)
    }

    /// Says that a value does not work. It leaves memory and the writable stores, and this cache never loads it again.
    /// A newer value of its key stays.
    pub fn reject(&self, value: &Ref<V>) {
        // In this order, or a load or a write that is under way would bring it back.
        let (shared, key, version) = (&self.shared, Ref::key(value), Ref::facts(value).version);
        shared.tiers.distrust(key, version, "the host rejected it");
        shared.forget(value);
        shared.tiers.remove_version(key, version);
    }

    /// Removes this cache's name and compat from its writable stores. Builds in flight are neither kept nor stored.
    pub fn clear_stores(&self) -> Result<()> {
        let shared = &self.shared;
        let Some(stores) = shared.tiers.stores() else { return Ok(()) };
        let _removal = shared.locked(|state| {
            shared.set_aside_if(state, |key| key.is_storable());
            // Their values will not take the older ones' place.
            state.flights.keys_being_refreshed().for_each(|key| _ = state.memory.remove(key));
            state.flights.detach_if(|key| key.is_storable());
            shared.tiers.pending.cancel_all();
            shared.tiers.pending.begin_removal(None)
        });
        shared.tiers.clear(&stores, Deadline::NEVER)
    }

    /// Removes every entry from memory, and leaves the stores alone. A build in flight serves its waiters and is stored,
    /// but is not kept, and later callers do not join it.
    pub fn clear_memory(&self) {
        self.shared.locked(|state| {
            self.shared.set_aside_if(state, |_| true);
            state.memory.clear();
        });
    }

    /// Sets the counters to zero.
    pub fn clear_stats(&self) {
        self.shared.counters.read(&self.shared.tiers, Counter::take);
        self.shared.locked(|state| state.memory.reset_stats());
    }

    /// Any of the three clears. Memory comes after the stores, or it could be filled again from one.
    pub(crate) fn clear(&self, stores: bool, memory: bool, stats: bool) -> Result<()> {
        let cleared = if stores { self.clear_stores() } else { Ok(()) };
        memory.then(|| self.clear_memory());
        stats.then(|| self.clear_stats());
        cleared
    }

    /// Changes the budget in entries, and evicts at once to meet it. 0 keeps nothing.
    pub fn set_max_entries(&self, entries: u64) {
        self.shared.locked(|state| state.memory.set_budget(Budget { entries, ..state.memory.budget() }));
    }

    /// Changes the budget in weight, and evicts at once to meet it.
    pub fn set_max_bytes(&self, bytes: u64) {
        self.shared.locked(|state| state.memory.set_budget(Budget { bytes, ..state.memory.budget() }));
    }

    /// A new owner, with a cap on its own entries within the cache's one budget.
    pub fn new_owner(&self, max_entries: Option<NonZeroU64>) -> Owner {
        Owner::new(&(Arc::clone(&self.shared) as _), max_entries.map_or(UNLIMITED, Into::into))
    }

    // ---- Watching ----

    /// The counters and sizes. Counters that other threads are changing may be a moment apart.
    pub fn stats(&self) -> Stats {
        let (memory, budget) = self.shared.locked(|state| (state.memory.stats(), state.memory.budget()));
        let counted = self.shared.counters.read(&self.shared.tiers, Counter::get);
        // Verify mode finds values as the others do, and then reports a miss.
        let served = |count: u64| if self.shared.mode.serves_hits() { count } else { 0 };
        Stats {
            hits: served(memory.hits),
            store_hits: served(counted.store_hits),
            saved_ns: served(memory.saved_ns.saturating_add(counted.saved_ns)),
            evictions: memory.evictions,
            entries: memory.entries,
            bytes: memory.bytes,
            max_entries: budget.entries,
            max_bytes: budget.bytes,
            ..counted
        }
    }

    /// The counters of each store, in the order attached.
    pub fn store_stats(&self) -> Vec<StoreStats> {
        self.shared.tiers.stats(Counter::get)
    }

    /// The entries in memory at one moment, or those of one owner, in no order.
    pub fn entries(&self, owner: Option<OwnerId>) -> Result<Vec<Resident<V>>> {
        let owner = owner.map(|owner| owner.number_in(self.keys.cache)).transpose()?;
        let resident = |(value, hits)| {
            let facts = Ref::facts(&value);
            Resident { value, hits, build_ns: facts.cost_ns, weight: facts.weight }
        };
        Ok(self.shared.locked(|state| state.memory.entries(owner)).into_iter().map(resident).collect())
    }

    /// The counters, and up to `rows` entries by hits and as many by build time.
    pub fn report(&self, format: Format, rows: usize) -> String {
        let entries = || self.entries(None).unwrap_or_default();
        report::render(&self.shared.tiers.scope.name, &self.stats(), &self.store_stats(), entries, format, rows)
    }

    /// Has `handler` told of each miss, with its reason, and of each mismatch. Entries that left earlier count as new.
    pub fn set_event_handler(&self, handler: Option<EventHandler>) {
        self.listen(handler, true);
    }

    /// As [`Self::set_event_handler`], but no key is printed, compared or looked for, so a miss costs little more than
    /// it would unheard. An event has no detail, and a key that a store has under another compat counts as new.
    pub fn set_brief_event_handler(&self, handler: Option<EventHandler>) {
        self.listen(handler, false);
    }

    fn listen(&self, handler: Option<EventHandler>, wants_details: bool) {
        let wants_details = wants_details || log::is_enabled(Level::Explain);
        let is_explaining = handler.is_some() || log::is_enabled(Level::Explain);
        let replaced = self.shared.locked(|state| {
            state.memory.remember_departures(is_explaining);
            self.shared.is_explaining.store(is_explaining, Relaxed);
            self.shared.wants_details.store(wants_details, Relaxed);
            std::mem::replace(&mut state.event_handler, handler)
        });
        drop(replaced);
    }

    // ---- For tries and the C API ----

    /// Another handle, which does not keep the cache open.
    pub(crate) fn share(&self) -> Self {
        Self {
            keys: self.keys.clone(),
            reader: self.reader.share(),
            shared: Arc::clone(&self.shared),
            closes_on_drop: false,
        }
    }

    /// For a key that needs no resolving.
    pub(crate) fn is_in_flight(&self, key: Key<'_>) -> bool {
        self.shared.locked(|state| state.flights.get(self.keys.hasher.hash(key)).is_some())
    }

    /// Lets go of every value, and keeps none that an open ticket publishes later.
    pub(crate) fn close(&self) {
        background::close(&self.shared);
        self.set_event_handler(None);
        self.shared.locked(|state| {
            state.memory.clear();
            state.memory.set_budget(Budget { entries: 0, bytes: 0 });
        });
    }
}

impl<V: Value> Drop for Cache<V> {
    fn drop(&mut self) {
        if self.closes_on_drop {
            self.close();
        }
    }
}
