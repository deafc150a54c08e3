//! Threads, signals and randomness.

/// Not zero, and different for any two threads that are running.
#[inline]
pub fn thread_address() -> usize {
    // SAFETY: the call takes no pointer.
    unsafe { libc::pthread_self() as usize }
}

/// Leaves `number` as it is if the system has no randomness.
pub fn randomize(number: &mut u64) {
    // SAFETY: the call writes at most the eight bytes of `number`.
    unsafe { libc::getentropy(std::ptr::from_mut(number).cast(), size_of::<u64>()) };
}

/// Takes the blocked `SIGPIPE` that `signals` holds, if one is pending.
pub fn discard_signal(signals: &libc::sigset_t) {
    // SAFETY: the calls use the two sets, for which zero is a valid value, and write the signal's number.
    unsafe {
        let mut pending = std::mem::zeroed();
        if libc::sigpending(&raw mut pending) == 0 && libc::sigismember(&raw const pending, libc::SIGPIPE) == 1 {
            libc::sigwait(signals, &mut 0);
        }
    }
}

#[cfg(target_arch = "aarch64")]
pub fn cpu_features() -> impl Iterator<Item = String> {
    macro_rules! detected {
        ($($name:tt)+) => { [$(std::arch::is_aarch64_feature_detected!($name).then_some($name)),+] };
    }
    let named = detected!(
        "neon" "fp16" "bf16" "i8mm" "dotprod" "fhm" "rdm" "fcma" "frintts" "jsconv" "lse" "lse2" "rcpc" "rcpc2" "crc" "aes"
        "sha2" "sha3" "sve" "sve2" "f32mm" "f64mm"
    );
    named.into_iter().flatten().map(String::from)
}
