//! Whether a file has changed since a build began. A builder may name a file long after it read it, so only times can tell.
//!
//! The time that counts is the inode's change time, which no program can set back.

use std::collections::HashSet;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::sys::{files, process};

/// In nanoseconds since 1970.
pub type Time = i128;

const SECOND: Time = 1_000_000_000;

/// No change from here on gets an earlier time.
pub fn now() -> Time {
    files::clock_ns().into()
}

/// As [`now`], and later than every change so far. File systems tell the time in ticks, so this sleeps until the next.
pub fn next_tick() -> Time {
    let called = Time::from(process::unix_time_ns());
    // The bound is for a clock that is set back meanwhile.
    for _ in (0..100).take_while(|_| now() <= called) {
        std::thread::sleep(Duration::from_micros(500));
    }
    now()
}

/// The latest moment that a time may stand for. Some file systems count in whole seconds, or in twos.
fn latest(seconds: i64, nanoseconds: i64) -> Time {
    Time::from(seconds) * SECOND + if nanoseconds == 0 { 2 * SECOND } else { nanoseconds.into() }
}

pub fn changed_at(file: &Metadata) -> Time {
    latest(file.ctime(), file.ctime_nsec())
}

fn written_at(file: &Metadata) -> Time {
    latest(file.mtime(), file.mtime_nsec())
}

pub struct History {
    since: Time,
    /// The paths that have led to the same place all along.
    steady: HashSet<PathBuf>,
}

impl History {
    pub fn since(since: Time) -> Self {
        Self { since, steady: HashSet::new() }
    }

    /// Whether a name was added to the folder, or removed from it.
    pub fn was_written(&self, folder: &Path) -> bool {
        fs::metadata(folder.join(".")).is_ok_and(|folder| written_at(&folder) >= self.since)
    }

    /// Whether the file at this absolute path has changed, or the path may have led to another.
    pub fn has_changed(&mut self, path: &Path) -> bool {
        !fs::metadata(path).is_ok_and(|file| changed_at(&file) < self.since) || self.was_redirected(path)
    }

    /// Whether a link on the way is new, or a folder on the way was moved there. The path resolves, so it has no loop.
    fn was_redirected(&mut self, path: &Path) -> bool {
        // With a slash at its end, a link would be followed and not seen.
        let path = path.components().as_path();
        let Some(parent) = path.parent().filter(|_| self.steady.insert(path.into())) else { return false };
        let Ok(step) = fs::symlink_metadata(path) else { return true };
        let is_recent = changed_at(&step) >= self.since;
        let is_new_here = if step.is_symlink() {
            is_recent || fs::read_link(path).map_or(true, |target| self.was_redirected(&parent.join(target)))
        } else {
            // Making a file in a folder moves both of its times. Moving the folder moves one, and writes its parent.
            is_recent && changed_at(&step) != written_at(&step) && self.was_written(parent)
        };
        is_new_here || self.was_redirected(parent)
    }
}
