//! Standing in for a compiler. The Python package does that, with the code that its adapters use for native builds.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

use kilncache::{Error, ErrorKind};

const WRAPPER: &str = "kilncache-compile";

/// Returns only if it fails. pip installs the wrapper beside this command.
pub fn hand_over(command: &[OsString]) -> Error {
    let beside = std::env::current_exe().ok().map(|this| this.with_file_name(WRAPPER)).filter(|path| path.exists());
    let error = Command::new(beside.unwrap_or(WRAPPER.into())).arg("--").args(command).exec();
    Error::new(ErrorKind::Io, format!("cannot run {WRAPPER}, which pip installs with the Python package: {error}"))
}
