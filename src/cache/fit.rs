//! Whether a value is right for one request: its dependencies hold, and the request's `load` takes it.

use super::options::{Load, Request, Value, Verdict};
use super::shared::Shared;
use crate::deadline::Deadline;
use crate::dependencies::{Heirs, Surroundings};
use crate::error::Result;
use crate::memory::{Departure, Ref};
use crate::tiers::{Findings, Obstacle};

/// The parts of a request that choose among the values of a key.
#[derive(Clone, Copy, Default)]
pub struct Fit<'a> {
    pub surroundings: Surroundings<'a>,
    pub load: Option<&'a Load<'a>>,
    pub check_on_load: bool,
}

impl<'a> Fit<'a> {
    pub fn of(&Request { roots, guard, load, check_on_load, .. }: &Request<'a>) -> Self {
        Self { surroundings: Surroundings { roots, guard }, load, check_on_load }
    }

    pub fn judge<V: Value>(&self, value: &V) -> Result<Verdict> {
        self.load.map_or(Ok(Verdict::Use), |load| load.judge(value))
    }

    /// For a value that is in memory, or that another thread has just got. If it is refused, `findings` say why.
    pub fn accepts<V: Value>(
        &self,
        shared: &Shared<V>,
        value: &Ref<V>,
        findings: &mut Findings,
        deadline: Deadline<'_>,
    ) -> Result<bool> {
        if let Some(dependencies) = Ref::dependencies(value) {
            if let Some(change) = dependencies.change(self.surroundings, self.check_on_load, deadline) {
                findings.obstacle.get_or_insert(Obstacle::Unfit(change));
                return deadline.check().map(|()| false);
            }
            if shared.value_type.has_perished(value) {
                shared.locked(|state| state.memory.remove_entry(value, Departure::Evicted));
                return Ok(false);
            }
        }
        match self.judge::<V>(value)? {
            Verdict::Use => return Ok(true),
            Verdict::NotMine => findings.decline(Ref::facts(value).version),
            Verdict::Broken(why) => {
                shared.tiers.distrust(Ref::key(value), Ref::facts(value).version, &format!("it did not load: {why}"));
                shared.forget(value);
                findings.obstacle = Some(Obstacle::Rejected);
            }
        }
        Ok(false)
    }

    /// A build that this thread is running has been given the value, and so depends on all that the value does.
    pub fn pass_on_dependencies<V: Value>(&self, value: &Ref<V>) {
        if let Some(dependencies) = Ref::dependencies(value) {
            Heirs::on_this_thread().inherit(dependencies, self.surroundings);
        }
    }
}
