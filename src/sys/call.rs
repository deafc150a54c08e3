//! Calls of the C library.

/// Makes a call of the C library, again if a signal interrupts it.
pub fn checked<T: Default + PartialOrd>(mut call: impl FnMut() -> T) -> std::io::Result<T> {
    loop {
        let result = call();
        if result >= T::default() {
            return Ok(result);
        }
        let error = std::io::Error::last_os_error();
        if error.kind() != std::io::ErrorKind::Interrupted {
            return Err(error);
        }
    }
}

/// The start and the size of the whole pages within a range. A page may be 4, 16 or 64 KiB.
pub fn whole_pages(start: *const u8, size: usize) -> (*mut libc::c_void, usize) {
    // SAFETY: the call takes no pointer.
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    let skipped = start.addr().next_multiple_of(page) - start.addr();
    (start.wrapping_add(skipped).cast_mut().cast(), size.saturating_sub(skipped) / page * page)
}
