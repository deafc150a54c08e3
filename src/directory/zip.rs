//! Reads the directories that release 0.1 stored: ZIP archives without compression, each folder before its files.

use std::ffi::OsStr;
use std::fs::{DirBuilder, OpenOptions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use rawzip::{CompressionMethod, ZipArchive};

use super::archive::{fill, is_name};
use super::listing::malformed;
use crate::sys::descriptors::above_standard_streams;

pub const MAGIC: &[u8] = b"PK";

pub fn unpack(packed: &[u8], root: &Path) -> io::Result<()> {
    let damaged = |cause: rawzip::Error| malformed(&cause.to_string());
    let archive = ZipArchive::from_slice(packed).map_err(damaged)?;
    // Members may overlap, so each being inside the archive is not enough.
    let mut room = packed.len();
    for member in archive.entries() {
        let member = member.map_err(damaged)?;
        let content = archive.get_entry(member.wayfinder()).map_err(damaged)?.data();
        let left = room.checked_sub(content.len()).filter(|_| member.compression_method() == CompressionMethod::STORE);
        room = left.ok_or_else(|| malformed("the archive unpacks to more than its size"))?;

        let name = member.file_path().as_bytes();
        let folder = name.strip_suffix(b"/");
        if !folder.unwrap_or(name).split(|&byte| byte == b'/').all(is_name) {
            return Err(malformed("a member's path would leave its folder"));
        }
        let path = root.join(OsStr::from_bytes(name));
        if folder.is_some() {
            DirBuilder::new().mode(0o755).create(path)?;
        } else {
            let mode = if member.external_attributes() >> 16 & 0o100 == 0 { 0o644 } else { 0o755 };
            let file = OpenOptions::new().write(true).create_new(true).mode(mode).open(path)?;
            fill(above_standard_streams(file)?, content)?;
        }
    }
    Ok(())
}
