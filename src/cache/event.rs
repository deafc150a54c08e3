//! What a cache tells a host that listens.

use std::fmt;
use std::sync::Arc;

use crate::key::Key;

/// What an [`Event`] reports: a miss, by its reason, or a finding of verify mode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reason {
    /// The key was not seen before, or too long ago.
    New,
    /// Its entry made way for others, or never fitted.
    Evicted,
    /// Its entry was erased or cleared.
    Cleared,
    /// A store has the key, under another compat.
    CompatDiffers,
    /// Its stored entry is damaged.
    EntryDamaged,
    /// The host rejected its entry.
    EntryRejected,
    /// A store could not be read.
    StoreUnavailable,
    /// Someone else is building it, and the call ended without that value.
    InFlight,
    /// The mode or the request says not to use the cache.
    Bypassed,
    /// No miss: in verify mode, the fresh value differs from the cached one.
    Mismatch,
    /// The key has entries, but a dependency or a guard of each does not hold, or the request's `load` declined it.
    DependencyChanged,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::New => "new",
            Self::Evicted => "evicted",
            Self::Cleared => "cleared",
            Self::CompatDiffers => "compat differs",
            Self::EntryDamaged => "entry damaged",
            Self::EntryRejected => "entry rejected",
            Self::StoreUnavailable => "store unavailable",
            Self::InFlight => "in flight",
            Self::Bypassed => "bypassed",
            Self::Mismatch => "mismatch",
            Self::DependencyChanged => "dependency changed",
        })
    }
}

/// A miss or a mismatch.
#[non_exhaustive]
pub struct Event<'a> {
    /// What happened.
    pub reason: Reason,
    /// To which key.
    pub key: Key<'a>,
    /// The dependency that changed, or how the key or the compat differs from the nearest one known. It may be empty.
    pub detail: &'a str,
    /// All of that, in one line.
    pub message: &'a str,
}

/// Receives events on the thread of the lookup, under no lock. It may use the cache.
pub type EventHandler = Arc<dyn Fn(&Event<'_>) + Send + Sync>;
