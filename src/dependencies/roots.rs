//! Which of a request's roots a path lies below.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

/// A folder's device and inode. A compiler may reach a root through a link or `..`, and so under another name.
type Identity = Option<(u64, u64)>;

fn identity(folder: &Path) -> Identity {
    fs::metadata(folder).ok().map(|folder| (folder.dev(), folder.ino()))
}

/// With each `..` taken out, as if there were no links.
fn tidy(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut tidy, step| {
        if step == Component::ParentDir {
            _ = tidy.pop()
        } else {
            tidy.push(step)
        }
        tidy
    })
}

struct Root<'a> {
    name: &'a Path,
    identity: Identity,
    /// What a compiler may make of its name.
    spellings: [Option<PathBuf>; 2],
}

pub struct Roots<'a> {
    roots: Vec<Root<'a>>,
    folders: HashMap<PathBuf, Identity>,
}

impl<'a> Roots<'a> {
    /// All paths here are absolute.
    pub fn new(roots: &'a [PathBuf]) -> Self {
        let root = |name: &'a PathBuf| Root {
            name,
            identity: identity(name),
            spellings: [Some(tidy(name)), fs::canonicalize(name).ok()],
        };
        Self { roots: roots.iter().map(root).collect(), folders: HashMap::new() }
    }

    /// The number of each root above the path, with the way from there: the build may have gone through any of them.
    ///
    /// Also 0 with `own_name`, unless the path starts with a root's name. A link into a root can be pointed elsewhere.
    pub fn names_of<'p>(&mut self, path: &'p Path, own_name: &'p Path) -> Vec<(u32, &'p Path)> {
        let (mut names, mut starts_at_a_root) = (Vec::new(), false);
        for (number, root) in (1..).zip(&self.roots) {
            let mut identity_of =
                |folder: &Path| *self.folders.entry(folder.into()).or_insert_with(|| identity(folder));
            let is_root = |&folder: &&Path| {
                folder == root.name || root.identity.is_some() && root.identity == identity_of(folder)
            };
            // The outermost, so that a link from inside the root back to it stays part of the way.
            if let Some(folder) = path.ancestors().filter(is_root).last() {
                names.extend(path.strip_prefix(folder).map(|way| (number, way)));
                starts_at_a_root |= root.spellings.contains(&Some(tidy(folder)));
            }
        }
        names.extend((!starts_at_a_root).then_some((0, own_name)));
        names
    }
}
