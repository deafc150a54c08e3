//! A store as the `kilncache` command sees it: all of its entries, whichever cache wrote them, and every failure.

use std::ffi::OsStr;
use std::fmt;
use std::ops::ControlFlow;
use std::path::Path;

use super::backend::Listed;
use super::contents::Contents;
use super::format::{self, Flaw, Holds};
use super::handle::Store;
use super::id::{Id, Scope, is_hex};
use super::location::{self, Location};
use super::options::StoreOptions;
use crate::deadline::Deadline;
use crate::error::{Error, Result};

/// Ctrl-C ends the command, so no request needs a deadline of its own.
const NEVER: Deadline<'_> = Deadline::NEVER;

/// Reads leave no trace in the store.
pub struct Admin {
    reader: Store,
    writer: Store,
}

/// Such as a store's parent. A new store is empty, and a copied one may have nothing but its shards.
fn holds_only_other_files(directory: &Path) -> bool {
    let names: Vec<_> = directory.read_dir().into_iter().flatten().flatten().map(|file| file.file_name()).collect();
    let is_ours = |name: &str| matches!(name, "claims" | "usage") || is_hex(name, 2);
    !names.is_empty() && !names.iter().filter_map(|name| name.to_str()).any(is_ours)
}

impl Admin {
    /// A directory must be a store, or with `may_create` have a parent that exists.
    pub fn open(location: Option<&OsStr>, may_create: bool, shared: bool) -> Result<Self> {
        if let Location::Directory(path) = location::open_with(location, Ok)? {
            match path.metadata() {
                Ok(_) if !may_create && holds_only_other_files(&path) => {
                    return Err(Error::invalid(format!("there is no store at {}, only other files", path.display())));
                }
                Ok(_) => {}
                Err(_) if may_create && path.parent().is_some_and(Path::is_dir) => {}
                Err(error) if may_create => {
                    let path = path.display();
                    return Err(Error::invalid(format!("cannot make a store at {path} without its parent: {error}")));
                }
                Err(error) => return Err(Error::invalid(format!("there is no store at {}: {error}", path.display()))),
            }
        }
        let open = |read_only| {
            let options = StoreOptions { read_only, shared, keeps_budget: false, ..Default::default() };
            let (store, state) = Store::open_quietly(location, options)?;
            state.map_err(|error| store.error("open", &error)).map(|()| store)
        };
        Ok(Self { writer: open(false)?, reader: open(true)? })
    }

    /// Every entry, a page at a time and in no order. One may come twice.
    pub fn list(&self, mut visit: impl FnMut(Vec<Listed>)) -> Result<()> {
        let mut visit = |page| {
            visit(page);
            ControlFlow::Continue(())
        };
        let listed = self.reader.backend().and_then(|backend| backend.list(None, &mut visit, NEVER));
        listed.map_err(|error| self.reader.error("list", &error))
    }

    fn on_entry<T>(&self, action: &str, id: Id, result: std::io::Result<T>) -> Result<T> {
        result.map_err(|error| self.reader.error(&format!("{action} {id}"), &error))
    }

    /// The start of an entry, for [`format::parse_header`].
    pub fn header(&self, id: Id) -> Result<Option<Vec<u8>>> {
        self.on_entry("read", id, self.reader.header_bytes(id, 2 * crate::key::MAX_KEY_SIZE, NEVER))
    }

    /// A whole entry, unchecked.
    pub fn read(&self, id: Id) -> Result<Option<Vec<u8>>> {
        self.on_entry("read", id, self.reader.backend().and_then(|backend| backend.get(id, NEVER)))
    }

    /// Whether `KILN_SECRET` is set.
    pub fn has_secret(&self) -> bool {
        self.reader.has_secret()
    }

    /// Checks an entry as a cache would, or without `needs_signature` as one that has no secret.
    pub fn check(&self, id: Id, entry: &[u8], needs_signature: bool) -> Result<(), Flaw> {
        let (header, _) = format::parse(entry, if needs_signature { self.reader.signing_keys() } else { &[] })?;
        let holds = format::holds(entry);
        if (format::is_compressed(entry) || holds != Holds::Value)
            && let Ok(Err(flaw)) = Contents::of(entry.to_vec())
        {
            return Err(flaw);
        }
        let own = Scope::new(header.name, header.compat).id_of(header.key);
        let is_listed = holds != Holds::Manifest && id == own.of_variant(header.created_ns);
        (id == own || is_listed).then_some(()).ok_or(format::MISPLACED)
    }

    /// Adds an entry as it is, or signed anew. False if there was one already and `replace` is not set.
    pub fn write(&self, id: Id, entry: &mut [u8], sign: bool, replace: bool) -> Result<bool> {
        if sign {
            self.writer.seal(entry, None);
        }
        self.on_entry("write", id, self.writer.backend().and_then(|backend| backend.put(id, entry, replace, NEVER)))
    }

    /// False if there was no entry with this [`format::version`].
    pub fn remove(&self, id: Id, version: u64) -> Result<bool> {
        self.on_entry(
            "remove",
            id,
            self.writer.backend().and_then(|backend| backend.remove_version(id, version, NEVER)),
        )
    }
}

impl fmt::Display for Admin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.reader.fmt(f)
    }
}
