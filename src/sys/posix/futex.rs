//! Sleeping on a word, in one of a few queues. The child of a `fork` makes new ones, since it may find these locked.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicPtr, AtomicU32};
use std::sync::{Condvar, Mutex};
use std::time::Duration;

const QUEUES: usize = 31;

struct Queues {
    process: u32,
    all: [(Mutex<()>, Condvar); QUEUES],
}

static CURRENT: AtomicPtr<Queues> = AtomicPtr::new(std::ptr::null_mut());

fn queue_of(word: &AtomicU32) -> &'static (Mutex<()>, Condvar) {
    loop {
        let (current, process) = (CURRENT.load(Acquire), std::process::id());
        // SAFETY: only leaked boxes are stored there.
        if let Some(queues) = unsafe { current.as_ref() }.filter(|queues| queues.process == process) {
            return &queues.all[word.as_ptr().addr() % QUEUES];
        }
        let new = Box::into_raw(Box::new(Queues { process, all: Default::default() }));
        if CURRENT.compare_exchange(current, new, AcqRel, Relaxed).is_err() {
            // SAFETY: no other thread has seen it.
            drop(unsafe { Box::from_raw(new) });
        }
    }
}

/// Sleeps if `word` still holds `seen`. May return early.
pub fn wait(word: &AtomicU32, seen: u32, timeout: Option<Duration>) {
    let (lock, sleepers) = queue_of(word);
    if let Ok(guard) = lock.lock()
        && word.load(Relaxed) == seen
    {
        drop(sleepers.wait_timeout(guard, timeout.unwrap_or(Duration::MAX)));
    }
}

pub fn wake_all(word: &AtomicU32) {
    let (lock, sleepers) = queue_of(word);
    let _guard = lock.lock();
    sleepers.notify_all();
}
