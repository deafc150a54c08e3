//! What a kind of store must do. A backend moves bytes, and trusts none of them.

use std::io;
use std::ops::ControlFlow;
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

    /// Gives `visit` the entries, or those with one `Id::key`, a page at a time and in no order. One may come twice.
    fn list(&self, _key: Option<u128>, _visit: Visit<'_>, _: Deadline<'_>) -> io::Result<()> {
        Err(io::Error::new(io::ErrorKind::Unsupported, "this kind of store cannot be listed"))
    }

    /// A lease on building the entry, not yet acquired. In a store without them, nobody waits for a peer.
    fn lease(&self, _: Id) -> io::Result<Option<Box<dyn Lease>>> {
        Ok(None)
    }

    /// Has the [hint](super::hint) `_name` hold `_entry`, as text. Hints are not listed.
    fn put_hint(&self, _name: Id, _entry: Id, _: Deadline<'_>) -> io::Result<()> {
        Ok(())
    }

    fn get_hint(&self, _name: Id, _: Deadline<'_>) -> io::Result<Option<Id>> {
        Ok(None)
    }

    /// Whether a read is dear enough that one process should do it for its machine.
    fn is_remote(&self) -> bool {
        true
    }

    /// For a store that signs its requests: whether it has credentials, or else why not.
    fn find_credentials(&self, _: Deadline<'_>) -> Option<io::Result<()>> {
        None
    }

    /// Removes what is over the budget, if there is one.
    fn trim(&self, _: Deadline<'_>) -> io::Result<()> {
        Ok(())
    }
}

/// Takes a page of a listing, which may be empty, and says whether to go on.
pub type Visit<'a> = &'a mut dyn FnMut(Vec<Listed>) -> ControlFlow<()>;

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
    /// In bytes, or 0 where the listing does not say.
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

    /// Whether a release takes long enough to be left to the background, once the entry is there.
    fn is_slow_to_release(&self) -> bool {
        false
    }

    /// The usual pause between a waiter's attempts.
    fn poll_interval(&self) -> Duration;

    /// Whether attempts load a server that a whole fleet shares. Waiters then spread them out.
    fn is_on_server(&self) -> bool {
        false
    }

    /// How long another has held it, as far as the last attempt showed.
    fn held_for(&self) -> Duration {
        Duration::ZERO
    }

    /// Whether the store has announced a release since the last attempt. `None` if it announces nothing.
    fn was_released(&mut self, _: Deadline<'_>) -> Option<bool> {
        None
    }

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
    /// Its holder has just let go. Look for the entry, and then try again.
    #[cfg_attr(not(feature = "s3"), allow(dead_code))]
    Released,
    /// Waiting would not produce an entry.
    BuildAnyway,
}

/// What those who wait for a lease should do once it is released.
#[derive(Clone, Copy, PartialEq)]
pub enum Waiters {
    /// The entry is there.
    Load,
    /// One of them takes over.
    TakeTurns,
    /// No entry is coming, so build side by side rather than one after another.
    AllBuild,
}
