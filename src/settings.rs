//! Settings as people type them. Locations, variables, Python and the command all spell sizes and durations this way.

use std::ffi::OsString;
use std::time::Duration;

use bytesize::ByteSize;

use crate::error::{Error, Result};

/// A value without what a shell, an editor or an env file left around it: blanks, a line end, a byte order mark, quotes.
pub(crate) fn clean(typed: &[u8]) -> &[u8] {
    match typed.strip_prefix("\u{feff}".as_bytes()).unwrap_or(typed).trim_ascii() {
        [b'"', inner @ .., b'"'] | [b'\'', inner @ .., b'\''] => inner.trim_ascii(),
        trimmed => trimmed,
    }
}

fn clean_word(typed: &[u8]) -> String {
    String::from_utf8_lossy(clean(typed)).to_lowercase()
}

/// An environment variable as it was typed, unless it is unset or blank.
pub(crate) fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !clean(value.as_encoded_bytes()).is_empty())
}

/// The first of these variables that is set, as clean text.
pub(crate) fn text_variable(names: &[&str]) -> Option<String> {
    names
        .iter()
        .copied()
        .find_map(variable)
        .map(|typed| String::from_utf8_lossy(clean(typed.as_encoded_bytes())).into())
}

/// An environment variable that holds a keyword: clean, in lower case, and empty if it is not set.
pub(crate) fn keyword(name: &str) -> String {
    clean_word(variable(name).unwrap_or_default().as_encoded_bytes())
}

/// A number of bytes. `500k`, `10G` and `10GB` are powers of 1,000, and `10Gi` and `10 GiB` powers of 1,024.
pub fn parse_size(text: &str) -> Result<u64> {
    let text = clean_word(text.as_bytes());
    // `10` is meant as gigabytes, and as a budget it would empty a store.
    if text.parse::<f64>().is_ok_and(|number| number > 0.0 && number < 1000.0) {
        return Err(Error::invalid("expected a size with its unit, such as 10GB, or 10B for bytes"));
    }
    let size = text.parse::<ByteSize>();
    size.map(|size| size.0).map_err(|_| Error::invalid("expected a size, such as 500k, 10GB or 10 GiB"))
}

/// A time with its unit, such as `500ms`, `1.5h` or `7 days`. Case does not matter, so `30M` is thirty minutes.
pub fn parse_duration(text: &str) -> Result<Duration> {
    humantime::parse_duration(&clean_word(text.as_bytes()))
        .map_err(|_| Error::invalid("expected a time with its unit, such as 500ms, 90s, 36h or 7d"))
}

/// On or off, in any of the usual words. A setting that is only named is on.
pub(crate) fn parse_flag(text: &str) -> Option<bool> {
    match clean_word(text.as_bytes()).as_str() {
        "" | "1" | "on" | "true" | "yes" => Some(true),
        "0" | "off" | "false" | "no" => Some(false),
        _ => None,
    }
}
