//! A key as a call names it.

use std::any::Any;
use std::borrow::Cow;
use std::sync::Arc;

use super::anchor::Anchor;
use super::fields::Field;
use super::host::{HostKey, Interned};
use crate::error::{Error, Result};
use crate::text::shorten;

/// The longest key, in bytes. Larger content goes into a key as a digest.
pub const MAX_KEY_SIZE: usize = 64 << 20;

/// How a key's bytes were made. Keys of different kinds never match.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct KeyKind(pub(crate) u32);

impl KeyKind {
    /// The caller's own bytes.
    pub const RAW: Self = Self(0);
    /// Fields, from a [`KeyBuilder`].
    pub const BUILT: Self = Self(1);
    /// Fields, among them a tensor's state, which means nothing in another process.
    pub const STATE: Self = Self(2);
    /// An object of the host.
    pub const HOST: Self = Self(3);
    /// Fields, among them the state of a tensor without a version. Such a key always misses, and is never kept.
    pub const UNCACHEABLE: Self = Self(4);
    /// The id of a trie's sequence.
    pub const FUSION: Self = Self(5);
    /// That sequence's records, which stand for it in a store.
    pub const RECORDS: Self = Self(6);
    /// Fields in the form that is quickest to write. It stands for the key of one of the kinds above that it unpacks to.
    pub(crate) const PACKED: Self = Self(7);

    /// The kind that has this number in a stored entry.
    pub(crate) fn stored_as(number: u32) -> Option<Self> {
        [Self::RAW, Self::BUILT, Self::RECORDS].into_iter().find(|kind| kind.0 == number)
    }

    pub(crate) fn has_fields(self) -> bool {
        matches!(self, Self::BUILT | Self::STATE | Self::UNCACHEABLE)
    }
}

#[derive(Clone, Copy)]
pub enum Link<'a> {
    None,
    /// Not yet given a number.
    Host(&'a dyn HostKey),
    Anchor(&'a Arc<dyn Anchor>),
    Packed(&'a dyn Unpack),
}

/// Makes the canonical form of one packed key when that is first needed, and keeps it.
pub trait Unpack: Sync {
    fn unpack(&self, packed: &[u8]) -> Result<Key<'_>>;
}

/// Set in `Key::owner` when the bytes end with further owners' ids and then their number, each a `u32`.
pub const MORE_OWNERS: u32 = 1 << 31;

/// A borrowed key. Strings and byte slices convert to one, and it prints in a form that is safe for a terminal.
#[derive(Clone, Copy)]
pub struct Key<'a> {
    pub(crate) kind: KeyKind,
    /// The id of its first owner, or 0.
    pub(crate) owner: u32,
    pub(crate) bytes: &'a [u8],
    pub(crate) link: Link<'a>,
}

impl<'a, T: AsRef<[u8]> + ?Sized> From<&'a T> for Key<'a> {
    #[inline]
    fn from(bytes: &'a T) -> Self {
        Self::new(KeyKind::RAW, bytes.as_ref())
    }
}

/// A key's size, kind and owner, so that one comparison checks all three.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Shape(u64);

const SIZE_BITS: u32 = MAX_KEY_SIZE.ilog2() + 2;

/// Above every kind.
const CONDITIONAL: u64 = 1 << 31;

impl Shape {
    /// Unequal to the shape of any key, so that the lock-free lookup passes the entry by at no cost to the others.
    pub fn conditional(self) -> Self {
        Self(self.0 | CONDITIONAL)
    }

    pub fn size(self) -> usize {
        (self.0 & ((1 << SIZE_BITS) - 1)) as usize
    }

    pub fn key<'a>(self, bytes: &'a [u8], anchor: Option<&'a Arc<dyn Anchor>>) -> Key<'a> {
        let (kind, owner) = (KeyKind((self.0 & !CONDITIONAL) as u32 >> SIZE_BITS), (self.0 >> 32) as u32);
        Key { kind, owner, bytes, link: anchor.map_or(Link::None, Link::Anchor) }
    }
}

/// Decoded, a key can take thirty times its size.
const LARGEST_DESCRIBED: usize = 1 << 20;

impl<'a> Key<'a> {
    #[inline]
    pub(crate) fn new(kind: KeyKind, bytes: &'a [u8]) -> Self {
        Self { kind, owner: 0, bytes, link: Link::None }
    }

    /// The key that a [`KeyBuilder`] once made these bytes for.
    pub fn built(bytes: &'a [u8]) -> Self {
        Self::new(KeyKind::BUILT, bytes)
    }

    /// A key that cannot be bytes. Its entry lives in memory only.
    pub fn host(object: &'a dyn HostKey) -> Self {
        Self { link: Link::Host(object), ..Self::new(KeyKind::HOST, &[]) }
    }

    #[inline]
    pub(crate) fn packed(bytes: &'a [u8], unpack: &'a dyn Unpack) -> Self {
        Self { link: Link::Packed(unpack), ..Self::new(KeyKind::PACKED, bytes) }
    }

    /// The key itself, unless it is packed. Only a hit through an alias does without this.
    #[inline]
    pub(crate) fn unpacked(self) -> Result<Self> {
        if let Link::Packed(form) = self.link { form.unpack(self.bytes) } else { Ok(self) }
    }

    /// A [`KeyBuilder`] gives out no key that cannot be unpacked.
    #[inline]
    fn canonical(self) -> Self {
        self.unpacked().unwrap_or(self)
    }

    /// How it was made.
    pub fn kind(&self) -> KeyKind {
        self.canonical().kind
    }

    /// Its bytes. A host key has none.
    pub fn bytes(&self) -> &'a [u8] {
        if self.kind == KeyKind::HOST { &[] } else { self.canonical().split().0 }
    }

    /// The object of a host key.
    pub fn host_object(&self) -> Option<&'a dyn HostKey> {
        match self.link {
            Link::Host(object) => Some(object),
            _ => self.anchor_as().map(Interned::object),
        }
    }

    /// As a call would give it: without its owners, and a host key by its object.
    pub(crate) fn as_given(self) -> Self {
        self.host_object().map_or(Self::new(self.kind(), self.bytes()), Self::host)
    }

    pub(crate) fn anchor(&self) -> Option<&'a Arc<dyn Anchor>> {
        if let Link::Anchor(anchor) = self.link { Some(anchor) } else { None }
    }

    pub(crate) fn anchor_as<T: Anchor>(&self) -> Option<&'a T> {
        (&**self.anchor()? as &dyn Any).downcast_ref()
    }

    /// The caller's bytes, and the ids of the owners after the first.
    pub(crate) fn split(&self) -> (&'a [u8], &'a [[u8; 4]]) {
        let Some((rest, count)) = self.bytes.split_last_chunk().filter(|_| self.owner & MORE_OWNERS != 0) else {
            return (self.bytes, &[]);
        };
        let (own, ids) = rest.split_at(rest.len() - 4 * u32::from_ne_bytes(*count) as usize);
        (own, ids.as_chunks().0)
    }

    pub(crate) fn owners(&self) -> impl Iterator<Item = u32> + use<'a> {
        let first = Some(self.owner & !MORE_OWNERS).filter(|&id| id != 0);
        first.into_iter().chain(self.split().1.iter().copied().map(u32::from_ne_bytes))
    }

    /// Whether it means the same in another process.
    pub(crate) fn is_storable(&self) -> bool {
        match self.anchor() {
            // The first owner is the trie's own.
            Some(anchor) => anchor.is_storable() && self.owner & MORE_OWNERS == 0,
            None => self.owner == 0 && KeyKind::stored_as(self.kind.0).is_some(),
        }
    }

    /// A storable key as stores know it.
    pub(crate) fn stored(&self) -> (KeyKind, Cow<'a, [u8]>) {
        self.anchor().map_or((self.kind, self.bytes.into()), |anchor| (KeyKind::RECORDS, anchor.records().into()))
    }

    pub(crate) fn check_size(size: usize) -> Result<()> {
        if size > MAX_KEY_SIZE {
            return Err(Error::limit(format!(
                "key_size is {size}, over the limit of 64 MiB: use a digest of the content"
            )));
        }
        Ok(())
    }

    pub(crate) fn fields_if_small(&self) -> Option<Field<'a>> {
        (self.bytes.len() <= LARGEST_DESCRIBED).then(|| self.fields()).flatten()
    }

    pub(crate) fn subject(&self) -> Option<&'a [u8]> {
        self.fields_if_small()?.subject()
    }

    /// The fields of a built key.
    pub fn fields(&self) -> Option<Field<'a>> {
        match self.kind() {
            KeyKind::BUILT => Field::decode(self.bytes()),
            KeyKind::STATE | KeyKind::UNCACHEABLE => Field::decode_local(self.bytes()),
            _ => None,
        }
    }

    /// As it prints, but cut to fit in a message.
    #[doc(hidden)]
    pub fn brief(&self) -> String {
        const LONGEST: usize = 300;
        let shown = match self.kind {
            KeyKind::RAW => Key::from(&self.bytes()[..self.bytes().len().min(LONGEST)]).to_string(),
            _ if self.bytes.len() > LARGEST_DESCRIBED => format!("a key of {} bytes", self.bytes.len()),
            _ => self.to_string(),
        };
        shorten(shown, LONGEST)
    }

    /// Right only for a key whose size has been checked.
    #[inline]
    pub(crate) fn shape(&self) -> Shape {
        Shape(u64::from(self.owner) << 32 | u64::from(self.kind.0 << SIZE_BITS) | self.bytes.len() as u64)
    }
}

/// Does not look into the object of a host key.
impl PartialEq for Key<'_> {
    fn eq(&self, other: &Self) -> bool {
        let (this, other) = (self.canonical(), other.canonical());
        this.shape() == other.shape() && this.bytes == other.bytes
    }
}
