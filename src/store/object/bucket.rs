//! A store in a bucket, in any dialect.

use std::fmt::Debug;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::client::Client;
use super::dialect::{Dialect, Service};
use super::lease::ObjectLease;
use super::request::{Condition, Reply, Request, Server};
use super::{listing, parts};
use crate::deadline::Deadline;
use crate::store::backend::{Backend, Lease, Opened, Visit};
use crate::store::net::{Access, Policy, Timer, http, pool};
use crate::store::{Id, format};

/// The most that one PUT takes, where parts are refused.
const LARGEST_ENTRY: u64 = 5 << 30;

struct Bucket {
    client: Arc<Client>,
    prefix: String,
    /// The server has shown that it has no conditional writes.
    lacks_leases: Arc<AtomicBool>,
}

/// What a dialect has read from a location.
pub struct Place {
    pub name: String,
    /// Empty, or ending in a slash.
    pub prefix: String,
    pub authorities: Option<String>,
    pub policy: Policy,
}

/// Stores whose dialects have equal `settings` share their connections.
pub fn open(place: Place, dialect: impl Dialect + 'static, settings: impl Debug) -> Opened {
    let (Place { name, prefix, authorities, policy }, base) = (place, dialect.base());
    let backend = http::Client::new(&base, authorities.as_deref(), false).map(|http| -> Box<dyn Backend> {
        let settings = (&name, base.as_str(), settings, http.settings(), policy.timeout, policy.lease);
        let lacks_leases = Arc::new(AtomicBool::new(dialect.service() == Service::Bazel));
        Box::new(Bucket {
            client: pool::share(settings, Client::new(Box::new(dialect), http, policy)),
            prefix,
            lacks_leases,
        })
    });
    Opened { name, backend }
}

impl Bucket {
    fn object(&self, id: Id) -> String {
        match self.client.dialect.service() {
            Service::Bazel => format!("{}ac/{:032x}{:032x}", self.prefix, id.key, id.scope),
            _ => format!("{}{}", self.prefix, id.path()),
        }
    }

    fn hint(&self, name: Id) -> Option<String> {
        (self.client.dialect.service() != Service::Bazel).then(|| format!("{}hints/{name}", self.prefix))
    }

    fn start(&self, id: Id, size: usize, deadline: Deadline<'_>) -> io::Result<Option<Reply>> {
        let object = self.object(id);
        let request = Request { range: Some(0..size), limit: size, ..Request::new("GET", &object) };
        Ok(self.client.send(&request, deadline)?.done())
    }
}

impl Backend for Bucket {
    fn get(&self, id: Id, deadline: Deadline<'_>) -> io::Result<Option<Vec<u8>>> {
        parts::download(&self.client, &self.object(id), deadline)
    }

    fn get_start(&self, id: Id, size: usize, deadline: Deadline<'_>) -> io::Result<Option<Vec<u8>>> {
        Ok(self.start(id, size, deadline)?.map(|reply| reply.body))
    }

    fn put(&self, id: Id, entry: &[u8], replace: bool, deadline: Deadline<'_>) -> io::Result<bool> {
        if entry.len() as u64 > LARGEST_ENTRY {
            return Err(io::Error::new(ErrorKind::FileTooLarge, "an entry is over the limit of 5 GiB"));
        }
        let (object, condition) = (self.object(id), (!replace).then_some(Condition::Absent));
        parts::upload(&self.client, &Request { condition, body: entry, ..Request::new("PUT", &object) }, deadline)
    }

    /// Looks first, since a delete succeeds whether or not there was an object.
    fn remove(&self, id: Id, deadline: Deadline<'_>) -> io::Result<bool> {
        Ok(self.start(id, 1, deadline)?.is_some() && self.client.delete(&self.object(id), None, deadline)?)
    }

    fn remove_version(&self, id: Id, version: u64, deadline: Deadline<'_>) -> io::Result<bool> {
        match self.start(id, format::HEAD_SIZE, deadline)? {
            Some(head) if format::version(&head.body) == version => {
                self.client.delete(&self.object(id), head.version.as_deref(), deadline)
            }
            _ => Ok(false),
        }
    }

    fn list(&self, key: Option<u128>, visit: Visit<'_>, deadline: Deadline<'_>) -> io::Result<()> {
        listing::list(&self.client, &self.prefix, key, visit, deadline)
    }

    fn lease(&self, id: Id) -> io::Result<Option<Box<dyn Lease>>> {
        let (object, term) = (format!("{}leases/{id}", self.prefix), self.client.policy.lease);
        let lease =
            || Box::new(ObjectLease::new(self.client.clone(), object, term, Arc::clone(&self.lacks_leases))) as _;
        Ok((!self.lacks_leases.load(Relaxed)).then(lease))
    }

    fn put_hint(&self, name: Id, entry: Id, deadline: Deadline<'_>) -> io::Result<()> {
        let (Some(object), body) = (self.hint(name), entry.to_string()) else { return Ok(()) };
        let put =
            Request { access: Access::Upkeep, body: body.as_bytes(), is_race: true, ..Request::new("PUT", &object) };
        self.client.send(&put, deadline).map(drop)
    }

    fn get_hint(&self, name: Id, deadline: Deadline<'_>) -> io::Result<Option<Id>> {
        let Some(object) = self.hint(name) else { return Ok(None) };
        let reply = self.client.send(&Request { limit: 64, ..Request::new("GET", &object) }, deadline)?;
        Ok(reply.done().and_then(|reply| Id::from_hint(&reply.body)))
    }

    fn find_credentials(&self, deadline: Deadline<'_>) -> Option<io::Result<()>> {
        self.client.dialect.find_credentials(&Timer::new(self.client.policy.timeout, deadline))
    }
}
