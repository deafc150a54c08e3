//! What a kind of store must do. A backend moves bytes, and trusts none of them.

use std::io;
use std::time::{Duration, SystemTime};

use super::format;
use super::id::Id;
use crate::deadline::Deadline;

/// Only `get`, `put` and `remove` are required. A method that waits gives up, with any error, when its deadline says so.
pub trait Backend: Send + Sync {
    /// The entry, which this marks as used. It may stop after a head that does not fit the entry's size.
    fn get(&self, id: Id, deadline: Deadline<'_>) -> io::Result<Option<Vec<u8>>>;

    /// Adds the whole entry or nothing. False if there was one already and `replace` is not set.
    fn put(&self, id: Id, entry: &[u8], replace: bool, deadline: Deadline<'_>) -> io::Result<bool>;

    /// False if there was no such entry.
    fn remove(&self, id: Id, deadline: Deadline<'_>) -> io::Result<bool>;

    /// At least the entry's first `_size` bytes, or all of a shorter one.
    fn get_start(&self, id: Id, _size: usize, deadline: Deadline<'_>) -> io::Result<Option<Vec<u8>>> {
        self.get(id, deadline)
    }

    /// Removes the entry if it has this [`format::version`]. A store that can do so in one step should.
    fn remove_version(&self, id: Id, version: u64, deadline: Deadline<'_>) -> io::Result<bool> {
        let head = self.get_start(id, format::HEAD_SIZE, deadline)?;
        Ok(head.is_some_and(|head| format::version(&head) == version) && self.remove(id, deadline)?)
    }

    /// The entries, or those with one `Id::key`, in no order. Unless `_most` is `usize::MAX` it is a sample, of about that
    /// many or of what a bounded search finds.
    fn list(&self, _key: Option<u128>, _most: usize, _: Deadline<'_>) -> io::Result<Vec<Listed>> {
        Err(io::Error::new(io::ErrorKind::Unsupported, "this kind of store cannot be listed"))
    }

    /// A lease on building the entry, not yet acquired. In a store without them, nobody waits for a peer.
    fn lease(&self, _: Id) -> io::Result<Option<Box<dyn Lease>>> {
        Ok(None)
    }

    /// Whether a read is dear enough that one process should do it for its machine.
    fn is_remote(&self) -> bool {
        true
    }

    /// Removes what is over the budget, if there is one.
    fn trim(&self, _: Deadline<'_>) -> io::Result<()> {
        Ok(())
    }
}

/// What opening a location gives.
pub struct Opened {
    /// The same for every spelling of one location, and free of secrets.
    pub name: String,
    /// Or why the store cannot be used at all.
    pub backend: io::Result<Box<dyn Backend>>,
}

/// An entry in a listing.
#[derive(Clone, Copy)]
pub struct Listed {
    /// Its name.
    pub id: Id,
    /// In bytes.
    pub size: u64,
    /// When it was last read or written, where the store knows.
    pub used: Option<SystemTime>,
}

/// The right to build one entry, which one process has at a time. No machine's clock is compared with another's.
pub trait Lease: Send + Sync {
    /// Never waits for the holder.
    fn try_acquire(&mut self, deadline: Deadline<'_>) -> io::Result<Attempt>;

    /// Called once, after it was acquired. Does nothing if it has passed to someone else.
    fn release(&mut self, waiters: Waiters, deadline: Deadline<'_>) -> io::Result<()>;

    /// The longest pause between a waiter's attempts.
    fn poll_interval(&self) -> Duration;

    /// How long it lasts unless it is renewed. `None`: until its holder dies.
    fn term(&self) -> Option<Duration> {
        None
    }

    /// False if it has passed to someone else.
    fn renew(&mut self, _: Deadline<'_>) -> io::Result<bool> {
        Ok(true)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attempt {
    Acquired,
    HeldElsewhere,
    /// Waiting would not produce an entry.
    BuildAnyway,
}

/// What those who wait for a lease should do once it is released.
#[derive(Clone, Copy, PartialEq)]
pub enum Waiters {
    /// Load the entry, or else let one of them take over.
    TakeTurns,
    /// No entry is coming, so build side by side rather than one after another.
    AllBuild,
}
