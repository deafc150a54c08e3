//! Whether what a build read is the same for a reader.

use std::path::{Path, PathBuf};

use super::dependency::{Content, Dependency, Kind};
use super::observe;
use crate::deadline::Deadline;

/// Says whether a guard holds.
pub type Guard<'a> = dyn Fn(&[u8]) -> bool + 'a;

/// What one request checks dependencies against, besides its own process's files and variables.
#[derive(Clone, Copy, Default)]
pub struct Surroundings<'a> {
    pub roots: &'a [&'a Path],
    pub guard: Option<&'a Guard<'a>>,
}

impl Surroundings<'_> {
    /// Where the reader has it. `None` if the request has too few roots.
    pub(super) fn locate(&self, dependency: &Dependency) -> Option<PathBuf> {
        match dependency.root.checked_sub(1) {
            None => Some(dependency.path().into()),
            Some(root) => Some(self.roots.get(root as usize)?.join(".").join(dependency.path())),
        }
    }

    /// What cannot be found out does not hold.
    pub fn holds(&self, dependency: &Dependency, deadline: Deadline<'_>) -> bool {
        let is_file = |path: &Path| observe::file_is(path, dependency, deadline).unwrap_or(false);
        self.locate(dependency).is_some_and(|path| match dependency.kind {
            Kind::File => is_file(&path),
            Kind::Absence => observe::is_absent(&path),
            Kind::Listing => observe::listing(&path).is_ok_and(|found| found == dependency.content),
            Kind::Variable => observe::variable(path.as_os_str()) == dependency.content,
            Kind::Program => match observe::search_path(path.as_os_str()) {
                (_, Some(program)) => is_file(&program),
                (_, None) => dependency.content == Content::default(),
            },
            Kind::Guard => self.guard.is_some_and(|guard| guard(&dependency.name)),
        })
    }

    /// The first of them that does not hold, in words.
    pub fn change<'d>(&self, list: impl IntoIterator<Item = &'d Dependency>, deadline: Deadline<'_>) -> Option<String> {
        list.into_iter().find(|dependency| !self.holds(dependency, deadline)).map(Dependency::change)
    }

    pub(super) fn absolute_roots(&self) -> Vec<PathBuf> {
        self.roots.iter().map(|root| std::path::absolute(root.join(".")).unwrap_or_default()).collect()
    }
}

/// Those of a value in memory.
#[derive(Default)]
pub struct Dependencies {
    pub list: Vec<Dependency>,
    /// Why the list is not the whole truth. Such a value is for its builder alone.
    pub doubt: Option<String>,
    /// Under these they held when the value was built or loaded.
    pub(super) roots: Vec<PathBuf>,
}

impl Dependencies {
    /// For a list that has just been seen to hold. `None` if it is empty.
    pub fn checked(list: Vec<Dependency>, surroundings: Surroundings<'_>) -> Option<Self> {
        (!list.is_empty()).then(|| Self { list, doubt: None, roots: surroundings.absolute_roots() })
    }

    /// What keeps the value from being used here. With `only_guards`, the rest is checked only under other roots.
    pub fn change(&self, surroundings: Surroundings<'_>, only_guards: bool, deadline: Deadline<'_>) -> Option<String> {
        // Guards come last.
        let guards = self.list.partition_point(|dependency| dependency.kind != Kind::Guard);
        let skipped = if only_guards && self.roots == surroundings.absolute_roots() { guards } else { 0 };
        self.doubt.clone().or_else(|| surroundings.change(&self.list[skipped..], deadline))
    }
}
