//! A sequence of records as bytes, in a trie and in a store: each is a little-endian `u32` of its size times 16 plus its
//! kind, and then its bytes.

use super::{Key, KeyKind, same_bytes};

const KIND_BITS: u32 = 4;

#[inline]
fn head(record: Key<'_>) -> [u8; 4] {
    ((record.bytes.len() as u32) << KIND_BITS | record.kind.0).to_le_bytes()
}

/// The record's size must have been checked.
pub fn push(sequence: &mut Vec<u8>, record: Key<'_>) {
    sequence.extend_from_slice(&head(record));
    sequence.extend_from_slice(record.bytes);
}

/// How many bytes `record` takes at the start of `sequence`, if it is there.
#[inline(always)]
pub fn size_at_start(sequence: &[u8], record: Key<'_>) -> Option<usize> {
    let (first, rest) = sequence.split_first_chunk()?;
    (same_bytes(rest.get(..record.bytes.len())?, record.bytes) && *first == head(record)).then_some(size_of(record))
}

#[inline]
pub fn size_of(record: Key<'_>) -> usize {
    4 + record.bytes.len()
}

/// The records of a sequence. It ends early at a record that is cut short.
pub fn iter(mut sequence: &[u8]) -> impl Iterator<Item = Key<'_>> {
    std::iter::from_fn(move || {
        let head = u32::from_le_bytes(*sequence.split_off(..4)?.first_chunk()?);
        Some(Key::new(KeyKind(head & ((1 << KIND_BITS) - 1)), sequence.split_off(..(head >> KIND_BITS) as usize)?))
    })
}
