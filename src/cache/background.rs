//! Lookups that leave their miss to another thread. There it is the miss of `miss.rs`, so it shares builds with all others.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::fit::Fit;
use super::jobs::{Done, Job, Started, Terms};
use super::miss::{Looked, Lookup};
use super::options::{Request, Value};
use super::resolve::Resolver;
use super::shared::Shared;
use crate::deadline::{Cancellation, Deadline};
use crate::dependencies::{Heirs, Surroundings};
use crate::error::{Error, ErrorKind, Result};
use crate::intent::{Aim, Intent};
use crate::key::Hashed;
use crate::log::log;
use crate::memory::Ref;
use crate::tiers::{Findings, KeyList};

/// Queues a lookup, or joins the one that is under way.
pub fn start<V: Value>(shared: &Arc<Shared<V>>, key: Hashed<'_>, request: &Request<'_>, job: Job<V>) -> Result<()> {
    let intent = request.intent(if job.create.is_some() { Aim::Build } else { Aim::Read });
    let roots: Vec<_> = request.roots.iter().map(PathBuf::from).collect();
    let job = Job { done: job.done.map(|done| with_inheritance(done, &roots)), ..job };
    submit(shared, Started::new(key, Terms { intent, roots, check_on_load: request.check_on_load })?, job);
    Ok(())
}

/// The builds that this thread is running may wait for the outcome, so they inherit from it before it is told.
fn with_inheritance<V: Value>(done: Done<V>, roots: &[PathBuf]) -> Done<V> {
    let (heirs, roots) = (Heirs::on_this_thread(), roots.to_vec());
    Box::new(move |outcome| {
        let roots: Vec<_> = roots.iter().map(PathBuf::as_path).collect();
        match outcome.as_ref().map(|value| value.as_ref().and_then(Ref::dependencies)) {
            Ok(Some(dependencies)) => heirs.inherit(dependencies, Surroundings { roots: &roots, guard: None }),
            Ok(None) => {}
            Err(_) => heirs.inherit_failure_elsewhere(),
        }
        done(outcome);
    })
}

fn submit<V: Value>(shared: &Arc<Shared<V>>, new: Arc<Started<V>>, job: Job<V>) {
    let (key, is_prefetch, is_heard) = (new.key.borrow(), job.is_prefetch(), job.done.is_some());
    let (may_share, mut job) = (!new.terms.intent.refresh && !shared.bypasses(key.key), Some(job));
    let has_joined = shared.locked(|state| {
        let joined = state.jobs.get(key, &new.terms).filter(|_| may_share);
        joined.inspect(|joined| joined.followers.lock().extend(job.take_if(|_| is_heard)));
        let has_joined = joined.is_some();
        if may_share && !has_joined {
            state.jobs.insert(&new);
        }
        has_joined
    });
    match job.filter(|_| !has_joined && (is_heard || !shared.bypasses(key.key))) {
        Some(job) => {
            let cache = Arc::clone(shared);
            shared.lookups.submit(1, Box::new(move |turn| run(&cache, &new, job, turn)));
        }
        None => shared.counters.misses.add((!is_prefetch).into()),
    }
}

fn run<V: Value>(shared: &Arc<Shared<V>>, started: &Arc<Started<V>>, job: Job<V>, turn: Result<()>) {
    let (key, Terms { intent, roots, check_on_load }) = (started.key.borrow(), &started.terms);
    let (is_prefetch, Job { create, done }) = (job.is_prefetch(), job);
    let intent = Intent { aim: if is_prefetch { Aim::Prefetch } else { intent.aim }, ..*intent };
    let roots: Vec<_> = roots.iter().map(PathBuf::as_path).collect();
    let fit = Fit::of(&Request { roots: &roots, check_on_load: *check_on_load, ..Request::default() });
    let done = Cell::new(done);
    let tell = |outcome| tell(shared, started, fit, done.take(), outcome);
    let look_up = || {
        turn?;
        let is_closed = || shared.is_closed.load(Relaxed);
        let cancellation = Cancellation::new(Some(&is_closed));
        let deadline = cancellation.deadline();
        deadline.next_sleep()?;
        let lookup = Lookup { shared, key, intent, fit, deadline };
        let (ticket, create) = match (if is_prefetch { lookup.find() } else { lookup.run() }, create) {
            (Ok(Looked::Hit(value)), _) => return Ok(Some(value)),
            (Ok(Looked::Miss { ticket: Some(ticket), .. }), Some(create)) => (ticket, create),
            (Err(error), _) if !is_prefetch => return Err(error),
            _ => return Ok(None),
        };
        // Those who listen do not wait for the upload.
        ticket
            .build(create, |error| error.kind() != ErrorKind::Cancelled, |value| tell(Ok(Some(value.clone()))))
            .map(Some)
    };
    let panicked = |_| Err(Error::new(ErrorKind::BuildFailed, "the build panicked"));
    tell(catch_unwind(AssertUnwindSafe(look_up)).unwrap_or_else(panicked));
}

/// Gives the outcome to those who have not had it yet.
fn tell<V: Value>(
    shared: &Arc<Shared<V>>,
    started: &Arc<Started<V>>,
    fit: Fit<'_>,
    done: Option<Done<V>>,
    outcome: Result<Option<Ref<V>>>,
) {
    shared.locked(|state| state.jobs.remove(started));
    let (key, followers) = (started.key.borrow(), std::mem::take(&mut *started.followers.lock()));
    let is_outdated = match &outcome {
        // A follower may have come after a change to what the build read.
        Ok(Some(value)) if !followers.is_empty() => {
            fit.accepts(shared, value, &mut Findings::default(), Deadline::NEVER) != Ok(true)
        }
        Err(error) if done.is_none() && followers.is_empty() && error.kind() != ErrorKind::Cancelled => {
            shared.warn_of_unheard(key.key, error);
            false
        }
        _ => false,
    };
    done.into_iter().for_each(|done| done(outcome.clone()));
    for job in followers {
        match is_outdated.then(|| Started::new(key, started.terms.clone())) {
            Some(Ok(again)) => submit(shared, again, job),
            Some(Err(error)) => job.done.into_iter().for_each(|done| done(Err(error.clone()))),
            None => job.done.into_iter().for_each(|done| done(outcome.clone())),
        }
    }
}

/// Starts to load a key, unless memory has it.
pub fn prefetch<V: Value>(shared: &Arc<Shared<V>>, key: Hashed<'_>) -> Result<()> {
    let is_wanted = shared.mode.serves_hits()
        && shared.tiers.stores_for(key.key, false).is_some()
        && shared.locked(|state| state.memory.peek(key)).is_none();
    if is_wanted { start(shared, key, &Request::default(), Job::default()) } else { Ok(()) }
}

/// Starts to load the keys on a list, and from then on keeps the list.
pub fn prefetch_last_run<V: Value>(shared: &Arc<Shared<V>>, keys: &Resolver, name: &str) -> Result<()> {
    if !shared.tiers.has_stores() {
        return Err(Error::invalid("the cache has no store to prefetch from: attach its stores first"));
    } else if !shared.mode.serves_hits() {
        return Ok(());
    } else if !shared.journal.begin(name) {
        return Err(Error::invalid("the cache keeps a list of keys already: prefetch the last run once"));
    }
    let (cache, hasher, name) = (Arc::clone(shared), keys.hasher.clone(), name.to_owned());
    let read_list = move |turn: Result<()>| {
        let is_closed = || cache.is_closed.load(Relaxed);
        let read = |()| KeyList::new(&cache.tiers, &name).read(Cancellation::new(Some(&is_closed)).deadline());
        let listed = turn.ok().and_then(read).unwrap_or_default();
        // More would only push out the keys that are needed first.
        let room = cache.locked(|state| state.memory.budget().entries);
        log!(Debug, "cache \"{}\": the last run used {} keys", cache.tiers.scope.name, listed.len());
        listed.iter().take(room as usize).for_each(|key| _ = prefetch(&cache, hasher.hash(key.borrow())));
        cache.journal.set_stored(listed);
    };
    shared.lookups.submit(0, Box::new(read_list));
    Ok(())
}

/// The work of storing the list of keys, if that has changed.
fn saving_of_journal<V: Value>(shared: &Arc<Shared<V>>) -> Option<impl FnOnce() + use<V>> {
    if shared.journal.is_begun() {
        // A hit on what was prefetched passes through no code that could note it.
        let entries = shared.locked(|state| state.memory.entries(None));
        let used = entries.iter().filter(|(entry, hits)| *hits > 0 && Ref::facts(entry).version != 0);
        used.for_each(|(entry, _)| shared.journal.note(Ref::key(entry)));
    }
    let ((name, keys), cache) = (shared.journal.take_change()?, Arc::clone(shared));
    Some(move || KeyList::new(&cache.tiers, &name).write(&keys))
}

fn is_in_background<V: Value>(shared: &Shared<V>) -> bool {
    shared.lookups.is_current() || shared.uploads.is_current()
}

pub fn flush<V: Value>(shared: &Arc<Shared<V>>, deadline: Deadline<'_>) -> Result<()> {
    if is_in_background(shared) {
        return Err(Error::new(ErrorKind::Cycle, "cycle: flush would wait for the work that has called it"));
    }
    shared.lookups.wait(deadline)?;
    saving_of_journal(shared).into_iter().for_each(|save| shared.uploads.submit(0, Box::new(|_| save())));
    shared.uploads.wait(deadline)
}

/// Cancels the lookups that have not begun to build, and waits for the other lookups and for the uploads.
pub fn close<V: Value>(shared: &Arc<Shared<V>>) {
    if shared.is_closed.swap(true, Relaxed) {
        return;
    }
    for workers in [&shared.lookups, &shared.uploads] {
        workers.take_over();
        if !is_in_background(shared) {
            _ = workers.wait(Deadline::NEVER);
        }
    }
    saving_of_journal(shared).into_iter().for_each(|save| save());
}
