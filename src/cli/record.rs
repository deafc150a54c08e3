//! Reading what a job's processes have recorded. docs/format.md has the lines.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use kilncache::internal::Id;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json};

/// Its events are all held in memory.
const MOST_BYTES: u64 = 1 << 30;

/// No label holds this, since JSON escapes its quotes.
const LINE_START: &[u8] = br#"{"cache":"#;

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Event {
    pub event: String,
    pub cache: String,
    pub host: String,
    pub pid: u32,
    pub start_ns: u64,
    pub ns: u64,
    pub key: String,
    pub key_id: Option<String>,
    /// Of a load: the entry's own name, and its store.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub id: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub store: String,
    /// When the entry's build ended, which is also its version.
    pub built_ns: u64,
    pub build_ns: u64,
    pub reason: String,
    pub detail: String,
}

impl Event {
    /// A process that was killed may have left half a line in front of this one.
    fn parse(line: &[u8]) -> Option<Self> {
        let start = line.windows(LINE_START.len()).rposition(|window| window == LINE_START)?;
        let mut line: Map<String, Json> = serde_json::from_slice(&line[start..]).ok()?;
        let (cache, entry) = (line.remove("cache")?.as_str()?.into(), line.remove("entry")?);
        Some(Self { cache, event: line.keys().next()?.clone(), ..serde_json::from_value(entry).ok()? })
    }

    pub fn is(&self, events: &[&str]) -> bool {
        events.contains(&&*self.event)
    }

    pub fn process(&self) -> (&str, u32) {
        (&self.host, self.pid)
    }

    /// The reason for a miss, with what has changed.
    pub fn why(&self) -> String {
        if self.detail.is_empty() { self.reason.clone() } else { format!("{}: {}", self.reason, self.detail) }
    }
}

/// What `kilncache run` sums up for one cache. Over all caches, no moment counts twice.
#[derive(Default, Serialize)]
pub struct Figures {
    pub compiled: u64,
    pub loaded: u64,
    pub waited: u64,
    pub passed_through: u64,
    pub saved_ns: u64,
    pub load_ns: u64,
    pub wait_ns: u64,
}

/// In the order in which they were written.
pub struct Record(pub Vec<Event>);

impl Record {
    pub fn read(path: &Path) -> io::Result<Self> {
        let (file, mut events, mut is_empty) = (File::open(path)?, Vec::new(), true);
        if file.metadata()?.len() > MOST_BYTES {
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, "a record may have 1 GiB: give each job its own"));
        }
        for line in BufReader::new(file).split(b'\n') {
            events.extend(Event::parse(&line?));
            is_empty = false;
        }
        if events.is_empty() && !is_empty {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "it is no record of `kilncache run --record`"));
        }
        Ok(Self(events))
    }

    pub fn of<'a>(&'a self, events: &'a [&str]) -> impl Iterator<Item = &'a Event> {
        self.0.iter().filter(|event| event.is(events))
    }

    /// Each compile, load and wait once. One that has only its start is `unfinished`, and lasts until the record ends.
    pub fn spans(&self) -> Vec<Event> {
        const STARTS: [&str; 2] = ["compiling", "loading"];
        let ended = self.0.iter().filter(|event| !event.is(&STARTS));
        let ended: HashSet<_> = ended.map(|event| (event.process(), event.start_ns)).collect();
        let end = self.0.iter().map(|event| event.start_ns.saturating_add(event.ns)).max().unwrap_or(0);
        let span = |event: &Event| match event.is(&STARTS) {
            true if ended.contains(&(event.process(), event.start_ns)) => None,
            true => Some(Event { event: "unfinished".into(), ns: end - event.start_ns, ..event.clone() }),
            false => Some(event.clone()),
        };
        self.0.iter().filter_map(span).collect()
    }

    /// The compiles that `KILN_NO_COMPILE` has stopped, less those whose process then got the entry from elsewhere.
    pub fn refusals(&self) -> impl Iterator<Item = &Event> {
        let stored: HashSet<_> = self.of(&["stored"]).map(|event| (event.process(), &event.key_id)).collect();
        self.of(&["refused"]).filter(move |event| !stored.contains(&(event.process(), &event.key_id)))
    }

    pub fn figures(&self) -> BTreeMap<&str, Figures> {
        let mut caches = BTreeMap::<_, Figures>::new();
        for event in self.of(&["compiled", "loaded", "waited", "passed_through"]) {
            let figures = caches.entry(&*event.cache).or_default();
            *match &*event.event {
                "compiled" => &mut figures.compiled,
                "loaded" => &mut figures.loaded,
                "waited" => &mut figures.waited,
                _ => &mut figures.passed_through,
            } += 1;
        }
        // A build that was nested in another, or ran beside it, overlaps it on the clock.
        let builds =
            self.of(&["loaded"]).map(|load| (load.built_ns.saturating_sub(load.build_ns), load.built_ns, load));
        for (load, ns) in shares(builds) {
            caches.entry(&load.cache).or_default().saved_ns += ns;
        }
        let spent = self.of(&["loaded", "waited"]).map(|it| (it.start_ns, it.start_ns.saturating_add(it.ns), it));
        for (event, ns) in shares(spent) {
            let figures = caches.entry(&event.cache).or_default();
            *if event.is(&["loaded"]) { &mut figures.load_ns } else { &mut figures.wait_ns } += ns;
        }
        caches
    }
}

/// Gives each moment to the first of the intervals that cover it.
fn shares<'a>(intervals: impl Iterator<Item = (u64, u64, &'a Event)>) -> impl Iterator<Item = (&'a Event, u64)> {
    let (mut intervals, mut covered): (Vec<_>, u64) = (intervals.collect(), 0);
    intervals.sort_by_key(|&(start, end, _)| (start, std::cmp::Reverse(end)));
    intervals.into_iter().map(move |(start, end, event)| {
        let share = end.saturating_sub(start.max(covered));
        covered = covered.max(end);
        (event, share)
    })
}

/// The entries that a job has loaded or stored: the names of their keys, with their versions.
#[derive(Clone, PartialEq)]
pub struct Used(BTreeMap<Id, Vec<u64>>);

impl Used {
    pub fn parse(path: &str) -> io::Result<Self> {
        let mut used = BTreeMap::<_, Vec<_>>::new();
        for event in Record::read(path.as_ref())?.of(&["compiled", "stored", "loaded", "prefetched"]) {
            if let Some(id) = event.key_id.as_deref().and_then(Id::parse) {
                used.entry(id).or_default().push(event.built_ns);
            }
        }
        Ok(Self(used))
    }

    /// A variant must have one of the versions. A key's only entry may have been built again since.
    pub fn has(&self, key: Id, variant: Option<u64>) -> bool {
        self.0.get(&key).is_some_and(|versions| variant.is_none_or(|version| versions.contains(&version)))
    }
}
