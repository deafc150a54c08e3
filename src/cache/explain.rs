//! Why a lookup missed, and what verify mode finds. None of this runs unless someone listens.

use std::cmp::Reverse;
use std::sync::atomic::Ordering::Relaxed;

use super::event::{Event, Reason};
use super::options::Value;
use super::shared::Shared;
use crate::deadline::Deadline;
use crate::key::{Difference, Field, Hashed, Key, differences};
use crate::log::{self, Level, log};
use crate::memory::{Departure, Ref};
use crate::text::{Escaped, shorten};
use crate::tiers::{Obstacle, Stores, Survey};

/// How far the search for the nearest key goes.
const KEYS_FROM_MEMORY: usize = 1024;
/// Decoding a key is dear, so only those whose bytes are most alike are compared field by field: at most so many keys,
/// and beyond the first two, so many bytes.
const KEYS_DECODED: usize = 16;
const BYTES_DECODED: usize = 16 << 10;
/// Less than that of any field, so that after an upgrade a miss is put down to the upgrade.
const COMPAT_DISTANCE: usize = 3;

/// What a lookup itself has found out about its miss: a reason, and perhaps a detail.
pub struct Cause(pub Reason, pub String);

impl From<Reason> for Cause {
    fn from(reason: Reason) -> Self {
        Self(reason, String::new())
    }
}

impl From<Obstacle> for Cause {
    fn from(obstacle: Obstacle) -> Self {
        match obstacle {
            Obstacle::Damaged => Reason::EntryDamaged.into(),
            Obstacle::Rejected => Reason::EntryRejected.into(),
            Obstacle::NewerFormat => Reason::CompatDiffers.into(),
            Obstacle::Unavailable => Reason::StoreUnavailable.into(),
            Obstacle::Gone => Reason::Evicted.into(),
            Obstacle::Unfit(change) => Self(Reason::DependencyChanged, change),
        }
    }
}

/// Unless it is wanted `in_detail`, only what is known already.
#[cold]
pub fn cause<V: Value>(
    shared: &Shared<V>,
    key: Hashed<'_>,
    known: Option<Cause>,
    in_detail: bool,
    memory_only: bool,
    deadline: Deadline<'_>,
) -> Cause {
    let remembered = shared.locked(|state| state.memory.departure(key)).map(|departure| match departure {
        Departure::Evicted => Reason::Evicted,
        Departure::Cleared => Reason::Cleared,
        Departure::Rejected => Reason::EntryRejected,
    });
    match known.or(remembered.map(Cause::from)) {
        Some(known) if in_detail => known,
        None if in_detail => novelty(shared, key.key, shared.tiers.stores_for(key.key, memory_only), deadline),
        known => known.map_or(Reason::New, |known| known.0).into(),
    }
}

/// Compares a new build with the cached value of its key.
pub fn verify<V: Value>(shared: &Shared<V>, cached: &Ref<V>, fresh: &V) {
    match shared.value_type.equal(cached, fresh) {
        Ok(is_same) => {
            shared.counters.verified.bump();
            if !is_same {
                shared.counters.verify_mismatches.bump();
                announce(shared, Reason::Mismatch, Ref::key(cached), "");
            }
        }
        Err(error) => log!(Debug, "{} is not verified: {error}", Ref::key(cached).brief()),
    }
}

pub fn message<V: Value>(shared: &Shared<V>, reason: Reason, key: Key<'_>, detail: &str) -> String {
    let (name, separator) = (Escaped(shared.tiers.scope.name.as_bytes()), if detail.is_empty() { "" } else { "; " });
    format!("cache \"{name}\": miss ({reason}) of {}{separator}{detail}", key.brief())
}

pub fn announce<V: Value>(shared: &Shared<V>, reason: Reason, key: Key<'_>, detail: &str) {
    let name = Escaped(shared.tiers.scope.name.as_bytes());
    let (level, message) = match reason {
        Reason::Mismatch => (
            Level::Warning,
            format!("cache \"{name}\": mismatch: two builds of {} differ, so the key lacks a field", key.brief()),
        ),
        _ if !shared.wants_details.load(Relaxed) => (Level::Explain, format!("cache \"{name}\": miss ({reason})")),
        _ => (Level::Explain, message(shared, reason, key, detail)),
    };
    if log::is_enabled(level) {
        log::write(level, format_args!("{message}"));
    }
    if let Some(handler) = shared.locked(|state| state.event_handler.clone()) {
        log::unless_nested(|| handler(&Event { reason, key: key.as_given(), detail, message: &message }));
    }
}

/// How a key that the cache has not seen differs from those that it knows.
fn novelty<V: Value>(shared: &Shared<V>, key: Key<'_>, stores: Option<Stores>, deadline: Deadline<'_>) -> Cause {
    let (scope, subject) = (&shared.tiers.scope, key.subject());
    let hinted = stores.as_ref().zip(subject).map(|(stores, it)| Survey::of_subject(scope, stores, it, deadline));
    let hinted = hinted.unwrap_or_default();
    // Without hints, only a listing can tell.
    let unhinted = stores.as_ref().filter(|_| hinted.is_empty());
    if let Some(theirs) = unhinted.and_then(|stores| Survey::other_compat(scope, stores, key, deadline)) {
        return Cause(Reason::CompatDiffers, compat_change(&theirs, &scope.compat));
    }
    if let Some(anchor) = key.anchor() {
        return Cause(Reason::New, anchor.novelty().unwrap_or_default());
    }
    let Some(wanted) = key.fields_if_small() else { return Reason::New.into() };
    let (entries, flights) = shared.locked(|state| {
        let flights: Vec<_> = state.flights.iter().take(KEYS_FROM_MEMORY).cloned().collect();
        (state.memory.recent(key.owners().next(), KEYS_FROM_MEMORY), flights)
    });
    let sample = unhinted.map(|stores| shared.survey.sample(scope, stores, deadline)).unwrap_or_default();
    let own = flights.iter().map(|flight| flight.key().key).chain(entries.iter().map(Ref::key));
    let stored = hinted.iter().chain(&*sample).map(|known| (&*known.compat, Key::built(&known.key)));
    let is_comparable = |&(compat, other): &(&str, Key<'_>)| {
        let is_same = compat == scope.compat && other.bytes() == key.bytes();
        !is_same && other.kind.has_fields() && other.owners().eq(key.owners())
    };
    let mut others: Vec<_> = own.map(|other| (&*scope.compat, other)).chain(stored).filter(is_comparable).collect();
    others.sort_by_cached_key(|(_, other)| Reverse(likeness(other.bytes(), key.bytes())));

    let most = (BYTES_DECODED / key.bytes().len().max(1)).clamp(2, KEYS_DECODED).max(hinted.len());
    let decoded = others.iter().filter(|(_, other)| other.subject() == subject).take(most);
    let distance = |(compat, other): &(&str, Field<'_>)| {
        let of_fields = differences(other, &wanted).iter().map(Difference::distance).sum::<usize>();
        of_fields + if *compat == scope.compat { 0 } else { COMPAT_DISTANCE }
    };
    let decoded = decoded.filter_map(|(compat, other)| Some((*compat, other.fields_if_small()?)));
    let nearest = decoded.min_by_key(distance);
    let Some((compat, nearest)) = nearest else { return Reason::New.into() };
    let mut changes = differences(&nearest, &wanted);
    changes.sort_by_key(Difference::is_of_hashes);
    let of_compat = (compat != scope.compat).then(|| compat_change(compat, &scope.compat));
    let reason = if of_compat.is_some() { Reason::CompatDiffers } else { Reason::New };
    let of_field =
        |it: &Difference<'_>| if it.is_of_hashes() { format!("{}: changed", it.path) } else { it.to_string() };
    let lines: Vec<_> = of_compat.into_iter().chain(changes.iter().map(of_field)).map(|it| shorten(it, 300)).collect();
    Cause(reason, shorten(lines.join("; "), 2000))
}

/// If they have as many words, and the same first one, only those that differ: `torch 2.13 -> 2.15`.
fn compat_change(theirs: &str, ours: &str) -> String {
    let [before, after] = [theirs, ours].map(|compat| compat.split(' ').collect::<Vec<_>>());
    if before.len() != after.len() || before[0] != after[0] {
        let [theirs, ours] = [theirs, ours].map(|compat| Field::String(compat.as_bytes()));
        return format!("compat: {theirs} -> {ours}");
    }
    let change = |at: usize| {
        let name = if before[at - 1] == after[at - 1] { format!("{} ", before[at - 1]) } else { String::new() };
        format!("{name}{} -> {}", shorten(before[at].into(), 40), shorten(after[at].into(), 40))
    };
    let changes: Vec<_> = (1..before.len()).filter(|&at| before[at] != after[at]).map(change).collect();
    format!("compat: {}", Escaped(changes.join(", ").as_bytes()))
}

/// How many bytes agree, with the keys lined up at their starts and again at their ends, less those that one lacks.
fn likeness(a: &[u8], b: &[u8]) -> isize {
    let size = a.len().min(b.len()).min(BYTES_DECODED);
    // Counted in bytes, which the compiler does many at a time.
    let in_piece = |(a, b): (&[u8], &[u8])| a.iter().zip(b).fold(0u8, |count, (a, b)| count + u8::from(a == b));
    let agreeing = |a: &[u8], b: &[u8]| a.chunks(128).zip(b.chunks(128)).map(in_piece).map(isize::from).sum::<isize>();
    let front = agreeing(&a[..size], &b[..size]);
    let back = if a.len() == b.len() { front } else { agreeing(&a[a.len() - size..], &b[b.len() - size..]) };
    front + back - a.len().abs_diff(b.len()) as isize
}
