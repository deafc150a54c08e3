//! Running a command with the cache switched on, and summing up what that did.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitCode, ExitStatus};

use kilncache::internal::{printable, signal_process};
use kilncache::{Error, ErrorKind, Result, Store, StoreOptions};
use serde_json::json;
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithOrigin;

use crate::args::Run;
use crate::fault::Fault;
use crate::output;
use crate::record::Record;
use crate::report::summary;

/// Ends as the command did. After a compile that was refused, it fails even if the command went on.
pub fn run(
    Run { store, remote, max_size, enable, record, no_compile, command }: Run,
    as_json: bool,
) -> Result<ExitCode> {
    let failure = |what: &str, error: io::Error| Error::new(ErrorKind::Io, format!("{what}: {error}"));
    let tally =
        tempfile::NamedTempFile::with_prefix("kilncache-").map_err(|error| failure("cannot make a file", error))?;
    let record = record.or(std::env::var_os("KILN_RECORD").filter(|path| !path.is_empty()).map(Into::into));
    let record = record.map(|path| File::create(&path).and_then(|_| std::path::absolute(path))).transpose();
    let record = record.map_err(|error| failure("cannot make the record", error))?;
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
        ("KILN_RECORD", record.clone().map(Into::into)),
        ("KILN_NO_COMPILE", no_compile.then(|| "1".into())),
    ];
    let mut child = Command::new(&command[0]);
    child.args(&command[1..]).envs(variables.into_iter().filter_map(|(name, value)| Some((name, value?))));
    let status = supervise(child).map_err(|error| failure(&format!("cannot run {}", command[0].display()), error))?;

    let record = Record::read(record.as_deref().unwrap_or(tally.path())).unwrap_or(Record(Vec::new()));
    // A signal runs no destructor.
    drop(tally);
    let (fault, refused) = (Fault::of(status, &record), record.refusals().next());
    let mut report = summary(&record) + &fault.as_ref().map(Fault::lines).unwrap_or_default();
    if let Some(refused) = refused {
        let what = printable(&format!("{} of \"{}\" ({})", refused.key, refused.cache, refused.why()));
        report += &format!("kilncache: the command may not compile, and needs {what}\n");
    }
    if as_json {
        let fault = fault.as_ref().map(Fault::to_json);
        report = output::json(&json!({"caches": record.figures(), "fault": fault, "refused": refused}));
    } else if report.is_empty() {
        report = "kilncache: nothing was compiled or loaded through a store\n".into();
    }
    _ = io::stderr().write_all(report.as_bytes());
    if let Some(signal) = status.signal() {
        _ = signal_hook::low_level::emulate_default_handler(signal);
    }
    let code = status.code().filter(|&code| code != 0 || refused.is_none());
    Ok(ExitCode::from(code.or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8))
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
