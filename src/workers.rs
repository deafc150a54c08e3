//! A queue of work in the background. A thread starts when there is work for it, and ends when there is none.

use std::cell::Cell;
use std::collections::VecDeque;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use crate::deadline::Deadline;
use crate::error::{Error, ErrorKind, Result};
use crate::sys::sync::{Event, Mutex};
use crate::sys::{fork, process};

/// That of a main thread, which is what compilers are tested on.
const STACK_SIZE: usize = 8 << 20;

/// The host's own threads, in place of those that a cache would start.
#[derive(Clone)]
pub struct Executor(Arc<dyn Fn(Task) + Send + Sync>);

impl Executor {
    /// `spawn` arranges for the task to run on another thread. To refuse it, drop it.
    pub fn new(spawn: impl Fn(Task) + Send + Sync + 'static) -> Self {
        Self(Arc::new(spawn))
    }
}

impl fmt::Debug for Executor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Executor")
    }
}

/// It is told if it did not get a thread of its own, and then runs on whichever thread finds that out.
pub type Work = Box<dyn FnOnce(Result<()>) + Send>;

#[derive(Default)]
struct State {
    /// Threads and their work stay in the parent of a `fork`.
    generation: u32,
    queue: VecDeque<(u64, Work)>,
    /// Those that may still take work from the queue.
    tasks: usize,
    /// Of the work that is queued or running.
    unfinished: usize,
    weight: u64,
}

pub struct Workers {
    most_tasks: usize,
    most_weight: u64,
    executor: Option<Executor>,
    state: Mutex<State>,
    emptied: Event,
}

thread_local! {
    /// The address of the queue whose work this thread is in.
    static CURRENT: Cell<usize> = const { Cell::new(0) };
}

impl Workers {
    pub fn new(most_tasks: usize, most_weight: u64, executor: Option<Executor>) -> Arc<Self> {
        let (state, emptied) = Default::default();
        Arc::new(Self { most_tasks: most_tasks.max(1), most_weight, executor, state, emptied })
    }

    fn locked<R>(&self, change: impl FnOnce(&mut State) -> R) -> R {
        let (mut state, generation) = (self.state.lock(), fork::generation());
        if state.generation != generation {
            std::mem::forget(std::mem::replace(&mut *state, State { generation, ..State::default() }));
        }
        change(&mut state)
    }

    /// Work that would take the queue past its weight runs on the calling thread.
    pub fn submit(self: &Arc<Self>, weight: u64, work: Work) {
        let queued = self.locked(|state| {
            if state.weight.saturating_add(weight) > self.most_weight {
                return Err(work);
            }
            state.queue.push_back((weight, work));
            (state.unfinished, state.weight) = (state.unfinished + 1, state.weight + weight);
            let is_wanted = state.tasks < self.most_tasks;
            state.tasks += usize::from(is_wanted);
            Ok(is_wanted.then(|| Task { workers: Some(Arc::clone(self)), generation: state.generation }))
        });
        match (queued, &self.executor) {
            (Err(work), _) => {
                work(Err(Error::limit(format!("the background queue is at its limit, {}", self.most_weight))))
            }
            (Ok(None), _) => {}
            (Ok(Some(task)), Some(executor)) => executor.0(task),
            (Ok(Some(task)), None) => {
                let thread = std::thread::Builder::new().name("kilncache-work".into()).stack_size(STACK_SIZE);
                process::spawn_detached(thread, || task.run());
            }
        }
    }

    /// Runs work for as long as `next` gives any.
    fn work_off(&self, turn: Result<()>, mut next: impl FnMut(&mut State) -> Option<(u64, Work)>) {
        let (outer, generation) = (CURRENT.replace(std::ptr::from_ref(self).addr()), fork::generation());
        while let Some((weight, work)) = self.locked(&mut next) {
            _ = catch_unwind(AssertUnwindSafe(|| work(turn.clone())));
            if generation != fork::generation() {
                break;
            }
            let unfinished = self.locked(|state| {
                (state.unfinished, state.weight) = (state.unfinished - 1, state.weight - weight);
                state.unfinished
            });
            if unfinished == 0 {
                self.emptied.notify_all();
            }
        }
        CURRENT.set(outer);
    }

    pub fn is_current(&self) -> bool {
        CURRENT.get() == std::ptr::from_ref(self).addr()
    }

    /// Until no work is queued or running. Not for a thread that is in that work.
    pub fn wait(&self, deadline: Deadline<'_>) -> Result<()> {
        loop {
            let seen = self.emptied.count();
            if self.locked(|state| state.unfinished) == 0 {
                return Ok(());
            }
            self.emptied.wait(seen, deadline.next_sleep()?);
        }
    }

    /// Runs what is still queued on the calling thread, since the host's executor may have stopped.
    pub fn take_over(&self) {
        self.work_off(Err(Error::new(ErrorKind::Cancelled, "the cache was freed")), |state| state.queue.pop_front());
    }
}

/// A turn at a cache's work in the background, for an [`Executor`] to run.
#[must_use = "dropping a task refuses it"]
pub struct Task {
    workers: Option<Arc<Workers>>,
    generation: u32,
}

impl Task {
    /// Returns when the cache has no more work for it. It loads, builds and waits for others, so it may take long.
    pub fn run(mut self) {
        let Some(workers) = self.take() else { return };
        workers.work_off(Ok(()), |state| {
            state.tasks -= usize::from(state.queue.is_empty());
            state.queue.pop_front()
        });
    }

    fn take(&mut self) -> Option<Arc<Workers>> {
        self.workers.take().filter(|_| self.generation == fork::generation())
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        let Some(workers) = self.take() else { return };
        workers.locked(|state| state.tasks -= 1);
        let refusal = Error::limit("no thread could be started for work in the background");
        workers.work_off(Err(refusal), |state| if state.tasks == 0 { state.queue.pop_front() } else { None });
    }
}
