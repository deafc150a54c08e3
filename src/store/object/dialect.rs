//! What tells one object store from another.

use std::io;

use url::Url;

use super::request::Request;
use crate::error::{Error, Result};
use crate::store::net::Timer;
use crate::store::net::http::{HeaderMap, HeaderValue, Parts};

pub trait Dialect: Send + Sync {
    fn service(&self) -> Service;

    /// The bucket's own URL.
    fn base(&self) -> Url;

    /// Adds what the service wants besides, and the credentials.
    fn sign(&self, head: &mut Parts, request: &Request<'_>, timer: &Timer<'_>) -> io::Result<()>;

    /// Whether the prefix of a listing must end in a slash.
    fn lists_only_folders(&self) -> bool {
        false
    }

    /// After a refusal, looks for new credentials or learns from the answer. Says whether anything has changed.
    fn recover(&self, _status: u16, _answer: &HeaderMap, _: &Timer<'_>) -> bool {
        false
    }

    /// Whether it has credentials, or else why not. `None` if it wants none.
    fn find_credentials(&self, _: &Timer<'_>) -> Option<io::Result<()>> {
        None
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Service {
    S3,
    /// Its conditions name a generation, and not an ETag.
    Google,
    Azure,
    /// A web server, with folders or without.
    Web,
    /// Bazel's remote cache: each name is `ac/` and 64 digits, and nothing is listed or deleted.
    Bazel,
}

pub fn parse_endpoint(text: &str) -> Result<Url> {
    let url = Url::parse(&format!("{}/", text.trim().trim_end_matches('/'))).ok();
    let is_plain = |url: &Url| url.username().is_empty() && url.password().is_none();
    url.filter(|url| matches!(url.scheme(), "http" | "https") && is_plain(url))
        .ok_or_else(|| Error::invalid("the endpoint must be an http:// or https:// URL without a user"))
}

/// For a location's name.
pub fn shown_endpoint(endpoint: Option<&Url>) -> String {
    endpoint.map(|url| format!("?endpoint={}", url.origin().ascii_serialization())).unwrap_or_default()
}

pub fn is_bucket_name(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte))
}

/// Empty, or ending in a slash.
pub fn parse_prefix(path: &str) -> Result<String> {
    if path.split('/').any(|part| matches!(part, "." | "..")) {
        return Err(Error::invalid("location: a prefix cannot have . or .. in it"));
    }
    Ok(path.split('/').filter(|part| !part.is_empty()).flat_map(|part| [part, "/"]).collect())
}

pub fn join(mut base: Url, path: &str) -> Url {
    _ = base.path_segments_mut().map(|mut segments| {
        _ = segments.pop_if_empty().extend(path.split_terminator('/').chain(path.ends_with('/').then_some("")))
    });
    base
}

/// The error does not quote the value, which may be a secret.
pub fn set_header(head: &mut Parts, name: &'static str, value: &str) -> io::Result<()> {
    let invalid = |_| io::Error::new(io::ErrorKind::InvalidData, format!("the header {name} would be malformed"));
    head.headers.insert(name, HeaderValue::from_str(value).map_err(invalid)?);
    Ok(())
}
