//! One flight, and its queue of waiters.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::cycles::{Builder, Edge, ThreadId};
use super::stage::Stage;
use crate::deadline::Deadline;
use crate::error::{Error, ErrorKind, Result};
use crate::intent::Intent;
use crate::key::{Hashed, OwnedKey};
use crate::sys::sync::{Event, Mutex};
use crate::sys::{clock, fork};

/// Says that a value is to replace what the stores have. Of two, the one that began later is greater, and wins.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Refresh(u64);

impl Refresh {
    pub fn begin() -> Self {
        static BEGUN: AtomicU64 = AtomicU64::new(0);
        Self(BEGUN.fetch_add(1, Relaxed))
    }
}

enum Phase<T> {
    Led,
    Offered(u64),
    Done(T),
    Failed(String),
}

#[derive(Clone, Copy)]
struct Queued {
    number: u64,
    thread: ThreadId,
    only_reads: bool,
}

struct State<T> {
    phase: Phase<T>,
    stage: Stage,
    refresh: Option<Refresh>,
    /// A waiter must not wait for another process, so neither may the leader.
    must_not_wait_for_peers: bool,
    queue: VecDeque<Queued>,
    /// Waiters so far, which numbers them.
    arrivals: u64,
    has_failed: bool,
    /// That of the first waiter which would build, and whether a later one's differs.
    variant: Option<u64>,
    has_other_variants: bool,
}

pub struct Flight<T> {
    key: OwnedKey,
    generation: u32,
    builder: Builder,
    state: Mutex<State<T>>,
    changed: Event,
}

impl<T: Clone> Flight<T> {
    /// A flight that the calling thread leads, and that nobody can join until it is in a table.
    pub fn new(key: Hashed<'_>, stage: Stage, refresh: Option<Refresh>) -> Result<Arc<Self>> {
        let (phase, queue) = (Phase::Led, VecDeque::new());
        let flight = Arc::new(Self {
            key: OwnedKey::new(key)?,
            generation: fork::generation(),
            builder: Builder::default(),
            state: Mutex::new(State {
                phase,
                stage,
                refresh,
                must_not_wait_for_peers: false,
                queue,
                arrivals: 0,
                has_failed: false,
                variant: None,
                has_other_variants: false,
            }),
            changed: Event::default(),
        });
        flight.builder.set_this_thread();
        Ok(flight)
    }

    pub fn key(&self) -> Hashed<'_> {
        self.key.borrow()
    }

    /// Whether a `fork` lies between the start of this flight and the caller.
    pub fn is_inherited(&self) -> bool {
        self.generation != fork::generation()
    }

    /// `None` once the caller that asked for it has given up.
    pub fn refresh(&self) -> Option<Refresh> {
        self.state.lock().refresh
    }

    pub fn adopt(&self) {
        let state = self.state.lock();
        if matches!(state.phase, Phase::Led) {
            self.builder.set_this_thread();
        }
    }

    pub fn disown(&self) {
        self.builder.set_nobody();
    }

    pub fn set_stage(&self, stage: Stage) {
        let mut state = self.state.lock();
        if std::mem::replace(&mut state.stage, stage) != stage && !state.queue.is_empty() {
            self.changed.notify_all();
        }
    }

    /// As the leader: sleeps while another process builds. False if there is a reason to stop waiting for it.
    pub fn wait_for_peer(&self, duration: Duration, deadline: Deadline<'_>) -> Result<bool> {
        self.set_stage(Stage::AwaitingPeer);
        let started = clock::now();
        while let Some(rest) = duration.checked_sub(clock::since(started)) {
            let (sleep, seen) = (deadline.next_sleep()?, self.changed.count());
            let state = self.state.lock();
            if state.must_not_wait_for_peers || !matches!(state.phase, Phase::Led) || self.is_inherited() {
                return Ok(false);
            }
            drop(state);
            self.changed.wait(seen, Some(sleep.map_or(rest, |sleep| sleep.min(rest))));
        }
        Ok(true)
    }

    /// As the leader: tells the waiters that only read that no store has the key, so that they need not look in turn.
    pub fn dismiss_readers(&self) {
        let mut state = self.state.lock();
        if matches!(state.phase, Phase::Led) && state.queue.iter().any(|queued| queued.only_reads) {
            state.queue.retain(|queued| !queued.only_reads);
            self.changed.notify_all();
        }
    }

    /// The value, once there is one.
    pub fn value(&self) -> Option<T> {
        match &self.state.lock().phase {
            Phase::Done(value) => Some(value.clone()),
            _ => None,
        }
    }

    /// Serves the waiters. The flight must not have a value yet.
    pub fn finish(&self, value: &T) {
        self.enter(&mut self.state.lock(), Phase::Done(value.clone()));
    }

    /// Ends the leader's turn without a value, and says whether a waiter carries on.
    ///
    /// One failure may be bad luck, so a waiter tries again. A second one is taken as the answer for all of them,
    /// unless they may be after different variants.
    pub fn give_up(&self, failure: Option<&str>) -> bool {
        let mut state = self.state.lock();
        if !matches!(state.phase, Phase::Led) {
            return false;
        }
        state.refresh = None;
        let is_final = failure.is_some() && std::mem::replace(&mut state.has_failed, true);
        let next = state.queue.front().copied().filter(|_| !is_final || state.has_other_variants);
        let failed = || Phase::Failed(failure.unwrap_or_default().into());
        self.enter(&mut state, next.map_or_else(failed, |next| Phase::Offered(next.number)));
        next.inspect(|next| self.builder.set(next.thread));
        next.is_some()
    }

    fn enter(&self, state: &mut State<T>, phase: Phase<T>) {
        self.builder.set_nobody();
        state.phase = phase;
        if !state.queue.is_empty() {
            self.changed.notify_all();
        }
    }

    /// Queues the calling thread, unless that would close a cycle.
    pub fn join(self: &Arc<Self>, intent: Intent) -> Result<Waiter<T>> {
        let mut state = self.state.lock();
        state.stage.suits(intent)?;
        let edge = Edge::new(&self.builder)?;
        state.must_not_wait_for_peers |= intent.waits_for_builds() && !intent.waits_for_peers();
        if intent.will_build() {
            state.has_other_variants |= *state.variant.get_or_insert(intent.variant) != intent.variant;
        }
        state.arrivals += 1;
        let number = state.arrivals;
        state.queue.push_back(Queued { number, thread: edge.thread, only_reads: !intent.will_build() });
        Ok(Waiter { flight: Arc::clone(self), number, edge })
    }
}

pub struct Waiter<T> {
    flight: Arc<Flight<T>>,
    number: u64,
    edge: Edge,
}

pub enum Outcome<T> {
    Served(T),
    /// The waiter is the leader now. If it has a reason not to build, it must pass the job on.
    Leads(Arc<Flight<T>>, Option<Error>),
    /// The waiter only reads, and the leader found nothing in the stores.
    NotStored,
    /// The waiter forked, and its leader stayed in the parent.
    Orphaned,
}

impl<T: Clone> Waiter<T> {
    pub fn wait(&self, intent: Intent, deadline: Deadline<'_>) -> Result<Outcome<T>> {
        let flight = &self.flight;
        let mut reason_to_leave = None;
        loop {
            let seen = flight.changed.count();
            let mut state = flight.state.lock();
            let outcome = match &state.phase {
                Phase::Done(value) => Some(Ok(Outcome::Served(value.clone()))),
                _ if !intent.will_build() && state.queue.iter().all(|queued| queued.number != self.number) => {
                    Some(reason_to_leave.take().map_or(Ok(Outcome::NotStored), Err))
                }
                Phase::Failed(message) => Some(Err(Error::new(ErrorKind::BuildFailed, message.clone()))),
                _ if flight.is_inherited() => Some(reason_to_leave.take().map_or(Ok(Outcome::Orphaned), Err)),
                Phase::Offered(next) if *next == self.number => {
                    state.phase = Phase::Led;
                    Some(Ok(Outcome::Leads(Arc::clone(flight), reason_to_leave.take())))
                }
                // The next leader may be held up in a callback, which waits in turn for this thread.
                Phase::Offered(_) if reason_to_leave.is_none() => {
                    self.edge.recheck(&flight.builder).and(state.stage.suits(intent)).err().map(Err)
                }
                _ => reason_to_leave.take().or_else(|| state.stage.suits(intent).err()).map(Err),
            };
            if let Some(outcome) = outcome {
                state.queue.retain(|queued| queued.number != self.number);
                return outcome;
            }
            drop(state);
            match self.next_sleep(deadline) {
                Ok(_) if flight.is_inherited() => {}
                Ok(timeout) => flight.changed.wait(seen, timeout),
                Err(reason) => reason_to_leave = Some(reason),
            }
        }
    }

    /// For a waiter that unwinds. Leaves the queue, and returns the flight if the lead had been offered to it meanwhile.
    pub fn leave(&self) -> Option<&Arc<Flight<T>>> {
        let mut state = self.flight.state.lock();
        state.queue.retain(|queued| queued.number != self.number);
        matches!(state.phase, Phase::Offered(next) if next == self.number).then(|| {
            state.phase = Phase::Led;
            &self.flight
        })
    }

    fn next_sleep(&self, deadline: Deadline<'_>) -> Result<Option<Duration>> {
        let timeout = deadline.next_sleep()?;
        if deadline.calls_host() && !self.flight.is_inherited() {
            // Under the lock, since this thread may itself be the next leader by now.
            let state = self.flight.state.lock();
            if matches!(state.phase, Phase::Led) {
                self.edge.recheck(&self.flight.builder)?;
            }
        }
        Ok(timeout)
    }
}
