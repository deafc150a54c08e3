//! The cache: memory and flights behind one lock, which a hit does not take.
//!
//! ```text
//! acquire(key) -> memory -> builds in flight -> stores -> claim among peers -> ticket
//! publish(ticket, value) -> memory, wake the waiters -> stores -> release the claim
//! ```

mod explain;
mod fetch;
mod lookup;
mod mode;
mod options;
mod owner;
mod path;
mod report;
mod resolve;
mod save;
mod stats;
mod stores;
mod ticket;
mod writes;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use explain::Sample;
pub use explain::{Event, EventHandler, Reason};
pub use lookup::Acquired;
pub use mode::Mode;
use options::Opaque;
pub use options::{Options, Request, UNLIMITED, ValueType};
pub use owner::{Owner, OwnerId};
pub use report::{Format, Resident, hit_rate};
use stats::Counters;
pub use stats::Stats;
use stores::{Rejected, Stores};
pub use ticket::Ticket;
use writes::Writes;

use crate::flight::Flights;
use crate::key::{Hashed, Interner, Key, KeyHasher};
use crate::memory::{Budget, Departure, Facts, Memory, Reader, Ref, Room};
use crate::store::Scope;
use crate::sys::process;
use crate::sys::sync::Mutex;

/// What a cache can hold: anything that threads can share.
pub trait Value: Send + Sync + 'static {}
impl<V: Send + Sync + 'static> Value for V {}

/// A bounded map from keys to values, in which each missing value is built once however many threads ask for it.
pub struct Cache<V: Value> {
    hasher: KeyHasher,
    reader: Reader<V>,
    shared: Arc<Shared<V>>,
    /// False for the hold that a trie has on its cache.
    closes_on_drop: bool,
}

/// What tickets keep alive.
struct Shared<V: Value> {
    value_type: Box<dyn ValueType<V>>,
    scope: Scope,
    min_store_time: Duration,
    mode: Mode,
    host_keys: Interner,
    has_stores: AtomicBool,
    is_explaining: AtomicBool,
    sample: Mutex<Option<Arc<Sample>>>,
    counters: Counters,
    rejected: Rejected,
    state: Mutex<State<V>>,
}

struct State<V: Value> {
    memory: Memory<V>,
    flights: Flights<Ref<V>>,
    writes: Writes<V>,
    stores: Option<Stores>,
    event_handler: Option<EventHandler>,
}

impl<V: Value> State<V> {
    /// What is being built, loaded or written for this key is neither kept nor stored. Says whether it was being written.
    fn detach(&mut self, key: Hashed<'_>) -> bool {
        if self.flights.detach(key).is_some() {
            self.memory.note(key, Departure::Cleared);
        }
        self.writes.cancel(key)
    }

    fn detach_if(&mut self, unwanted: impl Fn(Key<'_>) -> bool) {
        for flight in self.flights.iter().filter(|flight| unwanted(flight.key().key)) {
            self.memory.note(flight.key(), Departure::Cleared);
        }
        self.flights.detach_if(&unwanted);
        self.writes.cancel_if(unwanted);
    }
}

impl<V: Value> Shared<V> {
    /// The only way to the state. Values that leave the cache in `change` are dropped after the lock.
    fn locked<R>(&self, change: impl FnOnce(&mut State<V>) -> R) -> R {
        let mut state = self.state.lock();
        let result = change(&mut state);
        let unlinked = state.memory.take_unlinked();
        drop(state);
        drop(unlinked);
        result
    }

    /// The weight in `facts` counts if the value type gives none.
    #[inline(always)]
    fn new_entry(&self, room: Room<V>, key: Hashed<'_>, value: V, facts: Facts) -> Ref<V> {
        let weight = Some(self.value_type.weigh(&value)).filter(|&weight| weight != 0).unwrap_or(facts.weight);
        Ref::new(room, key, value, Facts { weight, ..facts })
    }

    /// The entry for a value that was made in this process.
    #[inline(always)]
    fn built_entry(&self, room: Room<V>, key: Hashed<'_>, value: V, cost_ns: u64, memory_only: bool) -> Ref<V> {
        let may_be_stored = !memory_only && self.has_stores.load(Relaxed) && key.key.is_storable();
        let version = if may_be_stored { process::unix_time_ns().max(1) } else { 0 };
        self.new_entry(room, key, value, Facts { weight: 0, cost_ns, version })
    }
}

impl<V: Value> Cache<V> {
    /// A cache whose values weigh nothing.
    pub fn new(options: Options) -> Self {
        Self::with_value_type(options, Opaque)
    }

    /// A cache that learns about its values from `value_type`.
    pub fn with_value_type(options: Options, value_type: impl ValueType<V> + 'static) -> Self {
        let memory = Memory::new(Budget { entries: options.max_entries, bytes: options.max_bytes }, options.policy);
        let mode = options.mode.or_from_environment();
        // In the other modes the hit path looks in an empty table, which spares it a check.
        let reader =
            if mode == Mode::On { memory.reader() } else { Memory::new(memory.budget(), options.policy).reader() };
        let state = State { memory, flights: Flights::new(), writes: Writes::new(), stores: None, event_handler: None };
        let cache = Self {
            hasher: KeyHasher::new(),
            reader,
            closes_on_drop: true,
            shared: Arc::new(Shared {
                value_type: Box::new(value_type),
                scope: Scope::new(&options.name, &options.compat),
                min_store_time: options.min_store_time,
                mode,
                host_keys: Interner::default(),
                has_stores: AtomicBool::new(false),
                is_explaining: AtomicBool::new(false),
                sample: Mutex::default(),
                counters: Counters::default(),
                rejected: Rejected::default(),
                state: Mutex::new(state),
            }),
        };
        cache.set_event_handler(None);
        cache
    }

    /// Removes every entry from memory, and leaves the stores alone. A build in flight serves its waiters and is stored,
    /// but is not kept, and later callers do not join it.
    pub fn clear_memory(&self) {
        self.shared.locked(|state| {
            state.flights.iter().for_each(|flight| state.memory.note(flight.key(), Departure::Cleared));
            state.flights.clear_memory();
            state.memory.clear();
        });
    }

    /// Sets the counters to zero.
    pub fn clear_stats(&self) {
        self.shared.counters.reset();
        self.shared.locked(|state| state.memory.reset_stats());
    }

    /// Changes the budget in entries, and evicts at once to meet it. 0 keeps nothing.
    pub fn set_max_entries(&self, entries: u64) {
        self.shared.locked(|state| state.memory.set_budget(Budget { entries, ..state.memory.budget() }));
    }

    /// Changes the budget in weight, and evicts at once to meet it.
    pub fn set_max_bytes(&self, bytes: u64) {
        self.shared.locked(|state| state.memory.set_budget(Budget { bytes, ..state.memory.budget() }));
    }

    /// The counters and sizes. Counters that other threads are changing may be a moment apart.
    pub fn stats(&self) -> Stats {
        let (memory, budget) = self.shared.locked(|state| (state.memory.stats(), state.memory.budget()));
        let counted = self.shared.counters.read();
        // Verify mode finds values as the others do, and then reports a miss.
        let served = |count: u64| if self.shared.mode == Mode::On { count } else { 0 };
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

    /// Another handle, which does not keep the cache open.
    pub(crate) fn share(&self) -> Self {
        let (hasher, reader, shared) = (self.hasher.clone(), self.reader.share(), Arc::clone(&self.shared));
        Self { hasher, reader, shared, closes_on_drop: false }
    }

    /// For a key that needs no resolving.
    pub(crate) fn is_in_flight(&self, key: Key<'_>) -> bool {
        self.shared.locked(|state| state.flights.get(self.hasher.hash(key)).is_some())
    }

    /// Lets go of every value, and keeps none that an open ticket publishes later.
    pub(crate) fn close(&self) {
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
