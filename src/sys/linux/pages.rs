//! Advice on memory.

use crate::sys::call::whole_pages;

/// Returns the memory to the system.
///
/// # Safety
/// The caller may zero the range.
pub unsafe fn discard(start: *const u8, size: usize) {
    // SAFETY: passed on from the caller.
    unsafe { advise(start, size, libc::MADV_DONTNEED) }
}

pub fn prefer_huge<T>(memory: &[T]) {
    // SAFETY: this advice changes no content.
    unsafe { advise(memory.as_ptr().cast(), size_of_val(memory), libc::MADV_HUGEPAGE) }
}

/// Advises on the whole pages within the range, if there are any.
unsafe fn advise(start: *const u8, size: usize, advice: libc::c_int) {
    let (start, whole) = whole_pages(start, size);
    if whole > 0 {
        // SAFETY: the pages lie within the caller's range, and the caller answers for the advice.
        unsafe { libc::madvise(start, whole, advice) };
    }
}
