//! Finding out how a file, a folder, a variable or a program is at this moment.
//!
//! A name may come from a store. So only regular files are opened, nothing waits for one, and nothing but a digest is kept.

use std::ffi::OsStr;
use std::fs::{self, Metadata};
use std::io::{self, ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use lru::LruCache;
use twox_hash::XxHash3_64;

use super::dependency::{Content, Dependency, MOST_DEPENDENCIES};
use super::history::{self, changed_at};
use crate::deadline::Deadline;
use crate::key::NumberHasher;
use crate::sys::files;
use crate::sys::sync::{Mutex, global};

global! {
    /// The files that this process has read, by their stamps.
    static REMEMBERED: Mutex<Option<LruCache<u64, Content, NumberHasher>>> = Mutex::new(None);
}

/// Files under /proc state no size. This much is read of one.
const LARGEST_WITHOUT_SIZE: u64 = 16 << 20;
const PIECE: usize = 64 << 10;

fn stamp_of(file: &Metadata) -> u64 {
    let times = [file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()].map(i64::cast_unsigned);
    let fields = [[file.dev(), file.ino(), file.size(), 0], times].map(|half| half.map(u64::to_le_bytes));
    XxHash3_64::oneshot(fields.as_flattened().as_flattened()).max(1)
}

/// `None` if there is nothing at the path.
pub fn stamp(path: &Path) -> Option<u64> {
    fs::metadata(path).ok().as_ref().map(stamp_of)
}

fn regular(file: Metadata) -> io::Result<Metadata> {
    if file.is_file() { Ok(file) } else { Err(io::Error::other("it is not a regular file")) }
}

/// Whether the file has the content that a build found.
pub fn file_is(path: &Path, expected: &Dependency, deadline: Deadline<'_>) -> io::Result<bool> {
    let found = regular(fs::metadata(path)?)?;
    if stamp_of(&found) == expected.stamp {
        return Ok(true);
    }
    let is_sized_alike = found.len() == expected.content.size;
    Ok(is_sized_alike && content_of(path, &found, deadline)?.0 == expected.content)
}

/// The file's content, and the stamp by which another process may recognize it.
pub fn file(path: &Path, deadline: Deadline<'_>) -> io::Result<(Content, u64)> {
    let found = regular(fs::metadata(path)?)?;
    let (content, is_remembered) = content_of(path, &found, deadline)?;
    // Images with whole seconds, such as squashfs, give the same inode and times to different files.
    Ok((content, if is_remembered && found.ctime_nsec() != 0 { stamp_of(&found) } else { 0 }))
}

/// Also says whether the stamp of `found` stands for that content from now on.
fn content_of(path: &Path, found: &Metadata, deadline: Deadline<'_>) -> io::Result<(Content, bool)> {
    let stamp = stamp_of(found);
    if let Some(content) = REMEMBERED.lock().as_mut().and_then(|remembered| remembered.get(&stamp).copied()) {
        return Ok((content, true));
    }
    // Otherwise a change could follow in the same tick, and leave the stamp as it is.
    let is_settled = changed_at(found) < history::now();

    let file = files::open_to_read(path)?;
    let check_stamp = || match stamp_of(&file.metadata()?) == stamp {
        true => Ok(()),
        false => Err(io::Error::other("it changed while it was read")),
    };
    check_stamp()?;
    let most = found.len().max(LARGEST_WITHOUT_SIZE);
    let (mut hasher, mut rest, mut piece) = (blake3::Hasher::new(), (&file).take(most + 1), Vec::with_capacity(PIECE));
    while rest.by_ref().take(PIECE as u64).read_to_end(&mut piece)? > 0 {
        if hasher.update(&piece).count() % (16 << 20) == 0 {
            deadline.next_sleep().map_err(io::Error::other)?;
        }
        piece.clear();
    }
    check_stamp()?;
    if hasher.count() > most {
        return Err(io::Error::other("it has no end"));
    }

    let content = Content { digest: hasher.finalize().into(), size: found.len() };
    // A file that is made up as it is read states a wrong size, and changes without a trace.
    let is_remembered = is_settled && found.len() == hasher.count() && found.len() > 0;
    if is_remembered {
        let mut remembered = REMEMBERED.lock();
        let remembered = remembered.get_or_insert_with(|| LruCache::unbounded_with_hasher(NumberHasher::default()));
        remembered.put(stamp, content);
        if remembered.len() > MOST_DEPENDENCIES {
            remembered.pop_lru();
        }
    }
    Ok((content, is_remembered))
}

/// A link that leads nowhere is absent too.
pub fn is_absent(path: &Path) -> bool {
    fs::metadata(path).is_err_and(|error| matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory))
}

/// Each part ends with a NUL, which none contains.
fn digest_of<'a>(parts: impl IntoIterator<Item = &'a OsStr>) -> Content {
    let mut hasher = blake3::Hasher::new();
    parts.into_iter().for_each(|part| _ = hasher.update(part.as_bytes()).update(b"\0"));
    Content { digest: hasher.finalize().into(), size: 0 }
}

/// Of the names in a folder.
pub fn listing(folder: &Path) -> io::Result<Content> {
    let mut names = fs::read_dir(folder)?.map(|member| Ok(member?.file_name())).collect::<io::Result<Vec<_>>>()?;
    names.sort_unstable();
    Ok(digest_of(names.iter().map(AsRef::as_ref)))
}

pub fn variable(name: &OsStr) -> Content {
    std::env::var_os(name).map(|value| digest_of([name, &value])).unwrap_or_default()
}

/// The folders of `PATH` that lack the program, up to the first that has it, and its path there.
pub fn search_path(name: &OsStr) -> (Vec<PathBuf>, Option<PathBuf>) {
    let is_program = |path: &PathBuf| fs::metadata(path).is_ok_and(|file| file.is_file() && file.mode() & 0o111 != 0);
    let mut lacking = Vec::new();
    for folder in std::env::split_paths(&std::env::var_os("PATH").unwrap_or("/bin:/usr/bin".into())) {
        match Some(folder.join(name)).filter(is_program) {
            None => lacking.push(folder),
            found => return (lacking, found),
        }
    }
    (lacking, None)
}
