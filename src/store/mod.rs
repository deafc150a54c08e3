//! Stores: where entries outlive a process.
//!
//! A [`Backend`] moves bytes. [`Store`] adds what all kinds share: checking entries, and warning of trouble.

mod admin;
mod backend;
mod claim;
mod dir;
pub mod format;
mod id;
mod location;
#[cfg(feature = "remote")]
mod remote;
mod secret;

use std::ffi::OsStr;
use std::ops::{Deref, Range};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

pub use admin::Admin;
pub use backend::{Attempt, Listed};
use backend::{Backend, Unavailable};
pub use claim::Claim;
use format::{Flaw, HEAD_SIZE};
pub use id::{Id, Scope};
use location::Location;

use crate::error::{Error, ErrorKind, Result, printable};
use crate::key::Key;
use crate::log::log;
use crate::sys::sync::Mutex;

/// The settings of a store. Start from `StoreOptions::default()`.
#[derive(Clone)]
#[non_exhaustive]
pub struct StoreOptions {
    /// The store is never written, claimed or waited on.
    pub read_only: bool,
    /// New directories and files are open to the group, as they are anyway if the group can write the store's directory.
    pub shared: bool,
    /// A directory's budget in bytes. `None`: 10 GiB, or more if the directory was last given more.
    pub max_bytes: Option<u64>,
    /// A directory's budget in entries. `None`: 200,000, or more in the same way.
    pub max_entries: Option<u64>,
    /// How long to wait for a live builder elsewhere before building here; 10 minutes by default.
    pub peer_wait: Duration,
    /// Entries are signed with it, and those that are not are rejected. `None`: `$KILN_SECRET`, if that is set.
    pub secret: Option<Vec<u8>>,
    /// False for the command, whose writes evict nothing and leave the remembered budget as it is.
    pub(crate) keeps_budget: bool,
}

impl Default for StoreOptions {
    fn default() -> Self {
        Self {
            read_only: false,
            shared: false,
            max_bytes: None,
            max_entries: None,
            peer_wait: Duration::from_secs(600),
            secret: None,
            keeps_budget: true,
        }
    }
}

/// A place where entries outlive the process, and where processes agree on who builds. Clones share one store.
///
/// Whoever can write to a store decides what its readers deserialize, which for a compiler's output means running code.
#[derive(Clone)]
pub struct Store(Arc<Opened>);

struct Opened {
    backend: Box<dyn Backend>,
    /// The same for every spelling of one location, and free of secrets.
    name: Arc<str>,
    options: StoreOptions,
    /// The first signs. Empty without a secret.
    signing_keys: Vec<format::SigningKey>,
    warned_of: Mutex<Vec<Trouble>>,
}

/// Each is worth one warning a store.
#[derive(Clone, Copy, PartialEq)]
pub enum Trouble {
    Io(io::ErrorKind, Option<i32>),
    Damaged,
    Unsigned,
    Rejected,
    Unserializable,
    LongWait,
    SlowPeer,
}

/// A serialized value that has passed its checksum. It owns its memory, so a value may keep it instead of a copy.
pub struct Payload {
    pub(crate) buffer: Vec<u8>,
    pub(crate) range: Range<usize>,
}

impl Deref for Payload {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.buffer[self.range.clone()]
    }
}

/// A sound entry. The payload's buffer is the whole of it.
pub struct Stored {
    pub payload: Payload,
    pub build_ns: u64,
    pub version: u64,
}

/// What a store has under an id.
pub enum Found<T> {
    Nothing,
    Entry(T),
    Flawed { flaw: Flaw, version: u64 },
}

impl Store {
    /// Opens a directory, or a server's URL. `None` is `$KILN_STORE`, or else `kilncache` in the user's cache directory.
    ///
    /// Fails only for a malformed location or an empty secret. A store that is unreachable or unwritable opens, warns once and is skipped.
    pub fn open(location: Option<&OsStr>, options: StoreOptions) -> Result<Self> {
        let (store, state) = Self::open_quietly(location, options)?;
        state.unwrap_or_else(|error| store.warn_of_failure("open", &error));
        Ok(store)
    }

    /// Also says whether the store can be used, as far as that shows without asking a server.
    fn open_quietly(location: Option<&OsStr>, mut options: StoreOptions) -> Result<(Self, io::Result<()>)> {
        let signing_keys = secret::signing_keys(options.secret.take())?;
        let (backend, name, state) = location::open_with(location, |location| Self::backend_at(location, &options))?;
        let opened = Opened { backend, name: name.into(), options, signing_keys, warned_of: Mutex::default() };
        Ok((Self(Arc::new(opened)), state))
    }

    fn backend_at(location: Location, options: &StoreOptions) -> Result<(Box<dyn Backend>, String, io::Result<()>)> {
        let unavailable = |why: String, name| (Box::new(Unavailable(why.clone())) as _, name, Unavailable(why).fail());
        Ok(match location {
            Location::Directory(path) => {
                let (directory, state) = dir::Directory::open(path, options);
                let name = directory.root().to_string_lossy().into();
                (Box::new(directory), name, state)
            }
            #[cfg(feature = "remote")]
            Location::Server(scheme, rest) => match remote::open(&scheme, &rest, !options.read_only)? {
                (Ok(backend), name) => (backend, name, Ok(())),
                (Err(error), name) => unavailable(error.to_string(), name),
            },
            #[cfg(not(feature = "remote"))]
            Location::Server(scheme, _) => return Err(location::left_out(&scheme)),
            Location::Unknown(why) => unavailable(why, "directory".into()),
        })
    }

    pub(crate) fn has_secret(&self) -> bool {
        !self.0.signing_keys.is_empty()
    }

    pub(crate) fn is_writable(&self) -> bool {
        !self.0.options.read_only
    }

    pub(crate) fn is_remote(&self) -> bool {
        self.0.backend.is_remote()
    }

    pub(crate) fn peer_wait(&self) -> Duration {
        self.0.options.peer_wait
    }

    pub(crate) fn poll_interval(&self) -> Duration {
        self.0.backend.poll_interval()
    }

    /// Reads an entry, and checks that it is whole and is the one asked for.
    pub(crate) fn load(&self, scope: &Scope, key: Key<'_>, id: Id) -> io::Result<Found<Stored>> {
        let Some(buffer) = self.0.backend.read(id)? else { return Ok(Found::Nothing) };
        let version = format::version(&buffer);
        let checked = format::parse(&buffer, &self.0.signing_keys).and_then(|(header, start)| {
            let is_wanted =
                header.name == scope.name && header.compat == scope.compat && header.key.stored() == key.stored();
            is_wanted.then_some((header.build_ns, start)).ok_or(format::MISPLACED)
        });
        Ok(match checked {
            Ok((build_ns, start)) => {
                Found::Entry(Stored { payload: Payload { range: start..buffer.len(), buffer }, build_ns, version })
            }
            Err(flaw) => Found::Flawed { flaw, version },
        })
    }

    /// The entry's version, judged by its head alone.
    pub(crate) fn version(&self, id: Id) -> io::Result<Found<u64>> {
        let Some(head) = self.0.backend.peek(id, HEAD_SIZE)? else { return Ok(Found::Nothing) };
        let version = format::version(&head);
        Ok(format::check_head(&head).map_or_else(|flaw| Found::Flawed { flaw, version }, |_| Found::Entry(version)))
    }

    /// Whether there is an entry that this store's secret does not vouch for. Only the whole entry can tell.
    pub(crate) fn has_unsigned(&self, id: Id) -> bool {
        let is_unsigned = |entry: Vec<u8>| format::parse(&entry, &self.0.signing_keys).is_err();
        self.has_secret() && self.0.backend.read(id).ok().flatten().is_some_and(is_unsigned)
    }

    /// The start of an entry, long enough for `format::parse_header` unless that is over `most` bytes.
    pub(crate) fn header_bytes(&self, id: Id, most: usize) -> io::Result<Option<Vec<u8>>> {
        let Some(start) = self.0.backend.peek(id, most.min(4096))? else { return Ok(None) };
        match format::payload_start(&start) as usize {
            size if size > start.len() && size <= most && format::check_head(&start).is_ok() => {
                self.0.backend.peek(id, size)
            }
            _ => Ok(Some(start)),
        }
    }

    /// See [`Backend::list`].
    pub(crate) fn list(&self, key: Option<u128>, most: usize) -> io::Result<Vec<Listed>> {
        self.0.backend.list(key, most)
    }

    /// Readies an entry for this store, unless the store that it was `sealed_for` signs alike.
    pub(crate) fn seal(&self, entry: &mut [u8], sealed_for: Option<&Self>) {
        if sealed_for.is_none_or(|other| other.0.signing_keys != self.0.signing_keys) {
            format::seal(entry, self.0.signing_keys.first());
        }
    }

    /// False if there was an entry already and `replace` is not set.
    pub(crate) fn write(&self, id: Id, entry: &[u8], replace: bool) -> io::Result<bool> {
        self.0.backend.write(id, entry, replace)
    }

    pub(crate) fn remove(&self, id: Id) -> io::Result<bool> {
        self.0.backend.remove(id, None)
    }

    /// Spares an entry that has taken that version's place.
    pub(crate) fn remove_version(&self, id: Id, version: u64) -> io::Result<()> {
        self.0.backend.remove(id, Some(version)).map(drop)
    }

    /// Removes every entry of the scope, going on past those that fail.
    pub(crate) fn clear(&self, scope: &Scope) -> io::Result<()> {
        let mut outcome = Ok(());
        for entry in self.list(None, usize::MAX)?.iter().filter(|entry| entry.id.scope == scope.id) {
            outcome = outcome.and(self.remove(entry.id).map(drop));
        }
        outcome
    }

    pub(crate) fn trim(&self) -> io::Result<()> {
        self.0.backend.trim()
    }

    /// Warns of the first trouble of each kind. The rest go to the debug log.
    pub(crate) fn warn(&self, trouble: Trouble, message: fmt::Arguments<'_>) {
        let mut warned_of = self.0.warned_of.lock();
        let is_new = !warned_of.contains(&trouble);
        warned_of.extend(is_new.then_some(trouble));
        drop(warned_of);
        if is_new {
            log!(Warning, "store {self}: {message} (KILN_LOG=debug shows repeats)");
        } else {
            log!(Debug, "store {self}: {message}");
        }
    }

    pub(crate) fn warn_of_failure(&self, action: &str, error: &io::Error) {
        let trouble = Trouble::Io(error.kind(), error.raw_os_error());
        self.warn(trouble, format_args!("cannot {action}, and carries on without: {error}"));
    }

    pub(crate) fn error(&self, action: &str, error: &io::Error) -> Error {
        Error::new(ErrorKind::Io, printable(&format!("store {self}: cannot {action}: {error}")))
    }
}

/// Whether both are at one location.
impl PartialEq for Store {
    fn eq(&self, other: &Self) -> bool {
        self.0.name == other.0.name
    }
}

/// Its location, without any password.
impl fmt::Display for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.name)
    }
}
