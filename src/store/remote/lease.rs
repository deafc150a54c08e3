//! Claims on a server. Nothing tells it that a holder has died, so a claim lapses unless a thread keeps renewing it.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crate::store::backend::{Attempt, Bid};
use crate::sys::sync::Event;
use crate::sys::{fork, process};

/// No machine's clock is ever compared with another's.
pub trait Lease: Send + Sync + 'static {
    fn take(&mut self) -> io::Result<Attempt>;

    /// False if it has passed to someone else.
    fn renew(&mut self) -> io::Result<bool>;

    /// Does nothing if it has passed to someone else.
    fn release(&mut self, is_futile: bool) -> io::Result<()>;
}

/// Tells one holder from all others.
pub fn new_token() -> String {
    format!("{:016x}{:016x}", process::random(), process::random())
}

#[derive(Default)]
struct Stop {
    is_set: AtomicBool,
    changed: Event,
}

pub struct Renewed<L: Lease> {
    term: Duration,
    generation: u32,
    /// The renewing thread has it while it is held.
    sought: Option<L>,
    held: Option<(JoinHandle<L>, Arc<Stop>)>,
    is_futile: bool,
}

impl<L: Lease> Renewed<L> {
    pub fn bid(lease: L, term: Duration) -> Box<dyn Bid> {
        Box::new(Self { term, generation: fork::generation(), sought: Some(lease), held: None, is_futile: false })
    }
}

/// Renews thrice a term. After a failure it tries ten times as often, which also moves the breaker's probe on.
fn keep(lease: &mut impl Lease, term: Duration, stop: &Stop) {
    let mut due = Instant::now() + term / 3;
    while !stop.is_set.load(SeqCst) {
        let now = Instant::now();
        match due.checked_duration_since(now) {
            Some(rest) => stop.changed.wait(0, Some(rest)),
            None => match lease.renew() {
                Ok(true) => due = now + term / 3,
                Ok(false) => return,
                Err(_) => due = Instant::now() + term / 30,
            },
        }
    }
}

impl<L: Lease> Bid for Renewed<L> {
    fn attempt(&mut self) -> io::Result<Attempt> {
        let attempt = self.sought.as_mut().map_or(Ok(Attempt::Won), L::take)?;
        if let Some(mut lease) = self.sought.take_if(|_| attempt == Attempt::Won) {
            let (term, stop) = (self.term, Arc::<Stop>::default());
            let signal = Arc::clone(&stop);
            let thread = process::spawn_without_signals("kilncache-lease", move || {
                keep(&mut lease, term, &signal);
                lease
            })?;
            self.held = Some((thread, stop));
        }
        Ok(attempt)
    }

    fn renounce(&mut self) {
        self.is_futile = true;
    }
}

impl<L: Lease> Drop for Renewed<L> {
    fn drop(&mut self) {
        let Some((thread, stop)) = self.held.take() else { return };
        if self.generation != fork::generation() {
            // The thread, and the lease, are the parent's.
            return std::mem::forget(thread);
        }
        stop.is_set.store(true, SeqCst);
        stop.changed.notify_all();
        // If this fails, the lease lapses.
        _ = thread.join().map(|mut lease| lease.release(self.is_futile));
    }
}
