//! A private folder that lasts as long as any process uses it.
//!
//! Each user holds a shared `flock` on the folder, and only whoever gets the exclusive lock removes it. The child of a
//! fork inherits the lock, and a killed process loses it. systemd-tmpfiles also leaves a locked folder alone.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{self, Path, PathBuf};
use std::time::Duration;

use crate::sys::descriptors::{Kept, above_standard_streams};
use crate::sys::sync::{Mutex, global};
use crate::sys::{files, process};

const PREFIX: &str = "kilncache-directory-";
/// Until then, a folder without a lock may be about to get one.
const ABANDONED_AFTER: Duration = Duration::from_secs(60);

global! {
    /// The parents that this process has searched for abandoned folders.
    static SEARCHED: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());
}

pub struct TemporaryFolder {
    path: PathBuf,
    user: u32,
    lock: Option<Kept<File>>,
}

impl TemporaryFolder {
    pub fn new(parent: &Path) -> io::Result<Self> {
        let parent = path::absolute(parent)?;
        let path = parent.join(format!("{PREFIX}{:016x}", process::random()));
        DirBuilder::new().mode(0o700).create(&path)?;
        let opened = files::open_directory(&path).and_then(|folder| {
            // Some file systems have no locks. There the folder is never taken for unused.
            _ = folder.try_lock_shared();
            Ok((folder.metadata()?.uid(), Kept::new(folder)?))
        });
        let (user, lock) = opened.inspect_err(|_| _ = fs::remove_dir(&path))?;
        if is_first_in(&parent) {
            remove_abandoned(&parent, user);
        }
        Ok(Self { path, user, lock: Some(lock) })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Once a cleaner has removed the folder, any user may make another of its name.
    pub fn open(&self) -> io::Result<File> {
        let folder = above_standard_streams(files::open_directory(&self.path)?)?;
        if folder.metadata()?.uid() == self.user { Ok(folder) } else { Err(io::ErrorKind::NotFound.into()) }
    }
}

impl Drop for TemporaryFolder {
    fn drop(&mut self) {
        self.lock = None;
        remove_unless_used(&self.path, self.user);
    }
}

fn is_first_in(parent: &Path) -> bool {
    let mut searched = SEARCHED.lock();
    let is_first = !searched.iter().any(|each| each == parent);
    searched.extend(is_first.then(|| parent.to_owned()));
    is_first
}

/// The folders of this user's processes that were killed.
fn remove_abandoned(parent: &Path, user: u32) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let age = || entry.metadata().ok()?.modified().ok()?.elapsed().ok();
        if entry.file_name().as_bytes().starts_with(PREFIX.as_bytes()) && age() > Some(ABANDONED_AFTER) {
            remove_unless_used(&entry.path(), user);
        }
    }
}

fn remove_unless_used(path: &Path, user: u32) {
    if let Ok(folder) = files::open_directory(path)
        && folder.metadata().is_ok_and(|status| status.uid() == user)
        && folder.try_lock().is_ok()
    {
        _ = fs::remove_dir_all(path);
    }
}
