//! One call of a simulated program: any operation, with any request.

use std::cell::Cell;
use std::fmt::Arguments;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::keys::{GUARDED, JUDGED};
use super::ledger::{Asker, Loss, Tick};
use super::value::Kernel;
use super::world::{Bug, Weather, World};
use crate::cache::{Acquired, Cache, Job, Load, Request, Verdict};
use crate::dependencies::Build;
use crate::error::{Error, ErrorKind, Result};
use crate::memory::Ref;
use crate::store::simulated::Place;

/// What a call has told the ledger. It may end in the background.
#[derive(Clone)]
struct Receipt {
    world: Arc<World>,
    asker: Asker,
    asked: Tick,
    reaches_stores: bool,
    refresh: Option<usize>,
    made: Arc<OnceLock<usize>>,
}

impl Receipt {
    fn tell(&self, event: Arguments<'_>) {
        self.world.ledger.open().tell(self.asker.process, format_args!("call {}: {event}", self.asked));
    }

    fn make(&self, is_put: bool) -> Kernel {
        let fits_any_device = self.asker.key < GUARDED || self.asker.key == GUARDED && is_put;
        let number = self.world.ledger.open().begin_making(self.asker, self.asked, fits_any_device, is_put);
        Kernel::new(&self.world, *self.made.get_or_init(|| number))
    }

    /// Takes less than a lease's term, since nothing renews it here.
    fn build(&self) -> Result<Kernel> {
        let (world, Asker { key, device, .. }) = (&self.world, self.asker);
        let kernel = self.make(false);
        if key == GUARDED {
            Build::current().unwrap().depends_on_guard([device]);
        }
        world.schedule.wait(None, Some(Duration::from_millis(1 << world.below(9))));
        world.ledger.open().end_building(kernel.number);
        let fails = world.weather != Weather::Calm && world.one_in(8);
        if fails { Err(Error::new(ErrorKind::BuildFailed, "on purpose")) } else { Ok(kernel) }
    }

    fn end(&self, outcome: Result<Option<Ref<Kernel>>>) -> Option<Ref<Kernel>> {
        let number = outcome.as_ref().map(|value| value.as_ref().map(|value| value.number)).map_err(Error::kind);
        self.tell(format_args!("returns {number:?}"));
        let (number, made, mut ledger) = (number.ok().flatten(), self.made.get().copied(), self.world.ledger.open());
        let is_own = made.is_some() && number == made;
        made.inspect(|&made| ledger.end_making(made, is_own && self.reaches_stores));
        self.refresh.inspect(|&refresh| ledger.end_removal(refresh, is_own));
        number.inspect(|&number| ledger.check_value(self.asker, self.asked, number));
        drop(ledger);
        outcome.ok().flatten()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Operation {
    Probe,
    Get,
    GetOrCreate,
    Acquire,
    GetOrStart,
    Prefetch,
    Flush,
    Resize,
    Put,
    Erase,
    Reject,
    ClearMemory,
    Clear,
}

pub struct Caller {
    pub world: Arc<World>,
    pub process: usize,
    pub cache: Arc<Cache<Kernel>>,
    pub places: Vec<Arc<Place>>,
    /// The last value that it got.
    pub held: Option<(Asker, Ref<Kernel>)>,
}

impl Caller {
    fn draw_operation(&self) -> Operation {
        use Operation::*;
        let gentle = [Probe, Get, Get, GetOrCreate, Acquire, GetOrStart, Prefetch, Flush, Resize];
        let rough = [Put, Put, Put, Erase, Erase, Erase, Reject, Reject, ClearMemory, ClearMemory, Clear];
        match self.world.below(5) {
            0 | 1 if self.world.weather != Weather::Calm => self.world.by_habit(&rough),
            0..=2 => self.world.by_habit(&gentle),
            _ => GetOrCreate,
        }
    }

    pub fn call(&mut self) {
        let (world, operation) = (Arc::clone(&self.world), self.draw_operation());
        let key = world.keys.start + world.below(world.keys.len() as u64) as u8;
        let device = if key < GUARDED { 0 } else { world.below(2) as u8 };
        let at_times = |rarity| world.weather != Weather::Calm && world.one_in(rarity);

        let polls = Cell::new(world.below(12));
        let cancelled = || polls.replace(polls.get().saturating_sub(1)) == 0;
        let makes =
            matches!(operation, Operation::GetOrCreate | Operation::Acquire | Operation::GetOrStart | Operation::Put);
        let request = Request {
            refresh: makes && at_times(world.by_habit(&[2, 2, 3, 5, 100])),
            memory_only: at_times(world.by_habit(&[3, 10, 10, 100, 100, 100, 100, 100])),
            no_wait: at_times(12),
            no_peer_wait: at_times(12),
            timeout: at_times(12).then(|| Duration::from_millis(world.below(200))),
            cancelled: at_times(12).then_some(&cancelled),
            ..Request::default()
        };
        self.ask(Asker { process: self.process, key, device }, operation, request);
    }

    /// Asks the stores for each variant of each key.
    pub fn inspect(&mut self) {
        for (key, device) in self.world.keys.clone().flat_map(|key| [(key, 0), (key, u8::from(key >= GUARDED))]) {
            self.ask(Asker { process: self.process, key, device }, Operation::Get, Request::default());
        }
    }

    fn ask(&mut self, asker: Asker, operation: Operation, request: Request<'_>) {
        let (world, Asker { key, device, .. }) = (Arc::clone(&self.world), asker);
        let guard = |guard: &[u8]| guard == [device];
        let fits = |value: &Kernel| world.ledger.open().fits(value.number, device);
        let load = Load::new(|value| if fits(value) { Verdict::Use } else { Verdict::NotMine });
        let request =
            Request { guard: (key == GUARDED).then_some(&guard), load: (key == JUDGED).then_some(&load), ..request };

        let receipt = self.begin(asker, operation, &request);
        if let Some(value) = self.perform(operation, &request, &receipt).and_then(|outcome| receipt.end(outcome)) {
            if world.has(Bug::LeaksValues) {
                std::mem::forget(value.clone());
            } else if world.has(Bug::DestroysValuesInUse) {
                world.ledger.open().destroy(value.copy);
            }
            self.held = Some((asker, value));
        }
    }

    fn begin(&self, asker: Asker, operation: Operation, request: &Request<'_>) -> Receipt {
        let (&Request { refresh, memory_only, .. }, mut ledger) = (request, self.world.ledger.open());
        let (world, asked, reaches_stores) = (Arc::clone(&self.world), ledger.tick(), !memory_only);
        let flags = [if refresh { " refresh" } else { "" }, if memory_only { " memory_only" } else { "" }];
        let (Asker { process, key, device }, [refreshes, stays]) = (asker, flags);
        ledger.tell(process, format_args!("call {asked}: {operation:?} key {key} device {device}{refreshes}{stays}"));
        let refresh = (refresh && reaches_stores).then(|| ledger.begin_removal(asker, asked, Loss::Variant));
        Receipt { world, asker, asked, reaches_stores, refresh, made: Arc::default() }
    }

    /// `None` if the call goes on in the background.
    fn perform(
        &mut self,
        operation: Operation,
        request: &Request<'_>,
        receipt: &Receipt,
    ) -> Option<Result<Option<Ref<Kernel>>>> {
        let (world, cache, asker) = (&self.world, &self.cache, receipt.asker);
        let key = &[asker.key][..];
        let remove = |asker, loss, removal: &dyn Fn() -> Result<()>| {
            let number = world.ledger.open().begin_removal(asker, receipt.asked, loss);
            let outcome = removal();
            world.ledger.open().end_removal(number, outcome.is_ok());
            outcome
        };
        let outcome = match operation {
            Operation::Probe => return Some(cache.probe(key, request)),
            Operation::Get => return Some(cache.get(key, request)),
            Operation::GetOrStart if asker.key < GUARDED => {
                let (builder, listener) = (receipt.clone(), receipt.clone());
                let job = || Job::default().create(move || builder.build()).done(move |got| drop(listener.end(got)));
                return cache.get_or_start(key, request, job).transpose().map(|hit| hit.map(Some));
            }
            Operation::GetOrCreate | Operation::GetOrStart => {
                return Some(cache.get_or_create(key, request, || receipt.build()).map(Some));
            }
            Operation::Acquire => {
                return Some(cache.acquire(key, request).map(|acquired| match acquired {
                    Acquired::Hit(value) => Some(value),
                    Acquired::Miss(ticket) if world.has(Bug::LosesTickets) => {
                        Box::leak(Box::new(ticket));
                        None
                    }
                    Acquired::Miss(ticket) => receipt.build().ok().map(|value| ticket.publish(value)),
                }));
            }
            Operation::Put if world.has(Bug::PutsNothing) => {
                return Some(cache.put("another key", request, receipt.make(true)).map(Some));
            }
            Operation::Put => return Some(cache.put(key, request, receipt.make(true)).map(Some)),
            Operation::Prefetch => cache.prefetch(key),
            Operation::Flush => cache
                .flush(request)
                .map(|()| world.ledger.open().check_flush(asker.process, receipt.asked, &self.places)),
            Operation::Resize => {
                cache.set_max_entries(world.below(3));
                Ok(())
            }
            Operation::Erase if request.memory_only => cache.erase(key, request).map(drop),
            Operation::Erase => remove(asker, Loss::Key, &|| cache.erase(key, request).map(drop)),
            Operation::Reject => self.held.take().map_or(Ok(()), |(asker, value)| {
                receipt.tell(format_args!("rejects value {}", value.number));
                remove(asker, Loss::Value(value.number), &|| {
                    cache.reject(&value);
                    Ok(())
                })
            }),
            Operation::ClearMemory => cache.clear(false, true, false),
            Operation::Clear => remove(asker, Loss::Everything, &|| cache.clear(true, true, false)),
        };
        Some(outcome.map(|()| None))
    }
}
