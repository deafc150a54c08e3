//! What one call is willing to wait for.

use crate::deadline::Deadline;
use crate::error::{Error, ErrorKind, Result};

/// What the leader is doing, which decides who is willing to wait for it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Loading,
    AwaitingPeer,
    Building,
}

#[derive(Clone, Copy)]
pub struct WaitPolicy<'a> {
    pub deadline: Deadline<'a>,
    /// The call will not build. If the leader finds nothing in the stores, that is its answer too.
    pub only_reads: bool,
    /// Without this, the call still waits for a load from a store.
    pub waits_for_builds: bool,
    /// Without this, neither may a leader whose build the call waits for.
    pub waits_for_peers: bool,
}

impl WaitPolicy<'_> {
    /// Fails if the call must not wait for a leader at this stage.
    pub fn allows(&self, stage: Stage) -> Result<()> {
        if stage == Stage::Loading || self.waits_for_builds {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Timeout, "the key is being built, and the request does not allow waiting"))
    }
}
