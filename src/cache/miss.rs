//! A lookup that the lock-free table did not serve, from its start to the release of its claim.
//!
//! ```text
//! acquire(key) -> memory -> builds in flight -> stores -> claim among peers -> ticket
//! publish(ticket, value) -> memory, wake the waiters -> stores -> release the claim
//! ```

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::event::Reason;
use super::explain;
use super::mode::Mode;
use super::options::{Request, Value};
use super::shared::{Shared, State};
use crate::deadline::{Deadline, nanoseconds};
use crate::error::{ErrorKind, Result};
use crate::flight::{Flight, Outcome, Stage, Standing, WaitPolicy, Waiter};
use crate::key::Hashed;
use crate::memory::{Facts, Ref, Room, Thread};
use crate::store::{Stored, Waiters};
use crate::tiers::{Built, Claims, Purpose, Search, Step, Stores, Upload};

pub struct Lookup<'a, V: Value> {
    pub shared: &'a Arc<Shared<V>>,
    pub key: Hashed<'a>,
    pub request: &'a Request<'a>,
    /// False for a caller that only reads, and so takes no claim and gets no ticket.
    pub will_build: bool,
    /// Nobody has asked for the key yet, so finding it is no hit.
    pub is_prefetch: bool,
    /// For requests to stores. Waits for other callers add the request's timeout.
    pub deadline: Deadline<'a>,
}

pub enum Looked<V: Value> {
    Hit(Ref<V>),
    Miss {
        /// For a caller that will build.
        ticket: Option<Ticket<V>>,
        /// If the lookup itself found one.
        reason: Option<Reason>,
    },
}

/// A caller's part, decided under the lock.
enum Role<V: Value> {
    Done(Looked<V>),
    Waits(Waiter<Ref<V>>),
    Leads(Arc<Flight<Ref<V>>>, Option<Stores>),
}

impl<V: Value> Lookup<'_, V> {
    /// The lookup in the cache's mode, with a miss counted and explained.
    pub fn run(&self) -> Result<Looked<V>> {
        let Self { shared, key, request, will_build, deadline, .. } = *self;
        let bypass = |expected| {
            let flight = will_build.then(|| Flight::new(key, Stage::Building, false)).transpose()?;
            let ticket = flight.map(|flight| Ticket::new(shared, flight, request, expected).hand_out(request));
            Ok(Looked::Miss { ticket: ticket.transpose()?, reason: Some(Reason::Bypassed) })
        };
        let looked = if shared.bypasses(key.key) || request.refresh && !will_build {
            bypass(None)
        } else {
            match self.find() {
                Ok(Looked::Hit(cached)) if shared.mode == Mode::Verify => bypass(Some(cached)),
                Err(error) if !will_build && error.kind() != ErrorKind::Cancelled => {
                    Ok(Looked::Miss { ticket: None, reason: Some(Reason::InFlight) })
                }
                looked => looked,
            }
        };
        let is_used = matches!(looked, Ok(Looked::Hit(_) | Looked::Miss { ticket: Some(_), .. }));
        if is_used && shared.tiers.has_stores() && !request.memory_only {
            shared.journal.note(key.key);
        }
        let reason = match &looked {
            Ok(Looked::Hit(_)) => return looked,
            Ok(Looked::Miss { reason, .. }) => reason.or(request.refresh.then_some(Reason::Bypassed)),
            Err(_) => Some(Reason::InFlight),
        };
        shared.counters.misses.bump();
        if shared.is_explaining.load(Relaxed) {
            explain::miss(shared, key, reason, request.memory_only, deadline);
            deadline.check()?;
        }
        looked
    }

    pub fn find(&self) -> Result<Looked<V>> {
        let Self { shared, request, will_build, .. } = *self;
        Thread::register();
        let policy = WaitPolicy {
            deadline: self.deadline.within(request.timeout),
            only_reads: !will_build,
            waits_for_builds: will_build && !request.no_wait,
            waits_for_peers: !(request.no_peer_wait || request.memory_only),
        };

        // Memory, and then the builds in flight. One caller leads each flight, and the others wait for it.
        let (flight, stores, reason_to_leave) = loop {
            let waiter = match shared.locked(|state| self.role(state, &policy))? {
                Role::Done(looked) => return Ok(looked),
                Role::Leads(flight, stores) => break (flight, stores, None),
                Role::Waits(waiter) => Queued(shared, waiter),
            };
            shared.counters.waits.bump();
            match shared.counters.wait_ns.time(|| waiter.1.wait(&policy))? {
                Outcome::Served(value) => return Ok(self.served(value)),
                Outcome::NotStored => return Ok(Looked::Miss { ticket: None, reason: None }),
                Outcome::Leads(flight, reason_to_leave) => break (flight, self.stores_to_read(), reason_to_leave),
                Outcome::Orphaned => {}
            }
        };
        // From here on, dropping the ticket passes the flight to a waiter.
        let mut ticket = Ticket::new(shared, Arc::clone(&flight), request, None);
        reason_to_leave.map_or(Ok(()), Err)?;

        // The stores, and then the claim among peers.
        let mut obstacle = None;
        if let Some(stores) = stores {
            if shared.mode == Mode::Refresh {
                shared.tiers.distrust_once(&stores, self.key.key, self.deadline);
            }
            let purpose = match policy {
                WaitPolicy { only_reads: true, .. } => Purpose::Read,
                WaitPolicy { waits_for_builds: true, waits_for_peers: true, .. } => Purpose::BuildOrWait,
                _ => Purpose::Build,
            };
            let mut search =
                Search::new(&shared.tiers, stores, self.key, purpose, policy.waits_for_peers, self.deadline);
            if let Some(value) = self.load(&mut search, &mut ticket, &policy)? {
                return Ok(Looked::Hit(value));
            }
            (ticket.claims, obstacle) = search.finish();
            // A `put` has completed the flight meanwhile.
            if let Some(value) = flight.value() {
                return Ok(self.served(value));
            }
        }

        // The ticket.
        let reason = obstacle.map(Reason::from);
        if !will_build {
            flight.dismiss_readers();
            return Ok(Looked::Miss { ticket: None, reason });
        }
        flight.set_stage(Stage::Building);
        Ok(Looked::Miss { ticket: Some(ticket.hand_out(request)?), reason })
    }

    fn role(&self, state: &mut State<V>, policy: &WaitPolicy<'_>) -> Result<Role<V>> {
        let Self { shared, key, request, .. } = *self;
        let stores = self.stores_to_read();
        let uses_stores = shared.tiers.has_stores() && !request.memory_only;
        let being_written = || uses_stores.then(|| shared.tiers.pending.with_value(key, Ref::<V>::clone))?;
        if request.refresh {
            shared.detach(state, key);
        } else if let Some(value) = state.memory.peek(key).or_else(being_written) {
            return Ok(Role::Done(self.hit(state, value)));
        } else if !self.will_build && stores.is_none() {
            let reason = state.flights.get(key).map(|_| Reason::InFlight);
            return Ok(Role::Done(Looked::Miss { ticket: None, reason }));
        } else if let Some(flight) = state.flights.get(key) {
            return flight.join(policy).map(Role::Waits);
        }
        let stage = if stores.is_some() { Stage::Loading } else { Stage::Building };
        Ok(Role::Leads(state.flights.start(key, stage, request.refresh)?, stores))
    }

    fn stores_to_read(&self) -> Option<Stores> {
        let (tiers, request) = (&self.shared.tiers, self.request);
        tiers
            .stores_for(self.key.key, request.memory_only)
            .filter(|_| !request.refresh && !tiers.pending.has_removal(self.key))
    }

    fn hit(&self, state: &mut State<V>, value: Ref<V>) -> Looked<V> {
        if !self.is_prefetch {
            state.memory.count_hit(&value);
        }
        Looked::Hit(value)
    }

    fn served(&self, value: Ref<V>) -> Looked<V> {
        self.shared.locked(|state| self.hit(state, value))
    }

    /// Ends the flight with a stored value, if there is one or a peer makes one. Otherwise `search` has the claims.
    fn load(&self, search: &mut Search<'_>, ticket: &mut Ticket<V>, policy: &WaitPolicy<'_>) -> Result<Option<Ref<V>>> {
        let (shared, flight, mut has_waited) = (self.shared, Arc::clone(&ticket.flight), false);
        flight.set_stage(Stage::Loading);
        loop {
            let mut stored = match search.step()? {
                Step::Missing => return Ok(None),
                Step::Found(stored) => stored,
                Step::Wait(pause) => {
                    policy.allows(Stage::AwaitingPeer)?;
                    shared.counters.peer_waits.add(u64::from(!std::mem::replace(&mut has_waited, true)));
                    search.may_wait &= shared.counters.wait_ns.time(|| flight.wait_for_peer(pause, policy.deadline))?;
                    continue;
                }
            };
            flight.set_stage(Stage::Loading);
            search.fill_earlier_stores(&mut stored, || shared.locked(|state| state.flights.contains(&flight)));

            let Stored { payload, build_ns, version, .. } = stored;
            let facts = Facts { weight: payload.len() as u64, cost_ns: build_ns, version };
            let (started, room) = (Instant::now(), Room::new(self.key.key)?);
            let entry = match shared.value_type.deserialize(payload) {
                Ok(value) => shared.new_entry(room, self.key, value, facts),
                // That says nothing of the entry.
                Err(error) if error.kind() == ErrorKind::Cancelled => return Err(error),
                Err(error) => {
                    search.pass_over(version, &format!("it did not load: {error}"));
                    continue;
                }
            };
            if !self.is_prefetch {
                shared.counters.store_hits.bump();
                shared.counters.saved_ns.add(build_ns);
            }
            let load_ns = nanoseconds(search.accept() + started.elapsed());
            shared.counters.load_ns.add(load_ns);
            let keep = |state: &mut State<V>, standing| {
                if standing == Standing::Attached && !search.is_rejected(version) {
                    state.memory.insert(&entry, load_ns);
                }
            };
            return Ok(Some(ticket.finish(&entry, keep).err().unwrap_or(entry)));
        }
    }
}

/// A place in a flight's queue. If the host's `cancelled` panics, the other waiters must not go on waiting for this one.
struct Queued<'a, V: Value>(&'a Shared<V>, Waiter<Ref<V>>);

impl<V: Value> Drop for Queued<'_, V> {
    fn drop(&mut self) {
        self.1.leave().inspect(|flight| pass_on(self.0, flight, None));
    }
}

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
    has_ended: bool,
}

/// As a cost: the ticket's age.
const MEASURED: u64 = u64::MAX;

impl<V: Value> Ticket<V> {
    fn new(
        shared: &Arc<Shared<V>>,
        flight: Arc<Flight<Ref<V>>>,
        request: &Request<'_>,
        expected: Option<Ref<V>>,
    ) -> Self {
        Self {
            shared: Arc::clone(shared),
            flight,
            build: None,
            cost_ns: AtomicU64::new(MEASURED),
            claims: Claims::default(),
            expected,
            is_refresh: request.refresh,
            memory_only: request.memory_only,
            has_ended: false,
        }
    }

    fn hand_out(mut self, request: &Request<'_>) -> Result<Self> {
        self.build = Some((Instant::now(), Room::new(self.flight.key().key)?));
        if request.detached {
            self.flight.disown();
        }
        Ok(self)
    }

    /// Makes the calling thread the builder, as far as cycle detection is concerned.
    pub fn adopt(&self) {
        self.flight.adopt();
    }

    /// Overrides the build time, which is otherwise the ticket's age when it is published.
    pub fn set_cost(&self, cost: Duration) {
        self.cost_ns.store(nanoseconds(cost).min(MEASURED - 1), Relaxed);
    }

    /// Caches the value, wakes the waiters, and then writes the stores. If a `put` got there first, its value is returned instead.
    pub fn publish(self, value: V) -> Ref<V> {
        self.publish_and_tell(value, |_| {})
    }

    /// Ends the ticket with the outcome of `create`. An error that is no verdict on the key only abandons the build.
    pub(super) fn build<E: Display>(
        self,
        create: impl FnOnce() -> Result<V, E>,
        is_verdict: impl FnOnce(&E) -> bool,
        tell: impl FnOnce(&Ref<V>),
    ) -> Result<Ref<V>, E> {
        self.adopt();
        match create() {
            Ok(value) => Ok(self.publish_and_tell(value, tell)),
            Err(error) => {
                if is_verdict(&error) {
                    self.fail(&error.to_string());
                }
                Err(error)
            }
        }
    }

    /// `tell` gets the value before the stores do.
    fn publish_and_tell(mut self, value: V, tell: impl FnOnce(&Ref<V>)) -> Ref<V> {
        let (shared, (started, room)) =
            (Arc::clone(&self.shared), self.build.take().expect("the caller has the ticket"));
        let cost_ns = match self.cost_ns.load(Relaxed) {
            MEASURED => nanoseconds(started.elapsed()),
            given => given,
        };
        let entry = shared.built_entry(room, self.flight.key(), value, cost_ns, self.memory_only);
        shared.counters.builds.bump();
        shared.counters.build_ns.add(cost_ns);
        if let Some(cached) = &self.expected {
            explain::verify(&shared, cached, &entry);
        }

        // Memory, and the waiters.
        let keep = |state: &mut State<V>, standing| {
            if standing == Standing::Attached {
                state.flights.detach(Ref::hashed_key(&entry));
                state.memory.insert(&entry, cost_ns);
            }
            (standing != Standing::Detached).then(|| shared.begin_upload(&entry)).flatten()
        };
        let upload = match self.finish(&entry, keep) {
            Ok(upload) => upload,
            Err(already_put) => return already_put,
        };
        tell(&entry);

        // The stores, and the claims.
        let claims = std::mem::take(&mut self.claims);
        let is_worth_storing = cost_ns >= nanoseconds(shared.min_store_time);
        match upload {
            Some(upload) => store(&shared, upload, &entry, self.is_refresh, is_worth_storing, claims, Deadline::NEVER),
            None => claims.release(|_| Waiters::AllBuild, Deadline::NEVER),
        }
        entry
    }

    /// Runs `keep`, and serves the waiters. Fails with the value of a `put` that came first.
    fn finish<R>(&mut self, entry: &Ref<V>, keep: impl FnOnce(&mut State<V>, Standing) -> R) -> Result<R, Ref<V>> {
        self.has_ended = true;
        self.shared.locked(|state| {
            self.flight.value().map_or(Ok(()), Err)?;
            let standing = state.flights.remove(&self.flight);
            let kept = keep(state, standing);
            self.flight.finish(entry);
            Ok(kept)
        })
    }

    /// Reports a failed build. One waiter tries again; if that fails too, the rest get its message.
    pub fn fail(mut self, message: &str) {
        self.give_up(Some(if message.is_empty() { "the build failed" } else { message }));
    }

    fn give_up(&mut self, failure: Option<&str>) {
        self.has_ended = true;
        self.shared.counters.build_failures.add(failure.is_some().into());
        // The claims go before the next leader wakes and seeks them. As among threads, a second failure ends the taking
        // of turns.
        let is_second_failure = failure.is_some() && self.claims.were_taken_over;
        let waiters = if is_second_failure { Waiters::AllBuild } else { Waiters::TakeTurns };
        std::mem::take(&mut self.claims).release(|_| waiters, Deadline::NEVER);
        pass_on(&self.shared, &self.flight, failure);
    }
}

impl<V: Value> Drop for Ticket<V> {
    fn drop(&mut self) {
        if !self.has_ended {
            self.give_up(std::thread::panicking().then_some("the build panicked"));
        }
    }
}

/// Writes a new value to the stores, and then releases the claims. With write-behind, only serializing is done here.
pub fn store<V: Value>(
    shared: &Arc<Shared<V>>,
    mut upload: Upload,
    entry: &Ref<V>,
    is_refresh: bool,
    is_worth_storing: bool,
    claims: Claims,
    deadline: Deadline<'_>,
) {
    fn built<V>(entry: &Ref<V>, is_refresh: bool, is_worth_storing: bool) -> Built<'_> {
        let Facts { cost_ns, version, .. } = Ref::facts(entry);
        Built { key: Ref::key(entry), build_ns: cost_ns, version, is_refresh, is_worth_storing }
    }
    let (cache, value) = (Arc::clone(shared), entry.clone());
    let write = move |upload: Upload, deadline: Deadline<'_>| {
        let (built, started) = (built(&value, is_refresh, is_worth_storing), Instant::now());
        let serialize = |out: &mut Vec<u8>| cache.value_type.serialize(&value, out);
        if let Some(uploaded) = upload.run(&cache.tiers, &built, serialize, claims, deadline) {
            // How long it took to store stands in for how long it will take to load.
            let refetch_ns = if uploaded.is_stored { nanoseconds(started.elapsed()) } else { built.build_ns };
            cache.locked(|state| state.memory.reassess(&value, uploaded.size, refetch_ns));
        }
    };
    // Once the cache is closed, nobody would wait for the queue.
    if shared.writes_behind && !shared.is_closed.load(Relaxed) {
        let serialize = |out: &mut Vec<u8>| shared.value_type.serialize(entry, out);
        let size = upload.prepare(&shared.tiers, &built(entry, is_refresh, is_worth_storing), serialize);
        shared.uploads.submit(size, Box::new(|_| write(upload, Deadline::NEVER)));
    } else {
        write(upload, deadline);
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
