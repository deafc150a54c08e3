//! Fits ThreadSanitizer to Rust's prebuilt standard library, of which it misses some orderings, and to older runtimes.

use std::ffi::{c_int, c_void};
use std::sync::{Arc, LockResult, Mutex, MutexGuard, TryLockError};

/// `__tsan_memory_order_release`.
const RELEASE: c_int = 3;

unsafe extern "C" {
    fn __tsan_acquire(address: *mut c_void);
    fn __tsan_atomic64_fetch_add(address: *mut u64, amount: u64, order: c_int) -> u64;
}

/// The contended path of `Mutex::lock` is not instrumented. `try_lock` is inlined, so it is.
pub fn lock<T>(mutex: &Mutex<T>) -> LockResult<MutexGuard<'_, T>> {
    loop {
        match mutex.try_lock() {
            Ok(guard) => return Ok(guard),
            Err(TryLockError::Poisoned(error)) => return Err(error),
            Err(TryLockError::WouldBlock) => std::thread::yield_now(),
        }
    }
}

/// The thread drops its own handle, since the count of what a handle shares with it is not instrumented on its side.
pub fn spawn_detached(thread: std::thread::Builder, run: impl FnOnce() + Send + 'static) {
    let handle = Arc::new(Mutex::new(None));
    let (Ok(mut slot), own) = (lock(&handle), Arc::clone(&handle)) else { return };
    let start = move || {
        drop(lock(&own).map(|mut slot| slot.take()));
        run();
    };
    *slot = thread.spawn(start).ok();
}

/// Stands in for the runtime's hook, in this library alone. An `Arc` counts down with `Release`, and its last holder then
/// makes an acquire fence, which the sanitizer ignores. This acquires the count instead, as an instrumented `Arc` does.
#[unsafe(no_mangle)]
unsafe extern "C" fn __tsan_atomic64_fetch_sub(address: *mut u64, amount: u64, order: c_int) -> u64 {
    // SAFETY: the compiler calls this in place of an atomic subtraction at `address`.
    unsafe {
        let before = __tsan_atomic64_fetch_add(address, amount.wrapping_neg(), order);
        if order == RELEASE && before == 1 {
            __tsan_acquire(address.cast());
        }
        before
    }
}

std::arch::global_asm!(".hidden __tsan_atomic64_fetch_sub");

/// Defines a hook that the runtimes of GCC 12 and Clang 15 lack, as a call of the function that they intercept.
macro_rules! forward {
    ($hook:ident, $function:ident, $source:ty) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $hook(to: *mut c_void, from: $source, size: usize) -> *mut c_void {
            // Hidden from the compiler, which would turn the call back into one of the hook.
            let function: unsafe extern "C" fn(_, _, _) -> _ = std::hint::black_box(libc::$function as _);
            // SAFETY: the compiler calls this in place of that function.
            unsafe { function(to, from, size) }
        }

        std::arch::global_asm!(concat!(".hidden ", stringify!($hook)));
    };
}

forward!(__tsan_memcpy, memcpy, *const c_void);
forward!(__tsan_memmove, memmove, *const c_void);
forward!(__tsan_memset, memset, c_int);
