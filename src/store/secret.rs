//! The keys with which a store signs and checks entries.

use std::ffi::OsString;

use super::format::SigningKey;
use crate::error::{Error, Result};
use crate::settings;

/// The keys of the secret that was given, or else of `KILN_SECRET`; none if there is neither. The first one signs.
///
/// The others are those of the same secret as it was typed, and with each line end: release 0.1.0 signed with those.
pub fn signing_keys(given: Option<Vec<u8>>) -> Result<Vec<SigningKey>> {
    let name = if given.is_some() { "the secret" } else { "KILN_SECRET" };
    let Some(typed) = given.or_else(|| std::env::var_os("KILN_SECRET").map(OsString::into_encoded_bytes)) else {
        return Ok(Vec::new());
    };
    let secret = settings::clean(&typed);
    if secret.is_empty() {
        return Err(Error::invalid(format!(
            "{name} is empty: give it a value, or unset it to accept unsigned entries"
        )));
    }
    let mut spellings = ["", "\n", "\r\n", "\r"].map(|line_end| [secret, line_end.as_bytes()].concat()).to_vec();
    if !spellings.contains(&typed) {
        spellings.push(typed);
    }
    Ok(spellings.iter().map(|secret| blake3::derive_key("kilncache entry signature 1", secret)).collect())
}
