//! What happened in one run, and the checks of it.

use std::fmt::Arguments;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};

use super::keys::{GUARDED, id_of, stored_values};
use crate::store::Id;
use crate::store::simulated::Place;

/// Orders the events of a run.
pub type Tick = u64;

const NOT_YET: Tick = Tick::MAX;

fn overlap(first: &Range<Tick>, second: &Range<Tick>) -> bool {
    first.start < second.end && second.start < first.end
}

/// Who asks for what.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Asker {
    pub process: usize,
    pub key: u8,
    pub device: u8,
}

/// A value that was built or put. Its number is its position in the ledger.
struct Making {
    by: Asker,
    fits_any_device: bool,
    /// It completes a build in flight, whose own value is then not stored.
    is_put: bool,
    /// When its call began.
    asked: Tick,
    ticks: Range<Tick>,
    /// When the cache got it.
    published: Tick,
    /// The cache took it, and was asked to store it.
    must_be_stored: bool,
}

/// What a call takes away.
#[derive(Clone, Copy, PartialEq)]
pub enum Loss {
    Everything,
    Key,
    /// A refresh answers for the variant that it replaces.
    Variant,
    Value(usize),
}

struct Removal {
    by: Asker,
    loss: Loss,
    /// When its call began.
    asked: Tick,
    ticks: Range<Tick>,
    has_succeeded: bool,
}

/// What a request changed in a store.
#[derive(Clone, Copy)]
pub enum Change {
    WroteValue(usize),
    WroteManifest(Id),
    Deleted(Id),
}

/// When each fault last struck a process.
#[derive(Default)]
pub struct Health {
    pub is_dead: bool,
    pub failed_request: Tick,
    pub failed_lease_request: Tick,
    pub stale_read: Tick,
}

#[derive(Default)]
pub struct Accounts {
    now: Tick,
    makings: Vec<Making>,
    removals: Vec<Removal>,
    changes: Vec<(Tick, usize, Change)>,
    /// For each copy of a value in memory.
    destructions: Vec<u32>,
    /// Successors have taken the place of the processes, and remember nothing.
    pub is_inspecting: bool,
    pub health: [Health; 16],
    pub story: Option<Vec<String>>,
    pub complaint: Option<String>,
}

#[derive(Clone, Default)]
pub struct Ledger(Arc<Mutex<Accounts>>);

impl Ledger {
    pub fn open(&self) -> MutexGuard<'_, Accounts> {
        self.0.lock().unwrap()
    }
}

impl Accounts {
    pub fn tick(&mut self) -> Tick {
        self.now += 1;
        self.now
    }

    /// The story ends with the first complaint.
    pub fn tell(&mut self, process: usize, event: Arguments<'_>) {
        let story = self.story.iter_mut().filter(|_| self.complaint.is_none());
        story.for_each(|story| story.push(format!("process {process}: {event}")));
    }

    fn require(&mut self, holds: bool, complaint: Arguments<'_>) {
        if !holds && self.complaint.is_none() {
            self.complaint = Some(complaint.to_string());
        }
    }

    // ---- Events ----

    pub fn begin_making(&mut self, by: Asker, asked: Tick, fits_any_device: bool, is_put: bool) -> usize {
        let (ticks, number) = (self.tick()..NOT_YET, self.makings.len());
        let published = if is_put { ticks.start } else { NOT_YET };
        self.makings.push(Making { by, fits_any_device, is_put, asked, ticks, published, must_be_stored: false });
        self.tell(by.process, format_args!("makes value {number} of key {}", by.key));
        number
    }

    pub fn end_building(&mut self, number: usize) {
        self.makings[number].published = self.tick();
    }

    pub fn end_making(&mut self, number: usize, must_be_stored: bool) {
        (self.makings[number].ticks.end, self.makings[number].must_be_stored) = (self.tick(), must_be_stored);
    }

    pub fn begin_removal(&mut self, by: Asker, asked: Tick, loss: Loss) -> usize {
        let ticks = self.tick()..NOT_YET;
        self.removals.push(Removal { by, loss, asked, ticks, has_succeeded: false });
        self.removals.len() - 1
    }

    pub fn end_removal(&mut self, number: usize, has_succeeded: bool) {
        (self.removals[number].ticks.end, self.removals[number].has_succeeded) = (self.tick(), has_succeeded);
    }

    pub fn note_change(&mut self, process: usize, change: Change) {
        let now = self.tick();
        self.changes.push((now, process, change));
    }

    pub fn new_copy(&mut self) -> usize {
        self.destructions.push(0);
        self.destructions.len() - 1
    }

    pub fn destroy(&mut self, copy: usize) {
        self.destructions[copy] += 1;
    }

    pub fn fits(&self, number: usize, device: u8) -> bool {
        self.makings[number].fits_any_device || self.makings[number].by.device == device
    }

    pub fn has_had_faults(&self, process: usize) -> bool {
        let Health { is_dead, failed_request, stale_read, .. } = self.health[process];
        is_dead || failed_request.max(stale_read) > 0
    }

    // ---- Checks ----

    fn has_peer_made(&self, process: usize, since: Tick, is_it: impl Fn(Change) -> bool) -> bool {
        self.changes.iter().any(|&(tick, by, change)| tick > since && by != process && is_it(change))
    }

    /// An erase or a clear takes over from a refresh that it overlaps, and says so if it fails.
    fn was_detached_in_vain(&self, refresh: &Removal) -> bool {
        self.removals.iter().any(|other| {
            let is_of_key = other.loss == Loss::Everything || other.loss == Loss::Key && other.by.key == refresh.by.key;
            let has_failed = other.ticks.end != NOT_YET && !other.has_succeeded;
            other.by.process == refresh.by.process && is_of_key && has_failed && overlap(&other.ticks, &refresh.ticks)
        })
    }

    /// Of a value that a lookup has returned.
    pub fn check_value(&mut self, asker: Asker, asked: Tick, number: usize) {
        let (Asker { process, key, device }, made, id) = (asker, &self.makings[number], id_of(asker.key));
        let outdates = |removal: &Removal| {
            let since = removal.ticks.start;
            let is_covered = match removal.loss {
                Loss::Value(rejected) if self.is_inspecting => rejected == number,
                Loss::Value(rejected) => return rejected == number,
                Loss::Everything => true,
                Loss::Key => removal.by.key == key,
                Loss::Variant => removal.by == asker && !self.was_detached_in_vain(removal),
            };
            // A cache cannot tell these from a new value.
            let was_brought_back = self.health[process].stale_read > since
                || self.has_peer_made(process, since, |change| match change {
                    Change::WroteValue(written) => written == number,
                    Change::WroteManifest(of) => of == id,
                    Change::Deleted(_) => false,
                });
            is_covered && made.ticks.start < since && !was_brought_back
        };
        let is_past = |removal: &&Removal| removal.has_succeeded && removal.ticks.end < asked;
        let is_stale = self.removals.iter().filter(is_past).any(|past| past.by.process == process && outdates(past));
        let overtakes = |put: &Making| {
            let is_of_build = put.is_put && put.by.process == made.by.process && put.by.key == key;
            let is_past = put.must_be_stored && put.ticks.end < asked;
            is_of_build && is_past && (made.ticks.start..made.published).contains(&put.published)
        };
        let is_overtaken = self.makings.iter().any(overtakes);
        let is_right = made.by.key == key && self.fits(number, device);
        self.require(is_right, format_args!("a wrong value: {number} for {asker:?}"));
        self.require(!is_stale || self.health[process].is_dead, format_args!("a stale value: {number} for {asker:?}"));
        self.require(!is_overtaken, format_args!("a build beat a put: {number} for {asker:?}"));
    }

    /// Whether a store may lack a value, for a reason that is no fault of the flush that was called at `asked`.
    fn may_be_gone(&self, made: &Making, asked: Tick) -> bool {
        let (Asker { process, key, .. }, since, id) = (made.by, made.asked, id_of(made.by.key));
        let displaces = |other: &Making| {
            // A put has no guard, and so takes the place of those that are on their way.
            let is_rival = other.is_put && other.ticks.end > since && other.asked != since;
            other.ticks.end > asked || is_rival && (key == GUARDED || other.ticks.start < made.ticks.end)
        };
        let takes_away = |removal: &Removal| {
            let is_of_key = removal.loss == Loss::Everything || removal.by.key == key;
            is_of_key && removal.ticks.end > since && removal.asked != since
        };
        self.has_had_faults(process)
            || self.makings.iter().any(|other| other.by.process == process && other.by.key == key && displaces(other))
            || self.removals.iter().any(takes_away)
            || self.has_peer_made(process, since, |change| match change {
                Change::Deleted(of) | Change::WroteManifest(of) => of == id,
                Change::WroteValue(written) => key >= GUARDED && self.makings[written].by.key == key,
            })
    }

    /// After a flush that was called at `asked`. A store may have another value for the same device instead.
    pub fn check_flush(&mut self, process: usize, asked: Tick, places: &[Arc<Place>]) {
        let is_lost = |made: &&Making| {
            let Asker { key, device, .. } = made.by;
            let has_it = |place| stored_values(place, key).into_iter().any(|number| self.fits(number, device));
            made.by.process == process && !self.may_be_gone(made, asked) && !places.iter().all(has_it)
        };
        let lost = self.makings.iter().filter(|made| made.must_be_stored).find(is_lost).map(|made| made.by);
        self.require(lost.is_none(), format_args!("a flush lost a value: that of {lost:?}"));
    }

    /// Once every process has ended.
    pub fn check_end(&mut self, places: &[Arc<Place>]) {
        let count = self.destructions.iter().copied().find(|&count| count != 1);
        self.require(count.is_none(), format_args!("a value was not destroyed once: {count:?} times"));
        for process in places.iter().flat_map(|place| place.claimants()) {
            let Health { is_dead, failed_lease_request, .. } = self.health[process];
            self.require(is_dead || failed_lease_request > 0, format_args!("a claim is left: of process {process}"));
        }
    }

    pub fn check_built_once(&mut self, key: u8) {
        let count = self.makings.iter().filter(|made| made.by.key == key).count();
        self.require(count <= 1, format_args!("a key was built again: {key}, {count} times"));
    }
}
