//! What a sound entry holds: a value, perhaps with its dependencies, or a manifest.

use std::io;
use std::ops::{Deref, Range};

use super::compression;
use super::format::{self, Flaw, Holds};
use super::manifest::Manifest;
use crate::dependencies::{Dependency, decode_list};

/// A serialized value that has passed its checksum. It owns its memory, so a value may keep it instead of a copy.
pub struct Payload {
    pub(crate) buffer: Vec<u8>,
    pub(crate) range: Range<usize>,
}

impl Deref for Payload {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.buffer[self.range.clone()]
    }
}

/// An entry with a value.
pub struct Stored {
    /// Its buffer is the whole entry, without compression.
    pub payload: Payload,
    /// Where all of these hold, the value may be used.
    pub dependencies: Vec<Dependency>,
    /// If so, the buffer is not sealed.
    pub was_compressed: bool,
    /// How long the value took to build.
    pub build_ns: u64,
    /// See [`format::version`].
    pub version: u64,
}

/// What a sound entry holds.
pub enum Contents {
    /// A value.
    Value(Stored),
    /// The list of the key's other entries.
    Manifest(Manifest),
}

impl Contents {
    /// For an entry that [`format::parse`] accepts. The outer error is the reader's own want of memory.
    pub fn of(entry: Vec<u8>) -> io::Result<Result<Self, Flaw>> {
        let was_compressed = format::is_compressed(&entry);
        let plain = if was_compressed { compression::decompress(&entry)? } else { Ok(entry) };
        Ok(plain.and_then(|buffer| {
            let (header, holds) = (format::parse_header(&buffer)?, format::holds(&buffer));
            let (build_ns, version) = (header.build_ns, header.created_ns);
            let mut rest = &buffer[format::payload_start(&buffer) as usize..];
            let dependencies = match holds {
                Holds::Value => Some(Vec::new()),
                Holds::DependentValue => decode_list(&mut rest),
                Holds::Manifest => {
                    return Manifest::decode(rest)
                        .map(Self::Manifest)
                        .ok_or(Flaw::Damaged("its manifest is malformed"));
                }
            };
            let start = (buffer.len() - rest.len()).next_multiple_of(format::PAYLOAD_ALIGNMENT);
            let dependencies = dependencies.filter(|_| start <= buffer.len());
            let dependencies = dependencies.ok_or(Flaw::Damaged("its dependencies are malformed"))?;
            let payload = Payload { range: start..buffer.len(), buffer };
            Ok(Self::Value(Stored { payload, dependencies, was_compressed, build_ns, version }))
        }))
    }
}
