//! The system as loom sees it. Everything above `sys` is model-checked as shipped.

pub mod fork {
    pub fn generation() -> u32 {
        0
    }

    pub struct Uninherited<T>(T);

    impl<T> Uninherited<T> {
        pub fn open(mut open: impl FnMut() -> std::io::Result<T>) -> std::io::Result<Self> {
            open().map(Self)
        }

        pub fn get(&self) -> std::io::Result<&T> {
            Ok(&self.0)
        }
    }
}

pub mod sync {
    use std::sync::atomic::Ordering::{Release, SeqCst};
    use std::time::Duration;

    use loom::sync::MutexGuard as Guard;
    pub use loom::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64, AtomicUsize, fence};

    macro_rules! global {
        ($(#[$meta:meta])* static $name:ident: $type:ty = $value:expr;) => {
            loom::lazy_static! { static ref $name: $type = $value; }
        };
    }
    macro_rules! per_thread {
        ($($(#[$meta:meta])* static $name:ident: $type:ty = const { $value:expr };)*) => {
            loom::thread_local! { $(static $name: $type = $value;)* }
        };
    }
    pub(crate) use {global, per_thread as thread_local};

    #[derive(Default)]
    pub struct Mutex<T>(loom::sync::Mutex<T>);

    impl<T> Mutex<T> {
        pub fn new(value: T) -> Self {
            Self(loom::sync::Mutex::new(value))
        }

        pub fn lock(&self) -> Guard<'_, T> {
            self.0.lock().unwrap()
        }
    }

    /// Never times out and never wakes early, so a lost wake-up shows as a deadlock.
    #[derive(Default)]
    pub struct Event(Mutex<u32>, loom::sync::Condvar);

    impl Event {
        pub fn count(&self) -> u32 {
            *self.0.lock()
        }

        pub fn wait(&self, seen: u32, _timeout: Option<Duration>) {
            let count = self.0.lock();
            if *count == seen {
                drop(self.1.wait(count));
            }
        }

        pub fn notify_all(&self) {
            *self.0.lock() += 1;
            self.1.notify_all();
        }
    }

    /// loom gives sequential consistency to fences only, not to loads and stores.
    pub fn announce(place: &AtomicPtr<()>, pointer: *mut ()) {
        place.store(pointer, Release);
        fence(SeqCst);
    }

    pub fn light_fence() {
        fence(SeqCst);
    }

    pub fn heavy_fence() {
        fence(SeqCst);
    }

    pub fn thread_address() -> usize {
        static NEXT: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(1);
        loom::thread_local! { static ADDRESS: usize = NEXT.fetch_add(1, SeqCst); }
        ADDRESS.with(|address| *address)
    }

    pub fn has_heavy_fence() -> bool {
        true
    }
}
