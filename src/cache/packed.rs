//! A lookup with a packed key, which finds its entry through an alias.
//!
//! An entry lies under its canonical key, whoever built that. The first hit with a packed key adds those bytes as the
//! entry's one alias, and later ones need no unpacking. A caller that packs the same fields in another order still gets
//! the same entry, by unpacking its key each time.

use smallvec::SmallVec;

use super::options::{Request, Value};
use super::resolve::Resolver;
use super::shared::Shared;
use crate::error::Result;
use crate::key::{Key, KeyKind};
use crate::memory::{Facts, Reader, Ref, Room};

/// As [`Resolver::hit`].
#[inline]
pub fn hit<V: Value>(
    shared: &Shared<V>,
    keys: &Resolver,
    reader: &Reader<V>,
    key: Key<'_>,
    request: &Request<'_>,
) -> Result<Option<Ref<V>>> {
    if !request.may_hit_at_once() {
        return Ok(None);
    }
    if let hit @ Some(_) = reader.hit_alias(keys.locate(key, request, &mut SmallVec::new())?) {
        return Ok(hit);
    }
    Ok(keys.hit(reader, key.unpacked()?, request)?.inspect(|entry| add_alias(shared, keys, key, request, entry)))
}

/// After `key` has found the entry. One with dependencies gets none, since each of its hits has to check them.
pub fn add_alias<V: Value>(shared: &Shared<V>, keys: &Resolver, key: Key<'_>, request: &Request<'_>, entry: &Ref<V>) {
    let mut bytes = SmallVec::new();
    if key.kind == KeyKind::PACKED
        && !Ref::has_alias(entry)
        && Ref::dependencies(entry).is_none()
        && let Ok(packed) = keys.locate(key, request, &mut bytes)
        && let Ok(room) = Room::new(packed.key)
    {
        let alias = Ref::new(room, packed, entry.clone(), Facts::default(), None);
        shared.locked(|state| state.memory.add_alias(&alias));
    }
}
