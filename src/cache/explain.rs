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

#[cold]
pub fn miss<V: Value>(
    shared: &Shared<V>,
    key: Hashed<'_>,
    known: Option<Cause>,
    memory_only: bool,
    deadline: Deadline<'_>,
) {
    let remembered = shared.locked(|state| state.memory.departure(key)).map(|departure| match departure {
        Departure::Evicted => Reason::Evicted,
        Departure::Cleared => Reason::Cleared,
        Departure::Rejected => Reason::EntryRejected,
    });
    let known = known.or(remembered.map(Cause::from));
    if !shared.wants_details.load(Relaxed) {
        return announce(shared, known.map_or(Reason::New, |known| known.0), key.key, "");
    }
    let (key, scope, stores) = (key.key, &shared.tiers.scope, shared.tiers.stores_for(key.key, memory_only));
    if let Some(Cause(reason, detail)) = known {
        announce(shared, reason, key, &detail);
    } else if let Some(theirs) = stores.as_ref().and_then(|stores| Survey::other_compat(scope, stores, key, deadline)) {
        let [theirs, ours] = [&theirs, &scope.compat].map(|compat| Field::String(compat.as_bytes()));
        announce(shared, Reason::CompatDiffers, key, &format!("compat: {theirs} -> {ours}"));
    } else {
        announce(shared, Reason::New, key, &nearest(shared, key, stores, deadline).unwrap_or_default());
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

fn announce<V: Value>(shared: &Shared<V>, reason: Reason, key: Key<'_>, detail: &str) {
    let name = Escaped(shared.tiers.scope.name.as_bytes());
    let (level, message) = match reason {
        Reason::Mismatch => (
            Level::Warning,
            format!("cache \"{name}\": mismatch: two builds of {} differ, so the key lacks a field", key.brief()),
        ),
        _ if !shared.wants_details.load(Relaxed) => (Level::Explain, format!("cache \"{name}\": miss ({reason})")),
        _ => {
            let separator = if detail.is_empty() { "" } else { "; " };
            (Level::Explain, format!("cache \"{name}\": miss ({reason}) of {}{separator}{detail}", key.brief()))
        }
    };
    if log::is_enabled(level) {
        log::write(level, format_args!("{message}"));
    }
    if let Some(handler) = shared.locked(|state| state.event_handler.clone()) {
        log::unless_nested(|| handler(&Event { reason, key: key.as_given(), detail, message: &message }));
    }
}

/// The fields in which the most similar known key differs.
fn nearest<V: Value>(
    shared: &Shared<V>,
    key: Key<'_>,
    stores: Option<Stores>,
    deadline: Deadline<'_>,
) -> Option<String> {
    if let Some(anchor) = key.anchor() {
        return anchor.novelty();
    }
    let wanted = key.fields_if_small()?;
    let (entries, flights) = shared.locked(|state| {
        let flights: Vec<_> = state.flights.iter().take(KEYS_FROM_MEMORY).cloned().collect();
        (state.memory.recent(key.owners().next(), KEYS_FROM_MEMORY), flights)
    });
    let sample = stores.map(|stores| shared.survey.keys(&shared.tiers.scope, stores, deadline));
    let known = (flights.iter().map(|flight| flight.key().key))
        .chain(entries.iter().map(Ref::key))
        .chain(sample.iter().flat_map(|sample| sample.iter()).map(|bytes| Key::built(bytes)));
    let distance = |other: &Field<'_>| differences(other, &wanted).iter().map(Difference::distance).sum::<usize>();
    let mut others: Vec<_> = known
        .filter(|other| other.kind.has_fields() && other.owners().eq(key.owners()) && other.bytes() != key.bytes())
        .map(|other| (likeness(other.bytes(), key.bytes()), other))
        .collect();
    others.sort_by_key(|&(likeness, _)| Reverse(likeness));
    let decoded = others.iter().take((BYTES_DECODED / key.bytes().len().max(1)).clamp(2, KEYS_DECODED));
    let nearest = decoded.filter_map(|(_, other)| other.fields_if_small()).min_by_key(distance)?;
    let lines: Vec<_> = differences(&nearest, &wanted).iter().map(|line| shorten(line.to_string(), 300)).collect();
    Some(shorten(lines.join("; "), 2000))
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
