//! The bytes of an entry, which are the same in every kind of store. `docs/format.md` has the grammar.

use std::collections::TryReserveError;

use twox_hash::XxHash3_128;

use crate::dependencies::{Dependency, encode_list};
use crate::key::{Key, KeyKind};

const MAGIC: [u8; 8] = *b"KILN\r\n\x1a\n";
/// An entry states the oldest format that has all of its flags, so that older releases read what they can.
const FORMATS_BY_FLAGS: [u32; 6] = [1, 2, 3, 3, 3, 3];
const NEWEST_FORMAT: u32 = 3;
/// The flag of a payload that is a zstd frame. The others are those of [`Holds`].
const COMPRESSED: u32 = 1;

const FORMAT_AT: usize = 8;
const CHECKSUM_AT: usize = 16;
const SIGNATURE_AT: usize = 32;
const PAYLOAD_SIZE_AT: usize = 64;
const BUILD_NS_AT: usize = 72;
const CREATED_NS_AT: usize = 80;
/// Where the bytes of [`version`] end.
pub const VERSION_END: usize = CREATED_NS_AT + 8;
const SIZES_AT: usize = 88;
const KEY_KIND_AT: usize = 104;
/// Repeats what the format says, where the checksum and the signature cover it.
const FLAGS_AT: usize = 108;
/// The part of an entry whose fields have fixed places.
pub const HEAD_SIZE: usize = 112;
/// Of a payload, and of a value that follows its dependencies.
pub const PAYLOAD_ALIGNMENT: usize = 64;

/// The key of the keyed hash that signs entries.
pub type SigningKey = [u8; 32];

/// What an entry says about itself.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Header<'a> {
    /// The name of the cache that wrote it.
    pub name: &'a str,
    /// That cache's compat.
    pub compat: &'a str,
    /// Who wrote it, for people.
    pub producer: &'a str,
    /// The whole key.
    pub key: Key<'a>,
    /// How long the value took to build.
    pub build_ns: u64,
    /// When it was built. This also tells one version of a key's value from another.
    pub created_ns: u64,
}

/// What an entry's payload is. The numbers are its flags.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holds {
    /// What `serialize` wrote.
    Value = 0,
    /// A list of dependencies, and then that.
    DependentValue = 2,
    /// The list of its key's entries.
    Manifest = 4,
}

/// Why some bytes are not an entry that can be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    /// A later release wrote them.
    Newer,
    /// They are intact, but not signed with the reader's secret. That may be the reader's fault.
    Unsigned,
    /// What is wrong with them.
    Damaged(&'static str),
}

/// An entry up to its payload. Append that, then [`seal`] it.
pub fn begin(header: &Header<'_>) -> Result<Vec<u8>, TryReserveError> {
    let (kind, key) = header.key.stored();
    let parts = [header.name.as_bytes(), header.compat.as_bytes(), header.producer.as_bytes(), &key];
    let mut entry = MAGIC.to_vec();
    entry.resize(BUILD_NS_AT, 0);
    entry.extend([header.build_ns, header.created_ns].iter().flat_map(|time| time.to_le_bytes()));
    entry.extend(parts.iter().flat_map(|part| (part.len() as u32).to_le_bytes()));
    entry.extend(kind.0.to_le_bytes());
    entry.resize(HEAD_SIZE, 0);
    set_flags(&mut entry, 0);
    entry.try_reserve_exact(payload_start(&entry) as usize - HEAD_SIZE)?;
    parts.iter().for_each(|part| entry.extend_from_slice(part));
    entry.resize(entry.len().next_multiple_of(PAYLOAD_ALIGNMENT), 0);
    Ok(entry)
}

/// Adds the dependencies, if there are any, to an entry that was just begun. The value follows.
pub fn add_dependencies(entry: &mut Vec<u8>, dependencies: &[Dependency]) {
    if !dependencies.is_empty() {
        set_holds(entry, Holds::DependentValue);
        encode_list(dependencies, entry);
        entry.resize(entry.len().next_multiple_of(PAYLOAD_ALIGNMENT), 0);
    }
}

fn flags(head: &[u8]) -> u32 {
    u32::from_le_bytes(field(head, FLAGS_AT))
}

fn set_flags(head: &mut [u8], flags: u32) {
    let format = FORMATS_BY_FLAGS[flags as usize];
    for (at, number) in [(FORMAT_AT, format), (FORMAT_AT + 4, !format), (FLAGS_AT, flags)] {
        head[at..at + 4].copy_from_slice(&number.to_le_bytes());
    }
}

/// For an entry that was just begun.
pub fn set_holds(head: &mut [u8], holds: Holds) {
    set_flags(head, holds as u32);
}

/// What the payload is, once it is unpacked.
pub fn holds(head: &[u8]) -> Holds {
    let is_flagged = |&holds: &Holds| flags(head) & holds as u32 != 0;
    [Holds::DependentValue, Holds::Manifest].into_iter().find(is_flagged).unwrap_or(Holds::Value)
}

pub(super) fn set_compressed(head: &mut [u8], is_compressed: bool) {
    set_flags(head, holds(head) as u32 | u32::from(is_compressed));
}

/// Whether the payload is a zstd frame.
pub fn is_compressed(head: &[u8]) -> bool {
    flags(head) & COMPRESSED != 0
}

/// Whether it was sealed with any secret.
pub fn has_signature(head: &[u8]) -> bool {
    field(head, SIGNATURE_AT) != [0; 32]
}

/// Fills in the payload's size, the signature and the checksum.
pub fn seal(entry: &mut [u8], signing_key: Option<&SigningKey>) {
    if entry.len() < HEAD_SIZE {
        return;
    }
    let payload_size = (entry.len() as u64).saturating_sub(payload_start(entry));
    entry[PAYLOAD_SIZE_AT..BUILD_NS_AT].copy_from_slice(&payload_size.to_le_bytes());
    let signature = signing_key.map_or([0; 32], |key| blake3::keyed_hash(key, &entry[PAYLOAD_SIZE_AT..]).into());
    entry[SIGNATURE_AT..PAYLOAD_SIZE_AT].copy_from_slice(&signature);
    let checksum = XxHash3_128::oneshot(&entry[SIGNATURE_AT..]);
    entry[CHECKSUM_AT..SIGNATURE_AT].copy_from_slice(&checksum.to_le_bytes());
}

/// Zero where the bytes end too soon.
fn field<const SIZE: usize>(entry: &[u8], at: usize) -> [u8; SIZE] {
    entry.get(at..).and_then(<[u8]>::first_chunk).copied().unwrap_or([0; SIZE])
}

/// Of the name, the compat, the producer and the key.
fn sizes(head: &[u8]) -> [u64; 4] {
    std::array::from_fn(|index| u32::from_le_bytes(field(head, SIZES_AT + 4 * index)).into())
}

/// Where the head says that the payload starts.
pub fn payload_start(head: &[u8]) -> u64 {
    (HEAD_SIZE as u64 + sizes(head).iter().sum::<u64>()).next_multiple_of(PAYLOAD_ALIGNMENT as u64)
}

/// The [`Header::created_ns`] of an entry, or whatever stands in its place in a damaged one.
pub fn version(head: &[u8]) -> u64 {
    u64::from_le_bytes(field(head, CREATED_NS_AT))
}

/// The size that the whole entry should have.
pub fn check_head(head: &[u8]) -> Result<u64, Flaw> {
    // With its complement, so that a flipped bit does not pass for a newer format and stay for ever.
    let [format, complement] = [FORMAT_AT, FORMAT_AT + 4].map(|at| u32::from_le_bytes(field(head, at)));
    if field(head, 0) != MAGIC || format != !complement || format == 0 {
        Err(Flaw::Damaged("it does not start as an entry does"))
    } else if format > NEWEST_FORMAT {
        Err(Flaw::Newer)
    } else if head.len() < HEAD_SIZE {
        Err(WRONG_SIZE)
    } else if FORMATS_BY_FLAGS.get(flags(head) as usize) != Some(&format) {
        Err(Flaw::Damaged("its format does not fit its payload"))
    } else {
        Ok(payload_start(head).saturating_add(u64::from_le_bytes(field(head, PAYLOAD_SIZE_AT))))
    }
}

/// Of a sound entry that lies under another's name.
pub const MISPLACED: Flaw = Flaw::Damaged("it is the entry of another key");
const WRONG_SIZE: Flaw = Flaw::Damaged("its size is not what its header says");

/// Reads the header from the start of an entry. Nothing vouches for it without the rest.
pub fn parse_header(start: &[u8]) -> Result<Header<'_>, Flaw> {
    check_head(start)?;
    let mut rest = &start[HEAD_SIZE..];
    let [name, compat, producer, key] = sizes(start).map(|size| rest.split_off(..size as usize).ok_or(WRONG_SIZE));
    let text = |bytes| str::from_utf8(bytes).map_err(|_| Flaw::Damaged("its text is not UTF-8"));
    let kind = KeyKind::stored_as(u32::from_le_bytes(field(start, KEY_KIND_AT)));
    Ok(Header {
        name: text(name?)?,
        compat: text(compat?)?,
        producer: text(producer?)?,
        key: Key::new(kind.ok_or(Flaw::Damaged("its kind of key is unknown"))?, key?),
        build_ns: u64::from_le_bytes(field(start, BUILD_NS_AT)),
        created_ns: version(start),
    })
}

/// Checks a whole entry, and returns its header and where its payload starts. If there are keys, one must have signed it.
pub fn parse<'a>(entry: &'a [u8], signing_keys: &[SigningKey]) -> Result<(Header<'a>, usize), Flaw> {
    if check_head(entry)? != entry.len() as u64 {
        return Err(WRONG_SIZE);
    }
    if XxHash3_128::oneshot(&entry[SIGNATURE_AT..]).to_le_bytes() != field(entry, CHECKSUM_AT) {
        return Err(Flaw::Damaged("its checksum is wrong"));
    }
    // A `blake3::Hash` compares in constant time.
    let has_signed = |key| blake3::keyed_hash(key, &entry[PAYLOAD_SIZE_AT..]) == field(entry, SIGNATURE_AT);
    if !signing_keys.is_empty() && !signing_keys.iter().any(has_signed) {
        return Err(Flaw::Unsigned);
    }
    Ok((parse_header(entry)?, payload_start(entry) as usize))
}
