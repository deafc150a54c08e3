//! The file `usage`: how many entries and bytes each shard holds, so that a writer need not count them.
//!
//! It is only a hint. Every scan of a shard corrects it, and one that is missing or damaged is counted anew.

use std::io;
use std::os::unix::fs::FileExt;

use twox_hash::XxHash3_64;

use super::layout::Layout;
use super::turn::{Head, Turn};
use crate::store::backend::Listed;
use crate::sys::files;
use crate::sys::locks::LockFile;

/// After the turn: a word for the checksum, one for the cursor, two for the budget, and two for each shard.
const SIZE: usize = 8 * (4 + 2 * 256);

#[derive(Clone, Copy, Default)]
pub struct Amount {
    pub entries: u64,
    pub bytes: u64,
}

impl Amount {
    pub fn of_entry(bytes: u64) -> Self {
        Self { entries: 1, bytes }
    }

    pub fn plus(self, other: Self) -> Self {
        Self { entries: self.entries.saturating_add(other.entries), bytes: self.bytes.saturating_add(other.bytes) }
    }

    pub fn minus(self, other: Self) -> Self {
        Self { entries: self.entries.saturating_sub(other.entries), bytes: self.bytes.saturating_sub(other.bytes) }
    }

    pub fn at_least(self, other: Self) -> Self {
        Self { entries: self.entries.max(other.entries), bytes: self.bytes.max(other.bytes) }
    }

    pub fn exceeds(self, limit: Self) -> bool {
        self.entries > limit.entries || self.bytes > limit.bytes
    }
}

/// Opens the tally's file. If the name `usage` is taken by something of the user's, the tally goes by another.
pub fn open(layout: &Layout) -> io::Result<LockFile> {
    const WHOLE: u64 = Head::CHECKSUM_AT + SIZE as u64;
    // Ours is empty, or holds a turn alone, or a page of the tally or all of it. After the turn come four zeros.
    let is_ours = |file: &LockFile| {
        let (file, mut start) = (file.file()?, [0; 8]);
        io::Result::Ok(match file.metadata()?.len() {
            0 => true,
            8 | 4096 | WHOLE => file.read_exact_at(&mut start, 0).map(|()| start[4..] == [0; 4])?,
            _ => false,
        })
    };
    if layout.root.join("usage").symlink_metadata().map_or(true, |found| found.is_file() && found.len() <= WHOLE) {
        let file = layout.lock_file("usage")?;
        if is_ours(&file)? {
            return Ok(file);
        }
    }
    layout.lock_file("usage.kilncache")
}

/// The tally, during one writer's turn.
pub struct Tally<'a> {
    pub layout: &'a Layout,
    turn: Turn,
    /// What the file had when it was read.
    checksum: u64,
    /// The shard at which the next search for old entries starts.
    pub cursor: u8,
    /// The limits that a writer was last given, each 0 if there was none.
    pub last_given: Amount,
    pub shards: [Amount; 256],
}

impl<'a> Tally<'a> {
    pub fn read(layout: &'a Layout, turn: Turn) -> Self {
        let mut bytes = [0; SIZE];
        let is_whole = turn.file.file().and_then(|file| file.read_exact_at(&mut bytes, Head::CHECKSUM_AT)).is_ok();
        let word = |index: usize| u64::from_le_bytes(bytes.as_chunks().0[index]);
        let amount = |index: usize| Amount { entries: word(2 + 2 * index), bytes: word(3 + 2 * index) };
        let shards = std::array::from_fn(|shard| amount(1 + shard));
        let mut tally = Self { layout, turn, checksum: word(0), cursor: word(1) as u8, last_given: amount(0), shards };
        if !is_whole || XxHash3_64::oneshot(&bytes[8..]) != tally.checksum {
            (tally.checksum, tally.last_given) = (Head::read(&tally.turn.file).checksum, Amount::default());
            (0..=u8::MAX).for_each(|shard| _ = tally.recount(shard));
        }
        tally
    }

    /// Once a turn. If this fails, the next writer finds the tally short or stale, and scans put it right.
    pub fn write(&self) {
        let counts =
            [&self.last_given].into_iter().chain(&self.shards).flat_map(|amount| [amount.entries, amount.bytes]);
        let mut bytes = Vec::with_capacity(SIZE);
        [0, self.cursor.into()].into_iter().chain(counts).for_each(|word: u64| bytes.extend(word.to_le_bytes()));
        let checksum = XxHash3_64::oneshot(&bytes[8..]);
        bytes[..8].copy_from_slice(&checksum.to_le_bytes());
        let file = &self.turn.file;
        // A writer that was passed over must not undo what the others have counted since.
        if Head::read(file).checksum == self.checksum {
            _ = files::check_size_limit(Head::CHECKSUM_AT as usize + SIZE)
                .and_then(|()| file.file()?.write_all_at(&bytes, Head::CHECKSUM_AT));
        }
    }

    pub fn total(&self) -> Amount {
        self.shards.iter().copied().fold(Amount::default(), Amount::plus)
    }

    pub fn change(&mut self, shard: u8, change: impl FnOnce(Amount) -> Amount) {
        let amount = &mut self.shards[usize::from(shard)];
        *amount = change(*amount);
    }

    /// Scans a shard, and returns its entries.
    pub fn recount(&mut self, shard: u8) -> io::Result<Vec<Listed>> {
        let entries = self.layout.scan(shard, None, true)?;
        self.change(shard, |_| {
            entries.iter().fold(Amount::default(), |sum, entry| sum.plus(Amount::of_entry(entry.size)))
        });
        Ok(entries)
    }
}
