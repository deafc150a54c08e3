//! A store in a directory, local or on a shared mount: one file an entry, written under another name and renamed.

mod access;
mod budget;
mod claims;
mod layout;
mod tally;
mod turn;

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use budget::Budget;
use claims::Claims;
use layout::{Layout, if_present};
use tally::{Amount, Tally};
use turn::Turn;

use super::backend::{Backend, Lease, Visit};
use super::{Id, StoreOptions, format};
use crate::deadline::Deadline;
use crate::sys::{files, process};

/// A file of this size is read without first checking that its header agrees.
const SMALL_FILE: usize = 1 << 20;

pub struct Directory {
    layout: Layout,
    is_writable: bool,
    budget: Option<Budget>,
    claims: Claims,
    /// A lock that never goes costs one wait, not one a write.
    was_denied_a_turn: AtomicBool,
    /// As on some mounts of a bucket, where a file appears only once it is closed.
    lacks_rename: AtomicBool,
}

impl Directory {
    /// Also says whether the directory is there. If not, it may yet appear.
    pub fn open(root: PathBuf, options: &StoreOptions) -> (Self, io::Result<()>) {
        let mut layout = Layout { root, is_shared: options.shared };
        let made = if options.read_only { Ok(()) } else { layout.make_directory(&layout.root) };
        let state = made.and_then(|()| layout.root.canonicalize()).map(|resolved| layout.root = resolved);
        let directory = Self {
            layout,
            is_writable: !options.read_only,
            budget: options.keeps_budget.then_some(Budget { entries: options.max_entries, bytes: options.max_bytes }),
            claims: Claims::default(),
            was_denied_a_turn: AtomicBool::new(false),
            lacks_rename: AtomicBool::new(false),
        };
        (directory, state)
    }

    pub fn root(&self) -> &Path {
        &self.layout.root
    }

    fn tally(&self, deadline: Deadline<'_>) -> io::Result<Tally<'_>> {
        let turn = Turn::take(tally::open(&self.layout)?, !self.was_denied_a_turn.load(Relaxed), deadline)?;
        self.was_denied_a_turn.store(turn.is_denied(), Relaxed);
        Ok(Tally::read(&self.layout, turn))
    }

    fn with_entry<T>(&self, id: Id, read: impl Fn(&File) -> io::Result<T>) -> io::Result<Option<T>> {
        self.layout.look(&self.layout.entry(id), |path| read(&files::open_to_read(path)?))
    }

    /// Leaves no file if it fails.
    fn write_file(&self, path: &Path, entry: &[u8]) -> io::Result<()> {
        let mut file = self.layout.create(path)?;
        let written = file.write_all(entry).inspect(|()| files::touch(&file)).and(files::close(file));
        written.inspect_err(|_| _ = fs::remove_file(path))
    }

    /// Makes room for an entry and counts it, unless one is there that it may not replace. The turn lasts while the
    /// tally does.
    fn reserve(&self, id: Id, size: u64, replace: bool, deadline: Deadline<'_>) -> io::Result<Option<Tally<'_>>> {
        let path = self.layout.entry(id);
        let mut tally = self.tally(deadline)?;
        // Now and then, for what was copied in or left behind. The odds keep the mean cost the same at any size.
        if process::random().is_multiple_of(tally.shards[usize::from(id.shard())].entries.saturating_add(16)) {
            _ = tally.recount(id.shard());
        }
        let present = path.symlink_metadata().ok().map(|found| Amount::of_entry(found.len()));
        if present.is_some() && !replace {
            return Ok(None);
        }
        let (added, replaced) = (Amount::of_entry(size), present.unwrap_or_default());
        if let Some(budget) = self.budget {
            // In case the tally was lost since `trim`.
            tally.last_given = budget.or(tally.last_given).at_least(tally.last_given);
            budget::make_room(&mut tally, added.minus(replaced), budget, Some(id))?;
        }
        // Before the rename, so that a crash leaves the tally too high, which the next scan for room corrects.
        tally.change(id.shard(), |amount| amount.plus(added).minus(replaced));
        tally.write();
        Ok(Some(tally))
    }

    /// Gives a written file its name.
    fn commit(&self, id: Id, temporary: &Path, size: u64, replace: bool, deadline: Deadline<'_>) -> io::Result<bool> {
        let Some(_turn) = self.reserve(id, size, replace, deadline)? else { return Ok(false) };
        let path = self.layout.entry(id);
        let renamed =
            if replace { fs::rename(temporary, &path) } else { files::rename_unless_present(temporary, &path) };
        match renamed {
            Ok(()) => Ok(true),
            // NFS can report the failure of a repeat, after the first request took effect.
            Err(_) if matches!(temporary.try_exists(), Ok(false)) && path.exists() => Ok(true),
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
            Err(error) => Err(error),
        }
    }

    fn write_and_rename(&self, id: Id, entry: &[u8], replace: bool, deadline: Deadline<'_>) -> io::Result<bool> {
        let temporary = self.layout.temporary(id);
        self.write_file(&temporary, entry)?;
        let committed = self.commit(id, &temporary, entry.len() as u64, replace, deadline);
        if !matches!(committed, Ok(true)) {
            _ = fs::remove_file(temporary);
        }
        committed
    }

    /// With a version, spares any other.
    fn unlink(&self, id: Id, version: Option<u64>, deadline: Deadline<'_>) -> io::Result<bool> {
        let path = self.layout.entry(id);
        let Some(found) = self.layout.look(&path, Path::symlink_metadata)? else { return Ok(false) };
        // Renames take turns too, so the entry that is looked at is the one that goes.
        let tally = self.tally(deadline);
        if version.is_some()
            && self.get_start(id, format::HEAD_SIZE, deadline)?.map(|head| format::version(&head)) != version
        {
            return Ok(false);
        }
        let removed = if_present(fs::remove_file(path))?.is_some();
        if removed && let Ok(mut tally) = tally {
            tally.change(id.shard(), |amount| amount.minus(Amount::of_entry(found.len())));
            tally.write();
        }
        Ok(removed)
    }

    /// A reader that meets half of the file takes it for damaged, which costs a build.
    fn write_in_place(&self, id: Id, entry: &[u8], replace: bool, deadline: Deadline<'_>) -> io::Result<bool> {
        if self.reserve(id, entry.len() as u64, replace, deadline)?.is_none() {
            return Ok(false);
        }
        let path = self.layout.entry(id);
        if replace {
            if_present(fs::remove_file(&path))?;
        }
        match self.write_file(&path, entry) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
            written => written.map(|()| true),
        }
    }
}

impl Backend for Directory {
    /// Never maps the file: a truncation elsewhere would then kill the host.
    fn get(&self, id: Id, _: Deadline<'_>) -> io::Result<Option<Vec<u8>>> {
        self.with_entry(id, |file| {
            let (mut entry, size) = (Vec::new(), file.metadata()?.len() as usize);
            if size > SMALL_FILE {
                files::read_up_to(file, &mut entry, format::HEAD_SIZE)?;
                if format::check_head(&entry) != Ok(size as u64) {
                    return Ok(entry);
                }
            }
            files::read_up_to(file, &mut entry, size)?;
            if self.is_writable && format::check_head(&entry).is_ok() {
                files::touch(file);
            }
            Ok(entry)
        })
    }

    fn get_start(&self, id: Id, size: usize, _: Deadline<'_>) -> io::Result<Option<Vec<u8>>> {
        self.with_entry(id, |file| {
            let mut start = Vec::new();
            files::read_up_to(file, &mut start, size).map(|()| start)
        })
    }

    fn put(&self, id: Id, entry: &[u8], replace: bool, deadline: Deadline<'_>) -> io::Result<bool> {
        let amount = Amount::of_entry(entry.len() as u64);
        let is_too_large = |last_given| self.budget.is_some_and(|budget| amount.exceeds(budget.limit(last_given)));
        if is_too_large(Amount::default()) && is_too_large(self.tally(deadline)?.last_given) {
            let message = format!("an entry of {} bytes is larger than the store's budget", entry.len());
            return Err(io::Error::new(ErrorKind::FileTooLarge, message));
        }
        files::check_size_limit(entry.len())?;
        if !self.lacks_rename.load(Relaxed) {
            match self.write_and_rename(id, entry, replace, deadline) {
                Err(error) if error.kind() == ErrorKind::Unsupported => self.lacks_rename.store(true, Relaxed),
                written => return written,
            }
        }
        self.write_in_place(id, entry, replace, deadline)
    }

    fn remove(&self, id: Id, deadline: Deadline<'_>) -> io::Result<bool> {
        self.unlink(id, None, deadline)
    }

    fn remove_version(&self, id: Id, version: u64, deadline: Deadline<'_>) -> io::Result<bool> {
        self.unlink(id, Some(version), deadline)
    }

    fn list(&self, key: Option<u128>, visit: Visit<'_>, _: Deadline<'_>) -> io::Result<()> {
        let only = key.map(|key| Id { key, scope: 0 }.shard());
        for shard in only.unwrap_or(0)..=only.unwrap_or(u8::MAX) {
            if visit(self.layout.scan(shard, key, self.is_writable)?).is_break() {
                break;
            }
        }
        Ok(())
    }

    fn lease(&self, id: Id) -> io::Result<Option<Box<dyn Lease>>> {
        self.claims.lease(&self.layout, id).map(Some)
    }

    fn put_hint(&self, name: Id, entry: Id, _: Deadline<'_>) -> io::Result<()> {
        let temporary = self.layout.temporary(name);
        self.write_file(&temporary, entry.to_string().as_bytes())?;
        fs::rename(&temporary, self.layout.hint(name)).inspect_err(|_| _ = fs::remove_file(temporary))
    }

    fn get_hint(&self, name: Id, _: Deadline<'_>) -> io::Result<Option<Id>> {
        self.layout.read_hint(name)
    }

    fn is_remote(&self) -> bool {
        false
    }

    fn trim(&self, deadline: Deadline<'_>) -> io::Result<()> {
        let Some(budget) = self.budget else { return Ok(()) };
        let mut tally = self.tally(deadline)?;
        tally.last_given = budget.or(tally.last_given);
        let trimmed = budget::make_room(&mut tally, Amount::default(), budget, None);
        tally.write();
        trimmed
    }
}
