//! What a folder holds. Each name is opened from the folder that holds it, so no path is too long.

use std::collections::HashSet;
use std::ffi::{CStr, CString};
use std::fs::File;
use std::io;

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, Stat, openat, statat};

use crate::sys::descriptors::above_standard_streams;
use crate::text::Escaped;

/// The most files and folders in one directory, at all depths together.
pub const MAX_ITEMS: usize = 1_000_000;
/// The most names in a path. A walk holds a descriptor for each.
pub const MAX_DEPTH: usize = 128;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Folder,
    File,
    Executable,
}

pub struct Item {
    /// How many folders lie between it and the root.
    pub depth: u8,
    pub name: CString,
    /// A link to a file of the listing counts as that file. `None`: any other link, or a special file.
    pub kind: Option<Kind>,
    pub size: u64,
    is_link: bool,
    /// The device and the inode.
    file: (u64, u64),
}

/// The items of each folder follow it at once, in the order of their names' bytes.
pub struct Listing(pub Vec<Item>);

impl Listing {
    pub fn of(root: &File, max_items: usize) -> io::Result<Self> {
        let mut items = Vec::new();
        list(root, 0, &mut items, &mut { max_items })?;
        if items.iter().any(|item| item.is_link) {
            let inside: HashSet<_> = items.iter().filter(|item| !item.is_link).map(|item| item.file).collect();
            items.iter_mut().filter(|item| !inside.contains(&item.file)).for_each(|item| item.kind = None);
        }
        Ok(Self(items))
    }

    /// The bytes that it takes where it lies.
    pub fn weight(&self) -> u64 {
        self.0.iter().filter(|item| !item.is_link).fold(0, |sum, item| sum.saturating_add(item.size))
    }

    /// Gives `visit` the root as `.`, and then each item, with the open folder that holds it.
    pub fn visit(
        &self,
        root: &File,
        mut visit: impl FnMut(&File, &CStr, Option<Kind>) -> io::Result<()>,
    ) -> io::Result<()> {
        visit(root, c".", Some(Kind::Folder))?;
        let mut walk = Walk::new(root.try_clone()?);
        self.0.iter().try_for_each(|item| {
            visit(walk.folder(item.depth)?, &item.name, item.kind)?;
            if item.kind == Some(Kind::Folder) { walk.enter(item.depth, &item.name) } else { Ok(()) }
        })
    }
}

fn list(folder: &File, depth: u8, items: &mut Vec<Item>, room: &mut usize) -> io::Result<()> {
    let mut names = Vec::new();
    for entry in Dir::read_from(folder)? {
        let name = entry?.file_name().to_owned();
        if ![c".", c".."].contains(&&*name) {
            *room = room.checked_sub(1).ok_or_else(too_many)?;
            check_depth(depth)?;
            names.push(name);
        }
    }
    names.sort_unstable();
    for name in names {
        let item = describe(folder, depth, name)?;
        let inner = (item.kind == Some(Kind::Folder)).then(|| open_folder(folder, &item.name)).transpose()?;
        items.push(item);
        inner.map_or(Ok(()), |inner| list(&inner, depth + 1, items, room))?;
    }
    Ok(())
}

#[allow(clippy::unnecessary_cast)] // The types of `Stat` differ between systems.
fn describe(folder: &File, depth: u8, name: CString) -> io::Result<Item> {
    let type_of = |status: &Stat| FileType::from_raw_mode(status.st_mode);
    let own = statat(folder, &name, AtFlags::SYMLINK_NOFOLLOW).map_err(|cause| about(&name, cause))?;
    let is_link = type_of(&own) == FileType::Symlink;
    let status = if is_link { statat(folder, &name, AtFlags::empty()).unwrap_or(own) } else { own };
    let kind = match type_of(&status) {
        FileType::Directory if !is_link => Some(Kind::Folder),
        FileType::RegularFile if status.st_mode & 0o100 != 0 => Some(Kind::Executable),
        FileType::RegularFile => Some(Kind::File),
        _ => None,
    };
    let file = (status.st_dev as u64, status.st_ino as u64);
    Ok(Item { depth, name, kind, size: status.st_size as u64, is_link, file })
}

/// The open folders from the root down to an item, for going through items in the order of a listing.
pub struct Walk(Vec<File>);

impl Walk {
    pub fn new(root: File) -> Self {
        Self(vec![root])
    }

    /// The folder of the next item, which has this depth.
    pub fn folder(&mut self, depth: u8) -> io::Result<&File> {
        self.0.truncate(usize::from(depth) + 1);
        self.0.get(usize::from(depth)).ok_or_else(|| malformed("an item comes before its folder"))
    }

    /// The next item is a folder.
    pub fn enter(&mut self, depth: u8, name: &CStr) -> io::Result<()> {
        open_folder(self.folder(depth)?, name).map(|inner| self.0.push(inner))
    }
}

pub fn open(folder: &File, name: &CStr, flags: OFlags, mode: Mode) -> io::Result<File> {
    let opened = openat(folder, name, flags | OFlags::CLOEXEC, mode).map_err(|cause| about(name, cause))?;
    above_standard_streams(opened.into())
}

fn open_folder(folder: &File, name: &CStr) -> io::Result<File> {
    open(folder, name, OFlags::DIRECTORY | OFlags::NOFOLLOW, Mode::empty())
}

pub fn check_depth(depth: u8) -> io::Result<()> {
    if usize::from(depth) < MAX_DEPTH { Ok(()) } else { Err(over_limit(format!("it is over {MAX_DEPTH} levels deep"))) }
}

pub fn too_many() -> io::Error {
    over_limit(format!("it has over {MAX_ITEMS} files and folders"))
}

fn over_limit(message: String) -> io::Error {
    io::Error::new(io::ErrorKind::QuotaExceeded, message + ": put some of it in an archive")
}

pub fn malformed(message: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, message)
}

/// Adds the name of the item at fault.
pub fn about(name: &CStr, cause: impl Into<io::Error>) -> io::Error {
    let cause = cause.into();
    io::Error::new(cause.kind(), format!("'{}': {cause}", Escaped(name.to_bytes())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_counts_the_files_and_folders_at_every_depth() -> io::Result<()> {
        let root = tempfile::tempdir()?;
        std::fs::create_dir_all(root.path().join("a/b"))?;
        File::create(root.path().join("a/b/c"))?;
        assert_eq!(Listing::of(&File::open(&root)?, 3)?.0.len(), 3);
        let refusal = Listing::of(&File::open(&root)?, 2).err().map(|error| error.to_string());
        assert_eq!(refusal, Some(too_many().to_string()));
        Ok(())
    }
}
