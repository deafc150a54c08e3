//! When and how often each entry was used, recorded without a shared write.
//!
//! Each thread has a *lane* in each cache that it uses: its totals, and one 8-byte cell for each entry index. Only that
//! thread writes them on a hit, and the cache's writer sums them up when it needs to know.
//!
//! Time is a logical clock. A hit advances its lane's clock, from no earlier than the lane's *floor*. An insertion moves past
//! every clock, and raises every floor. That orders one thread's uses exactly, and different threads' uses up to the nearest
//! insertion. It also takes a cache line from each thread, so most insertions that replace an entry which was never hit
//! do it only for their own thread.
//!
//! A hit only notes its entry's index as the lane's *latest*, and the lane's next hit on another entry files it in the cell.
//! So the cell is fetched from memory beside that hit's entry, not after this one's, and a *run* of hits on one entry is
//! filed at once. The writer counts the latest as filed.

use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::entry::Ref;
use super::pins::Thread;
use super::segments::{AtomicPosition, Position, Segments};
use crate::sys::cold;
use crate::sys::sync::{AtomicPtr, AtomicU32, AtomicU64, thread_address};

/// A cell is the low 48 bits of a time above a 16-bit hit count, which carries when it wraps.
const COUNT_BITS: u32 = 16;
const COUNT_MASK: u64 = (1 << COUNT_BITS) - 1;

/// By index: the times that a cell's count has wrapped, in all lanes.
type Carries = Arc<Segments<AtomicU32>>;

/// A run is filed when it gets this long. The writer may count it twice at that moment, and it must fit a cell's count.
const LONGEST_RUN: u64 = 256;

const SHORTCUTS: usize = if cfg!(loom) { 1 } else { 64 };

/// Stacks lie a power of two and a guard page apart. The multiplier was searched for, to tell most such threads apart.
#[inline]
fn shortcut_number(thread_address: usize) -> usize {
    ((thread_address as u32).wrapping_mul(0x1F58D) >> 26) as usize % SHORTCUTS
}

#[repr(C, align(128))]
pub struct Lane {
    thread: Option<&'static Thread>,
    /// The time of `latest`.
    clock: AtomicU64,
    /// Set by the writer.
    floor: AtomicU64,
    latest: AtomicPosition,
    /// The hits on `latest` that are not filed yet.
    run: AtomicU64,
    hits: AtomicU64,
    /// The bits of an `f64`: a minute of hits on a slow compile saves more nanoseconds than a `u64` holds.
    saved_ns: AtomicU64,
    cells: Segments<AtomicU64>,
    carries: Carries,
}

impl Lane {
    #[inline]
    pub fn count_hit<V>(&self, entry: &Ref<V>) {
        let entry = entry.entry();
        self.hits.store(self.hits.load(Relaxed) + 1, Relaxed);
        self.saved_ns.store((f64::from_bits(self.saved_ns.load(Relaxed)) + entry.cost_ns).to_bits(), Relaxed);
        let then = self.tick();
        let (latest, run) = (self.latest.get(), self.run.load(Relaxed));
        if entry.position.get() == latest {
            // Not rare, but the shorter way: it can better afford the jump.
            cold();
            if run < LONGEST_RUN {
                return self.run.store(run + 1, Relaxed);
            }
        }
        if self.file(latest, then, run) {
            cold();
            // Read again, since keeping it would cost every hit a saved register.
            self.carry(self.latest.get());
        }
        let position = entry.position.get();
        self.run.store(1, Relaxed);
        self.latest.set(position);
        if entry.position.get() != position {
            // The entry left meanwhile, and its index may have a successor already.
            cold();
            self.latest.set(Position::NOWHERE);
        }
    }

    /// Advances the clock, and returns the time before.
    #[inline]
    fn tick(&self) -> u64 {
        let then = self.clock.load(Relaxed);
        self.clock.store(then.max(self.floor.load(Relaxed)) + 1, Relaxed);
        then
    }

    /// Records a use, with so many more hits. True if the count has wrapped, and must be carried.
    #[inline]
    fn file(&self, position: Position, time: u64, hits: u64) -> bool {
        let Some(cell) = self.cells.get(position) else {
            cold();
            return false;
        };
        let count = (cell.load(Relaxed) & COUNT_MASK) + hits;
        cell.store(time << COUNT_BITS | count & COUNT_MASK, Relaxed);
        count > COUNT_MASK
    }

    #[inline]
    fn carry(&self, position: Position) {
        if let Some(carries) = self.carries.get(position) {
            carries.fetch_add(1, Relaxed);
        }
    }

    fn file_latest(&self) {
        let latest = self.latest.take();
        if self.file(latest, self.clock.load(Relaxed), self.run.load(Relaxed)) {
            self.carry(latest);
        }
    }

    /// What the cell will hold once the latest hits are filed: the time, and a count that may have wrapped.
    fn read(&self, position: Position) -> Option<(u64, u64)> {
        let is_latest = self.latest.get() == position;
        let cell = self.cells.get(position)?.load(Relaxed);
        let (time, count) = (cell >> COUNT_BITS, cell & COUNT_MASK);
        if is_latest {
            return Some((self.clock.load(Relaxed), count + self.run.load(Relaxed)));
        }
        (cell != 0).then_some((time, count))
    }
}

/// The readers' side.
#[repr(align(64))]
pub struct Usage {
    /// Copies of some of `lanes`, by a hash of their thread's address.
    shortcuts: [AtomicPtr<Lane>; SHORTCUTS],
    /// By thread number. Each points into an `Arc`, of which it owns one count.
    lanes: Segments<AtomicPtr<Lane>>,
}

impl Default for Usage {
    fn default() -> Self {
        let shortcuts = std::array::from_fn(|_| AtomicPtr::default());
        Self { shortcuts, lanes: Segments::default() }
    }
}

impl Usage {
    #[inline]
    fn shortcut(&self, thread_address: usize) -> &AtomicPtr<Lane> {
        &self.shortcuts[shortcut_number(thread_address)]
    }

    #[inline]
    fn follow(&self, lane: &AtomicPtr<Lane>) -> Option<&Lane> {
        // SAFETY: a lane is freed only when `self` is.
        unsafe { lane.load(Acquire).as_ref() }
    }

    /// The calling thread's lane, if there is a shortcut to it.
    #[inline]
    pub fn quick_lane(&self) -> Option<(&Lane, &'static Thread)> {
        let address = thread_address();
        let lane = self.follow(self.shortcut(address))?;
        // SAFETY: `lane` leaves shortcuts only to the lanes of threads.
        let thread = unsafe { lane.thread.unwrap_unchecked() };
        (thread.address() == address).then_some((lane, thread))
    }

    /// The calling thread's lane, if it has one. Leaves a shortcut to it, unless that would take another thread's.
    pub fn lane(&self) -> Option<(&Lane, &'static Thread)> {
        self.quick_lane().or_else(|| {
            let lane = self.numbered_lane(Thread::current()?.number)?;
            let thread = lane.thread?;
            let shortcut = self.shortcut(thread_address());
            let rival = self.follow(shortcut).and_then(|lane| lane.thread).map(Thread::address);
            if !rival.is_some_and(|address| address != 0 && ptr::eq(self.shortcut(address), shortcut)) {
                shortcut.store(ptr::from_ref(lane).cast_mut(), Release);
            }
            Some((lane, thread))
        })
    }

    fn numbered_lane(&self, number: Position) -> Option<&Lane> {
        self.follow(self.lanes.get(number)?)
    }
}

impl Drop for Usage {
    fn drop(&mut self) {
        for lane in self.lanes.iter().map(|lane| lane.load(Acquire)).filter(|lane| !lane.is_null()) {
            // SAFETY: it came from `Arc::into_raw`, and is given back only here.
            drop(unsafe { Arc::from_raw(lane) });
        }
    }
}

/// Hits, and the build time that they saved.
#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub hits: u64,
    pub saved_ns: f64,
}

/// The writer's side.
#[derive(Default)]
pub struct UsageWriter {
    usage: Arc<Usage>,
    lanes: Vec<Arc<Lane>>,
    carries: Carries,
    /// By index: whether its last entry left unused, so that no lane has anything for it. Every lane has cells for all
    /// these indices, so that no hit has to allocate one.
    is_blank: Vec<bool>,
    /// No later insertion is earlier than this.
    time: u64,
    /// The insertions since every floor was raised.
    unannounced: usize,
    /// The sums at the last reset. A lane's totals cannot be zeroed, as its thread may be adding to them.
    baseline: Totals,
}

impl UsageWriter {
    pub fn usage(&self) -> &Arc<Usage> {
        &self.usage
    }

    /// Threads without a number share lane 0, which the writer's lock then guards.
    fn lane_number() -> Position {
        Thread::current().map_or(Position::new(0), |thread| thread.number)
    }

    /// The calling thread's lane.
    fn lane(&mut self) -> &Lane {
        let number = Self::lane_number();
        if self.usage.numbered_lane(number).is_none() {
            let [clock, floor, run, hits, saved_ns] = [0, self.now(), 0, 0, 0].map(AtomicU64::new);
            let (thread, latest, cells) = (Thread::current(), AtomicPosition::nowhere(), Segments::default());
            let carries = self.carries.clone();
            let lane = Arc::new(Lane { thread, clock, floor, latest, run, hits, saved_ns, cells, carries });
            lane.cells.reserve(self.is_blank.len() as u32);
            self.lanes.push(Arc::clone(&lane));
            self.usage.lanes.get_or_make(number).store(Arc::into_raw(lane).cast_mut(), Release);
            self.usage.lane();
        }
        self.usage.numbered_lane(number).expect("it was just made")
    }

    pub fn count_hit<V>(&mut self, entry: &Ref<V>) {
        self.lane().count_hit(entry);
    }

    /// Marks the entry as just used, without a hit.
    pub fn touch<V>(&mut self, entry: &Ref<V>) {
        let lane = self.lane();
        lane.file_latest();
        lane.tick();
        lane.file(entry.entry().position.get(), lane.clock.load(Relaxed), 0);
    }

    pub fn lanes(&self) -> usize {
        self.lanes.len()
    }

    /// Notes that the entry at `index` has left.
    pub fn vacate(&mut self, index: u32, was_used: bool) {
        self.is_blank[index as usize] = !was_used;
    }

    fn is_blank(&self, index: u32) -> bool {
        self.is_blank.get(index as usize) == Some(&true)
    }

    /// Whether a lane has yet to file a hit at the vacant `index`, which a new entry there would inherit.
    pub fn is_awaited(&self, index: u32) -> bool {
        !self.is_blank(index) && self.lanes.iter().any(|lane| lane.latest.get() == Position::new(index))
    }

    /// Readies `index` for a new entry, and returns a time later than every use so far. Other threads may be left out of
    /// that for `most_unannounced` insertions in a row.
    #[inline]
    pub fn insert(&mut self, index: u32, most_unannounced: usize) -> u64 {
        let is_blank = self.is_blank(index);
        if !is_blank {
            self.wipe(index);
        }
        if is_blank && self.unannounced < most_unannounced {
            let own = self.usage.numbered_lane(Self::lane_number());
            self.time = self.time.max(own.map_or(0, |lane| lane.clock.load(Relaxed))) + 1;
            own.inspect(|lane| lane.floor.store(self.time, Relaxed));
            self.unannounced += 1;
        } else {
            self.announce();
        }
        self.time
    }

    /// Moves past every use so far, and makes every later use later still.
    pub fn announce(&mut self) {
        (self.time, self.unannounced) = (self.now() + 1, 0);
        self.lanes.iter().for_each(|lane| lane.floor.store(self.time, Relaxed));
    }

    /// Gives every lane an empty cell for `index`.
    fn wipe(&mut self, index: u32) {
        if index as usize >= self.is_blank.len() {
            self.is_blank.resize(index as usize + 1, false);
            self.carries.reserve(index + 1);
            self.lanes.iter().for_each(|lane| lane.cells.reserve(index + 1));
        }
        let position = Position::new(index);
        // Read first, so that pages which a lane's thread never wrote stay unmapped.
        for cell in self.cells(position).filter(|cell| cell.load(Relaxed) != 0) {
            cell.store(0, Relaxed);
            self.forget_carries(position);
        }
    }

    fn cells(&self, position: Position) -> impl Iterator<Item = &AtomicU64> {
        self.lanes.iter().filter_map(move |lane| lane.cells.get(position))
    }

    fn forget_carries(&self, position: Position) {
        if let Some(carries) = self.carries.get(position).filter(|carries| carries.load(Relaxed) != 0) {
            carries.store(0, Relaxed);
        }
    }

    /// The time and the count of each lane that has used `index`.
    fn uses(&self, index: u32) -> impl Iterator<Item = (u64, u64)> {
        let position = Position::new(index);
        self.lanes.iter().filter_map(move |lane| lane.read(position))
    }

    /// The time of the last use of `index`, given that of an earlier use. The clock supplies a cell's high bits.
    pub fn last_use(&self, index: u32, known: u64) -> u64 {
        let mut uses = self.uses(index).peekable();
        if uses.peek().is_none() {
            return known;
        }
        let now = self.now();
        // Hits on other threads go on after the clock is read.
        let horizon = now + (1 << 32);
        let age = |time: u64| horizon.wrapping_sub(time) << COUNT_BITS >> COUNT_BITS;
        uses.map(|(time, _)| horizon.saturating_sub(age(time)).min(now)).fold(known, u64::max)
    }

    fn now(&self) -> u64 {
        self.lanes.iter().map(|lane| lane.clock.load(Relaxed)).fold(self.time, u64::max)
    }

    /// Makes the next insertion or announcement later than `time`.
    pub fn advance_to(&mut self, time: u64) {
        self.time = self.time.max(time);
    }

    /// May be off by a run, or by a carry, for each thread that is in the middle of a hit.
    pub fn hits_of(&self, index: u32) -> u64 {
        let carries = self.carries.get(Position::new(index)).map_or(0, |carries| carries.load(Relaxed));
        (u64::from(carries) << COUNT_BITS) + self.uses(index).map(|(_, count)| count).sum::<u64>()
    }

    fn sums(&self) -> Totals {
        Totals {
            hits: self.lanes.iter().map(|lane| lane.hits.load(Relaxed)).sum(),
            saved_ns: self.lanes.iter().map(|lane| f64::from_bits(lane.saved_ns.load(Relaxed))).sum(),
        }
    }

    pub fn totals(&self) -> Totals {
        let sums = self.sums();
        Totals { hits: sums.hits - self.baseline.hits, saved_ns: sums.saved_ns - self.baseline.saved_ns }
    }

    /// Zeroes the totals, and the hits of `indices`. A hit that races with this may undo it for one thread's share of one
    /// entry.
    pub fn reset(&mut self, indices: impl Iterator<Item = u32>) {
        self.baseline = self.sums();
        self.lanes.iter().for_each(|lane| lane.file_latest());
        for position in indices.map(Position::new) {
            for cell in self.cells(position).filter(|cell| cell.load(Relaxed) & COUNT_MASK != 0) {
                cell.fetch_and(!COUNT_MASK, Relaxed);
            }
            self.forget_carries(position);
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use std::collections::BTreeSet;

    use super::shortcut_number;

    #[test]
    fn forty_threads_with_stacks_of_a_usual_size_have_a_shortcut_each() {
        for stride in (17..=26).map(|power| (1 << power) + 4096) {
            for first in (0..100).map(|run| 0x7f00_0000_06c0 + run * 7919 * 4096) {
                let numbers: BTreeSet<_> = (0..40).map(|thread| shortcut_number(first - thread * stride)).collect();
                assert_eq!(numbers.len(), 40, "{stride} bytes apart from {first:#x}");
            }
        }
    }
}
