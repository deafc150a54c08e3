//! The entries of a store, with what their headers say.

use std::cmp::Reverse;
use std::ffi::OsStr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use kilncache::format::{self, Flaw, Header};
use kilncache::internal::{Admin, Id, Listed, shorten};
use kilncache::{Error, ErrorKind, Result};
use serde_json::{Value as Json, json};

use crate::args::Filter;
use crate::output::{self, cell, table};
use crate::work::Work;

pub struct Entry {
    pub id: Id,
    pub size: u64,
    pub version: u64,
    used: Option<SystemTime>,
    /// Since its last use, or if the store does not know that, since it was built.
    pub age: Duration,
    /// Why its header cannot be read. The fields below are then empty.
    pub flaw: Option<Flaw>,
    pub name: String,
    pub compat: String,
    pub build_time: Duration,
    pub key: String,
}

pub fn describe(flaw: Flaw) -> String {
    match flaw {
        Flaw::Newer => "in a newer format".into(),
        Flaw::Unsigned => "not signed with KILN_SECRET".into(),
        Flaw::Damaged(why) => format!("damaged: {why}"),
    }
}

pub fn created(header: &Header<'_>) -> SystemTime {
    UNIX_EPOCH + Duration::from_nanos(header.created_ns)
}

impl Entry {
    pub fn new(Listed { id, size, used }: Listed, start: &[u8]) -> Self {
        let parsed = format::parse_header(start);
        let header = parsed.as_ref().ok();
        Self {
            id,
            size,
            version: format::version(start),
            used,
            age: used.or(header.map(created)).and_then(|time| time.elapsed().ok()).unwrap_or_default(),
            flaw: parsed.as_ref().err().copied(),
            name: header.map_or("", |header| header.name).into(),
            compat: header.map_or("", |header| header.compat).into(),
            build_time: Duration::from_nanos(header.map_or(0, |header| header.build_ns)),
            key: header.map(|header| header.key.brief()).unwrap_or_default(),
        }
    }

    fn passes(&self, filter: &Filter) -> bool {
        let is = |wanted: &Option<String>, text: &String| {
            wanted.as_ref().is_none_or(|wanted| self.flaw.is_none() && wanted == text)
        };
        is(&filter.name, &self.name)
            && is(&filter.compat, &self.compat)
            && filter.older_than.is_none_or(|limit| self.age > limit)
            && filter.newer_than.is_none_or(|limit| self.age <= limit)
            && filter.larger_than.is_none_or(|limit| self.size > limit)
            && filter.min_build_time.is_none_or(|limit| self.build_time >= limit)
    }

    pub fn to_json(&self) -> Json {
        json!({
            "id": self.id.to_string(), "name": self.name, "compat": self.compat, "bytes": self.size,
            "age_seconds": self.age.as_secs_f64(), "build_ns": self.build_time.as_nanos() as u64, "key": self.key,
            "flaw": self.flaw.map(describe),
        })
    }
}

/// The entries that pass the filter, the youngest first.
pub fn select(store: &Admin, filter: &Filter, work: &Work) -> Result<Vec<Entry>> {
    let read = |listed: &Listed| {
        Ok(store.header(listed.id)?.map(|start| Entry::new(*listed, &start)).filter(|entry| entry.passes(filter)))
    };
    let mut entries = work.each("reading", &store.list()?, read);
    // Not by age, which was taken at different moments. A bucket's times are whole seconds, so versions break ties.
    entries.sort_unstable_by_key(|entry| (Reverse((entry.used, entry.version)), entry.id));
    Ok(entries)
}

pub fn total_size<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> u64 {
    entries.into_iter().fold(0, |sum, entry| sum.saturating_add(entry.size))
}

/// The start of each half.
pub fn short_id(id: Id) -> String {
    format!("{:012x}-{:06x}", id.key >> 80, id.scope >> 40)
}

/// The start of an id's first half, and perhaps of its second.
pub struct ShortId(String);

impl ShortId {
    /// Also takes the path of an entry's file.
    pub fn parse(given: &OsStr) -> Result<Self> {
        let given = given.to_string_lossy().trim().to_lowercase();
        let id = given.strip_suffix(".kiln").and_then(|path| path.rsplit('/').next()).unwrap_or(&given);
        if id.is_empty() || !id.chars().all(|digit| digit.is_ascii_hexdigit() || digit == '-') {
            // Not quoted: it may be a store's location, with a password.
            let message = "an id is missing or mistyped: after the store, give ids as ls prints them";
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        Ok(Self(id.into()))
    }

    /// The one entry whose id starts so.
    pub fn find(&self, store: &Admin, listed: &[Listed]) -> Result<Listed> {
        let Self(given) = self;
        let (key, scope) = given.split_once('-').unwrap_or((given, ""));
        let matches = |Listed { id, .. }: &&Listed| {
            format!("{:032x}", id.key).starts_with(key) && format!("{:016x}", id.scope).starts_with(scope)
        };
        let problem = match listed.iter().filter(matches).collect::<Vec<_>>()[..] {
            [only] => return Ok(*only),
            [] => format!("store {store} has no entry {given}: ls lists them"),
            ref several => format!("{} entries start with {given}: give more of the id", several.len()),
        };
        Err(Error::new(ErrorKind::InvalidArgument, problem))
    }
}

pub fn as_table(entries: &[Entry]) -> String {
    let row = |entry: &Entry| {
        let key = entry.flaw.map_or_else(|| shorten(entry.key.clone(), 60), |flaw| format!("({})", describe(flaw)));
        let (age, build_time) = (output::time(entry.age), output::time(entry.build_time));
        [short_id(entry.id), cell(&entry.name), cell(&entry.compat), age, output::size(entry.size), build_time, key]
    };
    table(["ID", "NAME", "COMPAT", ">AGE", ">SIZE", ">BUILD", "KEY"], entries.iter().map(row))
}
