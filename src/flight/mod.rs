//! Builds in flight: one leader a key, and a queue of waiters who get its value or, in turn, its job.
//!
//! ```text
//!            give_up, with a waiter queued
//!     Led  <------------------------------->  Offered(first waiter)
//!      |         that waiter wakes                  |
//!      +--> Done(value)  <------- finish -----------+
//!      +--> Failed(message)     second failure, or nobody left to offer it to
//! ```

mod cycles;
mod patience;
mod table;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use cycles::{Builder, Edge, ThreadId};
pub use patience::Patience;
pub use table::{Flights, Standing};

use crate::error::{Error, ErrorKind, Result};
use crate::key::{Hashed, OwnedKey};
use crate::sys::fork;
use crate::sys::sync::{Event, Mutex};

enum Phase<T> {
    Led,
    Offered(u64),
    Done(T),
    Failed(String),
}

/// What the leader is doing, which decides who is willing to wait for it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Loading,
    AwaitingPeer,
    Building,
}

struct State<T> {
    phase: Phase<T>,
    stage: Stage,
    /// A waiter must not wait for another process, so neither may the leader.
    is_hurried: bool,
    queue: VecDeque<(u64, ThreadId)>,
    /// Waiters so far, which numbers them.
    arrivals: u64,
    has_failed: bool,
}

pub struct Flight<T> {
    key: OwnedKey,
    /// Whoever completes it replaces what the stores have.
    pub is_refresh: bool,
    generation: u32,
    builder: Builder,
    state: Mutex<State<T>>,
    changed: Event,
}

impl<T: Clone> Flight<T> {
    /// A flight that the calling thread leads, and that nobody can join until it is in a table.
    pub fn new(key: Hashed<'_>, stage: Stage, is_refresh: bool) -> Result<Arc<Self>> {
        let (phase, queue) = (Phase::Led, VecDeque::new());
        let flight = Arc::new(Self {
            key: OwnedKey::new(key)?,
            is_refresh,
            generation: fork::generation(),
            builder: Builder::default(),
            state: Mutex::new(State { phase, stage, is_hurried: false, queue, arrivals: 0, has_failed: false }),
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

    /// As the leader: sleeps for a while, unless there is a reason to stop waiting for a peer. Says whether there is.
    pub fn pause(&self, duration: Duration) -> bool {
        let must_stop = || {
            let state = self.state.lock();
            state.is_hurried || !matches!(state.phase, Phase::Led) || self.is_inherited()
        };
        let seen = self.changed.count();
        must_stop() || {
            self.changed.wait(seen, Some(duration));
            must_stop()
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
    /// One failure may be bad luck, so a waiter tries again. A second one is taken as the answer for all of them.
    pub fn give_up(&self, failure: Option<&str>) -> bool {
        let mut state = self.state.lock();
        if !matches!(state.phase, Phase::Led) {
            return false;
        }
        let is_final = failure.is_some() && std::mem::replace(&mut state.has_failed, true);
        let heir = state.queue.front().copied().filter(|_| !is_final);
        let failed = || Phase::Failed(failure.unwrap_or_default().into());
        self.enter(&mut state, heir.map_or_else(failed, |(number, _)| Phase::Offered(number)));
        heir.inspect(|&(_, thread)| self.builder.set(thread));
        heir.is_some()
    }

    fn enter(&self, state: &mut State<T>, phase: Phase<T>) {
        self.builder.set_nobody();
        state.phase = phase;
        if !state.queue.is_empty() {
            self.changed.notify_all();
        }
    }

    /// Queues the calling thread, unless that would close a cycle.
    pub fn join(self: &Arc<Self>, patience: &Patience<'_>) -> Result<Waiter<T>> {
        let mut state = self.state.lock();
        patience.allows(state.stage)?;
        let edge = Edge::new(&self.builder)?;
        state.is_hurried |= patience.hurries_leader;
        state.arrivals += 1;
        let number = state.arrivals;
        state.queue.push_back((number, edge.thread));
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
    /// The waiter forked, and its leader stayed in the parent.
    Orphaned,
}

impl<T: Clone> Waiter<T> {
    pub fn wait(&self, patience: &Patience<'_>) -> Result<Outcome<T>> {
        let flight = &self.flight;
        let mut reason_to_leave = None;
        loop {
            let seen = flight.changed.count();
            let mut state = flight.state.lock();
            let outcome = match &state.phase {
                Phase::Done(value) => Some(Ok(Outcome::Served(value.clone()))),
                Phase::Failed(message) => Some(Err(Error::new(ErrorKind::BuildFailed, message.clone()))),
                _ if flight.is_inherited() => Some(reason_to_leave.take().map_or(Ok(Outcome::Orphaned), Err)),
                Phase::Offered(heir) if *heir == self.number => {
                    state.phase = Phase::Led;
                    Some(Ok(Outcome::Leads(Arc::clone(flight), reason_to_leave.take())))
                }
                // The heir may be held up in a callback, which waits in turn for this thread.
                Phase::Offered(_) if reason_to_leave.is_none() => {
                    self.edge.recheck(&flight.builder).and(patience.allows(state.stage)).err().map(Err)
                }
                _ => reason_to_leave.take().or_else(|| patience.allows(state.stage).err()).map(Err),
            };
            if let Some(outcome) = outcome {
                state.queue.retain(|&(number, _)| number != self.number);
                return outcome;
            }
            drop(state);
            match self.next_sleep(patience) {
                Ok(_) if flight.is_inherited() => {}
                Ok(timeout) => flight.changed.wait(seen, timeout),
                Err(reason) => reason_to_leave = Some(reason),
            }
        }
    }

    /// For a waiter that unwinds. Leaves the queue, and returns the flight if the lead had been offered to it meanwhile.
    pub fn leave(&self) -> Option<&Arc<Flight<T>>> {
        let mut state = self.flight.state.lock();
        state.queue.retain(|&(number, _)| number != self.number);
        matches!(state.phase, Phase::Offered(heir) if heir == self.number).then(|| {
            state.phase = Phase::Led;
            &self.flight
        })
    }

    fn next_sleep(&self, patience: &Patience<'_>) -> Result<Option<Duration>> {
        let timeout = patience.next_sleep()?;
        if patience.calls_host() && !self.flight.is_inherited() {
            // Under the lock, since this thread may itself be the heir by now.
            let state = self.flight.state.lock();
            if matches!(state.phase, Phase::Led) {
                self.edge.recheck(&self.flight.builder)?;
            }
        }
        Ok(timeout)
    }
}
