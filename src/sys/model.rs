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
    use std::cell::Cell;
    use std::ops::Deref;
    use std::sync::atomic::Ordering::{self, AcqRel, SeqCst};
    use std::time::Duration;

    use loom::sync::MutexGuard as Guard;
    use loom::sync::atomic;
    pub use loom::sync::atomic::{AtomicU32, AtomicU64, fence};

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

    // loom gives sequential consistency to fences only. So a `SeqCst` load gets a fence in front of it if a `SeqCst` store
    // came before, and the model fails if the real code weakens either of the two.
    loom::thread_local! { static HAS_STORED: Cell<bool> = Cell::new(false); }

    pub struct AtomicPtr<T>(atomic::AtomicPtr<T>);

    impl<T> Default for AtomicPtr<T> {
        fn default() -> Self {
            Self::new(std::ptr::null_mut())
        }
    }

    impl<T> AtomicPtr<T> {
        pub fn new(pointer: *mut T) -> Self {
            Self(atomic::AtomicPtr::new(pointer))
        }

        pub fn store(&self, pointer: *mut T, order: Ordering) {
            self.0.store(pointer, order);
            if order == SeqCst {
                HAS_STORED.with(|has_stored| has_stored.set(true));
            }
        }
    }

    impl<T> Deref for AtomicPtr<T> {
        type Target = atomic::AtomicPtr<T>;

        fn deref(&self) -> &Self::Target {
            &self.0
        }
    }

    #[derive(Default)]
    pub struct AtomicUsize(atomic::AtomicUsize);

    impl AtomicUsize {
        pub fn new(word: usize) -> Self {
            Self(atomic::AtomicUsize::new(word))
        }

        pub fn load(&self, order: Ordering) -> usize {
            if order == SeqCst && HAS_STORED.with(Cell::take) {
                fence(SeqCst);
            }
            self.0.load(order)
        }
    }

    impl Deref for AtomicUsize {
        type Target = atomic::AtomicUsize;

        fn deref(&self) -> &Self::Target {
            &self.0
        }
    }

    // A heavy fence interrupts each other thread either before its light fence or after it. An exchange on a word of that
    // thread's says as much, and gives two light fences no order between them.
    const THREADS: usize = 4;
    loom::lazy_static! { static ref INTERRUPTS: [AtomicU32; THREADS] = Default::default(); }
    loom::lazy_static! { static ref NUMBERED: std::sync::atomic::AtomicUsize = Default::default(); }
    loom::thread_local! { static NUMBER: usize = NUMBERED.fetch_add(1, SeqCst); }

    pub fn light_fence() {
        if has_heavy_fence() {
            INTERRUPTS[NUMBER.with(|number| *number)].swap(0, AcqRel);
        }
    }

    pub fn heavy_fence() {
        fence(SeqCst);
        if has_heavy_fence() {
            INTERRUPTS.iter().for_each(|word| _ = word.swap(0, AcqRel));
        }
    }

    pub fn thread_address() -> usize {
        static NEXT: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(1);
        loom::thread_local! { static ADDRESS: usize = NEXT.fetch_add(1, SeqCst); }
        ADDRESS.with(|address| *address)
    }

    pub fn has_heavy_fence() -> bool {
        !cfg!(feature = "posix")
    }
}
