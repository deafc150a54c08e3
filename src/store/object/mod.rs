//! A store in an S3 bucket. Entries have the names that they have in a directory, and leases lie under `leases/`.

mod client;
mod lease;
mod settings;

use std::io::{self, ErrorKind};
use std::sync::Arc;

use client::{Answer, Client, Request};
use lease::ObjectLease;
use rusty_s3::Method;
use rusty_s3::actions::ListObjectsV2;
use settings::Settings;
use url::Url;

use super::address::Address;
use super::backend::{Backend, Lease, Listed, Opened};
use super::net::{Dialer, Policy, Tls, answered, most_pages, pool};
use super::{Id, StoreOptions, format};
use crate::deadline::Deadline;
use crate::error::{Error, Result};

/// The most that one PUT takes.
const LARGEST_ENTRY: u64 = 5 << 30;

struct S3 {
    client: Arc<Client>,
    /// Empty, or ending in a slash.
    prefix: String,
}

fn parse_endpoint(text: String) -> Result<Url> {
    let url = Url::parse(&format!("{}/", text.trim_end_matches('/'))).ok();
    url.filter(|url| matches!(url.scheme(), "http" | "https") && url.username().is_empty() && url.password().is_none())
        .ok_or_else(|| Error::invalid("the S3 endpoint must be an http:// or https:// URL without a user"))
}

pub fn open(mut address: Address, _: &StoreOptions) -> Result<Opened> {
    if address.login.is_some() {
        return Err(Error::invalid(
            "location has an @: give S3's keys in AWS_* variables or the shared credentials file",
        ));
    }
    let (policy, settings) = (Policy::take_from(&mut address)?, Settings::read());
    let mut setting = |own, variables, name| address.take(own).or_else(|| settings.get(variables, name));
    let endpoint = setting("endpoint", &["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"], "endpoint_url")
        .map(parse_endpoint)
        .transpose()?;
    let region = setting("region", &["AWS_REGION", "AWS_DEFAULT_REGION"], "region").unwrap_or("us-east-1".into());
    let authorities = setting("ca", &["AWS_CA_BUNDLE"], "ca_bundle");
    address.check_rest("endpoint, region, timeout, lease, compress and ca")?;
    let Address { host: name, path, .. } = address;
    let is_name = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte));
    let bucket = client::locate(endpoint.as_ref(), &name, &region).filter(|_| is_name);
    let bucket =
        bucket.ok_or_else(|| Error::invalid("location has no valid bucket and region, as in s3://bucket/prefix"))?;
    if path.split('/').any(|part| matches!(part, "." | "..")) {
        return Err(Error::invalid("location: a prefix cannot have . or .. in it"));
    }
    let prefix: String = path.split('/').filter(|part| !part.is_empty()).flat_map(|part| [part, "/"]).collect();
    let at =
        endpoint.as_ref().map(|url| format!("?endpoint={}", url.origin().ascii_serialization())).unwrap_or_default();
    let shown = format!("s3://{name}/{prefix}{at}");
    let tls = (bucket.base_url().scheme() == "https").then(|| Tls::new(authorities.as_deref())).transpose();
    let backend = tls.map(|tls| -> Box<dyn Backend> {
        let (dialer, credentials) = (Dialer::new(tls, None), settings.credentials());
        let keys = credentials.as_ref().map(|keys| (keys.key(), keys.secret(), keys.token()));
        let settings = format!(
            "{:?}",
            (bucket.base_url().as_str(), &region, &prefix, &dialer, keys, policy.timeout, policy.lease)
        );
        Box::new(S3 {
            client: pool::share(settings, Client::new(bucket, endpoint, dialer, credentials, policy)),
            prefix,
        })
    });
    Ok(Opened { name: shown, backend })
}

impl S3 {
    fn object(&self, id: Id) -> String {
        format!("{}{}", self.prefix, id.path())
    }

    /// The first `limit` bytes, and the ETag.
    fn fetch(
        &self,
        id: Id,
        limit: Option<usize>,
        deadline: Deadline<'_>,
    ) -> io::Result<Option<(Vec<u8>, Option<String>)>> {
        let (object, range) = (self.object(id), limit.map(|limit| format!("bytes=0-{}", limit.max(1) - 1)));
        let (header, limit) = (range.as_deref().map(|range| ("range", range)), limit.unwrap_or(usize::MAX));
        let answer = self.client.send(&Request { header, limit, ..Request::new(Method::Get, &object) }, deadline)?;
        Ok(if let Answer::Done { body, etag } = answer { Some((body, etag)) } else { None })
    }
}

impl Backend for S3 {
    fn get(&self, id: Id, deadline: Deadline<'_>) -> io::Result<Option<Vec<u8>>> {
        Ok(self.fetch(id, None, deadline)?.map(|(entry, _)| entry))
    }

    fn get_start(&self, id: Id, size: usize, deadline: Deadline<'_>) -> io::Result<Option<Vec<u8>>> {
        Ok(self.fetch(id, Some(size), deadline)?.map(|(start, _)| start))
    }

    fn put(&self, id: Id, entry: &[u8], replace: bool, deadline: Deadline<'_>) -> io::Result<bool> {
        if entry.len() as u64 > LARGEST_ENTRY {
            return Err(io::Error::new(ErrorKind::FileTooLarge, "an entry is over the limit of 5 GiB"));
        }
        let header = (!replace).then_some(("if-none-match", "*"));
        self.client.change(Request { header, body: entry, ..Request::new(Method::Put, &self.object(id)) }, deadline)
    }

    /// Looks first, since a delete succeeds whether or not there was an object.
    fn remove(&self, id: Id, deadline: Deadline<'_>) -> io::Result<bool> {
        Ok(self.fetch(id, Some(1), deadline)?.is_some() && self.client.delete(&self.object(id), None, deadline)?)
    }

    fn remove_version(&self, id: Id, version: u64, deadline: Deadline<'_>) -> io::Result<bool> {
        match self.fetch(id, Some(format::HEAD_SIZE), deadline)? {
            Some((head, etag)) if format::version(&head) == version => {
                self.client.delete(&self.object(id), etag.as_deref(), deadline)
            }
            _ => Ok(false),
        }
    }

    fn list(&self, key: Option<u128>, most: usize, deadline: Deadline<'_>) -> io::Result<Vec<Listed>> {
        let variants = key.map(|key| format!("{:02x}/{key:032x}", Id { key, scope: 0 }.shard()));
        let (prefix, mut token) = (format!("{}{}", self.prefix, variants.unwrap_or_default()), None::<String>);
        let mut entries = Vec::new();
        for _ in 0..most_pages(most) {
            let resume = token.as_deref().map(|token| ("continuation-token", token));
            let query: Vec<_> = resume.into_iter().chain([("list-type", "2"), ("prefix", &*prefix)]).collect();
            let page = match self
                .client
                .send(&Request { query: &query, limit: 64 << 20, ..Request::new(Method::Get, "") }, deadline)?
            {
                Answer::Done { body, .. } => ListObjectsV2::parse_response(&String::from_utf8_lossy(&body)).ok(),
                _ => None,
            };
            let page = page.filter(|page| token.is_none() || page.next_continuation_token != token);
            let page = page.ok_or_else(|| answered(ErrorKind::InvalidData, "with no listing"))?;
            let found = page.contents.into_iter().filter_map(|object| {
                let id = Id::parse(object.key.rsplit('/').next()?.strip_suffix(".kiln")?)?;
                let used = object.last_modified.and_then(|time| humantime::parse_rfc3339(&time).ok());
                (object.key == self.object(id)).then_some(Listed { id, size: object.size.unwrap_or(0), used })
            });
            token = page.next_continuation_token;
            entries.extend(found);
            if token.is_none() || entries.len() >= most {
                break;
            }
        }
        Ok(entries)
    }

    fn lease(&self, id: Id) -> io::Result<Option<Box<dyn Lease>>> {
        Ok(Some(Box::new(ObjectLease::new(Arc::clone(&self.client), format!("{}leases/{id}", self.prefix)))))
    }
}
