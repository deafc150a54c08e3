//! An array of atomics that grows while others read it, because nothing in it ever moves.

use std::alloc::Layout;
use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use crate::sys::pages;
use crate::sys::sync::{AtomicPtr, AtomicU32, AtomicU64, AtomicUsize};

/// The length of segment 0. Each further segment is twice as long as the one before.
const FIRST: usize = if cfg!(loom) { 4 } else { 64 };
const SEGMENTS: usize = if cfg!(loom) { 4 } else { 1 << (32 - OFFSET_BITS) };
const OFFSET_BITS: u32 = 27;
/// Unused elements at both ends of a segment, so that it shares no cache line with another allocation.
const MARGIN: usize = if cfg!(loom) { 0 } else { 8 };

/// # Safety
/// All-zero bytes must be the type's default value.
pub unsafe trait Zeroed: Default + Sync {}
// SAFETY: the default is 0.
unsafe impl Zeroed for AtomicU64 {}
// SAFETY: the default is 0.
unsafe impl Zeroed for AtomicU32 {}
// SAFETY: the default is 0.
unsafe impl Zeroed for AtomicUsize {}
// SAFETY: the default is null.
unsafe impl<T> Zeroed for AtomicPtr<T> {}

/// An index, split into a segment and an offset ahead of time so that a hit need not do it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Position(u32);

impl Position {
    /// Every index is below this.
    pub const LIMIT: u32 = (2 << OFFSET_BITS) - FIRST as u32;
    /// In a segment that is never made.
    pub const NOWHERE: Self = Self(u32::MAX);

    pub fn new(index: u32) -> Self {
        assert!(index < Self::LIMIT);
        let shifted = index + FIRST as u32;
        let power = shifted.ilog2();
        Self((power - FIRST.ilog2()) << OFFSET_BITS | shifted ^ (1 << power))
    }

    pub fn index(self) -> Option<u32> {
        (self != Self::NOWHERE).then(|| ((FIRST << self.segment()) - FIRST + self.offset()) as u32)
    }

    #[inline]
    fn segment(self) -> usize {
        (self.0 >> OFFSET_BITS) as usize
    }

    #[inline]
    fn offset(self) -> usize {
        (self.0 & ((1 << OFFSET_BITS) - 1)) as usize
    }
}

pub struct AtomicPosition(AtomicU32);

impl AtomicPosition {
    pub fn nowhere() -> Self {
        Self(AtomicU32::new(Position::NOWHERE.0))
    }

    #[inline]
    pub fn get(&self) -> Position {
        Position(self.0.load(Acquire))
    }

    #[inline]
    pub fn set(&self, position: Position) {
        self.0.store(position.0, Release);
    }

    pub fn take(&self) -> Position {
        Position(self.0.swap(Position::NOWHERE.0, AcqRel))
    }
}

#[derive(Default)]
pub struct Segments<T: Zeroed>([AtomicPtr<T>; SEGMENTS]);

impl<T: Zeroed> Segments<T> {
    /// `None` until the element's segment has been made.
    #[inline]
    pub fn get(&self, position: Position) -> Option<&T> {
        let start = self.0.get(position.segment())?.load(Acquire);
        // SAFETY: a position's offset is less than its segment's length, and a segment lives as long as `self`.
        (!start.is_null()).then(|| unsafe { &*start.add(MARGIN + position.offset()) })
    }

    pub fn get_or_make(&self, position: Position) -> &T {
        &self.make_segment(position.segment())[position.offset()]
    }

    #[inline]
    pub fn segment(&self, number: usize) -> Option<&[T]> {
        let start = self.0.get(number)?.load(Acquire);
        // SAFETY: that is the length it was made with, and it lives as long as `self`.
        (!start.is_null()).then(|| unsafe { std::slice::from_raw_parts(start.add(MARGIN), FIRST << number) })
    }

    /// The start of a segment that has been made. Unlike its slice, this reaches the element after the last, which stays zero.
    pub fn terminated_start(&self, number: usize) -> *mut T {
        self.0[number].load(Acquire).wrapping_add(MARGIN)
    }

    pub fn make_segment(&self, number: usize) -> &[T] {
        loop {
            if let Some(segment) = self.segment(number) {
                return segment;
            }
            let start = Self::allocate(number);
            if self.0[number].compare_exchange(ptr::null_mut(), start, AcqRel, Acquire).is_err() {
                // SAFETY: it was made just above and never shared.
                unsafe { Self::free(start, number) };
            }
        }
    }

    /// Makes every segment that holds an index below `length`, in an array that grows in no other way.
    pub fn reserve(&self, length: u32) {
        if let Some(last) = length.checked_sub(1) {
            let numbers = (0..=Position::new(last).segment()).rev();
            numbers
                .take_while(|&number| self.segment(number).is_none())
                .for_each(|number| _ = self.make_segment(number));
        }
    }

    /// The elements of every segment that has been made.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        (0..SEGMENTS).filter_map(|number| self.segment(number)).flatten()
    }

    fn layout(number: usize) -> Layout {
        Layout::array::<T>((FIRST << number) + 2 * MARGIN).expect("a segment fits the address space")
    }

    fn allocate(number: usize) -> *mut T {
        let start = pages::allocate_zeroed(Self::layout(number)).cast::<T>();
        if cfg!(loom) {
            // SAFETY: the allocation is that long. loom's atomics are not valid as zero bytes.
            (0..FIRST << number).for_each(|offset| unsafe { start.add(offset).write(T::default()) });
        }
        start
    }

    unsafe fn free(start: *mut T, number: usize) {
        // SAFETY: the caller owns this segment, which `allocate` made with this layout.
        unsafe { pages::free(start.cast(), Self::layout(number)) };
    }
}

impl<T: Zeroed> Drop for Segments<T> {
    fn drop(&mut self) {
        for (number, start) in self.0.iter().map(|start| start.load(Acquire)).enumerate() {
            if !start.is_null() {
                // SAFETY: no borrow of a segment outlives `self`.
                unsafe { Self::free(start, number) };
            }
        }
    }
}
