//! What one lookup is after, and what it will wait for. Every step of a miss reads it from here.

use std::time::Duration;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Aim {
    /// Nobody has asked for the key yet, so finding it is no hit.
    Prefetch,
    /// The caller takes no claim, and gets no ticket.
    #[default]
    Read,
    Build,
}

/// A call's aim, with the settings of its `Request` that are plain data.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Intent {
    pub aim: Aim,
    pub refresh: bool,
    pub memory_only: bool,
    pub no_wait: bool,
    pub no_peer_wait: bool,
    pub detached: bool,
    pub timeout: Option<Duration>,
    /// The request has a `load`, so the call returns no value of others that this has not seen.
    pub has_load: bool,
    /// A hash of what chooses among the key's variants. Calls that differ in it may be building different things.
    pub variant: u64,
}

impl Intent {
    pub fn will_build(self) -> bool {
        self.aim == Aim::Build
    }

    /// Without this, the call still waits for a load from a store.
    pub fn waits_for_builds(self) -> bool {
        self.will_build() && !self.no_wait
    }

    /// Without this, neither may a leader whose build the call waits for.
    pub fn waits_for_peers(self) -> bool {
        !(self.no_peer_wait || self.memory_only)
    }
}
