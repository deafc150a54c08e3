//! Advice on memory.

use crate::sys::call::whole_pages;

/// Returns the memory to the system, by mapping new pages in its place.
///
/// # Safety
/// The caller may zero the range, which it has mapped itself.
pub unsafe fn discard(start: *const u8, size: usize) {
    let (start, size) = whole_pages(start, size);
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
    // SAFETY: the pages lie within the caller's range.
    unsafe { libc::mmap(start, size, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0) };
}

pub fn prefer_huge<T>(_: &[T]) {}
