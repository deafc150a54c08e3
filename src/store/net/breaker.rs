//! After a failure, requests fail at once for a while, so that a dead server costs one timeout and not one a lookup.
//!
//! A server that gives no answer has an outage, which stops all requests. It ends when a probe is answered, or else a
//! request that is let through after a pause. A server that keeps refusing one kind of access has only that kind stopped.

use std::io;
use std::time::{Duration, Instant};

use super::dial::Probe;
use super::failure::{Failure, is_hang_up};
use crate::sys::sync::Mutex;

/// A server that refuses writes may well serve reads, so each has a circuit of its own.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Read,
    Write,
    /// Giving up or touching what the client has on the server, which matters most after a write was refused.
    Upkeep,
    /// Of a lease. No caller waits for it, so it stops nothing, and goes ahead as soon as a probe is answered.
    Renewal,
}

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_DOUBLED_PAUSE: Duration = Duration::from_secs(30);
/// Fewer in a row may be about those entries alone.
const REFUSALS_TO_OPEN: u32 = 4;

struct Open {
    until: Instant,
    pause: Duration,
    kind: io::ErrorKind,
    os_error: Option<i32>,
    cause: String,
}

impl Open {
    fn after(error: &io::Error, took: Duration, last_pause: Duration) -> Self {
        // Ten times what the failure cost, so that waiting on a dead server takes under a tenth of anyone's time.
        let doubled = (2 * last_pause).clamp(SHORTEST_PAUSE, LONGEST_DOUBLED_PAUSE);
        let pause = doubled.max((10 * took).min(10 * LONGEST_DOUBLED_PAUSE));
        let (kind, os_error, cause) = (error.kind(), error.raw_os_error(), error.to_string());
        Self { until: Instant::now() + pause, pause, kind, os_error, cause }
    }

    fn error(&self) -> io::Error {
        self.os_error.map_or_else(|| io::Error::new(self.kind, self.cause.clone()), io::Error::from_raw_os_error)
    }
}

struct Outage {
    open: Open,
    /// No probe ends it sooner.
    earliest_end: Instant,
    is_answered: bool,
    /// `None` also while a caller polls it.
    probe: Option<Probe>,
    next_probe: Instant,
}

#[derive(Default)]
struct Circuit {
    refusals: u32,
    open: Option<Open>,
}

#[derive(Default)]
struct State {
    outage: Option<Outage>,
    circuits: [Circuit; 4],
    /// How many outages probes have ended lately, and when that is forgotten.
    early_ends: u32,
    forgotten_at: Option<Instant>,
}

impl State {
    fn begin_outage(&mut self, open: Open) -> Option<Outage> {
        let now = Instant::now();
        if self.forgotten_at.is_none_or(|at| at < now) {
            self.early_ends = 0;
        }
        self.forgotten_at = Some(open.until + open.pause);
        // A server may answer every probe, and still stall on real requests.
        let earliest_end = now + SHORTEST_PAUSE * 4u32.pow(self.early_ends.min(5));
        self.outage.replace(Outage { open, earliest_end, is_answered: false, probe: None, next_probe: now })
    }
}

#[derive(Default)]
pub struct Breaker(Mutex<State>);

pub struct Permit {
    access: Access,
    started: Instant,
    last_pause: Duration,
}

impl Breaker {
    /// During an outage, moves a probe on without waiting. One that is stuck for `timeout` is replaced.
    pub fn poll_probe(&self, access: Access, timeout: Duration, start: impl FnOnce() -> Option<Probe>) {
        let (mut state, now) = (self.0.lock(), Instant::now());
        let Some(outage) = state.outage.as_mut().filter(|outage| !outage.is_answered) else { return };
        let (probe, may_ask) = (outage.probe.take(), access == Access::Renewal || now >= outage.earliest_end);
        if probe.is_none() && now < outage.next_probe {
            return;
        }
        let next_probe = std::mem::replace(&mut outage.next_probe, now + timeout);
        drop(state);

        let advance = |mut probe: Probe| {
            let is_answered = probe.poll(may_ask).ok()?;
            (is_answered || !may_ask || probe.silent_for() < timeout).then_some((probe, is_answered))
        };
        let is_new = probe.is_none();
        let mut advanced = probe.or_else(start).and_then(advance);

        let mut state = self.0.lock();
        if let Some(outage) = &mut state.outage {
            outage.is_answered |= advanced.as_ref().is_some_and(|&(_, is_answered)| is_answered);
            if !is_new {
                outage.next_probe = next_probe;
            }
            if outage.probe.is_none() && !outage.is_answered {
                outage.probe = advanced.take().map(|(probe, _)| probe);
            }
        }
        // Before a probe that is done with, which closes its socket.
        drop(state);
    }

    /// When a pause is over, one request tries the server while the others go on failing.
    pub fn admit(&self, access: Access) -> io::Result<Permit> {
        let started = Instant::now();
        // Outlives the lock, since its probe closes a socket.
        let mut ended = None;
        let state = &mut *self.0.lock();
        if state.outage.as_ref().is_some_and(|outage| outage.is_answered && started >= outage.earliest_end) {
            std::mem::swap(&mut ended, &mut state.outage);
            state.early_ends += 1;
        }

        let outage = state.outage.as_mut().filter(|outage| !(access == Access::Renewal && outage.is_answered));
        let mut stops = [outage.map(|outage| &mut outage.open), state.circuits[access as usize].open.as_mut()];
        if let Some(open) = stops.iter().flatten().find(|open| started < open.until) {
            return Err(open.error());
        }
        let mut last_pause = Duration::ZERO;
        for open in stops.iter_mut().flatten() {
            (open.until, last_pause) = (started + open.pause, last_pause.max(open.pause));
        }
        Ok(Permit { access, started, last_pause })
    }

    pub fn record<T>(&self, permit: Permit, outcome: Result<T, Failure>) -> io::Result<T> {
        let Permit { access, started, last_pause } = permit;
        let open = |error| Open::after(error, started.elapsed(), last_pause);
        let mut state = self.0.lock();
        let ended = match &outcome {
            _ if access == Access::Renewal => {
                let is_answered = !matches!(outcome, Err(Failure::Transport(_)));
                state.outage.iter_mut().for_each(|outage| outage.is_answered = is_answered);
                None
            }
            Ok(_) => {
                state.circuits[access as usize] = Circuit::default();
                state.outage.take()
            }
            Err(Failure::Outrun(_)) => state.outage.take(),
            // Hanging up is how servers refuse a write that is too large to read to its end.
            Err(Failure::Transport(error)) if access != Access::Write || !is_hang_up(error) => {
                state.begin_outage(open(error))
            }
            Err(failure) => {
                let is_overloaded = access == Access::Read && !matches!(failure, Failure::Refused(_));
                let circuit = &mut state.circuits[access as usize];
                circuit.refusals = circuit.refusals.saturating_add(1);
                if is_overloaded || circuit.refusals >= REFUSALS_TO_OPEN {
                    circuit.open = Some(open(failure.error()));
                }
                state.outage.take()
            }
        };
        drop(state);
        drop(ended);
        outcome.map_err(Failure::into_error)
    }
}
