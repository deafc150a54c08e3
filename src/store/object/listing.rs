//! Listing a bucket's entries, a page at a time.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::time::SystemTime;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::client::Client;
use super::dialect::Service;
use super::request::{Answer, Request, Server};
use crate::deadline::Deadline;
use crate::store::Id;
use crate::store::backend::{Listed, Visit};
use crate::store::id::is_hex;
use crate::store::net::answered;

const LONGEST_PAGE: usize = 64 << 20;

pub fn list(
    client: &Client,
    prefix: &str,
    key: Option<u128>,
    visit: Visit<'_>,
    deadline: Deadline<'_>,
) -> io::Result<()> {
    match client.dialect.service() {
        Service::S3 | Service::Google => list_pages::<ListBucketResult>(client, prefix, key, visit, deadline),
        Service::Azure => list_pages::<EnumerationResults>(client, prefix, key, visit, deadline),
        Service::Web => list_folders(client, prefix, key, visit, deadline),
        Service::Bazel => Err(io::Error::new(ErrorKind::Unsupported, "Bazel's remote cache cannot be listed")),
    }
}

/// Its name, its size and when it was written.
type Object = (String, u64, Option<SystemTime>);

trait Page: DeserializeOwned {
    /// In the order of their names.
    fn query<'a>(prefix: &'a str, resume: Option<&'a str>) -> Vec<(&'a str, &'a str)>;

    /// Also says where the next page starts.
    fn into_objects(self) -> (Vec<Object>, Option<String>);
}

fn list_pages<P: Page>(
    client: &Client,
    prefix: &str,
    key: Option<u128>,
    visit: Visit<'_>,
    deadline: Deadline<'_>,
) -> io::Result<()> {
    let variants = key.map(|key| format!("{:02x}/{key:032x}", Id { key, scope: 0 }.shard()));
    let (wanted, mut resume) = (format!("{prefix}{}", variants.unwrap_or_default()), None::<String>);
    let asked = if client.dialect.lists_only_folders() { wanted.trim_end_matches(|last| last != '/') } else { &wanted };
    loop {
        let request =
            Request { query: &P::query(asked, resume.as_deref()), limit: LONGEST_PAGE, ..Request::new("GET", "") };
        let page =
            client.send(&request, deadline)?.done().and_then(|reply| quick_xml::de::from_reader(&reply.body[..]).ok());
        let page = page.map(P::into_objects).filter(|(_, next)| resume.is_none() || *next != resume);
        let (objects, next) = page.ok_or_else(|| answered(ErrorKind::InvalidData, "with no listing"))?;
        let entry = |(name, size, used): Object| {
            let id = Id::parse(name.rsplit('/').next()?.strip_suffix(".kiln")?)?;
            (name.starts_with(&wanted) && name[prefix.len()..] == id.path()).then_some(Listed { id, size, used })
        };
        resume = next.filter(|next| !next.is_empty());
        if visit(objects.into_iter().filter_map(entry).collect()).is_break() || resume.is_none() {
            return Ok(());
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ListBucketResult {
    /// Tells a listing from any other document.
    #[serde(rename = "IsTruncated")]
    _is_truncated: String,
    #[serde(default)]
    contents: Vec<Contents>,
    next_continuation_token: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Contents {
    key: String,
    #[serde(default)]
    size: u64,
    #[serde(default)]
    last_modified: String,
}

impl Page for ListBucketResult {
    fn query<'a>(prefix: &'a str, resume: Option<&'a str>) -> Vec<(&'a str, &'a str)> {
        resume
            .map(|token| ("continuation-token", token))
            .into_iter()
            .chain([("list-type", "2"), ("prefix", prefix)])
            .collect()
    }

    fn into_objects(self) -> (Vec<Object>, Option<String>) {
        let object = |each: Contents| (each.key, each.size, humantime::parse_rfc3339(&each.last_modified).ok());
        (self.contents.into_iter().map(object).collect(), self.next_continuation_token)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct EnumerationResults {
    blobs: Blobs,
    next_marker: Option<String>,
}

#[derive(Deserialize)]
struct Blobs {
    #[serde(default, rename = "Blob")]
    all: Vec<Blob>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Blob {
    name: String,
    properties: Properties,
}

#[derive(Deserialize)]
struct Properties {
    #[serde(rename = "Content-Length")]
    size: u64,
    #[serde(rename = "Last-Modified")]
    written: String,
}

impl Page for EnumerationResults {
    fn query<'a>(prefix: &'a str, resume: Option<&'a str>) -> Vec<(&'a str, &'a str)> {
        let given =
            [("comp", "list"), ("marker", resume.unwrap_or_default()), ("prefix", prefix), ("restype", "container")];
        given.into_iter().filter(|(_, value)| !value.is_empty()).collect()
    }

    fn into_objects(self) -> (Vec<Object>, Option<String>) {
        let object =
            |Blob { name, properties }| (name, properties.size, httpdate::parse_http_date(&properties.written).ok());
        (self.blobs.all.into_iter().map(object).collect(), self.next_marker)
    }
}

/// By WebDAV, or else by the server's index pages. Only names are read, since the rest has no one form.
fn list_folders(
    client: &Client,
    prefix: &str,
    key: Option<u128>,
    visit: Visit<'_>,
    deadline: Deadline<'_>,
) -> io::Result<()> {
    let mut method = "PROPFIND";
    let mut words_in = |folder: &str| loop {
        match client.send(&Request { limit: LONGEST_PAGE, ..Request::new(method, folder) }, deadline)? {
            Answer::Unsupported if method == "PROPFIND" => method = "GET",
            answer => {
                let page = answer.done().unwrap_or_default().body;
                let words = page.split(|byte| !byte.is_ascii_alphanumeric() && !b"-.".contains(byte));
                return io::Result::Ok(
                    words.map(|word| String::from_utf8_lossy(word).into()).collect::<BTreeSet<String>>(),
                );
            }
        }
    };
    let only = key.map(|key| format!("{:02x}", Id { key, scope: 0 }.shard()));
    let shards = only.map_or_else(|| words_in(prefix), |only| Ok([only].into()))?;
    for shard in shards.iter().filter(|word| is_hex(word, 2)) {
        let names = words_in(&format!("{prefix}{shard}/"))?;
        let ids = names.iter().filter_map(|name| Id::parse(name.strip_suffix(".kiln")?));
        let ids = ids.filter(|id| id.path().starts_with(shard) && key.is_none_or(|key| key == id.key));
        if visit(ids.map(|id| Listed { id, size: 0, used: None }).collect()).is_break() {
            break;
        }
    }
    Ok(())
}
