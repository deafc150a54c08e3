//! A folder of files as a value.

mod archive;
mod listing;
mod temporary;
mod zip;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use self::listing::Listing;
use self::temporary::TemporaryFolder;
use crate::cache::ValueType;
use crate::error::{Error, ErrorKind, Result};
use crate::log::log;
use crate::store::Payload;
use crate::sys::pages;
use crate::text::printable;

/// A temporary folder, which is removed when this is dropped. A builder fills it, and a cache of [`DirectoryType`]
/// keeps it.
///
/// ```
/// use kilncache::{Cache, Directory, DirectoryType, Options, Request};
///
/// let cache = Cache::with_value_type(Options::default(), DirectoryType::default());
/// let kernel = cache.get_or_create("matmul", &Request::default(), || {
///     let folder = Directory::new()?;
///     std::fs::write(folder.path().join("kernel.ptx"), "machine code")?;
///     Ok::<_, Box<dyn std::error::Error>>(folder)
/// })?;
/// assert!(kernel.path().join("kernel.ptx").exists());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Directory {
    folder: TemporaryFolder,
    /// What it held when a cache first took it. `None` inside: it could not be listed.
    handed_over: OnceLock<Option<Listing>>,
}

impl Directory {
    /// Makes an empty folder in `$TMPDIR`, or else in `/tmp`.
    pub fn new() -> Result<Self> {
        DirectoryType::default().create()
    }

    /// Where it is. The path is absolute.
    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    fn list(&self) -> io::Result<Listing> {
        Listing::of(self.folder.open()?, listing::MAX_ITEMS)
    }

    fn has_lost_any_of(&self, listing: &Listing) -> bool {
        self.folder.open().and_then(|root| listing.find_in(root)).is_err()
    }

    fn pack(&self, listing: &Listing, out: &mut impl io::Write) -> io::Result<()> {
        archive::pack(listing, self.folder.open()?, out)?;
        match self.handed_over.get() {
            Some(Some(before)) if self.has_lost_any_of(before) => {
                Err(io::Error::other("files have been removed from it since it was cached"))
            }
            _ => Ok(()),
        }
    }

    fn failure(&self, cause: io::Error) -> Error {
        failure(format!("cannot pack the directory {}", self.path().display()), cause)
    }
}

/// The value type of a cache of [`Directory`] values. Start from `DirectoryType::default()`.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct DirectoryType {
    /// Where it makes folders. `None`: in `$TMPDIR`, or else in `/tmp`.
    pub parent: Option<PathBuf>,
}

impl DirectoryType {
    /// Makes an empty folder in `parent`.
    pub fn create(&self) -> Result<Directory> {
        let from_environment = || Some(std::env::temp_dir()).filter(|path| !path.as_os_str().is_empty());
        let parent = self.parent.clone().or_else(from_environment).unwrap_or("/tmp".into());
        match TemporaryFolder::new(&parent) {
            Ok(folder) => Ok(Directory { folder, handed_over: OnceLock::new() }),
            Err(cause) => Err(failure(format!("cannot make a temporary folder in {}", parent.display()), cause)),
        }
    }

    /// As `deserialize`, for a directory that is a part of a larger value.
    pub fn unpack(&self, packed: &[u8]) -> Result<Directory> {
        let directory = self.create()?;
        let unpacked = if packed.starts_with(zip::MAGIC) {
            zip::unpack(packed, directory.path())
        } else {
            directory.folder.open().and_then(|root| archive::unpack(packed, root))
        };
        unpacked.map(|()| directory).map_err(|cause| failure("cannot unpack a directory".into(), cause))
    }
}

impl ValueType<Directory> for DirectoryType {
    /// A cache weighs each value as it takes it, so this is also when the directory notes what it must go on holding.
    fn weigh(&self, directory: &Directory) -> u64 {
        if directory.handed_over.get().is_none() {
            let warn = |cause| log!(Warning, "a value is not cached: {}", directory.failure(cause));
            _ = directory.handed_over.set(directory.list().map_err(warn).ok());
        }
        directory.handed_over.get().and_then(Option::as_ref).map_or(0, Listing::weight)
    }

    fn is_serializable(&self) -> bool {
        true
    }

    fn serialize(&self, directory: &Directory, out: &mut Vec<u8>) -> Result<()> {
        let packed = directory.list().and_then(|listing| {
            pages::reserve(out, archive::size(&listing))?;
            directory.pack(&listing, out)
        });
        packed.map_err(|cause| directory.failure(cause))
    }

    fn deserialize(&self, payload: Payload) -> Result<Directory> {
        self.unpack(&payload)
    }

    fn equal(&self, cached: &Directory, fresh: &Directory) -> Result<bool> {
        let digest = |directory: &Directory| {
            let mut hasher = blake3::Hasher::new();
            let packed = directory.list().and_then(|listing| directory.pack(&listing, &mut hasher));
            packed.map(|()| hasher.finalize()).map_err(|cause| directory.failure(cause))
        };
        Ok(digest(cached)? == digest(fresh)?)
    }

    fn can_perish(&self, _: &Directory) -> bool {
        true
    }

    fn has_perished(&self, directory: &Directory) -> bool {
        let is_lost = |listing: &Option<_>| listing.as_ref().is_none_or(|listing| directory.has_lost_any_of(listing));
        directory.handed_over.get().is_some_and(is_lost)
    }
}

fn failure(what: String, cause: io::Error) -> Error {
    let kind = match cause.kind() {
        io::ErrorKind::InvalidData => ErrorKind::InvalidArgument,
        io::ErrorKind::QuotaExceeded | io::ErrorKind::OutOfMemory => ErrorKind::LimitExceeded,
        _ => ErrorKind::Io,
    };
    Error::new(kind, printable(&format!("{what}: {cause}")))
}
