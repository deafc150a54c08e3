//! Hashing and comparing keys in memory.

use std::hash::{BuildHasher, BuildHasherDefault, Hasher};
use std::sync::Arc;

use super::anchor::Anchor;
use super::borrowed::{Key, Shape};
use crate::error::{Error, Result};

/// The sizes of the commonest keys, 64- and 128-bit hashes, which are hashed and compared without a call.
pub const SHORT_KEYS: std::ops::RangeInclusive<usize> = 8..=16;

/// Up to this size, bytes are compared without a call.
pub const MOST_COMPARED_INLINE: usize = 64;

#[inline(always)]
pub fn same_bytes(a: &[u8], b: &[u8]) -> bool {
    #[inline(always)]
    fn same_ends<const SIZE: usize>(a: &[u8], b: &[u8]) -> bool {
        a.first_chunk::<SIZE>() == b.first_chunk() && a.last_chunk::<SIZE>() == b.last_chunk()
    }
    // Comparisons, not ranges, so that the compiler drops the call where it knows the size to be small.
    match a.len() {
        size if size != b.len() => false,
        size if size > MOST_COMPARED_INLINE => a == b,
        size if size > 32 => same_ends::<32>(a, b),
        size if size > 16 => same_ends::<16>(a, b),
        size if size >= 8 => same_ends::<8>(a, b),
        size if size >= 4 => same_ends::<4>(a, b),
        _ => same_ends::<1>(a, b) && a.get(1) == b.get(1),
    }
}

/// A key that outlives the call that named it. Dropping it may run host code.
pub struct OwnedKey {
    shape: Shape,
    hash: u32,
    bytes: Box<[u8]>,
    anchor: Option<Arc<dyn Anchor>>,
}

impl OwnedKey {
    pub fn new(Hashed { key, hash }: Hashed<'_>) -> Result<Self> {
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(key.bytes.len()).map_err(|_| Error::out_of_memory(key.bytes.len()))?;
        bytes.extend_from_slice(key.bytes);
        Ok(Self { shape: key.shape(), hash, bytes: bytes.into(), anchor: key.anchor().cloned() })
    }

    pub fn borrow(&self) -> Hashed<'_> {
        Hashed { key: self.shape.key(&self.bytes, self.anchor.as_ref()), hash: self.hash }
    }
}

/// A key with its hash, which is computed once a call and outside every lock.
#[derive(Clone, Copy, PartialEq)]
pub struct Hashed<'a> {
    pub hash: u32,
    pub key: Key<'a>,
}

impl Hashed<'_> {
    /// For hashbrown, which takes its tags from a hash's high bits and its positions from the low ones.
    pub fn wide_hash(self) -> u64 {
        u64::from(self.hash) << 32 | u64::from(self.hash)
    }
}

/// For the tables that are keyed by the library's own numbers.
pub type NumberHasher = BuildHasherDefault<ahash::AHasher>;

/// Says where in memory to look for a key. Seeded at random, so nothing that is stored may depend on it.
///
/// With ahash here, a hit takes 1.1 times as long on short keys, and 1.7 times on one of 6 KB.
#[derive(Clone)]
pub struct KeyHasher(foldhash::fast::FixedState);

impl KeyHasher {
    pub fn new() -> Self {
        let seed = if cfg!(loom) { 0 } else { std::hash::RandomState::new().hash_one(()) };
        Self(foldhash::fast::FixedState::with_seed(seed))
    }

    #[inline(always)]
    pub fn hash<'a>(&self, key: Key<'a>) -> Hashed<'a> {
        let mut hasher = self.0.build_hasher();
        hasher.write(key.bytes);
        // The multiplication spreads keys that differ in a few bits, such as counters, as evenly as random ones.
        let mixed = (hasher.finish() ^ u64::from(key.owner)).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        Hashed { key, hash: (mixed >> 32) as u32 }
    }
}
