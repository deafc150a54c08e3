//! Running a command with the cache switched on, and summing up what that did.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, ExitCode, ExitStatus};
use std::time::Duration;

use kilncache::internal::{TALLY_FIGURES as FIGURES, signal_process};
use kilncache::{Error, ErrorKind, Result, Store, StoreOptions};
use serde_json::{Value as Json, json};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithOrigin;

use crate::args::Run;
use crate::fault::Fault;
use crate::output;

type Figures = [u64; FIGURES.len()];

/// Ends as the command did.
pub fn run(Run { store, remote, max_size, enable, command }: Run, as_json: bool) -> Result<ExitCode> {
    let failure = |what: &str, error: io::Error| Error::new(ErrorKind::Io, format!("{what}: {error}"));
    let tally =
        tempfile::NamedTempFile::with_prefix("kilncache-").map_err(|error| failure("cannot make a file", error))?;
    let enable = enable.or_else(|| std::env::var_os("KILN_ENABLE")).unwrap_or("all".into());
    // Opening it refuses a slip before the command starts, and makes a directory. The command may leave the current one.
    let checked = |location: OsString| {
        Store::open(Some(&location), StoreOptions::default())?;
        Ok::<_, Error>(std::fs::canonicalize(&location).map_or(location, Into::into))
    };
    let variables = [
        ("KILN_ENABLE", Some(enable)),
        ("KILN_STORE", store.map(checked).transpose()?),
        ("KILN_REMOTE", remote),
        ("KILN_MAX_SIZE", max_size.map(|bytes| format!("{bytes}B").into())),
        ("KILN_TALLY", Some(tally.path().into())),
    ];
    let mut child = Command::new(&command[0]);
    child.args(&command[1..]).envs(variables.into_iter().filter_map(|(name, value)| Some((name, value?))));
    let status = supervise(child).map_err(|error| failure(&format!("cannot run {}", command[0].display()), error))?;

    let (caches, fault) = (sum(lines(tally.path())), Fault::of(status, lines(tally.path())));
    // A signal runs no destructor.
    drop(tally);
    let report = match as_json {
        true => output::json(&to_json(&caches, fault.as_ref())),
        false => fault.map_or_else(|| summary(&caches), |fault| figures(&caches) + &fault.lines()),
    };
    _ = io::stderr().write_all(report.as_bytes());
    if let Some(signal) = status.signal() {
        _ = signal_hook::low_level::emulate_default_handler(signal);
    }
    Ok(ExitCode::from(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8))
}

/// Passes on the signals that other processes send. Those of a terminal reach the command by themselves.
fn supervise(mut command: Command) -> io::Result<ExitStatus> {
    let mut signals = SignalsInfo::<WithOrigin>::new([SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2])?;
    let mut child = command.spawn()?;
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        for origin in signals.wait().filter(|origin| origin.signal != SIGCHLD && origin.process.is_some()) {
            signal_process(child.id(), origin.signal);
        }
    }
}

fn lines(tally: &Path) -> impl Iterator<Item = Json> {
    let lines = File::open(tally).into_iter().flat_map(|file| BufReader::new(file).split(b'\n'));
    lines.map_while(io::Result::ok).filter_map(|line| serde_json::from_slice(&line).ok())
}

fn sum(tally: impl Iterator<Item = Json>) -> BTreeMap<String, Figures> {
    let mut caches = BTreeMap::<_, Figures>::new();
    for line in tally.filter(|line| line.get("entry").is_none()) {
        let totals = caches.entry(line["cache"].as_str().unwrap_or_default().into()).or_default();
        for (total, name) in totals.iter_mut().zip(FIGURES) {
            *total = total.saturating_add(line[name].as_u64().unwrap_or(0));
        }
    }
    caches
}

fn to_json(caches: &BTreeMap<String, Figures>, fault: Option<&Fault>) -> Json {
    let members = |figures: &Figures| FIGURES.into_iter().zip(*figures).collect::<Json>();
    let caches: Json = caches.iter().map(|(name, figures)| (name.clone(), members(figures))).collect();
    json!({"caches": caches, "fault": fault.map(Fault::to_json)})
}

fn summary(caches: &BTreeMap<String, Figures>) -> String {
    if caches.is_empty() {
        return "kilncache: nothing was compiled through a cache with a store. Is kilncache installed in the command's Python?\n"
            .into();
    }
    figures(caches)
}

fn figures(caches: &BTreeMap<String, Figures>) -> String {
    let line = |(name, &[compiled, loaded, waited, passed, saved_ns, load_ns, wait_ns]): (&String, &Figures)| {
        let passed = if passed > 0 { format!(", {passed} passed through") } else { String::new() };
        let saved = Duration::from_nanos(saved_ns.saturating_sub(load_ns).saturating_sub(wait_ns)).as_secs_f64();
        let name = output::escaped(name);
        format!(
            "kilncache: {name}: {compiled} compiled, {loaded} loaded, {waited} waited{passed}; {saved:.1} s saved\n"
        )
    };
    caches.iter().map(line).collect()
}
