//! Threads, signals and randomness.

/// Not zero, and different for any two threads that are running. It is one instruction, where a thread-local in a shared
/// library is a call into the loader.
#[inline]
pub fn thread_address() -> usize {
    let address: usize;
    // SAFETY: each reads the thread pointer, as the platform's ABI defines it, and has no other effect.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("mov {}, fs:0", out(reg) address, options(nostack, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("mrs {}, tpidr_el0", out(reg) address, options(nostack, nomem, preserves_flags));
        #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
        (address = libc::pthread_self() as usize);
    }
    address
}

/// Leaves `number` as it is if the kernel has no randomness yet.
pub fn randomize(number: &mut u64) {
    // SAFETY: the call writes at most the eight bytes of `number`.
    unsafe { libc::getrandom(std::ptr::from_mut(number).cast(), size_of::<u64>(), libc::GRND_NONBLOCK) };
}

/// Takes a pending one of these blocked signals, if there is one.
pub fn discard_signal(signals: &libc::sigset_t) {
    // SAFETY: the call reads the set and the time.
    unsafe { libc::sigtimedwait(signals, std::ptr::null_mut(), &libc::timespec { tv_sec: 0, tv_nsec: 0 }) };
}

#[cfg(not(target_arch = "x86_64"))]
pub fn cpu_features() -> impl Iterator<Item = String> {
    // SAFETY: the call takes no pointer.
    [libc::AT_HWCAP, libc::AT_HWCAP2].into_iter().map(|kind| format!("{:#x}", unsafe { libc::getauxval(kind) }))
}
