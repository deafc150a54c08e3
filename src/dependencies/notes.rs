//! What a builder has said so far, and how that becomes its value's dependencies.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use super::check::{Dependencies, Surroundings};
use super::dependency::{Content, Dependency, Kind, MOST_DEPENDENCIES};
use super::history::{History, Time};
use super::observe;
use super::roots::Roots;
use crate::deadline::Deadline;
use crate::text::Escaped;

/// A path, as it was when the builder named it. The working directory and the links may be different later.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    absolute: PathBuf,
    /// Without links, if it exists.
    real: Option<PathBuf>,
}

impl Place {
    pub fn new(path: &Path) -> io::Result<Self> {
        Ok(Self { absolute: std::path::absolute(path)?, real: fs::canonicalize(path).ok() })
    }

    /// Whether the way to `path` starts here.
    fn leads_to(&self, path: &Path) -> bool {
        path.starts_with(&self.absolute) || self.real.as_ref().is_some_and(|real| path.starts_with(real))
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Note {
    pub kind: Kind,
    pub name: Box<[u8]>,
    /// Of a path, or of a program that was found.
    pub place: Option<Place>,
    /// What the value was made from, with its stamp, where that is known already: for a variable, or from another value.
    pub found: Option<(Content, u64)>,
}

#[derive(Default)]
pub struct Notes {
    notes: BTreeSet<Note>,
    pub ignored: Vec<Place>,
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

    /// False if there are too many.
    pub fn add(&mut self, note: Note) -> bool {
        let has_room = self.notes.len() < MOST_DEPENDENCIES || self.notes.contains(&note);
        self.notes.extend(has_room.then_some(note));
        has_room
    }

    /// For a build that began at `started`, under these absolute roots.
    pub fn settle(self, started: Time, roots: Vec<PathBuf>) -> Dependencies {
        let (mut history, mut finder, mut list, mut doubt) =
            (History::since(started), Roots::new(&roots), Vec::new(), self.doubt);
        for note in &self.notes {
            let given: &Path = std::ffi::OsStr::from_bytes(&note.name).as_ref();
            let place = note.place.as_ref().filter(|_| note.kind.names_a_path());
            let Some(path) = place.map_or(Some(given), |place| outside(&self.ignored, place)) else { continue };
            let (content, stamp) = match confirm(note, path, &mut history) {
                Ok(found) => found,
                Err(why) => {
                    doubt.get_or_insert(format!("{} {why}", Escaped(&note.name)));
                    break;
                }
            };
            let mut names = if place.is_some() { finder.above(path) } else { vec![(0, given)] };
            if names.is_empty() {
                // A relative path stays so, since a reader's own build would look in the reader's working directory.
                names.push((0, if std::path::absolute(given).is_ok_and(|same| same == path) { given } else { path }));
            }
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
        Dependencies { list, doubt, roots }
    }
}

/// `None` for what the build made itself. A way through such a folder, by a link or `..`, is replaced by its end.
fn outside<'a>(ignored: &[Place], place: &'a Place) -> Option<&'a Path> {
    let is_ignored = |path: &Path| ignored.iter().any(|own| own.leads_to(path));
    match &place.real {
        Some(real) if is_ignored(real) => None,
        _ if !is_ignored(&place.absolute) => Some(&place.absolute),
        Some(real) => Some(real),
        None => place.absolute.components().any(|step| step == Component::ParentDir).then_some(&place.absolute),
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
    if has_changed { Err("changed during the build".into()) } else { Ok(found) }
}
