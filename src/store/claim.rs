//! Claims: how processes agree on who builds. They only save work, and nothing else depends on them.
//!
//! A claim is a store's lease. If that has a term, a thread renews it for as long as it is held.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::JoinHandle;
use std::time::Instant;

use super::backend::{Attempt, Lease, Waiters};
use super::handle::Store;
use super::id::Id;
use crate::deadline::{Cancellation, Deadline};
use crate::sys::sync::{Event, Mutex, global};
use crate::sys::{fork, process};

global! {
    /// By store and entry. A child of `fork` keeps its parent's, since the parent's build may be waiting for the child.
    static HELD: Mutex<BTreeSet<(Arc<str>, Id)>> = Mutex::new(BTreeSet::new());
}

global! {
    /// The threads that are releasing a lease, each with its `fork::generation`. `None` before the first.
    static RELEASING: Mutex<Option<Vec<(u32, LeaseThread)>>> = Mutex::new(None);
}

/// Returns the lease, unless it has released it.
type LeaseThread = JoinHandle<Option<Box<dyn Lease>>>;

/// A claim that is sought or held. One that is held must be released.
pub struct Claim {
    store: Store,
    id: Id,
    generation: u32,
    /// `None` before the first attempt, and while `renewer` has it.
    lease: Option<Box<dyn Lease>>,
    renewer: Option<Renewer>,
}

impl Claim {
    pub fn new(store: &Store, id: Id) -> Self {
        Self { store: store.clone(), id, generation: fork::generation(), lease: None, renewer: None }
    }

    fn place(&self) -> (Arc<str>, Id) {
        (Arc::clone(self.store.name()), self.id)
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Never waits for the holder. Nobody should wait for this process's own claim, which the calling thread may hold.
    pub fn try_acquire(&mut self, deadline: Deadline<'_>) -> io::Result<Attempt> {
        if HELD.lock().contains(&self.place()) {
            return Ok(Attempt::BuildAnyway);
        }
        if self.lease.is_none() {
            self.lease = self.store.backend()?.lease(self.id)?;
        }
        let attempt = self.lease.as_mut().map_or(Ok(Attempt::BuildAnyway), |lease| lease.try_acquire(deadline))?;
        if attempt == Attempt::Acquired {
            self.renewer = self.lease.take_if(|lease| lease.term().is_some()).map(Renewer::start).transpose()?;
            HELD.lock().insert(self.place());
        }
        Ok(attempt)
    }

    /// While it is sought.
    pub fn lease(&mut self) -> Option<&mut (dyn Lease + 'static)> {
        self.lease.as_deref_mut()
    }

    /// If this fails, the lease lapses.
    pub fn release(mut self, waiters: Waiters, deadline: Deadline<'_>) {
        if self.generation != fork::generation() {
            // The thread, and the lease, are the parent's.
            std::mem::forget(self.renewer.take());
        } else if let Some(renewer) = self.renewer.take_if(|renewer| waiters == Waiters::Load && renewer.may_release) {
            renewer.release();
        } else if let Some(mut lease) = self.lease.take().or_else(|| self.renewer.take()?.stop(deadline)) {
            _ = lease.release(waiters, deadline);
        }
        HELD.lock().remove(&self.place());
    }
}

#[derive(Default)]
struct Stop {
    is_set: AtomicBool,
    /// Even in the middle of a renewal, which may then reach the server after the release.
    is_urgent: AtomicBool,
    /// The thread is to release the lease itself.
    releases: AtomicBool,
    changed: Event,
}

struct Renewer {
    thread: LeaseThread,
    stop: Arc<Stop>,
    may_release: bool,
}

impl Renewer {
    fn start(mut lease: Box<dyn Lease>) -> io::Result<Self> {
        let (stop, may_release) = (Arc::<Stop>::default(), lease.is_slow_to_release());
        let signal = Arc::clone(&stop);
        let renew = move || {
            keep_renewing(&mut *lease, &signal);
            if !signal.releases.load(SeqCst) {
                return Some(lease);
            }
            _ = lease.release(Waiters::Load, Deadline::NEVER);
            None
        };
        Ok(Self { thread: process::spawn_without_signals("kilncache-lease", renew)?, stop, may_release })
    }

    fn stop(self, deadline: Deadline<'_>) -> Option<Box<dyn Lease>> {
        self.stop.is_urgent.store(deadline.time_left().is_some(), SeqCst);
        self.stop.is_set.store(true, SeqCst);
        self.stop.changed.notify_all();
        self.thread.join().ok()?
    }

    /// Does not wait. The process's exit does.
    fn release(self) {
        extern "C" fn finish() {
            take_releasing(|_| true).into_iter().for_each(|thread| drop(thread.join()));
        }
        self.stop.releases.store(true, SeqCst);
        self.stop.is_set.store(true, SeqCst);
        self.stop.changed.notify_all();
        drop(take_releasing(LeaseThread::is_finished));
        let mut releasing = RELEASING.lock();
        let is_first = releasing.is_none();
        releasing.get_or_insert_default().push((fork::generation(), self.thread));
        drop(releasing);
        if is_first {
            process::at_exit(finish);
        }
    }
}

/// Those of a parent process are left where they are.
fn take_releasing(is_wanted: impl Fn(&LeaseThread) -> bool) -> Vec<LeaseThread> {
    let mut releasing = RELEASING.lock();
    let is_wanted = |(generation, thread): &mut (u32, _)| *generation == fork::generation() && is_wanted(thread);
    releasing.as_mut().map_or(Vec::new(), |all| all.extract_if(.., is_wanted).map(|(_, thread)| thread).collect())
}

/// Renews thrice a term. After a failure it tries ten times as often, which also moves a breaker's probe on.
fn keep_renewing(lease: &mut dyn Lease, stop: &Stop) {
    let (term, is_urgent) = (lease.term().unwrap_or_default(), || stop.is_urgent.load(SeqCst));
    let mut due = Instant::now() + term / 3;
    while !stop.is_set.load(SeqCst) {
        let now = Instant::now();
        match due.checked_duration_since(now) {
            Some(rest) => stop.changed.wait(0, Some(rest)),
            None => match lease.renew(Cancellation::new(Some(&is_urgent)).deadline()) {
                Ok(true) => due = now + term / 3,
                Ok(false) => return,
                Err(_) => due = Instant::now() + term / 30,
            },
        }
    }
}
