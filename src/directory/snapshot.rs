//! What a folder held when a cache took it, and whether it still does.

use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::fs::{AtFlags, Stat, Timespec, Timestamps, UTIME_OMIT, statat, utimensat};
use twox_hash::XxHash3_64;

use super::listing::{Item, Kind, Listing, MAX_ITEMS};

/// Python adds this to each folder that it imports from, and checks its content against the sources.
const BYTECODE: &CStr = c"__pycache__";
/// The longest tick of a file system's clock.
const TICK: Duration = Duration::from_secs(2);

pub struct Snapshot {
    pub listing: Listing,
    /// The root's, and then each item's.
    stamps: Vec<u64>,
}

impl Snapshot {
    pub fn take(root: &File) -> io::Result<Self> {
        let (listing, mut stamps) = (Listing::of(root, MAX_ITEMS)?, Vec::new());
        // All are backdated first, since two names may lead to one file.
        listing.visit(root, |folder, name, _| backdate(folder, name))?;
        listing.visit(root, |folder, name, _| stamp(folder, name).map(|stamp| stamps.push(stamp)))?;
        Ok(Self { listing, stamps })
    }

    /// Whether nothing was written, removed, replaced or added. That takes one system call for each item.
    pub fn holds(&self, root: &File) -> bool {
        let (mut stamps, mut was_folder_written) = (self.stamps.iter(), false);
        let compared = self.listing.visit(root, |folder, name, kind| {
            let is_same = stamps.next() == Some(&stamp(folder, name)?);
            was_folder_written |= !is_same;
            if is_same || kind == Some(Kind::Folder) { Ok(()) } else { Err(io::ErrorKind::Other.into()) }
        });
        let has_same_names = || {
            let now = Listing::of(root, MAX_ITEMS);
            now.is_ok_and(|now| names(&now).eq(names(&self.listing)))
        };
        compared.is_ok() && (!was_folder_written || has_same_names())
    }

    pub fn has_lost_anything(&self, root: &File) -> bool {
        self.listing.visit(root, |folder, name, _| stamp(folder, name).map(drop)).is_err()
    }
}

/// The depth and name of each item outside Python's bytecode.
fn names(listing: &Listing) -> impl Iterator<Item = (u8, &CStr)> {
    let mut bytecode = None;
    let counts = move |item: &&Item| {
        bytecode = bytecode.filter(|&depth| item.depth > depth).or((*item.name == *BYTECODE).then_some(item.depth));
        bytecode.is_none()
    };
    listing.0.iter().filter(counts).map(|item| (item.depth, &*item.name))
}

/// A write in the same tick as the last one would leave the times as they are. Setting the last one back by a nanosecond
/// tells the two apart, without a wait for the next tick.
#[allow(clippy::unnecessary_cast)] // The types of `Stat` differ between systems.
fn backdate(folder: &File, name: &CStr) -> io::Result<()> {
    let status = statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)?;
    let written = Duration::new(status.st_mtime.max(1) as u64, status.st_mtime_nsec as u32);
    if SystemTime::now().duration_since(UNIX_EPOCH).is_ok_and(|now| now.abs_diff(written) <= TICK) {
        let earlier = written - Duration::from_nanos(1);
        let times = Timestamps {
            last_access: Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT },
            last_modification: Timespec { tv_sec: earlier.as_secs() as _, tv_nsec: earlier.subsec_nanos() as _ },
        };
        // It fails for another user's file, whose stamp then misses only such a write.
        _ = utimensat(folder, name, &times, AtFlags::SYMLINK_NOFOLLOW);
    }
    Ok(())
}

/// A link has the stamp of what it leads to, if anything.
#[allow(clippy::unnecessary_cast)]
fn stamp(folder: &File, name: &CStr) -> io::Result<u64> {
    let Stat { st_ino, st_mode, st_size, st_mtime, st_mtime_nsec, st_ctime, st_ctime_nsec, .. } =
        statat(folder, name, AtFlags::empty()).or_else(|_| statat(folder, name, AtFlags::SYMLINK_NOFOLLOW))?;
    let fields = [
        [st_ino as u64, st_mode as u64, st_size as u64, 0],
        [st_mtime as u64, st_mtime_nsec as u64, st_ctime as u64, st_ctime_nsec as u64],
    ];
    Ok(XxHash3_64::oneshot(fields.map(|half| half.map(u64::to_le_bytes)).as_flattened().as_flattened()))
}
