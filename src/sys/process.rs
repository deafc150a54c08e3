//! This process and its surroundings.

use std::ffi::CStr;
use std::time::{SystemTime, UNIX_EPOCH};

use super::os;

/// Unlike `eprintln!`, this takes no lock that a `fork` could strand, and neither a closed stream nor a broken pipe ends
/// the process.
pub fn write_to_stderr(text: &str) {
    // SAFETY: the calls read that many bytes of `text`, and use the three sets, for which zero is a valid value.
    unsafe {
        // A standard stream survives `exec`. Anything else is a file that took the number of a closed one.
        if libc::fcntl(libc::STDERR_FILENO, libc::F_GETFD) & libc::FD_CLOEXEC != 0 {
            return;
        }
        let [mut pipe, mut before, mut pending] = std::mem::zeroed::<[libc::sigset_t; 3]>();
        libc::sigaddset(&raw mut pipe, libc::SIGPIPE);
        libc::pthread_sigmask(libc::SIG_BLOCK, &raw const pipe, &raw mut before);
        libc::sigpending(&raw mut pending);
        let written = libc::write(libc::STDERR_FILENO, text.as_ptr().cast(), text.len());
        // Takes back the signal that the write raised, unless the host had one waiting.
        if written != text.len() as isize && libc::sigismember(&raw const pending, libc::SIGPIPE) == 0 {
            os::process::discard_signal(&pipe);
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const before, std::ptr::null_mut());
    }
}

pub fn is_root() -> bool {
    // SAFETY: the call takes no pointer.
    unsafe { libc::geteuid() == 0 }
}

pub fn host_name() -> String {
    let mut name = [0u8; 256];
    // SAFETY: the call writes at most that many bytes, which leaves the last one zero.
    unsafe { libc::gethostname(name.as_mut_ptr().cast(), name.len() - 1) };
    CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned()
}

pub fn unix_time_ns() -> u64 {
    #[cfg(test)]
    if let Some(schedule) = super::schedule::Schedule::current() {
        return schedule.unix_time_ns();
    }
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_nanos() as u64)
}

/// From the kernel each time: a generator's state would be the same in the children of a `fork`.
pub fn random() -> u64 {
    #[cfg(test)]
    if let Some(schedule) = super::schedule::Schedule::current() {
        return schedule.random();
    }
    let mut number = unix_time_ns() ^ u64::from(std::process::id()).rotate_right(22);
    os::process::randomize(&mut number);
    number
}

/// From 0 up to 1.
pub fn random_fraction() -> f64 {
    (random() >> 32) as f64 / (1u64 << 32) as f64
}

/// If no thread can be started, `run` is dropped.
pub fn spawn_detached(thread: std::thread::Builder, run: impl FnOnce() + Send + 'static) {
    #[cfg(not(tsan))]
    drop(thread.spawn(run));
    #[cfg(tsan)]
    super::tsan::spawn_detached(thread, run);
}

/// Starts a thread that takes none of the signals meant for the host's own.
pub fn spawn_without_signals<T: Send + 'static>(
    name: &str,
    run: impl FnOnce() -> T + Send + 'static,
) -> std::io::Result<std::thread::JoinHandle<T>> {
    without_signals(|| std::thread::Builder::new().name(name.into()).spawn(run))
}

/// The threads that `start` starts inherit a mask that blocks every signal.
pub fn without_signals<T>(start: impl FnOnce() -> T) -> T {
    // SAFETY: the calls read and write the two sets, for which zero is a valid value.
    unsafe {
        let (mut all, mut before) = std::mem::zeroed::<(libc::sigset_t, libc::sigset_t)>();
        libc::sigfillset(&raw mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const all, &raw mut before);
        let started = start();
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const before, std::ptr::null_mut());
        started
    }
}

/// Has `handler` run when the process exits, or this library is unloaded.
pub fn at_exit(handler: extern "C" fn()) {
    // SAFETY: the C library runs the handler before it unmaps the code.
    unsafe { libc::atexit(handler) };
}

/// Sends a signal.
pub fn signal_process(id: u32, signal: i32) {
    // SAFETY: the call takes no pointer.
    unsafe { libc::kill(id as libc::pid_t, signal) };
}
