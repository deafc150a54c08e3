//! From what a user typed to a kind of store.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{self, Path, PathBuf};

use super::address::Address;
use super::schemes::{self, Open};
use crate::error::{Error, Result};
use crate::settings::{clean, variable};

pub enum Location {
    /// An absolute path.
    Directory(PathBuf),
    Server(Open, Address),
    /// A directory that this process cannot find, and why.
    Unknown(String),
}

/// Runs `open` on the location that was given, or else on `$KILN_STORE`, which a refusal then names.
pub fn open_with<T>(given: Option<&OsStr>, open: impl FnOnce(Location) -> Result<T>) -> Result<T> {
    match (given, variable("KILN_STORE")) {
        (Some(given), _) => open(Location::parse(given)?),
        (None, Some(typed)) => {
            Location::parse(&typed).and_then(open).map_err(|error| Error::invalid(format!("KILN_STORE: {error}")))
        }
        (None, None) => {
            let cache_home = variable("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
            open(Location::directory(&cache_home.unwrap_or("~/.cache".into()).join("kilncache"))?)
        }
    }
}

impl Location {
    /// No refusal quotes a location that may hold a password.
    fn parse(typed: &OsStr) -> Result<Self> {
        let cleaned = clean(typed.as_bytes());
        match split_scheme(cleaned) {
            None if is_mangled_url(cleaned) => Err(Error::invalid(
                "location is like a URL, but does not start with a scheme and //: for a directory so named, use file://",
            )),
            // However odd its name, a directory that exists is the one that was meant.
            None if expand_home(typed.as_ref()).is_some_and(|path| path.is_dir()) => Self::directory(typed.as_ref()),
            None if cleaned.is_empty() => Err(Error::invalid("location is empty: name a directory or a server")),
            None => Self::directory_unless(OsStr::from_bytes(cleaned).as_ref(), likely_slip),
            Some((scheme, rest)) if scheme == "file" => {
                let path = rest.strip_prefix(b"localhost").unwrap_or(rest);
                if !path.starts_with(b"/") {
                    return Err(Error::invalid(
                        "location: file:// takes an absolute path, as in file:///var/cache/jit",
                    ));
                }
                // What is percent-encoded was meant.
                let slip = likely_slip(&String::from_utf8_lossy(path), false);
                let path = OsString::from_vec(percent_encoding::percent_decode(path).collect());
                Self::directory_unless(path.as_ref(), |new, _| likely_slip(new, false).and(slip))
            }
            Some((scheme, rest)) => match schemes::find(&scheme) {
                Some(Some(open)) => Ok(Self::Server(open, Address::parse(scheme, rest)?)),
                Some(None) => Err(Error::invalid(format!(
                    "location has the scheme {scheme}://, which this build of kilncache leaves out"
                ))),
                None => Err(Error::invalid(format!(
                    "location has the unknown scheme {scheme}://: use a path, or one of {}://",
                    schemes::names().collect::<Vec<_>>().join("://, ")
                ))),
            },
        }
    }

    /// `slip` judges the part of the path that would have to be made, and is told whether that is all of it.
    fn directory_unless(path: &Path, slip: impl Fn(&str, bool) -> Option<&'static str>) -> Result<Self> {
        let expanded = expand_home(path).unwrap_or_else(|| path.components().skip(1).collect());
        let existing = expanded.ancestors().find(|ancestor| ancestor.exists());
        let new = existing.and_then(|existing| expanded.strip_prefix(existing).ok()).unwrap_or(&expanded);
        match slip(&new.to_string_lossy(), existing.is_none()) {
            None => Self::directory(path),
            Some(slip) => Err(Error::invalid(format!("location {slip}. For a directory so named, create it first"))),
        }
    }

    fn directory(path: &Path) -> Result<Self> {
        let Some(expanded) = expand_home(path) else {
            return Ok(Self::Unknown("HOME is not set: set it, or KILN_STORE".into()));
        };
        if expanded.metadata().is_ok_and(|found| !found.is_dir()) {
            return Err(Error::invalid(format!("location {} is a file, not a directory", expanded.display())));
        }
        Ok(match path::absolute(expanded) {
            Ok(absolute) => Self::Directory(absolute.components().collect()),
            Err(error) => Self::Unknown(format!("{} cannot be resolved: {error}", path.display())),
        })
    }
}

/// `None` if that takes a `HOME` and there is none.
fn expand_home(path: &Path) -> Option<PathBuf> {
    path.strip_prefix("~").map_or(Some(path.into()), |rest| Some(Path::new(&variable("HOME")?).join(rest)))
}

/// The scheme in lower case, and what follows `://`.
pub fn split_scheme(location: &[u8]) -> Option<(String, &[u8])> {
    let length = location.iter().position(|byte| !byte.is_ascii_alphanumeric() && !b"+-.".contains(byte))?;
    let (scheme, rest) = location.split_at(length);
    Some((String::from_utf8_lossy(scheme).to_lowercase(), rest.strip_prefix(b"://")?))
}

/// Such as `/cwd/redis:/host`, which a path library makes of a URL, or `user:password@host`. As a directory, its name
/// would hold the password.
fn is_mangled_url(location: &[u8]) -> bool {
    let text = String::from_utf8_lossy(location).to_lowercase();
    let Some((start, rest)) = text.split_once(':') else { return false };
    let word = start.rsplit(|character: char| !character.is_ascii_alphanumeric()).next().unwrap_or(start);
    let has_scheme = schemes::find(word).is_some() && (word == start || rest.starts_with('/'));
    has_scheme || (rest.contains('@') && !start.starts_with(['/', '.', '~']))
}

/// Why nobody is likely to want directories of these names. `is_whole`: they are all of a relative path.
fn likely_slip(names: &str, is_whole: bool) -> Option<&'static str> {
    let first = names.split('/').next().filter(|_| is_whole).unwrap_or_default();
    let has_port = first.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    let starts_variable =
        |rest: &str| rest.starts_with(|next: char| next.is_ascii_alphabetic() || "_{(".contains(next));
    let slips = [
        (names.contains(char::is_control), "has a line break or another control character in it"),
        (names.split('$').skip(1).any(starts_variable), "has a variable that no shell expanded: give its value"),
        (first.starts_with('~'), "starts with ~, which stands for a home only as ~/: give the whole path"),
        (first.starts_with("KILN_"), "starts with a variable's name: give only its value"),
        (names.contains('?'), "has settings after a ?, which only a server takes: give a directory's as options"),
        (has_port || first.parse::<std::net::IpAddr>().is_ok(), "is an address without a scheme, such as redis://"),
        (names.contains([',', ';']) || names.contains(":/"), "is like a list: name one store, and attach each in turn"),
        (names.contains('"') || first.starts_with(['\'', '`', '“', '‘']), "has a stray quote"),
        (names.contains(" #"), "ends in a comment"),
    ];
    slips.into_iter().find_map(|(is_there, slip)| is_there.then_some(slip))
}
