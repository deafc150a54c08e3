//! What a cache with a store does, appended to the file that `KILN_RECORD` or `KILN_TALLY` names. docs/format.md has the lines.
//!
//! Nothing waits for the process to end, since it may be killed.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value as Json, json};

use crate::deadline::nanoseconds;
use crate::key::Key;
use crate::settings;
use crate::store::Scope;
use crate::sys::{files, process};

pub struct Record {
    path: Arc<Path>,
    /// Whether a compile comes with its explanation, which takes time.
    pub has_reasons: bool,
}

impl Record {
    pub fn from_environment() -> Option<Self> {
        let path = |name| Some(PathBuf::from(settings::text_variable(&[name])?));
        let (path, has_reasons) =
            path("KILN_RECORD").map(|path| (path, true)).or(path("KILN_TALLY").zip(Some(false)))?;
        Some(Self { path: std::path::absolute(path).ok()?.into(), has_reasons })
    }

    /// Something that starts now. It is written as `event` when it is dropped.
    pub fn begin(&self, event: &'static str, scope: &Scope, key: Key<'_>) -> Span {
        let id = key.is_storable().then(|| scope.id_of(key).to_string());
        let (host, pid, start_ns) = (process::host_name(), std::process::id(), process::unix_time_ns());
        let entry = json!({"host": host, "pid": pid, "start_ns": start_ns, "key": key.brief(), "key_id": id});
        Span { path: Arc::clone(&self.path), cache: scope.name.clone(), event, entry }
    }
}

pub struct Span {
    path: Arc<Path>,
    cache: String,
    pub event: &'static str,
    entry: Json,
}

impl Span {
    pub fn set(&mut self, name: &str, value: impl Into<Json>) {
        self.entry[name] = value.into();
    }

    pub fn backdate(&mut self, by: Duration) {
        self.set("start_ns", process::unix_time_ns().saturating_sub(nanoseconds(by)));
    }

    /// In one write, so that the lines of several processes do not mix.
    pub fn write(&self, event: &str) {
        let line = json!({"cache": self.cache, event: 1, "entry": self.entry});
        _ = files::open_to_append(&self.path).and_then(|mut file| file.write_all(format!("{line}\n").as_bytes()));
    }
}

impl Drop for Span {
    fn drop(&mut self) {
        let start_ns = self.entry["start_ns"].as_u64().unwrap_or(0);
        self.set("ns", process::unix_time_ns().saturating_sub(start_ns));
        self.write(self.event);
    }
}
