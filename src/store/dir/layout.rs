//! Where things lie in a directory store, and how they are found and made.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::access::Access;
use crate::store::backend::Listed;
use crate::store::id::{Id, is_hex};
use crate::sys::descriptors::above_standard_streams;
use crate::sys::locks::LockFile;
use crate::sys::{files, process};

/// No write takes this long, even when clocks disagree by some minutes.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);

#[derive(Clone)]
pub struct Layout {
    pub root: PathBuf,
    pub is_shared: bool,
}

/// `None` for a file that is not there.
pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

impl Layout {
    fn shard(&self, shard: u8) -> PathBuf {
        self.root.join(format!("{shard:02x}"))
    }

    pub fn entry(&self, id: Id) -> PathBuf {
        self.root.join(id.path())
    }

    /// Named at random, since containers on one mount may have the same process id.
    pub fn temporary(&self, id: Id) -> PathBuf {
        self.entry(id).with_extension(format!("{:016x}.tmp", process::random()))
    }

    /// Runs `attempt` on a file of the store; `None` if it is not there.
    ///
    /// An NFS client remembers for up to a minute that a name was absent, or led to a file that has since been replaced.
    /// Opening the directories above it makes the client ask the server again.
    pub fn look<T>(&self, path: &Path, attempt: impl Fn(&Path) -> io::Result<T>) -> io::Result<Option<T>> {
        match attempt(path) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::StaleNetworkFileHandle) => {
                let shard = path.parent().filter(|&parent| parent != self.root);
                [&*self.root].into_iter().chain(shard).for_each(|directory| _ = files::open_directory(directory));
                if_present(attempt(path))
            }
            result => result.map(Some),
        }
    }

    fn access(&self, path: &Path) -> Access {
        Access::to(path, &self.root, self.is_shared)
    }

    /// Makes a thing that others will use under another name first: nobody, not even after a crash, may find it before
    /// it has its owner and mode.
    fn make_whole<T>(&self, path: &Path, make: impl Fn(&Path) -> io::Result<T>) -> io::Result<T> {
        if self.access(path) == Access::default() {
            return make(path);
        }
        let mut draft = path.as_os_str().to_owned();
        draft.push(format!(".{:016x}.tmp", process::random()));
        let made = make(draft.as_ref())?;
        let Err(error) = files::rename_unless_present(draft.as_ref(), path) else { return Ok(made) };
        drop(made);
        _ = fs::remove_file(&draft).or_else(|_| fs::remove_dir(&draft));
        if error.kind() == ErrorKind::Unsupported { make(path) } else { Err(error) }
    }

    /// Makes a directory and its parents, beside any number of processes that do the same.
    pub fn make_directory(&self, path: &Path) -> io::Result<()> {
        let make = || {
            self.make_whole(path, |draft| {
                let access = self.access(path);
                DirBuilder::new().mode(access.first_mode()).create(draft)?;
                _ = files::open_directory(draft).map(|made| access.grant(&made, 0o7777));
                Ok(())
            })
        };
        let made = match (if path.is_dir() { Ok(()) } else { make() }, path.parent()) {
            (Err(error), Some(parent)) if error.kind() == ErrorKind::NotFound => {
                self.make_directory(parent).and_then(|()| make())
            }
            (made, _) => made,
        };
        made.or_else(
            |error| if error.kind() == ErrorKind::AlreadyExists || path.is_dir() { Ok(()) } else { Err(error) },
        )
    }

    /// Makes a file that must not exist, and its directory if that is missing.
    pub fn create(&self, path: &Path) -> io::Result<File> {
        let create = || OpenOptions::new().read(true).write(true).create_new(true).mode(0o600).open(path);
        let file = match if_present(create())? {
            Some(file) => file,
            None => self.make_directory(path.parent().unwrap_or(&self.root)).and_then(|()| create())?,
        };
        self.access(path).grant(&file, 0o666);
        above_standard_streams(file)
    }

    /// Opens one of the store's own files, and makes it if need be.
    pub fn lock_file(&self, name: &str) -> io::Result<LockFile> {
        let path = self.root.join(name);
        let create = || self.make_whole(&path, |path| self.create(path));
        LockFile::open(|| match if_present(files::open_to_update(&path))?.map_or_else(create, Ok) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                self.look(&path, files::open_to_update)?.ok_or(error)
            }
            opened => opened,
        })
    }

    pub fn hint(&self, name: Id) -> PathBuf {
        self.shard(name.shard()).join(format!("{name}.hint"))
    }

    pub fn read_hint(&self, name: Id) -> io::Result<Option<Id>> {
        let (file, mut hint) = (if_present(files::open_to_read(&self.hint(name)))?, Vec::new());
        file.map_or(Ok(()), |file| files::read_up_to(&file, &mut hint, 64))?;
        Ok(Id::from_hint(&hint))
    }

    /// The entries of a shard, or those with one `Id::key`. With `sweep`, removes the temporary files of writers that
    /// died long ago, and the hints whose entries are gone.
    pub fn scan(&self, shard: u8, key: Option<u128>, sweep: bool) -> io::Result<Vec<Listed>> {
        let mut entries = Vec::new();
        for file in if_present(fs::read_dir(self.shard(shard)))?.into_iter().flatten() {
            let file = file?;
            let name = file.file_name();
            let Some((stem, extension)) = name.to_str().and_then(|name| name.split_once('.')) else { continue };
            let is_wanted = |id: &Id| id.shard() == shard && key.is_none_or(|key| key == id.key);
            let Some(id) = Id::parse(stem).filter(is_wanted) else { continue };
            let Some(found) = file.metadata().ok().filter(|found| !found.is_dir()) else { continue };
            let used = found.modified().ok();
            if extension == "kiln" {
                entries.push(Listed { id, size: found.len(), used });
            } else if sweep && used.is_some_and(|used| used < SystemTime::now() - ABANDONED_AFTER) {
                let is_temporary = extension.strip_suffix(".tmp").is_some_and(|random| is_hex(random, 16));
                let is_stale = || self.read_hint(id).is_ok_and(|entry| entry.is_none_or(|it| !self.entry(it).exists()));
                if is_temporary || extension == "hint" && is_stale() {
                    _ = fs::remove_file(file.path());
                }
            }
        }
        Ok(entries)
    }
}
