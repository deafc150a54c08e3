//! Memory by the page.

use std::alloc::{self, Layout};
use std::ptr;

use super::os;

/// From this size on, memory comes straight from the kernel, so that a page costs nothing until it is written.
const MAPPED_SIZE: usize = 1 << 20;
const HUGE_PAGE: usize = 2 << 20;

/// The layout must not be empty, nor aligned to more than a page.
pub fn allocate_zeroed(layout: Layout) -> *mut u8 {
    assert!(layout.size() > 0);
    let start = if layout.size() < MAPPED_SIZE {
        // SAFETY: the layout is not empty.
        unsafe { alloc::alloc_zeroed(layout) }
    } else {
        let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: a new anonymous mapping affects no other memory.
        let start = unsafe { libc::mmap(ptr::null_mut(), layout.size(), access, flags, -1, 0) };
        if start == libc::MAP_FAILED { ptr::null_mut() } else { start.cast() }
    };
    if start.is_null() {
        alloc::handle_alloc_error(layout);
    }
    start
}

/// # Safety
/// The caller gives up what `allocate_zeroed` returned for this layout.
pub unsafe fn free(start: *mut u8, layout: Layout) {
    // SAFETY: the size decides where the memory came from, as it did then.
    unsafe {
        if layout.size() < MAPPED_SIZE {
            alloc::dealloc(start, layout);
        } else {
            libc::munmap(start.cast(), layout.size());
        }
    }
}

/// Returns the memory behind `words`, which are all 0, to the system.
pub fn discard(words: &[super::sync::AtomicUsize]) {
    if size_of_val(words) >= MAPPED_SIZE {
        // SAFETY: this only zeroes words, which anyone who shares them may do.
        unsafe { os::pages::discard(words.as_ptr().cast(), size_of_val(words)) }
    }
}

/// Asks for huge pages behind memory that is about to be filled, which saves most of its page faults and TLB misses.
pub fn prefer_huge<T>(memory: &[T]) {
    if size_of_val(memory) >= 2 * HUGE_PAGE {
        os::pages::prefer_huge(memory);
    }
}

/// Makes room in a buffer for a value. Those can be gigabytes long, so running out of memory is an error here, not the
/// end of the process.
pub fn reserve(buffer: &mut Vec<u8>, more: usize) -> std::io::Result<()> {
    if more > buffer.capacity() - buffer.len() {
        buffer.try_reserve(more)?;
        prefer_huge(buffer.spare_capacity_mut());
    }
    Ok(())
}

/// Starts to fetch a cache line. Any address will do, even one that has been freed.
#[inline]
pub fn prefetch<T>(_address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch neither faults nor changes memory.
    unsafe {
        std::arch::x86_64::_mm_prefetch(_address.cast(), std::arch::x86_64::_MM_HINT_T0);
    }
}
