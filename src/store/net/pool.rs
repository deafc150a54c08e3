//! Sharing connections: among the threads of a client, and among the stores that are opened on one location.

use std::any::Any;
use std::fmt::Debug;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use crate::sys::fork;
use crate::sys::sync::Mutex;

struct Idle<T> {
    connection: T,
    generation: u32,
    since: Instant,
}

/// Idle connections, each of which one thread uses at a time.
pub struct Pool<T>(Mutex<Vec<Idle<T>>>);

impl<T> Pool<T> {
    const MOST_IDLE: usize = 16;
    /// Well under the time after which NATs and load balancers forget a connection, and tell neither end.
    const LONGEST_IDLE: Duration = Duration::from_secs(15);

    pub fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    pub fn take(&self, fits: impl Fn(&T) -> bool) -> Option<T> {
        let is_stale =
            |idle: &mut Idle<T>| idle.generation != fork::generation() || idle.since.elapsed() > Self::LONGEST_IDLE;
        let mut all = self.0.lock();
        let stale: Vec<_> = all.extract_if(.., is_stale).collect();
        let taken = all.iter().rposition(|idle| fits(&idle.connection)).map(|position| all.remove(position).connection);
        drop(all);
        drop(stale);
        taken
    }

    pub fn give_back(&self, connection: T) {
        let mut all = self.0.lock();
        all.push(Idle { connection, generation: fork::generation(), since: Instant::now() });
        let oldest = (all.len() > Self::MOST_IDLE).then(|| all.remove(0));
        drop(all);
        drop(oldest);
    }

    /// When one connection has broken, the others most likely have too.
    pub fn clear(&self) {
        let all = std::mem::take(&mut *self.0.lock());
        drop(all);
    }
}

/// The clients in use, each by a digest of its settings, which hold secrets. This keeps none of them alive.
static CLIENTS: Mutex<Vec<(blake3::Hash, Weak<dyn Any + Send + Sync>)>> = Mutex::new(Vec::new());

/// The client in use that has these `settings`, or else `new`.
pub fn share<T: Any + Send + Sync>(settings: impl Debug, new: T) -> Arc<T> {
    let (digest, new) = (blake3::hash(format!("{settings:?}").as_bytes()), Arc::new(new));
    let mut clients = CLIENTS.lock();
    clients.retain(|(_, client)| client.strong_count() > 0);
    let found = clients.iter().filter(|(other, _)| *other == digest).find_map(|(_, client)| client.upgrade());
    if found.is_none() {
        clients.push((digest, Arc::<T>::downgrade(&new)));
    }
    drop(clients);
    found.and_then(|client| client.downcast().ok()).unwrap_or(new)
}
