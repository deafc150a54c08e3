//! One thing that a build read, and its bytes in a store. `docs/format.md` has the grammar.

use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::text::{Escaped, shorten};

/// Of one build.
pub const MOST_DEPENDENCIES: usize = 100_000;
/// Of a path, a name or a guard, in bytes.
pub const LONGEST_NAME: usize = 1 << 20;

/// The numbers are those of the store format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    File = 0,
    Absence = 1,
    Listing = 2,
    Variable = 3,
    Program = 4,
    Guard = 5,
}

impl Kind {
    const ALL: [Self; 6] = [Self::File, Self::Absence, Self::Listing, Self::Variable, Self::Program, Self::Guard];

    pub fn names_a_path(self) -> bool {
        matches!(self, Self::File | Self::Absence | Self::Listing)
    }
}

/// How something was found. All zero for what is absent or unset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Content {
    pub digest: [u8; 32],
    /// Of a file. A reader whose file has another size need not read it.
    pub size: u64,
}

/// Something that a build read, and how it found it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Dependency {
    pub(super) kind: Kind,
    /// Which of the request's roots the path is relative to, counting from 1. With 0 it is as the builder named it.
    pub(super) root: u32,
    pub(super) name: Box<[u8]>,
    pub(super) content: Content,
    /// A hash of the file's inode, size and times, or 0. A reader whose file has this stamp need not read it.
    pub(super) stamp: u64,
}

impl Dependency {
    /// Two dependencies that agree in this hold in the same places.
    pub(crate) fn meaning(&self) -> impl std::hash::Hash + Eq + use<'_> {
        (self.kind, self.root, &self.name, self.content)
    }

    /// Of the content that the build found. All zero if there was none.
    pub fn digest(&self) -> [u8; 32] {
        self.content.digest
    }

    pub(super) fn path(&self) -> &Path {
        OsStr::from_bytes(&self.name).as_ref()
    }

    /// What to say when it does not hold.
    pub(crate) fn change(&self) -> String {
        match self.kind {
            Kind::Absence => format!("{} appeared", self.shown_name()),
            Kind::Listing => format!("the listing of {} changed", self.shown_name()),
            Kind::Guard => format!("the guard {} does not hold", self.shown_name()),
            Kind::File | Kind::Variable | Kind::Program => format!("{} changed", self.shown_name()),
        }
    }

    fn shown_name(&self) -> String {
        shorten(Escaped(if self.name.is_empty() { b"." } else { &self.name }).to_string(), 300)
    }
}

/// Its kind and name, such as `file include/tile.h (in root 0)`.
impl fmt::Display for Dependency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", format!("{:?}", self.kind).to_lowercase(), self.shown_name())?;
        self.root.checked_sub(1).map_or(Ok(()), |root| write!(f, " (in root {root})"))
    }
}

pub fn encode_list(list: &[Dependency], out: &mut Vec<u8>) {
    out.extend((list.len() as u32).to_le_bytes());
    for Dependency { kind, root, name, content, stamp } in list {
        out.extend([*kind as u32, *root, name.len() as u32].into_iter().flat_map(u32::to_le_bytes));
        out.extend([content.size, *stamp].into_iter().flat_map(u64::to_le_bytes));
        out.extend(content.digest);
        out.extend_from_slice(name);
    }
}

/// Takes the next bytes, such as those of a number, from the front of `rest`.
pub fn take_number<const SIZE: usize>(rest: &mut &[u8]) -> Option<[u8; SIZE]> {
    rest.split_off(..SIZE)?.try_into().ok()
}

/// Takes a list from the front of `rest`. It allocates only as far as there are bytes, whatever the counts say.
pub fn decode_list(rest: &mut &[u8]) -> Option<Vec<Dependency>> {
    let count = u32::from_le_bytes(take_number(rest)?);
    let decode = |_| {
        let [kind, root, name_size] = [(); 3].map(|()| take_number(rest).map(u32::from_le_bytes));
        let [size, stamp] = [(); 2].map(|()| take_number(rest).map(u64::from_le_bytes));
        let content = Content { digest: take_number(rest)?, size: size? };
        let name = rest.split_off(..name_size? as usize)?.into();
        Some(Dependency { kind: *Kind::ALL.get(kind? as usize)?, root: root?, name, content, stamp: stamp? })
    };
    (0..count).map(decode).collect()
}
