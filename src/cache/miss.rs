//! A lookup that the lock-free table did not serve, from its start to the release of its claim.
//!
//! ```text
//! acquire(key) -> memory -> builds in flight -> stores -> claim among peers -> ticket
//! publish(ticket, value) -> memory, wake the waiters -> stores -> release the claim
//! ```

use std::fmt::Display;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::event::Reason;
use super::explain::{self, Cause};
use super::fit::Fit;
use super::mode::Mode;
use super::options::{Value, Verdict};
use super::record::Span;
use super::shared::{Shared, State};
use super::turn::{Queued, Turn};
use crate::deadline::{Deadline, nanoseconds};
use crate::dependencies::{Build, Dependencies, Heirs, OpenBuild};
use crate::error::{Error, ErrorKind, Result};
use crate::flight::{Flight, Outcome, Stage, Standing, Waiter};
use crate::intent::{Aim, Intent};
use crate::key::{Hashed, KeyKind};
use crate::memory::{Facts, Ref, Room, Thread};
use crate::store::Stored;
use crate::tiers::{
    Built, Claims, Ending, Findings, MOST_BUILDS_AWAITED, Obstacle, Reading, Search, Step, Stores, Upload,
};

pub struct Lookup<'a, V: Value> {
    pub shared: &'a Arc<Shared<V>>,
    pub key: Hashed<'a>,
    pub intent: Intent,
    pub fit: Fit<'a>,
    /// For requests to stores. Waits for other callers add the intent's timeout.
    pub deadline: Deadline<'a>,
}

#[allow(clippy::large_enum_variant, reason = "a box would cost each miss an allocation")]
pub enum Looked<V: Value> {
    Hit(Ref<V>),
    Miss {
        /// For a caller that will build.
        ticket: Option<Ticket<V>>,
        /// If the lookup itself found one.
        cause: Option<Cause>,
    },
}

/// A caller's part, decided under the lock.
enum Role<V: Value> {
    IsOffered(Ref<V>),
    Misses(Option<Reason>),
    Waits(Waiter<Ref<V>>),
    Leads(Arc<Flight<Ref<V>>>, Option<Stores>),
}

impl<V: Value> Lookup<'_, V> {
    /// The lookup in the cache's mode, with a miss counted and explained.
    pub fn run(&self) -> Result<Looked<V>> {
        let Self { shared, key, intent, .. } = *self;
        let bypass = |expected| {
            let flight = intent.will_build().then(|| Flight::new(key, Stage::Building, None)).transpose()?;
            let ticket = flight.map(|flight| self.hand_out(Turn::new(shared, flight), Findings::default(), expected));
            Ok(Looked::Miss { ticket: ticket.transpose()?, cause: Some(Reason::Bypassed.into()) })
        };
        let mut looked = if shared.bypasses(key.key) || intent.refresh && !intent.will_build() {
            bypass(None)
        } else {
            match self.find() {
                Ok(Looked::Hit(cached)) if shared.mode == Mode::Verify => bypass(Some(cached)),
                Err(error)
                    if !intent.will_build()
                        && !matches!(error.kind(), ErrorKind::Cancelled | ErrorKind::InvalidArgument) =>
                {
                    Ok(Looked::Miss { ticket: None, cause: Some(Reason::InFlight.into()) })
                }
                looked => looked,
            }
        };
        let is_used = matches!(looked, Ok(Looked::Hit(_) | Looked::Miss { ticket: Some(_), .. }));
        if is_used && shared.tiers.has_stores() && !intent.memory_only {
            shared.journal.note(key.key);
        }
        let cause = match &mut looked {
            Ok(Looked::Hit(value)) => {
                self.fit.pass_on_dependencies(value);
                return looked;
            }
            Ok(Looked::Miss { cause, .. }) => cause.take().or(intent.refresh.then(|| Reason::Bypassed.into())),
            Err(error) => {
                if error.kind() == ErrorKind::BuildFailed {
                    Heirs::on_this_thread().inherit_failure_elsewhere();
                }
                Some(Reason::InFlight.into())
            }
        };
        shared.counters.misses.bump();
        let ticket = if let Ok(Looked::Miss { ticket, .. }) = &mut looked { ticket.as_mut() } else { None };
        if shared.is_explaining.load(Relaxed) || shared.tiers.has_stores() {
            self.tell_of_miss(cause, ticket)?;
        }
        looked
    }

    /// Explains it to whoever asks, and starts the record of its build. Fails if there may be no build.
    fn tell_of_miss(&self, known: Option<Cause>, ticket: Option<&mut Ticket<V>>) -> Result<()> {
        let Self { shared, key, intent, deadline, .. } = *self;
        let passes_through = key.key.kind == KeyKind::UNCACHEABLE;
        let is_compile = ticket.is_some()
            && shared.tiers.has_stores()
            && !intent.memory_only
            && (passes_through || key.key.is_storable());
        let is_refused = is_compile && shared.refuses_compiles;
        let needs_cause = is_refused || is_compile && shared.record.as_ref().is_some_and(|record| record.has_reasons);
        let is_explaining = shared.is_explaining.load(Relaxed);
        let cause = (needs_cause || is_explaining).then(|| {
            let in_detail = needs_cause || shared.wants_details.load(Relaxed);
            explain::cause(shared, key, known, in_detail, intent.memory_only, deadline)
        });
        if let Some(cause) = &cause {
            is_explaining.then(|| explain::announce(shared, cause.0, key.key, &cause.1));
            deadline.check()?;
        }
        let Some(ticket) = ticket else { return Ok(()) };

        let unless_published = if passes_through { "passed_through" } else { "abandoned" };
        let mut span = shared.record(if is_refused { "refused" } else { unless_published }, key.key);
        if let (Some(span), Some(Cause(reason, detail))) = (&mut span, &cause) {
            span.set("reason", reason.to_string());
            span.set("detail", &**detail);
        }
        if let Some(cause) = cause.filter(|_| is_refused) {
            let miss = explain::message(shared, cause.0, key.key, &cause.1);
            return Err(Error::new(ErrorKind::WouldCompile, format!("KILN_NO_COMPILE forbids a compile: {miss}")));
        }
        span.as_ref().inspect(|span| span.write("compiling"));
        (ticket.span, ticket.started) = (span, Instant::now());
        Ok(())
    }

    pub fn find(&self) -> Result<Looked<V>> {
        let Self { shared, key, intent, fit, deadline } = *self;
        Thread::register();
        let (patience, mut findings) = (deadline.within(intent.timeout), Findings::new(intent.has_load));
        let miss = |findings: Findings, reason: Option<Reason>| {
            Ok(Looked::Miss { ticket: None, cause: findings.obstacle.map(Cause::from).or(reason.map(Cause::from)) })
        };

        // Memory, and then the builds in flight. One caller leads each flight, and the others wait for it.
        let (mut refused, mut builds_awaited) = (Vec::new(), 0);
        let (flight, stores, reason_to_leave) = loop {
            let offered = match shared.locked(|state| self.role(state, &refused, builds_awaited))? {
                Role::IsOffered(value) => value,
                Role::Misses(reason) => return miss(findings, reason),
                Role::Leads(flight, stores) => break (flight, stores, None),
                Role::Waits(waiter) => match Queued(shared, waiter).wait(key.key, intent, patience)? {
                    Outcome::Served(value) => {
                        builds_awaited += 1;
                        // The host may have rejected it while the leader was loading it.
                        if shared.tiers.is_rejected(key.key, Ref::facts(&value).version) {
                            continue;
                        }
                        value
                    }
                    Outcome::NotStored => return miss(findings, None),
                    Outcome::Leads(flight, reason_to_leave) => break (flight, self.stores_to_read(), reason_to_leave),
                    Outcome::Orphaned => continue,
                },
            };
            if fit.accepts(shared, &offered, &mut findings, deadline)? {
                return Ok(self.hit(offered));
            }
            refused.push(offered);
        };
        // From here on, dropping the turn passes the flight to a waiter.
        let mut turn = Turn::new(shared, Arc::clone(&flight));
        drop(refused);
        reason_to_leave.map_or(Ok(()), Err)?;

        // The stores, and then the claim among peers.
        if let Some(stores) = stores {
            if shared.mode == Mode::Refresh {
                shared.tiers.distrust_once(&stores, key.key, deadline);
            }
            let reading = Reading::new(&shared.tiers, stores, key, fit.surroundings, findings, deadline);
            let mut search = Search::new(reading, intent);
            if let Some(value) = self.load(&mut search, &mut turn, patience)? {
                return Ok(Looked::Hit(value));
            }
            (turn.claims, findings) = search.finish();
            // A `put` has completed the flight meanwhile.
            if let Some(value) = flight.value()
                && fit.accepts(shared, &value, &mut findings, deadline)?
            {
                return Ok(self.hit(value));
            }
        }

        // The ticket.
        if !intent.will_build() {
            // An entry that does not fit this caller may fit the next.
            if !matches!(findings.obstacle, Some(Obstacle::Unfit(_))) {
                flight.dismiss_readers();
            }
            return miss(findings, None);
        }
        flight.set_stage(Stage::Building);
        let cause = findings.obstacle.take().map(Cause::from);
        Ok(Looked::Miss { ticket: Some(self.hand_out(turn, findings, None)?), cause })
    }

    fn role(&self, state: &mut State<V>, refused: &[Ref<V>], builds_awaited: u32) -> Result<Role<V>> {
        let Self { shared, key, intent, .. } = *self;
        let stores = self.stores_to_read();
        let is_untried = |value: &Ref<V>| !refused.iter().any(|other| Ref::ptr_eq(other, value));
        let being_written = || {
            let untried = |value: &Ref<V>| is_untried(value).then(|| value.clone());
            (shared.tiers.has_stores() && !intent.memory_only).then(|| shared.tiers.pending.find_value(key, untried))?
        };
        let stage = if stores.is_some() { Stage::Loading } else { Stage::Building };
        if intent.refresh {
            let refresh = shared.begin_refresh(state, key, intent.memory_only);
            return Ok(Role::Leads(state.flights.start(key, stage, refresh)?, stores));
        } else if let Some(value) = state.memory.peek(key).filter(is_untried).or_else(being_written) {
            return Ok(Role::IsOffered(value));
        } else if !intent.will_build() && stores.is_none() {
            return Ok(Role::Misses(state.flights.get(key).map(|_| Reason::InFlight)));
        } else if let Some(flight) = state.flights.get(key) {
            return match builds_awaited {
                ..MOST_BUILDS_AWAITED => flight.join(intent).map(Role::Waits),
                _ => Ok(Role::Leads(state.flights.start_aside(key, stage)?, stores)),
            };
        }
        Ok(Role::Leads(state.flights.start(key, stage, None)?, stores))
    }

    fn stores_to_read(&self) -> Option<Stores> {
        let (tiers, intent) = (&self.shared.tiers, self.intent);
        tiers
            .stores_for(self.key.key, intent.memory_only)
            .filter(|_| !intent.refresh && !tiers.pending.has_removal(self.key))
    }

    fn hit(&self, value: Ref<V>) -> Looked<V> {
        if self.intent.aim != Aim::Prefetch {
            self.shared.locked(|state| state.memory.count_hit(&value));
        }
        Looked::Hit(value)
    }

    /// Ends the flight with a stored value, if one fits or a peer makes one. Otherwise `search` has the claims.
    fn load(&self, search: &mut Search<'_>, turn: &mut Turn<V>, patience: Deadline<'_>) -> Result<Option<Ref<V>>> {
        let (shared, flight, mut has_waited) = (self.shared, Arc::clone(&turn.flight), false);
        let mut waiting = None;
        flight.set_stage(Stage::Loading);
        loop {
            let asked = Instant::now();
            let mut stored = match search.step()? {
                Step::Missing => return Ok(None),
                Step::Found(stored) => stored,
                Step::Wait(pause) => {
                    Stage::AwaitingPeer.suits(self.intent)?;
                    shared.counters.peer_waits.add(u64::from(!std::mem::replace(&mut has_waited, true)));
                    waiting = waiting.or_else(|| shared.record("waited", self.key.key));
                    if !shared.counters.peer_wait_ns.time(|| flight.wait_for_peer(pause, patience))? {
                        search.stop_waiting();
                    }
                    continue;
                }
            };
            waiting = None;
            flight.set_stage(Stage::Loading);
            search.fill_earlier_stores(&mut stored, || shared.locked(|state| state.flights.contains(&flight)));

            let mut span = self.record_load(search, &stored, asked);
            let Stored { payload, dependencies, build_ns, version, .. } = stored;
            let facts = Facts { weight: payload.len() as u64, cost_ns: build_ns, version };
            let (started, room) = (Instant::now(), Room::new(self.key.key)?);
            let (verdict, value) = match shared.value_type.deserialize(payload) {
                Ok(value) => (self.fit.judge(&value)?, Some(value)),
                // That says nothing of the entry.
                Err(error) if error.kind() == ErrorKind::Cancelled => return Err(error),
                Err(error) => (Verdict::Broken(error.to_string()), None),
            };
            match &verdict {
                Verdict::Use => {}
                Verdict::NotMine => search.reading.findings.decline(version),
                Verdict::Broken(why) => search.pass_over(version, &format!("it did not load: {why}")),
            }
            let Some(value) = value.filter(|_| verdict == Verdict::Use) else { continue };

            let dependencies = Dependencies::checked(dependencies, self.fit.surroundings);
            let entry = shared.new_entry(room, self.key, value, facts, dependencies);
            if let Some(span) = &mut span {
                span.event = if self.intent.aim == Aim::Prefetch { "prefetched" } else { "loaded" };
            }
            drop(span);
            if self.intent.aim != Aim::Prefetch {
                shared.counters.store_hits.bump();
                shared.counters.saved_ns.add(build_ns);
            }
            let load_ns = nanoseconds(search.reading.accept() + started.elapsed());
            shared.counters.load_ns.add(load_ns);
            let keep = |state: &mut State<V>, standing| {
                if standing == Standing::Attached && !search.reading.is_rejected(version) {
                    state.memory.insert(&entry, load_ns);
                }
            };
            let already_put = turn.finish(&entry, keep).err();
            return Ok(Some(already_put.filter(|_| !self.intent.has_load).unwrap_or(entry)));
        }
    }

    /// Names the entry before the host sees its bytes, since loading them may already kill it.
    fn record_load(&self, search: &Search<'_>, stored: &Stored, asked: Instant) -> Option<Span> {
        let (mut span, (store, id)) = (self.shared.record("declined", self.key.key)?, search.reading.source());
        span.backdate(asked.elapsed());
        span.set("id", id.to_string());
        span.set("store", store.to_string());
        span.set("built_ns", stored.version);
        span.set("build_ns", stored.build_ns);
        span.write("loading");
        Some(span)
    }

    fn hand_out(&self, turn: Turn<V>, findings: Findings, expected: Option<Ref<V>>) -> Result<Ticket<V>> {
        let (room, key) = (Room::new(self.key.key)?, self.key.key);
        // What is tied to an object of this process is seldom made from files.
        let build = OpenBuild::begin(self.fit.surroundings, key.is_storable().then_some(&self.shared.habit));
        if self.intent.detached {
            turn.flight.disown()
        } else {
            build.adopt()
        }
        let (started, cost_ns) = (Instant::now(), AtomicU64::new(MEASURED));
        Ok(Ticket { turn, build, intent: self.intent, findings, room, started, cost_ns, expected, span: None })
    }
}

/// The duty to build one key. It may be ended on any thread. As a [`Build`], it is told what the build reads.
///
/// Dropping a ticket abandons the build: one waiter takes over, and the rest keep waiting.
#[must_use = "others wait until the ticket is published, failed or dropped"]
pub struct Ticket<V: Value> {
    turn: Turn<V>,
    build: OpenBuild,
    intent: Intent,
    findings: Findings,
    /// The memory for its entry.
    room: Room<V>,
    started: Instant,
    cost_ns: AtomicU64,
    /// In verify mode, the cached value that this build is checked against.
    expected: Option<Ref<V>>,
    span: Option<Span>,
}

/// As a cost: the ticket's age.
const MEASURED: u64 = u64::MAX;

impl<V: Value> Ticket<V> {
    /// Makes the calling thread the builder: for cycle detection, and for inheriting the dependencies of what it looks up.
    pub fn adopt(&self) {
        self.turn.flight.adopt();
        self.build.adopt();
    }

    /// Overrides the build time, which is otherwise the ticket's age when it is published.
    pub fn set_cost(&self, cost: Duration) {
        self.cost_ns.store(nanoseconds(cost).min(MEASURED - 1), Relaxed);
    }

    /// Caches the value, wakes the waiters, and then writes the stores. If a `put` got there first, its value is
    /// returned instead, unless the request had a `load`.
    pub fn publish(self, value: V) -> Ref<V> {
        self.publish_and_tell(value, |_| {})
    }

    /// Reports a failed build. One waiter tries again; if that fails too, the rest get its message.
    pub fn fail(mut self, message: &str) {
        self.span.iter_mut().for_each(|span| span.event = "failed");
        self.turn.give_up(Some(if message.is_empty() { "the build failed" } else { message }));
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
    fn publish_and_tell(self, value: V, tell: impl FnOnce(&Ref<V>)) -> Ref<V> {
        let Self { mut turn, build, intent, findings, room, started, cost_ns, expected, span } = self;
        let (shared, flight) = (Arc::clone(&turn.shared), Arc::clone(&turn.flight));
        let cost_ns = Some(cost_ns.into_inner()).filter(|&given| given != MEASURED);
        let (key, cost_ns) = (flight.key(), cost_ns.unwrap_or_else(|| nanoseconds(started.elapsed())));
        shared.counters.builds.bump();
        shared.counters.build_ns.add(cost_ns);

        // What the build read. If that is in doubt, the waiters refuse the value.
        let dependencies = build.end(&shared.habit);
        let doubt = dependencies.as_ref().and_then(|dependencies| dependencies.doubt.as_deref());
        let is_sound = doubt.inspect(|doubt| shared.tell_of_doubt(key.key, doubt)).is_none();
        let entry =
            shared.new_entry(room, key, value, shared.new_facts(key.key, cost_ns, intent.memory_only), dependencies);
        if let Some(mut span) = span {
            span.event = "compiled";
            span.set("built_ns", Ref::facts(&entry).version);
        }
        expected.filter(|_| is_sound).inspect(|cached| explain::verify(&shared, cached, &entry));

        // Memory, and the waiters. A value in doubt leaves the key's other values alone, unless it is to replace them.
        let keep = |state: &mut State<V>, standing| {
            let standing = if is_sound || intent.refresh { standing } else { Standing::Detached };
            let read = Ref::dependencies(&entry).map_or(&[][..], |dependencies| &dependencies.list);
            // The builds that run beside this one would replace it in the stores, unless it may be a variant.
            let stands_alone = standing == Standing::Attached && !intent.memory_only && findings.serve_all(read);
            let refresh = match standing {
                Standing::Detached => return None,
                _ if intent.refresh => flight.refresh(),
                _ => stands_alone.then(|| state.flights.last_refresh(key)).flatten(),
            };
            if stands_alone || refresh.is_some() {
                state.flights.supersede(key, refresh);
            }
            refresh.inspect(|_| state.jobs.detach(key));
            if standing == Standing::Attached && is_sound {
                state.memory.insert(&entry, cost_ns);
            } else if standing == Standing::Attached || refresh.is_some() {
                // If a refresh was set aside, the older value may have been loaded again since.
                state.memory.remove(key);
            }
            shared.begin_upload(&entry, findings, refresh.is_some())
        };
        let upload = match turn.finish(&entry, keep) {
            Ok(upload) => upload,
            Err(already_put) => return if intent.has_load { entry } else { already_put },
        };
        tell(&entry);

        // The stores, and the claims.
        let claims = std::mem::take(&mut turn.claims);
        let is_worth_storing = is_sound && cost_ns >= nanoseconds(shared.min_store_time);
        match upload {
            Some(upload) => store(&shared, upload, &entry, is_worth_storing, claims, Deadline::NEVER),
            None => claims.end(Ending::Built(Vec::new())),
        }
        entry
    }
}

impl<V: Value> Deref for Ticket<V> {
    type Target = Build;

    fn deref(&self) -> &Build {
        &self.build.0
    }
}

/// Writes a new value to the stores, and then releases the claims. With write-behind, only serializing is done here.
pub fn store<V: Value>(
    shared: &Arc<Shared<V>>,
    mut upload: Upload,
    entry: &Ref<V>,
    is_worth_storing: bool,
    claims: Claims,
    deadline: Deadline<'_>,
) {
    fn built<V>(entry: &Ref<V>, is_worth_storing: bool) -> Built<'_> {
        let Facts { cost_ns, version, .. } = Ref::facts(entry);
        let dependencies = Ref::dependencies(entry).map_or(&[][..], |dependencies| &dependencies.list);
        Built { key: Ref::key(entry), build_ns: cost_ns, version, dependencies, is_worth_storing }
    }
    let (cache, value) = (Arc::clone(shared), entry.clone());
    let write = move |upload: Upload, deadline: Deadline<'_>| {
        let (built, started) = (built(&value, is_worth_storing), Instant::now());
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
        let size = upload.prepare(&shared.tiers, &built(entry, is_worth_storing), serialize);
        shared.uploads.submit(size, Box::new(|_| write(upload, Deadline::NEVER)));
    } else {
        write(upload, deadline);
    }
}
