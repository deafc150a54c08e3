//! A server's location. Any part of it may be a secret in the wrong place, so no error quotes it.

use std::collections::BTreeMap;
use std::time::Duration;

use percent_encoding::percent_decode_str;

use crate::error::{Error, Result};
use crate::settings;

pub struct Address {
    /// In lower case.
    pub scheme: String,
    /// The user and the password, or only one of them.
    pub login: Option<(String, Option<String>)>,
    /// Perhaps with a port.
    pub host: String,
    /// Without slashes at its ends.
    pub path: String,
    settings: BTreeMap<String, String>,
}

fn decode(text: &str) -> Result<String> {
    percent_decode_str(text).decode_utf8().map(Into::into).map_err(|_| Error::invalid("location is not UTF-8"))
}

impl Address {
    pub fn parse(scheme: String, rest: &[u8]) -> Result<Self> {
        let rest = str::from_utf8(rest).map_err(|_| Error::invalid("location is not UTF-8"))?;
        // At the last `@`, because people do not escape their passwords.
        let (login, rest) = rest.rsplit_once('@').map_or((None, rest), |(login, rest)| (Some(login), rest));
        // If that `@` is a setting's, what follows it is not the host, and must not be sent the password.
        if login.and_then(|login| login.split_once('?')).is_some_and(|(_, query)| query.contains('=')) {
            return Err(Error::invalid("location is ambiguous: write a setting's @ as %40, and a password's ? as %3F"));
        }
        let login = match login.map(|login| login.split_once(':').map_or((login, None), |(a, b)| (a, Some(b)))) {
            Some((user, password)) => Some((decode(user)?, password.map(decode).transpose()?)),
            None => None,
        };
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (host, path) = rest.split_once('/').unwrap_or((rest, ""));
        let mut settings = BTreeMap::new();
        for setting in query.split('&').filter(|setting| !setting.is_empty()) {
            let (name, value) = setting.split_once('=').unwrap_or((setting, ""));
            settings.insert(name.trim().to_lowercase(), decode(value)?);
        }
        Ok(Self { scheme, login, host: host.into(), path: decode(path.trim_matches('/'))?, settings })
    }

    pub fn take(&mut self, name: &str) -> Option<String> {
        self.settings.remove(name)
    }

    pub fn take_duration(&mut self, name: &str) -> Result<Option<Duration>> {
        let parse = |text: String| {
            let duration = settings::parse_duration(&text).ok().filter(|duration| duration.as_millis() > 0);
            duration.ok_or_else(|| {
                Error::invalid(format!("location: {name} needs a time with its unit, as in 500ms, 30s or 7d"))
            })
        };
        self.take(name).map(parse).transpose()
    }

    pub fn take_flag(&mut self, name: &str) -> Result<Option<bool>> {
        let refusal = || Error::invalid(format!("location: {name} is on or off"));
        self.take(name).map(|text| settings::parse_flag(&text).ok_or_else(refusal)).transpose()
    }

    /// Refuses any setting that has not been taken.
    pub fn check_rest(&self, known: &str) -> Result<()> {
        if self.settings.is_empty() {
            return Ok(());
        }
        Err(Error::invalid(format!("location has an unknown setting after its `?`: the known ones are {known}")))
    }
}
