//! Which of a request's roots a path lies below.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// A folder's device and inode. A compiler may reach a root through a link or `..`, and so under another name.
type Identity = Option<(u64, u64)>;

fn identity(folder: &Path) -> Identity {
    fs::metadata(folder).ok().map(|folder| (folder.dev(), folder.ino()))
}

pub struct Roots<'a> {
    roots: Vec<(&'a Path, Identity)>,
    folders: HashMap<PathBuf, Identity>,
}

impl<'a> Roots<'a> {
    /// All paths here are absolute.
    pub fn new(roots: &'a [PathBuf]) -> Self {
        Self { roots: roots.iter().map(|root| (root.as_path(), identity(root))).collect(), folders: HashMap::new() }
    }

    /// The number of each root above the path, with the way from there. The build may have gone through any of them.
    pub fn above<'p>(&mut self, path: &'p Path) -> Vec<(u32, &'p Path)> {
        let mut is_root = |folder: &Path, (name, known): (&Path, Identity)| {
            folder == name
                || known.is_some() && known == *self.folders.entry(folder.into()).or_insert_with(|| identity(folder))
        };
        let below = |(number, &root)| {
            Some((number, path.strip_prefix(path.ancestors().find(|folder| is_root(folder, root))?).ok()?))
        };
        (1..).zip(&self.roots).filter_map(below).collect()
    }
}
