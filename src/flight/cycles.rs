//! Who waits for whom, across all caches, so that a wait that could never end is refused.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::error::{Error, ErrorKind, Result};
use crate::sys::sync::{AtomicU64, Mutex, global, thread_local};

/// Never reused, so a ticket that outlives its thread is not mistaken for another thread's.
pub type ThreadId = u64;
const NOBODY: ThreadId = 0;

fn this_thread() -> ThreadId {
    static NEXT: std::sync::atomic::AtomicU64 = std::sync::atomic::AtomicU64::new(1);
    thread_local! { static ID: Cell<ThreadId> = const { Cell::new(NOBODY) }; }
    ID.with(|id| {
        if id.get() == NOBODY {
            id.set(NEXT.fetch_add(1, Relaxed));
        }
        id.get()
    })
}

/// The thread that a flight's waiters depend on.
///
/// A thread changes this for itself only while it is not waiting, and takes the lock of `WAITING` before it next waits. So whoever
/// sees a thread waiting also sees what it is, and is no longer, building.
#[derive(Clone, Default)]
pub struct Builder(Arc<AtomicU64>);

impl Builder {
    pub fn set_this_thread(&self) {
        self.0.store(this_thread(), Relaxed);
    }

    /// For the next leader, which is still waiting. The other waiters then check their edges again.
    pub fn set(&self, thread: ThreadId) {
        self.0.store(thread, Relaxed);
    }

    pub fn set_nobody(&self) {
        self.0.store(NOBODY, Relaxed);
    }
}

global! { static WAITING: Mutex<BTreeMap<ThreadId, Builder>> = Mutex::new(BTreeMap::new()); }

/// Records, while it lives, that the calling thread waits for a builder.
pub struct Edge {
    pub thread: ThreadId,
    /// What the thread was waiting for when a callback of that wait began this one.
    outer: Option<Builder>,
}

impl Edge {
    pub fn new(builder: &Builder) -> Result<Self> {
        let thread = this_thread();
        let mut waiting = WAITING.lock();
        refuse_cycle(&waiting, thread, builder)?;
        Ok(Self { thread, outer: waiting.insert(thread, builder.clone()) })
    }

    /// Call after running host code, which may have adopted a ticket or hidden this edge behind another.
    pub fn recheck(&self, builder: &Builder) -> Result<()> {
        refuse_cycle(&WAITING.lock(), self.thread, builder)
    }
}

impl Drop for Edge {
    fn drop(&mut self) {
        let mut waiting = WAITING.lock();
        match self.outer.take() {
            Some(outer) => waiting.insert(self.thread, outer),
            None => waiting.remove(&self.thread),
        };
    }
}

fn refuse_cycle(waiting: &BTreeMap<ThreadId, Builder>, thread: ThreadId, builder: &Builder) -> Result<()> {
    let chain = std::iter::successors(Some(builder.0.load(Relaxed)), |next| Some(waiting.get(next)?.0.load(Relaxed)));
    let message = match chain.take(waiting.len() + 1).position(|next| next == thread) {
        None => return Ok(()),
        Some(0) => {
            "cycle: the calling thread is itself building this key (hand a ticket to another thread by adopting it)"
        }
        Some(_) => "cycle: the thread that builds this key waits for a key that the calling thread is building",
    };
    Err(Error::new(ErrorKind::Cycle, message))
}
