//! Runs threads one at a time on a simulated clock, in an order that a seed decides.
//!
//! A thread runs until it sleeps or waits for an `Event`. The clock then jumps to the thread that is due next. Other
//! threads of the process are not affected.

use std::cell::{Cell, RefCell};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

/// A run that takes longer on the simulated clock hangs.
const PATIENCE: Duration = Duration::from_secs(3600);

thread_local! {
    static CURRENT: RefCell<Option<(Arc<Schedule>, usize)>> = const { RefCell::new(None) };
    /// The time on this thread. A simulation on one thread sets it without a schedule.
    pub static SIMULATED: Cell<Option<Instant>> = const { Cell::new(None) };
}

struct Thread {
    /// `None`: not until it is woken.
    due: Option<Duration>,
    /// The address of an event.
    awaits: Option<usize>,
    has_ended: bool,
    turn: Arc<Condvar>,
}

struct State {
    random: fastrand::Rng,
    now: Duration,
    threads: Vec<Thread>,
    handles: Vec<JoinHandle<()>>,
    running: Option<usize>,
    failure: Option<&'static str>,
}

impl State {
    /// From a microsecond to 32 ms, with each power of two as likely as the next.
    fn soon(&mut self) -> Duration {
        let scale = 1 << self.random.u32(1..=15);
        self.now + Duration::from_micros(self.random.u64(1..scale))
    }
}

pub struct Schedule {
    start: Instant,
    state: Mutex<State>,
    is_idle: Condvar,
}

impl Schedule {
    pub fn new(seed: u64) -> Arc<Self> {
        let (now, threads, handles, running, failure) = Default::default();
        let state =
            Mutex::new(State { random: fastrand::Rng::with_seed(seed), now, threads, handles, running, failure });
        Arc::new(Self { start: Instant::now(), state, is_idle: Condvar::new() })
    }

    /// That of the calling thread.
    pub fn current() -> Option<Arc<Self>> {
        CURRENT.try_with(|current| Some(Arc::clone(&current.borrow().as_ref()?.0))).ok()?
    }

    /// Returns once `main` and all threads that it has spawned have ended. Those that hang are left where they are.
    pub fn run(self: &Arc<Self>, main: impl FnOnce() + Send + 'static) -> Result<(), &'static str> {
        self.spawn(main);
        let mut state = self.lock();
        self.pass_on(&mut state);
        state = self.is_idle.wait_while(state, |state| state.running.is_some()).unwrap();
        state.failure.map_or(Ok(()), Err)?;
        let handles = std::mem::take(&mut state.handles);
        drop(state);
        handles.into_iter().for_each(|handle| handle.join().unwrap());
        Ok(())
    }

    pub fn spawn(self: &Arc<Self>, body: impl FnOnce() + Send + 'static) {
        let mut state = self.lock();
        let (schedule, own, due) = (Arc::clone(self), state.threads.len(), Some(state.soon()));
        state.threads.push(Thread { due, awaits: None, has_ended: false, turn: Arc::default() });
        state.handles.push(std::thread::spawn(move || {
            CURRENT.set(Some((Arc::clone(&schedule), own)));
            schedule.await_turn(schedule.lock(), own);
            let outcome = catch_unwind(AssertUnwindSafe(body));
            CURRENT.take();
            let mut state = schedule.lock();
            state.threads[own].has_ended = true;
            state.failure = state.failure.or(outcome.err().map(|_| "a call panicked"));
            schedule.pass_on(&mut state);
        }));
    }

    /// Until the event at this address is notified, or the timeout passes.
    pub fn wait(&self, event: Option<usize>, timeout: Option<Duration>) {
        let (own, mut state) = (CURRENT.with_borrow(|current| current.as_ref().unwrap().1), self.lock());
        state.threads[own].due = timeout.map(|timeout| state.now + timeout + Duration::from_micros(1));
        state.threads[own].awaits = event;
        self.pass_on(&mut state);
        self.await_turn(state, own);
    }

    /// Lets other threads run for a moment.
    pub fn dawdle(&self) {
        let mut state = self.lock();
        let moment = state.soon() - state.now;
        drop(state);
        self.wait(None, Some(moment));
    }

    pub fn notify(&self, event: usize) {
        let mut state = self.lock();
        for at in 0..state.threads.len() {
            if state.threads[at].awaits.take_if(|awaited| *awaited == event).is_some() {
                state.threads[at].due = Some(state.soon());
            }
        }
    }

    /// No two calls give the same time.
    pub fn unix_time_ns(&self) -> u64 {
        let mut state = self.lock();
        state.now += Duration::from_nanos(1);
        state.now.as_nanos() as u64
    }

    pub fn random(&self) -> u64 {
        self.lock().random.u64(..)
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    fn pass_on(&self, state: &mut State) {
        let next = state.threads.iter().zip(0..).filter_map(|(thread, at)| Some((thread.due?, at))).min();
        let Some((due, at)) = next.filter(|&(due, _)| due < PATIENCE) else {
            let hangs = state.threads.iter().any(|thread| !thread.has_ended);
            (state.running, state.failure) = (None, state.failure.or(hangs.then_some("a call never ends")));
            return self.is_idle.notify_one();
        };
        (state.running, state.now) = (Some(at), state.now.max(due));
        (state.threads[at].due, state.threads[at].awaits) = (None, None);
        state.threads[at].turn.notify_one();
    }

    fn await_turn(&self, state: MutexGuard<'_, State>, own: usize) {
        let turn = Arc::clone(&state.threads[own].turn);
        SIMULATED.set(Some(self.start + turn.wait_while(state, |state| state.running != Some(own)).unwrap().now));
    }
}
