//! From an entry to one whose payload is a zstd frame, and back. Neither result is sealed.

use std::io::{self, Cursor};

use zstd_safe::DCtx;

use super::format::{self, Flaw};
use crate::sys::pages;

/// On executables, higher levels save little more and take several times as long.
const LEVEL: i32 = 1;
/// No frame may unpack to more. A larger payload is stored as it is.
const LARGEST_PAYLOAD: usize = 2 << 30;
/// zstd's own limit: a block of 4 bytes stands for at most 128 KiB.
const HIGHEST_RATIO: usize = 32 << 10;
const LEAST_SAVING: usize = 512;

/// The entry up to its payload, with room for `more` bytes after it.
fn copy_of_header(header: &[u8], is_compressed: bool, more: usize) -> io::Result<Cursor<Vec<u8>>> {
    let mut entry = Vec::new();
    pages::reserve(&mut entry, header.len() + more)?;
    entry.extend_from_slice(header);
    format::set_compressed(&mut entry, is_compressed);
    let mut entry = Cursor::new(entry);
    entry.set_position(header.len() as u64);
    Ok(entry)
}

/// `None` unless that saves an eighth of the payload, and 512 bytes.
pub fn compress(entry: &[u8]) -> Option<Vec<u8>> {
    let (header, payload) = entry.split_at_checked(format::payload_start(entry) as usize)?;
    let most = payload.len().checked_sub(LEAST_SAVING.max(payload.len() / 8));
    let most = most.filter(|_| payload.len() <= LARGEST_PAYLOAD)?;
    let mut compressed = copy_of_header(header, true, most).ok()?;
    let size = zstd_safe::compress(&mut compressed, payload, LEVEL).ok()?;
    (size <= most).then(|| compressed.into_inner())
}

/// For an entry that [`format::parse`] accepts. The outer error is the reader's own want of memory.
pub fn decompress(entry: &[u8]) -> io::Result<Result<Vec<u8>, Flaw>> {
    let (header, frame) = entry.split_at(format::payload_start(entry) as usize);
    let most = LARGEST_PAYLOAD.min(frame.len().saturating_mul(HIGHEST_RATIO));
    let size = zstd_safe::get_frame_content_size(frame).ok().flatten().filter(|&size| size <= most as u64);
    let Some(size) = size.map(|size| size as usize) else {
        return Ok(Err(Flaw::Damaged("its compressed payload states no size, or one over the limit")));
    };
    let mut plain = copy_of_header(header, false, size)?;
    let unpacked = DCtx::try_create().ok_or(io::ErrorKind::OutOfMemory)?.decompress(&mut plain, frame);
    Ok(if unpacked == Ok(size) { Ok(plain.into_inner()) } else { Err(Flaw::Damaged("its payload does not unpack")) })
}
