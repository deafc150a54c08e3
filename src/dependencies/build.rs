//! A build in progress, which its builder tells what it reads.

use std::cell::RefCell;
use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU32};
use std::sync::{Arc, Weak};

use super::check::{Dependencies, Surroundings};
use super::dependency::{Content, Kind};
use super::history::{self, Time};
use super::notes::{Note, Notes, Place};
use super::{depfile, observe};
use crate::sys::files;
use crate::sys::sync::{Mutex, thread_local};
use crate::text::Escaped;

const LARGEST_DEPFILE: u64 = 64 << 20;

/// Whether a cache's builds name files.
///
/// A file that was written just before a build has the same time as one that was written just after its start, unless
/// the build waits for the file system's next tick. That takes milliseconds, so a cache stops waiting if its first build
/// names no file, and starts again for good once one does.
#[derive(Default)]
pub struct Habit(AtomicU8);

const NAMES_NO_FILES: u8 = 1;
const NAMES_FILES: u8 = 2;

struct Record {
    started: Time,
    /// As the request gave them, and as they were then.
    roots: Vec<PathBuf>,
    absolute_roots: Vec<PathBuf>,
    /// The build that asked for this one's value. It inherits even if this one ends on another thread.
    outer: Option<TakenOn>,
    /// Counts the hand-overs between threads, and the end.
    turn: AtomicU32,
    notes: Mutex<Notes>,
}

/// A build, with its turn when a thread took it on.
#[derive(Clone)]
struct TakenOn(Weak<Record>, u32);

impl TakenOn {
    /// `None` once it has ended, or another thread has adopted it.
    fn build(&self) -> Option<Build> {
        self.0.upgrade().filter(|record| record.turn.load(Relaxed) == self.1).map(Build)
    }

    fn is_open(&self) -> bool {
        self.build().is_some()
    }

    fn innermost() -> Option<Self> {
        with_taken_on(|builds| builds.last().cloned())?
    }
}

thread_local! {
    /// The builds that this thread has taken on, innermost last.
    static TAKEN_ON: RefCell<Vec<TakenOn>> = const { RefCell::new(Vec::new()) };
}

/// The last build that `body` gets is open. The others may not be: a thread can hold thousands of tickets.
fn with_taken_on<R>(body: impl FnOnce(&mut Vec<TakenOn>) -> R) -> Option<R> {
    let run = |builds: &RefCell<Vec<TakenOn>>| {
        let mut builds = builds.borrow_mut();
        while builds.pop_if(|last| !last.is_open()).is_some() {}
        body(&mut builds)
    };
    TAKEN_ON.try_with(run).ok()
}

/// Builds that are given the outcome of a lookup, and so depend on all that it does.
pub struct Heirs(Vec<Build>);

impl Heirs {
    /// Every open build, since nothing tells which of them has asked.
    pub fn on_this_thread() -> Self {
        let open = |builds: &mut Vec<TakenOn>| {
            builds.retain(TakenOn::is_open);
            builds.iter().filter_map(TakenOn::build).collect()
        };
        Self(with_taken_on(open).unwrap_or_default())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn inherit(&self, dependencies: &Dependencies, surroundings: Surroundings<'_>) {
        dependencies.doubt.iter().for_each(|doubt| self.doubt(doubt));
        // A guard is about the arguments of one lookup, which follow from the outer build's key.
        for each in dependencies.list.iter().take_while(|_| !self.is_empty()).filter(|each| each.kind != Kind::Guard) {
            let path = surroundings.locate(each).unwrap_or_default();
            let note = Note::new(each.kind, path.as_os_str(), Some((each.content, each.stamp)));
            self.0.iter().for_each(|build| build.0.notes.lock().add(note.clone()));
        }
    }

    /// A build may go on after such a failure, and nothing says what the failure depends on.
    pub fn inherit_failure_elsewhere(&self) {
        self.doubt("it asked for a value whose build failed on another thread");
    }

    fn doubt(&self, why: &str) {
        self.0.iter().for_each(|build| build.doubt(why.into()));
    }
}

/// A build in progress. What it is told here becomes part of its entry, which is then used only where all of that holds.
///
/// No method fails. If something cannot be read, or has changed by the time the value is published, that value is
/// returned to its builder and not kept. Clones may be used on any thread.
#[derive(Clone)]
pub struct Build(Arc<Record>);

/// A ticket's hold on its build, which is over when this is dropped.
pub struct OpenBuild(pub Build);

impl OpenBuild {
    /// Without a `habit`, the build is not expected to name files.
    pub fn begin(surroundings: Surroundings<'_>, habit: Option<&Habit>) -> Self {
        let may_name_files = habit.is_some_and(|habit| habit.0.load(Relaxed) != NAMES_NO_FILES);
        let waits = !cfg!(loom) && (may_name_files || !surroundings.roots.is_empty());
        Self(Build(Arc::new(Record {
            started: if waits { history::next_tick() } else { history::now() },
            roots: surroundings.roots.iter().map(PathBuf::from).collect(),
            absolute_roots: surroundings.absolute_roots(),
            outer: TakenOn::innermost(),
            turn: AtomicU32::new(0),
            notes: Mutex::default(),
        })))
    }

    fn record(&self) -> &Arc<Record> {
        &self.0.0
    }

    /// Makes it the calling thread's, and no longer another's.
    pub fn adopt(&self) {
        let turn = self.record().turn.fetch_add(1, Relaxed) + 1;
        with_taken_on(|builds| {
            if builds.len() == builds.capacity() {
                builds.retain(TakenOn::is_open);
                builds.reserve(builds.len());
            }
            builds.push(TakenOn(Arc::downgrade(self.record()), turn));
        });
    }

    /// What the build has read, if anything.
    pub fn end(self, habit: &Habit) -> Option<Dependencies> {
        let notes = self.close();
        habit.0.fetch_max(if notes.needs_times() { NAMES_FILES } else { NAMES_NO_FILES }, Relaxed);
        self.settle(notes).filter(|it| !it.list.is_empty() || it.doubt.is_some())
    }

    fn close(&self) -> Notes {
        self.record().turn.fetch_add(1, Relaxed);
        std::mem::take(&mut *self.record().notes.lock())
    }

    fn heirs(&self) -> Heirs {
        let (Heirs(mut heirs), outer) = (Heirs::on_this_thread(), self.record().outer.as_ref());
        let is_new = |outer: &Build| !heirs.iter().any(|heir| Arc::ptr_eq(&heir.0, &outer.0));
        heirs.extend(outer.and_then(TakenOn::build).filter(is_new));
        Heirs(heirs)
    }

    /// The builds around it inherit the result.
    fn settle(&self, notes: Notes) -> Option<Dependencies> {
        let Record { started, roots, absolute_roots, .. } = &**self.record();
        let dependencies = (!notes.is_empty()).then(|| notes.settle(*started, absolute_roots.clone()))?;
        let roots: Vec<_> = roots.iter().map(PathBuf::as_path).collect();
        self.heirs().inherit(&dependencies, Surroundings { roots: &roots, guard: None });
        Some(dependencies)
    }
}

impl Drop for OpenBuild {
    /// An outer build that goes on after this one's failure depends on whatever made it fail.
    fn drop(&mut self) {
        let notes = self.close();
        if !notes.is_empty() && !self.heirs().is_empty() {
            self.settle(notes);
        }
    }
}

impl Build {
    /// The innermost build that the calling thread is running, such as that of `get_or_create`.
    pub fn current() -> Option<Self> {
        TakenOn::innermost()?.build()
    }

    /// The build reads this file, or has read it. It is compared by content.
    pub fn depends_on_file(&self, path: impl AsRef<Path>) {
        self.note(Kind::File, path.as_ref().as_os_str(), None);
    }

    /// The build looked for this path, and found nothing there.
    pub fn depends_on_absence(&self, path: impl AsRef<Path>) {
        self.note(Kind::Absence, path.as_ref().as_os_str(), None);
    }

    /// The build listed the names in this folder.
    pub fn depends_on_listing(&self, folder: impl AsRef<Path>) {
        self.note(Kind::Listing, folder.as_ref().as_os_str(), None);
    }

    /// The build reads this environment variable, which may be unset. Call it then: its value at this call counts.
    pub fn depends_on_variable(&self, name: impl AsRef<OsStr>) {
        self.note(Kind::Variable, name.as_ref(), Some((observe::variable(name.as_ref()), 0)));
    }

    /// The build ran this program, as found on `PATH`, or did not find it there. It is compared by content.
    pub fn depends_on_program(&self, name: impl AsRef<OsStr>) {
        let is_path = name.as_ref().as_bytes().contains(&b'/');
        self.note(if is_path { Kind::File } else { Kind::Program }, name.as_ref(), None);
    }

    /// The build read each file that a compiler lists in this dependency file, as `-MD` writes it. Relative names in it
    /// start at `directory`, where the compiler ran, or else at the working directory.
    pub fn depends_on_depfile(&self, path: impl AsRef<Path>, directory: Option<&Path>) {
        let (path, mut text) = (path.as_ref(), Vec::new());
        let read = files::open_to_read(path).and_then(|file| file.take(LARGEST_DEPFILE + 1).read_to_end(&mut text));
        let names = match read {
            Ok(size) if size as u64 > LARGEST_DEPFILE => Err("is over the limit of 64 MiB".into()),
            Ok(_) => depfile::parse(&text),
            Err(error) => Err(format!("cannot be read: {error}")),
        };
        let directory = directory.unwrap_or("".as_ref());
        match names {
            Ok(names) => names.iter().for_each(|name| self.depends_on_file(directory.join(OsStr::from_bytes(name)))),
            Err(why) => self.doubt(format!("{} {why}", Escaped(path.as_os_str().as_bytes()))),
        }
    }

    /// The value is right only under a condition of the host's own. A request's `guard` judges these bytes, before the
    /// entry is fetched.
    pub fn depends_on_guard(&self, guard: impl AsRef<[u8]>) {
        self.note(Kind::Guard, OsStr::from_bytes(guard.as_ref()), None);
    }

    /// The build makes this file or folder itself, so nothing at or below it is a dependency.
    pub fn ignore(&self, path: impl AsRef<Path>) {
        if let Ok(place) = Place::new(path.as_ref()) {
            self.0.notes.lock().ignore(place);
        }
    }

    /// Something that the value depends on is not known, so it is not kept. Neither is a value that is built from it.
    pub(crate) fn doubt(&self, why: String) {
        self.0.notes.lock().doubt.get_or_insert(why);
    }

    fn note(&self, kind: Kind, name: &OsStr, found: Option<(Content, u64)>) {
        // Making a note asks the file system, which is in vain for a value that will not be kept.
        if self.0.notes.lock().doubt.is_none() {
            let note = Note::new(kind, name, found);
            self.0.notes.lock().add(note);
        }
    }
}
