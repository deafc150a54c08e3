//! Tells `kilncache run` what a cache with a store does, through the file that `KILN_TALLY` names.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use serde_json::{Map, Value as Json, json};

use super::stats::Counters;
use crate::key::Key;
use crate::settings;
use crate::store::{Id, Store};
use crate::sys::files;

/// The members of a line of counts, besides `cache`. Each is what has been added since the cache's last line.
pub const FIGURES: [&str; 7] = ["compiled", "loaded", "waited", "passed_through", "saved_ns", "load_ns", "wait_ns"];

pub struct Tally {
    path: Option<PathBuf>,
    has_begun: AtomicBool,
    told: [AtomicU64; FIGURES.len()],
}

impl Tally {
    pub fn from_environment() -> Self {
        let path = settings::variable("KILN_TALLY").and_then(|path| std::path::absolute(path).ok());
        Self { path, has_begun: AtomicBool::new(false), told: Default::default() }
    }

    /// When a store is attached. A cache without one may miss millions of times, and saves no other process anything.
    pub fn begin(&self) {
        self.has_begun.store(true, Relaxed);
    }

    /// Appends a line, if there is news. Nothing waits for the process to end, since it may be killed.
    pub fn update(&self, name: &str, counters: &Counters) {
        let Some(path) = self.path.as_ref().filter(|_| self.has_begun.load(Relaxed)) else { return };
        let now = [
            counters.builds.get(),
            counters.store_hits.get(),
            counters.waits.get() + counters.peer_waits.get(),
            counters.uncacheable.get(),
            counters.saved_ns.get(),
            counters.load_ns.get(),
            counters.peer_wait_ns.get(),
        ];
        let added: Vec<_> =
            now.iter().zip(&self.told).map(|(&now, told)| now.saturating_sub(told.fetch_max(now, Relaxed))).collect();
        if added.iter().any(|&figure| figure != 0) {
            let mut line = Map::from_iter([("cache".into(), name.into())]);
            line.extend(FIGURES.iter().zip(added).map(|(&name, figure)| (name.into(), figure.into())));
            append(path, &line.into());
        }
    }

    /// Before the host sees an entry's bytes, since loading them may already kill it.
    pub fn name_entry(&self, name: &str, key: Key<'_>, (store, id): (&Store, Id)) {
        if let Some(path) = &self.path {
            let (id, store, key) = (id.to_string(), store.to_string(), key.brief().to_string());
            append(path, &json!({"cache": name, "entry": {"id": id, "store": store, "key": key}}));
        }
    }

    /// After the counters were set to zero.
    pub fn restart(&self) {
        self.told.iter().for_each(|told| told.store(0, Relaxed));
    }
}

/// In one write, so that the lines of several processes do not mix.
fn append(path: &Path, line: &Json) {
    _ = files::open_to_append(path).and_then(|mut file| file.write_all(format!("{line}\n").as_bytes()));
}
