//! What the processes of a run share, and what goes wrong between each and its stores.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::ledger::{Change, Ledger};
use crate::deadline::Deadline;
use crate::store::Id;
use crate::store::format::{self, Holds};
use crate::store::simulated::{Call, Network, Place, Service, TERM};
use crate::sys::schedule::Schedule;

/// Does what a faulty cache would, to prove that a check notices.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Bug {
    LoadsAnotherValue,
    ErasesNothing,
    PutsNothing,
    LosesTickets,
    LeaksValues,
    DestroysValuesInUse,
    StoresNothing,
    ListsNothing,
    KeepsClaims,
    ClaimsNothing,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Weather {
    /// No fault, and no call that asks for a second build.
    Calm,
    Fair,
    /// One request in so many meets a fault.
    Foul(u64),
}

pub struct World {
    pub schedule: Arc<Schedule>,
    pub ledger: Ledger,
    pub weather: Weather,
    pub bug: Option<Bug>,
    /// Random numbers, which make this run's choices among operations and among faults. A run that repeats a few of
    /// each reaches deeper than one that has all.
    pub habits: Vec<u64>,
    pub keys: Range<u8>,
    /// The bucket, and then each machine's directory.
    pub places: [Arc<Place>; 3],
}

impl World {
    pub fn below(&self, limit: u64) -> u64 {
        self.schedule.random() % limit
    }

    pub fn one_in(&self, count: u64) -> bool {
        self.below(count) == 0
    }

    pub fn by_habit<T: Copy>(&self, choices: &[T]) -> T {
        choices[(self.habits[self.below(self.habits.len() as u64) as usize] % choices.len() as u64) as usize]
    }

    pub fn has(&self, bug: Bug) -> bool {
        self.bug == Some(bug)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Refusal,
    LostAnswer,
    StaleRead,
    /// Long enough for a lease to lapse.
    Stall,
    /// The process's threads go on, but reach no store, and what they see does not count.
    Death,
}

pub struct Link {
    pub world: Arc<World>,
    pub process: usize,
}

impl Link {
    fn draw_fault(&self, call: &Call<'_>) -> Option<Fault> {
        use Fault::{Death, LostAnswer, Refusal, StaleRead, Stall};
        let Weather::Foul(rarity) = self.world.weather else { return None };
        let faults = [Refusal, Refusal, Refusal, LostAnswer, LostAnswer, LostAnswer, StaleRead, Stall, Death];
        let fault = self.world.one_in(rarity).then(|| self.world.by_habit(&faults))?;
        let is_possible = match fault {
            StaleRead => call.method == "GET" && call.place.is_bucket,
            Refusal | LostAnswer => call.place.is_bucket || !call.is_for_lease(),
            Stall => true,
            Death => self.world.one_in(3),
        };
        is_possible.then_some(fault)
    }

    fn service(&self, call: &Call<'_>, fault: Option<Fault>) -> Service {
        match (self.world.bug, call.method, call.is_for_lease()) {
            (Some(Bug::ErasesNothing), "DELETE", false)
            | (Some(Bug::StoresNothing), "PUT", false)
            | (Some(Bug::KeepsClaims), "DELETE", true)
            | (Some(Bug::ClaimsNothing), "PUT", true) => Service::Feigned,
            (Some(Bug::ListsNothing), "PUT", false) if format::holds(call.body) == Holds::Manifest => Service::Feigned,
            _ if fault == Some(Fault::StaleRead) => Service::Stale,
            _ => Service::Proper,
        }
    }

    fn note_trouble(&self, call: &Call<'_>, fault: Option<Fault>) {
        let mut ledger = self.world.ledger.open();
        ledger.tell(self.process, format_args!("{} {} meets {fault:?}", call.place.name, call.method));
        let now = ledger.tick();
        let health = &mut ledger.health[self.process];
        *if fault == Some(Fault::StaleRead) { &mut health.stale_read } else { &mut health.failed_request } = now;
        if call.is_for_lease() {
            health.failed_lease_request = now;
        }
        if fault == Some(Fault::Death) {
            health.is_dead = true;
            self.world.places.iter().for_each(|place| place.bury(self.process));
        }
    }

    fn note_service(&self, call: &Call<'_>, is_granted: bool) {
        let (&Call { place, method, object, body }, mut ledger) = (call, self.world.ledger.open());
        let change = Id::parse(object).filter(|_| is_granted).and_then(|id| match method {
            "PUT" if format::holds(body) == Holds::Manifest => Some(Change::WroteManifest(id)),
            "PUT" => body.ends_with(b"!").then(|| Change::WroteValue(body[body.len() - 2].into())),
            "DELETE" => Some(Change::Deleted(id)),
            _ => None,
        });
        change.inspect(|&change| ledger.note_change(self.process, change));
        let what = match change {
            Some(Change::WroteValue(number)) => &format!(" value {number}"),
            Some(Change::WroteManifest(_)) => " manifest",
            _ if call.is_for_lease() => " lease",
            _ => "",
        };
        ledger.tell(self.process, format_args!("  {} {method} {object:.4}{what}: {is_granted}", place.name));
    }

    /// One way of a request. Only a server's can be cancelled.
    fn travel(&self, call: &Call<'_>, deadline: Deadline<'_>, is_lost: bool) -> io::Result<()> {
        self.world.schedule.dawdle();
        if call.place.is_bucket && deadline.next_sleep().is_err() {
            self.note_trouble(call, None);
        } else if !is_lost && !self.world.ledger.open().health[self.process].is_dead {
            return Ok(());
        }
        Err(io::ErrorKind::ConnectionReset.into())
    }
}

impl Network for Link {
    fn carry(&self, call: Call<'_>, deadline: Deadline<'_>, serve: &mut dyn FnMut(Service) -> bool) -> io::Result<()> {
        let fault = self.draw_fault(&call);
        if fault.is_some() {
            self.note_trouble(&call, fault);
        }
        if fault == Some(Fault::Stall) {
            self.world.schedule.wait(None, Some(TERM + Duration::from_secs(5)));
        }
        self.travel(&call, deadline, fault == Some(Fault::Refusal))?;
        if fault == Some(Fault::StaleRead) {
            self.note_trouble(&call, fault);
        }
        self.note_service(&call, serve(self.service(&call, fault)));
        self.travel(&call, deadline, fault == Some(Fault::LostAnswer))
    }
}
