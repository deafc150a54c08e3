//! The claims that one miss holds, and what their waiters are told when it ends.

use std::time::Duration;

use crate::deadline::Deadline;
use crate::store::{Claim, Store, Waiters};

/// What a cancelled call spends on releasing its claims. After that they lapse.
const HASTY_RELEASE: Duration = Duration::from_millis(40);

/// How the holder's turn has ended.
#[derive(Default)]
pub enum Ending {
    /// It found an entry after all, or gave up without a verdict.
    #[default]
    NoBuild,
    Cancelled,
    Failed,
    /// With the stores that took the value.
    Built(Vec<Store>),
}

/// Dropping them is the one way to release them.
#[derive(Default)]
pub struct Claims {
    held: Vec<Claim>,
    /// Another process had one of them first, and stored nothing of use.
    were_taken_over: bool,
    ending: Ending,
}

impl Claims {
    pub(super) fn add(&mut self, claim: Claim, is_taken_over: bool) {
        self.held.push(claim);
        self.were_taken_over |= is_taken_over;
    }

    pub fn end(mut self, ending: Ending) {
        self.ending = ending;
    }
}

impl Drop for Claims {
    /// In the reverse of the order in which they were taken.
    fn drop(&mut self) {
        let deadline = Deadline::NEVER.within(matches!(self.ending, Ending::Cancelled).then_some(HASTY_RELEASE));
        for claim in self.held.drain(..).rev() {
            let waiters = match &self.ending {
                Ending::Built(stores) if stores.contains(claim.store()) => Waiters::Load,
                Ending::Built(_) => Waiters::AllBuild,
                // As among threads, a second failure ends the taking of turns.
                Ending::Failed if self.were_taken_over => Waiters::AllBuild,
                Ending::Failed | Ending::Cancelled | Ending::NoBuild => Waiters::TakeTurns,
            };
            claim.release(waiters, deadline);
        }
    }
}
