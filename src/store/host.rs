//! A store that the host keeps. It sees names and bytes; checking, signing, compressing and counting are done above it.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::backend::{Attempt, Backend, Lease, Waiters};
use super::id::Id;
use crate::deadline::Deadline;
use crate::sys::process;

/// For [`Store::from_host`](crate::Store::from_host). A name is 49 characters: hexadecimal digits and a hyphen.
///
/// Methods run on any thread, under no lock. One that waits should poll `cancelled`, and fail once that is true. A
/// failure is counted and warned of, and fails no lookup.
pub trait HostStore: Send + Sync {
    /// The entry, if there is one.
    fn get(&self, name: &str, cancelled: &dyn Fn() -> bool) -> io::Result<Option<Vec<u8>>>;

    /// Adds the whole entry or nothing. Without `replace`, a store that can tell keeps what it has, and returns false.
    fn put(&self, name: &str, entry: &[u8], replace: bool, cancelled: &dyn Fn() -> bool) -> io::Result<bool>;

    /// False if there was no such entry.
    fn remove(&self, name: &str, cancelled: &dyn Fn() -> bool) -> io::Result<bool>;

    /// For a store that implements `claim`: how long the claim of a dead process lasts.
    fn lease(&self) -> Option<Duration> {
        None
    }

    /// In one step: unless another holder has `name` and its term has not passed, gives it to `holder` for `term` from
    /// now. Returns who has it. A term of zero thus releases a claim.
    fn claim(&self, _name: &str, holder: u64, _term: Duration, _cancelled: &dyn Fn() -> bool) -> io::Result<u64> {
        Ok(holder)
    }
}

pub struct HostBackend(pub Arc<dyn HostStore>);

fn cancelled(deadline: Deadline<'_>) -> impl Fn() -> bool {
    move || deadline.next_sleep().is_err()
}

impl Backend for HostBackend {
    fn get(&self, id: Id, deadline: Deadline<'_>) -> io::Result<Option<Vec<u8>>> {
        self.0.get(&id.to_string(), &cancelled(deadline))
    }

    fn put(&self, id: Id, entry: &[u8], replace: bool, deadline: Deadline<'_>) -> io::Result<bool> {
        self.0.put(&id.to_string(), entry, replace, &cancelled(deadline))
    }

    fn remove(&self, id: Id, deadline: Deadline<'_>) -> io::Result<bool> {
        self.0.remove(&id.to_string(), &cancelled(deadline))
    }

    fn lease(&self, id: Id) -> io::Result<Option<Box<dyn Lease>>> {
        // It fits a signed column, and is never `NOTHING_STORED`.
        let holder = process::random() >> 1 | 2;
        let lease = |term| Box::new(HostLease { store: Arc::clone(&self.0), name: id.to_string(), holder, term }) as _;
        Ok(self.0.lease().map(lease))
    }
}

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// Holds a claim for a moment after a builder that stored nothing.
const NOTHING_STORED: u64 = 1;

struct HostLease {
    store: Arc<dyn HostStore>,
    name: String,
    holder: u64,
    term: Duration,
}

impl HostLease {
    fn claim(&self, holder: u64, term: Duration, deadline: Deadline<'_>) -> io::Result<u64> {
        self.store.claim(&self.name, holder, term, &cancelled(deadline))
    }
}

impl Lease for HostLease {
    fn try_acquire(&mut self, deadline: Deadline<'_>) -> io::Result<Attempt> {
        Ok(match self.claim(self.holder, self.term, deadline)? {
            holder if holder == self.holder => Attempt::Acquired,
            NOTHING_STORED => Attempt::BuildAnyway,
            _ => Attempt::HeldElsewhere,
        })
    }

    fn renew(&mut self, deadline: Deadline<'_>) -> io::Result<bool> {
        Ok(self.try_acquire(deadline)? == Attempt::Acquired)
    }

    fn release(&mut self, waiters: Waiters, deadline: Deadline<'_>) -> io::Result<()> {
        if self.claim(self.holder, Duration::ZERO, deadline)? == self.holder && waiters == Waiters::AllBuild {
            self.claim(NOTHING_STORED, 8 * POLL_INTERVAL, deadline)?;
        }
        Ok(())
    }

    fn poll_interval(&self) -> Duration {
        POLL_INTERVAL
    }

    fn term(&self) -> Option<Duration> {
        Some(self.term)
    }
}
