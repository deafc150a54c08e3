//! The entries of a store, with what their headers say. Filters choose among values, and a manifest goes with its variants.

use std::cmp::{Ordering, Reverse};
use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::io::{self, Write};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use kilncache::format::{self, Flaw, Header, Holds};
use kilncache::internal::{Admin, Id, Listed, shorten};
use kilncache::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use wildmatch::WildMatch;

use crate::args::{Column, Filter, Order};
use crate::output::{self, Table, cell};
use crate::sorted::Sorted;
use crate::work::Work;

/// A job writes a variant and then lists it. One that is younger than this may be between the two.
const TIME_TO_BE_LISTED: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Role {
    /// A value under its key's name, or something that is unreadable or misplaced.
    Alone,
    /// A value that the manifest of this name should list.
    Variant(#[serde(with = "IdFields")] Id),
    Manifest,
}

impl Role {
    fn of(id: Id, header: &Header<'_>, holds: Holds) -> Self {
        match (Id::of_key(header), holds) {
            (own, Holds::Manifest) if id == own => Self::Manifest,
            (own, Holds::Value | Holds::DependentValue) if id != own && id == own.of_variant(header.created_ns) => {
                Self::Variant(own)
            }
            _ => Self::Alone,
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    #[serde(with = "IdFields")]
    pub id: Id,
    pub role: Role,
    pub size: u64,
    /// The size of the key's manifest, for the youngest of its variants that were selected. Otherwise 0.
    pub manifest_size: u64,
    pub version: u64,
    /// Since 1970.
    used: Option<Duration>,
    /// Since its last use, or if the store does not know that, since it was built.
    pub age: Duration,
    /// Why its header cannot be read. The fields below are then empty.
    pub flaw: Option<String>,
    pub name: String,
    pub compat: String,
    pub build_time: Duration,
    pub key: String,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Id")]
struct IdFields {
    key: u128,
    scope: u64,
}

pub fn describe(flaw: Flaw) -> String {
    match flaw {
        Flaw::Newer => "in a newer format".into(),
        Flaw::Unsigned => "not signed with KILN_SECRET".into(),
        Flaw::Damaged(why) => format!("damaged: {why}"),
    }
}

pub fn just_removed(id: Id) -> Error {
    Error::new(ErrorKind::Io, format!("entry {id} has just been removed"))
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
            role: header.map_or(Role::Alone, |header| Role::of(id, header, format::holds(start))),
            manifest_size: 0,
            size: if size == 0 { format::check_head(start).unwrap_or(0) } else { size },
            version: format::version(start),
            used: used.map(|used| used.duration_since(UNIX_EPOCH).unwrap_or_default()),
            age: used.or(header.map(created)).and_then(|time| time.elapsed().ok()).unwrap_or_default(),
            flaw: parsed.as_ref().err().copied().map(describe),
            name: header.map_or("", |header| header.name).into(),
            compat: header.map_or("", |header| header.compat).into(),
            build_time: Duration::from_nanos(header.map_or(0, |header| header.build_ns)),
            key: header.map(|header| header.key.brief()).unwrap_or_default(),
        }
    }

    /// The name of its key.
    pub fn key_id(&self) -> Id {
        if let Role::Variant(id) = self.role { id } else { self.id }
    }

    pub fn is_value(&self) -> bool {
        self.role != Role::Manifest
    }

    /// What it takes to keep it. Summed over a selection, this counts each manifest once.
    pub fn footprint(&self) -> u64 {
        self.size.saturating_add(self.manifest_size)
    }

    /// The name of the manifest that should list it.
    pub fn manifest(&self) -> Option<String> {
        matches!(self.role, Role::Variant(_)).then(|| self.key_id().to_string())
    }

    fn passes(&self, filter: &Filter) -> bool {
        let is = |wanted: &Option<String>, text: &String| {
            wanted.as_ref().is_none_or(|wanted| self.flaw.is_none() && WildMatch::new(wanted).matches(text))
        };
        let variant = matches!(self.role, Role::Variant(_)).then_some(self.version);
        is(&filter.name, &self.name)
            && is(&filter.compat, &self.compat)
            && filter.used_by.as_ref().is_none_or(|used| used.has(self.key_id(), variant))
            && filter.older_than.is_none_or(|limit| self.age > limit)
            && filter.newer_than.is_none_or(|limit| self.age <= limit)
            && filter.larger_than.is_none_or(|limit| self.size > limit)
            && filter.min_build_time.is_none_or(|limit| self.build_time >= limit)
    }

    pub fn to_json(&self) -> Json {
        json!({
            "id": self.id.to_string(), "name": self.name, "compat": self.compat, "bytes": self.size,
            "age_seconds": self.age.as_secs_f64(), "build_ns": self.build_time.as_nanos() as u64, "key": self.key,
            "flaw": self.flaw, "manifest": self.manifest(),
        })
    }
}

/// Not by age, which was taken at different moments. A bucket's times are whole seconds, so versions break ties.
pub fn youngest_first(a: &Entry, b: &Entry) -> Ordering {
    (Reverse((a.used, a.version)), a.id).cmp(&(Reverse((b.used, b.version)), b.id))
}

pub fn ordered_by(&Order { sort, reverse }: &Order) -> impl Fn(&Entry, &Entry) -> Ordering + 'static {
    move |a, b| {
        let (a, b) = if reverse { (b, a) } else { (a, b) };
        let by_column = match sort {
            Column::Age => Ordering::Equal,
            Column::Name => a.name.cmp(&b.name),
            Column::Compat => a.compat.cmp(&b.compat),
            Column::Size => b.size.cmp(&a.size),
            Column::BuildTime => b.build_time.cmp(&a.build_time),
        };
        by_column.then_with(|| youngest_first(a, b))
    }
}

pub fn sorting_failed(error: io::Error) -> Error {
    Error::new(ErrorKind::Io, format!("cannot sort the entries in the temporary directory: {error}"))
}

/// The values that pass the filter, and the manifests that pass it and have no variant to go with.
pub fn select(
    store: &Admin,
    filter: &Filter,
    order: impl Fn(&Entry, &Entry) -> Ordering + 'static,
    work: &Work,
) -> Result<Sorted<Entry>> {
    // Each manifest, followed by its variants.
    let mut related = Sorted::new(|a: &Entry, b: &Entry| {
        (a.key_id(), a.is_value()).cmp(&(b.key_id(), b.is_value())).then_with(|| youngest_first(a, b))
    });
    let (mut selected, mut outcome, progress) = (Sorted::new(order), Ok(()), work.progress("reading"));
    let read = |listed: &Listed| Ok(store.header(listed.id)?.map(|start| Entry::new(*listed, &start)));
    store.list(|page| {
        if outcome.is_ok() {
            outcome = work.each_of(&progress, &page, read).into_iter().try_for_each(|entry| match entry.role {
                Role::Alone if entry.passes(filter) => selected.push(entry),
                Role::Alone => Ok(()),
                Role::Variant(_) | Role::Manifest => related.push(entry),
            });
        }
    })?;
    outcome.and_then(|()| select_related(related, filter, &mut selected)).map(|()| selected).map_err(sorting_failed)
}

fn select_related(mut related: Sorted<Entry>, filter: &Filter, selected: &mut Sorted<Entry>) -> io::Result<()> {
    // Of the last manifest: itself until one of its variants comes, and its size until one of them is selected.
    let (mut childless, mut uncounted) = (None::<Entry>, None::<(Id, u64)>);
    related.for_each(|entry| {
        if let Some(manifest) = childless.take().filter(|manifest| manifest.id != entry.key_id()) {
            selected.push(manifest)?;
        }
        if !entry.is_value() {
            (childless, uncounted) = (entry.passes(filter).then(|| entry.clone()), Some((entry.id, entry.size)));
        } else if entry.passes(filter) {
            let manifest_size = uncounted.take().filter(|&(id, _)| id == entry.key_id()).map_or(0, |(_, size)| size);
            selected.push(Entry { manifest_size, ..entry.clone() })?;
        }
        Ok(())
    })?;
    childless.map_or(Ok(()), |manifest| selected.push(manifest))
}

/// What was selected of one key.
pub struct Family {
    /// The key's name.
    pub id: Id,
    /// What lies under that name. `None` where variants have lost their manifest.
    pub head: Option<Holds>,
    /// The youngest first.
    pub variants: Vec<Variant>,
}

pub struct Variant {
    pub version: u64,
    /// If so, it is no fault that the manifest does not list it yet.
    pub is_new: bool,
}

/// The same selection by keys, the youngest first.
pub fn select_families(store: &Admin, filter: &Filter, work: &Work) -> Result<Vec<Family>> {
    let (mut families, mut positions) = (Vec::new(), HashMap::new());
    let add = |entry: &Entry| {
        let family = |head| Family { id: entry.key_id(), head, variants: Vec::new() };
        match entry.role {
            Role::Alone => families.push(family(Some(Holds::Value))),
            Role::Manifest => families.push(family(Some(Holds::Manifest))),
            Role::Variant(id) => {
                let position = *positions.entry(id).or_insert_with(|| {
                    families.push(family((entry.manifest_size > 0).then_some(Holds::Manifest)));
                    families.len() - 1
                });
                let variant = Variant { version: entry.version, is_new: entry.age < TIME_TO_BE_LISTED };
                families[position].variants.push(variant);
            }
        }
        Ok(())
    };
    select(store, filter, youngest_first, work)?.for_each(add).map_err(sorting_failed)?;
    Ok(families)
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
    pub fn find(&self, store: &Admin) -> Result<Listed> {
        let Self(given) = self;
        let (key, scope) = given.split_once('-').unwrap_or((given, ""));
        let matches = |Listed { id, .. }: &Listed| {
            format!("{:032x}", id.key).starts_with(key) && format!("{:016x}", id.scope).starts_with(scope)
        };
        let mut found = BTreeMap::new();
        store.list(|page| found.extend(page.into_iter().filter(matches).map(|entry| (entry.id, entry))))?;
        let problem = match found.values().collect::<Vec<_>>()[..] {
            [only] => return Ok(*only),
            [] => format!("store {store} has no entry {given}: ls lists them"),
            ref several => format!("{} entries start with {given}: give more of the id", several.len()),
        };
        Err(Error::new(ErrorKind::InvalidArgument, problem))
    }
}

fn for_each_value(entries: &mut Sorted<Entry>, mut visit: impl FnMut(&Entry) -> io::Result<()>) -> io::Result<()> {
    entries.for_each(|entry| if entry.is_value() { visit(entry) } else { Ok(()) })
}

pub fn write_table(entries: &mut Sorted<Entry>, out: &mut dyn Write) -> io::Result<()> {
    let row = |entry: &Entry| {
        let key = entry.flaw.as_ref().map_or_else(|| shorten(entry.key.clone(), 60), |flaw| format!("({flaw})"));
        let (age, build_time) = (output::time(entry.age), output::time(entry.build_time));
        [short_id(entry.id), cell(&entry.name), cell(&entry.compat), age, output::size(entry.size), build_time, key]
    };
    let mut table = Table::new(["ID", "NAME", "COMPAT", ">AGE", ">SIZE", ">BUILD", "KEY"]);
    for_each_value(entries, |entry| {
        table.fit(&row(entry));
        Ok(())
    })?;
    for_each_value(entries, |entry| out.write_all(table.lines(&row(entry)).as_bytes()))
}

/// As an array whose lines start with `indent`.
pub fn write_json(entries: &mut Sorted<Entry>, indent: &str, out: &mut dyn Write) -> io::Result<()> {
    let (mut lead, new_line) = ("[", format!("\n{indent}  "));
    for_each_value(entries, |entry| {
        let object = output::json(&entry.to_json()).trim_end().replace('\n', &new_line);
        write!(out, "{}{new_line}{object}", std::mem::replace(&mut lead, ","))
    })?;
    if lead == "[" { write!(out, "[]") } else { write!(out, "\n{indent}]") }
}
