//! What a builder has said so far, and how that becomes its value's dependencies.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsStr;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use super::check::{Dependencies, Surroundings};
use super::dependency::{Content, Dependency, Kind, LONGEST_NAME, MOST_DEPENDENCIES};
use super::history::{History, Time};
use super::observe;
use super::roots::Roots;
use crate::deadline::Deadline;
use crate::text::{Escaped, shorten};

/// A path, as it was when the builder named it. The working directory and the links may be different later.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    absolute: PathBuf,
    /// Without links, as far as it existed.
    real: PathBuf,
    /// Of what was there.
    stamp: Option<u64>,
}

impl Place {
    pub fn new(path: &Path) -> io::Result<Self> {
        let absolute = std::path::absolute(path)?;
        if absolute.as_os_str().len() >= libc::PATH_MAX as usize {
            return Err(ErrorKind::InvalidFilename.into());
        }
        let resolve = |start: &Path| {
            Some(fs::canonicalize(start).ok()?.iter().chain(absolute.strip_prefix(start).ok()?).collect())
        };
        let real = absolute.ancestors().find_map(resolve).ok_or(ErrorKind::NotFound)?;
        Ok(Self { stamp: observe::stamp(&absolute), absolute, real })
    }

    /// `None` for what the build made itself. A way through such a folder, by a link or `..`, is replaced by its end.
    fn outside(&self, ignored: &HashSet<PathBuf>) -> Option<&Path> {
        let is_ignored = |path: &Path| path.ancestors().any(|folder| ignored.contains(folder));
        let may_lead_out = self.real.components().any(|step| step == Component::ParentDir);
        let path = if is_ignored(&self.absolute) { &self.real } else { &self.absolute };
        (may_lead_out || !is_ignored(&self.real)).then_some(path)
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Note {
    kind: Kind,
    name: Box<[u8]>,
    /// What the value was made from, with its stamp, where that is known already: for a variable, or from another value.
    found: Option<(Content, u64)>,
    /// Of a path, or of a program that was found.
    place: Option<Place>,
}

impl Note {
    /// The error is a doubt.
    pub fn new(kind: Kind, name: &OsStr, found: Option<(Content, u64)>) -> Result<Self, String> {
        if name.len() > LONGEST_NAME {
            return Err(format!("a name or a guard has {} bytes, over the limit of 1 MiB", name.len()));
        }
        let path = match kind {
            Kind::Program => observe::search_path(name).1,
            _ => kind.names_a_path().then(|| name.into()),
        };
        let no_path = |error| format!("\"{}\" is no path: {error}", shorten(Escaped(name.as_bytes()).to_string(), 300));
        let place = path.as_deref().map(Place::new).transpose().map_err(no_path)?;
        Ok(Self { kind, name: name.as_bytes().into(), found, place })
    }
}

#[derive(Default)]
pub struct Notes {
    notes: BTreeSet<Note>,
    ignored: HashSet<PathBuf>,
    pub doubt: Option<String>,
}

impl Notes {
    pub fn is_empty(&self) -> bool {
        self.notes.is_empty() && self.doubt.is_none()
    }

    /// Whether it matters when exactly the build began.
    pub fn needs_times(&self) -> bool {
        self.notes.iter().any(|note| note.found.is_none() && !matches!(note.kind, Kind::Absence | Kind::Guard))
    }

    pub fn add(&mut self, note: Result<Note, String>) {
        let doubt = match note {
            Ok(note) if self.notes.len() < MOST_DEPENDENCIES || self.notes.contains(&note) => {
                self.notes.insert(note);
                return;
            }
            Ok(_) => format!("the build has more than {MOST_DEPENDENCIES} dependencies"),
            Err(doubt) => doubt,
        };
        self.doubt.get_or_insert(doubt);
    }

    pub fn ignore(&mut self, place: Place) {
        self.ignored.extend([place.absolute, place.real]);
    }

    /// For a build that began at `started`, under these absolute roots.
    pub fn settle(self, started: Time, roots: Vec<PathBuf>) -> Dependencies {
        match self.doubt.clone().map_or_else(|| self.list(started, &roots), Err) {
            Ok(list) => Dependencies { list, doubt: None, roots },
            Err(doubt) => Dependencies { list: Vec::new(), doubt: Some(doubt), roots },
        }
    }

    fn list(&self, started: Time, roots: &[PathBuf]) -> Result<Vec<Dependency>, String> {
        let (mut history, mut roots, mut list) = (History::since(started), Roots::new(roots), Vec::new());
        for note in &self.notes {
            let given: &Path = OsStr::from_bytes(&note.name).as_ref();
            let place = note.place.as_ref().filter(|_| note.kind.names_a_path());
            let Some(path) = place.map_or(Some(given), |place| place.outside(&self.ignored)) else { continue };
            let (content, stamp) =
                confirm(note, path, &mut history).map_err(|why| format!("{} {why}", Escaped(&note.name)))?;
            // A relative path stays so, since a reader's own build would look in the reader's working directory.
            let own_name = if std::path::absolute(given).is_ok_and(|same| same == path) { given } else { path };
            let names = if place.is_some() { roots.names_of(path, own_name) } else { vec![(0, given)] };
            list.extend(names.into_iter().map(|(root, name)| Dependency {
                kind: note.kind,
                root,
                name: name.as_os_str().as_bytes().into(),
                content,
                stamp,
            }));
        }
        list.sort_unstable();
        list.dedup_by(|a, b| a.meaning() == b.meaning());
        Ok(list)
    }
}

/// What the value was made from, if that is how things still are. Otherwise why not, to follow the name.
fn confirm(note: &Note, path: &Path, history: &mut History) -> Result<(Content, u64), String> {
    let unreadable = |error| format!("cannot be read: {error}");
    let read = |path: &Path| observe::file(path, Deadline::NEVER).map_err(unreadable);
    // The times are looked at after the content, so that they cover the reading too.
    let (found, has_changed) = match (note.kind, note.found) {
        (Kind::Guard, _) => (Default::default(), false),
        (Kind::File, None) => (read(path)?, history.has_changed(path)),
        (Kind::Listing, None) => ((observe::listing(path).map_err(unreadable)?, 0), history.has_changed(path)),
        (Kind::Program, None) => {
            let (lacking, program) = observe::search_path(path.as_os_str());
            let program = program.map(std::path::absolute).transpose().map_err(unreadable)?;
            let found = program.as_deref().map(read).transpose()?.unwrap_or_default();
            let may_be_another = program.as_ref() != note.place.as_ref().map(|place| &place.absolute)
                || lacking.iter().any(|folder| history.was_written(folder));
            (found, may_be_another || program.is_some_and(|program| history.has_changed(&program)))
        }
        (kind, found) => {
            let (content, stamp) = found.unwrap_or_default();
            let here = Dependency { kind, root: 0, name: path.as_os_str().as_bytes().into(), content, stamp };
            ((content, stamp), !Surroundings::default().holds(&here, Deadline::NEVER))
        }
    };
    // This needs no clock, so it also sees a change on a server whose clock is behind.
    let is_as_named = |place: &Place| {
        note.found.is_some()
            || place.stamp == observe::stamp(if note.kind.names_a_path() { path } else { &place.absolute })
    };
    if has_changed || !note.place.iter().all(is_as_named) { Err("changed during the build".into()) } else { Ok(found) }
}
