//! What became of the entries that a command read whole. The sound ones are only counted.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};

use kilncache::format::Flaw;
use kilncache::internal::Id;
use serde_json::{Value as Json, json};

use crate::catalog;

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    Flawed(Flaw),
    /// A manifest lists an entry that is gone. Eviction leaves this and the next behind, so they are no damage.
    ListsInVain,
    Unlisted,
}

impl Fault {
    pub fn is_damage(self) -> bool {
        matches!(self, Self::Flawed(flaw) if flaw != Flaw::Newer)
    }

    pub fn is_stale(self) -> bool {
        !matches!(self, Self::Flawed(_))
    }

    fn describe(self) -> String {
        match self {
            Self::Flawed(flaw) => catalog::describe(flaw),
            Self::ListsInVain => "stale: this manifest lists an entry that is gone".into(),
            Self::Unlisted => "stale: no manifest lists it".into(),
        }
    }
}

pub struct Finding {
    pub fault: Fault,
    pub version: u64,
    /// The name of the manifest that has to change with it.
    pub manifest: Option<Id>,
}

#[derive(Default)]
pub struct Outcomes {
    /// The number of sound values, and their size.
    pub sound: usize,
    pub bytes: u64,
    pub findings: BTreeMap<Id, Finding>,
}

impl Outcomes {
    pub fn add_sound(&mut self, entry: &[u8]) {
        (self.sound, self.bytes) = (self.sound + 1, self.bytes + entry.len() as u64);
    }

    pub fn add_fault(&mut self, id: Id, entry: &[u8], fault: Fault, manifest: Option<Id>) {
        self.findings.insert(id, Finding { fault, version: kilncache::format::version(entry), manifest });
    }

    pub fn count(&self, is_counted: impl Fn(Fault) -> bool) -> usize {
        self.findings.values().filter(|finding| is_counted(finding.fault)).count()
    }

    pub fn lines(&self) -> String {
        let line = |(&id, finding): (_, &Finding)| format!("{}  {}\n", catalog::short_id(id), finding.fault.describe());
        self.findings.iter().map(line).collect()
    }

    pub fn to_json(&self) -> Json {
        self.findings
            .iter()
            .map(|(id, finding)| json!({"id": id.to_string(), "flaw": finding.fault.describe()}))
            .collect()
    }
}

/// For the threads of a job.
pub fn lock(outcomes: &Mutex<Outcomes>) -> MutexGuard<'_, Outcomes> {
    outcomes.lock().expect("no thread panics")
}
