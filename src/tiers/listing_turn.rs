//! Lets the threads of a process take turns at rewriting one manifest.
//!
//! Processes take turns by their claims. Threads do not, since nobody waits for a claim of its own process: a thread may
//! begin the next variant of a key while another is still storing the last.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use crate::deadline::Deadline;
use crate::store::{Id, Store};
use crate::sys::fork;
use crate::sys::sync::{Mutex, global};

/// After this, a writer goes on without its turn. That costs at most a build.
const PATIENCE: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_millis(1);

/// With the `fork::generation`, since a child does not have its parent's threads.
type Place = (u32, Arc<str>, Id);

global! {
    static TAKEN: Mutex<BTreeSet<Place>> = Mutex::new(BTreeSet::new());
}

pub struct ListingTurn(Place);

impl ListingTurn {
    pub fn wait(store: &Store, id: Id, deadline: Deadline<'_>) -> Option<Self> {
        let (place, deadline) = ((fork::generation(), Arc::clone(store.name()), id), deadline.within(Some(PATIENCE)));
        while !TAKEN.lock().insert(place.clone()) {
            deadline.sleep(PAUSE).ok()?;
        }
        Some(Self(place))
    }
}

impl Drop for ListingTurn {
    fn drop(&mut self) {
        TAKEN.lock().remove(&self.0);
    }
}
