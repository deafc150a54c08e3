//! An open store of any kind.

use std::ffi::OsStr;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use super::backend::{Backend, Listed, Opened};
use super::contents::Contents;
use super::dir::Directory;
use super::format::{self, Flaw, HEAD_SIZE, Holds};
use super::host::{HostBackend, HostStore};
use super::id::{Id, Scope};
use super::location::{self, Location};
use super::options::StoreOptions;
use super::secret;
use crate::deadline::Deadline;
use crate::error::{Error, ErrorKind, Result};
use crate::key::Key;
use crate::log::log;
use crate::sys::sync::Mutex;
use crate::text::printable;

/// A place where entries outlive the process, and where processes agree on who builds. Clones share one store.
///
/// Whoever can write to a store decides what its readers deserialize, which for a compiler's output means running code.
#[derive(Clone)]
pub struct Store(Arc<Inner>);

struct Inner {
    backend: io::Result<Box<dyn Backend>>,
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

/// What the first bytes of an entry say, whether or not it is sound.
#[derive(Clone, Copy, PartialEq)]
pub struct Head {
    pub version: u64,
    pub is_manifest: bool,
    /// Of the whole entry, as stored.
    pub size: u64,
}

impl Head {
    fn of(start: &[u8]) -> Self {
        let (version, size) = (format::version(start), format::check_head(start).unwrap_or(0));
        Self { version, size, is_manifest: format::holds(start) == Holds::Manifest }
    }
}

/// What a store has under an id.
pub enum Found<T> {
    Nothing,
    Entry(T),
    Flawed { flaw: Flaw, head: Head },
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
    pub(super) fn open_quietly(location: Option<&OsStr>, mut options: StoreOptions) -> Result<(Self, io::Result<()>)> {
        let signing_keys = secret::signing_keys(options.secret.take())?;
        let mut state = Ok(());
        let opened = location::open_with(location, |location| match location {
            Location::Directory(path) => {
                let directory;
                (directory, state) = Directory::open(path, &options);
                Ok(Opened { name: directory.root().to_string_lossy().into(), backend: Ok(Box::new(directory)) })
            }
            Location::Server(open, mut address) => {
                options.compress = address.take_flag("compress")?.or(options.compress);
                open(address, &options)
            }
            Location::Unknown(why) => Ok(Opened { name: "directory".into(), backend: Err(io::Error::other(why)) }),
        })?;
        let store = Self::new(opened, options, signing_keys);
        let state = state.and_then(|()| store.backend().map(drop));
        Ok((store, state))
    }

    /// A store that the host keeps. `name` tells it from others in messages and reports. Fails only for an empty secret.
    pub fn from_host(name: &str, host: impl HostStore + 'static, mut options: StoreOptions) -> Result<Self> {
        let signing_keys = secret::signing_keys(options.secret.take())?;
        let backend = Box::new(HostBackend(Arc::new(host)));
        Ok(Self::new(Opened { name: format!("host:{name}"), backend: Ok(backend) }, options, signing_keys))
    }

    pub(crate) fn new(
        Opened { name, backend }: Opened,
        options: StoreOptions,
        signing_keys: Vec<format::SigningKey>,
    ) -> Self {
        Self(Arc::new(Inner { backend, name: name.into(), options, signing_keys, warned_of: Mutex::default() }))
    }

    /// Its bytes, unchecked.
    pub(crate) fn backend(&self) -> io::Result<&dyn Backend> {
        self.0.backend.as_deref().map_err(|error| io::Error::new(io::ErrorKind::NotFound, error.to_string()))
    }

    pub(crate) fn name(&self) -> &Arc<str> {
        &self.0.name
    }

    pub(super) fn signing_keys(&self) -> &[format::SigningKey] {
        &self.0.signing_keys
    }

    pub(crate) fn has_secret(&self) -> bool {
        !self.0.signing_keys.is_empty()
    }

    pub(crate) fn is_writable(&self) -> bool {
        !self.0.options.read_only
    }

    pub(crate) fn is_remote(&self) -> bool {
        self.backend().map_or(true, Backend::is_remote)
    }

    pub(crate) fn compresses(&self) -> bool {
        self.0.options.compress.unwrap_or_else(|| self.is_remote())
    }

    pub(crate) fn peer_wait(&self) -> Duration {
        self.0.options.peer_wait
    }

    /// Reads what lies under a key's name, or the `listed` version of it. Checks that it is whole and is what was asked for.
    pub(crate) fn load(
        &self,
        scope: &Scope,
        key: Key<'_>,
        id: Id,
        listed: Option<u64>,
        deadline: Deadline<'_>,
    ) -> io::Result<Found<(Head, Contents)>> {
        let name = listed.map_or(id, |version| id.of_variant(version));
        let Some(entry) = self.backend()?.get(name, deadline)? else { return Ok(Found::Nothing) };
        let head = Head::of(&entry);
        let checked = format::parse(&entry, &self.0.signing_keys).and_then(|(header, _)| {
            let is_of_key =
                header.name == scope.name && header.compat == scope.compat && header.key.stored() == key.stored();
            let is_as_listed = listed.is_none_or(|version| version == head.version && !head.is_manifest);
            (is_of_key && is_as_listed).then_some(()).ok_or(format::MISPLACED)
        });
        let contents = checked.map_or_else(|flaw| Ok(Err(flaw)), |()| Contents::of(entry))?;
        Ok(contents.map_or_else(|flaw| Found::Flawed { flaw, head }, |contents| Found::Entry((head, contents))))
    }

    /// Judges an entry by its first bytes alone.
    pub(crate) fn head(&self, id: Id, deadline: Deadline<'_>) -> io::Result<Found<Head>> {
        let Some(start) = self.backend()?.get_start(id, HEAD_SIZE, deadline)? else { return Ok(Found::Nothing) };
        let head = Head::of(&start);
        Ok(format::check_head(&start).map_or_else(|flaw| Found::Flawed { flaw, head }, |_| Found::Entry(head)))
    }

    /// Whether there is an entry that this store's secret does not vouch for. Only the whole entry can tell.
    pub(crate) fn has_unsigned(&self, id: Id, deadline: Deadline<'_>) -> bool {
        let is_unsigned = |entry: Vec<u8>| format::parse(&entry, &self.0.signing_keys).is_err();
        self.has_secret()
            && self.backend().and_then(|backend| backend.get(id, deadline)).ok().flatten().is_some_and(is_unsigned)
    }

    /// The start of an entry, long enough for `format::parse_header` unless that is over `most` bytes.
    pub(crate) fn header_bytes(&self, id: Id, most: usize, deadline: Deadline<'_>) -> io::Result<Option<Vec<u8>>> {
        let Some(start) = self.backend()?.get_start(id, most.min(4096), deadline)? else { return Ok(None) };
        match format::payload_start(&start) as usize {
            size if size > start.len() && size <= most && format::check_head(&start).is_ok() => {
                self.backend()?.get_start(id, size, deadline)
            }
            _ => Ok(Some(start)),
        }
    }

    /// Readies an entry for this store, unless the store that it was `sealed_for` signs alike.
    pub(crate) fn seal(&self, entry: &mut [u8], sealed_for: Option<&Self>) {
        if sealed_for.is_none_or(|other| other.0.signing_keys != self.0.signing_keys) {
            format::seal(entry, self.0.signing_keys.first());
        }
    }

    /// Removes every entry of the scope, going on past those that fail.
    pub(crate) fn clear(&self, scope: &Scope, deadline: Deadline<'_>) -> io::Result<()> {
        let (backend, mut failure) = (self.backend()?, None);
        let mut remove = |page: Vec<Listed>| {
            for entry in page.iter().filter(|entry| entry.id.scope == scope.id) {
                _ = backend.remove(entry.id, deadline).map_err(|error| _ = failure.get_or_insert(error));
            }
            ControlFlow::Continue(())
        };
        backend.list(None, &mut remove, deadline)?;
        failure.map_or(Ok(()), Err)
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
