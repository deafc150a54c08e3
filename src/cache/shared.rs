//! What a cache's handle and its tickets share: memory and the builds in flight, behind one lock, and the stores.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::event::EventHandler;
use super::jobs::Jobs;
use super::journal::Journal;
use super::mode::{self, Mode};
use super::options::{Options, Value, ValueType};
use super::owner::Keeper;
use super::record::{Record, Span};
use super::stats::Counters;
use crate::dependencies::{Dependencies, Habit};
use crate::error::Error;
use crate::flight::{Flights, Refresh};
use crate::key::{Hashed, Key, KeyKind};
use crate::log::{self, Level, log};
use crate::memory::{Budget, Departure, Facts, Memory, Ref, Room};
use crate::store::Scope;
use crate::sys::process;
use crate::sys::sync::Mutex;
use crate::tiers::{Findings, Keyed, Survey, Tiers, Upload};
use crate::workers::Workers;

/// Past this, whoever asks is outrunning the builds, and the queue would only eat memory.
const MOST_QUEUED_LOOKUPS: u64 = 250_000;

pub struct Shared<V: Value> {
    pub value_type: Box<dyn ValueType<V>>,
    pub mode: Mode,
    pub min_store_time: Duration,
    pub tiers: Tiers,
    pub survey: Survey,
    pub counters: Counters,
    pub record: Option<Record>,
    pub refuses_compiles: bool,
    pub is_explaining: AtomicBool,
    /// Whoever listens wants more than the reason for a miss.
    pub wants_details: AtomicBool,
    /// Apart, so that lookups which wait for a peer cannot hold up the uploads that a peer waits for.
    pub lookups: Arc<Workers>,
    pub uploads: Arc<Workers>,
    pub writes_behind: bool,
    pub journal: Journal,
    pub habit: Habit,
    pub is_closed: AtomicBool,
    has_warned_of_unheard: AtomicBool,
    has_warned_of_doubt: AtomicBool,
    state: Mutex<State<V>>,
}

pub struct State<V: Value> {
    pub memory: Memory<V>,
    pub flights: Flights<Ref<V>>,
    pub jobs: Jobs<V>,
    pub event_handler: Option<EventHandler>,
}

impl<V: Value> Keyed for Ref<V> {
    fn key(&self) -> Hashed<'_> {
        Self::hashed_key(self)
    }
}

impl<V: Value> Shared<V> {
    pub fn new(options: &Options, value_type: Box<dyn ValueType<V>>) -> Self {
        let memory = Memory::new(Budget { entries: options.max_entries, bytes: options.max_bytes }, options.policy);
        Self {
            value_type,
            mode: options.mode.or_from_environment(),
            min_store_time: options.min_store_time,
            tiers: Tiers::new(Scope::new(&options.name, &options.compat)),
            survey: Survey::default(),
            counters: Counters::default(),
            record: Record::from_environment(),
            refuses_compiles: mode::refuses_compiles(),
            is_explaining: AtomicBool::new(false),
            wants_details: AtomicBool::new(false),
            lookups: Workers::new(options.max_threads, MOST_QUEUED_LOOKUPS, options.executor.clone()),
            uploads: Workers::new(options.max_threads, options.write_behind_bytes, options.executor.clone()),
            writes_behind: options.write_behind_bytes != 0,
            journal: Journal::default(),
            habit: Habit::default(),
            is_closed: AtomicBool::new(false),
            has_warned_of_unheard: AtomicBool::new(false),
            has_warned_of_doubt: AtomicBool::new(false),
            state: Mutex::new(State { memory, flights: Flights::new(), jobs: Jobs::new(), event_handler: None }),
        }
    }

    /// The only way to the state. Values that leave the cache in `change` are dropped after the lock.
    pub fn locked<R>(&self, change: impl FnOnce(&mut State<V>) -> R) -> R {
        let mut state = self.state.lock();
        let result = change(&mut state);
        let unlinked = state.memory.take_unlinked();
        drop(state);
        drop(unlinked);
        result
    }

    /// A cache without a store may miss millions of times, and saves no other process anything.
    #[inline]
    pub fn record(&self, event: &'static str, key: Key<'_>) -> Option<Span> {
        Some(self.record.as_ref().filter(|_| self.tiers.has_stores())?.begin(event, &self.tiers.scope, key))
    }

    pub fn bypasses(&self, key: Key<'_>) -> bool {
        self.mode == Mode::Off || key.kind == KeyKind::UNCACHEABLE
    }

    /// Of the first failure in the background that no caller is told of.
    pub fn warn_of_unheard(&self, key: Key<'_>, error: &Error) {
        if !self.has_warned_of_unheard.swap(true, Relaxed) {
            log!(Warning, "cache \"{}\": the lookup of {} failed: {error}", self.tiers.scope.name, key.brief());
        }
    }

    /// Of a value that is not kept. Only the first is a warning.
    pub fn tell_of_doubt(&self, key: Key<'_>, doubt: &str) {
        let level = if self.has_warned_of_doubt.swap(true, Relaxed) { Level::Explain } else { Level::Warning };
        if log::is_enabled(level) {
            let (name, key) = (&self.tiers.scope.name, key.brief());
            log::write(level, format_args!("cache \"{name}\": the value of {key} is not kept: {doubt}"));
        }
    }

    /// The weight in `facts` counts if the value type gives none.
    #[inline(always)]
    pub fn new_entry(
        &self,
        room: Room<V>,
        key: Hashed<'_>,
        value: V,
        facts: Facts,
        dependencies: Option<Dependencies>,
    ) -> Ref<V> {
        let weight = Some(self.value_type.weigh(&value)).filter(|&weight| weight != 0).unwrap_or(facts.weight);
        let dependencies = dependencies.map(Box::new).or_else(|| self.value_type.can_perish(&value).then(Box::default));
        Ref::new(room, key, value, Facts { weight, ..facts }, dependencies)
    }

    /// Of a value that was made in this process. It has a version if it is meant for the stores.
    #[inline(always)]
    pub fn new_facts(&self, key: Key<'_>, cost_ns: u64, memory_only: bool) -> Facts {
        let may_be_stored = !memory_only && self.tiers.has_stores() && key.is_storable();
        Facts { weight: 0, cost_ns, version: if may_be_stored { process::unix_time_ns().max(1) } else { 0 } }
    }

    /// Under the lock, as a new value takes its key's place: begins its write, and cancels those of older values unless
    /// it is to stand beside them. A value for memory only does neither.
    #[inline(always)]
    pub fn begin_upload(&self, entry: &Ref<V>, findings: Findings, is_refresh: bool) -> Option<Upload> {
        let stores = self.tiers.stores().filter(|_| Ref::facts(entry).version != 0)?;
        if is_refresh || findings.serve_all(Ref::dependencies(entry).map_or(&[], |dependencies| &dependencies.list)) {
            self.tiers.pending.cancel(Ref::hashed_key(entry));
        }
        Some(Upload::begin(&self.tiers, stores, entry.clone(), findings, is_refresh))
    }

    /// Takes a value that does not work out of memory, and stops its write. A newer value of its key stays.
    pub fn forget(&self, value: &Ref<V>) {
        let (key, version) = (Ref::hashed_key(value), Ref::facts(value).version);
        // It may have been evicted, and loaded again.
        let is_same =
            |other: &Ref<V>| Ref::ptr_eq(other, value) || version != 0 && Ref::facts(other).version == version;
        self.locked(|state| {
            state.jobs.detach(key);
            if let Some(resident) = state.memory.peek(key).filter(is_same) {
                state.memory.remove_entry(&resident, Departure::Rejected);
            }
            self.tiers.pending.cancel_value(key, is_same);
        });
    }

    /// What is being built, loaded or written for this key is not kept, and unless `memory_only` not stored either. Says
    /// whether that has cancelled a write.
    pub fn detach(&self, state: &mut State<V>, key: Hashed<'_>, memory_only: bool) -> bool {
        state.jobs.detach(key);
        let was_in_flight = if memory_only { state.flights.set_aside(key) } else { state.flights.detach(key) };
        if was_in_flight {
            state.memory.note(key, Departure::Cleared);
        }
        !memory_only && self.tiers.has_stores() && self.tiers.pending.cancel(key)
    }

    /// As [`Self::detach`], but an earlier refresh is only set aside: it must still take effect if this one fails.
    pub fn begin_refresh(&self, state: &mut State<V>, key: Hashed<'_>, memory_only: bool) -> Option<Refresh> {
        self.detach(state, key, true);
        (!memory_only).then(|| {
            state.flights.supersede(key, None);
            self.tiers.pending.cancel(key);
            Refresh::begin()
        })
    }

    /// What is being built or loaded for these keys is not kept. It is still stored.
    pub fn set_aside_if(&self, state: &mut State<V>, unwanted: impl Fn(Key<'_>) -> bool) {
        for flight in state.flights.iter().filter(|flight| unwanted(flight.key().key)) {
            state.memory.note(flight.key(), Departure::Cleared);
        }
        state.jobs.detach_if(&unwanted);
        state.flights.set_aside_if(unwanted);
    }
}

impl<V: Value> Keeper for Shared<V> {
    fn add_owner(&self, number: u32, max_entries: u64) -> bool {
        self.locked(|state| state.memory.add_owner(number, max_entries))
    }

    fn clear_owner(&self, number: u32, for_good: bool) {
        self.locked(|state| {
            // A trie's fusions are owners, and what they have built outlives them in the stores.
            self.set_aside_if(state, |key| key.owners().any(|owner| owner == number));
            state.memory.clear_owner(number, for_good);
        });
    }
}
