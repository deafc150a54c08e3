//! What a flight's leader is doing, which decides who is willing to wait for it.

use crate::error::{Error, ErrorKind, Result};
use crate::intent::Intent;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Loading,
    AwaitingPeer,
    Building,
}

impl Stage {
    /// Fails if the call must not wait for a leader at this stage.
    pub fn suits(self, intent: Intent) -> Result<()> {
        if self == Self::Loading || intent.waits_for_builds() {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Timeout, "the key is being built, and the request does not allow waiting"))
    }
}
