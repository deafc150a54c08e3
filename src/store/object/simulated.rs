//! Stores in memory, for a simulation of many ranks on one thread. Their leases are the real ones.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::lease::ObjectLease;
use super::request::{Answer, Condition, Reply, Request, Server};
use crate::deadline::Deadline;
use crate::store::Id;
use crate::store::backend::{Attempt, Backend, Lease, Opened, Waiters};
use crate::sys::clock;
use crate::sys::sync::Mutex;

pub const TERM: Duration = Duration::from_secs(15);

type Shared = Arc<Mutex<ObjectLease>>;

/// A bucket, or else a machine's directory.
#[derive(Default)]
pub struct Place {
    is_bucket: bool,
    /// Each with its version.
    objects: Mutex<BTreeMap<String, (Vec<u8>, usize)>>,
    /// When each request came.
    pub requests: Mutex<Vec<Instant>>,
    held: Mutex<Option<Shared>>,
}

impl Place {
    pub fn new(is_bucket: bool) -> Arc<Self> {
        Arc::new(Self { is_bucket, ..Self::default() })
    }

    /// A process does not wait for a store's claim that it holds itself, so each rank's has its own name.
    pub fn open(self: &Arc<Self>, rank: usize) -> Opened {
        Opened { name: format!("{:p} {rank}", Arc::as_ptr(self)), backend: Ok(Box::new(Arc::clone(self))) }
    }

    /// In the place of the holder's thread.
    pub fn renew(&self) {
        let held = self.held.lock().clone();
        assert!(held.is_none_or(|lease| lease.lock().renew(Deadline::NEVER).unwrap()));
    }
}

impl Server for Place {
    fn send(&self, request: &Request<'_>, _: Deadline<'_>) -> io::Result<Answer> {
        let (mut objects, mut requests) = (self.objects.lock(), self.requests.lock());
        requests.push(clock::now());
        let done =
            |body, version: usize| Answer::Done(Reply { body, version: Some(version.to_string()), ..Reply::default() });
        Ok(match (request.method, request.condition, objects.get(request.object).cloned()) {
            (_, Some(Condition::Absent), Some(_)) => Answer::ConditionFailed,
            (_, Some(Condition::Version(wanted)), Some((_, version))) if wanted != version.to_string() => {
                Answer::ConditionFailed
            }
            ("PUT", None | Some(Condition::Absent), _) | ("PUT", _, Some(_)) => {
                objects.insert(request.object.into(), (request.body.into(), requests.len()));
                done(Vec::new(), requests.len())
            }
            (_, _, None) => Answer::NoSuchObject,
            (method, _, Some((body, version))) => {
                objects.retain(|name, _| method != "DELETE" || name != request.object);
                done(body, version)
            }
        })
    }
}

impl Backend for Arc<Place> {
    fn get(&self, _: Id, deadline: Deadline<'_>) -> io::Result<Option<Vec<u8>>> {
        Ok(self.send(&Request::new("GET", "entry"), deadline)?.done().map(|reply| reply.body))
    }

    fn put(&self, _: Id, body: &[u8], _: bool, deadline: Deadline<'_>) -> io::Result<bool> {
        Ok(self.change(&Request { body, ..Request::new("PUT", "entry") }, deadline)?.is_some())
    }

    fn remove(&self, _: Id, deadline: Deadline<'_>) -> io::Result<bool> {
        self.delete("entry", None, deadline)
    }

    fn lease(&self, _: Id) -> io::Result<Option<Box<dyn Lease>>> {
        // A directory's lock lasts as long as its holder.
        let term = if self.is_bucket { TERM } else { Duration::from_secs(86_400) };
        let lease = Arc::new(Mutex::new(ObjectLease::new(self.clone(), "lease".into(), term, Arc::default())));
        Ok(Some(Box::new(Threadless(lease, self.clone()))))
    }

    fn is_remote(&self) -> bool {
        self.is_bucket
    }
}

/// Has no term, so that no thread is started to renew it.
struct Threadless(Shared, Arc<Place>);

impl Lease for Threadless {
    fn try_acquire(&mut self, deadline: Deadline<'_>) -> io::Result<Attempt> {
        let attempt = self.0.lock().try_acquire(deadline)?;
        if attempt == Attempt::Acquired {
            *self.1.held.lock() = Some(Arc::clone(&self.0));
        }
        Ok(attempt)
    }

    fn release(&mut self, waiters: Waiters, deadline: Deadline<'_>) -> io::Result<()> {
        *self.1.held.lock() = None;
        self.0.lock().release(waiters, deadline)
    }

    fn poll_interval(&self) -> Duration {
        self.0.lock().poll_interval()
    }

    fn is_on_server(&self) -> bool {
        self.1.is_bucket
    }

    fn held_for(&self) -> Duration {
        self.0.lock().held_for()
    }
}
