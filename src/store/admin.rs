//! A store as the `kilncache` command sees it: all of its entries, whichever cache wrote them, and every failure.

use std::ffi::OsStr;
use std::fmt;
use std::ops::ControlFlow;
use std::path::Path;

use super::backend::Listed;
use super::compression;
use super::contents::Contents;
use super::format::{self, Flaw, Header, Holds};
use super::handle::Store;
use super::hint::leave_hint;
use super::id::{Id, is_hex};
use super::location::{self, Location};
use super::manifest::Manifest;
use super::options::StoreOptions;
use crate::deadline::Deadline;
use crate::error::{Error, Result};
use crate::sys::process;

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
    ///
    /// Returns what a manifest lists, and for a value a list of just that entry.
    pub fn check(&self, id: Id, entry: &[u8], needs_signature: bool) -> Result<Result<Manifest, Flaw>> {
        let header = match format::parse(entry, if needs_signature { self.reader.signing_keys() } else { &[] }) {
            Ok((header, _)) => header,
            Err(flaw) => return Ok(Err(flaw)),
        };
        let (holds, own, version) = (format::holds(entry), Id::of_key(&header), header.created_ns);
        if id != own && (holds == Holds::Manifest || id != own.of_variant(version)) {
            return Ok(Err(format::MISPLACED));
        }
        if holds == Holds::Value && !format::is_compressed(entry) {
            return Ok(Ok(Manifest::of_one(version, &[])));
        }
        Ok(self.on_entry("unpack", id, Contents::of(entry.to_vec()))?.map(|contents| match contents {
            Contents::Manifest(manifest) => manifest,
            Contents::Value(stored) => Manifest::of_one(version, &stored.dependencies),
        }))
    }

    /// Whether a manifest that is written from here may take this entry's place: both have this secret's signature, or
    /// neither has any. Otherwise readers would refuse the new one, or it would vouch for what nobody has signed.
    pub fn signs_alike(&self, entry: &[u8]) -> bool {
        match self.reader.signing_keys() {
            [] => !format::has_signature(entry),
            keys => format::parse(entry, keys).is_ok(),
        }
    }

    /// The versions that the manifest under `id` lists, and that the store does not have.
    pub fn gone(&self, id: Id, manifest: &Manifest) -> Result<Vec<u64>> {
        let mut gone = Vec::new();
        for version in manifest.versions() {
            let is_there = |start: Vec<u8>| match format::parse_header(&start) {
                Ok(header) => header.created_ns == version && Id::of_key(&header) == id,
                Err(flaw) => flaw == Flaw::Newer,
            };
            gone.extend((!self.header(id.of_variant(version))?.is_some_and(is_there)).then_some(version));
        }
        Ok(gone)
    }

    /// Strikes the entries that are gone from the manifest under `id`, and removes it if it is damaged or none is left.
    ///
    /// False if it has to stay as it is: for its signature, or because a job has just rewritten it.
    pub fn mend(&self, id: Id) -> Result<bool> {
        let Some(entry) = self.read(id)?.filter(|entry| format::holds(entry) == Holds::Manifest) else {
            return Ok(true);
        };
        let before = match self.check(id, &entry, false)? {
            Err(Flaw::Newer) => return Ok(true),
            checked => checked.unwrap_or_default(),
        };
        let (gone, version) = (self.gone(id, &before)?, format::version(&entry));
        let after = Manifest::new(before.variants().filter(|(listed, _)| !gone.contains(listed)));
        if after.versions().next().is_none() {
            self.remove(id, version)
        } else if gone.is_empty() {
            Ok(true)
        } else if self.signs_alike(&entry) && self.header(id)?.is_some_and(|now| format::version(&now) == version) {
            self.write_manifest(id, &entry, &after).map(|()| true)
        } else {
            Ok(false)
        }
    }

    /// Replaces what lies under a key's name. `sibling` is a checked entry of that key.
    pub fn write_manifest(&self, id: Id, sibling: &[u8], manifest: &Manifest) -> Result<()> {
        let producer = concat!("kilncache ", env!("CARGO_PKG_VERSION"), ", the command");
        let header = format::parse_header(sibling).expect("the entry has been checked");
        let header = Header { producer, build_ns: 0, created_ns: process::unix_time_ns(), ..header };
        let mut entry = format::begin(&header).map_err(|_| Error::out_of_memory(sibling.len()))?;
        format::set_holds(&mut entry, Holds::Manifest);
        manifest.encode(&mut entry);
        let mut entry = self.writer.compresses().then(|| compression::compress(&entry)).flatten().unwrap_or(entry);
        self.write(id, &mut entry, true, true).map(drop)
    }

    /// Adds an entry as it is, or signed anew. False if there was one already and `replace` is not set.
    pub fn write(&self, id: Id, entry: &mut [u8], sign: bool, replace: bool) -> Result<bool> {
        if sign {
            self.writer.seal(entry, None);
        }
        let written = self.writer.backend().and_then(|backend| backend.put(id, entry, replace, NEVER));
        if let (Ok(true), Ok(header)) = (&written, format::parse_header(entry)) {
            leave_hint(&self.writer, header.name, header.key, Id::of_key(&header), NEVER);
        }
        self.on_entry("write", id, written)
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
