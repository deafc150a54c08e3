//! From the key and the owners that a caller names to the plain key that the rest of the cache works with.

use std::sync::Arc;

use smallvec::SmallVec;

use super::options::Request;
use crate::error::{Error, Result};
use crate::key::{
    Anchor, Hashed, HostKey, Interner, Key, KeyHasher, KeyKind, Link, MAX_KEY_SIZE, MORE_OWNERS, same_bytes,
};
use crate::memory::{Reader, Ref};

const MOST_OWNERS: usize = 1 << 16;

/// What a resolved key borrows. It may hold the last count of a host key, so it is never dropped under a lock.
#[derive(Default)]
pub struct Scratch {
    bytes: SmallVec<[u8; 256]>,
    anchor: Option<Arc<dyn Anchor>>,
}

/// The bytes of a host key are its number, and then any further owners.
const NUMBER: std::ops::Range<usize> = 0..8;

/// Whether the key can be used as it is.
#[inline]
fn is_plain(key: Key<'_>, request: &Request<'_>) -> bool {
    request.owners.is_empty() && !matches!(key.link, Link::Host(_)) && key.bytes.len() <= MAX_KEY_SIZE
}

#[derive(Clone)]
pub struct Resolver {
    pub hasher: KeyHasher,
    host_keys: Interner,
    /// The address of the cache, by which its owners know it.
    pub cache: usize,
}

impl Resolver {
    pub fn new(cache: usize) -> Self {
        Self { hasher: KeyHasher::new(), host_keys: Interner::default(), cache }
    }

    /// Folds the owners into the key. That of a host key is complete but for its number, which its hash leaves out.
    #[inline]
    pub fn locate<'a>(
        &self,
        mut key: Key<'a>,
        request: &Request<'_>,
        bytes: &'a mut SmallVec<[u8; 256]>,
    ) -> Result<Hashed<'a>> {
        Key::check_size(key.bytes.len())?;
        if request.owners.len() > MOST_OWNERS {
            return Err(Error::limit(format!("a request has more than {MOST_OWNERS} owners")));
        }
        if let Link::Host(object) = key.link {
            bytes.extend_from_slice(&object.hash().to_ne_bytes());
        }
        let mut more_owners = request.owners;
        if key.owner == 0
            && let Some(&first) = more_owners.split_off_first()
        {
            key.owner = first.number_in(self.cache)?;
        }
        if !more_owners.is_empty() {
            key.owner |= MORE_OWNERS;
            let size = key.bytes.len() + 4 * (more_owners.len() + 1);
            bytes.try_reserve_exact(size).map_err(|_| Error::out_of_memory(size))?;
            bytes.extend_from_slice(key.bytes);
            for &owner in more_owners {
                bytes.extend_from_slice(&owner.number_in(self.cache)?.to_ne_bytes());
            }
            bytes.extend_from_slice(&(more_owners.len() as u32).to_ne_bytes());
        }
        if !bytes.is_empty() {
            key.bytes = bytes;
        }
        Ok(self.hasher.hash(key))
    }

    /// The lock-free lookup. `None` only means that the full one is needed.
    #[inline]
    pub fn hit<V>(&self, reader: &Reader<V>, key: Key<'_>, request: &Request<'_>) -> Result<Option<Ref<V>>> {
        let may_hit = request.may_hit_at_once();
        if is_plain(key, request) && may_hit {
            return Ok(reader.hit(self.hasher.hash(key)));
        }
        let mut bytes = SmallVec::new();
        let located = self.locate(key, request, &mut bytes)?;
        match key.link {
            _ if !may_hit => Ok(None),
            Link::Host(object) => Self::hit_host_key(reader, located, object),
            _ => Ok(reader.hit(located)),
        }
    }

    fn hit_host_key<V>(
        reader: &Reader<V>,
        Hashed { key, hash }: Hashed<'_>,
        object: &dyn HostKey,
    ) -> Result<Option<Ref<V>>> {
        let mut failure = None;
        let hit = reader.hit_where(hash, |entry| {
            let other = Ref::key(entry);
            let may_match = other.shape() == key.shape()
                && Ref::dependencies(entry).is_none()
                && same_bytes(&other.bytes[NUMBER.end..], &key.bytes[NUMBER.end..]);
            let kept =
                other.host_object().filter(|kept| may_match && failure.is_none() && kept.hash() == object.hash());
            kept.is_some_and(|kept| object.equals(kept).map_err(|error| failure = Some(error)) == Ok(true))
        });
        failure.map_or(Ok(hit), Err)
    }

    /// Without `may_add`, a host key that is not in use gets a number that finds nothing.
    #[inline(always)]
    pub fn resolve<'a>(
        &self,
        key: Key<'a>,
        request: &Request<'_>,
        may_add: bool,
        scratch: &'a mut Scratch,
    ) -> Result<Hashed<'a>> {
        let key = key.unpacked()?;
        if is_plain(key, request) {
            Ok(self.hasher.hash(key))
        } else {
            self.resolve_other(key, request, may_add, scratch)
        }
    }

    fn resolve_other<'a>(
        &self,
        key: Key<'a>,
        request: &Request<'_>,
        may_add: bool,
        Scratch { bytes, anchor }: &'a mut Scratch,
    ) -> Result<Hashed<'a>> {
        let Link::Host(object) = key.link else { return self.locate(key, request, bytes) };
        let (hash, owner) = self.locate(key, request, bytes).map(|located| (located.hash, located.key.owner))?;
        let interned = self.host_keys.find(object, owner.into(), may_add)?;
        bytes[NUMBER].copy_from_slice(&interned.as_ref().map_or(0, |interned| interned.number).to_ne_bytes());
        *anchor = interned.map(|interned| interned as _);
        let link = anchor.as_ref().map_or(key.link, Link::Anchor);
        Ok(Hashed { key: Key { kind: KeyKind::HOST, owner, bytes, link }, hash })
    }
}
