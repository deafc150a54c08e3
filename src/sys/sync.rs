//! Locks, events and fences. `model.rs` has the twins of these that the model checker runs on.

use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
pub use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64, AtomicUsize, fence};
pub(crate) use std::thread_local;
use std::time::Duration;

pub use super::fork::Mutex;
pub use super::os::fence::{has_heavy_fence, heavy_fence};
use super::os::futex;
pub use super::os::process::thread_address;

/// Declares a `static` that the model checker can make anew for each run.
macro_rules! global {
    ($(#[$meta:meta])* static $name:ident: $type:ty = $value:expr;) => { $(#[$meta])* static $name: $type = $value; };
}
pub(crate) use global;

/// A condition variable that needs no lock: read `count`, check the condition, then `wait` for the count to move on.
#[derive(Default)]
pub struct Event(AtomicU32);

impl Event {
    pub fn count(&self) -> u32 {
        self.0.load(Acquire)
    }

    /// May return early.
    pub fn wait(&self, seen: u32, timeout: Option<Duration>) {
        #[cfg(test)]
        if let Some(schedule) = super::schedule::Schedule::current().filter(|_| self.count() == seen) {
            return schedule.wait(Some(self.0.as_ptr().addr()), timeout);
        }
        futex::wait(&self.0, seen, timeout);
    }

    pub fn notify_all(&self) {
        self.0.fetch_add(1, Release);
        #[cfg(test)]
        if let Some(schedule) = super::schedule::Schedule::current() {
            return schedule.notify(self.0.as_ptr().addr());
        }
        futex::wake_all(&self.0);
    }
}

/// The free half of an asymmetric fence: it acts as a full fence towards a thread that calls `heavy_fence`.
#[inline]
pub fn light_fence() {
    std::sync::atomic::compiler_fence(SeqCst);
}
