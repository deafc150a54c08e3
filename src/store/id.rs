//! What an entry is called in a store.

use std::fmt;

use super::format::Header;
use crate::key::Key;

/// A digest of a cache's name and compat.
pub type ScopeId = u64;

/// Only says where to look: an entry holds its whole identity, and that is compared.
///
/// The key's half leaves out the compat, so that a listing shows one key's entries for all compats side by side.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id {
    /// A digest of the cache's name and the key.
    pub key: u128,
    /// A digest of its name and compat.
    pub scope: ScopeId,
}

fn digest<const SIZE: usize>(name: &str, rest: &[&[u8]]) -> [u8; SIZE] {
    let mut hasher = blake3::Hasher::new();
    hasher.update(&(name.len() as u64).to_le_bytes()).update(name.as_bytes());
    rest.iter().for_each(|part| _ = hasher.update(part));
    *hasher.finalize().as_bytes().first_chunk().expect("a digest has 32 bytes")
}

/// The entries of caches with one name and one compat.
pub struct Scope {
    pub name: String,
    pub compat: String,
    pub id: ScopeId,
}

impl Scope {
    pub fn new(name: &str, compat: &str) -> Self {
        Self { name: name.into(), compat: compat.into(), id: u64::from_be_bytes(digest(name, &[compat.as_bytes()])) }
    }

    pub fn id_of(&self, key: Key<'_>) -> Id {
        let (kind, bytes) = key.stored();
        let key = u128::from_be_bytes(digest(&self.name, &[&kind.0.to_le_bytes(), &bytes]));
        Id { key, scope: self.id }
    }
}

impl Id {
    /// The name of the header's key, under which its only entry or its manifest lies.
    pub fn of_key(header: &Header<'_>) -> Self {
        Scope::new(header.name, header.compat).id_of(header.key)
    }

    /// The first byte, which its first two digits show.
    pub fn shard(self) -> u8 {
        self.key.to_be_bytes()[0]
    }

    /// The name of an entry that the manifest under this name lists.
    pub fn of_variant(self, version: u64) -> Self {
        let hash =
            blake3::derive_key("kilncache variant 1", &[&self.key.to_be_bytes()[..], &version.to_le_bytes()].concat());
        Self { key: u128::from_be_bytes(*hash.first_chunk().expect("a digest has 32 bytes")), ..self }
    }

    /// Where the entry lies in a directory or a bucket.
    pub fn path(self) -> String {
        format!("{:02x}/{self}.kiln", self.shard())
    }

    /// From what a hint holds.
    pub(crate) fn from_hint(hint: &[u8]) -> Option<Self> {
        Self::parse(str::from_utf8(hint).ok()?)
    }

    /// Accepts exactly what `Display` writes.
    pub fn parse(text: &str) -> Option<Self> {
        let (key, scope) = text.split_once('-').filter(|(key, scope)| is_hex(key, 32) && is_hex(scope, 16))?;
        Some(Self { key: u128::from_str_radix(key, 16).ok()?, scope: u64::from_str_radix(scope, 16).ok()? })
    }
}

pub fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'))
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}-{:016x}", self.key, self.scope)
    }
}
