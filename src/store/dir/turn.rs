//! Whose turn it is to change a directory: a lock on the byte of the file `usage` that the file's first word names.
//!
//! A writer can stop in the middle of its turn, and its lock then stays. The others pass it over by naming the next
//! byte. So they wait for it once between them, and go on taking turns.

use std::io;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use crate::deadline::Deadline;
use crate::sys::files;
use crate::sys::locks::LockFile;

const LONGEST_TURN: Duration = Duration::from_secs(1);
const MOST_PASSED_OVER: usize = 8;
/// No turn names it, so only a lock on the whole file covers it.
const UNUSED_BYTE: u64 = 1 << 32;

/// The first two words of the file, each zero if the file ends before it.
#[derive(Clone, Copy, PartialEq)]
pub struct Head {
    turn: u32,
    /// Of the tally that follows.
    pub checksum: u64,
}

impl Head {
    pub const CHECKSUM_AT: u64 = 8;

    pub fn read(file: &LockFile) -> Self {
        let mut words = [[0; 8]; 2];
        let read = |bytes: &mut [u8]| file.file().and_then(|file| file.read_exact_at(bytes, 0)).is_ok();
        if !read(words.as_flattened_mut()) {
            words = [[0; 8]; 2];
            read(&mut words[0]);
        }
        let [turn, checksum] = words.map(u64::from_le_bytes);
        Self { turn: turn as u32, checksum }
    }
}

/// The file, and its lock if that could be had.
pub struct Turn {
    pub file: LockFile,
    locked: Option<u32>,
}

impl Turn {
    /// Without `waits`, only tries.
    pub fn take(file: LockFile, waits: bool, deadline: Deadline<'_>) -> io::Result<Self> {
        let mut locked = lock(&file, if waits { LONGEST_TURN } else { Duration::ZERO }, deadline)?;
        for _ in 0..MOST_PASSED_OVER {
            match locked {
                Err(stuck) if waits && pass_over(&file, stuck) => locked = lock(&file, LONGEST_TURN, deadline)?,
                _ => break,
            }
        }
        Ok(Self { file, locked: locked.ok() })
    }

    /// The holder could not be passed over, as when another program locks the whole file.
    pub fn is_denied(&self) -> bool {
        self.locked.is_none()
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        if let Some(byte) = self.locked {
            self.file.unlock(byte.into());
        }
    }
}

/// False if that cannot help.
fn pass_over(file: &LockFile, stuck: u32) -> bool {
    let next = u64::from(stuck.wrapping_add(1)).to_le_bytes();
    !file.is_locked(UNUSED_BYTE).unwrap_or(true)
        && files::check_size_limit(next.len()).and_then(|()| file.file()?.write_all_at(&next, 0)).is_ok()
}

/// Returns the byte that it locked, or else the one that stayed locked. Succeeds where there are no locks.
///
/// The lock is not fair, so `limit` runs out only while the file stays the same: a busy store is not a stuck one.
fn lock(file: &LockFile, limit: Duration, deadline: Deadline<'_>) -> io::Result<Result<u32, u32>> {
    let (mut seen, mut since) = (Head::read(file), Instant::now());
    loop {
        let is_locked = file.try_lock(seen.turn.into()).unwrap_or(true);
        let head = Head::read(file);
        if is_locked && head.turn == seen.turn {
            return Ok(Ok(seen.turn));
        } else if is_locked {
            file.unlock(seen.turn.into());
        }
        if head != seen {
            (seen, since) = (head, Instant::now());
        } else if since.elapsed() >= limit {
            return Ok(Err(seen.turn));
        }
        deadline
            .sleep((since.elapsed() / 4).clamp(Duration::from_micros(50), Duration::from_millis(2)))
            .map_err(io::Error::other)?;
    }
}
