//! Trying all that a cache does with a store, on an entry of its own, and saying what is wrong.

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use super::backend::{Attempt, Backend, Listed, Waiters};
use super::format::{self, Header};
use super::handle::Store;
use super::id::{Id, Scope};
use super::options::StoreOptions;
use crate::deadline::Deadline;
use crate::error::Result;
use crate::key::{Key, KeyKind};
use crate::sys::process;

const NEVER: Deadline<'_> = Deadline::NEVER;
const SLOW: Duration = Duration::from_millis(250);

/// What one check found.
#[derive(Clone, Copy, PartialEq)]
pub enum Verdict {
    /// It works.
    Good,
    /// The store caches, with a limit.
    Limited,
    /// It must be mended.
    Failed,
}

/// One thing that was tried.
pub struct Check {
    /// Such as "write".
    pub name: &'static str,
    /// How it went.
    pub verdict: Verdict,
    /// What was found, and what to do.
    pub words: String,
}

type Finding = (Verdict, String);

fn good(words: &str) -> Finding {
    (Verdict::Good, words.into())
}

fn failed(error: &io::Error, is_remote: bool) -> Finding {
    let advice = match (error.kind(), is_remote) {
        _ if error.to_string().contains("certificate") => "Name the server's authority with ?ca=, and check its name",
        (ErrorKind::PermissionDenied, true) => {
            "Check the credentials, and that they may get, put, delete and list here"
        }
        (ErrorKind::PermissionDenied, false) => "Give this user the directory, or its group write access",
        (ErrorKind::ReadOnlyFilesystem, _) => "Choose a place that can be written, or attach this one as read-only",
        (ErrorKind::StorageFull | ErrorKind::QuotaExceeded, _) => "Make room, as with kilncache prune",
        (ErrorKind::NotFound, true) => "Check the location, and create the bucket if there is none",
        (ErrorKind::ConnectionRefused, _) => "Check the host and the port, and that the server runs",
        (ErrorKind::TimedOut, _) => "Check the network and the proxy, or allow more time with ?timeout=30s",
        (ErrorKind::ResourceBusy, _) => "The server is overloaded: try again",
        (ErrorKind::InvalidData | ErrorKind::UnexpectedEof, true) => {
            "Check the scheme and the port: another kind of server may be there"
        }
        (_, true) => "Check the location and the server's log",
        (_, false) => "Check the path and its mount",
    };
    (Verdict::Failed, format!("{error}. {advice}."))
}

impl Check {
    /// Returns the store's name too. Fails only for a malformed location.
    pub fn all(location: Option<&OsStr>) -> Result<(String, Vec<Self>)> {
        let open = || Store::open_quietly(location, StoreOptions { keeps_budget: false, ..Default::default() });
        let ((store, state), (rival, _)) = (open()?, open()?);
        let mut checks = Vec::new();
        let mut add = |name, finding: io::Result<Finding>| {
            let (verdict, words) = finding.unwrap_or_else(|error| failed(&error, store.is_remote()));
            checks.push(Self { name, verdict, words });
            verdict != Verdict::Failed
        };
        match state.and_then(|()| store.backend()) {
            Ok(backend) => examine([&store, &rival], backend, &mut add),
            Err(error) => _ = add("open", Err(error)),
        }
        Ok((store.to_string(), checks))
    }
}

/// `add` takes a finding, and says whether what depends on it is worth trying.
fn examine(
    [store, rival]: [&Store; 2],
    backend: &dyn Backend,
    add: &mut dyn FnMut(&'static str, io::Result<Finding>) -> bool,
) {
    let (scope, random) = (Scope::new("kilncache doctor", "1"), process::random().to_le_bytes());
    let key = Key::new(KeyKind::RAW, &random);
    let id = scope.id_of(key);
    if let Some(found) = backend.find_credentials(NEVER) {
        let anonymous = |lack| (Verdict::Limited, format!("requests are anonymous, as {lack}."));
        add("credentials", Ok(found.map_or_else(anonymous, |()| good("found"))));
    }
    if !add("read", backend.get(id, NEVER).map(|_| good("a missing entry is reported as missing"))) {
        return;
    }
    add("latency", latency(backend, id));
    let created_ns = process::unix_time_ns();
    let header = Header { name: &scope.name, compat: &scope.compat, producer: "", key, build_ns: 0, created_ns };
    let mut entry = format::begin(&header).unwrap_or_default();
    store.seal(&mut entry, None);
    if !add("write", write(backend, id, &entry)) {
        return;
    }
    add(if store.is_remote() { "claims" } else { "locks" }, claims(backend, rival, id));
    add("list", Ok(list(backend, id)));
    add("remove", backend.remove(id, NEVER).map(|_| good("the test's entry is gone")));
}

fn latency(backend: &dyn Backend, id: Id) -> io::Result<Finding> {
    let time = |_| {
        let started = Instant::now();
        backend.get(id, NEVER).map(|_| started.elapsed())
    };
    let mut times = (0..5).map(time).collect::<io::Result<Vec<_>>>()?;
    times.sort();
    let words = format!("{:.1?} a request", times[2]);
    Ok(if times[2] < SLOW {
        good(&words)
    } else {
        (Verdict::Limited, format!("{words}. Put a directory in front, as KILN_STORE."))
    })
}

fn write(backend: &dyn Backend, id: Id, entry: &[u8]) -> io::Result<Finding> {
    backend.put(id, entry, false, NEVER)?;
    Ok(if backend.get(id, NEVER)?.as_deref() == Some(entry) {
        good("an entry was written and read back")
    } else {
        _ = backend.remove(id, NEVER);
        (
            Verdict::Failed,
            "an entry did not come back as it was written. Look for a cache or a proxy on the way.".into(),
        )
    })
}

/// `rival` is the same store, with descriptors of its own.
fn claims(backend: &dyn Backend, rival: &Store, id: Id) -> io::Result<Finding> {
    let mut attempts = Vec::new();
    for mut lease in [backend.lease(id)?, rival.backend()?.lease(id)?].into_iter().flatten() {
        attempts.push((lease.try_acquire(NEVER)?, lease));
    }
    let excludes = matches!(attempts[..], [(Attempt::Acquired, _), (Attempt::HeldElsewhere, _)]);
    for (_, lease) in attempts.iter_mut().filter(|(attempt, _)| *attempt == Attempt::Acquired) {
        lease.release(Waiters::TakeTurns, NEVER)?;
    }
    let limit = "this store has none, so processes that miss together all build. To build once, put a Valkey in front.";
    Ok(if excludes { good("of two that want to build, one waits") } else { (Verdict::Limited, limit.into()) })
}

fn list(backend: &dyn Backend, id: Id) -> Finding {
    let mut is_there = false;
    let mut find = |page: Vec<Listed>| {
        is_there |= page.iter().any(|entry| entry.id == id);
        if is_there { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    let listed = backend.list(Some(id.key), &mut find, NEVER);
    let problem = listed.err().map(|error| error.to_string()).or((!is_there).then(|| "an entry is not listed".into()));
    problem.map_or(good("the entry is listed"), |problem| {
        (Verdict::Limited, format!("{problem}. Caching works, but ls, prune and clear do not."))
    })
}
