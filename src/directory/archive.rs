//! A directory as bytes. `docs/format.md` has the grammar.
//!
//! An item has one name and no path, and is only ever a new file or a new folder. So nothing unpacks outside the root.

use std::ffi::CStr;
use std::fs::File;
use std::io::{self, Read, Write};

use rustix::fs::{Mode, OFlags, mkdirat};

use super::listing::{Kind, Listing, MAX_ITEMS, Walk, about, check_depth, malformed, open, too_many};
use crate::sys::files;

const MAGIC: &[u8; 8] = b"KILNDIR1";
/// In the order of their numbers in an archive.
const KINDS: [Kind; 3] = [Kind::Folder, Kind::File, Kind::Executable];
/// An item's kind, depth and size, and the NUL after its name.
const ITEM_OVERHEAD: usize = 11;

/// At least the size of the archive.
pub fn size(listing: &Listing) -> usize {
    let sizes = listing.0.iter().flat_map(|item| [ITEM_OVERHEAD, item.name.count_bytes(), item.size as usize]);
    sizes.fold(MAGIC.len() + size_of::<u32>(), usize::saturating_add)
}

/// Equal files give equal bytes. `io::copy` reads straight into `out` if that is a `Vec`.
pub fn pack(listing: &Listing, root: File, out: &mut impl Write) -> io::Result<()> {
    out.write_all(MAGIC)?;
    out.write_all(&(listing.0.len() as u32).to_le_bytes())?;
    let mut walk = Walk::new(root);
    for item in &listing.0 {
        let Some(kind) = KINDS.iter().position(|&kind| Some(kind) == item.kind) else {
            return Err(about(
                &item.name,
                malformed("it is not a file, a folder, or a link to a file in the directory"),
            ));
        };
        let is_folder = item.kind == Some(Kind::Folder);
        out.write_all(&[kind as u8, item.depth])?;
        out.write_all(&if is_folder { 0 } else { item.size }.to_le_bytes())?;
        out.write_all(item.name.as_bytes_with_nul())?;
        if is_folder {
            walk.enter(item.depth, &item.name)?;
            continue;
        }
        let file = open(walk.folder(item.depth)?, &item.name, OFlags::NONBLOCK, Mode::empty())?;
        if io::copy(&mut (&file).take(item.size), out)? != item.size || file.metadata()?.len() != item.size {
            return Err(about(&item.name, io::Error::other("it changed while it was read")));
        }
    }
    Ok(())
}

pub fn unpack(packed: &[u8], root: File) -> io::Result<()> {
    // A malformed archive is refused before anything is written.
    for_each_item(packed, |_, _, _, _| Ok(()))?;
    let mut walk = Walk::new(root);
    for_each_item(packed, |kind, depth, name, content| {
        let folder = walk.folder(depth)?;
        let mode = Mode::from_raw_mode(if kind == Kind::File { 0o644 } else { 0o755 });
        if kind == Kind::Folder {
            mkdirat(folder, name, mode).map_err(|cause| about(name, cause))?;
            return walk.enter(depth, name);
        }
        let file = open(folder, name, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL, mode)?;
        fill(file, content).map_err(|cause| about(name, cause))
    })
}

pub fn fill(mut file: File, content: &[u8]) -> io::Result<()> {
    files::check_size_limit(content.len())?;
    file.write_all(content)?;
    files::close(file)
}

/// Whether it names something directly in a folder.
pub fn is_name(name: &[u8]) -> bool {
    !matches!(name, b"" | b"." | b"..") && !name.contains(&b'/')
}

fn for_each_item(packed: &[u8], mut visit: impl FnMut(Kind, u8, &CStr, &[u8]) -> io::Result<()>) -> io::Result<()> {
    let wrong_size = || malformed("the archive's size is not what it says");
    let mut rest = packed.strip_prefix(MAGIC).ok_or_else(|| malformed("the bytes are not those of a directory"))?;
    let count = u32::from_le_bytes(take(&mut rest).ok_or_else(wrong_size)?);
    if count as usize > MAX_ITEMS {
        return Err(too_many());
    }
    for _ in 0..count {
        let [kind, depth, size @ ..] = take::<10>(&mut rest).ok_or_else(wrong_size)?;
        let name = CStr::from_bytes_until_nul(rest).map_err(|_| wrong_size())?;
        rest = &rest[name.count_bytes() + 1..];
        let content = rest.split_off(..u64::from_le_bytes(size) as usize).ok_or_else(wrong_size)?;
        let kind = *KINDS.get(usize::from(kind)).ok_or_else(|| malformed("an item is of an unknown kind"))?;
        check_depth(depth)?;
        if !is_name(name.to_bytes()) {
            return Err(malformed("an item's name would leave its folder"));
        }
        visit(kind, depth, name, content)?;
    }
    if rest.is_empty() { Ok(()) } else { Err(wrong_size()) }
}

fn take<const SIZE: usize>(rest: &mut &[u8]) -> Option<[u8; SIZE]> {
    rest.split_off(..SIZE)?.try_into().ok()
}
