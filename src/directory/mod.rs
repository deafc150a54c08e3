//! A folder of files as a value.

mod archive;
mod listing;
mod snapshot;
mod temporary;
mod zip;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use self::listing::Listing;
use self::snapshot::Snapshot;
use self::temporary::TemporaryFolder;
use crate::cache::ValueType;
use crate::error::{Error, ErrorKind, Result};
use crate::log::log;
use crate::store::Payload;
use crate::sys::pages;
use crate::sys::sync::Mutex;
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
    handed_over: Mutex<HandedOver>,
}

#[derive(Clone, Default)]
struct HandedOver {
    /// What it held when a cache last took it.
    snapshot: Option<Arc<Snapshot>>,
    /// It could not be listed, or it has changed since a cache first took it. No hit may return it.
    is_spoilt: bool,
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

    fn snapshot(&self) -> Option<Arc<Snapshot>> {
        self.handed_over.lock().snapshot.clone()
    }

    fn still_holds(&self, snapshot: &Snapshot) -> bool {
        self.folder.open().is_ok_and(|root| snapshot.holds(&root))
    }

    fn has_lost_anything(&self) -> bool {
        self.snapshot().is_some_and(|before| self.folder.open().map_or(true, |root| before.has_lost_anything(&root)))
    }

    /// A later build may add to a cached folder, and hand it over under a key of its own.
    fn hand_over(&self) {
        let before = self.snapshot();
        if before.as_ref().is_some_and(|before| self.still_holds(before)) {
            return;
        }
        let warn = |cause| log!(Warning, "a value is not cached: {}", self.failure(cause));
        let take = || self.folder.open().and_then(|root| Snapshot::take(&root)).map_err(warn).ok();
        let now = (!self.has_lost_anything()).then(take).flatten().map(Arc::new);
        let mut handed_over = self.handed_over.lock();
        handed_over.is_spoilt |= before.is_some() || now.is_none();
        handed_over.snapshot = now.or(before);
    }

    fn list(&self) -> io::Result<Listing> {
        Listing::of(&self.folder.open()?, listing::MAX_ITEMS)
    }

    fn pack(&self, listing: &Listing, out: &mut impl io::Write) -> io::Result<()> {
        archive::pack(listing, self.folder.open()?, out)?;
        match self.has_lost_anything() {
            true => Err(io::Error::other("files have been removed from it since it was cached")),
            false => Ok(()),
        }
    }

    /// Packs it as it is now, for a copy.
    pub(crate) fn pack_into(&self, out: &mut Vec<u8>) -> Result<()> {
        let packed = self.list().and_then(|listing| {
            pages::reserve(out, archive::size(&listing))?;
            self.pack(&listing, out)
        });
        packed.map_err(|cause| self.failure(cause))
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
            Ok(folder) => Ok(Directory { folder, handed_over: Mutex::default() }),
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
        directory.hand_over();
        directory.snapshot().map_or(0, |snapshot| snapshot.listing.weight())
    }

    fn is_serializable(&self) -> bool {
        true
    }

    fn serialize(&self, directory: &Directory, out: &mut Vec<u8>) -> Result<()> {
        directory.pack_into(out)?;
        // Other threads get a new value before the stores do.
        match directory.snapshot().is_none_or(|snapshot| directory.still_holds(&snapshot)) {
            true => Ok(()),
            false => Err(directory.failure(io::Error::other("it has changed since it was cached"))),
        }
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
        let HandedOver { snapshot, is_spoilt } = directory.handed_over.lock().clone();
        is_spoilt || snapshot.is_some_and(|snapshot| !directory.still_holds(&snapshot))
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
