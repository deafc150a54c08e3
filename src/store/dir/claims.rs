//! Claims in a directory: locks on three bytes of the empty file `claims`, at a place that the entry's id picks.
//!
//! The kernel drops a dead holder's locks, and nothing is ever written or unlinked, so this works on a full disk too.

use std::io;
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::layout::Layout;
use crate::deadline::Deadline;
use crate::store::Id;
use crate::store::backend::{Attempt, Lease, Waiters};
use crate::sys::locks::LockFile;
use crate::sys::sync::Mutex;

const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Locked by the builder.
const CLAIM: u64 = 0;
/// Shared by those who wait.
const WAITING: u64 = 1;
/// Locked by a builder that stored nothing, until those who wait have seen it.
const NOTHING_STORED: u64 = 2;

/// The open file, which all of a store's leases share so that they need one descriptor.
#[derive(Default)]
pub struct Claims(Mutex<Weak<LockFile>>);

impl Claims {
    pub fn lease(&self, layout: &Layout, id: Id) -> io::Result<Box<dyn Lease>> {
        let open = self.0.lock().upgrade();
        let file = match open.filter(|open| open.file().is_ok()) {
            Some(open) => open,
            None => Arc::new(layout.lock_file("claims")?),
        };
        *self.0.lock() = Arc::downgrade(&file);
        Ok(Box::new(ByteLease { file, base: (id.key as u64 ^ id.scope) >> 4 << 2, locked: None }))
    }
}

struct ByteLease {
    file: Arc<LockFile>,
    base: u64,
    locked: Option<u64>,
}

impl ByteLease {
    fn now_holds(&mut self, byte: Option<u64>) {
        if let Some(before) = std::mem::replace(&mut self.locked, byte) {
            self.file.unlock(self.base + before);
        }
    }
}

impl Lease for ByteLease {
    fn try_acquire(&mut self, _: Deadline<'_>) -> io::Result<Attempt> {
        if self.file.try_lock(self.base + CLAIM)? {
            self.now_holds(Some(CLAIM));
            return Ok(Attempt::Acquired);
        }
        if self.locked.is_none() {
            self.file.share(self.base + WAITING)?;
            self.now_holds(Some(WAITING));
        }
        Ok(if self.file.is_locked(self.base + NOTHING_STORED)? { Attempt::BuildAnyway } else { Attempt::HeldElsewhere })
    }

    fn release(&mut self, waiters: Waiters, deadline: Deadline<'_>) -> io::Result<()> {
        let has_waiters = || self.file.is_locked(self.base + WAITING).unwrap_or(false);
        if waiters == Waiters::AllBuild && has_waiters() && self.file.try_lock(self.base + NOTHING_STORED)? {
            // A waiter that sleeps through this takes over, and tells the rest in its turn.
            let deadline = deadline.within(Some(25 * POLL_INTERVAL));
            while has_waiters() && deadline.sleep(POLL_INTERVAL / 10).is_ok() {}
            self.file.unlock(self.base + NOTHING_STORED);
        }
        self.now_holds(None);
        Ok(())
    }

    fn poll_interval(&self) -> Duration {
        POLL_INTERVAL
    }
}

impl Drop for ByteLease {
    fn drop(&mut self) {
        self.now_holds(None);
    }
}
