//! The gate that makes `fork` safe at any moment.
//!
//! A thread passes the gate before it takes any lock of the library, and leaves after its last unlock. `fork` closes the
//! gate and waits until no one is inside, so the child inherits every lock open and every structure whole. Nothing slow
//! happens inside: no host code, no I/O and no waiting for a build.

use std::cell::Cell;
use std::io;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::sync::PoisonError;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};

use super::descriptors::{Descriptor, Identity, Kept};
use super::os::futex;

const CLOSED: u32 = 1 << 31;

/// `CLOSED`, plus the number of threads inside.
static GATE: AtomicU32 = AtomicU32::new(0);
static GENERATION: AtomicU32 = AtomicU32::new(0);
static FORKS: AtomicU32 = AtomicU32::new(0);
static CLOSED_IN_CHILD: Mutex<Vec<Identity>> = Mutex::new(Vec::new());
static HANDLERS_INSTALLED: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// Passes held by this thread. Only the first counts in `GATE`, so nested locks never wait at a closed gate.
    static PASSES: Cell<u32> = const { Cell::new(0) };
    /// How many times `before_fork` has run for the fork that this thread is in.
    static FORKING: Cell<u32> = const { Cell::new(0) };
}

/// Differs between a process and every one of its ancestors.
pub fn generation() -> u32 {
    GENERATION.load(Relaxed)
}

/// Holds off `fork` while it lives.
struct Pass(PhantomData<*const ()>);

impl Pass {
    fn new() -> Self {
        if PASSES.replace(PASSES.get() + 1) == 0 {
            install_handlers();
            while GATE.fetch_add(1, Acquire) & CLOSED != 0 {
                leave();
                wait_until(|gate| gate & CLOSED == 0);
            }
        }
        Self(PhantomData)
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        if PASSES.replace(PASSES.get() - 1) == 1 {
            leave();
        }
    }
}

/// A lock that is never held across `fork`. Hold it briefly, and run no host code and no I/O under it.
#[derive(Default)]
pub struct Mutex<T>(std::sync::Mutex<T>);

pub struct Guard<'a, T> {
    // Dropped in this order.
    guard: std::sync::MutexGuard<'a, T>,
    _pass: Pass,
}

impl<T> Mutex<T> {
    pub const fn new(value: T) -> Self {
        Self(std::sync::Mutex::new(value))
    }

    pub fn lock(&self) -> Guard<'_, T> {
        let _pass = Pass::new();
        #[cfg(not(tsan))]
        let locked = self.0.lock();
        #[cfg(tsan)]
        let locked = super::tsan::lock(&self.0);
        Guard { guard: locked.unwrap_or_else(PoisonError::into_inner), _pass }
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.guard
    }
}

impl<T> DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.guard
    }
}

fn leave() {
    if GATE.fetch_sub(1, Release) & CLOSED != 0 {
        futex::wake_all(&GATE);
    }
}

fn wait_until(done: impl Fn(u32) -> bool) {
    loop {
        match GATE.load(Acquire) {
            gate if done(gate) => return,
            gate => futex::wait(&GATE, gate, None),
        }
    }
}

/// Racing threads may each install the handlers, which `FORKING` makes harmless. A `Once` would hang a child that was
/// forked in the middle of it.
fn install_handlers() {
    if !HANDLERS_INSTALLED.load(Acquire) {
        // SAFETY: the handlers are plain functions, and the C library drops them when this code is unloaded.
        unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
        HANDLERS_INSTALLED.store(true, Release);
    }
}

extern "C" fn before_fork() {
    if FORKING.replace(FORKING.get() + 1) > 0 {
        return;
    }
    // The extra pass lets the host's own fork handlers call the library.
    let inside = u32::from(PASSES.replace(PASSES.get() + 1) > 0);
    while GATE.fetch_or(CLOSED, AcqRel) & CLOSED != 0 {
        wait_until(|gate| gate & CLOSED == 0);
    }
    wait_until(|gate| gate == CLOSED | inside);
    FORKS.fetch_add(1, Relaxed);
}

/// True for the last of the handlers that follow one fork.
fn finish_fork() -> bool {
    let last = FORKING.replace(FORKING.get() - 1) == 1;
    if last {
        PASSES.set(PASSES.get() - 1);
    }
    last
}

extern "C" fn in_parent() {
    if finish_fork() {
        GATE.fetch_and(!CLOSED, Release);
        futex::wake_all(&GATE);
    }
}

extern "C" fn in_child() {
    if finish_fork() {
        GENERATION.fetch_add(1, Relaxed);
        // Threads that were being turned away are counted in the gate, but do not exist here.
        GATE.store(u32::from(PASSES.get() > 0), Release);
        for descriptor in CLOSED_IN_CHILD.lock().drain(..) {
            // SAFETY: its `Uninherited` neither uses nor closes it in this generation.
            unsafe { descriptor.close() };
        }
    }
}

/// A file or a socket that is closed in the child of a `fork`, where it would keep a dead parent's locks held or share
/// its connection.
pub struct Uninherited<T: Descriptor> {
    inner: ManuallyDrop<Kept<T>>,
    generation: u32,
}

impl<T: Descriptor> Uninherited<T> {
    pub fn open(mut open: impl FnMut() -> io::Result<T>) -> io::Result<Self> {
        // Opening is I/O, which must not hold off a fork. So it is done again if a child got a copy meanwhile.
        let mut tries_left = 8;
        loop {
            let forks = (Pass::new(), FORKS.load(Relaxed)).1;
            let inner = Kept::new(open()?)?;
            let mut listed = CLOSED_IN_CHILD.lock();
            tries_left -= 1;
            if FORKS.load(Relaxed) == forks || tries_left == 0 {
                listed.push(inner.identity);
                return Ok(Self { inner: ManuallyDrop::new(inner), generation: generation() });
            }
        }
    }

    /// Fails in the child of a `fork`, and once the host has closed the descriptor.
    pub fn get(&self) -> io::Result<&T> {
        if self.generation == generation() { self.inner.get() } else { Err(io::Error::from_raw_os_error(libc::EBADF)) }
    }
}

impl<T: Descriptor> Drop for Uninherited<T> {
    fn drop(&mut self) {
        if self.generation == generation() {
            CLOSED_IN_CHILD.lock().retain(|&other| other != self.inner.identity);
            // SAFETY: it is not used again.
            unsafe { ManuallyDrop::drop(&mut self.inner) };
        }
    }
}
