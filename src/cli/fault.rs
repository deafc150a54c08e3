//! After a command has died of a fault: the entries that it had loaded, any of which may be the cause.

use std::collections::HashSet;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use kilncache::internal::{Id, printable};
use serde_json::{Value as Json, json};
use signal_hook::consts::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};

use crate::record::{Event, Record};
use crate::{catalog, output};

/// The signals that bad code brings on itself.
const FAULTS: [i32; 7] = [SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP, SIGSYS];
const MOST_SHOWN: usize = 20;

pub struct Fault {
    signal: &'static str,
    /// Each once, the last to be loaded first.
    entries: Vec<Event>,
}

impl Fault {
    /// `None` unless the command died of a fault, or is a shell that reports one of its child.
    pub fn of(status: ExitStatus, record: &Record) -> Option<Self> {
        let signal = status.signal().or(status.code().map(|code| code - 128)).filter(|it| FAULTS.contains(it))?;
        let (mut entries, mut seen): (Vec<_>, _) = (record.of(&["loading"]).cloned().collect(), HashSet::new());
        entries.reverse();
        entries.retain(|entry| seen.insert(entry.id.clone()));
        Some(Self { signal: signal_hook::low_level::signal_name(signal)?, entries })
    }

    pub fn to_json(&self) -> Json {
        let entry = |it: &Event| json!({"id": it.id, "store": it.store, "key": it.key, "cache": it.cache});
        json!({"signal": self.signal, "entries": self.entries.iter().map(entry).collect::<Json>()})
    }

    pub fn lines(&self) -> String {
        let (signal, count) = (self.signal, self.entries.len());
        if count == 0 {
            return format!("kilncache: the command died of {signal}, and had loaded no entry\n");
        }
        let line = |Event { id, cache, key, store, .. }: &Event| {
            let [id, cache, key, store] = [id, cache, key, store].map(|text| printable(text));
            format!("  {}  {cache}  {key}  from {store}\n", Id::parse(&id).map_or(id, catalog::short_id))
        };
        let mut listed: String = self.entries.iter().take(MOST_SHOWN).map(line).collect();
        if count > MOST_SHOWN {
            listed += &format!("  and {} more, which --json lists\n", count - MOST_SHOWN);
        }
        format!(
            "kilncache: the command died of {signal}. It had loaded {}, the last one first:\n{listed}\
             kilncache: to build them again and replace them, run the command once with KILN_MODE=refresh\n",
            output::entries(count)
        )
    }
}
